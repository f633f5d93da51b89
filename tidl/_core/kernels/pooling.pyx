"""Pooling. Operands: the input image, then the output image."""

from libc.math cimport floor, rint
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from tidl._core.kernels.isa cimport (
    Geometry, InstructionSet, Span, VectorKernel, share_of, taps_inside
)
from tidl._core.exec.kernel cimport Scratch
from tidl._core.kernels.microkernels cimport MAX_VECTOR_BYTES, PoolRow, Rows


cdef class PackedPool(VectorKernel):
    """`columns` holds each output column's first tap inside the image, in bytes, and its taps."""

    cdef Geometry shape
    cdef const int32_t* columns

    def __init__(self, InstructionSet isa, Geometry shape, columns, int parts):
        self.use(isa, parts)
        self.shape, self.columns = shape, <int32_t*>self.hold(columns)

    cdef void pool_row(self, const PoolRow* row, Py_ssize_t y, uint8_t* scratch) noexcept nogil:
        self.isa.max_pool(row)

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef Span own = share_of(shape.output_height, part, self.parts), taps
        cdef Py_ssize_t row_bytes = shape.width * shape.pixel_stride, y, top
        cdef PoolRow row
        row.columns, row.outputs, row.channels = self.columns, shape.output_width, shape.channels
        row.row_step = shape.dilation_height * row_bytes
        row.column_step = shape.dilation_width * shape.pixel_stride
        row.output_stride = shape.output_pixel_stride
        for y in range(own.first, own.end):
            top = y * shape.stride_height - shape.top
            taps = taps_inside(top, shape.dilation_height, shape.kernel_height, shape.height)
            row.input = operands[0] + top * row_bytes + taps.first * row.row_step
            row.output = operands[1] + y * shape.output_width * shape.output_pixel_stride
            row.rows = taps.end - taps.first
            self.pool_row(&row, y, scratch.data)
        return 0


cdef class FloatPool(PackedPool):
    """Means, with a divisor for each output, or else maxima."""

    cdef const int32_t* divisors

    def __init__(self, *arguments, divisors=None):
        super().__init__(*arguments)
        self.divisors = <int32_t*>self.hold(divisors)

    cdef void pool_row(self, const PoolRow* row, Py_ssize_t y, uint8_t* scratch) noexcept nogil:
        self.isa.pool_floats(row, self.divisors + y * row.outputs if self.divisors else NULL)


cdef enum Ties:
    TO_EVEN, UP, AWAY


cdef class PackedAverage(PackedPool):
    """Gives `round(mean(x - input_zero) * gain) + output_zero`, with a divisor for each output."""

    cdef const int32_t* divisors
    cdef int input_zero, output_zero
    cdef double gain
    cdef Ties ties

    def __init__(
        self, *arguments, divisors, int input_zero, int output_zero, double gain, str ties
    ):
        super().__init__(*arguments)
        self.divisors = <int32_t*>self.hold(divisors)
        self.input_zero, self.output_zero, self.gain = input_zero, output_zero, gain
        self.ties = <Ties><int>("even", "up", "away").index(ties)
        self.scratch_bytes = 4 * (self.shape.channels + MAX_VECTOR_BYTES)

    cdef void pool_row(self, const PoolRow* row, Py_ssize_t y, uint8_t* scratch) noexcept nogil:
        cdef int32_t* sums = <int32_t*>scratch
        cdef Rows taps = Rows(NULL, NULL, row.column_step, 0, 0, row.channels)
        cdef Py_ssize_t x, tap, channel
        cdef int64_t zeros
        cdef double divisor, mean
        for x in range(row.outputs):
            memset(sums, 0, 4 * row.channels)
            taps.rows = row.columns[2 * x + 1]
            for tap in range(row.rows):
                taps.source = row.input + row.columns[2 * x] + tap * row.row_step
                self.isa.add_rows(&taps, sums)
            zeros = row.rows * taps.rows * self.input_zero
            divisor = self.divisors[y * row.outputs + x]
            for channel in range(row.channels):
                mean = (sums[channel] - zeros) / divisor
                if self.ties == TO_EVEN:
                    mean = rint(mean * self.gain)
                elif self.ties == AWAY and mean < 0:
                    mean = -floor(0.5 - mean)
                else:
                    mean = floor(mean + 0.5)
                row.output[x * row.output_stride + channel] = <uint8_t>min(
                    max(mean + self.output_zero, 0.0), 255.0
                )


cdef class PlanarHalving(VectorKernel):
    """A 2x2 maximum with stride 2 and no pads, over planes."""

    cdef Geometry shape

    def __init__(self, InstructionSet isa, Geometry shape, int parts):
        self.use(isa, parts)
        self.shape = shape

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef Span own = share_of(shape.output_height, part, self.parts)
        cdef Py_ssize_t paired = min(own.end, shape.height // 2) - own.first, channel
        cdef Py_ssize_t width = shape.output_width
        cdef Rows rows = Rows(NULL, NULL, 2 * shape.width, width, 0, min(shape.width, 2 * width))
        for channel in range(shape.channels):
            rows.source = operands[0] + (channel * shape.height + 2 * own.first) * shape.width
            rows.target = operands[1] + (channel * shape.output_height + own.first) * width
            rows.rows = paired
            self.isa.max_pool_halving(&rows, shape.width)
            if own.first + paired < own.end:
                rows.source += paired * rows.source_stride
                rows.target += paired * rows.target_stride
                rows.rows = 1
                self.isa.max_pool_halving(&rows, 0)
        return 0
