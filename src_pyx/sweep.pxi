# Passes over many patterns, block by block: predictions, errors and gradients.
#
# A long pass is cut into shards whose sums are added in order. The cuts depend on the network and
# the number of patterns alone, so the thread count never changes a result.

cdef enum:
    MAX_SHARDS = 32
    TALLIED_PATTERNS = 4 * BLOCK  # between two moves of the errors' sums to float64
    SHARD_PATTERNS = 512
    SHARD_WORK = 1 << 20
    SHARD_GRADIENTS = 1 << 23  # the most values that all the shards' gradients may hold


cdef struct Workspace:
    Arena arena
    Crew* crew
    Block* blocks  # one for each thread
    Front front
    Funnel funnel  # taken by the callers whose passes may use it
    bint* dotted  # for each layer, the answer of prefers_dots
    const Data* patterns  # a trainer's, which the driver may have staged
    real* shard_gradients  # for the second shard on


cdef struct Sweep:
    const Model* model
    const real* parameters
    const Data* data
    const uint32_t* order
    index start
    index count
    Loss loss
    bint wants_loss  # cross-entropy costs a logarithm, which training does without
    bint wants_accuracy
    bint checks_inputs
    real* gradient  # NULL for no backward pass
    void* predictions  # if not NULL, the pass writes these and reads no targets
    bint predicts_doubles
    bint met_bad_input
    bint funnels
    Workspace* workspace
    index shards
    Errors* shard_errors


cdef index count_shards(const Topology* topology, index patterns) noexcept nogil:
    cdef index shards = 1
    while (
        shards < MAX_SHARDS and patterns >= 2 * shards * SHARD_PATTERNS
        and patterns * pattern_work(topology) >= 2 * shards * SHARD_WORK
        and 2 * shards * topology.parameter_count <= SHARD_GRADIENTS
    ):
        shards *= 2
    return shards


