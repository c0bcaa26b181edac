# The two methods that need no gradient: the genetic algorithm and simulated annealing.

cdef struct Member:
    double cost
    index slot  # its row of the population


cdef struct Searcher:
    Lanes lanes
    bint uses_lanes
    real* candidates  # a generation's children, or one proposal
    Member* children
    Member* spare


cdef void take_searcher(Arena* arena, Searcher* searcher, const Run* run) noexcept nogil:
    cdef const Topology* topology = run.model.topology
    # With more patterns one member fills a block by itself, which suits all but tiny networks.
    cdef index most = LANE_PARAMETERS if run.data.count < 2 * BLOCK else LANE_PARAMETERS // 4
    searcher.uses_lanes = (
        run.method == GENETIC and topology.parameter_count <= most
        and run.data.count <= LANE_PATTERNS
    )
    if searcher.uses_lanes:
        take_lanes(arena, &searcher.lanes, run)
    searcher.candidates = take_zeros(
        arena, max(1, 2 * run.search.mothers) * parameter_stride(topology)
    )
    searcher.children = <Member*>take_bytes(arena, 2 * run.state_rows * sizeof(Member))
    searcher.spare = searcher.children + run.state_rows


cdef double cost_of(const Run* run, const real* parameters, double mean_loss) noexcept nogil:
    """The objective. NaN becomes infinity, so that costs can always be compared."""
    cdef const Topology* topology = run.model.topology
    cdef index number, i
    cdef double squares = 0
    if run.constants.l2:
        for number in range(1, topology.layer_count):
            for i in range(layer_start(topology, &topology.layers[number]),
                           topology.layers[number].biases):
                squares += parameters[i] * parameters[i]
    mean_loss += 0.5 * run.constants.l2 * squares
    return mean_loss if mean_loss == mean_loss else INFINITY


cdef double try_parameters(
    const Run* run, const real* parameters, Workspace* workspace, Errors* errors
) noexcept nogil:
    cdef Sweep sweep = sweep_over(run.model, workspace.patterns, run.loss)
    sweep.parameters, sweep.wants_loss = parameters, True
    errors[0] = run_sweep(&sweep, workspace)
    return cost_of(run, parameters, errors.loss / errors.weight)


cdef void adopt(Run* run, const real* parameters, Errors errors) noexcept nogil:
    copy(run.model.parameters, parameters, run.model.topology.parameter_count)
    prime(run, parameters, errors)


cdef void score_on_lanes(
    const Run* run, Lanes* lanes, Workspace* workspace, const real* genes, index count,
    Member* members,
) noexcept nogil:
    cdef const Data* data = run.data
    cdef const Topology* topology = run.model.topology
    cdef index position, lane, stride = parameter_stride(topology)
    cdef Table table = table_over(<const char*>genes, count + 1, topology.parameter_count,
                                  stride * REAL_BYTES, REAL_BYTES, REAL_BYTES == 8, unscaled())
    cdef real[MOST_NETWORKS] losses
    load_lanes(&table, NULL, count, lanes.weights)
    use_lanes(lanes, count)
    for position in range(data.count):
        if interrupted(workspace.crew, 0, &workspace.blocks.unpolled,
                       BLOCK * pattern_work(topology)):
            break
        load_shared_pattern(lanes, data, row_number(data.rows, position))
        forward_lanes(lanes, STILL)
    for lane in range(vectors_for(count)):
        store(losses + lane * LANES,
              divide(tallied_loss(&lanes.tallies[lane], run.loss), lanes.tallies[lane].weight))
    for lane in range(count):
        members[lane].cost = cost_of(run, genes + lane * stride, losses[lane])


cdef void score_members(
    const Run* run, Searcher* searcher, Workspace* workspace, const real* genes, index count,
    Member* members,
) noexcept nogil:
    cdef index i, stride = parameter_stride(run.model.topology)
    cdef index capacity = lane_capacity(run)
    cdef Errors errors
    for i in range(count):
        if not searcher.uses_lanes:
            members[i].cost = try_parameters(run, genes + i * stride, workspace, &errors)
        elif i % capacity == 0:
            score_on_lanes(run, &searcher.lanes, workspace, genes + i * stride,
                           min(capacity, count - i), members + i)


cdef inline bint ranks_before(const Member* a, const Member* b) noexcept nogil:
    # Slots break ties, so the ranking can be rebuilt from a saved population alone.
    return (a.cost < b.cost) | ((a.cost == b.cost) & (a.slot < b.slot))


cdef void merge(
    const Member* a, index a_count, const Member* b, index b_count, Member* target
) noexcept nogil:
    cdef const Member* a_end = a + a_count
    cdef const Member* b_end = b + b_count
    cdef index takes_b
    while a < a_end and b < b_end:
        # Arithmetic, because a branch here could not be predicted.
        takes_b = ranks_before(b, a)
        target[0] = (b if takes_b else a)[0]
        a, b, target = a + 1 - takes_b, b + takes_b, target + 1
    while a < a_end:
        target[0] = a[0]
        a, target = a + 1, target + 1
    while b < b_end:
        target[0] = b[0]
        b, target = b + 1, target + 1


cdef void sort_members(Member* members, Member* copies, index count) noexcept nogil:
    """Merge sort. `copies` starts equal to `members`, and the two swap roles at each level."""
    cdef index i, takes_b, half = count // 2
    if half > 1:
        sort_members(copies, members, half)
    if count - half > 1:
        sort_members(copies + half, members + half, count - half)
    # From both ends at once: the two chains overlap, and neither can run out of either half.
    cdef const Member* a = copies
    cdef const Member* b = copies + half
    cdef const Member* last_a = b - 1
    cdef const Member* last_b = copies + count - 1
    for i in range(half):
        takes_b = ranks_before(b, a)
        members[i] = (b if takes_b else a)[0]
        a, b = a + 1 - takes_b, b + takes_b
        takes_b = ranks_before(last_a, last_b)
        members[count - 1 - i] = (last_b if takes_b else last_a)[0]
        last_a, last_b = last_a - 1 + takes_b, last_b - takes_b
    if count % 2:
        members[half] = (a if a <= last_a else b)[0]


