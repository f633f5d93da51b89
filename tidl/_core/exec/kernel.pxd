from libc.stdint cimport int64_t, uint8_t


cdef struct Scratch:
    # One thread's memory: `scratch_bytes` long, aligned to a cache line, of any content.
    uint8_t* data
    # What an earlier part of this same step left in `data`, in the kernel's terms. Else -1.
    int64_t holds


cdef class Kernel:
    # One step's computation, fixed when it is made and shared by every device.
    # It is cut into `parts` that may run in any order and at the same time.
    cdef readonly int parts
    cdef readonly Py_ssize_t scratch_bytes
    cdef list held

    # `operands` are the step's inputs, then its outputs. Allocates nothing and changes nothing
    # in `self`. Only a kernel of one part, made for one workspace, may fail: it returns nonzero,
    # and `take_error` then gives the exception.
    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil

    # Keeps a C-contiguous array alive as long as the kernel, and gives its data. None gives NULL.
    cdef void* hold(self, object array) except? NULL
