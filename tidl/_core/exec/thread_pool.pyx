"""Helper threads that share the parts of one step.

Each member starts on its own run of adjacent parts, so that it meets the same rows in step after
step, then takes from the far end of the others'. A helper that is asleep, descheduled or could not
be started therefore delays nothing.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.kernel cimport Kernel
from tidl._core.exec.sync cimport (
    atomic_add, atomic_get, atomic_set, atomic_swap_if, cpu_relax, nanoseconds, pthread_atfork,
    pthread_cond_broadcast, pthread_cond_destroy, pthread_cond_init, pthread_cond_wait,
    pthread_create, pthread_join, pthread_mutex_destroy, pthread_mutex_init, pthread_mutex_lock,
    pthread_mutex_unlock, sched_yield,
)


cdef enum:
    SPINS_PER_YIELD = 256
    SPIN_NANOSECONDS = 200000


cdef uint64_t forks = 0


cdef void count_fork() noexcept nogil:
    global forks
    forks += 1


pthread_atfork(NULL, NULL, count_fork)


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


cdef void work(Member* member) noexcept nogil:
    cdef Crew* crew = member.crew
    cdef Member* owner
    cdef int turn, part, finished = 0
    member.scratch.holds = -1
    for turn in range(crew.size):
        owner = &crew.members[(member - crew.members + turn) % crew.size]
        while True:
            part = claim(owner, turn > 0)
            if part < 0:
                break
            # An unreported part holds the step open, so `owner.step` is the claim's own.
            (<Kernel>owner.step.kernel).run(owner.step.operands, part, &member.scratch)
            finished += 1
    if finished:
        atomic_add(&crew.unfinished, -finished)


cdef inline bint is_called(Member* member) noexcept nogil:
    return has_parts(atomic_get(&member.share)) or atomic_get(&member.crew.stopping)


cdef void await_call(Member* member) noexcept nogil:
    cdef Crew* crew = member.crew
    cdef int64_t deadline = 0
    cdef int _spin
    while deadline == 0 or nanoseconds() < deadline:
        for _spin in range(SPINS_PER_YIELD):
            if is_called(member):
                return
            cpu_relax()
        if deadline == 0:
            deadline = nanoseconds() + SPIN_NANOSECONDS
        sched_yield()
    pthread_mutex_lock(&crew.mutex)
    atomic_add(&crew.sleepers, 1)
    if not is_called(member):
        pthread_cond_wait(&crew.wake, &crew.mutex)
    atomic_add(&crew.sleepers, -1)
    pthread_mutex_unlock(&crew.mutex)


cdef void* help_out(void* argument) noexcept nogil:
    cdef Member* member = <Member*>argument
    while not atomic_get(&member.crew.stopping):
        await_call(member)
        work(member)
    return NULL


cdef void wake_sleepers(Crew* crew) noexcept nogil:
    if atomic_get(&crew.sleepers):
        pthread_mutex_lock(&crew.mutex)
        pthread_cond_broadcast(&crew.wake)
        pthread_mutex_unlock(&crew.mutex)


@cython.no_gc
cdef class ThreadPool:
    def __cinit__(self, int size, Py_ssize_t scratch_bytes):
        cdef Py_ssize_t stride = (scratch_bytes + 255) // 128 * 128
        cdef Py_ssize_t roster = (size * sizeof(Member) + 127) // 128 * 128
        self.memory = Buffer(roster + size * stride)
        self.crew.members = <Member*>self.memory.data
        self.crew.size = size
        for index in range(size):
            self.crew.members[index].crew = &self.crew
            self.crew.members[index].scratch.data = self.memory.data + roster + <int>index * stride
        self.start()

    def __dealloc__(self):
        self.stop()

    def close(self):
        """Join the helpers. Later steps run on the calling thread alone."""
        self.stop()

    cdef void start(self) noexcept nogil:
        cdef Member* member
        cdef int index
        self.born_at_fork = forks
        self.helpers = 0
        self.crew.sleepers = self.crew.stopping = 0
        for index in range(self.crew.size):
            self.crew.members[index].share = 0
        pthread_mutex_init(&self.crew.mutex, NULL)
        pthread_cond_init(&self.crew.wake, NULL)
        while self.helpers + 1 < self.crew.size:
            member = &self.crew.members[self.helpers + 1]
            if pthread_create(&member.thread, NULL, help_out, member) != 0:
                break
            self.helpers += 1

    cdef void stop(self) noexcept nogil:
        # A forked child has none of its parent's helpers to join.
        if self.helpers == 0 or self.born_at_fork != forks:
            self.helpers = 0
            return
        atomic_set(&self.crew.stopping, 1)
        wake_sleepers(&self.crew)
        while self.helpers:
            pthread_join(self.crew.members[self.helpers].thread, NULL)
            self.helpers -= 1
        pthread_cond_destroy(&self.crew.wake)
        pthread_mutex_destroy(&self.crew.mutex)

    cdef int run(self, Step step) noexcept nogil:
        cdef Crew* crew = &self.crew
        cdef uint64_t parts = (<Kernel>step.kernel).parts
        cdef uint64_t first, end
        cdef int index, spins = 0
        if parts == 1 or self.helpers == 0:
            crew.members[0].scratch.holds = -1
            for index in range(<int>parts):
                if (<Kernel>step.kernel).run(step.operands, index, &crew.members[0].scratch):
                    return 1
            return 0
        if self.born_at_fork != forks:
            self.start()
        atomic_set(&crew.unfinished, parts)
        for index in range(crew.size - 1, -1, -1):
            first = (parts * index + crew.size - 1) // crew.size
            end = (parts * (index + 1) + crew.size - 1) // crew.size
            crew.members[index].step = step
            atomic_set(&crew.members[index].share, first << 32 | end)
        wake_sleepers(crew)
        work(&crew.members[0])
        while atomic_get(&crew.unfinished):
            spins += 1
            if spins % SPINS_PER_YIELD == 0:
                sched_yield()
            cpu_relax()
        return 0
