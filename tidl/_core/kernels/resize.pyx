"""Bilinear resizing of `planes` dense images whose pixels have `depth` values."""

from libc.stdint cimport int16_t, int32_t, uint8_t

from tidl._core.kernels.isa cimport InstructionSet, Span, VectorKernel, share_of
from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.kernel cimport Scratch
from tidl._core.kernels.microkernels cimport MAX_VECTOR_BYTES


cdef struct Sample:
    int32_t first, second
    # The second position's share: in 1024ths, and as a float.
    int32_t share
    float fraction


cdef enum:
    RUN_STEP = 8


cdef inline int32_t mix(int first, int second, int share) noexcept nogil:
    return 1024 * first + (second - first) * share


cdef class Bilinear(VectorKernel):
    """`zero` is the byte that stands for a stored 0: ties round away from it."""

    cdef const Sample* rows
    cdef const Sample* columns
    cdef Py_ssize_t planes, height, width, depth, output_height, output_width
    # For planes that grow wide: each column's share, and where its run ends.
    cdef int16_t* shares
    cdef int32_t* run_ends
    cdef int zero
    cdef bint in_floats

    def __init__(
        self, InstructionSet isa, sizes, rows, columns, int zero, bint in_floats, int parts
    ):
        self.use(isa, parts)
        self.planes, self.height, self.width, self.depth = sizes
        self.rows, self.output_height = <Sample*>self.hold(rows), len(rows)
        self.columns, self.output_width = <Sample*>self.hold(columns), len(columns)
        self.zero, self.in_floats = zero, in_floats
        self.scratch_bytes = 8 * (self.output_width * self.depth + MAX_VECTOR_BYTES)
        if self.depth == 1 and 2 * self.output_width >= RUN_STEP * self.width:
            self.find_runs()

    cdef int find_runs(self) except -1:
        cdef Py_ssize_t x, width = self.output_width
        cdef const Sample* columns = self.columns
        self.shares = <int16_t*>self.hold(Buffer(2 * (width + RUN_STEP)))
        self.run_ends = <int32_t*>self.hold(Buffer(4 * width))
        for x in reversed(range(width)):
            self.shares[x], self.run_ends[x] = columns[x].share, x + 1
            if x + 1 < width and (
                columns[x].first == columns[x + 1].first
                and columns[x].second == columns[x + 1].second
            ):
                self.run_ends[x] = self.run_ends[x + 1]
        return 0

    cdef void stretch_runs(self, const uint8_t* row, int32_t* target) noexcept nogil:
        """Outputs between the same two inputs go in whole steps, which the next run overwrites."""
        cdef Py_ssize_t x = 0, end, at
        cdef int16_t first, gap
        cdef const int16_t* shares = self.shares
        while x < self.output_width:
            first, end = row[self.columns[x].first], self.run_ends[x]
            gap = row[self.columns[x].second] - first
            while x < end:
                for at in range(RUN_STEP):
                    target[x + at] = 1024 * first + gap * shares[x + at]
                x += RUN_STEP
            x = end

    cdef void stretch(self, const uint8_t* row, int32_t* target) noexcept nogil:
        cdef Py_ssize_t x, at, depth = self.depth
        cdef Py_ssize_t width = self.output_width
        cdef const Sample* columns = self.columns
        cdef const uint8_t* first
        cdef const uint8_t* second
        cdef int share
        if self.shares:
            self.stretch_runs(row, target)
            return
        if depth == 1:
            for x in range(width):
                target[x] = mix(row[columns[x].first], row[columns[x].second], columns[x].share)
            return
        for x in range(width):
            first, second = row + columns[x].first * depth, row + columns[x].second * depth
            share = columns[x].share
            for at in range(depth):
                target[x * depth + at] = mix(first[at], second[at], share)

    cdef Py_ssize_t item_bytes(self) noexcept nogil:
        return 1

    cdef void blend(
        self, int32_t* top, int32_t* bottom, Sample row, uint8_t* target, Py_ssize_t length
    ) noexcept nogil:
        self.isa.blend(top, bottom, row.share, self.zero, target, length)

    cdef void blend_floats(
        self, const uint8_t* top, const uint8_t* bottom, float down, uint8_t* target
    ) noexcept nogil:
        cdef Py_ssize_t x, at, first, second
        cdef float one = 1, half = 0.5, across, total
        for x in range(self.output_width):
            across = self.columns[x].fraction
            for at in range(self.depth):
                first = self.columns[x].first * self.depth + at
                second = self.columns[x].second * self.depth + at
                total = <float>(top[first] - self.zero) * (one - down) * (one - across)
                total += <float>(bottom[first] - self.zero) * down * (one - across)
                total += <float>(top[second] - self.zero) * (one - down) * across
                total += <float>(bottom[second] - self.zero) * down * across
                total += half if total >= 0 else -half
                target[x * self.depth + at] = <int>total + self.zero

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = share_of(self.output_height, part, self.parts)
        cdef Py_ssize_t length = self.output_width * self.depth, row_bytes = self.width * self.depth
        cdef Py_ssize_t item = self.item_bytes()
        cdef int32_t* top = <int32_t*>scratch.data
        cdef int32_t* bottom = top + length + MAX_VECTOR_BYTES
        cdef const uint8_t* image
        cdef uint8_t* target
        cdef Py_ssize_t plane, y, top_row, bottom_row
        cdef Sample sample
        row_bytes *= item
        for plane in range(self.planes):
            image = operands[0] + plane * self.height * row_bytes
            top_row = bottom_row = -1
            for y in range(own.first, own.end):
                sample = self.rows[y]
                target = operands[1] + (plane * self.output_height + y) * length * item
                if self.in_floats:
                    self.blend_floats(
                        image + sample.first * row_bytes, image + sample.second * row_bytes,
                        sample.fraction, target,
                    )
                    continue
                if sample.first != top_row and sample.first == bottom_row:
                    top, bottom, top_row, bottom_row = bottom, top, bottom_row, top_row
                if sample.first != top_row:
                    top_row = sample.first
                    self.stretch(image + top_row * row_bytes, top)
                if sample.second != bottom_row:
                    bottom_row = sample.second
                    self.stretch(image + bottom_row * row_bytes, bottom)
                self.blend(top, bottom, sample, target, length)
        return 0


cdef class FloatBilinear(Bilinear):
    """Its stretched rows hold floats."""

    cdef Py_ssize_t item_bytes(self) noexcept nogil:
        return 4

    cdef void stretch(self, const uint8_t* row, int32_t* target) noexcept nogil:
        cdef Py_ssize_t x, depth = self.depth
        cdef const float* values = <const float*>row
        cdef Sample column
        for x in range(self.output_width):
            column = self.columns[x]
            mix_floats(
                values + column.first * depth, values + column.second * depth, column.fraction,
                <float*>target + x * depth, depth,
            )

    cdef void blend(
        self, int32_t* top, int32_t* bottom, Sample row, uint8_t* target, Py_ssize_t length
    ) noexcept nogil:
        mix_floats(<float*>top, <float*>bottom, row.fraction, <float*>target, length)


cdef inline void mix_floats(
    const float* first, const float* second, float share, float* target, Py_ssize_t count
) noexcept nogil:
    cdef float rest = 1 - share
    cdef Py_ssize_t at
    if count == 1:
        target[0] = first[0] * rest + second[0] * share
        return
    for at in range(count):
        target[at] = first[at] * rest + second[at] * share
