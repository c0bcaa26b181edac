# exp, tanh, the sigmoid and log1p on vectors. Each passes NaN on.
# docs/reference.md states their error bounds.

cdef enum:
    TABLE_SIZE = 2 * LANES

# Where one instruction can look a value up, a table leaves a much shorter approximation to do.
cdef vector[2] POWERS_OF_TWO  # 2 ** (i / TABLE_SIZE)
cdef vector[2] TANH_OF_HALVES  # tanh(i / 2)


cdef void fill_tables() noexcept nogil:
    cdef index i
    for i in range(<index>TABLE_SIZE):
        (<real*>POWERS_OF_TWO)[i] = pow(2, <double>i / <double>TABLE_SIZE)
        (<real*>TANH_OF_HALVES)[i] = tanh(0.5 * i)


fill_tables()


cdef inline vector by_precision(double float32, double float64) noexcept nogil:
    return splat(float32 if REAL_BYTES == 4 else float64)


cdef inline vector clamp(vector x, vector low, vector high) noexcept nogil:
    return minimum(high, maximum(low, x))


cdef inline vector line(vector x, double constant, double gradient) noexcept nogil:
    return multiply_add(x, splat(gradient), splat(constant))


cdef inline vector add_quotient(vector total, vector a, vector b) noexcept nogil:
    """total + a / b, for a positive normal b. It leaves the divider free for a square root."""
    if not HAS_ESTIMATES or REAL_BYTES == 8:
        return add(total, divide(a, b))
    # One Newton step takes the estimate from 14 bits to 28.
    cdef vector estimate = reciprocal_estimate(b)
    return multiply_add(multiply(a, estimate), less_product(splat(2), b, estimate), total)


cdef struct Exponential:
    # power * (even + odd) / (even - odd). The quotient is exp(r) if even / odd is coth(r / 2).
    # The sigmoid and tanh divide anyway, so for them it halves a polynomial's work.
    vector power
    vector even
    vector odd


cdef inline vector quadratic(vector x, double constant, double first, double second) noexcept nogil:
    return multiply_add(line(x, first, second), x, splat(constant))


cdef inline Exponential split_exponential(vector x, double factor, bint exact) noexcept nogil:
    """exp(factor * x), for a factor of 1, -1 or 2. Unless `exact`, the error grows with |x|."""
    # Adding `shift` rounds factor * x / ln(2) to a whole number, and leaves that in the low bits
    # with the exponent's bias already added.
    cdef vector shift = by_precision(12582912.0 + 127, 6755399441055744.0 + 1023)
    cdef vector shifted = multiply_add(x, splat(factor * 1.4426950408889634), shift)
    cdef vector whole = subtract(shifted, shift), rest, square
    cdef double scale = 1 / (factor * factor)
    cdef Exponential parts
    if exact:
        # ln(2) in two pieces. The first is short, so its product is exact even without FMA.
        rest = multiply_add(
            whole, by_precision(-0.693359375 / factor, -0.6931471803691238 / factor), x
        )
        rest = multiply_add(
            whole, by_precision(2.1219444005469e-4 / factor, -1.9082149292705877e-10 / factor), rest
        )
    else:
        rest = multiply_add(whole, splat(-0.6931471805599453 / factor), x)
    parts.power, square = shift_up(shifted), multiply(rest, rest)
    if REAL_BYTES == 4:
        # A minimax fit to r coth(r / 2).
        parts.even = quadratic(square, 2 / factor, 0.1666661778 * factor, -0.002765994 * factor**3)
        parts.odd = rest
    else:
        # A Pade approximant, whose two halves make shorter chains than one polynomial.
        parts.even = multiply_add(add(square, splat(840 * scale)), square, splat(75600 * scale**2))
        parts.even = multiply_add(parts.even, square, splat(665280 * scale**3))
        parts.odd = line(square, 10080 * scale / factor, 42 / factor)
        parts.odd = multiply_add(parts.odd, square, splat(332640 * scale**2 / factor))
        parts.odd = multiply(rest, parts.odd)
    return parts


