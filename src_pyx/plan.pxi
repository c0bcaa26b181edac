# How online backpropagation will run a network, worked out once for each native call.
#
# For the length of the call the weights are packed into padded rows. A link is packed transposed if
# that wastes fewer lanes.

cdef enum:
    DEFERRED_BYTES = 32 << 10
    STRETCH = BLOCK // 2
    REACHES = STRETCH + 2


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
    bint deferred  # see deferred.pxi
    bint reads_inputs  # some link that is not deferred starts at the inputs
    # A stretch's rows for the deferred layer, in panels of BLOCK units.
    real* nets
    real* steps
    real* overlaps  # x_q . x_p
    double[REACHES] reaches  # how many times momentum has applied a step, by its age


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
        and topology.layers[1].units <= 4 * LANES and topology.output.units <= 2 * LANES
    )


cdef inline bint worth_deferring(const Link* link) noexcept nogil:
    cdef index sources = link.source.units, units = link.target.units
    cdef index size = sources * padded(units) * REAL_BYTES
    # A stretch adds work for each unit and for each source, which too few of the other never repay.
    if sources < STRETCH or 2 * units <= STRETCH:
        return False
    # It pays outside the cache. On AVX2, the stores that a wide layer saves make it pay sooner.
    return size > DEFERRED_BYTES or SEGMENTS == 2 and units >= BLOCK and 2 * size >= DEFERRED_BYTES


cdef inline index panel_count(const Topology* topology) noexcept nogil:
    return groups_of(topology.layers[1].units, BLOCK)


cdef inline index packed_stride(index columns) noexcept nogil:
    """Short rows lie end to end, which shallow.pxi relies on."""
    return padded(columns) if columns <= BLOCK else odd_lines(columns)


cdef index packed_size(const Plan* plan, const Topology* topology, const Link* link) noexcept nogil:
    if plan.deferred and link == topology.links:
        return panel_count(topology) * link_rows(link) * BLOCK
    if packs_transposed(plan, link):
        return link.target.units * packed_stride(link.source.units)
    return link.source.units * packed_stride(link.target.units)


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
    product.stride = packed_stride(product.columns)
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
    plan.move = move
    plan.deferred = move != FULL and run.data.count >= STRETCH and worth_deferring(topology.links)
    plan.reads_inputs = not plan.deferred
    plan.shallow = is_shallow(topology) and not plan.deferred
    for number in range(topology.link_count):
        size += packed_size(plan, topology, &topology.links[number])
    plan.online = Online(
        splat(run.constants.rate), zero(), splat(run.constants.momentum), run.schedule.nesterov,
        size,
    )
    plan.forward = <RowProduct*>take_bytes(arena, 2 * topology.link_count * sizeof(RowProduct))
    plan.packed = take(arena, size * (1 if move == PLAIN else 2))
    plan.values = take_zeros(arena, 4 * slots)
    if plan.deferred:
        plan.nets = take(arena, (2 * panel_count(topology) + 1) * STRETCH * BLOCK)
    if arena.exhausted:
        return
    if plan.deferred:
        plan.steps = plan.nets + panel_count(topology) * STRETCH * BLOCK
        plan.overlaps = plan.steps + panel_count(topology) * STRETCH * BLOCK
        plan.reaches[0] = 0
        for number in range(<index>REACHES - 1):
            plan.reaches[number + 1] = 1 + run.constants.momentum * plan.reaches[number]
    plan.deltas, plan.targets = plan.values + 2 * slots, plan.values + 3 * slots
    plan.backward, plan.backward_count, size = plan.forward + 2 * topology.link_count, 0, slots
    for number in range(topology.link_count):
        plan_link(plan, run, number, plan.packed + size, plan.values + slots)
        size += packed_size(plan, topology, &topology.links[number])
    plan.backward -= plan.backward_count


cdef void exchange_columns(
    real* flat, real* packed, index step, index rows, index columns, bint packs
) noexcept nogil:
    """`rows` and `columns` are the packed matrix's. The flat one is its transpose."""
    if packs:
        turn_matrix(flat, rows, columns, rows, packed, step)
    else:
        turn_matrix(packed, step, rows, columns, flat, rows)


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
            if packs:
                clear(packed, units * product.stride)  # the padding, where NaN may be left
            exchange_columns(flat + link.weights, packed, product.stride, units, product.columns,
                             packs)
        else:
            exchange_rows(flat + link.weights, units, packed, product.stride, product.rows, units,
                          packs)
        if link.adjacent:
            exchange_rows(flat + link.target.biases, 0, plan.packed + shift + link.target.slot, 0,
                          1, units, packs)


cdef void exchange_state(const Plan* plan, const Run* run, bint packs) noexcept nogil:
    exchange(plan, run.model.topology, run.model.parameters, 0, packs)
    if plan.move != PLAIN:
        exchange(plan, run.model.topology, run.state, plan.online.steps, packs)
