# Trains a queue of like trainers on vector lanes. A lane that finishes takes the next in the queue.
#
# Each stay on a lane is one of that run's slices. Most iterations are "quiet": they cannot stop the
# run, so a vector comparison lets them pass and their errors are entered in the history in bulk.

cdef enum:
    LOG_ROWS = 64
    LOG_STEP = MOST_NETWORKS + 64 // REAL_BYTES  # odd in cache lines, since it is read by columns
    LANE_BATCH = 32  # above this, a block of patterns fills the lanes as well as networks do


cdef struct Queue:
    Run** runs
    index count
    int64_t taken
    index seats  # lanes for each thread
    double deadline
    Crew* crew
    int64_t exhausted


cdef struct Seat:
    Run* run  # or NULL
    Run* returning  # a run that is between two slices
    Snapshot snapshot
    index unlogged  # the first row of the log that is this run's and not yet in its history
    double boarded


cdef struct Ferry:
    # One thread's lanes.
    Lanes lanes
    Data patterns
    vector[ABREAST] group_weights
    Seat[MOST_NETWORKS] seats
    # An iteration is quiet while its errors stay above these, and `quiet_left` above zero.
    real[MOST_NETWORKS] worst_limits
    real[MOST_NETWORKS] square_limits
    real[MOST_NETWORKS] quiet_left
    uint32_t* orders  # the lanes' shuffles, position by position
    real* log  # mean square errors, a row for each iteration
    index logged
    index occupied  # one more than the highest lane in use
    bint has_vacancy
    Crew crew  # evaluations stay on this thread
    Workspace workspace
    Queue* queue
    index thread
    index unpolled


cdef bint suits_lanes(const Run* run) noexcept nogil:
    return (
        follows_slopes(run) and run.model.topology.parameter_count <= LANE_PARAMETERS
        and run.data.count <= LANE_PATTERNS
        and (run.schedule.online or group_size(run) <= LANE_BATCH)
    )


