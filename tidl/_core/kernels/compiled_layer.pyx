"""Runs a user's native layer, without the GIL."""

from libc.stdint cimport uint8_t, uintptr_t
from libc.string cimport memset

from tidl._core.exec.kernel cimport Kernel, Scratch


cdef extern from "tidl_udl.h" nogil:
    ctypedef struct tidl_shape:
        size_t size

    ctypedef struct tidl_layer:
        size_t input_count
        size_t output_count
        const tidl_shape* outputs

    ctypedef struct tidl_udl:
        bint (*execute)(void*, const tidl_layer*, const float* const*, float* const*) noexcept nogil


cdef bint holds_nan(const float* values, size_t count) noexcept nogil:
    # No early exit, so that the loop is vectorised.
    cdef int found = 0
    cdef size_t index
    for index in range(count):
        found |= values[index] != values[index]
    return found


cdef class CompiledKernel(Kernel):
    """Takes the addresses of a `tidl_udl`, a `tidl_layer` that is set up, and the cookie.

    `instance` keeps those alive and words the errors. The operands are float32.
    """

    cdef const tidl_udl* calls
    cdef const tidl_layer* layer
    cdef void* cookie
    cdef object instance
    cdef Py_ssize_t output_with_nan

    def __init__(self, uintptr_t calls, uintptr_t layer, uintptr_t cookie, instance):
        self.calls = <const tidl_udl*>calls
        self.layer = <const tidl_layer*>layer
        self.cookie = <void*>cookie
        self.instance = instance

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef float** outputs = <float**>operands + self.layer.input_count
        cdef size_t index
        for index in range(self.layer.output_count):
            memset(outputs[index], 0, self.layer.outputs[index].size * sizeof(float))
        if not self.calls.execute(self.cookie, self.layer, <const float**>operands, outputs):
            self.output_with_nan = -1
            return 1
        for index in range(self.layer.output_count):
            if holds_nan(outputs[index], self.layer.outputs[index].size):
                self.output_with_nan = index
                return 1
        return 0

    def take_error(self):
        if self.output_with_nan < 0:
            return self.instance.failure("execute returned false")
        return self.instance.nan_failure(self.output_with_nan)
