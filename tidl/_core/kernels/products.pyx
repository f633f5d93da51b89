"""Products of two tensors, and attention, on the matrix engine.

The right-hand matrices are packed as its weights, in scratch memory. Sources may have any strides,
and no byte but their own is touched. A part is one matrix of the batch and a run of its rows.
"""

from libc.math cimport isnan
from libc.stdint cimport int16_t, int64_t, uint8_t
from libc.string cimport memset

from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.isa cimport InstructionSet, Span, VectorKernel, panel_bytes, share_of
from tidl._core.kernels.microkernels cimport ChannelBlock, Rows


cdef struct Matrix:
    Py_ssize_t rows, columns, row_stride, column_stride
    # For bytes: a value is `(byte ^ flip) - zero`.
    int flip, zero


cdef enum:
    # A whole number of tiles of any shape.
    ROWS_AT_ONCE = 24


cdef Matrix matrix_of(sizes):
    rows, columns, row_stride, column_stride, flip, zero = sizes
    return Matrix(rows, columns, row_stride, column_stride, flip, zero)


cdef inline Py_ssize_t padded(Py_ssize_t size) noexcept nogil:
    return (size + 63) // 64 * 64


cdef class Product(VectorKernel):
    """Operands: left, right, result. Bytes need a requantization, and floats an epilogue.

    `starts` holds, for each matrix of the batch, its offset in each operand.
    """

    cdef Matrix left, right
    cdef ChannelBlock rows
    cdef const int64_t* starts
    cdef Py_ssize_t batch, row_bytes, result_stride, right_bytes, panels_bytes
    cdef int chunks, operand_count

    def __init__(
        self, InstructionSet isa, Kernel finish, left, right, starts, Py_ssize_t result_stride,
        int chunks, int parts,
    ):
        self.use(isa, parts, finish)
        self.left, self.right = matrix_of(left), matrix_of(right)
        self.starts, self.chunks = <int64_t*>self.hold(starts), chunks
        self.batch, self.operand_count = starts.shape
        self.result_stride = result_stride
        self.rows.steps = self.steps_of(&self.right)
        self.right_bytes = self.packed_bytes(&self.right)
        # Panels lie ahead of the rest. Attention's are as long as the right matrix is wide.
        self.panels_bytes = panel_bytes(
            self.isa, ROWS_AT_ONCE, 4 * max(self.rows.steps, self.right.columns)
        )
        self.scratch_bytes = self.panels_bytes + self.right_bytes
        self.rows.requant, self.rows.epilogue = self.requant, self.epilogue
        self.rows.in_order = self.in_order
        if self.epilogue:
            self.rows.input_offsets = self.multiples(ROWS_AT_ONCE, self.left.row_stride)
            self.rows.step_offsets = self.multiples(self.rows.steps, self.left.column_stride)
            self.rows.output_offsets = self.multiples(ROWS_AT_ONCE, 1)
            return
        self.row_bytes = padded(2 * self.isa.int16_depth * self.rows.steps)
        self.scratch_bytes += ROWS_AT_ONCE * self.row_bytes
        self.rows.input_offsets = self.multiples(ROWS_AT_ONCE, self.row_bytes)
        self.rows.step_offsets = self.multiples(self.rows.steps, 2 * self.isa.int16_depth)
        self.rows.output_offsets = self.multiples(ROWS_AT_ONCE, result_stride)
        if self.isa.int16_depth != 2:
            raise ValueError("a product of bytes packs pairs of rows")

    cdef inline Py_ssize_t steps_of(self, const Matrix* matrix) noexcept nogil:
        return matrix.rows if self.epilogue else (matrix.rows + 1) // 2

    cdef inline Py_ssize_t packed_bytes(self, const Matrix* matrix) noexcept nogil:
        return self.steps_of(matrix) * padded(4 * matrix.columns)

    cdef inline Span block_of(self, const Matrix* matrix, Py_ssize_t first) noexcept nogil:
        """The columns of the block that starts at `first`. A last one is never much narrower."""
        cdef Py_ssize_t lanes = self.isa.vector_bytes // 4, most = self.isa.block_vectors
        cdef Py_ssize_t vectors = (matrix.columns - first + lanes - 1) // lanes
        cdef Py_ssize_t blocks = (vectors + most - 1) // most
        return Span(first, min(first + (vectors + blocks - 1) // blocks * lanes, matrix.columns))

    cdef void pack(self, const Matrix* matrix, const uint8_t* source, uint8_t* to) noexcept nogil:
        cdef Span block = Span(0, 0)
        cdef Rows rows
        cdef Py_ssize_t width, steps = self.steps_of(matrix)
        while block.end < matrix.columns:
            block = self.block_of(matrix, block.end)
            rows = Rows(
                source + block.first * matrix.column_stride, to, matrix.row_stride, 0, matrix.rows,
                4 * (block.end - block.first),
            )
            width = (rows.length + self.isa.vector_bytes - 1) & -self.isa.vector_bytes
            rows.target_stride = width
            if rows.length < width or (matrix.rows % 2 and not self.epilogue):
                memset(to, 0, steps * width)
            if self.epilogue:
                self.isa.copy_words(&rows, matrix.column_stride)
            else:
                pair_rows(matrix, &rows)
            to += steps * width

    cdef void multiply(
        self, ChannelBlock block, const Matrix* right, uint8_t* scratch, Py_ssize_t start,
        uint8_t* result,
    ) noexcept nogil:
        cdef Span columns = Span(0, 0)
        cdef int lanes = self.isa.vector_bytes // 4
        block.weights = scratch + start
        if self.isa.gather:
            self.isa.gather(&block, scratch - self.panels_bytes, False)
            block.input = scratch - self.panels_bytes
        while columns.end < right.columns:
            columns = self.block_of(right, columns.end)
            block.channels = columns.end - columns.first
            block.vectors = (block.channels + lanes - 1) // lanes
            if self.epilogue:
                block.output = result + 4 * columns.first
                self.isa.dense_floats(&block)
            else:
                block.output = result + columns.first
                self.isa.dense_int16(&block)
            block.weights += block.steps * block.vectors * self.isa.vector_bytes

    cdef void prepare(self, uint8_t** matrices, uint8_t* scratch) noexcept nogil:
        self.pack(&self.right, matrices[1], scratch)

    cdef void compute(self, ChannelBlock block, uint8_t* result, uint8_t* scratch) noexcept nogil:
        cdef uint8_t* widened = scratch + self.right_bytes
        cdef Py_ssize_t row
        if not self.epilogue:
            for row in range(block.pixels):
                widen_row(
                    &self.left, block.input + row * self.left.row_stride,
                    <int16_t*>(widened + row * self.row_bytes),
                )
            block.input = widened
        self.multiply(block, &self.right, scratch, 0, result)

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span batch = share_of(self.batch, part // self.chunks, self.parts // self.chunks)
        cdef Py_ssize_t runs = (self.left.rows + ROWS_AT_ONCE - 1) // ROWS_AT_ONCE, index, row, at
        cdef Span own = share_of(runs, part % self.chunks, self.chunks)
        cdef ChannelBlock block = self.rows
        cdef uint8_t* matrices[4]
        cdef uint8_t* room = scratch.data + self.panels_bytes
        cdef int last = self.operand_count - 1
        for index in range(batch.first, batch.end):
            for at in range(self.operand_count):
                matrices[at] = operands[at] + self.starts[index * self.operand_count + at]
            if scratch.holds != index:
                self.prepare(matrices, room)
                scratch.holds = index
            for at in range(own.first, own.end):
                row = at * ROWS_AT_ONCE
                block.input = matrices[0] + row * self.left.row_stride
                block.pixels = min(self.left.rows - row, <Py_ssize_t>ROWS_AT_ONCE)
                self.compute(block, matrices[last] + row * self.result_stride, room)
        return 0


cdef void widen_row(const Matrix* matrix, const uint8_t* source, int16_t* target) noexcept nogil:
    cdef Py_ssize_t at, count = matrix.columns, step = matrix.column_stride
    cdef uint8_t flip = matrix.flip
    cdef int16_t zero = matrix.zero
    if step == 1:
        for at in range(count):
            target[at] = (source[at] ^ flip) - zero
    else:
        for at in range(count):
            target[at] = (source[at * step] ^ flip) - zero


cdef void pair_rows(const Matrix* matrix, const Rows* rows) noexcept nogil:
    """To [pair of rows][column][2] int16."""
    cdef Py_ssize_t row, at, count = rows.length // 4, step = matrix.column_stride
    cdef uint8_t flip = matrix.flip
    cdef int16_t zero = matrix.zero
    cdef const uint8_t* source
    cdef int16_t* target
    for row in range(rows.rows):
        source = rows.source + row * rows.source_stride
        target = <int16_t*>(rows.target + row // 2 * rows.target_stride) + row % 2
        for at in range(count):
            target[2 * at] = (source[at * step] ^ flip) - zero


cdef class Attention(Product):
    """softmax(beta * left @ right) @ values, in floats. Operands: those three, then the result.

    Only a few rows of scores exist at a time.
    """

    cdef Matrix values
    cdef ChannelBlock scores
    cdef Py_ssize_t scores_start
    cdef float beta
    cdef bint zeroes_nan

    def __init__(self, *arguments, values, float beta, bint zeroes_nan):
        super().__init__(*arguments)
        self.values, self.beta, self.zeroes_nan = matrix_of(values), beta, zeroes_nan
        # An odd number of cache lines keeps the rows out of each other's sets.
        self.row_bytes = padded(4 * self.right.columns) | 64
        self.scores_start = self.right_bytes + self.packed_bytes(&self.values)
        self.scratch_bytes = self.panels_bytes + self.scores_start + ROWS_AT_ONCE * self.row_bytes
        self.scores = self.rows
        self.scores.steps = self.values.rows
        self.scores.step_offsets = self.multiples(self.values.rows, 4)
        self.scores.input_offsets = self.multiples(ROWS_AT_ONCE, self.row_bytes)
        self.rows.output_offsets, self.rows.epilogue = self.scores.input_offsets, NULL

    cdef void prepare(self, uint8_t** matrices, uint8_t* scratch) noexcept nogil:
        self.pack(&self.right, matrices[1], scratch)
        self.pack(&self.values, matrices[2], scratch + self.right_bytes)

    cdef void compute(self, ChannelBlock block, uint8_t* result, uint8_t* scratch) noexcept nogil:
        cdef uint8_t* scores = scratch + self.scores_start
        cdef Rows rows = Rows(
            scores, scores, self.row_bytes, self.row_bytes, block.pixels, 4 * self.right.columns
        )
        cdef Py_ssize_t row
        self.multiply(block, &self.right, scratch, 0, scores)
        self.isa.softmax_rows(&rows, self.beta, False)
        # One NaN spreads through its row's total to the whole row.
        for row in range(rows.rows * self.zeroes_nan):
            if isnan((<float*>(scores + row * self.row_bytes))[0]):
                memset(scores + row * self.row_bytes, 0, rows.length)
        block = self.scores
        block.input, block.pixels = scores, rows.rows
        self.multiply(block, &self.values, scratch, self.right_bytes, result)
