# How bpcore.capi calls whichever build of the kernels a network uses. Both sides include this file.

cdef struct Tables:
    const void* inputs
    const void* targets
    Py_ssize_t patterns
    bint doubles
    void* result


cdef struct EntryPoints:
    Status (*predict)(const void* model, const Tables* tables) noexcept nogil
    Status (*gradient)(const void* model, const Tables* tables, double* loss) noexcept nogil
    Status (*train)(
        void* run, int64_t iterations, double tolerance, double target_error, int64_t* done
    ) noexcept nogil
    Status (*error)(void* run, double* rms) noexcept nogil
