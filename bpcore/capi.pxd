# bpcore for other Cython packages: `from bpcore cimport capi`. docs/backend.md has an example.
#
# Only the open and close functions need the GIL. Tables are dense, with a row for each pattern, in
# the user's units. Either precision of table works with either precision of network.

from libc.stdint cimport int64_t

cdef struct Network
cdef struct Trainer

cdef enum Status:
    OK = 0
    CONVERGED = 1  # train met its tolerance or its target error
    DIVERGED = -1  # the network stands at its last finite iteration
    NOT_FINITE = -2  # a table has NaN, infinity, or a value too large for the network
    BAD_ARGUMENT = -3  # a NULL pointer, a negative count or a NaN goal
    NO_MEMORY = -4
    BUSY = -5  # another thread is using this trainer handle

# A handle keeps its network alive, and sees every change to it. Many threads may share one.
cdef Network* open_network(object network) except NULL
cdef void close_network(Network* network) noexcept

cdef Py_ssize_t input_count(const Network* network) noexcept nogil
cdef Py_ssize_t output_count(const Network* network) noexcept nogil
cdef Py_ssize_t parameter_count(const Network* network) noexcept nogil

cdef Status predict_float(
    const Network* network, const float* inputs, Py_ssize_t patterns, float* outputs
) noexcept nogil
cdef Status predict_double(
    const Network* network, const double* inputs, Py_ssize_t patterns, double* outputs
) noexcept nogil

# As Network.gradient with its default loss. Targets have a column for each output.
cdef Status gradient_float(
    const Network* network, const float* inputs, const float* targets, Py_ssize_t patterns,
    double* loss, float* gradient,
) noexcept nogil
cdef Status gradient_double(
    const Network* network, const double* inputs, const double* targets, Py_ssize_t patterns,
    double* loss, double* gradient,
) noexcept nogil

# Any trainer but LBFGS and LevenbergMarquardt. Python cannot train it until the handle is closed.
cdef Trainer* open_trainer(object trainer) except NULL
cdef void close_trainer(Trainer* trainer) noexcept

# As Trainer.train, on the calling thread. A negative goal is no goal. `done` may be NULL.
cdef Status train(
    Trainer* trainer, int64_t max_iterations, double tolerance, double target_error, int64_t* done
) noexcept nogil
cdef Status training_error(Trainer* trainer, double* rms) noexcept nogil
