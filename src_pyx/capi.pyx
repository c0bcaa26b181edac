"""bpcore for other Cython packages. bpcore/capi.pxd declares and documents the functions."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport int64_t

import bpcore

include "entry_table.pxi"

cdef extern from "cpu.h" nogil:
    int64_t cpu_atomic_add(int64_t* counter, int64_t amount)
    bint cpu_atomic_replace(int64_t* counter, int64_t old, int64_t value)


cdef struct Handle:
    # What both opaque types point to.
    const EntryPoints* entry
    void* native
    PyObject* owner  # of the memory at `native`
    Py_ssize_t inputs
    Py_ssize_t outputs
    Py_ssize_t parameters
    int64_t busy


cdef Handle* open_handle(network, owner, size_t entry, size_t native) except NULL:
    cdef Handle contents = Handle(
        <const EntryPoints*>entry, <void*>native, <PyObject*>owner, network.layers[0],
        network.layers[len(network.layers) - 1], len(network.parameters), 0,
    )
    cdef Handle* handle = <Handle*>PyMem_Malloc(sizeof(Handle))
    if not handle:
        raise MemoryError
    Py_INCREF(owner)
    handle[0] = contents
    return handle


cdef void close_handle(Handle* handle) noexcept:
    if handle:
        Py_XDECREF(handle.owner)
        PyMem_Free(handle)


cdef Network* open_network(object network) except NULL:
    if not isinstance(network, bpcore.Network):
        raise TypeError(f"network must be a bpcore.Network, got {type(network).__name__}")
    entry, native = network._kernels.model_entry(network._native)
    return <Network*>open_handle(network, network._native, entry, native)


cdef void close_network(Network* network) noexcept:
    close_handle(<Handle*>network)


cdef Py_ssize_t input_count(const Network* network) noexcept nogil:
    return (<const Handle*>network).inputs


cdef Py_ssize_t output_count(const Network* network) noexcept nogil:
    return (<const Handle*>network).outputs


cdef Py_ssize_t parameter_count(const Network* network) noexcept nogil:
    return (<const Handle*>network).parameters


cdef Status predict(const Handle* handle, Tables tables) noexcept nogil:
    if not (handle and tables.inputs and tables.result) or tables.patterns < 0:
        return BAD_ARGUMENT
    return handle.entry.predict(handle.native, &tables) if tables.patterns else OK


cdef Status predict_float(
    const Network* network, const float* inputs, Py_ssize_t patterns, float* outputs
) noexcept nogil:
    return predict(<const Handle*>network, Tables(inputs, NULL, patterns, False, outputs))


cdef Status predict_double(
    const Network* network, const double* inputs, Py_ssize_t patterns, double* outputs
) noexcept nogil:
    return predict(<const Handle*>network, Tables(inputs, NULL, patterns, True, outputs))


cdef Status take_gradient(const Handle* handle, Tables tables, double* loss) noexcept nogil:
    if not (handle and tables.inputs and tables.targets and tables.result and loss):
        return BAD_ARGUMENT
    if tables.patterns < 1:
        return BAD_ARGUMENT
    return handle.entry.gradient(handle.native, &tables, loss)


cdef Status gradient_float(
    const Network* network, const float* inputs, const float* targets, Py_ssize_t patterns,
    double* loss, float* gradient,
) noexcept nogil:
    return take_gradient(
        <const Handle*>network, Tables(inputs, targets, patterns, False, gradient), loss
    )


cdef Status gradient_double(
    const Network* network, const double* inputs, const double* targets, Py_ssize_t patterns,
    double* loss, double* gradient,
) noexcept nogil:
    return take_gradient(
        <const Handle*>network, Tables(inputs, targets, patterns, True, gradient), loss
    )


cdef Trainer* open_trainer(object trainer) except NULL:
    if not isinstance(trainer, bpcore.Trainer):
        raise TypeError(f"trainer must be a bpcore.Trainer, got {type(trainer).__name__}")
    addresses = trainer.network._kernels.run_entry(trainer._run)
    if addresses is None:
        raise TypeError(
            f"{type(trainer).__name__} takes its steps in Python, so it cannot run without the GIL"
        )
    cdef Handle* handle = open_handle(trainer.network, trainer._run, addresses[0], addresses[1])
    try:
        trainer._run.claim.__enter__()
    except RuntimeError:
        close_handle(handle)
        raise
    return <Trainer*>handle


cdef void close_trainer(Trainer* trainer) noexcept:
    if trainer:
        (<object>(<Handle*>trainer).owner).claim.__exit__()
        close_handle(<Handle*>trainer)


cdef Status train(
    Trainer* trainer, int64_t max_iterations, double tolerance, double target_error, int64_t* done
) noexcept nogil:
    cdef Handle* handle = <Handle*>trainer
    if not handle or max_iterations < 0 or tolerance != tolerance or target_error != target_error:
        return BAD_ARGUMENT
    if not cpu_atomic_replace(&handle.busy, 0, 1):
        return BUSY
    cdef Status status = handle.entry.train(
        handle.native, max_iterations, tolerance, target_error, done
    )
    cpu_atomic_add(&handle.busy, -1)
    return status


cdef Status training_error(Trainer* trainer, double* rms) noexcept nogil:
    cdef Handle* handle = <Handle*>trainer
    if not (handle and rms):
        return BAD_ARGUMENT
    if not cpu_atomic_replace(&handle.busy, 0, 1):
        return BUSY
    cdef Status status = handle.entry.error(handle.native, rms)
    cpu_atomic_add(&handle.busy, -1)
    return status
