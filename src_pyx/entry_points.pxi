# The kernels' side of bpcore.capi. These run on the caller's thread, and never take the GIL.

cdef inline const Model* newest(const void* opened) noexcept nogil:
    cdef const Model* model = <const Model*>opened
    while model.successor:
        model = model.successor
    return model


cdef inline Crew lone_crew() noexcept nogil:
    cdef Crew crew
    memset(&crew, 0, sizeof(Crew))
    crew.threads = 1
    return crew


cdef inline Table dense_table(
    const Tables* tables, const void* cells, index columns, Scaling scaling
) noexcept nogil:
    cdef index size = 8 if tables.doubles else 4
    return table_over(
        <const char*>cells, tables.patterns, columns, columns * size, size, tables.doubles, scaling
    )


cdef inline Data data_of(const Model* model, const Tables* tables) noexcept nogil:
    cdef const Topology* topology = model.topology
    cdef Data data
    data.inputs = dense_table(tables, tables.inputs, topology.layers[0].units, model.inputs)
    if tables.targets:
        data.targets = dense_table(tables, tables.targets, topology.output.units, model.targets)
    data.weights.cells, data.rows, data.count = NULL, NULL, tables.patterns
    return data


cdef Status checked_sweep(Sweep* sweep, Errors* errors) noexcept nogil:
    cdef Crew crew = lone_crew()
    if not sweep_alone(sweep, &crew, errors):
        return NO_MEMORY
    return NOT_FINITE if sweep.met_bad_input else OK


cdef Status enter_predict(const void* opened, const Tables* tables) noexcept nogil:
    cdef const Model* model = newest(opened)
    cdef Data data = data_of(model, tables)
    if suits_row(model, data.count):
        return predict_row(model, &data.inputs, tables.result, tables.doubles)
    cdef Sweep sweep = prediction_sweep(model, &data, tables.result, tables.doubles)
    cdef Errors unused
    return checked_sweep(&sweep, &unused)


cdef Status enter_gradient(const void* opened, const Tables* tables, double* loss) noexcept nogil:
    cdef const Model* model = newest(opened)
    cdef Data data = data_of(model, tables)
    cdef Sweep sweep = sweep_over(
        model, &data, CROSS_ENTROPY if model.topology.output.activation == SOFTMAX else SQUARED
    )
    cdef Arena arena = Arena(NULL, False)
    cdef Errors errors
    cdef Status status = NO_MEMORY
    cdef index i
    sweep.gradient = take_zeros(&arena, parameter_stride(model.topology))
    sweep.wants_loss = sweep.checks_inputs = True
    if not arena.exhausted:
        status = checked_sweep(&sweep, &errors)
    if status == OK and not errors.loss < INFINITY:
        status = NOT_FINITE
    if status == OK:
        loss[0] = errors.loss
        for i in range(model.topology.parameter_count):
            if tables.doubles:
                (<double*>tables.result)[i] = -sweep.gradient[i]
            else:
                (<float*>tables.result)[i] = -sweep.gradient[i]
    release(&arena)
    return status


cdef Status enter_train(
    void* opened, int64_t iterations, double tolerance, double target_error, int64_t* done
) noexcept nogil:
    cdef Run* run = <Run*>opened
    cdef Crew crew = lone_crew()
    cdef int64_t before = run.progress.iterations
    cdef bint has_memory = True
    begin_call(run, iterations, tolerance, target_error)
    while has_memory and run.stop == RUNNING:
        # In slices all the same: they bound what a divergence has to replay.
        has_memory = drive(run, &crew, run.goals.last_iteration - run.progress.iterations, 0.05)
    if done:
        done[0] = run.progress.iterations - before
    if not has_memory:
        return NO_MEMORY
    if run.stop == DIVERGED:
        return STATUS_DIVERGED
    return OK if run.stop == MAX_ITERATIONS else CONVERGED


cdef Status enter_error(void* opened, double* rms) noexcept nogil:
    cdef const Run* run = <const Run*>opened
    cdef Sweep sweep = sweep_over(run.model, run.data, run.loss)
    cdef Errors errors = run.errors
    cdef Status status = OK if still_primed(run) else checked_sweep(&sweep, &errors)
    rms[0] = root_mean_square(run.model, errors)
    return status


cdef EntryPoints ENTRY_POINTS = EntryPoints(enter_predict, enter_gradient, enter_train, enter_error)


def model_entry(NativeModel native not None):
    """Return the addresses of the entry points and of a model."""
    return <size_t>&ENTRY_POINTS, <size_t>&native.model


def run_entry(NativeRun native not None):
    """Return the addresses of the entry points and of a run, or None if it steps in Python."""
    return None if native.run.method == EXTERNAL else (<size_t>&ENTRY_POINTS, <size_t>&native.run)
