# The whole state of a trainer, as one struct. Python wraps it and owns its arrays.

cdef enum Stop:
    RUNNING
    TOLERANCE
    TARGET_ERROR
    MAX_ITERATIONS
    PATIENCE
    DIVERGED
    MAX_SECONDS
    CALLBACK
    STALLED

STOP_REASONS = (
    None, "tolerance", "target_error", "max_iterations", "patience", "diverged", "max_seconds",
    "callback", "stalled",
)


cdef struct Schedule:
    index batch_size  # patterns in one update, or 0 for all of them
    bint online
    bint immediate
    bint nesterov
    bint averages
    bint shuffles


cdef struct Search:
    index mothers
    double mutation_rate
    double mutation_scale
    index cycles
    double cooling  # the last temperature over the first
    bint metropolis


cdef struct Goals:
    int64_t first_iteration  # of this call
    int64_t last_iteration
    double tolerance  # negative for none
    double target_error
    int64_t patience  # 0 for none
    const Data* validation  # or NULL


cdef struct Progress:
    # The numbers that an iteration changes, which a snapshot therefore holds.
    int64_t iterations
    double first_mass
    double second_mass
    double best_loss
    int64_t best_iteration
    int64_t waited
    index recorded
    double latest  # the mean square error that the last iteration saw
    double latest_loss
    double validation_square
    double validation_loss


cdef struct History:
    # Point i is iteration first_iteration + i * stride. The rows are the mean square error, and
    # with validation its mean square error and its loss.
    real* points
    index capacity
    int64_t stride


cdef struct Run:
    Progress progress
    Goals goals
    History history
    Stop stop
    bint careful  # replaying a stretch that diverged, one iteration at a time
    const Model* model
    const Data* data
    bint has_huge_inputs
    Loss loss
    bint tracks_loss  # even cross-entropy's, which costs a logarithm. Not for online updates
    Method method
    Constants constants
    Schedule schedule
    Search search
    uint64_t seed
    # Arrays laid out like the parameters.
    real* best  # by validation loss
    real* state  # the method's own, in `state_rows` rows
    index state_rows
    # What is known of the parameters `checked`, so that a pass need not be repeated.
    bint primed
    real* checked
    real* slopes
    Errors errors
    void* ranking  # a population's order
    Pace pace
    double seconds  # spent on vector lanes


cdef inline real* state_row(const Run* run, index row) noexcept nogil:
    return run.state + row * parameter_stride(run.model.topology)


cdef inline index group_size(const Run* run) noexcept nogil:
    """The patterns in one update."""
    if 0 < run.schedule.batch_size < run.data.count:
        return run.schedule.batch_size
    return run.data.count


cdef inline bint follows_slopes(const Run* run) noexcept nogil:
    return run.method <= QUICKPROP


cdef inline bint full_batch(const Run* run) noexcept nogil:
    return not run.schedule.online and group_size(run) == run.data.count


cdef inline bint shuffles(const Run* run) noexcept nogil:
    return run.schedule.shuffles and not full_batch(run)


cdef inline Move online_move(const Run* run) noexcept nogil:
    # Only FULL does without the products of two patterns, which huge inputs would overflow.
    if run.constants.l2 or run.has_huge_inputs or run.constants.momentum and run.schedule.nesterov:
        return FULL
    return MOMENTUM if run.constants.momentum else PLAIN


cdef inline index changing_rows(const Run* run) noexcept nogil:
    """The rows of state that an iteration can change."""
    return 0 if run.schedule.online and online_move(run) == PLAIN else run.state_rows


cdef inline void prime(Run* run, const real* parameters, Errors errors) noexcept nogil:
    copy(run.checked, parameters, run.model.topology.parameter_count)
    run.errors, run.primed = errors, True


cdef inline bint still_primed(const Run* run) noexcept nogil:
    """Users may edit the parameters at any time, so what is known is checked against them."""
    return run.primed and same(
        run.checked, run.model.parameters, run.model.topology.parameter_count
    )


cdef Errors current_errors(const Run* run, Workspace* workspace) noexcept nogil:
    cdef Sweep sweep = sweep_over(run.model, run.data, run.loss)
    return run.errors if still_primed(run) else run_sweep(&sweep, workspace)


cdef void splat_rates(Rates* rates, const Run* run) noexcept nogil:
    cdef index field
    for field in range(<index>CONSTANT_COUNT):
        (<vector*>rates)[field] = splat((<const double*>&run.constants)[field])
    rates.first_mass = splat(run.progress.first_mass)
    rates.second_mass = splat(run.progress.second_mass)


cdef inline void shuffle_rows(
    const Data* data, uint32_t* orders, uint64_t* streams, index count, Crew* crew, index thread
) noexcept nogil:
    """Shuffle once for each stream. The orders are unusable if the crew has been cancelled."""
    cdef index end, start = 0, unpolled = 0
    while start < data.count:
        end = min(start + 4096, data.count)
        shuffle_in(orders, data.rows, start, end, streams, count)
        if interrupted(crew, thread, &unpolled, 100 * count * (end - start)):
            break
        start = end


cdef const uint32_t* visiting_order(const Run* run, uint32_t* order, Crew* crew) noexcept nogil:
    """The rows that the next iteration visits."""
    if not shuffles(run):
        return run.data.rows
    cdef uint64_t stream = open_stream(run.seed, run.progress.iterations)
    shuffle_rows(run.data, order, &stream, 1, crew, 0)
    return order
