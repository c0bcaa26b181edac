# The forward, delta and weight-update loops for up to BLOCK networks of one topology, one in each
# lane. A tiny network is a single chain of latencies, so a vector of them costs little more than
# one, and several vectors side by side hide the chain. No lane's result depends on another lane.

cdef enum:
    LANE_PARAMETERS = 512  # larger networks fill the vectors by themselves
    LANE_PATTERNS = 1 << 16  # each lane has its own order, and sums its errors in one real
    ABREAST = 4  # vectors of networks that a loop takes together
    LANE_VECTORS = BLOCK // LANES


cdef struct Lanes:
    Rates[LANE_VECTORS] rates
    Tally[LANE_VECTORS] tallies
    Block block  # its count is the lanes in use
    const Model* model  # any of the networks: they share their topology and scaling
    Schedule schedule
    Loss loss
    bint shares_patterns  # every lane sees the same one
    bint leaves_nets  # the outputs are activated in a pass of their own
    # A row of BLOCK values for each parameter.
    real* weights
    real* slopes
    real* first
    real* second
    # Two sets of input rows take turns, so that the first layer's update can wait for the next
    # pattern's forward pass. One is the block's own.
    real* inputs
    real* last_inputs


cdef void take_lanes(Arena* arena, Lanes* lanes, const Run* run, index arrays) noexcept nogil:
    """`arrays` is 1 for the weights alone, or 4 to train them."""
    cdef const Topology* topology = run.model.topology
    cdef index v, size = topology.parameter_count * BLOCK
    memset(lanes, 0, sizeof(Lanes))
    lanes.model, lanes.schedule, lanes.loss = run.model, run.schedule, run.loss
    lanes.shares_patterns = not shuffles(run)
    lanes.leaves_nets = topology.output.activation == SOFTMAX or (
        run.method == GENETIC and run.loss == CROSS_ENTROPY
    )
    take_block(arena, &lanes.block, topology, 0)
    lanes.weights = take_zeros(arena, arrays * size)
    if arena.exhausted:
        return
    lanes.inputs, lanes.last_inputs = lanes.block.values, lanes.block.deltas
    lanes.first = lanes.second = lanes.slopes = lanes.weights
    if arrays > 1:
        lanes.first, lanes.second = lanes.weights + size, lanes.weights + 2 * size
        lanes.slopes = lanes.weights + 3 * size
    for v in range(<index>LANE_VECTORS):
        store(lanes.block.weights + v * LANES, splat(1))