cdef index useful_threads(const Topology* topology, index patterns) noexcept nogil:
    """How many threads a pass over this many patterns can keep busy."""
    cdef index shards = count_shards(topology, patterns)
    if shards > 1:
        return shards
    return max(1, topology.parameter_count * BLOCK // (2 * WORK_TO_SPLIT))


cdef void open_workspace(
    Workspace* workspace, const Topology* topology, Crew* crew, index gradient_patterns
) noexcept nogil:
    """Take the scratch for gradients over up to `gradient_patterns` patterns, which may be 0."""
    cdef Arena* arena = &workspace.arena
    cdef index number, partials = 0, shards = count_shards(topology, gradient_patterns)
    cdef const Layer* layer
    arena[0] = Arena(NULL, False)
    workspace.crew, workspace.funnel.weights = crew, NULL
    workspace.blocks = <Block*>take_bytes(arena, crew.threads * sizeof(Block))
    workspace.dotted = <bint*>take_bytes(arena, topology.layer_count * sizeof(bint))
    workspace.shard_gradients = take_zeros(arena, (shards - 1) * parameter_stride(topology))
    take_front(arena, &workspace.front, topology, crew.threads)
    if arena.exhausted:
        return
    topology = &workspace.front.rest
    for number in range(1, topology.layer_count):
        layer = &topology.layers[number]
        workspace.dotted[number] = prefers_dots(topology, layer, gradient_patterns // shards)
        if workspace.dotted[number]:
            partials += layer_size(topology, layer)
    for number in range(crew.threads):
        take_block(arena, &workspace.blocks[number], topology, partials)


cdef inline Sweep sweep_over(const Model* model, const Data* data, Loss loss) noexcept nogil:
    """A forward pass over all of the patterns. Callers adjust it."""
    cdef Sweep sweep
    memset(&sweep, 0, sizeof(Sweep))
    sweep.model, sweep.parameters, sweep.data = model, model.parameters, data
    sweep.order, sweep.count, sweep.loss = data.rows, data.count, loss
    return sweep


cdef inline Sweep prediction_sweep(
    const Model* model, const Data* data, void* predictions, bint doubles
) noexcept nogil:
    cdef Sweep sweep = sweep_over(model, data, SQUARED)
    sweep.predictions, sweep.predicts_doubles, sweep.checks_inputs = predictions, doubles, True
    return sweep


cdef void load_targets(
    const Data* data, const uint32_t* order, index start, const Block* block
) noexcept nogil:
    """Load a block's targets and sample weights. The spare lanes weigh nothing."""
    cdef index v
    cdef vector weight = splat(1)
    load_block(&data.targets, order, start, block.count, block.targets)
    if data.weights.cells:
        load_block(&data.weights, order, start, block.count, block.weights)
    for v in range(vectors_for(block.count)):
        if data.weights.cells:
            weight = load(block.weights + v * LANES)
        store(block.weights + v * LANES, keep_first(weight, block.count - v * LANES, zero()))


cdef inline void score_block(const Sweep* sweep, const Block* block, Tally* tally) noexcept nogil:
    """From the output layer's net inputs to its deltas."""
    cdef const Layer* output = sweep.model.topology.output
    cdef const real* values = values_of(block, output)
    cdef real* deltas = deltas_of(block, output)
    cdef Scoring scoring = scoring_for(sweep.model, sweep.loss)
    cdef vector weight
    cdef index v, at, vectors = vectors_for(block.count)
    if sweep.wants_loss and sweep.loss == CROSS_ENTROPY:
        for v in range(vectors):
            at = v * LANES
            tally_entropy(output.activation, values + at, block.targets + at, output.units,
                          load(block.weights + at), tally)
    activate_outputs(sweep.model.topology, block)
    for v in range(vectors):
        at = v * LANES
        weight = load(block.weights + at)
        tally.weight = add(tally.weight, weight)
        score(scoring, values + at, block.targets + at, deltas + at, weight, tally, False)
        if sweep.wants_accuracy:
            tally.correct = multiply_add(
                classified(sweep.model, values + at, block.targets + at), weight, tally.correct
            )


cdef inline bint enter_block(
    const Sweep* sweep, index start, index thread, Block* block, Rows* rows
) noexcept nogil:
    """Take in a block's inputs. Returns False if they were checked, and one is not finite."""
    cdef const Front* front = &sweep.workspace.front
    cdef const Table* inputs = &sweep.data.inputs
    if front.weights:
        rows[0] = multiply_wide(front, inputs, sweep.order, start, block, thread)
        start_nets(front, sweep.parameters, block)
        return not sweep.checks_inputs or rows_are_finite(front, rows, block)
    if inputs.in_blocks:
        block.inputs = <real*>inputs.cells + start * (inputs.columns + 1)
        return True
    load_block(inputs, sweep.order, start, block.count, block.values)
    return not sweep.checks_inputs or all_finite(
        block.values, inputs.columns, vectors_for(block.count)
    )


cdef inline bint go_forward(
    const Sweep* sweep, index start, index thread, Block* block, Rows* rows, Crew* crew
) noexcept nogil:
    """Take a block up to the outputs' net inputs. Returns False as enter_block does."""
    cdef const Front* front = &sweep.workspace.front
    cdef index first_layer = 1
    if sweep.order or not front.weights:  # wide.pxi follows rows in order by itself
        look_past(block.ahead, sweep.data, sweep.order, start + block.count)
    if sweep.funnels and block.count == BLOCK and pass_funnel(
        &sweep.workspace.funnel, front.whole, sweep.parameters, &sweep.data.inputs, sweep.order,
        start, block,
    ):
        first_layer = 2
    elif not enter_block(sweep, start, thread, block, rows):
        return False
    forward_block(&front.rest, sweep.parameters, block, crew, first_layer)
    return True


cdef void sweep_shard(void* job, index shard, index thread) noexcept nogil:
    cdef Sweep* sweep = <Sweep*>job
    cdef Workspace* workspace = sweep.workspace
    cdef const Front* front = &workspace.front
    cdef const Topology* topology = &front.rest
    cdef Rows rows = Rows(NULL, NULL, 0)
    cdef Block block = workspace.blocks[thread]
    # Threads that have no shards to share split the wide layers.
    cdef Crew* crew = workspace.crew if sweep.shards == 1 and workspace.crew.threads > 1 else NULL
    cdef index first = sweep.start, end = sweep.start + sweep.count, start
    cdef real* gradient = sweep.gradient
    cdef Errors errors = no_errors()
    cdef Tally tally = empty_tally()
    if sweep.shards > 1:
        first = sweep.start + share_start(sweep.count, shard, sweep.shards, BLOCK)
        end = sweep.start + share_start(sweep.count, shard + 1, sweep.shards, BLOCK)
    if gradient and shard:
        gradient = workspace.shard_gradients + (shard - 1) * parameter_stride(topology)
    start = first
    while start < end and not interrupted(
        workspace.crew, thread, &block.unpolled, BLOCK * pattern_work(topology)
    ):
        block.count = min(<index>BLOCK, end - start)
        if not go_forward(sweep, start, thread, &block, &rows, crew):
            sweep.met_bad_input = True
            break
        if sweep.predictions:
            activate_outputs(topology, &block)
            write_block(sweep.model, &block, sweep.predictions, start, sweep.predicts_doubles)
        else:
            load_targets(sweep.data, sweep.order, start, &block)
            score_block(sweep, &block, &tally)
        if gradient:
            backward_block(topology, sweep.parameters, &block, crew, False)
            gradient_of_block(topology, &block, workspace.dotted, gradient,
                              start == first, start + block.count == end, crew)
            if front.weights:
                gradient_of_wide(front, &rows, &block, gradient, start > first)
        start += block.count
        if start == end or (start - first) % TALLIED_PATTERNS == 0:
            settle(&errors, &tally, sweep.loss)
            tally = empty_tally()
    workspace.blocks[thread].unpolled = block.unpolled
    sweep.shard_errors[shard] = errors


cdef inline bint suits_funnel(const Sweep* sweep) noexcept nogil:
    """It takes a few blocks to repay the copy of the weights."""
    return not sweep.gradient and sweep.count >= 4 * BLOCK and dense(&sweep.data.inputs)


cdef Errors run_sweep(Sweep* sweep, Workspace* workspace) noexcept nogil:
    cdef const Topology* topology = sweep.model.topology
    cdef Errors[MAX_SHARDS] errors
    cdef const real* part
    cdef real* total
    cdef index shard, v
    sweep.workspace, sweep.shard_errors = workspace, errors
    sweep.shards = count_shards(topology, sweep.count)
    if workspace.front.weights:
        turn_weights(&workspace.front, sweep.parameters)
    sweep.funnels = workspace.funnel.weights and suits_funnel(sweep) and (
        sweep.shards > 1 or workspace.crew.threads == 1  # threads cannot split a funnel's layer
    )
    if sweep.funnels:
        fill_funnel(&workspace.funnel, topology.links, sweep.parameters)
    share(workspace.crew, sweep_shard, sweep, sweep.shards)
    total = sweep.gradient
    for shard in range(1, sweep.shards):
        merge_errors(&errors[0], errors[shard])
        if total:
            part = workspace.shard_gradients + (shard - 1) * parameter_stride(topology)
            for v in range(vectors_for(topology.parameter_count)):
                store(total + v * LANES, add(load(total + v * LANES), load(part + v * LANES)))
    if total and workspace.front.weights:
        turn_slopes_back(&workspace.front, total)
    return errors[0]


cdef inline double mean_square(const Model* model, Errors errors) noexcept nogil:
    """In units of the model's error_unit."""
    return errors.squared / (errors.weight * model.topology.output.units)


cdef inline double root_mean_square(const Model* model, Errors errors) noexcept nogil:
    return sqrt(mean_square(model, errors)) * model.error_unit
