# Online backpropagation: the weights move after every pattern.
#
# For the length of a native call the weights are packed into padded rows. A link is packed
# transposed if that wastes fewer lanes. A pattern's update waits for the next pass over the same
# weights, and the last one is applied before the iteration ends.
#
# A first layer too large for the cache is "deferred". Within a stretch of patterns, its net input
# for pattern p is that under the weights at the stretch's start, plus step_q * (x_q . x_p) for each
# earlier pattern q. This is the same arithmetic regrouped as matrix products, which read the weights
# once a stretch. It needs updates to be plain sums, so it is not used with momentum or l2.

cdef enum:
    DEFERRED_BYTES = 32 << 10
    STRETCH = BLOCK // 2


cdef struct Plan:
    Online online
    Move move
    RowProduct* forward  # one for each link
    RowProduct* backward  # from the top down
    index backward_count
    real* packed  # biases in the layout of `values`, then weights, then the last steps of both
    real* values
    real* deltas
    real* targets
    bint shallow  # see shallow.pxi
    bint deferred
    bint reads_inputs  # some link that is not deferred starts at the inputs
    # A stretch's rows for the deferred layer, in panels of BLOCK units.
    real* nets
    real* steps
    real* overlaps  # x_q . x_p


cdef bint packs_transposed(const Plan* plan, const Link* link) noexcept nogil:
    """Compare the two layouts in vector operations for a pattern. A fold takes three a row."""
    cdef index sources = link.source.units, targets = link.target.units, passes = 3 + link.hidden
    if plan.shallow:
        return link.hidden
    return (
        passes * targets * vectors_for(sources) + 3 * targets + 8
        < passes * sources * vectors_for(targets) + 3 * sources * link.hidden
    )


cdef inline bint is_shallow(const Topology* topology) noexcept nogil:
    return (
        topology.layer_count == 3 and topology.link_count == 2
        and topology.layers[1].units <= 4 * LANES and topology.output.units <= LANES
    )


cdef inline index panel_count(const Topology* topology) noexcept nogil:
    return groups_of(topology.layers[1].units, BLOCK)


cdef index packed_size(const Plan* plan, const Topology* topology, const Link* link) noexcept nogil:
    if plan.deferred and link == topology.links:
        return panel_count(topology) * link_rows(link) * BLOCK
    if packs_transposed(plan, link):
        return link.target.units * padded(link.source.units)
    return link.source.units * padded(link.target.units)


cdef void plan_link(
    Plan* plan, const Run* run, index number, real* weights, real* previous
) noexcept nogil:
    cdef const Topology* topology = run.model.topology
    cdef const Link* link = &topology.links[number]
    cdef const Layer* source = link.source
    cdef RowProduct* product = &plan.forward[number]
    cdef const real* deltas = plan.deltas + link.target.slot
    # "online-immediate" moves a link on the way down, before the deltas pass through it.
    cdef bint moves_first = run.schedule.immediate and link.hidden
    cdef const real* values = (plan.values if moves_first else previous) + source.slot
    product[0] = forward_product(
        topology, link, weights, plan.packed + link.target.slot, plan.values
    )
    product.move = STILL if moves_first else plan.move
    product.row_factors, product.column_factors = values, deltas
    if number == link.target.first_link:
        product.previous = previous + link.target.slot
    if packs_transposed(plan, link):
        product.dots, product.rows, product.columns = True, product.columns, product.rows
        product.row_factors, product.column_factors = deltas, values
    product.stride = padded(product.columns)
    if not link.hidden:
        plan.reads_inputs |= number > 0
        return
    plan.backward_count += 1
    product = plan.backward - plan.backward_count
    product[0] = plan.forward[number]
    product.dots, product.operand = not product.dots, deltas
    product.move = plan.move if moves_first else STILL
    product.result, product.previous = plan.deltas + source.slot, NULL
    product.start = NULL if link.topmost else product.result
    product.activation, product.values = LINEAR, plan.values + source.slot
    product.slope = source.activation if link.adjacent else LINEAR


cdef void make_plan(Plan* plan, const Run* run, Move move, Arena* arena) noexcept nogil:
    cdef const Topology* topology = run.model.topology
    cdef index number, size = topology.slots, slots = topology.slots
    cdef index first_layer = topology.layers[0].units * padded(topology.layers[1].units)
    plan.move = move
    plan.deferred = (
        move == PLAIN and first_layer * REAL_BYTES > DEFERRED_BYTES and run.data.count >= STRETCH
        and topology.layers[1].units > LANES
    )
    plan.reads_inputs = not plan.deferred
    plan.shallow = is_shallow(topology) and not plan.deferred
    for number in range(topology.link_count):
        size += packed_size(plan, topology, &topology.links[number])
    plan.online = Online(
        splat(run.constants.rate), zero(), splat(run.constants.momentum), run.schedule.nesterov, size
    )
    plan.forward = <RowProduct*>take_bytes(arena, 2 * topology.link_count * sizeof(RowProduct))
    plan.packed = take_zeros(arena, size * (2 if move == FULL else 1))
    plan.values = take_zeros(arena, 4 * slots)
    if plan.deferred:
        plan.nets = take(arena, (2 * panel_count(topology) + 1) * STRETCH * BLOCK)
    if arena.exhausted:
        return
    if plan.deferred:
        plan.steps = plan.nets + panel_count(topology) * STRETCH * BLOCK
        plan.overlaps = plan.steps + panel_count(topology) * STRETCH * BLOCK
    plan.deltas, plan.targets = plan.values + 2 * slots, plan.values + 3 * slots
    plan.backward, plan.backward_count, size = plan.forward + 2 * topology.link_count, 0, slots
    for number in range(topology.link_count):
        plan_link(plan, run, number, plan.packed + size, plan.values + slots)
        size += packed_size(plan, topology, &topology.links[number])
    plan.backward -= plan.backward_count


