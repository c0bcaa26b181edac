# The two losses, the output deltas that they give, and the errors that a pass adds up.

cdef enum Loss:
    SQUARED
    CROSS_ENTROPY

LOSSES = {"squared": SQUARED, "cross_entropy": CROSS_ENTROPY}


cdef struct Errors:
    double loss  # summed, in scaled units
    double squared  # the weighted sum of squared errors, in units of the largest target scale
    double worst  # the largest absolute error, in the same units
    double weight  # the summed sample weight
    double correct  # the weight of the patterns that got their class


cdef struct Tally:
    # Errors, lane by lane. They move on to float64 before rounding can build up.
    vector entropy
    vector plain  # the squared errors, in scaled units
    vector squared
    vector worst
    vector weight
    vector correct


cdef inline Errors no_errors() noexcept nogil:
    return Errors(0, 0, 0, 0, 0)


cdef inline Tally empty_tally() noexcept nogil:
    return Tally(zero(), zero(), zero(), zero(), zero(), zero())


cdef inline void merge_errors(Errors* total, Errors part) noexcept nogil:
    total.loss += part.loss
    total.squared += part.squared
    total.worst = max(total.worst, part.worst)
    total.weight += part.weight
    total.correct += part.correct


cdef inline double total_of(vector a) noexcept nogil:
    return first_lane(sum_lanes(a, 1))


cdef inline vector tallied_loss(const Tally* tally, Loss loss) noexcept nogil:
    return multiply(tally.plain, splat(0.5)) if loss == SQUARED else tally.entropy


cdef inline void settle(Errors* total, const Tally* tally, Loss loss) noexcept nogil:
    cdef vector[4] sums = [tallied_loss(tally, loss), tally.squared, tally.weight, tally.correct]
    cdef real[4] totals
    cdef index i
    if LANES >= 4:
        store_first(totals, fold(sums, 4), 4)
    else:
        for i in range(4):
            totals[i] = total_of(sums[i])
    merge_errors(total, Errors(
        totals[0], totals[1], first_lane(largest_lane(tally.worst)), totals[2], totals[3]
    ))


cdef inline vector cross_entropy(
    Activation output, const real* nets, const real* targets, index count
) noexcept nogil:
    """The loss of a block's column, from the net inputs: a saturated value has no logarithm."""
    cdef vector loss = zero(), total = zero(), largest, net, target
    cdef index k
    if output == SOFTMAX:
        largest = largest_net(nets, count, False)
        for k in range(count):
            net = subtract(largest, load(nets + k * BLOCK))
            loss = multiply_add(load(targets + k * BLOCK), net, loss)
            total = add(total, exponential(subtract(zero(), net)))
        return add(loss, log_one_plus(subtract(total, splat(1))))
    for k in range(count):
        net, target = load(nets + k * BLOCK), load(targets + k * BLOCK)
        loss = add(loss, subtract(maximum(zero(), net), multiply(net, target)))
        loss = add(loss, log_one_plus(exponential(subtract(zero(), absolute(net)))))
    return loss


cdef inline void tally_entropy(
    Activation output, const real* nets, const real* targets, index count, vector weight,
    Tally* tally,
) noexcept nogil:
    tally.entropy = multiply_add(cross_entropy(output, nets, targets, count), weight, tally.entropy)


cdef inline vector score_vector(
    Activation slope, const real* scales, vector value, vector target, vector weight, Tally* tally,
    bint in_row,
) noexcept nogil:
    """Tally a vector of outputs, and return its deltas. `scales` are its error scales, or NULL."""
    cdef vector error = subtract(target, value), signal = multiply(error, weight)
    cdef vector square = multiply(signal, error), scale
    tally.plain = add(tally.plain, square)
    if scales:
        scale = load(scales) if in_row else splat(scales[0])
        error, square = multiply(error, scale), multiply(square, multiply(scale, scale))
    tally.squared = add(tally.squared, square)
    tally.worst = maximum(tally.worst, absolute(error))
    return times_slope(slope, value, signal)


cdef struct Scoring:
    index units
    Activation slope  # whose derivative the output deltas take. Cross-entropy's cancels it
    const real* scales


cdef inline Scoring scoring_for(const Model* model, Loss loss) noexcept nogil:
    cdef const Layer* output = model.topology.output
    cdef Activation slope = output.activation if loss == SQUARED else LINEAR
    return Scoring(output.units, slope, model.error_scales)


cdef inline void score(
    Scoring scoring, const real* values, const real* targets, real* deltas, vector weight,
    Tally* tally, bint in_row,
) noexcept nogil:
    """Tally a column's errors and write its deltas, -dE/dnet. Spare lanes of a row hold zero."""
    cdef index k, stride = column_stride(in_row)
    cdef index count = vectors_for(scoring.units) if in_row else scoring.units
    cdef const real* scales = scoring.scales
    cdef Activation slope = scoring.slope
    for k in range(count):
        store(deltas + k * stride, score_vector(
            slope, scales, load(values + k * stride), load(targets + k * stride), weight, tally,
            in_row,
        ))
        if scales:
            scales += <index>LANES if in_row else 1
    if slope == SOFTMAX:
        times_output_slope(SOFTMAX, values, deltas, count, in_row)


cdef inline vector in_user_units(const Model* model, vector value, index unit) noexcept nogil:
    if not model.targets.means:
        return value
    return line(value, model.targets.means[unit], model.targets.scales[unit])


cdef vector classified(const Model* model, const real* values, const real* targets) noexcept nogil:
    """1 in the lanes of a block's column whose outputs name the target's class, else 0."""
    cdef vector half = splat(0.5), one = splat(1), value, target
    cdef vector best = in_user_units(model, load(values), 0)
    cdef vector hit = if_less(half, in_user_units(model, load(targets), 0), one, zero())
    cdef index k
    if model.topology.output.units == 1:
        return if_less(half, best, hit, subtract(one, hit))
    for k in range(1, model.topology.output.units):
        value = in_user_units(model, load(values + k * BLOCK), k)
        target = in_user_units(model, load(targets + k * BLOCK), k)
        hit = if_less(best, value, if_less(half, target, one, zero()), hit)
        best = maximum(best, value)
    return hit
