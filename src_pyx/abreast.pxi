# The forward, delta and weight-update loops for the networks on the lanes. Each takes a few vectors
# of networks abreast. `vectors` is a constant at each call, so the loops over it unroll.

cdef struct Abreast:
    # What a loop needs of the lanes and of one link, copied to where no store can alias it.
    vector[ABREAST] decays  # times the rate
    vector[ABREAST] momenta
    LaneLink link
    index first  # the first of its vectors
    index kept  # the distance from a weight to its last step, or to its gathered slope
    bint nesterov


cdef inline void line_up(
    Abreast* abreast, const Lanes* lanes, const LaneLink* link, index first, Move move,
    index vectors,
) noexcept nogil:
    cdef const Rates* rates = lanes.rates + first
    cdef index v
    abreast.link, abreast.first, abreast.nesterov = link[0], first, lanes.schedule.nesterov
    abreast.kept = (lanes.slopes if move == GATHER else lanes.first) - lanes.weights
    for v in range(vectors):
        abreast.momenta[v] = rates[v].momentum
        abreast.decays[v] = multiply(rates[v].decay, rates[v].rate)


cdef inline index place_of(const Abreast* abreast, index v) noexcept nogil:
    """The lane_place of vector v of those abreast. With two decks, `first` is always 0."""
    return abreast.first * LANES + lane_place(v * LANES)


cdef inline vector source_value(
    const Abreast* abreast, const real* values, index v, bint shared
) noexcept nogil:
    return splat(values[0]) if shared else load(values + place_of(abreast, v))


cdef inline vector move_lanes(
    const Abreast* abreast, Move move, real* row, index v, vector value, vector delta, bint is_bias
) noexcept nogil:
    """Apply the slope value * delta to a weight, and return the weight."""
    cdef real* cell = row + place_of(abreast, v)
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
        factors[v] = lanes.delta_factors[abreast.first + v]
    times_slopes(lanes.scoring.slope, values, factors, vectors)
    for v in range(vectors):
        place = place_of(abreast, v)
        signal = score_vector(
            LINEAR, scales, values[v], load(targets + place), load(sample_weights + place),
            &lanes.tallies[abreast.first + v], False,
        )
        store(abreast.link.deltas + unit * BLOCK + place, multiply(signal, factors[v]))


cdef inline void forward_abreast(
    Lanes* lanes, const LaneLink* link, index first, Move move, bint shared, index vectors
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
    line_up(&abreast, lanes, link, first, move, vectors)
    if link.source_values:
        values = link.source_values
    link = &abreast.link
    for unit in range(link.units):
        for v in range(vectors):
            deltas[v] = load(link.deltas + unit * BLOCK + place_of(&abreast, v))
            sums[v] = move_lanes(&abreast, move, link.starts + unit * BLOCK, v, splat(1), deltas[v],
                                 True)
        weights, source = link.weights + unit * BLOCK, 0
        while True:
            for v in range(vectors):
                if v == 0 or not shared:
                    value = last = source_value(&abreast, values + source, v, shared)
                    if move != STILL:
                        last = source_value(&abreast, last_values + source, v, shared)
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
                store(link.values + unit * BLOCK + place_of(&abreast, v), sums[v])


cdef inline void backward_abreast(
    const Lanes* lanes, const LaneLink* link, index first, Move move, bint hidden, index vectors
) noexcept nogil:
    """Move a link's weights and, if its source is hidden, send the deltas down through them."""
    cdef bint shared = not hidden and lanes.shares_patterns, immediate = lanes.schedule.immediate
    cdef index _source, unit, v
    cdef real* weights = link.weights
    cdef real* results = link.source_deltas
    cdef const real* values = lanes.inputs
    cdef vector[ABREAST] sums
    cdef vector[ABREAST] held
    cdef vector before, after, delta
    cdef Abreast abreast
    line_up(&abreast, lanes, link, first, move, vectors)
    if hidden:
        values = link.source_values
    link = &abreast.link
    for _source in range(link.sources):
        for v in range(vectors):
            held[v], sums[v] = source_value(&abreast, values, v, shared), zero()
            if hidden and not link.topmost:
                sums[v] = load(results + place_of(&abreast, v))
        for unit in range(link.units):
            for v in range(vectors):
                before = load(weights + place_of(&abreast, v))
                delta = load(link.deltas + unit * BLOCK + place_of(&abreast, v))
                after = move_lanes(&abreast, move, weights, v, held[v], delta, False)
                sums[v] = multiply_add(after if immediate else before, delta, sums[v])
            weights += BLOCK
        if hidden:
            times_slopes(link.slope, held, sums, vectors)
            for v in range(vectors):
                store(results + place_of(&abreast, v), sums[v])
        values, results = values + (1 if shared else <index>BLOCK), results + BLOCK
    for unit in range(link.units if link.adjacent else 0):
        for v in range(vectors):
            move_lanes(&abreast, move, weights + unit * BLOCK, v, splat(1),
                       load(link.deltas + unit * BLOCK + place_of(&abreast, v)), True)


cdef inline void cross_abreast(
    Lanes* lanes, const LaneLink* link, bint forward, Move move, index vectors
) noexcept nogil:
    cdef index first = 0
    while True:
        if forward and lanes.shares_patterns and not link.source_values:
            forward_abreast(lanes, link, first, move, True, vectors)
        elif forward:
            forward_abreast(lanes, link, first, move, False, vectors)
        elif link.source_values:
            backward_abreast(lanes, link, first, move, True, vectors)
        else:
            backward_abreast(lanes, link, first, move, False, vectors)
        first += vectors
        if vectors < ABREAST or LANE_VECTORS == ABREAST or first == lanes.vectors:
            break


cdef inline void cross_link(
    Lanes* lanes, const LaneLink* link, bint forward, Move move
) noexcept nogil:
    if lanes.vectors == 1:
        cross_abreast(lanes, link, forward, move, 1)
    elif lanes.vectors < ABREAST:
        cross_abreast(lanes, link, forward, move, 4)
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
    cdef index unit, units = lanes.scoring.units, place = lane_place(v * LANES)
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
