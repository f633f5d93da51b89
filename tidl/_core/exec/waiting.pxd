"""Ways for one thread to wait for another: briefly awake, or asleep."""

from libc.stdint cimport int64_t, uint64_t
from posix.time cimport CLOCK_REALTIME, clock_gettime, timespec

from tidl._core.exec.sync cimport (
    atomic_get, atomic_set, cpu_relax, nanoseconds, pthread_cond_t, pthread_mutex_lock,
    pthread_mutex_t, sched_yield,
)


cdef extern from "<pthread.h>" nogil:
    int pthread_mutex_trylock(pthread_mutex_t*)
    int pthread_cond_signal(pthread_cond_t*)
    int pthread_cond_timedwait(pthread_cond_t*, pthread_mutex_t*, timespec*)


cdef extern from * nogil:
    """
    #include <stdint.h>
    static uint64_t crowded_since, crowded_until;
    """
    # Yielding to a busy stranger costs its whole time slice, while a sleeper who is woken runs at
    # once. So after such a loss, threads go straight to sleep for a while.
    uint64_t crowded_since
    uint64_t crowded_until


cdef enum:
    PAUSES_PER_YIELD = 64
    # Longer than waking takes on a busy virtual machine. With less, two threads that have slept
    # once keep falling asleep while they wait for each other to wake.
    AWAKE_NANOSECONDS = 200000
    SLICE_NANOSECONDS = 500000
    SHORTEST_CROWDING_NANOSECONDS = 2000000
    LONGEST_CROWDING_NANOSECONDS = 100000000
    # How long a caller sleeps between looks at Ctrl-C.
    NAP_NANOSECONDS = 20000000


cdef inline void lock(pthread_mutex_t* mutex) noexcept nogil:
    # Holders stay for nanoseconds, and glibc would put this thread to sleep at once.
    cdef int _attempt
    for _attempt in range(PAUSES_PER_YIELD):
        if pthread_mutex_trylock(mutex) == 0:
            return
        cpu_relax()
    pthread_mutex_lock(mutex)


cdef inline void note_crowding(int64_t yielded, int64_t now) noexcept nogil:
    # A loss that comes soon after the last pause ended makes the next pause longer.
    cdef int64_t until = atomic_get(&crowded_until)
    cdef int64_t last = until - <int64_t>atomic_get(&crowded_since)
    cdef int64_t span = 2 * last if yielded < until + last else 0
    span = min(max(span, <int64_t>SHORTEST_CROWDING_NANOSECONDS), LONGEST_CROWDING_NANOSECONDS)
    atomic_set(&crowded_since, now)
    atomic_set(&crowded_until, now + span)


cdef inline void spin_while_zero(uint64_t* word) noexcept nogil:
    cdef int64_t now = nanoseconds()
    cdef int64_t deadline = now + AWAKE_NANOSECONDS
    cdef int64_t yielded
    cdef int _pause
    while now < deadline:
        for _pause in range(PAUSES_PER_YIELD):
            if atomic_get(word):
                return
            cpu_relax()
        if now < <int64_t>atomic_get(&crowded_until):
            return
        # The thread that will set the word may need this very core.
        yielded = now
        sched_yield()
        now = nanoseconds()
        if now - yielded > SLICE_NANOSECONDS:
            note_crowding(yielded, now)


cdef inline void nap(pthread_cond_t* cond, pthread_mutex_t* mutex, int64_t span) noexcept nogil:
    cdef timespec until
    clock_gettime(CLOCK_REALTIME, &until)
    span += until.tv_nsec
    until.tv_sec += span // 1000000000
    until.tv_nsec = span % 1000000000
    pthread_cond_timedwait(cond, mutex, &until)
