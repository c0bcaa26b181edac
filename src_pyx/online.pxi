# Online backpropagation for any network: the weights move after every pattern.
#
# A pattern's update waits for the next pass over the same weights, and the last one is applied
# before the iteration ends.

cdef inline void move_biases(const Plan* plan, const Topology* topology) noexcept nogil:
    cdef index v, first = topology.layers[1].slot
    cdef Online online = plan.online  # copies, which no store can alias
    cdef Move move = plan.move
    cdef real* biases = plan.packed
    cdef const real* deltas = plan.deltas
    if plan.deferred:
        first += padded(topology.layers[1].units)
    for v in range(vectors_for(first), vectors_for(topology.slots)):
        moved(move, &online, biases + v * LANES, load(deltas + v * LANES), online.rate, zero())


cdef inline void keep_inputs(const Plan* plan, const Topology* topology) noexcept nogil:
    cdef const real* values = plan.values
    cdef real* previous = plan.values + topology.slots
    cdef index v
    for v in range(vectors_for(topology.layers[0].units)):
        store(previous + v * LANES, load(values + v * LANES))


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
    cdef real* cell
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
                cell = product.weights + row * product.stride + v * LANES
                moved(product.move, &plan.online, cell, splat(rows[row]), scaled, plan.online.decay)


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
