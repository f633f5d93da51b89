"""Aligned memory with one owner."""

from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport uint8_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memset
from posix.mman cimport (
    MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap
)
from posix.stdlib cimport posix_memalign


cdef extern from "<sys/mman.h>" nogil:
    """
    #ifdef MADV_HUGEPAGE
    #define prefer_huge_pages(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define prefer_huge_pages(start, size) ((void)0)
    #endif
    """
    void prefer_huge_pages(void* start, size_t size)


cdef enum:
    CACHE_LINE = 64
    HUGE_PAGE = 2 << 20


cdef class Buffer:
    def __cinit__(self, Py_ssize_t size):
        if size < 0:
            raise ValueError(f"a buffer cannot hold {size} bytes")
        self.size = size
        if size < HUGE_PAGE // 2:
            if posix_memalign(<void**>&self.data, CACHE_LINE, size + 1) != 0:
                raise MemoryError(f"cannot allocate {size:,} bytes")
            memset(self.data, 0, size)
            return
        # Huge pages spare the TLB, and spread a buffer evenly over the L2 cache's sets.
        cdef size_t mapped = <size_t>size + 2 * HUGE_PAGE
        cdef void* mapping = mmap(
            NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0
        )
        if mapping == MAP_FAILED:
            raise MemoryError(f"cannot allocate {size:,} bytes")
        self.mapping, self.mapped = mapping, mapped
        self.data = <uint8_t*>mapping + (-<uintptr_t>mapping) % <uintptr_t>HUGE_PAGE
        prefer_huge_pages(self.data, (size + HUGE_PAGE // 2) // HUGE_PAGE * HUGE_PAGE)

    def __dealloc__(self):
        if self.mapping:
            munmap(self.mapping, self.mapped)
        else:
            free(self.data)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, 0, flags)
