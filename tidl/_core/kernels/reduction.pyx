"""Kernels along the middle axis of dense (outer, count, inner) bytes."""

cimport cython
from libc.math cimport fabs, floor, rint
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset

from tidl._core.kernels.isa cimport (
    InstructionSet, PackedRequantization, Span, VectorKernel, lines_of, share_of
)
from tidl._core.exec.kernel cimport Scratch
from tidl._core.kernels.microkernels cimport ESTIMATE_MARGIN, MAX_VECTOR_BYTES, Rows


cdef enum:
    COLUMNS_AT_ONCE = 2048
    # The most values that a softmax estimates together, and the longest sum down a column.
    MOST_ESTIMATES = 4096
    MOST_ESTIMATED_ROWS = 256
    # Finding a doubtful column takes a scalar pass over this many.
    MOST_ESTIMATED_COLUMNS = 64


cdef class Reduction(VectorKernel):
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


cdef inline int64_t times(int64_t first, int64_t second) noexcept nogil:
    return (first * second + (1 << 30)) >> 31


@cython.final
cdef class Softmax(Reduction):
    """Exactly the defined bytes, though most come from an estimate in float32.

    `step` is what one step of the input adds to the exponent, or 0 to estimate nothing. An estimate
    errs by a few parts in a million, so it stands where 20 parts either way give the same bytes.

    Exponentials in int64 are those of `graph/ops/fixed_softmax.py`, whose rule is then followed.
    It rounds each term of the total coarsely, so an estimate takes its total from the rule.
    """

    def __init__(
        self, *arguments, exponentials, double steps_per_unit, int zero_point, bint rounds_down,
        float step,
    ):
        super().__init__(*arguments)
        self.steps_per_unit, self.zero_point = steps_per_unit, zero_point
        self.rounds_down = rounds_down
        if exponentials.dtype.kind == "i":
            self.fractions = <int64_t*>self.hold(exponentials)
            self.terms = ((exponentials[::-1] + 2048) >> 12).tolist()
            step = step if self.inner == 1 else 0
        else:
            self.exponentials = <double*>self.hold(exponentials)
        if self.count <= (MOST_ESTIMATES if self.inner == 1 else MOST_ESTIMATED_ROWS):
            self.step, self.scratch_bytes = step, 6 * MOST_ESTIMATES

    cdef uint8_t probability(self, int below, double total) noexcept nogil:
        cdef double steps = self.exponentials[below] / total * self.steps_per_unit
        steps = floor(steps) if self.rounds_down else rint(steps)
        return <uint8_t>min(steps + self.zero_point, 255.0)

    cdef inline int64_t fixed_total(
        self, const uint8_t* source, Py_ssize_t inner, uint8_t* largest
    ) noexcept nogil:
        cdef Py_ssize_t row
        cdef uint8_t most = 0
        for row in range(self.count):
            most = max(most, source[row * inner])
        cdef const uint8_t* end = source + self.count * inner
        cdef const int64_t* terms = &self.terms[255 - most]
        cdef int64_t total = 0
        largest[0] = most
        while source != end:
            total += terms[source[0]]
            source += inner
        return total

    cdef void in_fixed_point(self, const uint8_t* source, uint8_t* target) noexcept nogil:
        cdef Py_ssize_t row, inner = self.inner
        cdef uint8_t largest
        cdef int64_t total = self.fixed_total(source, inner, &largest), half, inverse, steps
        cdef int _, bits = 1
        while total >> bits:
            bits += 1
        half = <uint64_t>total << (64 - bits) >> 33
        inverse = 1515870810 + times(half, -1010580540)
        for _ in range(3):
            inverse += 4 * times(inverse, (1 << 29) - times(half, inverse))
        inverse = min(2 * inverse, <int64_t>INT32_MAX)
        for row in range(self.count):
            steps = times(inverse, self.fractions[largest - source[row * inner]])
            steps = ((steps >> (bits + 2)) + 1) >> 1
            target[row * inner] = min(steps + self.zero_point, <int64_t>255)

    cdef void compute_column(self, const uint8_t* source, uint8_t* target) noexcept nogil:
        cdef Py_ssize_t row, inner = self.inner
        cdef uint8_t results[256]
        cdef int largest = 0, below
        cdef double total = 0
        if self.fractions:
            self.in_fixed_point(source, target)
            return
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

    cdef void along_rows(self, Rows rows, uint8_t* scratch) noexcept nogil:
        cdef float gains[MOST_ESTIMATED_ROWS]
        cdef uint8_t doubts[MOST_ESTIMATED_ROWS]
        cdef uint8_t largest
        cdef int64_t total
        cdef Py_ssize_t stride = rows.source_stride, row
        cdef Py_ssize_t most = min(MOST_ESTIMATES // stride & -4, <Py_ssize_t>MOST_ESTIMATED_ROWS)
        cdef Rows values = Rows(scratch, scratch, 4 * stride, 4 * stride, 0, 4 * self.count)
        cdef Rows rounded = values
        while rows.rows:
            values.rows = rounded.rows = min(rows.rows, max(most, 1))
            if self.step:
                self.isa.dequantize(rows.source, scratch, values.rows * stride, 1, 0)
                self.isa.exponentiate_rows(&values, self.step, gains)
                for row in range(values.rows):
                    if self.fractions:
                        total = self.fixed_total(rows.source + row * stride, 1, &largest)
                        gains[row] = <float>total / (1 << 19)
                    gains[row] = <float>self.steps_per_unit / gains[row]
                rounded.target, rounded.target_stride = rows.target, rows.target_stride
                self.isa.round_estimates(&rounded, gains, self.zero_point, doubts)
            for row in range(values.rows):
                if not self.step or doubts[row]:
                    self.compute_column(rows.source, rows.target)
                rows.source += stride
                rows.target += rows.target_stride
            rows.rows -= values.rows

    cdef void estimate_columns(
        self, const uint8_t* source, uint8_t* target, Py_ssize_t columns, uint8_t* floats
    ) noexcept nogil:
        cdef float gains[MOST_ESTIMATED_ROWS]
        cdef uint8_t doubts[MOST_ESTIMATED_ROWS]
        cdef uint8_t* adjacent = floats + 4 * MOST_ESTIMATES
        cdef Rows rows = Rows(source, adjacent, self.inner, columns, self.count, columns)
        cdef Py_ssize_t row, column
        cdef double steps
        self.isa.copy(&rows, 0)
        self.isa.dequantize(adjacent, floats, self.count * columns, 1, 0)
        rows = Rows(floats, floats, 4 * columns, 4 * columns, self.count, 4 * columns)
        self.isa.softmax_columns(&rows, self.step, False)
        for row in range(self.count):
            gains[row] = self.steps_per_unit
        rows.target, rows.target_stride = target, self.inner
        self.isa.round_estimates(&rows, gains, self.zero_point, doubts)
        for row in range(self.count):
            for column in range(columns * doubts[row]):
                steps = (<float*>floats)[row * columns + column] * self.steps_per_unit
                if fabs(steps - <int>steps - 0.5) <= steps * ESTIMATE_MARGIN:
                    self.compute_column(source + column, target + column)

    cdef void reduce(
        self, Rows* rows, uint8_t* output, Py_ssize_t outer, Py_ssize_t column, uint8_t* scratch
    ) noexcept nogil:
        cdef Py_ssize_t at = 0, some = 1
        output += outer * self.count * self.inner + column
        while at < rows.length:
            if self.step:
                some = min(MOST_ESTIMATES // self.count, <Py_ssize_t>MOST_ESTIMATED_COLUMNS)
                some = min(rows.length - at, some)
                self.estimate_columns(rows.source + at, output + at, some, scratch)
            else:
                self.compute_column(rows.source + at, output + at)
            at += some

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        if self.inner > 1:
            return Reduction.run(self, operands, part, scratch)
        cdef Span own = share_of(self.outer, part, self.parts)
        cdef Py_ssize_t count = self.count, start = own.first * count
        cdef Rows rows = Rows(
            operands[0] + start, operands[1] + start, count, count, own.end - own.first, count
        )
        self.along_rows(rows, scratch.data)
        return 0
