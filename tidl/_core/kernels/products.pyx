"""Products of two tensors, and attention, on the matrix engine.

The right-hand matrices are packed as its weights, in scratch memory. Sources may have any strides,
and no byte but their own is touched. A part is one matrix of the batch and a run of its rows.
"""

cimport cython
from libc.stdint cimport int16_t, int64_t, uint8_t
from libc.string cimport memset

from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.isa cimport InstructionSet, Span, VectorKernel, panel_bytes, share_of
from tidl._core.kernels.microkernels cimport PAIR_MULTIPLY, ChannelBlock, RowPairs, Rows
from tidl._core.kernels.scores cimport ROWS_AT_ONCE, Band, Stage


cdef struct Matrix:
    Py_ssize_t rows, columns, row_stride, column_stride
    # For bytes: a value is `(byte ^ flip) - zero`.
    int flip, zero


cdef enum:
    MOST_OPERANDS = 16


cdef Matrix matrix_of(sizes):
    rows, columns, row_stride, column_stride, flip, zero = sizes
    return Matrix(rows, columns, row_stride, column_stride, flip, zero)


cdef inline Py_ssize_t padded(Py_ssize_t size) noexcept nogil:
    return (size + 63) // 64 * 64


@cython.final
cdef class Multiplier(VectorKernel):
    """Multiplies bands of one matrix's rows by another matrix, within a Product.

    Bytes need a requantization. Floats need an epilogue, or are stored in whole vectors.
    Its scratch holds the packed matrix, then panels, then rows as int16.
    """

    cdef Matrix left, right
    cdef ChannelBlock rows
    cdef Py_ssize_t result_stride, row_bytes, panels_start, widened_start

    def __init__(self, InstructionSet isa, Kernel finish, left, right, Py_ssize_t result_stride):
        self.use(isa, 1, finish)
        self.left, self.right = matrix_of(left), matrix_of(right)
        self.result_stride = result_stride
        steps = self.rows.steps = (self.right.rows + 1) // 2 if self.requant else self.right.rows
        self.panels_start = steps * padded(4 * self.right.columns)
        self.widened_start = self.panels_start + panel_bytes(self.isa, ROWS_AT_ONCE, 4 * steps)
        self.row_bytes = padded(4 * steps) if self.requant else 0
        self.scratch_bytes = self.widened_start + ROWS_AT_ONCE * self.row_bytes
        self.rows.requant, self.rows.epilogue = self.requant, self.epilogue
        self.rows.in_order = self.in_order
        strides = (self.row_bytes, 4) if self.requant else left[2:4]
        self.rows.input_offsets = self.multiples(ROWS_AT_ONCE, strides[0])
        self.rows.step_offsets = self.multiples(steps, strides[1])
        self.rows.output_offsets = self.multiples(
            ROWS_AT_ONCE, 1 if self.epilogue else result_stride
        )
        if self.isa.int16_depth != 2:
            raise ValueError("a product of bytes packs pairs of rows")

    cdef inline Span block_of(self, Py_ssize_t first) noexcept nogil:
        """The columns of the block that starts at `first`. A last one is never much narrower."""
        cdef Py_ssize_t lanes = self.isa.vector_bytes // 4, most = self.isa.block_vectors
        cdef Py_ssize_t columns = self.right.columns, vectors, blocks
        if columns - first >= 2 * most * lanes:
            return Span(first, first + most * lanes)
        vectors = (columns - first + lanes - 1) // lanes
        blocks = (vectors + most - 1) // most
        return Span(first, min(first + (vectors + blocks - 1) // blocks * lanes, columns))

    cdef void pack(self, const uint8_t* source, uint8_t* scratch) noexcept nogil:
        cdef const Matrix* matrix = &self.right
        cdef Span block = Span(0, 0)
        cdef Rows rows = Rows(NULL, scratch, matrix.row_stride, 0, matrix.rows, 0)
        while block.end < matrix.columns:
            block = self.block_of(block.end)
            rows.source = source + block.first * matrix.column_stride
            rows.length = 4 * (block.end - block.first)
            rows.target_stride = (rows.length + self.isa.vector_bytes - 1) & -self.isa.vector_bytes
            if rows.length < rows.target_stride:
                memset(rows.target, 0, self.rows.steps * rows.target_stride)
            if not self.requant:
                self.isa.copy_words(&rows, matrix.column_stride)
            elif matrix.row_stride == 1:
                self.pair_columns(&rows, scratch + self.widened_start)
            else:
                pair_rows(matrix, &rows)
            rows.target += self.rows.steps * rows.target_stride

    cdef void pair_columns(self, const Rows* rows, uint8_t* widened) noexcept nogil:
        """`pair_rows`, where a column's values are adjacent."""
        cdef Py_ssize_t first, at, count, step = self.right.column_stride
        cdef Rows pairs = Rows(widened, NULL, 4, rows.target_stride, self.rows.steps, 0)
        for first in range(0, rows.length // 4, 16):
            count = min(rows.length // 4 - first, 16)
            for at in range(count):
                widen(
                    &self.right, rows.source + (first + at) * step, 1, rows.rows,
                    <int16_t*>(widened + at * self.row_bytes),
                )
            pairs.target, pairs.length = rows.target + 4 * first, 4 * count
            self.isa.copy_words(&pairs, self.row_bytes)

    cdef void multiply(
        self, const uint8_t* source, Py_ssize_t rows, uint8_t* result, uint8_t* scratch
    ) noexcept nogil:
        cdef ChannelBlock block = self.rows
        cdef Span columns = Span(0, 0)
        cdef Py_ssize_t lanes = self.isa.vector_bytes // 4, row
        block.input, block.pixels, block.weights = source, rows, scratch
        if self.requant:
            block.input = scratch + self.widened_start
            for row in range(rows):
                widen(
                    &self.left, source + row * self.left.row_stride, self.left.column_stride,
                    self.left.columns, <int16_t*>(block.input + row * self.row_bytes),
                )
        if self.isa.gather:
            self.isa.gather(&block, scratch + self.panels_start, False)
            block.input = scratch + self.panels_start
        while columns.end < self.right.columns:
            columns = self.block_of(columns.end)
            block.channels = columns.end - columns.first
            block.vectors = (block.channels + lanes - 1) // lanes
            if self.requant:
                block.output = result + columns.first
                self.isa.dense_int16(&block)
            else:
                block.output = result + 4 * columns.first
                self.isa.dense_floats(&block)
            block.weights += block.steps * block.vectors * self.isa.vector_bytes


cdef inline void widen(
    const Matrix* matrix, const uint8_t* source, Py_ssize_t step, Py_ssize_t count, int16_t* target
) noexcept nogil:
    """An odd count is made even with a zero."""
    cdef Py_ssize_t at
    cdef uint8_t flip = matrix.flip
    cdef int16_t zero = matrix.zero
    if step == 1:
        for at in range(count):
            target[at] = (source[at] ^ flip) - zero
    else:
        for at in range(count):
            target[at] = (source[at * step] ^ flip) - zero
    if count & 1:
        target[count] = 0


cdef void pair_rows(const Matrix* matrix, const Rows* rows) noexcept nogil:
    """To [pair of rows][column][2] int16. A last odd row is repeated, to meet `widen`'s zero."""
    cdef Py_ssize_t row, at, count = rows.length // 4, step = matrix.column_stride
    cdef uint8_t flip = matrix.flip
    cdef int16_t zero = matrix.zero
    cdef const uint8_t* upper
    cdef const uint8_t* lower
    cdef int16_t* target
    for row in range(0, rows.rows, 2):
        upper = rows.source + row * rows.source_stride
        lower = upper + rows.source_stride * (row + 1 < rows.rows)
        target = <int16_t*>(rows.target + row // 2 * rows.target_stride)
        for at in range(count):
            target[2 * at] = (upper[at * step] ^ flip) - zero
            target[2 * at + 1] = (lower[at * step] ^ flip) - zero


cdef class Product(VectorKernel):
    """Operands: left, right, result. `starts` holds each matrix's offset in each operand."""

    cdef Multiplier first
    cdef const int64_t* starts
    cdef Py_ssize_t batch
    cdef int chunks, operand_count

    def __init__(
        self, InstructionSet isa, Multiplier first not None, starts, int chunks, int parts
    ):
        self.use(isa, parts)
        self.first, self.starts, self.chunks = first, <int64_t*>self.hold(starts), chunks
        self.batch, self.operand_count = starts.shape
        self.scratch_bytes = first.scratch_bytes
        if self.operand_count > MOST_OPERANDS:
            raise ValueError(f"a product has at most {MOST_OPERANDS} operands")

    cdef void prepare(self, uint8_t** matrices, uint8_t* scratch) noexcept nogil:
        self.first.pack(matrices[1], scratch)

    cdef void compute(
        self, uint8_t** matrices, Py_ssize_t first, Py_ssize_t rows, uint8_t* scratch
    ) noexcept nogil:
        self.first.multiply(
            matrices[0] + first * self.first.left.row_stride, rows,
            matrices[2] + first * self.first.result_stride, scratch,
        )

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span batch = share_of(self.batch, part // self.chunks, self.parts // self.chunks)
        cdef Py_ssize_t rows = self.first.left.rows, most = ROWS_AT_ONCE, index, at
        cdef Span own = share_of((rows + most - 1) // most, part % self.chunks, self.chunks)
        cdef uint8_t* matrices[MOST_OPERANDS]
        for index in range(batch.first, batch.end):
            for at in range(self.operand_count):
                matrices[at] = operands[at] + self.starts[index * self.operand_count + at]
            if scratch.holds != index:
                self.prepare(matrices, scratch.data)
                scratch.holds = index
            for at in range(own.first, own.end):
                self.compute(matrices, at * most, min(rows - at * most, most), scratch.data)
        return 0


cdef class Attention(Product):
    """`stages(queries @ keys) @ values`. Operands: queries, keys, any masks, values, the result.

    Only a band of scores exists at a time, whose rows lie `pitch` values apart.
    """

    cdef Multiplier second
    cdef Stage stages
    cdef Py_ssize_t pitch, band_start

    def __init__(
        self, *arguments, Stage stages not None, Multiplier second not None, Py_ssize_t pitch
    ):
        super().__init__(*arguments)
        self.stages, self.second, self.pitch = stages, second, pitch
        self.band_start = self.first.scratch_bytes + second.scratch_bytes
        self.scratch_bytes = self.band_start + 6 * ROWS_AT_ONCE * pitch + stages.scratch_bytes

    cdef void prepare(self, uint8_t** matrices, uint8_t* scratch) noexcept nogil:
        self.first.pack(matrices[1], scratch)
        self.second.pack(matrices[self.operand_count - 2], scratch + self.first.scratch_bytes)

    cdef void compute(
        self, uint8_t** matrices, Py_ssize_t first, Py_ssize_t rows, uint8_t* scratch
    ) noexcept nogil:
        cdef Py_ssize_t size = ROWS_AT_ONCE * self.pitch, stride = self.second.result_stride
        cdef uint8_t* result = matrices[self.operand_count - 1] + first * stride
        cdef Band band
        cdef RowPairs scaled
        band.floats = scratch + self.band_start
        band.bytes, band.spare = band.floats + 4 * size, band.floats + 5 * size
        band.scratch, band.masks, band.has_gains = band.floats + 6 * size, matrices + 2, False
        band.first, band.rows = first, rows
        band.columns, band.pitch = self.first.right.columns, self.pitch
        self.first.multiply(
            matrices[0] + first * self.first.left.row_stride, rows,
            band.bytes if self.first.requant else band.floats, scratch,
        )
        self.stages.apply_all(&band)
        self.second.multiply(
            band.bytes if self.second.requant else band.floats, rows, result,
            scratch + self.first.scratch_bytes,
        )
        if band.has_gains:
            scaled = RowPairs(
                result, <uint8_t*>band.gains, result, stride, 4, stride, rows,
                4 * self.second.right.columns, True, False,
            )
            self.isa.combine_floats(&scaled, PAIR_MULTIPLY)
