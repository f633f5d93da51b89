"""Aligned memory with one owner."""

from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport uint8_t, uintptr_t
from libc.string cimport memset

from tidl._core.platform cimport (
    allocate_aligned, free_aligned, map_pages, prefer_huge_pages, unmap_pages
)


cdef enum:
    CACHE_LINE = 64
    HUGE_PAGE = 2 << 20


cdef class Buffer:
    def __cinit__(self, Py_ssize_t size):
        if size < 0:
            raise ValueError(f"a buffer cannot hold {size} bytes")
        self.size = size
        if size < HUGE_PAGE // 2:
            self.data = <uint8_t*>allocate_aligned(size + 1, CACHE_LINE)
        else:
            self.mapping = map_pages(<size_t>size + 2 * HUGE_PAGE)
            # Rounded up to a huge page, NULL stays NULL.
            self.data = <uint8_t*>((<uintptr_t>self.mapping + HUGE_PAGE - 1) & -HUGE_PAGE)
        if not self.data:
            raise MemoryError(f"cannot allocate {size:,} bytes")
        if self.mapping:
            # Huge pages spare the TLB, and spread a buffer evenly over the L2 cache's sets.
            prefer_huge_pages(self.data, (size + HUGE_PAGE // 2) // HUGE_PAGE * HUGE_PAGE)
        else:
            memset(self.data, 0, size)

    def __dealloc__(self):
        if self.mapping:
            unmap_pages(self.mapping, <size_t>self.size + 2 * HUGE_PAGE)
        else:
            free_aligned(self.data)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, 0, flags)
