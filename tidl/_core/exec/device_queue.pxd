"""A frame on its way through devices, and the queue that it joins at each."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from tidl._core.exec.sync cimport (
    atomic_add, atomic_get, atomic_swap_if, nanoseconds, pthread_cond_broadcast, pthread_cond_t,
    pthread_cond_wait, pthread_mutex_t, pthread_mutex_unlock,
)
from tidl._core.exec.waiting cimport lock, nap, pthread_cond_signal, spin_while_zero


cdef enum:
    # Bits of `Frame.progress`.
    HAS_SLEEPER = 1
    DONE = 2


cdef struct Times:
    # The monotonic clock as a frame passes one stage.
    int64_t queued
    int64_t began
    int64_t ended
    int64_t left


cdef struct Queue


cdef struct Stage:
    Queue* queue
    uint8_t** edges
    Times times


cdef struct Bell:
    pthread_mutex_t mutex
    pthread_cond_t ring


cdef enum Outcome:
    COMPUTED
    FAILED
    TURNED_AWAY


cdef struct Frame:
    # Between being queued and `progress` reaching DONE, the rest belongs to the devices.
    uint64_t progress
    uint64_t cancelled
    Outcome outcome
    Stage* stages
    int stage_count
    int at
    Frame* next
    Bell* bell
    # A list with a place for each stage's observation, or for the error that stopped it.
    void* reports


cdef struct Queue:
    # `mutex` guards every field. `waiting` is also read without it, by threads that spin.
    pthread_mutex_t mutex
    pthread_cond_t work
    pthread_cond_t changed
    Frame* first
    Frame* last
    uint64_t waiting
    int held
    int spinning
    int alive
    int unready
    bint closing


cdef inline bint append(Queue* queue, Frame* frame) noexcept nogil:
    """Needs the queue's mutex. False if the queue takes no more frames."""
    if queue.closing:
        return False
    frame.stages[frame.at].times.queued = nanoseconds()
    frame.next = NULL
    if queue.first:
        queue.last.next = frame
    else:
        queue.first = frame
    queue.last = frame
    queue.held += 1
    if <int>atomic_add(&queue.waiting, 1) > queue.spinning:
        pthread_cond_signal(&queue.work)
    return True


cdef inline Frame* take(Queue* queue) noexcept nogil:
    """The oldest frame, or NULL once the queue is closing and empty."""
    lock(&queue.mutex)
    if not queue.first and not queue.closing:
        queue.spinning += 1
        pthread_mutex_unlock(&queue.mutex)
        spin_while_zero(&queue.waiting)
        lock(&queue.mutex)
        queue.spinning -= 1
    while not queue.first and not queue.closing:
        pthread_cond_wait(&queue.work, &queue.mutex)
    cdef Frame* frame = queue.first
    if frame:
        queue.first = frame.next
        atomic_add(&queue.waiting, -1)
    pthread_mutex_unlock(&queue.mutex)
    return frame


cdef inline void change(Queue* queue, int* counter, int by) noexcept nogil:
    lock(&queue.mutex)
    counter[0] += by
    pthread_cond_broadcast(&queue.changed)
    pthread_mutex_unlock(&queue.mutex)


cdef inline void finish(Frame* frame) noexcept nogil:
    cdef Bell* bell = frame.bell
    if atomic_add(&frame.progress, DONE) & HAS_SLEEPER:
        lock(&bell.mutex)
        pthread_mutex_unlock(&bell.mutex)
        pthread_cond_broadcast(&bell.ring)


cdef inline void sleep_until_done(Frame* frame, int64_t longest) noexcept nogil:
    lock(&frame.bell.mutex)
    atomic_swap_if(&frame.progress, 0, HAS_SLEEPER)
    if atomic_get(&frame.progress) == HAS_SLEEPER:
        nap(&frame.bell.ring, &frame.bell.mutex, longest)
    pthread_mutex_unlock(&frame.bell.mutex)
