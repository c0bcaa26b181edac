# Scratch memory. An entry point takes all that its kernels need up front, and frees it at once.

cdef struct Arena:
    void* newest  # each allocation starts with a pointer to the one before it
    bint exhausted


cdef inline void* align(void* address) noexcept nogil:
    return <void*>((<size_t>address + 63) & ~<size_t>63)


cdef void* take_bytes(Arena* arena, size_t size) noexcept nogil:
    """Return uninitialised memory on a cache line's edge. Check `exhausted` before using it."""
    cdef void** memory = <void**>malloc(size + 64 + sizeof(void*))
    if not memory:
        arena.exhausted = True
        return NULL
    memory[0] = arena.newest
    arena.newest = memory
    return align(memory + 1)


cdef inline real* take(Arena* arena, index count) noexcept nogil:
    return <real*>take_bytes(arena, count * sizeof(real))


cdef real* take_zeros(Arena* arena, index count) noexcept nogil:
    cdef real* values = take(arena, count)
    if values:
        clear(values, count)
    return values


cdef void release(Arena* arena) noexcept nogil:
    cdef void* older
    while arena.newest:
        older = (<void**>arena.newest)[0]
        free(arena.newest)
        arena.newest = older


cdef inline void clear(real* values, index count) noexcept nogil:
    memset(values, 0, count * sizeof(real))


cdef inline void copy(real* target, const real* source, index count) noexcept nogil:
    memcpy(target, source, count * sizeof(real))


cdef inline bint same(const real* a, const real* b, index count) noexcept nogil:
    return memcmp(a, b, count * sizeof(real)) == 0


def aligned_zeros(index count):
    """Return an array of zeros that starts on a cache line's edge."""
    cdef cnp.npy_intp size = count + 64 // REAL_BYTES
    cdef cnp.ndarray memory = cnp.PyArray_ZEROS(1, &size, real_type(), False)
    cdef char* start = cnp.PyArray_BYTES(memory)
    cdef index skip = (<char*>align(start) - start) // REAL_BYTES
    return memory[skip:skip + count]


cdef inline int real_type() noexcept:
    return cnp.NPY_FLOAT32 if REAL_BYTES == 4 else cnp.NPY_FLOAT64
