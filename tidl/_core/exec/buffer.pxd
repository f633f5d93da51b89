from libc.stdint cimport uint8_t


cdef class Buffer:
    # Zeroed and aligned to a cache line. A view made through the buffer protocol keeps it alive.
    cdef uint8_t* data
    cdef readonly Py_ssize_t size
    cdef void* mapping
    cdef size_t mapped
