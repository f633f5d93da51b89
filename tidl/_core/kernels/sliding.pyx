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
        self.row.pixel_stride = shape.pixel_stride
        self.row.output_stride = shape.output_pixel_stride
        self.row.width, self.row.outputs = shape.width, shape.output_width
        self.row.channels, self.row.stride = shape.channels, shape.stride_width
        self.row.left, self.row.fill = shape.left, shape.fill
        self.row.taps, self.together = shape.kernel_height, together

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef DepthwiseRow row = self.row
        cdef int together = self.together, tap
        cdef Span own = share_of((shape.output_height + together - 1) // together, part, self.parts)
        cdef Py_ssize_t row_bytes = shape.output_width * shape.output_pixel_stride, index, y, source
        for index in range(own.first, own.end):
            y = index * together
            for tap in range(max(row.taps, 4)):
                source = y * row.stride - shape.top + tap
                row.rows[tap] = self.blank_row
                if 0 <= source < shape.height:
                    row.rows[tap] = operands[0] + source * shape.width * shape.pixel_stride
            row.output = operands[1] + y * row_bytes
            row.below = row_bytes if y + 1 < shape.output_height else 0
            self.isa.depthwise_sliding(&row)
        return 0
