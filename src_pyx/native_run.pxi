# What Python sees of a trainer. The Python layer has checked the arguments and holds the lock.

cdef enum:
    HISTORY_POINTS = 10000


@cython.final
cdef class NativeRun:
    """Owns a Run and its arrays."""

    cdef Run run
    cdef NativeModel model
    cdef Patterns patterns
    cdef Patterns validation
    cdef real[::1] arrays
    cdef real[:, ::1] history
    cdef object memory
    cdef object points
    cdef readonly Claim claim
    cdef public index threads
    cdef public Team team  # if not None, every call uses it
    # The state of a method that steps in Python. It changes together with the parameters.
    cdef public object memo

    def __cinit__(self, NativeModel model not None, method, loss, index state_rows, uint64_t seed,
                  dict settings):
        cdef Run* run = &self.run
        cdef index stride = model.layout.stride
        self.model, self.claim = model, Claim()
        self.arrays = self.memory = aligned_zeros((state_rows + 3) * stride)
        run.model, run.method, run.loss = &model.model, METHODS[method], LOSSES[loss]
        run.best, run.checked = &self.arrays[0], &self.arrays[stride]
        run.slopes, run.state = &self.arrays[2 * stride], run.best + 3 * stride
        run.state_rows, run.seed = state_rows, seed
        run.progress.best_loss, run.progress.latest = INFINITY, NAN
        run.ranking = calloc(state_rows + 1, sizeof(Member))
        if not run.ranking:
            raise MemoryError
        get = settings.get
        run.constants = Constants(
            get("rate", 0), get("l2", 0), get("momentum", 0), get("first_gain", 0),
            get("second_gain", 0), get("epsilon", 0), get("growth", 0), get("shrinkage", 0),
            get("smallest_step", 0), get("largest_step", 0),
        )
        run.schedule = Schedule(
            get("batch_size", 0), get("online"), get("immediate"), get("nesterov"),
            get("averages"), get("shuffles"),
        )
        run.search = Search(
            get("mothers", 0), get("mutation_rate", 0), get("mutation_scale", 0), get("cycles", 0),
            get("cooling", 0), get("metropolis"),
        )

    def __dealloc__(self):
        free(self.run.ranking)

    def set_patterns(self, Patterns patterns not None, double largest_input=0):
        """Online updates need to know the size of the largest input, after scaling."""
        self.patterns, self.run.data, self.run.primed = patterns, &patterns.data, False
        self.run.has_huge_inputs = largest_input > (1e15 if REAL_BYTES == 4 else 1e150)

    cdef Team team_for_call(self):
        return Team() if self.team is None else self.team

    cdef rows(self, index first, index count):
        cdef index stride = self.model.layout.stride
        view = self.memory[first * stride:(first + count) * stride].reshape(count, stride)
        return view[:, :self.run.model.topology.parameter_count]

    @property
    def state(self):
        """The method's arrays, one in each row. Call set_patterns after writing to them."""
        return self.rows(3, self.run.state_rows)

    @property
    def best(self):
        return self.rows(0, 1)[0]

    @property
    def progress(self):
        return self.run.progress

    @progress.setter
    def progress(self, Progress progress):
        progress.recorded = 0
        self.run.progress = progress

    @property
    def iterations(self):
        return self.run.progress.iterations

    @property
    def latest_error(self):
        return sqrt(self.run.progress.latest) * self.run.model.error_unit

    @property
    def latest_loss(self):
        """The summed loss that the last iteration's passes saw, if `tracks_loss` is set."""
        return self.run.progress.latest_loss

    @property
    def tracks_loss(self):
        return self.run.tracks_loss

    @tracks_loss.setter
    def tracks_loss(self, bint tracks):
        if tracks and self.run.schedule.online and self.run.loss == CROSS_ENTROPY:
            raise ValueError("online updates do not work out the cross-entropy")
        self.run.primed &= tracks == self.run.tracks_loss
        self.run.tracks_loss = tracks

    @property
    def seconds(self):
        return self.run.seconds

    @property
    def rate(self):
        return self.run.constants.rate

    @rate.setter
    def rate(self, double rate):
        self.run.constants.rate = rate

    @property
    def stop_reason(self):
        return STOP_REASONS[<int>self.run.stop]

    @stop_reason.setter
    def stop_reason(self, reason):
        self.run.stop = <Stop><int>STOP_REASONS.index(reason)

    @property
    def lane_key(self):
        """None, or what trainers must share, besides a model's shape and data, to share lanes."""
        cdef const Schedule* schedule = &self.run.schedule
        if self.run.tracks_loss or not suits_lanes(&self.run):
            return None
        return (
            self.run.method, self.run.loss, group_size(&self.run), schedule.online,
            schedule.immediate, schedule.nesterov, schedule.averages, shuffles(&self.run),
            schedule.online and online_move(&self.run), self.run.state_rows,
        )

    def begin(self, int64_t iterations, double tolerance, double target_error,
              Patterns validation, int64_t patience, bint keeps_history):
        """Set the stop rules for a new call. A negative goal is no goal."""
        cdef index capacity = min(iterations, <int64_t>HISTORY_POINTS)
        begin_call(&self.run, iterations, tolerance, target_error)
        self.validation, self.points, self.history = validation, None, None
        self.run.seconds = 0
        if validation is not None:
            self.run.goals.validation, self.run.goals.patience = &validation.data, patience
        if keeps_history and capacity:
            self.history = self.points = numpy.empty(
                (1 if validation is None else 3, capacity), DTYPE
            )
            self.run.history = History(&self.history[0, 0], capacity, 1)

    def advance(self, int64_t iterations, double seconds, memo=None):
        """Run on, and return whether the call has stopped."""
        cdef Run* run = &self.run
        cdef int64_t before = run.progress.iterations
        cdef Team team = self.team_for_call()
        cdef bint done
        iterations = min(iterations, run.goals.last_iteration - before)
        if run.method != EXTERNAL and not run.schedule.online:
            team.muster(self.threads, useful_threads(run.model.topology, group_size(run)),
                        iterations * iteration_work(run))
        self.claim.in_kernels = True
        with nogil:
            done = drive(run, &team.crew, iterations, seconds)
        self.claim.in_kernels = False
        if memo is not None and run.progress.iterations > before:
            self.memo = memo
        team.dismiss(not done)
        return run.stop != RUNNING

    def finish(self):
        """End a call. Return its history as (first iteration, stride, points, error unit)."""
        cdef Run* run = &self.run
        cdef object points = self.points
        if points is not None:
            points = points[:, :run.progress.recorded]
            if 2 * run.progress.recorded < run.history.capacity:
                points = points.copy()
        cdef tuple history = (
            run.goals.first_iteration, run.history.stride, points, run.model.error_unit
        )
        begin_call(run, 0, -1, -1)
        self.validation, self.points, self.history = None, None, None
        return history

    cdef Errors present_errors(self) except *:
        cdef Sweep sweep = sweep_over(self.run.model, self.run.data, self.run.loss)
        cdef Errors errors = self.run.errors
        cdef Patterns _borrowed = self.patterns
        if not still_primed(&self.run):
            sweep_from_python(&sweep, self.team_for_call(), self.threads, &errors)
        return errors

    def error(self):
        return root_mean_square(self.run.model, self.present_errors())

    def goal_met(self):
        """Return the stop reason for the goal that the network meets as it is now, or None."""
        return STOP_REASONS[<int>goal_met(&self.run, self.present_errors())]

    def attempt(self, const real[::1] parameters, bint wants_gradient):
        """Return (summed loss, gradient or None) at a point. `advance` moves to the last one."""
        cdef Run* run = &self.run
        cdef Sweep sweep = sweep_over(run.model, run.data, run.loss)
        cdef Errors errors
        if parameters.shape[0] != run.model.topology.parameter_count:
            raise ValueError("the parameters do not fit the layout")
        # The kernels read whole vectors, and the caller's array has no room past its end.
        copy(run.checked, &parameters[0], parameters.shape[0])
        run.primed, sweep.parameters, sweep.wants_loss = False, run.checked, True
        sweep.gradient = run.slopes if wants_gradient else NULL
        sweep_from_python(&sweep, self.team_for_call(), self.threads, &errors)
        run.errors, run.primed = errors, True
        if not wants_gradient:
            return errors.loss, None
        return errors.loss, numpy.negative(self.rows(2, 1)[0], dtype=numpy.float64)

    def normal_equations(self):
        """Return the upper triangle of [J e]'[J e], with each pattern at its sample weight."""
        cdef Patterns _borrowed = self.patterns
        return normal_equations(self.run.model, self.run.data, self.team_for_call(), self.threads)

    def trace(self, Patterns pattern not None):
        """Learn one pattern on scratch weights. Return the values, the deltas and the steps."""
        cdef const Topology* topology = self.run.model.topology
        cdef Team team = Team(watches_signals=False)
        cdef Workspace workspace
        cdef Plan plan
        flat_steps = self.state[0].copy()
        cdef real[::1] steps = flat_steps
        cdef const Layer* layer
        cdef index number, unit
        open_workspace(&workspace, topology, &team.crew, 0)
        make_plan(&plan, &self.run, FULL, &workspace.arena)
        try:
            team.dismiss(workspace.arena.exhausted)
            exchange_state(&plan, &self.run, True)
            online_pass(&plan, &self.run, &pattern.data, NULL, &workspace)
            exchange(&plan, topology, &steps[0], plan.online.steps, False)
            values, deltas = [], []
            for number in range(topology.layer_count):
                layer = &topology.layers[number]
                values.append([plan.values[layer.slot + unit] for unit in range(layer.units)])
                deltas.append([plan.deltas[layer.slot + unit] for unit in range(layer.units)])
            return values, deltas, flat_steps
        finally:
            release(&workspace.arena)


def advance_on_lanes(list runs, index threads, double seconds):
    """Train runs with equal lane keys, shapes and data for about `seconds`. Return those left."""
    cdef Team team = Team()
    cdef Queue queue = Queue(NULL, len(runs), 0, 0, perf_counter() + seconds, &team.crew, 0)
    cdef NativeRun native
    cdef index place
    cdef size_t[::1] addresses = numpy.empty(queue.count, numpy.uintp)
    for place, native in enumerate(runs):
        addresses[place] = <size_t>&native.run
    queue.runs = <Run**>&addresses[0]
    team.muster(threads, vectors_for(queue.count), queue.count * iteration_work(queue.runs[0])
                * (queue.runs[0].goals.last_iteration - queue.runs[0].progress.iterations))
    queue.seats = min(
        lane_capacity(queue.runs[0]), padded(groups_of(queue.count, team.crew.threads))
    )
    with nogil:
        enter_kernels(&team.crew)
        share(&team.crew, run_ferry, &queue, team.crew.threads)
        leave_kernels(&team.crew)
    team.dismiss(queue.exhausted)
    return [native for native in runs if native.run.stop == RUNNING]
