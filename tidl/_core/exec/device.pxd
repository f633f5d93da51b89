from libc.stdint cimport uint64_t

from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.device_queue cimport Frame, Queue, Times
from tidl._core.exec.sync cimport pthread_t


# Differs between a process and any child that it forks.
cdef uint64_t fork_count() noexcept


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
