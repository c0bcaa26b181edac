# What Python sees of a network and its patterns. The Python layer has checked the arguments.

cdef Scaling scaling_of(const double[:, ::1] table) noexcept:
    if table is None:
        return unscaled()
    return Scaling(&table[0, 0], &table[1, 0], &table[2, 0])


def scaling_table(scaling):
    if scaling is None:
        return None
    means, scales = scaling
    table = numpy.zeros((3, len(means) + MAX_LANES))
    table[:, :len(means)] = means, scales, 1 / scales
    return table


cdef bint sweep_alone(Sweep* sweep, Crew* crew, Errors* errors) noexcept nogil:
    """A sweep with scratch of its own. Returns False if there was no memory for that."""
    cdef Workspace workspace
    open_workspace(&workspace, sweep.model.topology, crew, sweep.count if sweep.gradient else 0)
    if suits_funnel(sweep):
        take_funnel(&workspace.arena, &workspace.funnel, sweep.model.topology)
    if not workspace.arena.exhausted:
        enter_kernels(crew)
        errors[0] = run_sweep(sweep, &workspace)
        leave_kernels(crew)
    release(&workspace.arena)
    return not workspace.arena.exhausted


cdef int sweep_from_python(Sweep* sweep, Team team, index threads, Errors* errors) except -1:
    cdef const Topology* topology = sweep.model.topology
    cdef bint done
    team.muster(threads, useful_threads(topology, sweep.count),
                (3.0 if sweep.gradient else 1.0) * sweep.count * pattern_work(topology))
    with nogil:
        done = sweep_alone(sweep, &team.crew, errors)
    return team.dismiss(not done)


cdef void negate(real* values, index count) noexcept nogil:
    cdef index v
    for v in range(vectors_for(count)):
        store(values + v * LANES, subtract(zero(), load(values + v * LANES)))


@cython.final
cdef class NativeModel:
    """A topology with its parameters and its scaling, each a (means, scales) pair or None."""

    cdef Model model
    cdef Layout layout
    cdef NativeModel successor
    cdef real[::1] parameters
    cdef object scaling_tables
    cdef real[::1] error_scales
    cdef bint predicts_doubles
    cdef bint predicts_flat

    def __cinit__(self, Layout layout not None, real[::1] parameters not None, inputs, targets,
                  bint predicts_doubles, bint predicts_flat):
        if parameters.shape[0] != layout.stride:
            raise ValueError("the parameters do not fit the layout")
        self.layout, self.parameters = layout, parameters
        self.predicts_doubles, self.predicts_flat = predicts_doubles, predicts_flat
        self.scaling_tables = scaling_table(inputs), scaling_table(targets)
        self.model = Model(
            &layout.topology, &parameters[0], scaling_of(self.scaling_tables[0]),
            scaling_of(self.scaling_tables[1]), NULL, 1, NULL,
        )
        if targets is not None:
            self.model.error_unit = targets[1].max()
        if targets is not None and len(targets[1]) > 1:
            self.error_scales = (self.scaling_tables[1][1] / self.model.error_unit).astype(DTYPE)
            self.model.error_scales = &self.error_scales[0]

    def hand_over_to(self, NativeModel successor not None):
        """Send open capi handles on to a model that has the same parameters and a new scaling."""
        if successor.model.parameters == self.model.parameters:
            self.successor, self.model.successor = successor, &successor.model

    cdef cnp.ndarray empty_predictions(self, index rows, bint one_row):
        cdef cnp.npy_intp[2] shape = [rows, self.model.topology.output.units]
        return cnp.PyArray_EMPTY(
            1 if one_row or self.predicts_flat else 2, &shape[1] if one_row else &shape[0],
            cnp.NPY_FLOAT64 if self.predicts_doubles else cnp.NPY_FLOAT32, False,
        )

    def predict(self, inputs):
        """Return None for anything but a readable array of finite values with the right width."""
        if not readable(inputs) or not 1 <= cnp.PyArray_NDIM(<cnp.ndarray>inputs) <= 2:
            return None
        cdef Data data
        data.inputs = table_of(<cnp.ndarray>inputs, self.model.inputs)
        data.rows, data.count = NULL, data.inputs.rows
        if data.inputs.columns != self.model.topology.layers[0].units or data.count == 0:
            return None
        cdef cnp.ndarray outputs = self.empty_predictions(
            data.count, cnp.PyArray_NDIM(<cnp.ndarray>inputs) == 1
        )
        cdef void* predictions = cnp.PyArray_DATA(outputs)
        cdef bint doubles = self.predicts_doubles
        cdef Status status
        if suits_row(&self.model, data.count):
            status = predict_row(&self.model, &data.inputs, predictions, doubles)
            if status == NO_MEMORY:
                raise MemoryError
            return outputs if status == OK else None
        cdef Sweep sweep = prediction_sweep(&self.model, &data, predictions, doubles)
        cdef Errors unused
        sweep_from_python(&sweep, Team(), 0, &unused)
        return None if sweep.met_bad_input else outputs

    def measure(self, Patterns patterns not None, loss, bint wants_accuracy, bint wants_gradient):
        """Return (loss, rms, max_error, accuracy, gradient), or None if an input is not finite."""
        cdef Sweep sweep = sweep_over(&self.model, &patterns.data, LOSSES[loss])
        cdef Errors errors
        cdef real[::1] slopes
        gradient = None
        if wants_gradient:
            slopes = gradient = aligned_zeros(self.layout.stride)
            sweep.gradient = &slopes[0]
        sweep.wants_loss, sweep.wants_accuracy, sweep.checks_inputs = True, wants_accuracy, True
        sweep_from_python(&sweep, Team(), 0, &errors)
        if sweep.met_bad_input:
            return None
        if wants_gradient:
            negate(sweep.gradient, self.model.topology.parameter_count)
            gradient = gradient[:self.model.topology.parameter_count]
        return (
            errors.loss, root_mean_square(&self.model, errors),
            errors.worst * self.model.error_unit if errors.squared >= 0 else errors.squared,
            errors.correct / errors.weight if wants_accuracy else None, gradient,
        )

    def input_jacobian(self, Patterns patterns not None):
        """Return an array (patterns, outputs, inputs), or None if an input is not finite."""
        cdef const Topology* topology = self.model.topology
        result = numpy.empty(
            (patterns.data.count, topology.output.units, topology.layers[0].units), DTYPE
        )
        cdef real[:, :, ::1] view = result
        cdef JacobianJob job = JacobianJob(
            &self.model, &patterns.data, &view[0, 0, 0], NULL, 1, False
        )
        run_jacobian(&job)
        return None if job.met_bad_input else result


