from libc.stdint cimport uint8_t, uint64_t

from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.kernel cimport Scratch
from tidl._core.platform cimport Thread


cdef struct Step:
    void* kernel
    uint8_t** operands


cdef struct Member:
    # The parts that nobody has claimed from this member's share: `next << 32 | end`.
    uint64_t share
    Step step
    uint8_t apart_from_share[104]
    Scratch scratch
    void* pool
    Thread thread
    uint8_t apart_from_next_member[96]


cdef class ThreadPool:
    # The calling thread plus `size - 1` helpers. One caller at a time.
    cdef Buffer memory
    cdef Member* members
    cdef int size
    cdef int helpers
    cdef uint64_t born_in
    cdef uint64_t stopping
    # The count that helpers sleep on.
    cdef uint64_t alarms
    cdef uint8_t apart_from_counter[128]
    cdef uint64_t unfinished

    cdef int run(self, Step step) noexcept nogil
    cdef void start(self) noexcept nogil
    cdef void stop(self) noexcept nogil
