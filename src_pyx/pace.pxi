# Whether a run's updates go faster with helpers. Each update sends the weights from core to core.
# Between chiplets or sockets that can take longer than the arithmetic, and only a clock can tell.
# The number of threads never changes a result, so the run tries both ways now and then.

cdef enum:
    TRIAL_UPDATES = 4  # each way. The quickest counts, since the first ones refill the caches
    TRIAL_PERIOD = 512
    PACED_PATTERNS = 256  # an update over this many is always worth sharing


cdef struct Pace:
    double[2] seconds  # an update's, alone and with helpers
    double last_clock
    index updates


cdef inline bint wants_helpers(const Pace* pace) noexcept nogil:
    if pace.updates < 2 * TRIAL_UPDATES:
        return pace.updates < TRIAL_UPDATES
    return pace.seconds[True] < pace.seconds[False]


cdef inline void follow_pace(const Pace* pace, Crew* crew) noexcept nogil:
    crew.threads = crew.helpers + 1 if wants_helpers(pace) else 1


cdef inline void clock_update(Pace* pace, Crew* crew, index patterns) noexcept nogil:
    """Call this after each update of the full size."""
    if not crew.helpers or patterns >= PACED_PATTERNS:
        pace.updates = 0
        return
    cdef double now = perf_counter()
    cdef double* quickest = &pace.seconds[wants_helpers(pace)]
    if pace.updates < 2 * TRIAL_UPDATES:
        if pace.updates % TRIAL_UPDATES == 0:
            quickest[0] = INFINITY
        quickest[0] = min(quickest[0], now - pace.last_clock)
    pace.last_clock, pace.updates = now, (pace.updates + 1) % TRIAL_PERIOD
    follow_pace(pace, crew)
