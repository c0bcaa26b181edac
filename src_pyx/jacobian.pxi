# Derivatives of each output, by the ordinary backward pass seeded with that output alone.

cdef struct JacobianJob:
    const Model* model
    const real* parameters
    const Data* data
    index start
    index count
    Workspace* workspace
    index tasks
    real* result
    index result_stride  # 0 for derivatives by the inputs
    bint met_bad_input


cdef void seed_output(const Topology* topology, const Block* block, index output) noexcept nogil:
    """Backpropagate one output, times the block's weights."""
    cdef const Layer* layer = topology.output
    cdef real* deltas = deltas_of(block, layer)
    cdef index v, unit
    for v in range(vectors_for(block.count)):
        for unit in range(layer.units):
            store(deltas + unit * BLOCK + v * LANES,
                  load(block.weights + v * LANES) if unit == output else zero())
        times_output_slope(layer.activation, values_of(block, layer) + v * LANES,
                           deltas + v * LANES, layer.units, False)


cdef void write_parameter_rows(
    const Topology* topology, const Block* block, index output, real* result, index stride
) noexcept nogil:
    """One row for each parameter, and a last one for the output's error."""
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
                    store(result + v * LANES,
                          multiply(load(values + v * LANES), load(deltas + v * LANES)))
                result += stride
    values = values_of(block, topology.output) + output * BLOCK
    for v in range(vectors):
        store(result + v * LANES, multiply(
            subtract(load(block.targets + output * BLOCK + v * LANES), load(values + v * LANES)),
            load(block.weights + v * LANES),
        ))


cdef void write_input_rows(
    const Model* model, const Block* block, index output, real* result
) noexcept nogil:
    cdef index p, i, inputs = model.topology.layers[0].units, outputs = model.topology.output.units
    cdef double scale = model.targets.scales[output] if model.targets.means else 1
    for p in range(block.count):
        for i in range(inputs):
            result[(p * outputs + output) * inputs + i] = block.deltas[i * BLOCK + p] * (
                scale * model.inputs.inverses[i] if model.inputs.means else scale
            )


cdef void jacobian_part(void* context, index task, index thread) noexcept nogil:
    cdef JacobianJob* job = <JacobianJob*>context
    cdef const Topology* topology = job.model.topology
    cdef Block block = job.workspace.blocks[thread]
    cdef index output, v, outputs = topology.output.units, inputs = topology.layers[0].units
    cdef index done = share_start(job.count, task, job.tasks, BLOCK)
    cdef index end = share_start(job.count, task + 1, job.tasks, BLOCK)
    cdef bint by_inputs = job.result_stride == 0
    while done < end:
        block.count = min(<index>BLOCK, end - done)
        load_block(&job.data.inputs, job.data.rows, job.start + done, block.count, block.values)
        job.met_bad_input |= not all_finite(block.values, inputs, vectors_for(block.count))
        if not by_inputs:
            load_targets(job.data, job.data.rows, job.start + done, &block)
        for v in range(vectors_for(block.count)):
            store(block.weights + v * LANES,
                  splat(1) if by_inputs else root(load(block.weights + v * LANES)))
        forward_block(topology, job.parameters, &block, NULL)
        activate_outputs(topology, &block)
        for output in range(outputs):
            if interrupted(job.workspace.crew, thread, &block.unpolled,
                           BLOCK * pattern_work(topology)):
                return
            seed_output(topology, &block, output)
            backward_block(topology, job.parameters, &block, NULL, by_inputs)
            if by_inputs:
                write_input_rows(job.model, &block, output, job.result + done * outputs * inputs)
            else:
                write_parameter_rows(topology, &block, output,
                                     job.result + output * padded(job.count) + done,
                                     job.result_stride)
        done += block.count


cdef int run_jacobian(JacobianJob* job, Team team, index threads) except -1:
    cdef const Topology* topology = job.model.topology
    cdef Workspace workspace
    team.muster(threads, groups_of(job.count, BLOCK),
                2.0 * job.count * topology.output.units * pattern_work(topology))
    job.workspace, job.tasks = &workspace, team.crew.threads
    with nogil:
        open_workspace(&workspace, topology, &team.crew, 0)
        if not workspace.arena.exhausted:
            enter_kernels(&team.crew)
            share(&team.crew, jacobian_part, job, job.tasks)
            leave_kernels(&team.crew)
        release(&workspace.arena)
    return team.dismiss(workspace.arena.exhausted)
