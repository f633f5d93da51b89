"""Kernels along the middle axis of dense (outer, count, inner) bytes."""

from libc.math cimport floor, rint
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcmp, memcpy, memset

from tidl._core.kernels.isa cimport (
    InstructionSet, PackedRequantization, Span, VectorKernel, lines_of, share_of
)
from tidl._core.exec.kernel cimport Scratch
from tidl._core.kernels.microkernels cimport MAX_VECTOR_BYTES, Rows


cdef enum:
    COLUMNS_AT_ONCE = 2048
    # The most values that a softmax estimates together, and the longest sum down a column.
    MOST_ESTIMATES = 4096
    MOST_ESTIMATED_ROWS = 256


cdef class Reduction(VectorKernel):
    # Parts divide the outer axis, or the inner one where there is no outer.
    cdef Py_ssize_t outer, count, inner

    def __init__(self, InstructionSet isa, sizes, int parts, PackedRequantization requant=None):
        self.use(isa, parts, requant)
        self.outer, self.count, self.inner = sizes

    cdef void reduce(
        self, Rows* rows, uint8_t* output, Py_ssize_t outer, Py_ssize_t column, uint8_t* scratch
    ) noexcept nogil:
        pass

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span outers = Span(0, 1), columns = Span(0, self.inner)
        cdef Rows rows = Rows(NULL, NULL, self.inner, 0, self.count, 0)
        cdef Py_ssize_t outer, column
        if self.outer > 1:
            outers = share_of(self.outer, part, self.parts)
        else:
            columns = lines_of(self.inner, part, self.parts)
        for outer in range(outers.first, outers.end):
            column = columns.first
            while column < columns.end:
                rows.source = operands[0] + outer * self.count * self.inner + column
                rows.length = min(<Py_ssize_t>COLUMNS_AT_ONCE, columns.end - column)
                self.reduce(&rows, operands[1], outer, column, scratch.data)
                column += rows.length
        return 0


cdef class Sum(Reduction):
    """Requantizes `gain` times the sum."""

    cdef int gain

    def __init__(self, *arguments, int gain):
        super().__init__(*arguments)
        self.gain = gain
        self.scratch_bytes = 4 * (COLUMNS_AT_ONCE + MAX_VECTOR_BYTES)

    cdef void reduce(
        self, Rows* rows, uint8_t* output, Py_ssize_t outer, Py_ssize_t column, uint8_t* scratch
    ) noexcept nogil:
        cdef int32_t* sums = <int32_t*>scratch
        cdef Py_ssize_t at
        cdef int gain = self.gain
        memset(sums, 0, 4 * rows.length)
        self.isa.add_rows(rows, sums)
        if gain != 1:
            for at in range(rows.length):
                sums[at] *= gain
        self.isa.requantize(sums, output + outer * self.inner + column, rows.length, self.requant)


cdef class ArgMax(Reduction):
    """The first largest byte's index, as an integer of 1, 4 or 8 bytes."""

    cdef int index_bytes

    def __init__(self, *arguments, int index_bytes):
        super().__init__(*arguments)
        self.index_bytes = index_bytes
        self.scratch_bytes = COLUMNS_AT_ONCE

    cdef void reduce(
        self, Rows* rows, uint8_t* output, Py_ssize_t outer, Py_ssize_t column, uint8_t* scratch
    ) noexcept nogil:
        cdef Py_ssize_t at, row, best, length = rows.length
        cdef int index_bytes = self.index_bytes
        output += (outer * self.inner + column) * index_bytes
        if self.count <= 256:
            rows.target = output if index_bytes == 1 else scratch
            self.isa.argmax(rows)
            if index_bytes == 4:
                for at in range(length):
                    (<int32_t*>output)[at] = scratch[at]
            elif index_bytes == 8:
                for at in range(length):
                    (<int64_t*>output)[at] = scratch[at]
            return
        for at in range(length):
            best = 0
            for row in range(self.count):
                if rows.source[row * self.inner + at] > rows.source[best * self.inner + at]:
                    best = row
            if index_bytes == 4:
                (<int32_t*>output)[at] = best
            else:
                (<int64_t*>output)[at] = best


