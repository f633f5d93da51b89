"""Depthwise convolution of packed pixels by a square window, with no copy of the input.

Operands: the input image, then the output image.
"""

from libc.stdint cimport uint8_t

from tidl._core.kernels.isa cimport (
    Geometry, InstructionSet, PackedRequantization, Span, VectorKernel, share_of
)
from tidl._core.exec.kernel cimport Scratch
from tidl._core.kernels.microkernels cimport DepthwiseRow


cdef class SlidingDepthwise(VectorKernel):
    cdef Geometry shape
    cdef DepthwiseRow row
    cdef const uint8_t* blank_row
    cdef int together

    def __init__(
        self, InstructionSet isa, Geometry shape, PackedRequantization requant, weights, blank_row,
        int together, int parts,
    ):
        self.use(isa, parts, requant)
        self.shape, self.blank_row = shape, <uint8_t*>self.hold(blank_row)
        self.row.weights, self.row.requant = <uint8_t*>self.hold(weights), self.requant
        self.row.pixel_stride = shape.pixel_stride * shape.dilation_width
        self.row.output_stride = shape.output_pixel_stride * shape.dilation_width
        self.row.channels, self.row.stride = shape.channels, shape.stride_width
        self.row.taps, self.row.fill, self.together = shape.kernel_height, shape.fill, together

    cdef void slide(
        self, uint8_t** operands, Py_ssize_t y, Py_ssize_t first, DepthwiseRow* row
    ) noexcept nogil:
        """Every dilation's worth of columns is a row of its own, from output `first` on."""
        cdef Geometry* shape = &self.shape
        cdef Py_ssize_t down = shape.dilation_height, across = shape.dilation_width, tap, source
        cdef Py_ssize_t row_bytes = shape.output_width * shape.output_pixel_stride
        row.left = (shape.left - first + across - 1) // across
        cdef Py_ssize_t x = first - shape.left + row.left * across
        row.width = (shape.width - x + across - 1) // across
        row.outputs = (shape.output_width - first + across - 1) // across
        for tap in range(max(row.taps, 4)):
            source = y * row.stride - shape.top + tap * down
            row.rows[tap] = self.blank_row
            if 0 <= source < shape.height:
                row.rows[tap] = operands[0] + (source * shape.width + x) * shape.pixel_stride
        row.output = operands[1] + y * row_bytes + first * shape.output_pixel_stride
        row.below = down * row_bytes if y + down < shape.output_height else 0
        self.isa.depthwise_sliding(row)

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef DepthwiseRow row = self.row
        cdef Py_ssize_t down = shape.dilation_height, period = self.together * down, index, y, first
        cdef Py_ssize_t height = shape.output_height
        cdef Span own = share_of(
            height // period * down + min(height % period, down), part, self.parts
        )
        for index in range(own.first, own.end):
            y = index // down * period + index % down
            for first in range(min(shape.dilation_width, shape.output_width)):
                self.slide(operands, y, first, &row)
        return 0
