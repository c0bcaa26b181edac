# exp, tanh, the sigmoid and log1p on vectors. Each passes NaN on.
# docs/reference.md states their error bounds.

cdef inline vector by_precision(double float32, double float64) noexcept nogil:
    return splat(float32 if REAL_BYTES == 4 else float64)


cdef inline vector clamp(vector x, vector low, vector high) noexcept nogil:
    return minimum(high, maximum(low, x))


cdef inline vector line(vector x, double constant, double gradient) noexcept nogil:
    return multiply_add(x, splat(gradient), splat(constant))


cdef struct Exponential:
    # exp(x) = power * (1 + rest + square * tail)
    vector power
    vector rest
    vector square
    vector tail


cdef inline vector exponential_tail(vector rest, vector square) noexcept nogil:
    """A Chebyshev fit to (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, paired to cut latency."""
    cdef vector tail
    if REAL_BYTES == 4:
        tail = multiply_add(
            square, splat(0.0013926250831497611),
            line(rest, 0.04166655421298415, 0.008363232883682618),
        )
        return multiply_add(square, tail, line(rest, 0.5, 0.16666576666119928))
    tail = line(rest, 2.7620201591031547e-07, 2.5100472505694996e-08)
    tail = multiply_add(square, tail, line(rest, 2.4801521057868204e-05, 2.7557268276905696e-06))
    tail = multiply_add(square, tail, line(rest, 0.0013888888917367081, 0.00019841269863171557))
    tail = multiply_add(square, tail, line(rest, 0.041666666666623824, 0.008333333333330039))
    return multiply_add(square, tail, line(rest, 0.5000000000000001, 0.16666666666666669))


cdef inline Exponential split_exponential(vector x) noexcept nogil:
    # Adding `shift` rounds x / ln(2) to a whole number, and leaves it in the low bits with the
    # exponent's bias already added.
    cdef vector shift = by_precision(12582912.0 + 127, 6755399441055744.0 + 1023)
    cdef vector shifted = multiply_add(x, splat(1.4426950408889634), shift)
    cdef vector whole = subtract(shifted, shift)
    cdef Exponential parts
    # ln(2) in two pieces. The first is short, so its product is exact even without FMA.
    parts.rest = multiply_add(whole, by_precision(-0.693359375, -0.6931471803691238), x)
    parts.rest = multiply_add(
        whole, by_precision(2.1219444005469057e-4, -1.9082149292705877e-10), parts.rest
    )
    parts.power = shift_up(shifted)
    parts.square = multiply(parts.rest, parts.rest)
    parts.tail = exponential_tail(parts.rest, parts.square)
    return parts


cdef inline vector exponential_plus(vector x, vector addend) noexcept nogil:
    # At the two bounds `power` becomes exactly zero and infinity.
    cdef Exponential parts = split_exponential(
        clamp(x, by_precision(-88, -709), by_precision(89, 710))
    )
    cdef vector mantissa = multiply_add(parts.square, parts.tail, add(parts.rest, splat(1)))
    return multiply_add(parts.power, mantissa, addend)


cdef inline vector exponential(vector x) noexcept nogil:
    return exponential_plus(x, zero())


cdef inline vector sigmoid(vector x) noexcept nogil:
    return divide(splat(1), exponential_plus(subtract(zero(), x), splat(1)))


cdef inline vector hyperbolic_tangent(vector x) noexcept nogil:
    # Through exp(2x) - 1, which keeps its relative accuracy near zero.
    cdef Exponential parts = split_exponential(clamp(add(x, x), splat(-40), splat(40)))
    cdef vector grown = multiply_add(
        parts.power,
        multiply_add(parts.square, parts.tail, parts.rest),
        subtract(parts.power, splat(1)),
    )
    return divide(grown, add(grown, splat(2)))


cdef inline vector log_one_plus(vector x) noexcept nogil:
    """log(1 + x) for finite x >= 0, as k ln(2) + 2 atanh(s) with |s| < 0.172."""
    cdef vector bits = shift_down(multiply(add(x, splat(1)), splat(1.4142135623730951)))
    cdef vector power = shift_up(bits)
    cdef vector whole = subtract(
        bitwise_or(bits, by_precision(8388608.0, 4503599627370496.0)),
        by_precision(8388608.0 + 127, 4503599627370496.0 + 1023),
    )
    cdef vector s = divide(subtract(x, subtract(power, splat(1))), add(x, add(power, splat(1))))
    cdef vector square = multiply(s, s), series = zero()
    cdef int term, terms = 5 if REAL_BYTES == 4 else 11
    for term in range(terms):
        series = multiply_add(series, square, splat(2.0 / (2 * (terms - term) - 1)))
    return multiply_add(whole, splat(0.6931471805599453), multiply(series, s))
