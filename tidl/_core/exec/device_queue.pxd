"""A frame on its way through devices, and the queue that it joins at each."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from tidl._core.exec.waiting cimport change, count_of, lock, spin_while_zero, unlock
from tidl._core.platform cimport EVERYONE, FOREVER, atomic_add, nanoseconds, sleep_on, wake_on


cdef struct Times:
    # The clock as a frame passes one stage.
    int64_t queued
    int64_t began
    int64_t ended
    int64_t left


cdef struct Queue


cdef struct Stage:
    Queue* queue
    uint8_t** edges
    Times times


cdef enum Outcome:
    COMPUTED
    FAILED
    TURNED_AWAY


cdef struct Frame:
    # A count. From being queued until this is 1, the rest belongs to the devices.
    uint64_t done
    uint64_t cancelled
    Outcome outcome
    Stage* stages
    int stage_count
    int at
    Frame* next
    # A list with a place for each stage's observation, or for the error that stopped it.
    void* reports


cdef struct Queue:
    # `mutex` guards every field but `held`. Idle threads spin on `waiting`, then sleep on it.
    uint64_t mutex
    Frame* first
    Frame* last
    uint64_t waiting
    int idle
    int spinning
    bint closing
    # A count of the frames that wait or are being computed.
    uint64_t held


cdef inline bint append(Queue* queue, Frame* frame, int most_held) noexcept nogil:
    """False if the queue is closing or full."""
    lock(&queue.mutex)
    if queue.closing or count_of(&queue.held) >= most_held:
        unlock(&queue.mutex)
        return False
    frame.stages[frame.at].times.queued = nanoseconds()
    frame.next = NULL
    if queue.first:
        queue.last.next = frame
    else:
        queue.first = frame
    queue.last = frame
    change(&queue.held, 1)
    # Spinning threads take the first frames. Each later one wakes a sleeper, while any is left.
    cdef int place = atomic_add(&queue.waiting, 1)
    cdef bint needs_sleeper = queue.spinning < place <= queue.idle
    unlock(&queue.mutex)
    if needs_sleeper:
        wake_on(&queue.waiting, 1)
    return True


cdef inline Frame* take(Queue* queue) noexcept nogil:
    """The oldest frame, or NULL once the queue is closing and empty."""
    lock(&queue.mutex)
    if not queue.waiting:
        queue.idle += 1
        queue.spinning += 1
        unlock(&queue.mutex)
        spin_while_zero(&queue.waiting)
        lock(&queue.mutex)
        queue.spinning -= 1
        while not queue.waiting:
            unlock(&queue.mutex)
            sleep_on(&queue.waiting, 0, FOREVER)
            lock(&queue.mutex)
        queue.idle -= 1
    cdef Frame* frame = queue.first
    if frame:
        queue.first = frame.next
        atomic_add(&queue.waiting, -1)
    unlock(&queue.mutex)
    return frame


cdef inline void close_queue(Queue* queue) noexcept nogil:
    lock(&queue.mutex)
    queue.closing = True
    # The queue's end waits behind its frames, for every thread to find.
    atomic_add(&queue.waiting, 1)
    unlock(&queue.mutex)
    wake_on(&queue.waiting, EVERYONE)