cdef void exchange_rows(
    real* flat, index flat_stride, real* packed, index packed_stride, index rows, index columns,
    bint packs,
) noexcept nogil:
    cdef index row, v, at
    for row in range(rows):
        for v in range(vectors_for(columns)):
            at = v * LANES
            if packs:
                store(packed + at, load_first(flat + at, columns - at))
            else:
                store_first(flat + at, load(packed + at), columns - at)
        flat, packed = flat + flat_stride, packed + packed_stride


cdef void exchange_columns(
    real* flat, real* packed, const RowProduct* product, bint packs
) noexcept nogil:
    cdef index row, column
    for row in range(product.rows):
        for column in range(product.columns):
            if packs:
                packed[row * product.stride + column] = flat[column * product.rows + row]
            else:
                flat[column * product.rows + row] = packed[row * product.stride + column]


cdef void exchange(
    const Plan* plan, const Topology* topology, real* flat, index shift, bint packs
) noexcept nogil:
    """Copy between an array laid out like the parameters and the packed one `shift` values on."""
    cdef const Link* link
    cdef const RowProduct* product
    cdef real* packed
    cdef index number, panel, units
    for number in range(topology.link_count):
        link, product = &topology.links[number], &plan.forward[number]
        packed, units = product.weights + shift, link.target.units
        if plan.deferred and number == 0:
            for panel in range(panel_count(topology)):
                exchange_rows(flat + panel * BLOCK, units, packed + panel * link_rows(link) * BLOCK,
                              BLOCK, link_rows(link), min(<index>BLOCK, units - panel * BLOCK),
                              packs)
            continue
        if product.dots:
            exchange_columns(flat + link.weights, packed, product, packs)
        else:
            exchange_rows(flat + link.weights, units, packed, product.stride, product.rows, units,
                          packs)
        if link.adjacent:
            exchange_rows(flat + link.target.biases, 0, plan.packed + shift + link.target.slot, 0,
                          1, units, packs)


cdef void exchange_state(const Plan* plan, const Run* run, bint packs) noexcept nogil:
    exchange(plan, run.model.topology, run.model.parameters, 0, packs)
    if plan.move == FULL:
        exchange(plan, run.model.topology, run.state, plan.online.steps, packs)


cdef void multiply_panels(
    Use use, const Topology* topology, Product* product, const real* vectors, index vector_rows,
    real* result, index result_rows,
) noexcept nogil:
    cdef index panel
    for panel in range(panel_count(topology)):
        product.vectors = vectors + panel * vector_rows * BLOCK
        product.result = result + panel * result_rows * BLOCK
        product.columns = min(<index>BLOCK, padded(topology.layers[1].units) - panel * BLOCK)
        if use == FORWARD:
            multiply_forward(product)
        else:
            multiply_gradient(product)


cdef void open_stretch(
    const Plan* plan, const Topology* topology, const real* inputs, index count
) noexcept nogil:
    """`inputs` is a block's, so it ends with the unit that carries the biases."""
    cdef index done = 0, rows = link_rows(topology.links)
    cdef Product product = Product(
        scalars=NULL, vectors=NULL, result=NULL, step=BLOCK, rows=count, depth=0, columns=0,
        accumulates=False, extras=NULL, activation=LINEAR,
    )
    while done < rows:
        product.scalars, product.depth = inputs + done * BLOCK, min(<index>BLOCK, rows - done)
        product.vectors, product.result = product.scalars, plan.overlaps
        product.columns = padded(count)
        multiply_forward(&product)
        multiply_panels(FORWARD, topology, &product, plan.forward.weights + done * BLOCK, rows,
                        plan.nets, STRETCH)
        done, product.accumulates = done + product.depth, True


cdef void close_stretch(
    const Plan* plan, const Topology* topology, const real* inputs, index count
) noexcept nogil:
    cdef index rows = link_rows(topology.links)
    cdef Product product = Product(
        scalars=inputs, vectors=NULL, result=NULL, step=BLOCK, rows=rows, depth=count, columns=0,
        accumulates=True, extras=NULL, activation=LINEAR,
    )
    multiply_panels(GRADIENT, topology, &product, plan.steps, STRETCH, plan.forward.weights, rows)