cdef class Softmax(Reduction):
    """Exactly the defined bytes, though most come from an estimate in float32.

    `step` is what one step of the input adds to the exponent, or 0 to estimate nothing. An estimate
    errs by a few parts in a million, so it stands where 20 parts either way give the same bytes.
    """

    cdef const double* exponentials
    cdef double steps_per_unit
    cdef float step
    cdef int zero_point
    cdef bint rounds_down

    def __init__(
        self, *arguments, exponentials, double steps_per_unit, int zero_point, bint rounds_down,
        float step,
    ):
        super().__init__(*arguments)
        self.exponentials = <double*>self.hold(exponentials)
        self.steps_per_unit, self.zero_point = steps_per_unit, zero_point
        self.rounds_down = rounds_down
        if self.count <= (MOST_ESTIMATES if self.inner == 1 else MOST_ESTIMATED_ROWS):
            self.step, self.scratch_bytes = step, 6 * MOST_ESTIMATES

    cdef inline uint8_t probability(self, int below, double total) noexcept nogil:
        cdef double steps = self.exponentials[below] / total * self.steps_per_unit
        steps = floor(steps) if self.rounds_down else rint(steps)
        return <uint8_t>min(steps + self.zero_point, 255.0)

    cdef void compute_column(self, const uint8_t* source, uint8_t* target) noexcept nogil:
        cdef Py_ssize_t row, inner = self.inner
        cdef uint8_t results[256]
        cdef int largest = 0, below
        cdef double total = 0
        for row in range(self.count):
            largest = max(largest, source[row * inner])
        for row in range(self.count):
            total += self.exponentials[largest - source[row * inner]]
        if self.count <= 256:
            for row in range(self.count):
                target[row * inner] = self.probability(largest - source[row * inner], total)
            return
        for below in range(largest + 1):
            results[largest - below] = self.probability(below, total)
        for row in range(self.count):
            target[row * inner] = results[source[row * inner]]

    cdef void round_estimates(self, uint8_t* floats, Py_ssize_t size) noexcept nogil:
        """Leaves the least and the greatest bytes that they allow after the floats."""
        cdef uint8_t* low = floats + 4 * MOST_ESTIMATES
        cdef uint8_t* high = low + MOST_ESTIMATES
        self.isa.quantize(floats, low, size, (1 + 2e-5) / self.steps_per_unit, self.zero_point, 0)
        self.isa.quantize(floats, high, size, (1 - 2e-5) / self.steps_per_unit, self.zero_point, 0)

    cdef void estimate_rows(
        self, const uint8_t* source, uint8_t* target, Py_ssize_t rows, uint8_t* floats
    ) noexcept nogil:
        cdef Py_ssize_t count = self.count, row
        cdef uint8_t* low = floats + 4 * MOST_ESTIMATES
        cdef Rows values = Rows(floats, floats, 4 * count, 4 * count, rows, 4 * count)
        self.isa.dequantize(source, floats, rows * count, 1, 0)
        self.isa.softmax_rows(&values, self.step, False)
        self.round_estimates(floats, rows * count)
        memcpy(target, low, rows * count)
        for row in range(rows):
            if memcmp(low + row * count, low + MOST_ESTIMATES + row * count, count):
                self.compute_column(source + row * count, target + row * count)

    cdef void estimate_columns(
        self, const uint8_t* source, uint8_t* target, Py_ssize_t columns, uint8_t* floats
    ) noexcept nogil:
        cdef Py_ssize_t size = self.count * columns, at, column
        cdef uint8_t* low = floats + 4 * MOST_ESTIMATES
        cdef uint8_t* high = low + MOST_ESTIMATES
        cdef Rows rows = Rows(source, low, self.inner, columns, self.count, columns)
        cdef Rows values = Rows(floats, floats, 4 * columns, 4 * columns, self.count, 4 * columns)
        self.isa.copy(&rows, 0)
        self.isa.dequantize(low, floats, size, 1, 0)
        self.isa.softmax_columns(&values, self.step, False)
        self.round_estimates(floats, size)
        rows = Rows(low, target, columns, self.inner, self.count, columns)
        self.isa.copy(&rows, 0)
        if memcmp(low, high, size):
            for column in range(columns):
                for at in range(self.count):
                    if low[at * columns + column] != high[at * columns + column]:
                        self.compute_column(source + column, target + column)
                        break

    cdef void reduce(
        self, Rows* rows, uint8_t* output, Py_ssize_t outer, Py_ssize_t column, uint8_t* scratch
    ) noexcept nogil:
        cdef Py_ssize_t at = 0, some = 1
        output += outer * self.count * self.inner + column
        while at < rows.length:
            if self.step:
                some = min(rows.length - at, MOST_ESTIMATES // self.count)
                self.estimate_columns(rows.source + at, output + at, some, scratch)
            else:
                self.compute_column(rows.source + at, output + at)
            at += some

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        if self.inner > 1 or not self.step:
            return Reduction.run(self, operands, part, scratch)
        cdef Span rows = share_of(self.outer, part, self.parts)
        cdef Py_ssize_t some, at
        while rows.first < rows.end:
            some = min(rows.end - rows.first, MOST_ESTIMATES // self.count)
            at = rows.first * self.count
            self.estimate_rows(operands[0] + at, operands[1] + at, some, scratch.data)
            rows.first += some
        return 0