cdef inline void rank(Member* members, Member* spare, index count) noexcept nogil:
    memcpy(spare, members, count * sizeof(Member))
    sort_members(members, spare, count)


cdef void rank_population(Run* run, Searcher* searcher, Workspace* workspace) noexcept nogil:
    """Score everyone afresh. Parameters that the user has edited replace the worst member."""
    cdef Member* ranking = <Member*>run.ranking
    cdef index slot, size = run.model.topology.parameter_count
    cdef bint present = False
    for slot in range(run.state_rows):
        ranking[slot].slot = slot
        present |= same(state_row(run, slot), run.model.parameters, size)
    score_members(run, searcher, workspace, run.state, run.state_rows, ranking)
    rank(ranking, searcher.spare, run.state_rows)
    if not present:
        copy(state_row(run, ranking[run.state_rows - 1].slot), run.model.parameters, size)
        rank_population(run, searcher, workspace)


cdef void breed(const Run* run, real* children, uint64_t* stream) noexcept nogil:
    cdef const Member* ranking = <const Member*>run.ranking
    cdef index size = run.model.topology.parameter_count
    cdef index stride = parameter_stride(run.model.topology), length = groups_of(size, 3)
    cdef const real* mother
    cdef const real* father
    cdef index pair, start, v, child
    cdef vector distance, hers, his, reach = splat(0.5 * length)
    for pair in range(run.search.mothers):
        mother = state_row(run, ranking[pair].slot)
        father = state_row(run, ranking[next_below(stream, 2 * run.search.mothers)].slot)
        start = next_below(stream, size - length + 1)
        for v in range(vectors_for(size)):
            # The children swap the genes that lie within reach of the run's middle.
            distance = absolute(add(
                load(LANE_NUMBERS), splat(v * LANES - start - 0.5 * (length - 1))
            ))
            hers, his = load(mother + v * LANES), load(father + v * LANES)
            store(children + v * LANES, if_less(distance, reach, his, hers))
            store(children + stride + v * LANES, if_less(distance, reach, hers, his))
        for child in range(2):
            if next_fraction(stream) < run.search.mutation_rate:
                # Steps of several sizes serve both the early search and the late polish.
                add_gaussian(children + child * stride, size,
                             run.search.mutation_scale / (1 << next_below(stream, 6)), stream)
        children += 2 * stride


cdef Errors next_generation(Run* run, Searcher* searcher, Workspace* workspace) noexcept nogil:
    cdef Member* ranking = <Member*>run.ranking
    cdef index i, size = run.model.topology.parameter_count
    cdef index births = 2 * run.search.mothers, survivors = run.state_rows - births
    cdef uint64_t stream = open_stream(run.seed, run.progress.iterations)
    cdef const real* best
    cdef Errors errors
    if not run.primed:
        if not all_finite(run.model.parameters, 1, vectors_for(size)):
            return Errors(NAN, NAN, NAN, 1, 0)
        rank_population(run, searcher, workspace)
    breed(run, searcher.candidates, &stream)
    score_members(run, searcher, workspace, searcher.candidates, births, searcher.children)
    for i in range(births):
        searcher.children[i].slot = ranking[survivors + i].slot
        copy(state_row(run, searcher.children[i].slot),
             searcher.candidates + i * parameter_stride(run.model.topology), size)
    rank(searcher.children, searcher.spare, births)
    memcpy(searcher.spare, ranking, survivors * sizeof(Member))
    merge(searcher.spare, survivors, searcher.children, births, ranking)
    best = state_row(run, ranking.slot)
    if not (run.primed and same(best, run.model.parameters, size)):
        try_parameters(run, best, workspace, &errors)
        adopt(run, best, errors)
    return run.errors


cdef Errors anneal(Run* run, Searcher* searcher, Workspace* workspace) noexcept nogil:
    """State row 0 is where the walk stands, and row 1 the best state as the walk left it."""
    cdef index _cycle, size = run.model.topology.parameter_count
    cdef uint64_t stream = open_stream(run.seed, run.progress.iterations)
    cdef real* current = state_row(run, 0)
    cdef real* proposal = searcher.candidates
    cdef Member* costs = <Member*>run.ranking
    cdef double cost, heat = 1
    cdef double cooling = pow(run.search.cooling, 1.0 / max(1, run.search.cycles - 1))
    cdef Errors errors
    if not run.primed:
        if not same(state_row(run, 1), run.model.parameters, size):
            copy(current, run.model.parameters, size)
        costs[0].cost = try_parameters(run, current, workspace, &errors)
        costs[1].cost = try_parameters(run, run.model.parameters, workspace, &errors)
        prime(run, run.model.parameters, errors)
    for _cycle in range(run.search.cycles):
        if cancelled(workspace.crew):
            break
        add_uniform(proposal, current, size, 0.5 * heat, &stream)
        cost = try_parameters(run, proposal, workspace, &errors)
        if cost < costs[0].cost or (
            run.search.metropolis
            and cost < costs[0].cost * (1 - 0.02 * heat * log(1 - next_fraction(&stream)))
        ):
            copy(current, proposal, size)
            costs[0].cost = cost
        if cost < costs[1].cost:
            adopt(run, proposal, errors)
            costs[1].cost = cost
        heat *= cooling
    copy(state_row(run, 1), run.model.parameters, size)
    return run.errors
