# Online backpropagation for the commonest networks: one hidden layer of up to four vectors, up to
# two vectors of outputs and no shortcuts.
#
# Such a network is one chain of latencies, and each trip through memory adds ten cycles to it. So
# this runs the same packed weights and the same arithmetic as online.pxi, with the layers held in
# registers.
#
# The first layer's pass is most of the work. For plain updates it is taken off the chain: the next
# pattern's net inputs are found under the weights from before this pattern, and then corrected by
# this pattern's step times the two patterns' overlap, x . x'. The pass goes in three parts, each
# where the chain has to wait.

cdef inline vector dot_held(
    const real* weights, index rows, const vector* operand, index vectors, index most
) noexcept nogil:
    """Row r's product with the operand, in lane r. `most` is a constant, as in dot_group."""
    cdef vector[LANES] sums
    cdef index r, v
    for r in range(most):
        sums[r] = zero()
        if 2 * r <= most or r < rows:
            sums[r] = multiply(operand[0], load(weights + r * vectors * LANES))
            for v in range(1, vectors):
                sums[r] = multiply_add(
                    operand[v], load(weights + (r * vectors + v) * LANES), sums[r]
                )
    return fold(sums, most)


cdef inline vector shallow_outputs(
    const real* weights, vector biases, index units, Activation kind, const vector* hidden,
    index vectors,
) noexcept nogil:
    """One vector of outputs, from the `units` that are left. Softmax waits for all of them."""
    cdef vector nets
    if units == 1:
        nets = dot_held(weights, units, hidden, vectors, 1)
    elif LANES > 2 and units == 2:
        nets = dot_held(weights, units, hidden, vectors, 2)
    elif LANES > 4 and units <= 4:
        nets = dot_held(weights, units, hidden, vectors, 4)
    elif LANES > 8 and units <= 8:
        nets = dot_held(weights, units, hidden, vectors, 8)
    else:
        nets = dot_held(weights, units, hidden, vectors, LANES)
    nets = activate(kind, add(nets, biases))
    return keep_first(nets, units, splat(-INFINITY if kind == SOFTMAX else 0))


cdef inline void send_down(
    Move move, const Online* online, bint immediate, real* row, vector delta, const vector* scaled,
    vector* sums, index vectors,
) noexcept nogil:
    """Move one output's weights, and add the signals that they carry to `sums`."""
    cdef vector before, after
    cdef index v
    for v in range(vectors):
        before = load(row + v * LANES)
        after = moved(move, online, row + v * LANES, delta, scaled[v], online.decay)
        sums[v] = multiply_add(delta, after if immediate else before, sums[v])


cdef struct Lookahead:
    # The first layer's pass for the next pattern, under the weights from before this pattern.
    real* weights
    const real* earlier  # the pattern before, whose update the pass applies
    const real* following
    vector[4] steps  # that pattern's deltas, times the rate
    vector[4] nets


cdef inline void look_ahead(
    Lookahead* ahead, const Online* online, index first, index end, index vectors
) noexcept nogil:
    combine_rows(PLAIN, online, ahead.weights + first * vectors * LANES, vectors * LANES,
                 end - first, ahead.following + first, ahead.earlier + first, ahead.steps,
                 ahead.nets, vectors)


