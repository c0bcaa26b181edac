# The forward, delta and weight-update loops for the networks on the lanes. Each takes a few vectors
# of networks abreast. `vectors` is a constant at each call, so the loops over it unroll.

cdef struct Abreast:
    # What a loop needs of the lanes and of one link, copied to where no store can alias it.
    vector[ABREAST] decays  # times the rate
    vector[ABREAST] momenta
    LaneLink link
    index kept  # the distance from a weight to its last step, or to its gathered slope
    bint nesterov


cdef inline void line_up(
    Abreast* abreast, const Lanes* lanes, const LaneLink* link, Move move, index vectors
) noexcept nogil:
    cdef index v
    abreast.link, abreast.nesterov = link[0], lanes.schedule.nesterov
    abreast.kept = (lanes.slopes if move == GATHER else lanes.first) - lanes.weights
    for v in range(vectors):
        abreast.momenta[v] = lanes.rates[v].momentum
        abreast.decays[v] = multiply(lanes.rates[v].decay, lanes.rates[v].rate)


cdef inline vector source_value(const real* values, index v, bint shared) noexcept nogil:
    return splat(values[0]) if shared else load(values + vector_place(v))


cdef inline vector recall(vector held, const real* row, index v, index vectors) noexcept nogil:
    """A vector of a row, read again if the registers cannot hold it beside the sums."""
    return held if 2 * vectors < REGISTERS else load(row + vector_place(v))


cdef inline vector move_lanes(
    const Abreast* abreast, Move move, real* row, index v, vector value, vector delta, bint is_bias
) noexcept nogil:
    """Apply the slope value * delta to a weight, and return the weight."""
    cdef real* cell = row + vector_place(v)
    cdef vector weight = load(cell)
    if move == GATHER:
        store(cell + abreast.kept, multiply_add(value, delta, load(cell + abreast.kept)))
    elif move != STILL:
        weight = pushed(move, weight, value, delta, zero() if is_bias else abreast.decays[v],
                        cell + abreast.kept, abreast.momenta[v], abreast.nesterov)
        store(cell, weight)
    return weight


cdef inline void score_abreast(
    Lanes* lanes, const Abreast* abreast, index unit, const vector* values, index vectors
) noexcept nogil:
    """Tally an output and write its deltas, while its values are in registers."""
    cdef const real* scales = lanes.scoring.scales + unit if lanes.scoring.scales else NULL
    cdef const real* targets = lanes.targets + unit * BLOCK
    cdef const real* sample_weights = lanes.sample_weights
    cdef vector[ABREAST] factors
    cdef vector signal
    cdef index v, place
    for v in range(vectors):
        factors[v] = lanes.delta_factors[v]
    times_slopes(lanes.scoring.slope, values, factors, vectors)
    for v in range(vectors):
        place = vector_place(v)
        signal = score_vector(
            LINEAR, scales, values[v], load(targets + place), load(sample_weights + place),
            &lanes.tallies[v], False,
        )
        store(abreast.link.deltas + unit * BLOCK + place, multiply(signal, factors[v]))


cdef inline void forward_abreast(
    Lanes* lanes, const LaneLink* link, Move move, bint shared, index vectors
) noexcept nogil:
    """`move` is the update that the last pattern left waiting."""
    cdef bint scores = link == lanes.last_link and not lanes.leaves_nets
    cdef const real* values = lanes.inputs
    cdef const real* last_values = lanes.last_inputs
    cdef index unit, source, v, spacing = 1 if shared else <index>BLOCK
    cdef real* weights
    cdef vector[ABREAST] sums
    cdef vector[ABREAST] deltas
    cdef vector value, last, weight
    cdef Abreast abreast
    line_up(&abreast, lanes, link, move, vectors)
    if link.source_values:
        values = link.source_values
    link = &abreast.link
    for unit in range(link.units):
        for v in range(vectors):
            deltas[v] = load(link.deltas + unit * BLOCK + vector_place(v))
            sums[v] = move_lanes(&abreast, move, link.starts + unit * BLOCK, v, splat(1), deltas[v],
                                 True)
        weights, source = link.weights + unit * BLOCK, 0
        while True:
            for v in range(vectors):
                if v == 0 or not shared:
                    value = last = source_value(values + source, v, shared)
                    if move != STILL:
                        last = source_value(last_values + source, v, shared)
                deltas[v] = recall(deltas[v], link.deltas + unit * BLOCK, v, vectors)
                weight = move_lanes(&abreast, move, weights, v, last, deltas[v], False)
                sums[v] = multiply_add(value, weight, sums[v])
            weights, source = weights + link.units * BLOCK, source + spacing
            if source == link.sources * spacing:
                break
        activate_several(link.activation, sums, vectors)
        if scores:
            score_abreast(lanes, &abreast, unit, sums, vectors)
        else:
            for v in range(vectors):
                store(link.values + unit * BLOCK + vector_place(v), sums[v])


