# The forward, delta and gradient loops for a block of patterns, which lie across the lanes.
# A block goes forward and backward while it is in cache.

cdef enum:
    # Rows of a wide layer's values that stay in the first-level cache. It tends to be smaller on
    # processors with fewer registers.
    FORWARD_DEPTH = 4 * REGISTERS
    WORK_TO_SPLIT = 1 << 19  # a product this large is worth a hand-off
    SPLIT_GRAIN = 24  # a whole number of tiles of four, six or eight rows


cdef struct Block:
    # One thread's scratch. Each array has a row of BLOCK values for each unit.
    real* values
    real* inputs  # the first of the values, unless they are staged
    real* deltas
    real* targets
    real* weights
    real* turned  # up to BLOCK units' deltas, with the units across the lanes
    vector* partials
    Ahead* ahead
    index count  # patterns now loaded
    index unpolled


cdef void take_block(
    Arena* arena, Block* block, const Topology* topology, index partials
) noexcept nogil:
    cdef index number, v
    cdef const Layer* layer
    # Transposing reads whole vectors of rows, and folding whole vectors of partial sums.
    cdef index rows = topology.rows + LANES
    block.values = take(arena, (2 * rows + topology.output.units + 1) * BLOCK)
    block.turned = take(arena, BLOCK * BLOCK)
    block.partials = <vector*>take(arena, (partials + LANES) * LANES)
    block.ahead, block.unpolled = <Ahead*>take_bytes(arena, sizeof(Ahead)), 0
    if arena.exhausted:
        return
    memset(block.ahead, 0, sizeof(Ahead))
    block.inputs, block.deltas = block.values, block.values + rows * BLOCK
    block.targets = block.deltas + rows * BLOCK
    block.weights = block.targets + topology.output.units * BLOCK
    for number in range(topology.layer_count):
        layer = &topology.layers[number]
        for v in range(<index>BLOCK // LANES):
            store(block.values + (layer.row + layer.units) * BLOCK + v * LANES, splat(1))


cdef inline real* values_of(const Block* block, const Layer* layer) noexcept nogil:
    return block.values + layer.row * BLOCK if layer.row else block.inputs


cdef inline real* deltas_of(const Block* block, const Layer* layer) noexcept nogil:
    return block.deltas + layer.row * BLOCK


cdef inline Ahead* ahead_of(const Block* block, index tasks) noexcept nogil:
    """Threads that split a layer share its block, so they leave this alone."""
    return block.ahead if tasks == 1 and block.ahead.data else NULL


cdef inline void repeat_last_pattern(real* row, index units, index count) noexcept nogil:
    """Fill the spare lanes of a block's rows, as the loader does."""
    cdef index _unit, last = padded(count) - LANES
    for _unit in range(units if count % LANES else 0):
        store(row + last, keep_first(load(row + last), count - last, splat(row[count - 1])))
        row += BLOCK


cdef struct Step:
    # One layer's or one link's share of a pass. Threads split it by units, which changes no sum.
    const Topology* topology
    const real* parameters
    const Block* block
    const Layer* layer
    const Link* link
    real* gradient
    bint accumulates
    index tasks
    index first_unit  # of the turned deltas


cdef inline void run_step(Crew* crew, Task function, Step* step, index weights) noexcept nogil:
    if crew and weights * BLOCK >= WORK_TO_SPLIT:
        step.tasks = crew.threads
        share(crew, function, step, step.tasks)
    else:
        step.tasks = 1
        function(step, 0, 0)


cdef inline index part_start(const Step* step, index count, index task) noexcept nogil:
    if step.tasks == 1:
        return task * count
    return share_start(count, task, step.tasks, SPLIT_GRAIN)


cdef void forward_layer(void* job, index task, index _thread) noexcept nogil:
    """Activates hidden units, and leaves the output layer's net inputs."""
    cdef const Step* step = <const Step*>job
    cdef const Layer* layer = step.layer
    cdef const Link* link
    cdef Activation kind = LINEAR if layer == step.topology.output else layer.activation
    cdef index number, done, first = part_start(step, layer.units, task)
    cdef Product product = product_of(
        NULL, NULL, values_of(step.block, layer) + first * BLOCK,
        part_start(step, layer.units, task + 1) - first, 0, step.block.count,
    )
    product.steps.depth, product.biases = layer.units, step.parameters + layer.biases + first
    product.ahead = ahead_of(step.block, step.tasks)
    if not step.topology.links[layer.first_link].source.units:  # wide.pxi has made a start
        product.biases, product.accumulates = NULL, True
    for number in range(layer.first_link, layer.end_link):
        link, done = &step.topology.links[number], 0
        while done < link.source.units:
            product.scalars = step.parameters + link.weights + done * layer.units + first
            product.vectors = values_of(step.block, link.source) + done * BLOCK
            product.depth = min(<index>FORWARD_DEPTH, link.source.units - done)
            done += product.depth
            if link.adjacent and done == link.source.units:
                product.activation = kind
            multiply_forward(&product)
            product.biases, product.accumulates = NULL, True
    if not is_rectifier(kind) or not product.depth:  # else the last product has applied it
        activate_block(kind, product.result, product.rows, vectors_for(step.block.count))


cdef void forward_block(
    const Topology* topology, const real* parameters, const Block* block, Crew* crew,
    index first_layer,
) noexcept nogil:
    cdef Step step = Step(topology, parameters, block, NULL, NULL, NULL, False, 1, 0)
    cdef index number
    for number in range(first_layer, topology.layer_count):
        step.layer = &topology.layers[number]
        run_step(crew, forward_layer, &step,
                 step.layer.biases - layer_start(topology, step.layer))


cdef inline void activate_outputs(const Topology* topology, const Block* block) noexcept nogil:
    activate_block(topology.output.activation, values_of(block, topology.output),
                   topology.output.units, vectors_for(block.count))


cdef void backward_link(void* job, index task, index _thread) noexcept nogil:
    cdef const Step* step = <const Step*>job
    cdef const Link* link = step.link
    cdef index units = link.target.units, first = part_start(step, link.source.units, task)
    cdef Product product = product_of(
        step.parameters + link.weights + first * units, deltas_of(step.block, link.target),
        deltas_of(step.block, link.source) + first * BLOCK,
        part_start(step, link.source.units, task + 1) - first, units, step.block.count,
    )
    product.steps.row, product.accumulates = units, not link.topmost
    if link.adjacent:
        product.values = values_of(step.block, link.source) + first * BLOCK
        product.activation = link.source.activation
    multiply_backward(&product)


cdef void backward_block(
    const Topology* topology, const real* parameters, const Block* block, Crew* crew, bint to_inputs
) noexcept nogil:
    """Send the output layer's deltas down to the hidden layers, and to the inputs if asked."""
    cdef Step step = Step(topology, parameters, block, NULL, NULL, NULL, False, 1, 0)
    cdef index number
    for number in range(topology.link_count - 1, -1, -1):
        step.link = &topology.links[number]
        if step.link.hidden or to_inputs:
            run_step(crew, backward_link, &step, step.link.source.units * step.link.target.units)


cdef void turn_rows(const Block* block, const real* source, index units) noexcept nogil:
    """Transpose up to BLOCK units' rows into `turned`, so that each pattern has a row."""
    cdef const real* rows[LANES]
    cdef index group, lane, v
    for group in range(vectors_for(units)):
        for lane in range(<index>LANES):
            rows[lane] = source + (group * LANES + lane) * BLOCK
        for v in range(vectors_for(block.count)):
            transpose(rows, v * LANES, block.turned + (v * BLOCK + group) * LANES,
                      block.count - v * LANES)


cdef void gradient_of_panel(void* job, index task, index _thread) noexcept nogil:
    cdef const Step* step = <const Step*>job
    cdef const Link* link = step.link
    cdef index units = link.target.units, first = part_start(step, link_rows(link), task)
    cdef Product product = product_of(
        values_of(step.block, link.source) + first * BLOCK, step.block.turned,
        step.gradient + link.weights + first * units + step.first_unit,
        part_start(step, link_rows(link), task + 1) - first, step.block.count,
        min(<index>BLOCK, units - step.first_unit),
    )
    product.steps.result, product.accumulates = units, step.accumulates
    product.ahead = ahead_of(step.block, step.tasks)
    multiply_gradient(&product)


cdef inline void tile_layer(Step* step, const Layer* layer, Crew* crew) noexcept nogil:
    cdef index link, units
    step.first_unit = 0
    while step.first_unit < layer.units:
        units = min(<index>BLOCK, layer.units - step.first_unit)
        turn_rows(step.block, deltas_of(step.block, layer) + step.first_unit * BLOCK, units)
        for link in range(layer.first_link, layer.end_link):
            step.link = &step.topology.links[link]
            run_step(crew, gradient_of_panel, step, step.link.source.units * units)
        step.first_unit += units


cdef void gradient_of_block(
    const Topology* topology, const Block* block, const bint* dotted, real* gradient,
    bint is_first, bint is_last, Crew* crew,
) noexcept nogil:
    """Add the block's sum of delta * value, the downhill direction, to `gradient`."""
    cdef Step step = Step(topology, NULL, block, NULL, NULL, gradient, not is_first, 1, 0)
    cdef vector* partials = block.partials
    cdef const Layer* layer
    cdef const Link* link
    cdef index number, incoming, start
    for number in range(1, topology.layer_count):
        layer = &topology.layers[number]
        if not dotted[number]:
            tile_layer(&step, layer, crew)
            continue
        start = layer_start(topology, layer)
        for incoming in range(layer.first_link, layer.end_link):
            link = &topology.links[incoming]
            dot_rows(values_of(block, link.source), link_rows(link), deltas_of(block, layer),
                     layer.units, vectors_for(block.count), partials + link.weights - start,
                     not is_first)
        if is_last:
            fold_partials(partials, gradient + start, layer_size(topology, layer))
        partials += layer_size(topology, layer)
