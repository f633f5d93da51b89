"""What happens to a band of attention's scores, between its two products."""

from libc.math cimport isnan
from libc.stdint cimport uint8_t
from libc.string cimport memset

from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.isa cimport InstructionSet, VectorKernel
from tidl._core.kernels.microkernels cimport PAIR_MULTIPLY, RowPairs, Rows
from tidl._core.kernels.reduction cimport Softmax


ctypedef fused Score:
    uint8_t
    float


cdef class Stage(VectorKernel):
    """One link of a chain. A mask's values are adjacent, and its rows `mask_stride` bytes apart."""

    def __init__(self, InstructionSet isa, Stage following, Py_ssize_t mask_stride=0):
        self.use(isa, 1)
        self.following, self.mask_stride = following, mask_stride
        self.scratch_bytes = 0 if following is None else following.scratch_bytes

    cdef void apply(self, Band* band) noexcept nogil:
        pass

    cdef void apply_all(self, Band* band) noexcept nogil:
        self.apply(band)
        if self.following is not None:
            self.following.apply_all(band)

    cdef uint8_t* take_mask(self, Band* band) noexcept nogil:
        cdef uint8_t* mask = band.masks[0]
        band.masks += 1
        return mask + band.first * self.mask_stride


cdef inline Rows float_rows(const Band* band) noexcept nogil:
    return Rows(
        band.floats, band.floats, 4 * band.pitch, 4 * band.pitch, band.rows, 4 * band.columns
    )


cdef inline RowPairs float_pairs(
    const Band* band, const void* other, Py_ssize_t stride, bint moves
) noexcept nogil:
    return RowPairs(
        band.floats, <const uint8_t*>other, band.floats, 4 * band.pitch, stride, 4 * band.pitch,
        band.rows, 4 * band.columns, True, moves,
    )


cdef class Convert(Stage):
    cdef float scale
    cdef int zero_point
    cdef bint quantizes

    def __init__(self, *arguments, float scale, int zero_point, bint quantizes):
        super().__init__(*arguments)
        self.scale, self.zero_point, self.quantizes = scale, zero_point, quantizes

    cdef void apply(self, Band* band) noexcept nogil:
        cdef Py_ssize_t count = band.rows * band.pitch
        if self.quantizes:
            self.isa.quantize(band.floats, band.bytes, count, self.scale, self.zero_point, False)
        else:
            self.isa.dequantize(band.bytes, band.floats, count, self.scale, self.zero_point)


cdef class Scale(Stage):
    cdef float gain

    def __init__(self, *arguments, float gain):
        super().__init__(*arguments)
        self.gain = gain

    cdef void apply(self, Band* band) noexcept nogil:
        cdef RowPairs pairs = float_pairs(band, &self.gain, 0, False)
        self.isa.combine_floats(&pairs, PAIR_MULTIPLY)


cdef class LookUp(Stage):
    cdef const uint8_t* table

    def __init__(self, *arguments, table):
        super().__init__(*arguments)
        self.table = <uint8_t*>self.hold(table)

    cdef void apply(self, Band* band) noexcept nogil:
        cdef Rows rows = Rows(band.bytes, band.bytes, 0, 0, 1, band.rows * band.pitch)
        self.isa.look_up(&rows, self.table)


cdef class CombineFloats(Stage):
    """A function of pairs, whose operand at `place` is the scores. The other is a mask."""

    cdef int function, place

    def __init__(self, *arguments, int function, int place):
        super().__init__(*arguments)
        self.function, self.place = function, place

    cdef void apply(self, Band* band) noexcept nogil:
        cdef RowPairs pairs = float_pairs(band, self.take_mask(band), self.mask_stride, True)
        if self.place:
            pairs.first, pairs.second = pairs.second, pairs.first
            pairs.first_stride, pairs.second_stride = pairs.second_stride, pairs.first_stride
        self.isa.combine_floats(&pairs, self.function)


cdef class CombineBytes(Stage):
    """The same for bytes, by an element-wise kernel that is one row long."""

    cdef Kernel kernel
    cdef int place

    def __init__(self, *arguments, Kernel kernel not None, int place):
        super().__init__(*arguments)
        self.kernel, self.place = kernel, place
        self.scratch_bytes = max(self.scratch_bytes, kernel.scratch_bytes)

    cdef void apply(self, Band* band) noexcept nogil:
        cdef uint8_t* mask = self.take_mask(band)
        cdef uint8_t* operands[3]
        cdef Scratch scratch = Scratch(band.scratch, -1)
        cdef Py_ssize_t row
        cdef int part
        for row in range(band.rows):
            operands[2] = operands[self.place] = band.bytes + row * band.pitch
            operands[1 - self.place] = mask + row * self.mask_stride
            for part in range(self.kernel.parts):
                self.kernel.run(operands, part, &scratch)


cdef class Fill(Stage):
    """Puts `value` wherever a boolean mask is `where`."""

    cdef float value
    cdef bint where, of_bytes

    def __init__(self, *arguments, float value, bint where, bint of_bytes):
        super().__init__(*arguments)
        self.value, self.where, self.of_bytes = value, where, of_bytes

    cdef void apply(self, Band* band) noexcept nogil:
        cdef const uint8_t* mask = self.take_mask(band)
        cdef Py_ssize_t row, start
        for row in range(band.rows):
            start = row * band.pitch
            if self.of_bytes:
                fill(band.bytes + start, mask, band.columns, self.where, <uint8_t>self.value)
            else:
                fill(<float*>band.floats + start, mask, band.columns, self.where, self.value)
            mask += self.mask_stride


cdef inline void fill(
    Score* scores, const uint8_t* mask, Py_ssize_t count, bint where, Score value
) noexcept nogil:
    cdef Py_ssize_t at
    cdef Score kept
    for at in range(count):
        kept = scores[at]
        scores[at] = value if (mask[at] != 0) == where else kept


cdef class SoftmaxOfFloats(Stage):
    """With `zeroes_nan`, weights that are NaN count as 0.

    The last stage leaves its division to the result, whose rows are mostly far shorter.
    """

    cdef float beta
    cdef bint zeroes_nan

    def __init__(self, *arguments, float beta, bint zeroes_nan):
        super().__init__(*arguments)
        self.beta, self.zeroes_nan = beta, zeroes_nan

    cdef void apply(self, Band* band) noexcept nogil:
        cdef Rows rows = float_rows(band)
        cdef RowPairs pairs = float_pairs(band, band.gains, 4, False)
        cdef Py_ssize_t row
        self.isa.exponentiate_rows(&rows, self.beta, band.gains)
        for row in range(band.rows):
            # One NaN spreads through its row's total to the whole row.
            if self.zeroes_nan and isnan(band.gains[row]):
                memset(band.floats + row * rows.target_stride, 0, rows.length)
                band.gains[row] = 1
            band.gains[row] = 1 / band.gains[row]
        band.has_gains = self.following is None
        if not band.has_gains:
            self.isa.combine_floats(&pairs, PAIR_MULTIPLY)


cdef class SoftmaxOfBytes(Stage):
    cdef Softmax kernel

    def __init__(self, *arguments, Softmax kernel not None):
        super().__init__(*arguments)
        self.kernel = kernel
        self.scratch_bytes = max(self.scratch_bytes, kernel.scratch_bytes)

    cdef void apply(self, Band* band) noexcept nogil:
        self.kernel.along_rows(
            Rows(band.bytes, band.spare, band.pitch, band.pitch, band.rows, band.columns),
            band.scratch,
        )
        band.bytes, band.spare = band.spare, band.bytes
