# Many networks of one topology, one in each lane. A tiny network is a single chain of latencies, so
# a vector of them costs little more than one, and several vectors side by side hide the chain.
# No lane's result depends on another lane. abreast.pxi has the loops.
#
# Every unit and every parameter has a row of BLOCK lanes. Where that is too few vectors to hide the
# chain, a second "deck" of rows, laid out like the first, holds as many again.

cdef enum:
    LANE_PARAMETERS = 512  # larger networks fill the vectors by themselves
    LANE_PATTERNS = 1 << 16  # each lane has its own order, and sums its errors in one real
    ABREAST = 8  # the most vectors of networks that train together
    MOST_NETWORKS = ABREAST * LANES
    DECKS = (MOST_NETWORKS + BLOCK - 1) // BLOCK
    DECK_VECTORS = ABREAST // DECKS
    DECKED_ROWS = 64  # with more busy rows, half as many vectors make better use of the cache
    # The distance between decks: room for any such network, and not a multiple of the cache's ways.
    # A constant leaves the loops more registers.
    DECK = (4 * DECKED_ROWS + 8) * BLOCK


cdef struct LaneLink:
    # Where a link's rows are. Finding them for each pattern would cost as much as a tiny link does.
    real* weights
    real* starts  # the biases, or the net inputs from the target's earlier links
    real* values  # the target's
    real* deltas
    real* source_values  # NULL for the inputs
    real* source_deltas
    index units
    index sources
    Activation activation  # LINEAR until the target's last link
    Activation slope  # LINEAR until the last link to send deltas to the source
    bint adjacent
    bint topmost


cdef struct Lanes:
    Rates[ABREAST] rates
    Tally[ABREAST] tallies
    vector[ABREAST] delta_factors  # the deltas of online updates carry the rate
    const Model* model  # any of the networks: they share their topology and scaling
    Schedule schedule
    Scoring scoring
    index vectors  # in use
    LaneLink* links
    LaneLink* last_link
    bint shares_patterns  # every lane sees the same one
    bint wants_entropy
    bint leaves_nets  # the outputs are activated and scored in a pass of their own
    # A row for each parameter.
    real* weights
    real* first
    real* second
    real* slopes
    # A row for each unit.
    real* values
    real* deltas
    real* targets
    real* sample_weights
    # Rows, or a shared pattern's plain numbers. The last pattern's are kept, so that the first
    # link's update can wait for the next forward pass.
    const real* inputs
    const real* last_inputs


cdef index lane_capacity(const Run* run) noexcept nogil:
    cdef const Topology* topology = run.model.topology
    cdef bint weights_alone = run.method == GENETIC or changing_rows(run) == 0
    cdef index rows = (1 if weights_alone else 2) * topology.parameter_count + topology.rows
    return <index>MOST_NETWORKS if rows <= DECKED_ROWS else MOST_NETWORKS // 2


cdef inline index lane_place(index lane) noexcept nogil:
    """How far a lane's cell lies from the start of the first deck's row."""
    return lane if DECKS == 1 or lane < BLOCK else DECK + lane - BLOCK


cdef inline index vector_place(index v) noexcept nogil:
    return lane_place(v * LANES)


cdef inline vector lane_weights(const Lanes* lanes, index v) noexcept nogil:
    return load(lanes.sample_weights + vector_place(v))


cdef LaneLink place_link(const Lanes* lanes, const Link* link) noexcept nogil:
    cdef const Topology* topology = lanes.model.topology
    cdef const Layer* layer = link.target
    cdef bint activates = link.adjacent and not (lanes.leaves_nets and layer == topology.output)
    cdef real* starts = lanes.values + layer.row * BLOCK
    cdef real* source_values = lanes.values + link.source.row * BLOCK if link.hidden else NULL
    if link == &topology.links[layer.first_link]:
        starts = lanes.weights + layer.biases * BLOCK
    return LaneLink(
        weights=lanes.weights + link.weights * BLOCK, starts=starts,
        values=lanes.values + layer.row * BLOCK, deltas=lanes.deltas + layer.row * BLOCK,
        source_values=source_values, source_deltas=lanes.deltas + link.source.row * BLOCK,
        units=layer.units, sources=link.source.units,
        activation=layer.activation if activates else LINEAR,
        slope=link.source.activation if link.adjacent else LINEAR,
        adjacent=link.adjacent, topmost=link.topmost,
    )


