"""Kernels along the middle axis of dense (outer, count, inner) floats."""

from libc.stdint cimport uint8_t

from tidl._core.exec.kernel cimport Scratch
from tidl._core.kernels.isa cimport InstructionSet, Span, VectorKernel, share_of
from tidl._core.kernels.microkernels cimport Norm, Rows


cdef enum:
    COLUMNS_AT_ONCE = 256


cdef class FloatReduction(VectorKernel):
    # Parts divide whole rows if `inner` is 1, and otherwise runs of 16 columns.
    cdef Py_ssize_t outer, count, inner

    def __init__(self, InstructionSet isa, sizes, int parts):
        self.use(isa, parts)
        self.outer, self.count, self.inner = sizes

    cdef void along_rows(self, Rows* rows) noexcept nogil:
        pass

    cdef void down_columns(
        self, Rows* rows, uint8_t* result, uint8_t* scratch
    ) noexcept nogil:
        """`result` is where one value for each of these columns belongs."""

    cdef void share_rows(self, uint8_t** operands, int part) noexcept nogil:
        cdef Span own = share_of(self.outer, part, self.parts)
        cdef Py_ssize_t length = 4 * self.count, start = own.first * length
        cdef Rows rows = Rows(
            operands[0] + start, operands[1] + start, length, length, own.end - own.first, length
        )
        self.along_rows(&rows)

    cdef void share_columns(self, uint8_t** operands, int part, uint8_t* scratch) noexcept nogil:
        cdef Py_ssize_t runs = (self.inner + 15) // 16, outer, column, start
        cdef Span own = share_of(self.outer * runs, part, self.parts)
        cdef Rows rows = Rows(NULL, NULL, 4 * self.inner, 4 * self.inner, self.count, 0)
        while own.first < own.end:
            outer, column = own.first // runs, own.first % runs * 16
            start = 4 * (outer * self.count * self.inner + column)
            rows.source, rows.target = operands[0] + start, operands[1] + start
            rows.length = 4 * min(
                <Py_ssize_t>COLUMNS_AT_ONCE, self.inner - column, 16 * (own.end - own.first)
            )
            self.down_columns(&rows, operands[1] + 4 * (outer * self.inner + column), scratch)
            own.first += (rows.length + 63) // 64


cdef class FloatFold(FloatReduction):
    """Folds a function of pairs over the axis, and divides by `divisor`."""

    cdef int function
    cdef double divisor

    def __init__(self, *arguments, int function, double divisor):
        super().__init__(*arguments)
        self.function, self.divisor = function, divisor
        self.scratch_bytes = COLUMNS_AT_ONCE * sizeof(double)

    cdef void down_columns(self, Rows* rows, uint8_t* result, uint8_t* scratch) noexcept nogil:
        cdef double* totals = <double*>scratch
        cdef double divisor = self.divisor
        cdef Py_ssize_t at
        self.isa.fold_rows(rows, totals, self.function)
        for at in range(rows.length // 4):
            (<float*>result)[at] = totals[at] / divisor

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        self.share_columns(operands, part, scratch.data)
        return 0


cdef class FloatSoftmax(FloatReduction):
    cdef float beta
    cdef bint logarithm

    def __init__(self, *arguments, float beta, bint logarithm):
        super().__init__(*arguments)
        self.beta, self.logarithm = beta, logarithm

    cdef void along_rows(self, Rows* rows) noexcept nogil:
        self.isa.softmax_rows(rows, self.beta, self.logarithm)

    cdef void down_columns(self, Rows* rows, uint8_t* result, uint8_t* scratch) noexcept nogil:
        self.isa.softmax_columns(rows, self.beta, self.logarithm)

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        if self.inner == 1:
            self.share_rows(operands, part)
        else:
            self.share_columns(operands, part, scratch.data)
        return 0


cdef class FloatNorm(FloatReduction):
    """Along rows: `inner` is 1."""

    cdef Norm norm

    def __init__(self, *arguments, gains, offsets, float epsilon, bint centres):
        super().__init__(*arguments)
        self.norm = Norm(<uint8_t*>self.hold(gains), <uint8_t*>self.hold(offsets), epsilon, centres)

    cdef void along_rows(self, Rows* rows) noexcept nogil:
        self.isa.normalize(rows, &self.norm)

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        self.share_rows(operands, part)
        return 0