cdef inline void backward_abreast(
    const Lanes* lanes, const LaneLink* link, Move move, bint hidden, index vectors
) noexcept nogil:
    """Move a link's weights and, if its source is hidden, send the deltas down through them."""
    cdef bint shared = not hidden and lanes.shares_patterns, immediate = lanes.schedule.immediate
    cdef index _source, unit, v
    cdef real* weights = link.weights
    cdef real* results = link.source_deltas
    cdef const real* values = lanes.inputs
    cdef vector[ABREAST] sums
    cdef vector[ABREAST] held
    cdef vector before, after, delta, value
    cdef Abreast abreast
    line_up(&abreast, lanes, link, move, vectors)
    if hidden:
        values = link.source_values
    link = &abreast.link
    for _source in range(link.sources):
        for v in range(vectors):
            held[v], sums[v] = source_value(values, v, shared), zero()
            if hidden and not link.topmost:
                sums[v] = load(results + vector_place(v))
        for unit in range(link.units):
            for v in range(vectors):
                before = load(weights + vector_place(v))
                delta = load(link.deltas + unit * BLOCK + vector_place(v))
                value = recall(held[v], values, v, vectors) if hidden else held[v]
                after = move_lanes(&abreast, move, weights, v, value, delta, False)
                sums[v] = multiply_add(after if immediate else before, delta, sums[v])
            weights += BLOCK
        if hidden:
            for v in range(vectors):
                held[v] = recall(held[v], values, v, vectors)
            times_slopes(link.slope, held, sums, vectors)
            for v in range(vectors):
                store(results + vector_place(v), sums[v])
        values, results = values + (1 if shared else <index>BLOCK), results + BLOCK
    for unit in range(link.units if link.adjacent else 0):
        for v in range(vectors):
            move_lanes(&abreast, move, weights + unit * BLOCK, v, splat(1),
                       load(link.deltas + unit * BLOCK + vector_place(v)), True)


cdef inline void cross_abreast(
    Lanes* lanes, const LaneLink* link, bint forward, Move move, index vectors
) noexcept nogil:
    if forward and lanes.shares_patterns and not link.source_values:
        forward_abreast(lanes, link, move, True, vectors)
    elif forward:
        forward_abreast(lanes, link, move, False, vectors)
    elif link.source_values:
        backward_abreast(lanes, link, move, True, vectors)
    else:
        backward_abreast(lanes, link, move, False, vectors)


cdef inline void cross_link(
    Lanes* lanes, const LaneLink* link, bint forward, Move move
) noexcept nogil:
    if lanes.vectors == 1:
        cross_abreast(lanes, link, forward, move, 1)
    elif lanes.vectors < ABREAST:
        cross_abreast(lanes, link, forward, move, ABREAST // 2)
    else:
        cross_abreast(lanes, link, forward, move, ABREAST)


cdef void forward_on_lanes(Lanes* lanes, const LaneLink* link, Move move) noexcept nogil:
    if move == STILL:
        cross_link(lanes, link, True, STILL)
    elif move == PLAIN:
        cross_link(lanes, link, True, PLAIN)
    elif move == MOMENTUM:
        cross_link(lanes, link, True, MOMENTUM)
    elif move == FULL:
        cross_link(lanes, link, True, FULL)
    else:
        cross_link(lanes, link, True, GATHER)


cdef void backward_on_lanes(Lanes* lanes, const LaneLink* link, Move move) noexcept nogil:
    if move == PLAIN:
        cross_link(lanes, link, False, PLAIN)
    elif move == MOMENTUM:
        cross_link(lanes, link, False, MOMENTUM)
    elif move == FULL:
        cross_link(lanes, link, False, FULL)
    else:
        cross_link(lanes, link, False, GATHER)


cdef void score_left_nets(Lanes* lanes, index v) noexcept nogil:
    cdef Activation kind = lanes.model.topology.output.activation
    cdef index unit, units = lanes.scoring.units, place = vector_place(v)
    cdef real* values = lanes.last_link.values + place
    cdef real* deltas = lanes.last_link.deltas + place
    cdef const real* targets = lanes.targets + place
    cdef vector weight = lane_weights(lanes, v)
    if lanes.wants_entropy:
        tally_entropy(kind, values, targets, units, weight, &lanes.tallies[v])
    activate_block(kind, values, units, 1)
    score(lanes.scoring, values, targets, deltas, weight, &lanes.tallies[v], False)
    for unit in range(units):
        store(deltas + unit * BLOCK, multiply(load(deltas + unit * BLOCK), lanes.delta_factors[v]))


cdef inline void forward_lanes(Lanes* lanes, Move waiting) noexcept nogil:
    """Take the loaded patterns up to the output deltas, after the first link's waiting update."""
    cdef const LaneLink* link = lanes.links
    cdef index v
    while link <= lanes.last_link:
        forward_on_lanes(lanes, link, waiting)
        link, waiting = link + 1, STILL
    for v in range(lanes.vectors):
        lanes.tallies[v].weight = add(lanes.tallies[v].weight, lane_weights(lanes, v))
        if lanes.leaves_nets:
            score_left_nets(lanes, v)


cdef inline void backward_lanes(Lanes* lanes, Move move, bint first_link_waits) noexcept nogil:
    cdef const LaneLink* link = lanes.last_link
    cdef index v
    for v in range(lanes.vectors if move == FULL else 0):
        begin_update(&lanes.rates[v], BACKPROPAGATION, False, lane_weights(lanes, v))
    while link > lanes.links:
        backward_on_lanes(lanes, link, move)
        link -= 1
    if not first_link_waits:
        backward_on_lanes(lanes, link, move)
