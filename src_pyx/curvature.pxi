# L-BFGS's vector algebra. BLAS would make its sums depend on the number of threads.

cdef double inner_product(const real[::1] a, const real[::1] b) noexcept nogil:
    return first_lane(overlap_of(&a[0], &b[0], a.shape[0]))


cdef void add_multiple(real[::1] target, double factor, const real[::1] source) noexcept nogil:
    cdef index i
    for i in range(target.shape[0]):
        target[i] += factor * source[i]


def inner(const real[::1] a, const real[::1] b):
    return inner_product(a, b)


def quasi_newton_direction(
    const real[:, ::1] steps, const real[:, ::1] changes, const real[::1] gradient
):
    """Nocedal's two-loop recursion. The rows pair each step with its change of gradient."""
    result = numpy.negative(gradient)
    cdef index i, pair, pairs = steps.shape[0]
    cdef real[::1] direction = result
    cdef double[:, ::1] figures = numpy.empty((2, pairs + 1))
    cdef double[::1] curvatures = figures[0], factors = figures[1]
    cdef double scale
    if pairs == 0:
        return result
    with nogil:
        for pair in range(pairs - 1, -1, -1):
            curvatures[pair] = inner_product(steps[pair], changes[pair])
            factors[pair] = inner_product(steps[pair], direction) / curvatures[pair]
            add_multiple(direction, -factors[pair], changes[pair])
        scale = curvatures[pairs - 1] / inner_product(changes[pairs - 1], changes[pairs - 1])
        for i in range(direction.shape[0]):
            direction[i] *= scale
        for pair in range(pairs):
            scale = inner_product(changes[pair], direction) / curvatures[pair]
            add_multiple(direction, factors[pair] - scale, steps[pair])
    return result