cdef void forward_deferred(const Plan* plan, const Topology* topology, index place) noexcept nogil:
    cdef RowProduct product = plan.forward[0]
    cdef index panel
    product.dots, product.rows, product.stride = False, place, BLOCK
    product.operand = plan.overlaps + place * BLOCK
    for panel in range(panel_count(topology)):
        product.weights = plan.steps + panel * STRETCH * BLOCK
        product.start = plan.nets + (panel * STRETCH + place) * BLOCK
        product.columns = min(<index>BLOCK, topology.layers[1].units - panel * BLOCK)
        multiply_row(&product, &plan.online, STILL)
        product.result += BLOCK
        product.previous += BLOCK


cdef void defer_step(const Plan* plan, const Topology* topology, index place) noexcept nogil:
    cdef index v, unit
    for v in range(vectors_for(topology.layers[1].units)):
        unit = v * LANES
        store(plan.steps + (unit // BLOCK * STRETCH + place) * BLOCK + unit % BLOCK,
              multiply(load(plan.deltas + topology.layers[1].slot + unit), plan.online.rate))


cdef inline void move_biases(const Plan* plan, const Topology* topology) noexcept nogil:
    cdef index v, first = topology.layers[1].slot
    if plan.deferred:
        first += padded(topology.layers[1].units)
    for v in range(first // LANES, topology.slots // LANES):
        moved(plan.move, &plan.online, plan.packed + v * LANES, load(plan.deltas + v * LANES),
              plan.online.rate, zero())


cdef inline void keep_inputs(const Plan* plan, const Topology* topology) noexcept nogil:
    cdef index v
    for v in range(vectors_for(topology.layers[0].units)):
        store(plan.values + topology.slots + v * LANES, load(plan.values + v * LANES))


cdef inline vector online_decay(const Run* run, vector weight) noexcept nogil:
    return multiply(splat(-run.constants.rate * run.constants.l2), weight)


cdef inline void learn_pattern(
    Plan* plan, const Run* run, const Data* data, index row, index place, bint pending,
    Tally* tally,
) noexcept nogil:
    """`place` is the pattern's position in its stretch."""
    cdef const Topology* topology = run.model.topology
    cdef const RowProduct* product
    cdef index number, output = topology.output.slot
    cdef vector weight = sample_weight(data, row)
    if plan.reads_inputs:
        keep_inputs(plan, topology)
        load_row(&data.inputs, row, plan.values)
    load_row(&data.targets, row, plan.targets)
    if plan.deferred:
        forward_deferred(plan, topology, place)
    for number in range(plan.deferred, topology.link_count):
        product = &plan.forward[number]
        multiply_row(product, &plan.online, product.move if pending else STILL)
    finish_outputs(topology, plan.values)
    score(scoring_for(run.model, run.loss), plan.values + output, plan.targets,
          plan.deltas + output, weight, tally, True)
    tally.weight = add(tally.weight, keep_first(weight, 1, zero()))
    plan.online.decay = online_decay(run, weight)
    for number in range(plan.backward_count):
        multiply_row(&plan.backward[number], &plan.online, plan.backward[number].move)
    move_biases(plan, topology)
    if plan.deferred:
        defer_step(plan, topology, place)


cdef void apply_pending(const Plan* plan, const Topology* topology) noexcept nogil:
    cdef const RowProduct* product
    cdef const real* rows
    cdef const real* columns
    cdef vector scaled
    cdef index number, row, v
    for number in range(plan.deferred, topology.link_count):
        product = &plan.forward[number]
        if product.move == STILL:
            continue
        # No later pattern has pushed the source's values back into `previous`.
        rows = product.row_factors if product.dots else product.operand
        columns = product.operand if product.dots else product.column_factors
        for v in range(vectors_for(product.columns)):
            scaled = multiply(load(columns + v * LANES), plan.online.rate)
            for row in range(product.rows):
                moved(product.move, &plan.online, product.weights + row * product.stride + v * LANES,
                      splat(rows[row]), scaled, plan.online.decay)


cdef Errors online_pass(
    Plan* plan, const Run* run, const Data* data, const uint32_t* order, Workspace* workspace
) noexcept nogil:
    """One iteration. Returns the errors that each pattern had before its own update."""
    cdef const Topology* topology = run.model.topology
    cdef Block* block = workspace.blocks
    cdef Errors errors = no_errors()
    cdef Tally tally
    cdef index place, count, start = 0
    while start < data.count:
        count, tally = min(<index>STRETCH, data.count - start), empty_tally()
        if interrupted(workspace.crew, 0, &block.unpolled, 4 * count * pattern_work(topology)):
            return errors
        if plan.deferred:
            load_block(&data.inputs, order, start, count, block.values)
            open_stretch(plan, topology, block.values, count)
        for place in range(count):
            prefetch_ahead(data, order, start + place)
            learn_pattern(plan, run, data, row_number(order, start + place), place,
                          start + place > 0, &tally)
        if plan.deferred:
            close_stretch(plan, topology, block.values, count)
        settle(&errors, &tally, run.loss)
        start += count
    apply_pending(plan, topology)
    return errors
