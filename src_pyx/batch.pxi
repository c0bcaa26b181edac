# The update for a group of patterns, and full-batch iterations.

cdef enum:
    PARAMETERS_TO_SPLIT = 1 << 14


cdef struct UpdateJob:
    Rates rates
    Update update
    const Topology* topology
    bint penalises
    index tasks


cdef void penalise(const UpdateJob* job, index start, index end) noexcept nogil:
    """Add the l2 penalty to the slopes from `start` to `end`. Biases are exempt."""
    cdef const Layer* layer
    cdef index number, at, stop
    for number in range(1, job.topology.layer_count):
        layer = &job.topology.layers[number]
        at, stop = max(start, layer_start(job.topology, layer)), min(end, layer.biases)
        while at < stop:
            store_first(job.update.slopes + at, penalised(
                &job.rates, load_first(job.update.weights + at, stop - at),
                load_first(job.update.slopes + at, stop - at),
            ), stop - at)
            at += LANES


cdef void update_part(void* context, index task, index _thread) noexcept nogil:
    cdef const UpdateJob* job = <const UpdateJob*>context
    cdef index start = 0, end = job.topology.parameter_count
    if job.tasks > 1:
        start = share_start(end, task, job.tasks, MAX_LANES)
        end = share_start(end, task + 1, job.tasks, MAX_LANES)
    if job.penalises:
        penalise(job, start, end)
    apply_rule(&job.update, &job.rates, start, vectors_for(end - start), LANES)


cdef void prepare_updates(UpdateJob* job, const Run* run, Crew* crew) noexcept nogil:
    splat_rates(&job.rates, run)
    job.update = Update(run.method, run.schedule.nesterov, run.model.parameters, run.slopes,
                        state_row(run, 0), state_row(run, 1))
    job.topology, job.penalises = run.model.topology, run.constants.l2 != 0
    job.tasks = crew.helpers + 1 if job.topology.parameter_count >= PARAMETERS_TO_SPLIT else 1
    follow_pace(&run.pace, crew)


cdef inline void update(UpdateJob* job, Run* run, Crew* crew, double weight) noexcept nogil:
    begin_update(&job.rates, run.method, run.schedule.averages, splat(weight))
    share(crew, update_part, job, job.tasks)
    run.progress.first_mass = first_lane(job.rates.first_mass)
    run.progress.second_mass = first_lane(job.rates.second_mass)


cdef void find_slopes(Run* run, Workspace* workspace) noexcept nogil:
    cdef Sweep sweep = sweep_over(run.model, workspace.patterns, run.loss)
    sweep.gradient, sweep.wants_loss = run.slopes, run.tracks_loss
    prime(run, run.model.parameters, run_sweep(&sweep, workspace))


cdef Errors batch_pass(UpdateJob* job, Run* run, Workspace* workspace) noexcept nogil:
    """The pass comes last, for this iteration's true error and the next one's slopes."""
    if not run.primed:
        find_slopes(run, workspace)
    update(job, run, workspace.crew, run.errors.weight)
    find_slopes(run, workspace)
    clock_update(&run.pace, workspace.crew, run.data.count)
    return run.errors
