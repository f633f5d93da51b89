from libc.stdint cimport uint8_t

from tidl._core.kernels.isa cimport VectorKernel


cdef enum:
    # A whole number of tiles of any shape.
    ROWS_AT_ONCE = 24


cdef struct Band:
    # The scores are either floats or bytes, and the stages know which. `spare` is room for bytes.
    uint8_t* floats
    uint8_t* bytes
    uint8_t* spare
    uint8_t* scratch
    # The masks that later stages take, in order. Their row `first` belongs to the band's first.
    uint8_t** masks
    Py_ssize_t first, rows, columns, pitch
    # What each row of the result is still to be multiplied by.
    bint has_gains
    float gains[ROWS_AT_ONCE]


cdef class Stage(VectorKernel):
    cdef Stage following
    cdef Py_ssize_t mask_stride

    cdef void apply(self, Band* band) noexcept nogil
    cdef void apply_all(self, Band* band) noexcept nogil
    cdef uint8_t* take_mask(self, Band* band) noexcept nogil
