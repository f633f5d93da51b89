"""Ways for one thread to wait for another: briefly awake, or asleep.

A count is a word that threads may sleep on. It starts as zero bytes and needs no other state, so
it can be freed as soon as it has changed, and a forked child only has to clear it.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint64_t

from tidl._core.platform cimport (
    EVERYONE, FOREVER, atomic_get, atomic_set, atomic_swap_if, cpu_relax, crowded_since,
    crowded_until, nanoseconds, sleep_on, wake_on, yield_thread,
)


cdef enum:
    # The bit above a count. Without it, a change makes no call to the system.
    HAS_SLEEPER = 1 << 30
    PAUSES_PER_YIELD = 64
    # Longer than waking takes on a busy virtual machine. With less, two threads that have slept
    # once keep falling asleep while they wait for each other to wake.
    AWAKE_NANOSECONDS = 200000
    SLICE_NANOSECONDS = 500000
    SHORTEST_CROWDING_NANOSECONDS = 2000000
    LONGEST_CROWDING_NANOSECONDS = 100000000
    # How long a caller sleeps between looks at Ctrl-C.
    NAP_NANOSECONDS = 20000000


cdef inline int count_of(uint64_t* count) noexcept nogil:
    return atomic_get(count) % HAS_SLEEPER


cdef inline void change(uint64_t* count, int by) noexcept nogil:
    """Wakes all that sleep on it."""
    cdef uint64_t old = atomic_get(count)
    while not atomic_swap_if(count, old, (old + by) % HAS_SLEEPER):
        old = atomic_get(count)
    if old & HAS_SLEEPER:
        wake_on(count, EVERYONE)


cdef inline void sleep_while(uint64_t* count, int seen, int64_t longest) noexcept nogil:
    if atomic_swap_if(count, seen, seen | HAS_SLEEPER) or count_of(count) == seen:
        sleep_on(count, seen | HAS_SLEEPER, longest)


cdef inline int nap_while(uint64_t* count, int seen) except -1:
    """For a caller from Python, who must let go of the GIL and hear Ctrl-C."""
    with nogil:
        sleep_while(count, seen, NAP_NANOSECONDS)
    return PyErr_CheckSignals()


cdef inline void lock(uint64_t* holders) noexcept nogil:
    # Holders stay for nanoseconds, so sleep comes last.
    cdef int attempts = 0
    while not atomic_swap_if(holders, 0, 1):
        attempts += 1
        if attempts < PAUSES_PER_YIELD:
            cpu_relax()
        else:
            sleep_while(holders, 1, FOREVER)


cdef inline void unlock(uint64_t* holders) noexcept nogil:
    change(holders, -1)


cdef inline void note_crowding(int64_t yielded, int64_t now) noexcept nogil:
    # Yielding to a busy stranger costs its whole time slice, while a sleeper who is woken runs at
    # once. So after such a loss, threads go straight to sleep for a while: for longer, if it
    # comes soon after the last such pause ended.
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
        yield_thread()
        now = nanoseconds()
        if now - yielded > SLICE_NANOSECONDS:
            note_crowding(yielded, now)
