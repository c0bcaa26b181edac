# The update rules. Their constants are vectors, so each lane may belong to a different network.
# A "slope" here points downhill: it is the sum of delta * value, less the l2 penalty.

cdef enum Method:
    BACKPROPAGATION
    ADAM
    RPROP
    QUICKPROP
    GENETIC
    ANNEALING
    EXTERNAL  # the steps are taken in Python

METHODS = {
    "backpropagation": BACKPROPAGATION, "adam": ADAM, "rprop": RPROP, "quickprop": QUICKPROP,
    "genetic": GENETIC, "annealing": ANNEALING, "external": EXTERNAL,
}


cdef struct Constants:
    double rate
    double l2
    double momentum
    double first_gain  # Adam's 1 - beta1
    double second_gain
    double epsilon
    double growth  # Rprop's factor, or Quickprop's limit
    double shrinkage
    double smallest_step
    double largest_step


cdef struct Rates:
    # Constants again, field for field.
    vector rate
    vector l2
    vector momentum
    vector first_gain
    vector second_gain
    vector epsilon
    vector growth
    vector shrinkage
    vector smallest_step
    vector largest_step
    # Adam's bias corrections, 1 - beta^t. They are the moments of a gradient that is always 1.
    vector first_mass
    vector second_mass
    # What begin_update works out for one update.
    vector slope_scale
    vector decay
    vector corrected_rate
    vector corrected_epsilon

cdef enum:
    CONSTANT_COUNT = 10


cdef enum Move:
    # What a loop does to the weights as it goes.
    STILL
    PLAIN  # weight += push
    MOMENTUM  # of the classic kind, with no l2
    FULL  # with l2 or Nesterov's momentum
    COAST  # as MOMENTUM, but the loop reads them as a further update with no slope would leave them
    GATHER  # leave them, and add up their slopes


cdef inline vector towards(vector average, vector value, vector gain) noexcept nogil:
    return multiply_add(subtract(value, average), gain, average)


cdef inline vector sign_of(vector x) noexcept nogil:
    return if_less(zero(), x, splat(1), if_less(x, zero(), splat(-1), zero()))


cdef inline void begin_update(
    Rates* rates, Method method, bint averages, vector weight
) noexcept nogil:
    """Prepare an update over patterns whose sample weights sum to `weight`."""
    cdef vector correction
    rates.slope_scale = divide(splat(1), weight) if averages else splat(1)
    rates.decay = multiply(subtract(zero(), rates.l2), weight)
    if method == ADAM:
        rates.first_mass = towards(rates.first_mass, splat(1), rates.first_gain)
        rates.second_mass = towards(rates.second_mass, splat(1), rates.second_gain)
        correction = root(rates.second_mass)
        rates.corrected_rate = divide(multiply(rates.rate, correction), rates.first_mass)
        rates.corrected_epsilon = multiply(rates.epsilon, correction)


cdef inline vector momentum_rule(
    vector weight, vector push, real* step, vector momentum, bint nesterov
) noexcept nogil:
    """`push` is the rate times the slope."""
    cdef vector new_step = multiply_add(momentum, load(step), push)
    store(step, new_step)
    return add(weight, multiply_add(momentum, new_step, push) if nesterov else new_step)


cdef inline vector pushed(
    Move move, vector weight, vector a, vector b, vector decay, real* step, vector momentum,
    bint nesterov,
) noexcept nogil:
    """One pattern's update, where a * b is the rate times its slope."""
    if move == PLAIN:
        return multiply_add(a, b, weight)
    if move != FULL:
        return momentum_rule(weight, multiply(a, b), step, momentum, False)
    return momentum_rule(
        weight, multiply_add(a, b, multiply(decay, weight)), step, momentum, nesterov
    )


cdef inline vector adam_rule(
    const Rates* rates, vector weight, vector slope, real* first, real* second
) noexcept nogil:
    cdef vector mean = towards(load(first), slope, rates.first_gain)
    cdef vector square = load(second)
    square = multiply_add(product_less(slope, slope, square), rates.second_gain, square)
    store(first, mean)
    store(second, square)
    return add_quotient(
        weight, multiply(mean, rates.corrected_rate), add(root(square), rates.corrected_epsilon)
    )


cdef inline vector rprop_rule(
    const Rates* rates, vector weight, vector slope, real* last_sign, real* size
) noexcept nogil:
    # Signs are multiplied, because the product of two small slopes could underflow.
    cdef vector sign = sign_of(slope), step = load(size)
    cdef vector agreement = multiply(sign, load(last_sign))
    cdef vector grown = minimum(multiply(step, rates.growth), rates.largest_step)
    cdef vector shrunk = maximum(multiply(step, rates.shrinkage), rates.smallest_step)
    step = if_less(zero(), agreement, grown, if_less(agreement, zero(), shrunk, step))
    sign = if_less(agreement, zero(), zero(), sign)
    store(size, step)
    store(last_sign, sign)
    return multiply_add(sign, step, weight)


cdef inline vector quickprop_rule(
    const Rates* rates, vector weight, vector slope, real* last_slope, real* last_step
) noexcept nogil:
    cdef vector step = load(last_step), direction = sign_of(step)
    # Both slopes are measured along the last step.
    cdef vector now = multiply(slope, direction), before = multiply(load(last_slope), direction)
    cdef vector fall = subtract(before, now)
    # Unless the slope fell, the parabola has no minimum, and the step grows by the limit.
    cdef vector factor = if_less(
        zero(), fall, minimum(rates.growth, divide(now, fall)), rates.growth
    )
    step = multiply_add(factor, step, if_less(now, zero(), zero(), multiply(rates.rate, slope)))
    step = clamp(step, subtract(zero(), rates.largest_step), rates.largest_step)
    store(last_slope, slope)
    store(last_step, step)
    return add(weight, step)


cdef inline vector penalised(const Rates* rates, vector weight, vector slope) noexcept nogil:
    return multiply_add(weight, rates.decay, slope)


cdef struct Update:
    # A rule applied along arrays that are laid out alike.
    Method method
    bint nesterov
    real* weights
    real* slopes
    real* first  # the rule's two arrays of state
    real* second


cdef inline void apply_each(
    Method method, Update update, Rates rates, index start, index count, index stride
) noexcept nogil:
    cdef vector weight, slope
    cdef index v, at
    for v in range(count):
        at = start + v * stride
        weight = load(update.weights + at)
        slope = multiply(load(update.slopes + at), rates.slope_scale)
        if method == ADAM:
            weight = adam_rule(&rates, weight, slope, update.first + at, update.second + at)
        elif method == RPROP:
            weight = rprop_rule(&rates, weight, slope, update.first + at, update.second + at)
        elif method == QUICKPROP:
            weight = quickprop_rule(&rates, weight, slope, update.first + at, update.second + at)
        else:
            weight = momentum_rule(weight, multiply(rates.rate, slope), update.first + at,
                                   rates.momentum, update.nesterov)
        store(update.weights + at, weight)


cdef void apply_rule(
    const Update* update, const Rates* rates, index start, index count, index stride
) noexcept nogil:
    """Update `count` vectors that lie `stride` apart."""
    if update.method == ADAM:
        apply_each(ADAM, update[0], rates[0], start, count, stride)
    elif update.method == RPROP:
        apply_each(RPROP, update[0], rates[0], start, count, stride)
    elif update.method == QUICKPROP:
        apply_each(QUICKPROP, update[0], rates[0], start, count, stride)
    else:
        apply_each(BACKPROPAGATION, update[0], rates[0], start, count, stride)
