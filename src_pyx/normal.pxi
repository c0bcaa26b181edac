# Levenberg-Marquardt's normal equations, J'J and J'e, added up a few blocks of patterns at a time.
#
# A "sheet" is one block's derivatives of one output: a row for each parameter, and a last one for
# the errors. Each is times the root of the sample weight. Only the upper triangle is worked out.

cdef enum:
    SHEETS = 8  # between two moves of the sums to float64
    # Threads take shards of the patterns, each with its own total. Above this many parameters that
    # would take too much memory, and they share each sheet's panels of columns instead.
    SHARDED_PARAMETERS = 1000


cdef struct NormalJob:
    Workspace workspace
    const Model* model
    const Data* data
    index size  # the parameters, and one for the errors
    index shards
    double* totals  # size by size, for each shard
    real* sheets  # for each thread that takes shards
    real* sums  # a panel of BLOCK columns for each thread


cdef struct Sheets:
    const NormalJob* job
    double* total
    real* cells
    index[SHEETS] depths
    index filled


cdef inline real* sheet_of(const Sheets* sheets, index number) noexcept nogil:
    return sheets.cells + number * padded(sheets.job.size) * BLOCK


cdef index count_normal_shards(index size, index errors) noexcept nogil:
    cdef index shards = 1
    while (
        size <= SHARDED_PARAMETERS and shards < MAX_SHARDS and errors >= 8 * shards * SHARD_PATTERNS
        and errors * size * size >= 32 * shards * SHARD_WORK
        and 2 * shards * size * size <= SHARD_GRADIENTS
    ):
        shards *= 2
    return shards


cdef void write_sheet(
    const Topology* topology, const Block* block, index output, real* sheet
) noexcept nogil:
    cdef const Link* link
    cdef const real* values
    cdef const real* deltas
    cdef index number, i, j, v, vectors = vectors_for(block.count)
    for number in range(topology.link_count):
        link = &topology.links[number]
        for i in range(link_rows(link)):
            values = values_of(block, link.source) + i * BLOCK
            for j in range(link.target.units):
                deltas = deltas_of(block, link.target) + j * BLOCK
                for v in range(vectors):
                    store(sheet + v * LANES,
                          multiply(load(values + v * LANES), load(deltas + v * LANES)))
                sheet += BLOCK
    values = values_of(block, topology.output) + output * BLOCK
    for v in range(vectors):
        store(sheet + v * LANES, multiply(
            subtract(load(block.targets + output * BLOCK + v * LANES), load(values + v * LANES)),
            load(block.weights + v * LANES),
        ))


cdef void multiply_sheet(
    const real* sheet, const Block* block, index first, index end, real* sums, bint accumulates
) noexcept nogil:
    """Columns `first` to `end` of the sheet's product with itself, down to the diagonal."""
    cdef index skipped, row = 0, last
    cdef Product product
    turn_rows(block, sheet + first * BLOCK, end - first)
    while row < end:
        skipped, last = max(0, row - first), min(max(row, first) + LANES, end)
        product = product_of(sheet + row * BLOCK, block.turned + skipped,
                             sums + row * BLOCK + skipped, last - row, block.count,
                             padded(end - first) - skipped)
        product.steps.result, product.accumulates = BLOCK, accumulates
        multiply_gradient(&product)
        row = last


cdef void add_panel(void* context, index task, index thread) noexcept nogil:
    cdef const Sheets* sheets = <const Sheets*>context
    cdef const NormalJob* job = sheets.job
    cdef Block* block = &job.workspace.blocks[thread]
    cdef Block room = block[0]
    cdef real* sums = job.sums + thread * job.size * BLOCK
    # The tallest panels go first, so that the threads finish together.
    cdef index first = (groups_of(job.size, BLOCK) - 1 - task) * BLOCK
    cdef index number, row, column, end = min(first + BLOCK, job.size)
    for number in range(sheets.filled):
        if interrupted(job.workspace.crew, thread, &block.unpolled, end * BLOCK * BLOCK):
            return
        room.count = sheets.depths[number]
        multiply_sheet(sheet_of(sheets, number), &room, first, end, sums, number > 0)
    for row in range(end):
        for column in range(max(row, first), end):
            sheets.total[row * job.size + column] += sums[row * BLOCK + column - first]


cdef void add_sheets(Sheets* sheets, index thread) noexcept nogil:
    cdef index panel, panels = groups_of(sheets.job.size, BLOCK)
    if sheets.job.shards == 1:
        share(sheets.job.workspace.crew, add_panel, sheets, panels)
    else:
        for panel in range(panels):
            add_panel(sheets, panel, thread)
    sheets.filled = 0


cdef void add_shard(void* context, index shard, index thread) noexcept nogil:
    cdef const NormalJob* job = <const NormalJob*>context
    cdef const Topology* topology = job.model.topology
    cdef const Data* data = job.data
    cdef Block* block = &job.workspace.blocks[thread]
    cdef index output, v, start = share_start(data.count, shard, job.shards, BLOCK)
    cdef index end = share_start(data.count, shard + 1, job.shards, BLOCK)
    cdef Sheets sheets
    sheets.job, sheets.total, sheets.filled = job, job.totals + shard * job.size * job.size, 0
    sheets.cells = job.sheets + thread * SHEETS * padded(job.size) * BLOCK
    while start < end and not cancelled(job.workspace.crew):
        block.count = min(<index>BLOCK, end - start)
        load_block(&data.inputs, data.rows, start, block.count, block.values)
        load_targets(data, data.rows, start, block)
        for v in range(vectors_for(block.count)):
            store(block.weights + v * LANES, root(load(block.weights + v * LANES)))
        forward_block(topology, job.model.parameters, block, NULL, 1)
        activate_outputs(topology, block)
        for output in range(topology.output.units):
            seed_output(topology, block, output)
            backward_block(topology, job.model.parameters, block, NULL, False)
            write_sheet(topology, block, output, sheet_of(&sheets, sheets.filled))
            sheets.depths[sheets.filled] = block.count
            sheets.filled += 1
            if sheets.filled == SHEETS:
                add_sheets(&sheets, thread)
        start += block.count
    if sheets.filled:
        add_sheets(&sheets, thread)


cdef normal_equations(const Model* model, const Data* data, Team team, index threads):
    cdef NormalJob job
    cdef Arena* arena = &job.workspace.arena
    cdef index size = model.topology.parameter_count + 1
    cdef index errors = data.count * model.topology.output.units
    job.model, job.data, job.size, job.shards = model, data, size, count_normal_shards(size, errors)
    totals = numpy.zeros((job.shards, size, size))
    cdef double[:, :, ::1] view = totals
    job.totals = &view[0, 0, 0]
    team.muster(threads, job.shards if size <= SHARDED_PARAMETERS else groups_of(size, 2 * BLOCK),
                0.5 * size * size * errors)
    with nogil:
        open_workspace(&job.workspace, model.topology, &team.crew, 0)
        job.sheets = take(arena, min(job.shards, team.crew.threads) * SHEETS * padded(size) * BLOCK)
        job.sums = take(arena, team.crew.threads * size * BLOCK)
        if not arena.exhausted:
            enter_kernels(&team.crew)
            share(&team.crew, add_shard, &job, job.shards)
            leave_kernels(&team.crew)
        release(arena)
    team.dismiss(arena.exhausted)
    return totals[0] if job.shards == 1 else totals.sum(axis=0)
