# Mini-batch iterations, on blocks or on bundles.
#
# Bundles read the links into the output layer turned. So for the length of a slice, they train a
# copy of the parameters and the method's state that is laid out that way.

cdef struct Batcher:
    UpdateJob updates
    Bundle bundle
    real* copies  # the parameters and each row of state, or NULL if blocks are used


cdef bint prefers_bundles(const Front* front, index patterns) noexcept nogil:
    """Only blocks can be split between threads. How many there are must not change a result."""
    cdef double handicap = 1.7 if useful_threads(front.whole, patterns) > 1 else 1
    return handicap * bundle_cost(front.whole, patterns) < (
        wide_cost(front, patterns) + block_cost(&front.rest, patterns)
    )


cdef void take_batcher(Batcher* batcher, const Run* run, Workspace* workspace) noexcept nogil:
    cdef const Topology* topology = run.model.topology
    if not workspace.arena.exhausted and prefers_bundles(&workspace.front, group_size(run)):
        take_bundle(&workspace.arena, &batcher.bundle, topology, workspace.blocks, group_size(run))
        # Dots may read a vector's worth of rows past the end of a link.
        batcher.copies = take_zeros(
            &workspace.arena, 3 * parameter_stride(topology) + LANES * topology.slots
        )


cdef void exchange_turned(
    const Topology* topology, real* flat, real* turned, bint packs
) noexcept nogil:
    cdef const Link* link
    cdef index number
    if packs:
        copy(turned, flat, topology.parameter_count)
    else:
        copy(flat, turned, topology.parameter_count)
    for number in range(topology.output.first_link, topology.output.end_link):
        link = &topology.links[number]
        exchange_columns(flat + link.weights, turned + link.weights, link.source.units,
                         link.target.units, link.source.units, packs)


cdef void exchange_batcher(Batcher* batcher, const Run* run, index rows, bint packs) noexcept nogil:
    """Copy the parameters, and this many rows of state."""
    cdef const Topology* topology = run.model.topology
    cdef index row, stride = parameter_stride(topology)
    cdef Update* update = &batcher.updates.update
    exchange_turned(topology, run.model.parameters, batcher.copies, packs)
    for row in range(rows):
        exchange_turned(topology, state_row(run, row), batcher.copies + (row + 1) * stride, packs)
    update.weights, update.first = batcher.copies, batcher.copies + stride
    update.second = batcher.copies + 2 * stride


cdef Errors sweep_bundles(const Sweep* sweep, const Bundle* bundle, Crew* crew) noexcept nogil:
    cdef Block* block = bundle.block
    cdef index start = sweep.start, end = sweep.start + sweep.count
    cdef Errors errors = no_errors()
    cdef Tally tally
    while start < end and not interrupted(
        crew, 0, &block.unpolled, BLOCK * pattern_work(bundle.topology)
    ):
        block.count, tally = min(bundle.height, end - start), empty_tally()
        look_past(block.ahead, sweep.data, sweep.order, start + block.count)
        load_bundle(bundle, &sweep.data.inputs, sweep.order, start)
        load_targets(sweep.data, sweep.order, start, block)
        forward_bundle(bundle, sweep.parameters)
        score_block(sweep, block, &tally)
        settle(&errors, &tally, sweep.loss)
        backward_bundle(bundle, sweep.parameters, sweep.gradient, start > sweep.start)
        start += block.count
    return errors


cdef Errors minibatch_pass(
    Batcher* batcher, Run* run, const uint32_t* order, Workspace* workspace
) noexcept nogil:
    cdef Sweep sweep = sweep_over(run.model, workspace.patterns, run.loss)
    cdef Errors group, errors = no_errors()
    sweep.order, sweep.gradient, sweep.wants_loss = order, run.slopes, run.tracks_loss
    sweep.parameters = batcher.updates.update.weights
    while sweep.start < run.data.count and not cancelled(workspace.crew):
        sweep.count = min(group_size(run), run.data.count - sweep.start)
        if batcher.copies:
            group = sweep_bundles(&sweep, &batcher.bundle, workspace.crew)
        else:
            group = run_sweep(&sweep, workspace)
        update(&batcher.updates, run, workspace.crew, group.weight)
        if sweep.count == group_size(run):
            clock_update(&run.pace, workspace.crew, sweep.count)
        merge_errors(&errors, group)
        sweep.start += sweep.count
    return errors
