from libc.stdint cimport int64_t, uint8_t, uint64_t

from tidl._core.buffer cimport Buffer
from tidl._core.sync cimport pthread_cond_t, pthread_mutex_t, pthread_t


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
    void* job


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


cdef struct Worker:
    pthread_t thread
    void* devices
    void* workspace


cdef class Devices:
    cdef Queue queue
    cdef Buffer memory
    cdef Worker* workers
    cdef int started
    cdef int contexts
    cdef bint observed
    cdef uint64_t born_at_fork
    cdef list workspaces
    cdef object observer
    cdef str name
    cdef object refusal
    cdef readonly bint closed
    # Of the last frame that was waited for.
    cdef readonly Times times
    cdef readonly object observation

    cdef void reset(self) noexcept
    cdef int start(self) except -1
    cdef int make_ready(self) except -1
    cdef int await_zero(self, int* counter) except -1
    cdef int admit(self, Frame* frame) except -1


cdef class Job:
    cdef Frame frame
    cdef list route
    cdef list memory
    cdef Times* landed
    cdef list arriving
    cdef object error
    cdef uint64_t launched_at_fork
    cdef readonly bint outstanding
    # Of the last frame that was waited for.
    cdef readonly int64_t busy_nanoseconds
    cdef readonly list observations

    cdef uint8_t* allocate(self, Py_ssize_t size) except NULL
    cdef bint is_moving(self) noexcept

    # Sends the frame at the first stage's edges on its way. None may be outstanding.
    cdef int launch(self) except -1

    # Waits for the frame, and raises what failed it. Gives 0 at once if none is outstanding.
    cdef int land(self, bint may_spin) except -1
