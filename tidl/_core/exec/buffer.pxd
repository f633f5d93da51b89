from cpython.buffer cimport PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint8_t


cdef class Buffer:
    # Zeroed and aligned to a cache line. A view made through the buffer protocol keeps it alive.
    cdef uint8_t* data
    cdef readonly Py_ssize_t size
    cdef void* mapping


cdef inline void* address_of(object lender, int flags) except? NULL:
    """Where an object's bytes lie. The caller keeps it alive, and from being resized."""
    cdef Py_buffer view
    PyObject_GetBuffer(lender, &view, flags)
    cdef void* data = view.buf
    PyBuffer_Release(&view)
    return data
