# What follows every iteration, whoever ran it: the counters, the history and the stop rules.
#
# Iterations run in slices. A slice starts from a snapshot, and goes back to it if it is interrupted
# or ends unsound. After an unsound slice the run turns `careful` and replays in slices of one
# iteration, so it stops on its last finite one and pays for no check until then.

cdef enum:
    THINNED_AT_ONCE = 256

cdef double LARGEST_MEAN_SQUARE = 1e38 if REAL_BYTES == 4 else 1e40
cdef double MODEST_PARAMETER = 1e4
cdef int64_t FOREVER = 1LL << 61


cdef struct Snapshot:
    Progress progress
    real* arrays  # the parameters, the best ones and the method's state


cdef void begin_call(
    Run* run, int64_t iterations, double tolerance, double target_error
) noexcept nogil:
    cdef int64_t done = run.progress.iterations
    run.goals = Goals(done + 1, done + min(iterations, FOREVER), tolerance, target_error, 0, NULL)
    run.history, run.progress.recorded = History(NULL, 0, 1), 0
    run.stop, run.careful = RUNNING if iterations else MAX_ITERATIONS, False


cdef inline index snapshot_size(const Run* run) noexcept nogil:
    return (changing_rows(run) + 2) * parameter_stride(run.model.topology)


cdef void keep_every_other(real* points, index kept) noexcept nogil:
    """By way of a buffer, since the compiler cannot vectorise a copy that overlaps."""
    cdef real[THINNED_AT_ONCE] buffer
    cdef index i, count, start = 0
    while start < kept:
        count = min(<index>THINNED_AT_ONCE, kept - start)
        for i in range(count):
            buffer[i] = points[2 * (start + i)]
        copy(points + start, buffer, count)
        start += count


cdef void thin_history(Run* run) noexcept nogil:
    cdef History* history = &run.history
    cdef index row
    for row in range(3 if run.goals.validation else 1):
        keep_every_other(history.points + row * history.capacity, history.capacity // 2)
    run.progress.recorded, history.stride = history.capacity // 2, 2 * history.stride


cdef inline bint history_full(const Run* run) noexcept nogil:
    return run.history.points and run.progress.recorded == run.history.capacity


cdef void open_slice(Run* run, Snapshot* snapshot) noexcept nogil:
    cdef index stride = parameter_stride(run.model.topology)
    # Thinning cannot be undone, so it happens only here.
    if history_full(run):
        thin_history(run)
    snapshot.progress = run.progress
    copy(snapshot.arrays, run.model.parameters, stride)
    if run.goals.validation:
        copy(snapshot.arrays + stride, run.best, stride)
    copy(snapshot.arrays + 2 * stride, run.state, changing_rows(run) * stride)
    run.primed = still_primed(run)


cdef void roll_back(Run* run, const Snapshot* snapshot) noexcept nogil:
    cdef index stride = parameter_stride(run.model.topology)
    run.progress, run.primed, run.stop = snapshot.progress, False, RUNNING
    copy(run.model.parameters, snapshot.arrays, stride)
    if run.goals.validation:
        copy(run.best, snapshot.arrays + stride, stride)
    copy(run.state, snapshot.arrays + 2 * stride, changing_rows(run) * stride)


cdef bint sound(const Run* run, Workspace* workspace) noexcept nogil:
    cdef index v, vectors = vectors_for(run.model.topology.parameter_count)
    cdef vector value, largest = zero(), poison = zero()
    for v in range(vectors):
        value = load(run.model.parameters + v * LANES)
        largest, poison = maximum(largest, absolute(value)), poisoned(poison, value)
    if run.stop == DIVERGED or total_of(poison) != 0:
        return False
    # An overflow in Adam's moments would freeze a weight in silence.
    if run.method == ADAM and not all_finite(state_row(run, 1), 1, vectors):
        return False
    # No pass has seen the last update yet. Only huge weights make it worth one.
    return (
        first_lane(largest_lane(largest)) < MODEST_PARAMETER
        or mean_square(run.model, current_errors(run, workspace)) <= LARGEST_MEAN_SQUARE
    )


cdef void close_slice(Run* run, const Snapshot* snapshot, Workspace* workspace) noexcept nogil:
    cdef bint keeps = not cancelled(workspace.crew) and sound(run, workspace)
    if cancelled(workspace.crew):
        roll_back(run, snapshot)
    elif not keeps:
        roll_back(run, snapshot)
        run.stop = DIVERGED if run.careful else RUNNING
        run.careful = True


cdef inline bint slice_over(const Run* run) noexcept nogil:
    return run.stop != RUNNING or run.careful or history_full(run)


cdef inline Stop goal_met(const Run* run, Errors errors) noexcept nogil:
    if errors.worst * run.model.error_unit < run.goals.tolerance:
        return TOLERANCE
    cdef double target = run.goals.target_error
    if target >= 0 and root_mean_square(run.model, errors) <= target:
        return TARGET_ERROR
    return RUNNING


cdef inline bint needs_parameters(const Run* run, Errors seen) noexcept nogil:
    """Whether `conclude` will evaluate the network, so that packed weights must be unpacked."""
    return run.goals.validation or goal_met(run, seen) != RUNNING


cdef inline int64_t next_recorded_iteration(const Run* run) noexcept nogil:
    return run.goals.first_iteration + run.progress.recorded * run.history.stride


cdef inline void record(Run* run, double mean_square) noexcept nogil:
    cdef real* point = run.history.points + run.progress.recorded
    point[0] = mean_square
    if run.goals.validation:
        point[run.history.capacity] = run.progress.validation_square
        point[2 * run.history.capacity] = run.progress.validation_loss
    run.progress.recorded += 1


cdef void validate(Run* run, Workspace* workspace) noexcept nogil:
    cdef Progress* progress = &run.progress
    cdef Sweep sweep = sweep_over(run.model, run.goals.validation, run.loss)
    sweep.wants_loss = True
    cdef Errors errors = run_sweep(&sweep, workspace)
    progress.validation_square = mean_square(run.model, errors)
    # Rounded as the history stores it, so that the best iteration is the history's lowest point.
    progress.validation_loss = <real>errors.loss
    progress.waited += 1
    if progress.validation_loss < progress.best_loss:
        progress.best_loss, progress.best_iteration = progress.validation_loss, progress.iterations
        progress.waited = 0
        copy(run.best, run.model.parameters, run.model.topology.parameter_count)


cdef void conclude(Run* run, Errors seen, Workspace* workspace) noexcept nogil:
    """Count an iteration whose passes saw these errors, and decide whether the run stops."""
    cdef Progress* progress = &run.progress
    cdef Errors fresh
    progress.latest, progress.latest_loss = mean_square(run.model, seen), seen.loss
    if not progress.latest <= LARGEST_MEAN_SQUARE:
        run.stop = DIVERGED
        return
    progress.iterations += 1
    if run.goals.validation:
        validate(run, workspace)
    if run.history.points and progress.iterations == next_recorded_iteration(run):
        record(run, progress.latest)
    if goal_met(run, seen) != RUNNING:
        # The network as it now stands has to meet a goal that the passes met too.
        fresh = current_errors(run, workspace)
        fresh.worst, fresh.squared = max(fresh.worst, seen.worst), max(fresh.squared, seen.squared)
        run.stop = goal_met(run, fresh)
    if run.stop == RUNNING and 0 < run.goals.patience <= progress.waited:
        run.stop = PATIENCE
    if run.stop == RUNNING and progress.iterations >= run.goals.last_iteration:
        run.stop = MAX_ITERATIONS
