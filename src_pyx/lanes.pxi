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
    # A row of BLOCK values for each parameter.
    real* weights
    real* slopes
    real* first
    real* second


cdef void take_lanes(Arena* arena, Lanes* lanes, const Run* run, index arrays) noexcept nogil:
    """`arrays` is 1 for the weights alone, or 4 to train them."""
    cdef const Topology* topology = run.model.topology
    cdef index v, size = topology.parameter_count * BLOCK
    memset(lanes, 0, sizeof(Lanes))
    lanes.model, lanes.schedule, lanes.loss = run.model, run.schedule, run.loss
    take_block(arena, &lanes.block, topology, 0)
    lanes.weights = take_zeros(arena, arrays * size)
    if arena.exhausted:
        return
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
    Lanes* lanes, const Table* table, index row, real* target
) noexcept nogil:
    cdef const char* cells = row_address(table, row)
    cdef index column, v, vectors = lanes.block.count // LANES
    cdef vector value
    for column in range(table.classes or table.columns):
        value = splat(read_cell(table, cells, 0 if table.classes else column))
        if table.classes:
            value = is_label(value, splat(<real>column))
        for v in range(vectors):
            store(target + column * BLOCK + v * LANES, value)


cdef inline void load_shared_pattern(Lanes* lanes, const Data* data, index row) noexcept nogil:
    broadcast_row(lanes, &data.inputs, row, lanes.block.values)
    broadcast_row(lanes, &data.targets, row, lanes.block.targets)
    if data.weights.cells:
        broadcast_row(lanes, &data.weights, row, lanes.block.weights)


cdef inline void forward_abreast(
    const Lanes* lanes, const Layer* layer, index lane, index vectors
) noexcept nogil:
    cdef const Link* links = lanes.model.topology.links
    cdef vector[ABREAST] sums
    cdef const real* weights
    cdef const real* values
    cdef real* nets = values_of(&lanes.block, layer) + lane
    cdef const real* biases = lanes.weights + layer.biases * BLOCK + lane
    cdef index unit, number, _i, v, units = layer.units
    for unit in range(units):
        for v in range(vectors):
            sums[v] = load(biases + unit * BLOCK + v * LANES)
        for number in range(layer.first_link, layer.end_link):
            weights = lanes.weights + (links[number].weights + unit) * BLOCK + lane
            values = values_of(&lanes.block, links[number].source) + lane
            for _i in range(links[number].source.units):
                for v in range(vectors):
                    sums[v] = multiply_add(
                        load(weights + v * LANES), load(values + v * LANES), sums[v]
                    )
                weights, values = weights + units * BLOCK, values + BLOCK
        for v in range(vectors):
            store(nets + unit * BLOCK + v * LANES, sums[v])


cdef void forward_lanes(Lanes* lanes, bint wants_loss) noexcept nogil:
    """Take the loaded patterns up to the output deltas."""
    cdef const Topology* topology = lanes.model.topology
    cdef const Layer* layer
    cdef index number, group, vectors = lanes.block.count // LANES
    for number in range(1, topology.layer_count):
        layer = &topology.layers[number]
        if vectors == 1:
            forward_abreast(lanes, layer, 0, 1)
        for group in range(vectors // ABREAST):
            forward_abreast(lanes, layer, group * ABREAST * LANES, ABREAST)
        if layer != topology.output:
            activate_block(layer.activation, values_of(&lanes.block, layer), layer.units, vectors)
    score_block(lanes.model, lanes.loss, &lanes.block, wants_loss, lanes.tallies, 1)


cdef inline void move_unit_abreast(
    const Lanes* lanes, const Link* link, index row, index lane, vector* sums, Move move,
    bint hidden, index vectors,
) noexcept nogil:
    """Move the weights that leave one unit, and if it is hidden add up the deltas they carry."""
    cdef const Rates* rates = &lanes.rates[lane // LANES]
    cdef const real* deltas = deltas_of(&lanes.block, link.target) + lane
    cdef const real* values = values_of(&lanes.block, link.source) + row * BLOCK + lane
    cdef index _j, v, units = link.target.units
    cdef index offset = (link.weights + row * units) * BLOCK + lane
    cdef real* weights = lanes.weights + offset
    cdef real* kept = (lanes.slopes if move == GATHER else lanes.first) + offset
    cdef bint immediate = lanes.schedule.immediate, nesterov = lanes.schedule.nesterov
    cdef vector[ABREAST] factors
    cdef vector[ABREAST] decays
    cdef vector before, after, delta
    for v in range(vectors):
        factors[v] = load(values + v * LANES)
        if move != GATHER:
            factors[v] = multiply(factors[v], rates[v].rate)
        decays[v] = zero()
        if move == FULL and row < link.source.units:
            decays[v] = multiply(rates[v].decay, rates[v].rate)
    for _j in range(units):
        for v in range(vectors):
            before = after = load(weights + v * LANES)
            delta = load(deltas + v * LANES)
            if move == GATHER:
                store(kept + v * LANES, multiply_add(factors[v], delta, load(kept + v * LANES)))
            else:
                after = pushed(move, before, factors[v], delta, decays[v], kept + v * LANES,
                               rates[v].momentum, nesterov)
                store(weights + v * LANES, after)
            if hidden:
                sums[v] = multiply_add(after if immediate else before, delta, sums[v])
        weights, kept, deltas = weights + BLOCK, kept + BLOCK, deltas + BLOCK


cdef inline void backward_abreast(
    const Lanes* lanes, const Link* link, index lane, Move move, index vectors
) noexcept nogil:
    cdef Activation slope = link.source.activation if link.adjacent else LINEAR
    cdef real* deltas = deltas_of(&lanes.block, link.source) + lane
    cdef const real* values = values_of(&lanes.block, link.source) + lane
    cdef vector[ABREAST] sums
    cdef index row, v, at, hidden_rows = link.source.units if link.hidden else 0
    for row in range(hidden_rows):
        for v in range(vectors):
            sums[v] = zero() if link.topmost else load(deltas + row * BLOCK + v * LANES)
        move_unit_abreast(lanes, link, row, lane, sums, move, True, vectors)
        for v in range(vectors):
            at = row * BLOCK + v * LANES
            store(deltas + at, times_slope(slope, load(values + at), sums[v]))
    for row in range(hidden_rows, link_rows(link)):
        move_unit_abreast(lanes, link, row, lane, sums, move, False, vectors)


cdef inline void backward_links(const Lanes* lanes, Move move) noexcept nogil:
    cdef const Topology* topology = lanes.model.topology
    cdef index number, group, vectors = lanes.block.count // LANES
    for number in range(topology.link_count - 1, -1, -1):
        if vectors == 1:
            backward_abreast(lanes, &topology.links[number], 0, move, 1)
        for group in range(vectors // ABREAST):
            backward_abreast(lanes, &topology.links[number], group * ABREAST * LANES, move, ABREAST)


cdef void backward_lanes(Lanes* lanes, Move move) noexcept nogil:
    cdef index v
    if move == PLAIN:
        backward_links(lanes, PLAIN)
    elif move == GATHER:
        backward_links(lanes, GATHER)
    else:
        for v in range(lanes.block.count // LANES):
            begin_update(&lanes.rates[v], BACKPROPAGATION, False,
                         load(lanes.block.weights + v * LANES))
        backward_links(lanes, FULL)


cdef void update_lanes(Lanes* lanes, Method method, const vector* weights) noexcept nogil:
    """Apply the gathered slopes, whose patterns' sample weights sum to `weights`, and clear them."""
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
