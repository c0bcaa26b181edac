# The threads that work on one native call, and the way in which that call is interrupted.
#
# The calling thread leads. It posts tasks and works on them too, so it never depends on a helper
# arriving. Helpers are Python threads that spin here for the length of the call: a hand-off through
# a lock would cost more than most steps take.

cdef extern from "cpu.h" nogil:
    enum: CPU_FLUSH_BITS
    uint64_t cpu_get_mode()
    void cpu_set_mode(uint64_t mode)
    void cpu_pause()
    void cpu_yield()
    void cpu_prefetch(const void* address)
    int64_t cpu_atomic_read(const int64_t* counter)
    int64_t cpu_atomic_add(int64_t* counter, int64_t amount)
    bint cpu_atomic_replace(int64_t* counter, int64_t old, int64_t value)

cdef extern from "Python.h":
    # Without an except clause: the error stays set while the kernels unwind.
    int run_signal_handlers "PyErr_CheckSignals"()

cdef enum:
    # Work is counted in multiply-adds, of which a core does roughly 100 a nanosecond.
    WORK_BETWEEN_CLOCKS = 1 << 20
    WORK_FOR_HELPERS = 1 << 23
    SPINS_BEFORE_YIELDING = 1000

cdef double SIGNAL_SECONDS = 0.06

ctypedef void (*Task)(void* job, index task, index thread) noexcept nogil


cdef struct Crew:
    index threads  # that share the tasks: the leader alone, or with all its helpers
    index helpers
    int64_t cancelled
    int64_t dismissed
    bint watches_signals
    double next_signal_check
    uint64_t python_mode  # the leader's floating-point mode outside the kernels
    Task function
    void* job
    index tasks
    int64_t unclaimed
    int64_t unfinished


cdef inline uint64_t flush_subnormals() noexcept nogil:
    """Subnormals can make arithmetic many times slower. Returns the mode to restore."""
    cdef uint64_t mode = cpu_get_mode()
    cpu_set_mode(mode | CPU_FLUSH_BITS)
    return mode


cdef inline void enter_kernels(Crew* crew) noexcept nogil:
    crew.python_mode = flush_subnormals()
    crew.next_signal_check = 0


cdef inline void leave_kernels(Crew* crew) noexcept nogil:
    cpu_set_mode(crew.python_mode)


cdef void check_signals(Crew* crew) noexcept nogil:
    cdef double now = perf_counter()
    if crew.next_signal_check and now >= crew.next_signal_check and not cancelled(crew):
        leave_kernels(crew)
        with gil:
            if run_signal_handlers() < 0:
                cpu_atomic_add(&crew.cancelled, 1)
        enter_kernels(crew)
    if not crew.next_signal_check:
        crew.next_signal_check = now + SIGNAL_SECONDS


cdef inline bint cancelled(const Crew* crew) noexcept nogil:
    return cpu_atomic_read(&crew.cancelled) != 0


cdef inline bint interrupted(Crew* crew, index thread, index* unpolled, index work) noexcept nogil:
    """Count some work, and say whether the call has to unwind."""
    unpolled[0] += work
    if unpolled[0] >= WORK_BETWEEN_CLOCKS:
        unpolled[0] = 0
        if thread == 0 and crew.watches_signals:
            check_signals(crew)
    return cancelled(crew)


cdef bint take_task(Crew* crew, index thread) noexcept nogil:
    cdef int64_t unclaimed = cpu_atomic_read(&crew.unclaimed)
    if unclaimed == 0:
        return False
    # The job cannot change until a claimed task has finished, so it is read after the claim.
    if cpu_atomic_replace(&crew.unclaimed, unclaimed, unclaimed - 1):
        crew.function(crew.job, crew.tasks - unclaimed, thread)
        cpu_atomic_add(&crew.unfinished, -1)
    return True


cdef inline void idle(index spins) noexcept nogil:
    if spins < SPINS_BEFORE_YIELDING:
        cpu_pause()
    else:
        cpu_yield()


cdef void share(Crew* crew, Task function, void* job, index tasks) noexcept nogil:
    """Run function(job, task, thread) for every task, on whichever threads are there."""
    cdef index task, spins = 0
    if crew.threads == 1 or tasks == 1:
        for task in range(tasks):
            function(job, task, 0)
        return
    crew.function, crew.job, crew.tasks = function, job, tasks
    cpu_atomic_add(&crew.unfinished, tasks)
    cpu_atomic_add(&crew.unclaimed, tasks)
    while take_task(crew, 0):
        pass
    while cpu_atomic_read(&crew.unfinished):
        spins += 1
        idle(spins)
        if spins > SPINS_BEFORE_YIELDING and crew.watches_signals:
            check_signals(crew)


cdef inline index share_start(index count, index task, index tasks, index grain) noexcept nogil:
    """Where a task's part of `count` items starts, when parts are whole numbers of grains."""
    return min(count, groups_of(count, grain) * task // tasks * grain)


cdef int raise_pending() except -1:
    return -1


@cython.final
cdef class Team:
    """Owns a Crew, which a late helper may look at after the call is over.

    A team that does not watch signals has no helpers. Calls on several worker threads may share it,
    so that one `cancel` ends them all.
    """

    cdef Crew crew

    def __cinit__(self, bint watches_signals=True):
        self.crew.threads = 1
        self.crew.watches_signals = watches_signals

    def cancel(self):
        """Make every call that uses this team unwind and raise InterruptedError."""
        cpu_atomic_add(&self.crew.cancelled, 1)

    def serve(self, index thread):
        """Work on tasks until the leader's call ends."""
        cdef index spins = 0
        cdef uint64_t mode
        with nogil:
            mode = flush_subnormals()
            while not cpu_atomic_read(&self.crew.dismissed):
                spins = 0 if take_task(&self.crew, thread) else spins + 1
                idle(spins)
            cpu_set_mode(mode)

    cdef int muster(self, index threads, index useful, double work) except -1:
        """Call in helpers if `work` pays for waking them. Zero threads means the default."""
        if not self.crew.watches_signals or threads == 1 or useful < 2 or work < WORK_FOR_HELPERS:
            return 0
        self.crew.threads = min(useful, threads or _threads.default_threads())
        self.crew.helpers = self.crew.threads - 1
        try:
            _threads.recruit(self.serve, self.crew.threads)
        except BaseException:
            cpu_atomic_add(&self.crew.dismissed, 1)
            raise
        return 0

    cdef int dismiss(self, bint exhausted) except -1:
        """End the call: let the helpers go, and raise whatever went wrong in it."""
        cpu_atomic_add(&self.crew.dismissed, 1)
        if cancelled(&self.crew):
            if self.crew.watches_signals:
                raise_pending()
            raise InterruptedError("the call was cancelled")
        if exhausted:
            raise MemoryError("there is no memory left for the kernels' scratch space")
        return 0
