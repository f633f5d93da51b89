from libc.stdint cimport uint64_t

from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.device_queue cimport Frame, Queue, Times
from tidl._core.platform cimport Thread


cdef struct Worker:
    Thread thread
    void* devices
    void* workspace


cdef class Devices:
    cdef Queue queue
    cdef Buffer memory
    cdef Worker* workers
    cdef int started
    # A count of the started threads that have a Python thread state.
    cdef uint64_t alive
    cdef int contexts
    cdef uint64_t born_in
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
    cdef int admit(self, Frame* frame) except -1
