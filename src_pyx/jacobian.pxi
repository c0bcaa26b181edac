# Derivatives of each output, by the ordinary backward pass seeded with that output alone.

cdef struct JacobianJob:
    # Derivatives by the inputs.
    const Model* model
    const Data* data
    real* result
    Workspace* workspace
    index tasks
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
    cdef index done = share_start(job.data.count, task, job.tasks, BLOCK)
    cdef index end = share_start(job.data.count, task + 1, job.tasks, BLOCK)
    for v in range(<index>BLOCK // LANES):
        store(block.weights + v * LANES, splat(1))
    while done < end:
        block.count = min(<index>BLOCK, end - done)
        load_block(&job.data.inputs, job.data.rows, done, block.count, block.values)
        if not all_finite(block.values, inputs, vectors_for(block.count)):
            job.met_bad_input = True
        forward_block(topology, job.model.parameters, &block, NULL, 1)
        activate_outputs(topology, &block)
        for output in range(outputs):
            if interrupted(job.workspace.crew, thread, &block.unpolled,
                           BLOCK * pattern_work(topology)):
                return
            seed_output(topology, &block, output)
            backward_block(topology, job.model.parameters, &block, NULL, True)
            write_input_rows(job.model, &block, output, job.result + done * outputs * inputs)
        done += block.count


cdef int run_jacobian(JacobianJob* job) except -1:
    cdef const Topology* topology = job.model.topology
    cdef Workspace workspace
    cdef Team team = Team()
    team.muster(0, groups_of(job.data.count, BLOCK),
                2.0 * job.data.count * topology.output.units * pattern_work(topology))
    job.workspace, job.tasks = &workspace, team.crew.threads
    with nogil:
        open_workspace(&workspace, topology, &team.crew, 0)
        if not workspace.arena.exhausted:
            enter_kernels(&team.crew)
            share(&team.crew, jacobian_part, job, job.tasks)
            leave_kernels(&team.crew)
        release(&workspace.arena)
    return team.dismiss(workspace.arena.exhausted)
