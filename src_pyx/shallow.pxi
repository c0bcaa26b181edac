# Online backpropagation for the commonest networks: one hidden layer of up to four vectors, up to
# two vectors of outputs and no shortcuts.
#
# Such a network is one chain of latencies, and each trip through memory adds ten cycles to it. So
# this runs the same packed weights and the same arithmetic as online.pxi, with the layers held in
# registers.
#
# The first layer's pass is most of the work, so all but FULL updates take it off the chain. The
# next pattern's net inputs are found under the weights that this pattern would leave if its deltas
# were zero, and then corrected by its step times the two patterns' overlap, x . x'. The pass goes
# in three parts, each where the chain has to wait.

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
    # The first layer's pass for the following pattern. It applies the earlier pattern's update.
    real* weights
    index rows  # that are to be passed over
    const real* earlier
    const real* following
    vector[4] steps  # the earlier pattern's deltas, times the rate
    vector[4] nets


cdef inline void look_ahead(
    Lookahead* ahead, const Online* online, Move move, index first, index end, index vectors
) noexcept nogil:
    """From the `first` quarter of the rows to the `end` one, cut at whole fours."""
    if move == FULL:
        return
    first = first * ahead.rows // 16 * 4
    end = ahead.rows if end == 4 else end * ahead.rows // 16 * 4
    combine_rows(PLAIN if move == PLAIN else COAST, online, ahead.weights + first * vectors * LANES,
                 vectors * LANES, end - first, ahead.following + first, ahead.earlier + first,
                 ahead.steps, ahead.nets, vectors)


cdef inline void look_without_moving(
    Lookahead* ahead, const Online* online, index rows, index vectors
) noexcept nogil:
    """For the first pattern, which has no update waiting: even a zero one would use momentum."""
    cdef index v
    combine_rows(STILL, online, ahead.weights + online.steps, vectors * LANES, rows,
                 ahead.following, NULL, ahead.steps, ahead.nets, vectors)
    for v in range(vectors):
        ahead.nets[v] = multiply(ahead.nets[v], online.momentum)
    combine_rows(STILL, online, ahead.weights, vectors * LANES, rows, ahead.following, NULL,
                 ahead.steps, ahead.nets, vectors)


cdef struct Shallow:
    # What the loop needs of the plan, copied to where no store can alias it.
    Online online
    Scoring scoring
    const Topology* topology
    Activation kind  # the hidden layer's
    Activation output
    index last_lanes  # the units in the last hidden vector
    bint immediate
    real* upper  # the weights into the outputs
    real* lower_biases
    real* upper_biases
    real* values  # every layer's
    real* outputs
    real* deltas  # the outputs'
    const real* targets


cdef inline Shallow shallow_of(const Plan* plan, const Run* run, index vectors) noexcept nogil:
    cdef const Layer* hidden = &run.model.topology.layers[1]
    cdef const Layer* output = run.model.topology.output
    return Shallow(
        online=plan.online, scoring=scoring_for(run.model, run.loss), topology=run.model.topology,
        kind=hidden.activation, output=output.activation,
        last_lanes=hidden.units - (vectors - 1) * LANES, immediate=run.schedule.immediate,
        upper=plan.forward[1].weights, lower_biases=plan.packed + hidden.slot,
        upper_biases=plan.packed + output.slot, values=plan.values,
        outputs=plan.values + output.slot, deltas=plan.deltas + output.slot, targets=plan.targets,
    )


cdef inline vector score_shallow(
    const Shallow* net, const vector* hidden, vector weight, Tally* tally, index vectors
) noexcept nogil:
    """From the hidden values to the output deltas. Returns the first vector of those."""
    cdef index v, units = net.scoring.units
    cdef vector delta, value = zero()
    for v in range(vectors_for(units)):
        value = shallow_outputs(
            net.upper + v * LANES * vectors * LANES, load(net.upper_biases + v * LANES),
            units - v * LANES, net.output, hidden, vectors,
        )
        store(net.outputs + v * LANES, value)
    if units <= LANES and net.output != SOFTMAX:
        delta = score_vector(net.scoring.slope, net.scoring.scales, value, load(net.targets),
                             weight, tally, True)
        store(net.deltas, delta)
    else:
        finish_outputs(net.topology, net.values)
        score(net.scoring, net.outputs, net.targets, net.deltas, weight, tally, True)
        delta = load(net.deltas)
    tally.weight = add(tally.weight, keep_first(weight, 1, zero()))
    return delta