cdef inline vector exponential(vector x) noexcept nogil:
    # At the two bounds `power` becomes exactly zero and infinity.
    cdef Exponential parts = split_exponential(
        clamp(x, by_precision(-88, -709), by_precision(89, 710)), 1, True
    )
    cdef vector growth = divide(add(parts.odd, parts.odd), subtract(parts.even, parts.odd))
    return multiply(parts.power, add(growth, splat(1)))


cdef inline vector look_up_sigmoid(vector x) noexcept nogil:
    """From exp(-x) = power * exp(r), where exp(r) = (below + r) / below."""
    # Adding `shift` rounds -x / ln(2) to a step of the table, and leaves its place in the low bits.
    cdef double shift = 12582912.0 / 32 if REAL_BYTES == 4 else 6755399441055744.0 / 16
    cdef vector shifted = line(x, shift, -1.4426950408889634)
    cdef vector power = times_power_of_two(
        look_up(POWERS_OF_TWO, shifted), subtract(shifted, splat(shift))
    )
    # `rest` and `below` are both times `scale`. That makes ln(2) a number so short that its product
    # is exact, and puts the sums just under 2, where they round best.
    cdef double scale = 1.7984377145767212 if REAL_BYTES == 4 else 1.7334750518005588
    cdef double ln2 = 2553 / 2048.0 if REAL_BYTES == 4 else 78745 / 65536.0
    # Only a huge x leaves a large rest. Its power is zero or infinity, which must not meet a NaN.
    cdef vector rest = limit(
        multiply_add(x, splat(-scale), line(shifted, shift * ln2, -ln2)), splat(1)
    )
    # Minimax fits to r / (exp(r) - 1).
    cdef vector square = multiply(rest, rest)
    cdef vector below = line(rest, 1.00000733 * scale, -0.5) if REAL_BYTES == 4 else multiply_add(
        line(square, 0.083333333329585 / scale, -0.0013888658 / scale**3), square,
        line(rest, scale, -0.5),
    )
    return divide(below, multiply_add(power, add(below, rest), below))


cdef inline vector sigmoid(vector x) noexcept nogil:
    if HAS_LOOKUPS:
        return look_up_sigmoid(x)
    cdef Exponential parts = split_exponential(
        clamp(x, by_precision(-89, -710), by_precision(88, 709)), -1, True
    )
    cdef vector below = subtract(parts.even, parts.odd)
    return divide(below, multiply_add(parts.power, add(parts.even, parts.odd), below))


cdef inline vector look_up_tanh(vector x) noexcept nogil:
    """By the addition formula, from the nearest half. The table is long enough for float32."""
    cdef vector places = add(limited_size(x, splat(10)), splat(12582912.0 / 2))
    cdef vector known = with_sign(look_up(TANH_OF_HALVES, places), x), rest = from_nearest_half(x)
    # A minimax fit to rest / tanh(rest).
    cdef vector ratio = quadratic(multiply(rest, rest), 1, 0.33332981, -0.02203938)
    return divide(multiply_add(known, ratio, rest), multiply_add(known, rest, ratio))


cdef inline vector hyperbolic_tangent(vector x) noexcept nogil:
    if HAS_LOOKUPS and REAL_BYTES == 4:
        return look_up_tanh(x)
    # (exp(2x) - 1) / (exp(2x) + 1), arranged to keep its accuracy near zero and to stay within +-1.
    cdef Exponential parts = split_exponential(clamp(x, splat(-20), splat(20)), 2, False)
    cdef vector above = add(parts.even, parts.odd), gap = add(parts.odd, parts.odd)
    return divide(
        multiply_add(subtract(parts.power, splat(1)), above, gap),
        multiply_add(parts.power, above, subtract(above, gap)),
    )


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