cdef inline Errors shallow_loop(
    const Plan* plan, const Run* run, const uint32_t* order, Workspace* workspace, Move move,
    index vectors,
) noexcept nogil:
    cdef const Topology* topology = run.model.topology
    cdef const Data* data = workspace.patterns
    cdef Online online = plan.online
    cdef index inputs = topology.layers[0].units, outputs = topology.output.units
    cdef index last_lanes = topology.layers[1].units - (vectors - 1) * LANES
    cdef Activation kind = topology.layers[1].activation, output = topology.output.activation
    cdef Scoring scoring = scoring_for(run.model, run.loss)
    cdef bint immediate = run.schedule.immediate
    cdef real* lower = plan.forward[0].weights
    cdef real* upper = plan.forward[1].weights
    cdef real* lower_biases = plan.packed + topology.layers[1].slot
    cdef real* upper_biases = plan.packed + topology.output.slot
    cdef real* spare = plan.values
    cdef real* other_spare = plan.values + topology.slots
    cdef real* third_spare = plan.deltas
    cdef Lookahead ahead
    cdef index early = inputs // 4 // 4 * 4, late = 3 * inputs // 4 // 4 * 4
    cdef index v, r, position, row = row_number(order, 0)
    cdef const real* pattern = fetch_row(&data.inputs, row, spare)
    cdef const real* following
    cdef vector[4] hidden
    cdef vector[4] scaled
    cdef vector[4] even
    cdef vector[4] odd
    cdef real* values = plan.values + topology.output.slot
    cdef real* deltas = plan.deltas + topology.output.slot
    cdef vector weight, delta, value = zero(), overlap = zero()
    cdef Errors errors = no_errors()
    cdef Tally tally = empty_tally()
    for v in range(vectors):
        hidden[v], scaled[v] = load(lower_biases + v * LANES), zero()
        ahead.steps[v] = zero()
    ahead.weights, ahead.earlier = lower, pattern
    combine_rows(STILL, &online, lower, vectors * LANES, inputs, pattern, NULL, scaled, hidden,
                 vectors)
    for position in range(1, data.count + 1):
        load_row(&data.targets, row, plan.targets)
        weight = sample_weight(data, row)
        if position < data.count:
            row = row_number(order, position)
        spare, other_spare, third_spare = other_spare, third_spare, spare
        following = fetch_row(&data.inputs, row, spare)
        prefetch_ahead(data, order, position)

        for v in range(vectors):
            hidden[v], ahead.nets[v] = activate(kind, hidden[v]), zero()
        ahead.following = following
        if move == PLAIN:
            overlap = overlap_of(pattern, following, inputs)
            look_ahead(&ahead, &online, 0, early, vectors)
        for v in range(vectors_for(outputs)):
            value = shallow_outputs(
                upper + v * LANES * vectors * LANES, load(upper_biases + v * LANES),
                outputs - v * LANES, output, hidden, vectors,
            )
            store(values + v * LANES, value)
        if outputs <= LANES and output != SOFTMAX:
            delta = score_vector(scoring.slope, scoring.scales, value, load(plan.targets), weight,
                                 &tally, True)
            store(deltas, delta)
        else:
            finish_outputs(topology, plan.values)
            score(scoring, values, plan.targets, deltas, weight, &tally, True)
            delta = load(deltas)
        tally.weight = add(tally.weight, keep_first(weight, 1, zero()))
        if move == PLAIN:
            look_ahead(&ahead, &online, early, late, vectors)

        if move == FULL:
            online.decay = online_decay(run, weight)
        for v in range(vectors_for(outputs)):
            moved(move, &online, upper_biases + v * LANES, load(deltas + v * LANES), online.rate,
                  zero())
        for v in range(vectors):
            scaled[v], even[v], odd[v] = multiply(hidden[v], online.rate), zero(), zero()
        scaled[vectors - 1] = keep_first(scaled[vectors - 1], last_lanes, zero())
        send_down(move, &online, immediate, upper, splat(first_lane(delta)), scaled, even, vectors)
        for r in range(1, outputs, 2):
            send_down(move, &online, immediate, upper + r * vectors * LANES, splat(deltas[r]),
                      scaled, odd, vectors)
            if r + 1 < outputs:
                send_down(move, &online, immediate, upper + (r + 1) * vectors * LANES,
                          splat(deltas[r + 1]), scaled, even, vectors)

        if move == PLAIN:
            look_ahead(&ahead, &online, late, inputs, vectors)
        # The first layer's step, and the next pattern's net inputs.
        for v in range(vectors):
            delta = times_slope(kind, hidden[v], add(even[v], odd[v]))
            scaled[v] = multiply(delta, online.rate)
            hidden[v] = moved(move, &online, lower_biases + v * LANES, delta, online.rate, zero())
            if move == PLAIN:
                hidden[v] = multiply_add(scaled[v], overlap, add(hidden[v], ahead.nets[v]))
                ahead.steps[v] = scaled[v]
        if move == FULL:
            combine_rows(move, &online, lower, vectors * LANES, inputs, following, pattern, scaled,
                         hidden, vectors)
        ahead.earlier = pattern
        pattern = following

        if position % BLOCK == 0 or position == data.count:
            settle(&errors, &tally, run.loss)
            tally = empty_tally()
            if position < data.count and interrupted(
                workspace.crew, 0, &workspace.blocks.unpolled, 4 * BLOCK * pattern_work(topology)
            ):
                break
    if move == PLAIN:
        look_ahead(&ahead, &online, 0, inputs, vectors)
    return errors


cdef inline Errors shallow_by_width(
    const Plan* plan, const Run* run, const uint32_t* order, Workspace* workspace, Move move
) noexcept nogil:
    cdef index vectors = vectors_for(run.model.topology.layers[1].units)
    if vectors == 1:
        return shallow_loop(plan, run, order, workspace, move, 1)
    if vectors == 2:
        return shallow_loop(plan, run, order, workspace, move, 2)
    if vectors == 3:
        return shallow_loop(plan, run, order, workspace, move, 3)
    return shallow_loop(plan, run, order, workspace, move, 4)


cdef Errors shallow_pass(
    const Plan* plan, const Run* run, const uint32_t* order, Workspace* workspace
) noexcept nogil:
    """One iteration. Returns the errors that each pattern had before its own update."""
    if plan.move == PLAIN:
        return shallow_by_width(plan, run, order, workspace, PLAIN)
    return shallow_by_width(plan, run, order, workspace, FULL)
