from libc.stdint cimport uint8_t, uint64_t

from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.kernel cimport Scratch
from tidl._core.exec.sync cimport pthread_cond_t, pthread_mutex_t, pthread_t


cdef struct Step:
    void* kernel
    uint8_t** operands


cdef struct Crew


cdef struct Member:
    # The parts that nobody has claimed from this member's share: `next << 32 | end`.
    uint64_t share
    Step step
    uint8_t apart_from_share[104]
    Scratch scratch
    Crew* crew
    pthread_t thread
    uint8_t apart_from_next_member[96]


cdef struct Crew:
    Member* members
    int size
    uint64_t stopping
    uint64_t sleepers
    pthread_mutex_t mutex
    pthread_cond_t wake
    uint8_t apart_from_counter[128]
    uint64_t unfinished


cdef class ThreadPool:
    # The calling thread plus `size - 1` helpers. One caller at a time.
    cdef Crew crew
    cdef Buffer memory
    cdef int helpers
    cdef uint64_t born_at_fork

    cdef int run(self, Step step) noexcept nogil
    cdef void start(self) noexcept nogil
    cdef void stop(self) noexcept nogil