@cython.final
cdef class Patterns:
    """Borrowed two-dimensional arrays, as a model sees them. One target column may hold labels."""

    cdef Data data
    cdef object arrays

    def __cinit__(self, NativeModel model, inputs, targets, weights, rows):
        for array in (inputs, targets, weights):
            if array is not None and not (
                readable(array) and array.ndim == 2 and len(array) == len(inputs)
            ):
                raise ValueError("the patterns' arrays have changed shape or type: call set_data")
        cdef const Topology* topology = NULL
        if model is not None:
            topology = model.model.topology
        if topology and not (
            inputs.shape[1] == topology.layers[0].units
            and (targets is None or targets.shape[1] in (1, topology.output.units))
        ):
            raise ValueError("the patterns' arrays have changed shape or type: call set_data")
        self.arrays = model, inputs, targets, weights, rows
        self.data.inputs = table_of(inputs, unscaled() if model is None else model.model.inputs)
        self.data.count = self.data.inputs.rows
        if targets is not None:
            self.data.targets = table_of(targets, model.model.targets)
            if self.data.targets.columns != model.model.topology.output.units:
                self.data.targets.classes = model.model.topology.output.units
        if weights is not None:
            self.data.weights = table_of(weights, unscaled())
        if rows is not None:
            self.data.rows, self.data.count = <const uint32_t*>cnp.PyArray_DATA(rows), len(rows)


def apply_elementary(name, const real[::1] values):
    """Apply "exp", "log1p" or an activation as the kernels do, to measure its accuracy."""
    result = numpy.empty(values.shape[0], DTYPE)
    cdef real[::1] view = result
    cdef Activation kind = ACTIVATIONS.get(name, LINEAR)
    cdef bint is_exp = name == "exp", is_log = name == "log1p"
    cdef index v, left
    cdef vector x
    for v in range(vectors_for(values.shape[0])):
        left = values.shape[0] - v * LANES
        x = load_first(&values[v * LANES], left)
        x = exponential(x) if is_exp else log_one_plus(x) if is_log else activate(kind, x)
        store_first(&view[v * LANES], x, left)
    return result
