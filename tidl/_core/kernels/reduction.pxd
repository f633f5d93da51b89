cimport cython
from libc.stdint cimport int64_t, uint8_t

from tidl._core.kernels.isa cimport VectorKernel
from tidl._core.kernels.microkernels cimport Rows


cdef class Reduction(VectorKernel):
    # Parts divide the outer axis, or the inner one where there is no outer.
    cdef Py_ssize_t outer, count, inner

    cdef void reduce(
        self, Rows* rows, uint8_t* output, Py_ssize_t outer, Py_ssize_t column, uint8_t* scratch
    ) noexcept nogil


@cython.final
cdef class Softmax(Reduction):
    # One of these two is NULL.
    cdef const double* exponentials
    cdef const int64_t* fractions
    # The fractions as a total takes them, with 19 bits after the point. The largest is last.
    cdef int64_t terms[256]
    cdef double steps_per_unit
    cdef float step
    cdef int zero_point
    cdef bint rounds_down

    cdef uint8_t probability(self, int below, double total) noexcept nogil
    cdef int64_t fixed_total(
        self, const uint8_t* source, Py_ssize_t inner, uint8_t* largest
    ) noexcept nogil
    cdef void in_fixed_point(self, const uint8_t* source, uint8_t* target) noexcept nogil
    cdef void compute_column(self, const uint8_t* source, uint8_t* target) noexcept nogil
    cdef void estimate_columns(
        self, const uint8_t* source, uint8_t* target, Py_ssize_t columns, uint8_t* floats
    ) noexcept nogil
    # Where `inner` is 1. Rows lie at most 32 bytes further apart than they are long.
    cdef void along_rows(self, Rows rows, uint8_t* scratch) noexcept nogil
