"""What a plan is made of."""

from cpython.buffer cimport PyBUF_SIMPLE
from libc.stdint cimport uint8_t

from tidl._core.exec.buffer cimport address_of


cdef class Kernel:
    def __cinit__(self):
        self.parts = 1
        self.held = []

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        return 1

    cdef void* hold(self, object array) except? NULL:
        self.held.append(array)
        return NULL if array is None else address_of(array, PyBUF_SIMPLE)

    def take_error(self):
        return NotImplementedError(f"{type(self).__name__} computes nothing")


cdef class PythonKernel(Kernel):
    """Calls a function, with the GIL. The function has its own views of the arena."""

    cdef object function
    cdef object error

    def __init__(self, function):
        self.function = function

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        with gil:
            try:
                self.function()
            except BaseException as error:
                self.error = error
                return 1
        return 0

    def take_error(self):
        error, self.error = self.error, None
        return error