cdef inline void use_lanes(Lanes* lanes, index count) noexcept nogil:
    cdef index v
    lanes.block.count = LANES
    if count > LANES:
        lanes.block.count = groups_of(count, ABREAST * LANES) * ABREAST * LANES
    for v in range(lanes.block.count // LANES):
        lanes.tallies[v] = empty_tally()


cdef inline void broadcast_row(
    const Table* source, index row, real* target, index vectors
) noexcept nogil:
    cdef Table table = source[0]  # a copy, which no store can alias
    cdef const char* cells = row_address(&table, row)
    cdef index column, v
    cdef vector value
    for column in range(table.classes or table.columns):
        if table.classes:
            value = is_label(splat(read_cell(&table, cells, 0)), splat(<real>column))
        elif needs_no_conversion(&table):
            value = splat((<const real*>(cells + column * table.column_stride))[0])
        else:
            value = splat(read_cell(&table, cells, column))
        for v in range(vectors):
            store(target + column * BLOCK + v * LANES, value)


cdef inline real* next_inputs(Lanes* lanes) noexcept nogil:
    lanes.inputs, lanes.last_inputs = lanes.last_inputs, lanes.inputs
    return lanes.inputs


cdef inline void load_shared_pattern(Lanes* lanes, const Data* data, index row) noexcept nogil:
    broadcast_row(&data.inputs, row, next_inputs(lanes), 1)
    broadcast_row(&data.targets, row, lanes.block.targets, LANE_VECTORS)
    if data.weights.cells:
        broadcast_row(&data.weights, row, lanes.block.weights, LANE_VECTORS)


cdef inline bint is_shared(const Lanes* lanes, const Link* link) noexcept nogil:
    """Whether all the lanes read a link's source values from one vector."""
    return lanes.shares_patterns and not link.hidden


cdef inline real* source_values(const Lanes* lanes, const Link* link, index lane) noexcept nogil:
    if is_shared(lanes, link):
        return lanes.inputs
    return (values_of(&lanes.block, link.source) if link.hidden else lanes.inputs) + lane


cdef struct Abreast:
    # What a loop needs of a few vectors of networks, copied to where no store can alias it.
    vector[ABREAST] rates
    vector[ABREAST] decays  # times the rate
    vector[ABREAST] momenta
    bint nesterov
    index kept  # the distance from a weight to its last step, or to its gathered slope


cdef inline void line_up(
    Abreast* abreast, const Lanes* lanes, index lane, Move move, index vectors
) noexcept nogil:
    cdef const Rates* rates = &lanes.rates[lane // LANES]
    cdef index v
    abreast.nesterov = lanes.schedule.nesterov
    abreast.kept = (lanes.slopes if move == GATHER else lanes.first) - lanes.weights
    for v in range(vectors):
        abreast.rates[v], abreast.momenta[v] = rates[v].rate, rates[v].momentum
        abreast.decays[v] = multiply(rates[v].decay, rates[v].rate)


cdef inline vector at_rate(const Abreast* abreast, Move move, index v, vector a) noexcept nogil:
    return a if move == GATHER else multiply(a, abreast.rates[v])


cdef inline vector move_lanes(
    const Abreast* abreast, Move move, index v, real* cell, vector a, vector b, bint is_bias
) noexcept nogil:
    """Apply a * b, a slope that has been through `at_rate`, to a weight. Return the weight."""
    cdef vector weight = load(cell)
    if move == GATHER:
        store(cell + abreast.kept, multiply_add(a, b, load(cell + abreast.kept)))
    elif move != STILL:
        weight = pushed(move, weight, a, b, zero() if is_bias else abreast.decays[v],
                        cell + abreast.kept, abreast.momenta[v], abreast.nesterov)
        store(cell, weight)
    return weight


cdef inline void store_activated(
    Activation kind, real* target, const vector* nets, index vectors
) noexcept nogil:
    cdef index v
    for v in range(vectors):
        store(target + v * LANES, activate(kind, nets[v]))


cdef inline void forward_abreast(
    const Lanes* lanes, const Link* link, index lane, Move move, bint shared, index vectors
) noexcept nogil:
    """`move` is the update that the last pattern left waiting. `shared` is is_shared's answer."""
    cdef const Topology* topology = lanes.model.topology
    cdef index unit, _i, v, units = link.target.units, sources = link.source.units
    cdef bint opens = link == &topology.links[link.target.first_link]
    cdef bint leaves_nets = lanes.leaves_nets and link.target == topology.output
    cdef Activation kind = link.target.activation if link.adjacent and not leaves_nets else LINEAR
    cdef real* first_weights = lanes.weights + link.weights * BLOCK + lane
    cdef real* biases = lanes.weights + link.target.biases * BLOCK + lane
    cdef real* nets = values_of(&lanes.block, link.target) + lane
    cdef const real* deltas = deltas_of(&lanes.block, link.target) + lane
    cdef const real* first_values = source_values(lanes, link, lane)
    cdef index to_last = lanes.last_inputs - lanes.inputs, at
    cdef real* weights
    cdef const real* values
    cdef vector[ABREAST] sums
    cdef vector[ABREAST] steps
    cdef vector value, last, weight
    cdef Abreast abreast
    line_up(&abreast, lanes, lane, move, vectors)
    for unit in range(units):
        for v in range(vectors):
            at = unit * BLOCK + v * LANES
            steps[v] = at_rate(&abreast, move, v, load(deltas + at))
            sums[v] = move_lanes(&abreast, move, v, (biases if opens else nets) + at, splat(1),
                                 steps[v], True)
        weights, values = first_weights + unit * BLOCK, first_values
        for _i in range(sources):
            for v in range(vectors):
                at = v * LANES
                if v == 0 or not shared:
                    value = load(values + at)
                    last = value if move == STILL else load(values + to_last + at)
                weight = move_lanes(&abreast, move, v, weights + at, last, steps[v], False)
                sums[v] = multiply_add(value, weight, sums[v])
            weights, values = weights + units * BLOCK, values + BLOCK
        if kind == SIGMOID:
            store_activated(SIGMOID, nets + unit * BLOCK, sums, vectors)
        elif kind == TANH:
            store_activated(TANH, nets + unit * BLOCK, sums, vectors)
        elif kind == LINEAR:
            store_activated(LINEAR, nets + unit * BLOCK, sums, vectors)
        else:
            store_activated(kind, nets + unit * BLOCK, sums, vectors)


cdef inline void forward_groups(const Lanes* lanes, const Link* link, Move move) noexcept nogil:
    cdef index group
    if lanes.block.count == LANES:
        forward_abreast(lanes, link, 0, move, False, 1)
    for group in range(lanes.block.count // (ABREAST * LANES)):
        if is_shared(lanes, link):
            forward_abreast(lanes, link, group * ABREAST * LANES, move, True, ABREAST)
        else:
            forward_abreast(lanes, link, group * ABREAST * LANES, move, False, ABREAST)


cdef void forward_lanes(Lanes* lanes, Move waiting, bint wants_loss) noexcept nogil:
    """Take the loaded patterns up to the output deltas, after the first link's waiting update."""
    cdef const Topology* topology = lanes.model.topology
    cdef index number
    if waiting == PLAIN:
        forward_groups(lanes, topology.links, PLAIN)
    elif waiting == FULL:
        forward_groups(lanes, topology.links, FULL)
    elif waiting == GATHER:
        forward_groups(lanes, topology.links, GATHER)
    for number in range(waiting != STILL, topology.link_count):
        forward_groups(lanes, &topology.links[number], STILL)
    if wants_loss and lanes.loss == CROSS_ENTROPY:
        tally_entropy(topology, &lanes.block, lanes.tallies, 1)
    if lanes.leaves_nets:
        activate_outputs(topology, &lanes.block)
    score_block(lanes.model, lanes.loss, &lanes.block, lanes.tallies, 1)


cdef inline void backward_abreast(
    const Lanes* lanes, const Link* link, index lane, Move move, bint hidden, index vectors
) noexcept nogil:
    """Move a link's weights and, if its source is hidden, send the deltas down through them."""
    cdef Activation slope = link.source.activation if link.adjacent else LINEAR
    cdef index _i, _j, bias, v, at, units = link.target.units, sources = link.source.units
    cdef index spacing = 0 if not hidden and lanes.shares_patterns else LANES
    cdef bint immediate = lanes.schedule.immediate, topmost = link.topmost
    cdef real* weights = lanes.weights + link.weights * BLOCK + lane
    cdef real* results = deltas_of(&lanes.block, link.source) + lane
    cdef const real* values = source_values(lanes, link, lane)
    cdef const real* first_deltas = deltas_of(&lanes.block, link.target) + lane
    cdef const real* deltas
    cdef vector[ABREAST] sums
    cdef vector[ABREAST] held
    cdef vector[ABREAST] factors
    cdef vector before, after, delta
    cdef Abreast abreast
    line_up(&abreast, lanes, lane, move, vectors)
    for _i in range(sources):
        for v in range(vectors):
            held[v] = load(values + v * spacing)
            factors[v] = at_rate(&abreast, move, v, held[v])
            sums[v] = zero() if topmost or not hidden else load(results + v * LANES)
        deltas = first_deltas
        for _j in range(units):
            for v in range(vectors):
                at = v * LANES
                before, delta = load(weights + at), load(deltas + at)
                after = move_lanes(&abreast, move, v, weights + at, factors[v], delta, False)
                sums[v] = multiply_add(after if immediate else before, delta, sums[v])
            weights, deltas = weights + BLOCK, deltas + BLOCK
        if hidden and slope == SIGMOID:
            for v in range(vectors):
                store(results + v * LANES, times_slope(SIGMOID, held[v], sums[v]))
        elif hidden:
            for v in range(vectors):
                store(results + v * LANES, times_slope(slope, held[v], sums[v]))
        values, results = values + BLOCK, results + BLOCK
    for bias in range(units if link.adjacent else 0):
        for v in range(vectors):
            at = bias * BLOCK + v * LANES
            move_lanes(&abreast, move, v, weights + at, at_rate(&abreast, move, v, splat(1)),
                       load(first_deltas + at), True)


cdef inline void backward_groups(const Lanes* lanes, const Link* link, Move move) noexcept nogil:
    cdef index group
    if lanes.block.count == LANES:
        backward_abreast(lanes, link, 0, move, link.hidden, 1)
    for group in range(lanes.block.count // (ABREAST * LANES)):
        if link.hidden:
            backward_abreast(lanes, link, group * ABREAST * LANES, move, True, ABREAST)
        else:
            backward_abreast(lanes, link, group * ABREAST * LANES, move, False, ABREAST)


cdef void backward_lanes(Lanes* lanes, Move move, bint first_link_waits) noexcept nogil:
    cdef const Topology* topology = lanes.model.topology
    cdef index v, number
    if move == FULL:
        for v in range(lanes.block.count // LANES):
            begin_update(&lanes.rates[v], BACKPROPAGATION, False,
                         load(lanes.block.weights + v * LANES))
    for number in range(topology.link_count - 1, first_link_waits - 1, -1):
        if move == PLAIN:
            backward_groups(lanes, &topology.links[number], PLAIN)
        elif move == FULL:
            backward_groups(lanes, &topology.links[number], FULL)
        else:
            backward_groups(lanes, &topology.links[number], GATHER)


cdef void update_lanes(Lanes* lanes, Method method, const vector* weights) noexcept nogil:
    """Apply and clear the gathered slopes, whose patterns' sample weights sum to `weights`."""
    cdef const Topology* topology = lanes.model.topology
    cdef Update update = Update(
        method, lanes.schedule.nesterov, lanes.weights, lanes.slopes, lanes.first, lanes.second
    )
    cdef const Layer* layer
    cdef Rates* rates
    cdef index v, number, parameter, at
    for v in range(lanes.block.count // LANES):
        rates = &lanes.rates[v]
        begin_update(rates, method, lanes.schedule.averages, weights[v])
        for number in range(1, topology.layer_count):
            layer = &topology.layers[number]
            for parameter in range(layer_start(topology, layer), layer.biases):
                at = parameter * BLOCK + v * LANES
                store(lanes.slopes + at,
                      penalised(rates, load(lanes.weights + at), load(lanes.slopes + at)))
        apply_rule(&update, rates, v * LANES, topology.parameter_count, BLOCK)
        for parameter in range(topology.parameter_count):
            store(lanes.slopes + parameter * BLOCK + v * LANES, zero())
