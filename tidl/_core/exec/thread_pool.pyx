"""Helper threads that share the parts of one step.

Each member starts on its own run of adjacent parts, so that it meets the same rows in step after
step, then takes from the far end of the others'. A helper that is asleep, descheduled or could not
be started therefore delays nothing.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.kernel cimport Kernel
from tidl._core.exec.waiting cimport AWAKE_NANOSECONDS, HAS_SLEEPER, change
from tidl._core.platform cimport (
    FOREVER, STANDARD_FLOATS, atomic_add, atomic_get, atomic_or, atomic_set, atomic_swap_if,
    cpu_relax, generation, join_thread, nanoseconds, set_float_control, sleep_on, start_thread,
    yield_thread,
)


cdef enum:
    SPINS_PER_YIELD = 256


cdef inline bint has_parts(uint64_t share) noexcept nogil:
    return share >> 32 < share & 0xFFFFFFFFu


cdef int claim(Member* owner, bint from_end) noexcept nogil:
    cdef uint64_t share = atomic_get(&owner.share)
    while has_parts(share):
        if from_end and atomic_swap_if(&owner.share, share, share - 1):
            return <int>(share & 0xFFFFFFFFu) - 1
        if not from_end and atomic_swap_if(&owner.share, share, share + (<uint64_t>1 << 32)):
            return <int>(share >> 32)
        share = atomic_get(&owner.share)
    return -1


cdef void work(ThreadPool pool, Member* member) noexcept nogil:
    cdef Member* owner
    cdef int turn, part, finished = 0
    member.scratch.holds = -1
    for turn in range(pool.size):
        owner = &pool.members[(member - pool.members + turn) % pool.size]
        while True:
            part = claim(owner, turn > 0)
            if part < 0:
                break
            # An unreported part holds the step open, so `owner.step` is the claim's own.
            (<Kernel>owner.step.kernel).run(owner.step.operands, part, &member.scratch)
            finished += 1
    if finished:
        atomic_add(&pool.unfinished, -finished)


cdef inline bint is_called(ThreadPool pool, Member* member) noexcept nogil:
    return has_parts(atomic_get(&member.share)) or atomic_get(&pool.stopping)


cdef void await_call(ThreadPool pool, Member* member) noexcept nogil:
    cdef int64_t deadline = 0
    cdef int _spin
    while deadline == 0 or nanoseconds() < deadline:
        for _spin in range(SPINS_PER_YIELD):
            if is_called(pool, member):
                return
            cpu_relax()
        if deadline == 0:
            deadline = nanoseconds() + AWAKE_NANOSECONDS
        yield_thread()
    # Marked before the last look, so that a step which that look misses raises the alarm.
    cdef uint64_t seen = atomic_or(&pool.alarms, HAS_SLEEPER)
    if not is_called(pool, member):
        sleep_on(&pool.alarms, seen, FOREVER)


cdef void* help_out(void* argument) noexcept nogil:
    cdef Member* member = <Member*>argument
    set_float_control(STANDARD_FLOATS)
    while not atomic_get(&(<ThreadPool>member.pool).stopping):
        await_call(<ThreadPool>member.pool, member)
        work(<ThreadPool>member.pool, member)
    return NULL


@cython.no_gc
cdef class ThreadPool:
    def __cinit__(self, int size, Py_ssize_t scratch_bytes):
        cdef Py_ssize_t stride = (scratch_bytes + 255) // 128 * 128
        cdef Py_ssize_t roster = (size * sizeof(Member) + 127) // 128 * 128
        self.memory = Buffer(roster + size * stride)
        self.members, self.size = <Member*>self.memory.data, size
        for index in range(size):
            self.members[index].pool = <void*>self
            self.members[index].scratch.data = self.memory.data + roster + <int>index * stride
        self.start()

    def __dealloc__(self):
        self.stop()

    cdef void start(self) noexcept nogil:
        cdef int index
        self.born_in, self.helpers, self.stopping = generation, 0, False
        for index in range(self.size):
            self.members[index].share = 0
        for index in range(1, self.size):
            if not start_thread(&self.members[index].thread, help_out, &self.members[index]):
                break
            self.helpers = index

    cdef void stop(self) noexcept nogil:
        """Join the helpers. Later steps run on the calling thread alone."""
        cdef int index
        atomic_set(&self.stopping, True)
        change(&self.alarms, 1)
        if self.born_in == generation:
            for index in range(1, self.helpers + 1):
                join_thread(self.members[index].thread)
        self.helpers = 0

    cdef int run(self, Step step) noexcept nogil:
        cdef uint64_t parts = (<Kernel>step.kernel).parts
        cdef uint64_t first, end
        cdef int index, spins = 0
        if parts == 1 or self.helpers == 0:
            self.members[0].scratch.holds = -1
            for index in range(<int>parts):
                if (<Kernel>step.kernel).run(step.operands, index, &self.members[0].scratch):
                    return 1
            return 0
        if self.born_in != generation:
            self.start()
        atomic_set(&self.unfinished, parts)
        for index in range(self.size - 1, -1, -1):
            first = (parts * index + self.size - 1) // self.size
            end = (parts * (index + 1) + self.size - 1) // self.size
            self.members[index].step = step
            atomic_set(&self.members[index].share, first << 32 | end)
        if atomic_get(&self.alarms) & HAS_SLEEPER:
            change(&self.alarms, 1)
        work(self, &self.members[0])
        while atomic_get(&self.unfinished):
            spins += 1
            if spins % SPINS_PER_YIELD == 0:
                yield_thread()
            cpu_relax()
        return 0
