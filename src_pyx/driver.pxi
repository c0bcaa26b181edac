# The loop that runs one trainer's iterations.

cdef struct Session:
    # The scratch of one native call.
    Workspace workspace
    Snapshot snapshot
    Data staged
    uint32_t* order
    Plan plan
    Batcher batcher
    Searcher searcher


cdef inline index gradient_patterns(const Run* run) noexcept nogil:
    return group_size(run) if follows_slopes(run) and not run.schedule.online else 0


cdef inline double passes_in_iteration(const Run* run) noexcept nogil:
    return 1 + 2 * run.search.mothers + run.search.cycles


cdef double iteration_work(const Run* run) noexcept nogil:
    cdef double passes = 3 if follows_slopes(run) else passes_in_iteration(run)
    return passes * (run.data.count + BLOCK) * pattern_work(run.model.topology)


cdef void stage_patterns(Session* session, const Run* run) noexcept nogil:
    cdef Workspace* workspace = &session.workspace
    if full_batch(run) and not workspace.front.weights:
        session.staged = stage_blocks(run.data, workspace.blocks, &workspace.arena)
    else:
        session.staged = stage_rows(run.data, &workspace.arena)
    workspace.patterns = &session.staged


cdef void open_session(Session* session, const Run* run, Crew* crew) noexcept nogil:
    cdef Arena* arena = &session.workspace.arena
    open_workspace(&session.workspace, run.model.topology, crew, gradient_patterns(run))
    take_funnel(arena, &session.workspace.funnel, run.model.topology)
    session.snapshot.arrays = take(arena, snapshot_size(run))
    session.order, session.batcher.copies, session.workspace.patterns = NULL, NULL, run.data
    if shuffles(run):
        session.order = <uint32_t*>take_bytes(arena, run.data.count * sizeof(uint32_t))
    if run.schedule.online:
        make_plan(&session.plan, run, online_move(run), arena)
    elif run.method == GENETIC or run.method == ANNEALING:
        take_searcher(arena, &session.searcher, run)
    elif not full_batch(run):
        take_batcher(&session.batcher, run, &session.workspace)


cdef void exchange_copies(Session* session, const Run* run, bint packs) noexcept nogil:
    """Some loops train their own layout of the parameters and the state."""
    if run.schedule.online:
        exchange_state(&session.plan, run, packs)
    elif session.batcher.copies:
        exchange_batcher(&session.batcher, run, run.state_rows, packs)


cdef void unpack_parameters(Session* session, const Run* run) noexcept nogil:
    if run.schedule.online:
        exchange(&session.plan, run.model.topology, run.model.parameters, 0, False)
    elif session.batcher.copies:
        exchange_batcher(&session.batcher, run, 0, False)


cdef Errors iterate(Run* run, Session* session) noexcept nogil:
    cdef Workspace* workspace = &session.workspace
    cdef const uint32_t* order
    if run.method == GENETIC:
        return next_generation(run, &session.searcher, workspace)
    if run.method == ANNEALING:
        return anneal(run, &session.searcher, workspace)
    if run.method == EXTERNAL:
        # Python has chosen the step: it is the point that it tried last.
        copy(run.model.parameters, run.checked, run.model.topology.parameter_count)
        run.primed = True
        return run.errors
    if full_batch(run):
        return batch_pass(&session.batcher.updates, run, workspace)
    order = visiting_order(run, session.order, workspace.crew)
    if run.schedule.online and session.plan.shallow:
        return shallow_pass(&session.plan, run, order, workspace)
    if run.schedule.online:
        return online_pass(&session.plan, run, workspace.patterns, order, workspace)
    return minibatch_pass(&session.batcher, run, order, workspace)


cdef bint run_slice(Run* run, Session* session, int64_t last, double deadline) noexcept nogil:
    """Returns whether the deadline has passed."""
    cdef Workspace* workspace = &session.workspace
    cdef double unclocked = 0, work = iteration_work(run)
    cdef bint late = False
    cdef Errors seen
    open_slice(run, &session.snapshot)
    if follows_slopes(run) and not run.schedule.online:
        prepare_updates(&session.batcher.updates, run, workspace.crew)
    exchange_copies(session, run, True)
    while not late:
        seen = iterate(run, session)
        if cancelled(workspace.crew):
            break
        if needs_parameters(run, seen):
            unpack_parameters(session, run)
        conclude(run, seen, workspace)
        if slice_over(run) or run.progress.iterations >= last:
            break
        unclocked += work
        if unclocked >= WORK_BETWEEN_CLOCKS or run.goals.validation:
            unclocked, late = 0, perf_counter() >= deadline
    exchange_copies(session, run, False)
    close_slice(run, &session.snapshot, workspace)
    return late


cdef bint drive(Run* run, Crew* crew, int64_t iterations, double seconds) noexcept nogil:
    """Run until a stop rule, `iterations` more, or the first iteration to end after `seconds`.

    Where a call ends never changes a result. Returns False if there was no memory for scratch.
    """
    cdef Session session
    cdef int64_t last = run.progress.iterations + iterations
    cdef double deadline = perf_counter() + seconds if iterations > 1 else INFINITY
    cdef bint late = False
    open_session(&session, run, crew)
    if not session.workspace.arena.exhausted:
        enter_kernels(crew)
        if iterations >= STAGED_PASSES / passes_in_iteration(run):
            stage_patterns(&session, run)
        while run.stop == RUNNING and run.progress.iterations < last and not late:
            late = run_slice(run, &session, last, deadline) or cancelled(crew)
        leave_kernels(crew)
    release(&session.workspace.arena)
    return not session.workspace.arena.exhausted
