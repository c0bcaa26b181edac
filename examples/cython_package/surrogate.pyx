"""Uses a bpcore network as a surrogate model, from loops that do not hold the GIL."""

from libc.stdint cimport int64_t

from bpcore cimport capi

import numpy


cdef check(capi.Status status):
    if status < 0:
        raise RuntimeError(f"bpcore returned status {<int>status}")


cdef class Model:
    cdef capi.Network* network

    def __cinit__(self, network):
        self.network = capi.open_network(network)

    def __dealloc__(self):
        capi.close_network(self.network)

    def simulate(self, const double[::1] start, Py_ssize_t steps):
        """Feed the network its own outputs, and return every state."""
        if not start.shape[0] == capi.input_count(self.network) == capi.output_count(self.network):
            raise ValueError("the state, the inputs and the outputs must have one size")
        result = numpy.empty((steps + 1, start.shape[0]))
        cdef double[:, ::1] states = result
        cdef capi.Status status = capi.OK
        cdef Py_ssize_t step = 0
        states[0, :] = start
        with nogil:
            while step < steps and status == capi.OK:
                status = capi.predict_double(
                    self.network, &states[step, 0], 1, &states[step + 1, 0]
                )
                step += 1
        check(status)
        return result

    def predict(self, const float[:, ::1] inputs):
        if inputs.shape[1] != capi.input_count(self.network):
            raise ValueError("the inputs have the wrong width")
        result = numpy.empty((inputs.shape[0], capi.output_count(self.network)), numpy.float32)
        cdef float[:, ::1] outputs = result
        cdef capi.Status status
        with nogil:
            status = capi.predict_float(
                self.network, &inputs[0, 0], inputs.shape[0], &outputs[0, 0]
            )
        check(status)
        return result

    def gradient(self, const double[:, ::1] inputs, const double[:, ::1] targets):
        if (inputs.shape[0], inputs.shape[1], targets.shape[1]) != (
            targets.shape[0], capi.input_count(self.network), capi.output_count(self.network)
        ):
            raise ValueError("the inputs or the targets have the wrong shape")
        result = numpy.empty(capi.parameter_count(self.network))
        cdef double[::1] gradient = result
        cdef double loss = 0
        cdef capi.Status status
        with nogil:
            status = capi.gradient_double(
                self.network, &inputs[0, 0], &targets[0, 0], inputs.shape[0], &loss, &gradient[0]
            )
        check(status)
        return loss, result


def fit(trainer, int64_t max_iterations, double tolerance=-1):
    """Train, and return the iterations done, whether they converged, and the RMS error."""
    cdef capi.Trainer* handle = capi.open_trainer(trainer)
    cdef capi.Status status, measured
    cdef int64_t done = 0
    cdef double error = 0
    with nogil:
        status = capi.train(handle, max_iterations, tolerance, -1, &done)
        measured = capi.training_error(handle, &error)
    capi.close_trainer(handle)
    check(status)
    check(measured)
    return done, status == capi.CONVERGED, error