cdef inline void move_upper(
    const Shallow* net, Move move, vector first_deltas, const vector* hidden, vector* signals,
    index vectors,
) noexcept nogil:
    """Move the output layer's parameters, and give the signals that reach the hidden units."""
    cdef const Online* online = &net.online
    cdef vector[4] scaled
    cdef vector[4] odd
    cdef vector* odd_sums = signals if one_chain(move, vectors) else &odd[0]
    cdef index v, r, units = net.scoring.units
    for v in range(vectors_for(units)):
        moved(move, online, net.upper_biases + v * LANES, load(net.deltas + v * LANES), online.rate,
              zero())
    for v in range(vectors):
        scaled[v], signals[v], odd[v] = multiply(hidden[v], online.rate), zero(), zero()
    scaled[vectors - 1] = keep_first(scaled[vectors - 1], net.last_lanes, zero())
    send_down(move, online, net.immediate, net.upper, splat(first_lane(first_deltas)), scaled,
              signals, vectors)
    for r in range(1, units, 2):
        send_down(move, online, net.immediate, net.upper + r * vectors * LANES,
                  splat(net.deltas[r]), scaled, odd_sums, vectors)
        if r + 1 < units:
            send_down(move, online, net.immediate, net.upper + (r + 1) * vectors * LANES,
                      splat(net.deltas[r + 1]), scaled, signals, vectors)
    for v in range(0 if one_chain(move, vectors) else vectors):
        signals[v] = add(signals[v], odd[v])


cdef inline void learn_shallow(
    const Shallow* net, Lookahead* ahead, Move move, const real* pattern, vector* hidden,
    vector weight, Tally* tally, index vectors,
) noexcept nogil:
    """Learn the pattern whose net inputs are in `hidden`, and leave the next one's there."""
    cdef vector[4] signals
    cdef index v, inputs = net.topology.layers[0].units
    cdef vector delta, overlap = overlap_of(pattern, ahead.following, inputs)
    for v in range(vectors):
        hidden[v] = activate(net.kind, hidden[v])
    look_ahead(ahead, &net.online, move, 0, 1, vectors)
    delta = score_shallow(net, hidden, weight, tally, vectors)
    look_ahead(ahead, &net.online, move, 1, 3, vectors)
    move_upper(net, move, delta, hidden, signals, vectors)
    look_ahead(ahead, &net.online, move, 3, 4, vectors)
    for v in range(vectors):
        delta = times_slope(net.kind, hidden[v], signals[v])
        ahead.steps[v] = multiply(delta, net.online.rate)
        hidden[v] = moved(move, &net.online, net.lower_biases + v * LANES, delta, net.online.rate,
                          zero())
        if move != FULL:
            hidden[v] = multiply_add(ahead.steps[v], overlap, add(hidden[v], ahead.nets[v]))
            ahead.nets[v] = zero()
    if move == FULL:
        combine_rows(FULL, &net.online, ahead.weights, vectors * LANES, inputs, ahead.following,
                     pattern, ahead.steps, hidden, vectors)


cdef inline Errors shallow_loop(
    const Plan* plan, const Run* run, const uint32_t* order, Workspace* workspace, Move move,
    index vectors,
) noexcept nogil:
    cdef const Data* data = workspace.patterns
    cdef Shallow net = shallow_of(plan, run, vectors)
    cdef Lookahead ahead
    cdef index v, position, row = row_number(order, 0), inputs = net.topology.layers[0].units
    # Three patterns are in use at once.
    cdef real* spare = plan.values
    cdef real* other_spare = plan.values + net.topology.slots
    cdef real* third_spare = plan.deltas
    cdef const real* pattern = fetch_row(&data.inputs, row, spare)
    cdef vector[4] hidden
    cdef vector weight
    cdef Errors errors = no_errors()
    cdef Tally tally = empty_tally()
    ahead.weights, ahead.earlier = plan.forward[0].weights, pattern
    ahead.following, ahead.rows = pattern, inputs if move == PLAIN else 0
    for v in range(vectors):
        hidden[v] = load(net.lower_biases + v * LANES)
        ahead.steps[v] = ahead.nets[v] = zero()
    combine_rows(STILL, &net.online, ahead.weights, vectors * LANES, inputs, pattern, NULL,
                 ahead.steps, hidden, vectors)
    for position in range(1, data.count + 1):
        load_row(&data.targets, row, plan.targets)
        weight = sample_weight(data, row)
        if position < data.count:
            row = row_number(order, position)
        spare, other_spare, third_spare = other_spare, third_spare, spare
        ahead.following = fetch_row(&data.inputs, row, spare)
        prefetch_ahead(data, order, position)
        if move == FULL:
            net.online.decay = online_decay(run, weight)
        if move == MOMENTUM and position == 1:
            look_without_moving(&ahead, &net.online, inputs, vectors)
        learn_shallow(&net, &ahead, move, pattern, hidden, weight, &tally, vectors)
        ahead.earlier, ahead.rows = pattern, inputs
        pattern = ahead.following
        if position % BLOCK == 0 or position == data.count:
            settle(&errors, &tally, run.loss)
            tally = empty_tally()
            if position < data.count and interrupted(workspace.crew, 0, &workspace.blocks.unpolled,
                                                     4 * BLOCK * pattern_work(net.topology)):
                break
    look_ahead(&ahead, &net.online, move, 0, 4, vectors)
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
    if plan.move == MOMENTUM:
        return shallow_by_width(plan, run, order, workspace, MOMENTUM)
    return shallow_by_width(plan, run, order, workspace, FULL)
