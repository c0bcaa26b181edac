# Levenberg-Marquardt's normal equations, J'J and J'e, added up a few blocks of patterns at a time.
#
# A "sheet" is one block's derivatives of one output: a row for each parameter, and a last one for
# the errors. Each is times the root of the sample weight. Only the upper triangle is worked out.

cdef enum:
    SHEETS = 8  # between two moves of the sums to float64
    PARAMETERS_FOR_HELPERS = 1000  # with fewer, passing the sheets between cores costs too much


cdef struct NormalJob:
    Workspace workspace
    index size  # the parameters, and one for the errors
    double* total  # size by size
    real* sheets
    index[SHEETS] depths
    index filled
    real* sums  # a panel of BLOCK columns for each thread


cdef inline real* sheet_of(const NormalJob* job, index number) noexcept nogil:
    return job.sheets + number * padded(job.size) * BLOCK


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
    cdef const NormalJob* job = <const NormalJob*>context
    cdef Block* block = &job.workspace.blocks[thread]
    cdef Block room = block[0]
    cdef real* sums = job.sums + thread * job.size * BLOCK
    # The tallest panels go first, so that the threads finish together.
    cdef index first = (groups_of(job.size, BLOCK) - 1 - task) * BLOCK
    cdef index number, row, column, end = min(first + BLOCK, job.size)
    for number in range(job.filled):
        if interrupted(job.workspace.crew, thread, &block.unpolled, end * BLOCK * BLOCK):
            return
        room.count = job.depths[number]
        multiply_sheet(sheet_of(job, number), &room, first, end, sums, number > 0)
    for row in range(end):
        for column in range(max(row, first), end):
            job.total[row * job.size + column] += sums[row * BLOCK + column - first]


cdef void add_normal_equations(NormalJob* job, const Model* model, const Data* data) noexcept nogil:
    cdef const Topology* topology = model.topology
    cdef Block* block = job.workspace.blocks
    cdef Crew* crew = job.workspace.crew
    cdef index output, v, start = 0, outputs = topology.output.units
    while start < data.count and not cancelled(crew):
        block.count = min(<index>BLOCK, data.count - start)
        load_block(&data.inputs, data.rows, start, block.count, block.values)
        load_targets(data, data.rows, start, block)
        for v in range(vectors_for(block.count)):
            store(block.weights + v * LANES, root(load(block.weights + v * LANES)))
        forward_block(topology, model.parameters, block, NULL)
        activate_outputs(topology, block)
        start += block.count
        for output in range(outputs):
            seed_output(topology, block, output)
            backward_block(topology, model.parameters, block, NULL, False)
            write_sheet(topology, block, output, sheet_of(job, job.filled))
            job.depths[job.filled] = block.count
            job.filled += 1
            if job.filled == SHEETS or (start == data.count and output + 1 == outputs):
                share(crew, add_panel, job, groups_of(job.size, BLOCK))
                job.filled = 0


cdef normal_equations(const Model* model, const Data* data, Team team, index threads):
    cdef NormalJob job
    cdef Arena* arena = &job.workspace.arena
    cdef index size = model.topology.parameter_count + 1
    total = numpy.zeros((size, size))
    cdef double[:, ::1] view = total
    job.size, job.total, job.filled = size, &view[0, 0], 0
    team.muster(threads, groups_of(size, 2 * BLOCK) if size > PARAMETERS_FOR_HELPERS else 1,
                0.5 * size * size * data.count * model.topology.output.units)
    with nogil:
        open_workspace(&job.workspace, model.topology, &team.crew, 0)
        job.sheets = take(arena, SHEETS * padded(size) * BLOCK)
        job.sums = take(arena, team.crew.threads * size * BLOCK)
        if not arena.exhausted:
            enter_kernels(&team.crew)
            add_normal_equations(&job, model, data)
            leave_kernels(&team.crew)
        release(arena)
    team.dismiss(arena.exhausted)
    return total