cdef inline real* lane_of(vector* vectors, index stride, index lane) noexcept nogil:
    """A lane's cell, in a field of an array of structs that are `stride` bytes long."""
    return <real*>(<char*>vectors + lane // LANES * stride) + lane % LANES


cdef void exchange_lane(Ferry* ferry, index lane, bint boards) noexcept nogil:
    cdef Lanes* lanes = &ferry.lanes
    cdef Run* run = ferry.seats[lane].run
    cdef index row, i, size = run.model.topology.parameter_count
    cdef real* first_mass = lane_of(&lanes.rates[0].first_mass, sizeof(Rates), lane)
    cdef real* second_mass = lane_of(&lanes.rates[0].second_mass, sizeof(Rates), lane)
    cdef real* flat
    cdef real* cells
    for row in range(1 + changing_rows(run)):
        flat = state_row(run, row - 1) if row else run.model.parameters
        cells = lanes.weights + row * size * BLOCK + lane_place(lane)
        for i in range(size):
            if boards:
                cells[i * BLOCK] = flat[i]
            else:
                flat[i] = cells[i * BLOCK]
    if boards:
        first_mass[0], second_mass[0] = run.progress.first_mass, run.progress.second_mass
    else:
        run.progress.first_mass, run.progress.second_mass = first_mass[0], second_mass[0]


cdef void expect_quiet(Ferry* ferry, index lane) noexcept nogil:
    """Set how long a lane may go before its run has to be looked at."""
    cdef const Run* run = ferry.seats[lane].run
    cdef int64_t until = min(
        run.goals.last_iteration,
        run.goals.first_iteration + (run.history.capacity - 1) * run.history.stride,
    )
    cdef double target = run.goals.target_error / run.model.error_unit
    ferry.quiet_left[lane] = min(until - run.progress.iterations, 1 << 20)
    if run.careful or run.goals.validation:
        ferry.quiet_left[lane] = 0
    # A little slack, so that rounding never hides a goal. `conclude` makes the exact test.
    ferry.worst_limits[lane] = 1.001 * run.goals.tolerance / run.model.error_unit
    ferry.square_limits[lane] = 1.001 * target * target + 1e-37 if target >= 0 else -1


cdef void board(Ferry* ferry, index lane, Run* run) noexcept nogil:
    cdef Seat* seat = &ferry.seats[lane]
    cdef index field
    seat.run, seat.returning, seat.boarded = run, NULL, perf_counter()
    # A full batch is judged by the pass after its update, so its first pass is no iteration.
    seat.unlogged = ferry.logged + full_batch(run)
    open_slice(run, &seat.snapshot)
    run.primed = False
    exchange_lane(ferry, lane, True)
    for field in range(<index>CONSTANT_COUNT):
        lane_of(<vector*>ferry.lanes.rates + field, sizeof(Rates), lane)[0] = (
            (<const double*>&run.constants)[field]
        )
    expect_quiet(ferry, lane)
    ferry.quiet_left[lane] += full_batch(run)


cdef void fill_seats(Ferry* ferry) noexcept nogil:
    cdef Queue* queue = ferry.queue
    cdef int64_t place
    cdef index lane
    ferry.occupied, ferry.has_vacancy = 0, False
    for lane in range(queue.seats):
        if ferry.seats[lane].returning:
            board(ferry, lane, ferry.seats[lane].returning)
        while not ferry.seats[lane].run and cpu_atomic_read(&queue.taken) < queue.count:
            place = cpu_atomic_add(&queue.taken, 1)
            if place < queue.count and queue.runs[place].stop == RUNNING:
                board(ferry, lane, queue.runs[place])
        if ferry.seats[lane].run:
            ferry.occupied = lane + 1


cdef void enter_quiet(Ferry* ferry, index lane, index end) noexcept nogil:
    """Count a lane's quiet iterations, up to row `end` of the log."""
    cdef Seat* seat = &ferry.seats[lane]
    cdef Run* run = seat.run
    cdef const real* log = ferry.log + lane
    cdef real* points = run.history.points
    cdef index recorded = run.progress.recorded, stride = run.history.stride
    cdef int64_t row = seat.unlogged + next_recorded_iteration(run) - run.progress.iterations - 1
    if end <= seat.unlogged:
        return
    while row < end:
        points[recorded] = log[row * LOG_STEP]
        row, recorded = row + stride, recorded + 1
    run.progress.recorded, run.progress.latest = recorded, log[(end - 1) * LOG_STEP]
    run.progress.iterations += end - seat.unlogged
    seat.unlogged = end


cdef void disembark(Ferry* ferry, index lane) noexcept nogil:
    cdef Seat* seat = &ferry.seats[lane]
    exchange_lane(ferry, lane, False)
    close_slice(seat.run, &seat.snapshot, &ferry.workspace)
    seat.run.seconds += perf_counter() - seat.boarded
    seat.run = NULL
    ferry.has_vacancy = True


cdef void attend(Ferry* ferry, index lane) noexcept nogil:
    """Conclude an iteration that may not be quiet."""
    cdef Seat* seat = &ferry.seats[lane]
    cdef Run* run = seat.run
    cdef Tally* tallies = ferry.lanes.tallies
    cdef Errors seen = Errors(
        0, lane_of(&tallies.squared, sizeof(Tally), lane)[0],
        lane_of(&tallies.worst, sizeof(Tally), lane)[0],
        lane_of(&tallies.weight, sizeof(Tally), lane)[0], 0,
    )
    if seat.unlogged >= ferry.logged:
        return
    enter_quiet(ferry, lane, ferry.logged - 1)
    seat.unlogged = ferry.logged
    if needs_parameters(run, seen):
        exchange_lane(ferry, lane, False)
    conclude(run, seen, &ferry.workspace)
    if slice_over(run):
        disembark(ferry, lane)
        if run.stop == RUNNING:
            seat.returning = run
    else:
        expect_quiet(ferry, lane)


cdef void review(Ferry* ferry) noexcept nogil:
    """Log the pass that has just ended, and attend to the lanes where it was not quiet."""
    cdef real* log = ferry.log + ferry.logged * LOG_STEP
    cdef vector one = splat(1), outputs = splat(ferry.lanes.model.topology.output.units)
    cdef vector square, left, alarm, any_alarm = zero()
    cdef real[MOST_NETWORKS] alarms
    cdef const Tally* tally
    cdef index v, at, lane, vectors = vectors_for(ferry.occupied)
    ferry.logged += 1
    for v in range(vectors):
        at, tally = v * LANES, &ferry.lanes.tallies[v]
        square = divide(tally.squared, multiply(tally.weight, outputs))
        left = subtract(load(ferry.quiet_left + at), one)
        store(log + at, square)
        store(ferry.quiet_left + at, left)
        alarm = if_less(square, splat(0.5 * LARGEST_MEAN_SQUARE), zero(), one)
        alarm = if_less(square, load(ferry.square_limits + at), one, alarm)
        alarm = if_less(tally.worst, load(ferry.worst_limits + at), one, alarm)
        alarm = if_less(left, one, one, alarm)
        store(alarms + at, alarm)
        any_alarm = add(any_alarm, alarm)
    for lane in range(vectors * LANES if total_of(any_alarm) else 0):
        if alarms[lane] and ferry.seats[lane].run:
            attend(ferry, lane)
        elif alarms[lane]:
            ferry.worst_limits[lane] = ferry.square_limits[lane] = -1
            ferry.quiet_left[lane] = 1 << 20


cdef void empty_log(Ferry* ferry) noexcept nogil:
    cdef index lane
    for lane in range(ferry.occupied):
        if ferry.seats[lane].run:
            enter_quiet(ferry, lane, ferry.logged)
            ferry.seats[lane].unlogged -= ferry.logged
    ferry.logged = 0


cdef void shuffle_seats(Ferry* ferry, const Data* data) noexcept nogil:
    cdef uint64_t[MOST_NETWORKS] streams
    cdef int64_t[MOST_NETWORKS] iterations
    cdef const Seat* seat
    cdef index lane, count = ferry.lanes.vectors * LANES
    for lane in range(count):
        seat, streams[lane], iterations[lane] = &ferry.seats[lane], 0, 0
        if seat.run:
            streams[lane] = seat.run.seed
            iterations[lane] = seat.run.progress.iterations + ferry.logged - seat.unlogged
    for lane in range(count):
        streams[lane] = open_stream(streams[lane], iterations[lane])
    shuffle_rows(data, ferry.orders, streams, count, ferry.queue.crew, ferry.thread)


cdef void update_ferry(Ferry* ferry, Method method) noexcept nogil:
    update_lanes(&ferry.lanes, method, ferry.group_weights)
    memset(ferry.group_weights, 0, sizeof(ferry.group_weights))


cdef bint pass_on_lanes(Ferry* ferry, const Run* example) noexcept nogil:
    """One pass over the patterns. A full batch leaves its update for later. False if cancelled."""
    cdef Lanes* lanes = &ferry.lanes
    cdef const Data* data = &ferry.patterns
    cdef Move move = online_move(example) if example.schedule.online else GATHER
    cdef index v, position, gathered = 0, work = 4 * BLOCK * pattern_work(example.model.topology)
    cdef index size = group_size(example)
    cdef vector* weights = ferry.group_weights
    cdef bint closes
    cdef Move waiting = STILL
    use_lanes(lanes, ferry.occupied)
    if shuffles(example):
        shuffle_seats(ferry, data)
    for position in range(data.count):
        if interrupted(ferry.queue.crew, ferry.thread, &ferry.unpolled, work):
            return False
        if lanes.shares_patterns:
            load_shared_pattern(lanes, data, row_number(data.rows, position))
        else:
            load_own_patterns(lanes, data, ferry.orders + position * lanes.vectors * LANES)
        forward_lanes(lanes, waiting)
        gathered += 1
        closes = position + 1 == data.count or (move == GATHER and gathered == size)
        backward_lanes(lanes, move, not closes)
        waiting = STILL if closes else move
        if move == GATHER:
            for v in range(lanes.vectors):
                weights[v] = add(weights[v], lane_weights(lanes, v))
            if closes and not full_batch(example):
                update_ferry(ferry, example.method)
                gathered = 0
    return True


cdef void sail(Ferry* ferry, const Run* example) noexcept nogil:
    cdef double work = 16.0 * example.data.count * pattern_work(example.model.topology)
    cdef double unclocked = 0
    cdef index lane, passes = 0
    fill_seats(ferry)
    while ferry.occupied and pass_on_lanes(ferry, example):
        review(ferry)
        if ferry.logged == LOG_ROWS:
            empty_log(ferry)
        passes, unclocked = passes + 1, unclocked + work
        if (unclocked >= WORK_BETWEEN_CLOCKS or example.goals.validation) and passes > 1:
            unclocked = 0
            if perf_counter() >= ferry.queue.deadline:
                break
        if full_batch(example):
            update_ferry(ferry, example.method)
        if ferry.has_vacancy:
            fill_seats(ferry)
    empty_log(ferry)
    ferry.crew.cancelled = cancelled(ferry.queue.crew)
    for lane in range(ferry.occupied):
        if ferry.seats[lane].run:
            disembark(ferry, lane)


cdef void run_ferry(void* job, index _task, index thread) noexcept nogil:
    cdef Queue* queue = <Queue*>job
    cdef const Run* example = queue.runs[0]
    cdef Ferry ferry
    cdef Arena* arena = &ferry.workspace.arena
    cdef index lane
    memset(&ferry, 0, sizeof(Ferry))
    ferry.queue, ferry.thread, ferry.crew.threads = queue, thread, 1
    open_workspace(&ferry.workspace, example.model.topology, &ferry.crew, 0)
    take_lanes(arena, &ferry.lanes, example)
    ferry.log = take(arena, LOG_ROWS * LOG_STEP)
    for lane in range(lane_capacity(example)):
        ferry.seats[lane].snapshot.arrays = take(arena, snapshot_size(example))
    if shuffles(example):
        ferry.orders = <uint32_t*>take_bytes(
            arena, lane_capacity(example) * example.data.count * sizeof(uint32_t)
        )
    if arena.exhausted:
        cpu_atomic_add(&queue.exhausted, 1)
    else:
        ferry.patterns = stage_rows(example.data, arena)
        sail(&ferry, example)
    release(arena)