cdef void take_lanes(Arena* arena, Lanes* lanes, const Run* run) noexcept nogil:
    cdef const Topology* topology = run.model.topology
    cdef index v, number, size = topology.parameter_count * BLOCK, units = topology.rows * BLOCK
    cdef index spacing = 0 if run.method == GENETIC else size  # it needs only the weights
    cdef index deck, decks = groups_of(lane_capacity(run), BLOCK)
    cdef index deck_size = 2 * units + (topology.output.units + 1) * BLOCK + size + 3 * spacing
    memset(lanes, 0, sizeof(Lanes))
    lanes.model, lanes.schedule = run.model, run.schedule
    lanes.scoring, lanes.shares_patterns = scoring_for(run.model, run.loss), not shuffles(run)
    lanes.wants_entropy = run.method == GENETIC and run.loss == CROSS_ENTROPY
    lanes.leaves_nets = lanes.wants_entropy or topology.output.activation == SOFTMAX
    lanes.values = take(arena, (decks - 1) * DECK + deck_size)
    lanes.links = <LaneLink*>take_bytes(arena, topology.link_count * sizeof(LaneLink))
    if arena.exhausted:
        return
    lanes.deltas, lanes.sample_weights = lanes.values + units, lanes.values + 2 * units
    lanes.targets = lanes.sample_weights + BLOCK
    lanes.weights = lanes.targets + topology.output.units * BLOCK
    lanes.first, lanes.second = lanes.weights + spacing, lanes.weights + 2 * spacing
    lanes.slopes = lanes.weights + 3 * spacing
    for number in range(topology.link_count):
        lanes.links[number] = place_link(lanes, &topology.links[number])
    lanes.last_link = lanes.links + topology.link_count - 1
    for deck in range(decks):
        clear(lanes.values + deck * DECK, deck_size)
        for v in range(<index>DECK_VECTORS):
            store(lanes.sample_weights + deck * DECK + v * LANES, splat(1))


cdef inline void use_lanes(Lanes* lanes, index count) noexcept nogil:
    """Start a pass on the first `count` lanes, rounded up to what the loops take together."""
    cdef index v, vectors = vectors_for(count)
    lanes.vectors = 1 if vectors == 1 else ABREAST // 2 if vectors <= ABREAST // 2 else ABREAST
    for v in range(lanes.vectors):
        lanes.tallies[v] = empty_tally()
        lanes.delta_factors[v] = lanes.rates[v].rate if lanes.schedule.online else splat(1)


cdef inline real* turn_inputs(Lanes* lanes) noexcept nogil:
    """Keep the last pattern's inputs, and return room for the next one's."""
    lanes.last_inputs = lanes.inputs
    return lanes.deltas if lanes.inputs == lanes.values else lanes.values


cdef inline void broadcast_row(
    const Lanes* lanes, const Table* table, index row, real* target
) noexcept nogil:
    # The outputs' rows are free until the forward pass.
    cdef const real* cells = fetch_row(table, row, lanes.last_link.values)
    cdef index column, v, second_deck = <index>DECK if lanes.vectors * LANES > BLOCK else 0
    cdef vector value
    for column in range(table.classes or table.columns):
        value = splat(cells[column])
        for v in range(<index>DECK_VECTORS):
            store(target + column * BLOCK + v * LANES, value)
            if DECKS > 1:
                store(target + second_deck + column * BLOCK + v * LANES, value)


cdef inline void load_shared_pattern(Lanes* lanes, const Data* data, index row) noexcept nogil:
    lanes.inputs = fetch_row(&data.inputs, row, turn_inputs(lanes))
    broadcast_row(lanes, &data.targets, row, lanes.targets)
    if data.weights.cells:
        broadcast_row(lanes, &data.weights, row, lanes.sample_weights)


cdef void load_lanes(
    const Table* table, const uint32_t* rows, index count, real* target
) noexcept nogil:
    """Give each of `count` lanes its own row of a table."""
    cdef index deck
    for deck in range(groups_of(count, BLOCK)):
        load_block(table, rows, deck * BLOCK, min(<index>BLOCK, count - deck * BLOCK),
                   target + deck * DECK)


cdef inline void load_own_patterns(
    Lanes* lanes, const Data* data, const uint32_t* rows
) noexcept nogil:
    cdef index count = lanes.vectors * LANES
    cdef real* inputs = turn_inputs(lanes)
    load_lanes(&data.inputs, rows, count, inputs)
    load_lanes(&data.targets, rows, count, lanes.targets)
    if data.weights.cells:
        load_lanes(&data.weights, rows, count, lanes.sample_weights)
    lanes.inputs = inputs


cdef void update_lanes(Lanes* lanes, Method method, const vector* weights) noexcept nogil:
    """Apply and clear the gathered slopes, whose patterns' sample weights sum to `weights`."""
    cdef const Topology* topology = lanes.model.topology
    cdef Update update = Update(
        method, lanes.schedule.nesterov, lanes.weights, lanes.slopes, lanes.first, lanes.second
    )
    cdef const Layer* layer
    cdef Rates* rates
    cdef index v, number, parameter, at, place
    for v in range(lanes.vectors):
        rates, place = &lanes.rates[v], vector_place(v)
        begin_update(rates, method, lanes.schedule.averages, weights[v])
        for number in range(1, topology.layer_count):
            layer = &topology.layers[number]
            for parameter in range(layer_start(topology, layer), layer.biases):
                at = parameter * BLOCK + place
                store(lanes.slopes + at,
                      penalised(rates, load(lanes.weights + at), load(lanes.slopes + at)))
        apply_rule(&update, rates, place, topology.parameter_count, BLOCK)
        for parameter in range(topology.parameter_count):
            store(lanes.slopes + parameter * BLOCK + place, zero())
