"""Convolution of planes that visits only the non-zero weights.

Operands: the input planes, then the output planes. A band of each input plane is copied once for
each kernel column, already shifted, strided and padded, at the output's width. Every tap then reads
a flat run of pixels, which is aligned whenever the width is.
"""

from cpython.buffer cimport PyBUF_SIMPLE
from libc.stdint cimport int32_t, int64_t, uint8_t

from tidl._core.kernels.isa cimport (
    Geometry, InstructionSet, PackedRequantization, Span, VectorKernel, share_of, taps_inside
)
from tidl._core.exec.buffer cimport address_of
from tidl._core.exec.kernel cimport Scratch
from tidl._core.kernels.microkernels cimport MAX_VECTOR_BYTES, PixelBlock, Quad, Rows


cdef struct Shifted:
    # Its pixel (y, x) is the input's (y * stride + row, x * stride + column).
    int64_t row, column, extra_rows, offset
    # Where its mask of unpadded pixels starts, or -1 where it cannot be copied as one flat run.
    int64_t mask


cdef struct Tiling:
    # A part is a band, a group and one of `chunks` runs of that group's outputs.
    int groups, group_outputs, chunks, band_rows
    # Input channels come in `blocks`, each small enough for the first cache.
    int blocks
    Py_ssize_t channel_bytes


cdef class SparseConvolution(VectorKernel):
    """`counts` and `starts` index quads by [group][block][output]. `masks` starts with zeros.

    It fills `quads` from int8 `factors`, and from the `offsets` that int32 `taps` choose.
    """

    cdef Geometry shape
    cdef Tiling tiling
    cdef const Shifted* copies
    cdef const uint8_t* masks
    cdef const Quad* quads
    cdef const int32_t* counts
    cdef const int32_t* starts
    cdef int copy_count
    cdef Py_ssize_t group_inputs, packed_bytes

    def __init__(
        self, InstructionSet isa, Geometry shape, PackedRequantization requant, Tiling tiling,
        copies, masks, offsets, taps, factors, counts, starts, quads,
    ):
        cdef int bands = (shape.output_height + tiling.band_rows - 1) // tiling.band_rows
        self.use(isa, bands * tiling.groups * tiling.chunks, requant)
        self.shape, self.tiling = shape, tiling
        self.copies, self.copy_count = <Shifted*>self.hold(copies), len(copies)
        self.masks, self.quads = <uint8_t*>self.hold(masks), <Quad*>self.hold(quads)
        self.counts, self.starts = <int32_t*>self.hold(counts), <int32_t*>self.hold(starts)
        cdef const int32_t* places = <int32_t*>address_of(offsets, PyBUF_SIMPLE)
        cdef const int32_t* chosen = <int32_t*>self.hold(taps)
        cdef const int32_t* weights = <int32_t*>self.hold(factors)
        cdef int32_t* words = <int32_t*>self.quads
        cdef Py_ssize_t quad, at
        for quad in range(len(taps) // 4):
            for at in range(4):
                words[5 * quad + at] = places[chosen[4 * quad + at]]
            words[5 * quad + 4] = weights[quad]
        self.group_inputs = shape.channels // tiling.groups
        self.packed_bytes = self.group_inputs * tiling.channel_bytes + MAX_VECTOR_BYTES
        self.scratch_bytes = self.packed_bytes + (
            (tiling.group_outputs // tiling.chunks + 1)
            * 4 * self.isa.pixel_vectors * self.isa.vector_bytes
        )

    cdef inline void fill(self, uint8_t* target, Py_ssize_t length) noexcept nogil:
        cdef Rows planes = Rows(
            self.masks, target, 0, self.tiling.channel_bytes, self.group_inputs, length
        )
        if length:
            self.isa.copy_or_fill(&planes, self.masks, self.shape.fill)

    cdef void pack_copy(
        self, const uint8_t* planes, const Shifted* copy, Span band, uint8_t* target, bint is_first
    ) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef Py_ssize_t width = shape.output_width, plane_bytes = shape.height * shape.width
        cdef Py_ssize_t y = band.first * shape.stride_height + copy.row
        cdef Py_ssize_t height = band.end - band.first + copy.extra_rows
        cdef Span rows = taps_inside(y, shape.stride_height, height, shape.height)
        cdef Rows inside
        inside.source = planes + (y + rows.first * shape.stride_height) * shape.width + copy.column
        inside.target = target + rows.first * width
        if copy.mask >= 0:
            inside.source_stride, inside.target_stride = plane_bytes, self.tiling.channel_bytes
            inside.rows, inside.length = self.group_inputs, (rows.end - rows.first) * width
            self.fill(target, rows.first * width)
            self.isa.copy_or_fill(&inside, self.masks + copy.mask, shape.fill)
            self.fill(target + rows.end * width, (height - rows.end) * width)
            return
        cdef Span columns = taps_inside(copy.column, shape.stride_width, width, shape.width)
        inside.source += columns.first * shape.stride_width
        inside.target += columns.first
        inside.source_stride, inside.target_stride = shape.stride_height * shape.width, width
        inside.rows, inside.length = rows.end - rows.first, columns.end - columns.first
        # The padding columns outlast a part.
        if is_first or inside.rows < height:
            self.fill(target, (self.tiling.band_rows + copy.extra_rows) * width)
        cdef Py_ssize_t _channel
        for _channel in range(self.group_inputs):
            self.isa.decimate(&inside, shape.stride_width)
            inside.source += plane_bytes
            inside.target += self.tiling.channel_bytes

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef Tiling* tiling = &self.tiling
        cdef int packing = part // tiling.chunks, group = packing % tiling.groups, index
        cdef Span band
        band.first = packing // tiling.groups * tiling.band_rows
        band.end = min(band.first + tiling.band_rows, shape.output_height)
        if scratch.holds != packing:
            for index in range(self.copy_count):
                self.pack_copy(
                    operands[0] + group * self.group_inputs * shape.height * shape.width,
                    &self.copies[index], band, scratch.data + self.copies[index].offset,
                    scratch.holds < 0,
                )
            scratch.holds = packing

        cdef Span outputs = share_of(tiling.group_outputs, part % tiling.chunks, tiling.chunks)
        cdef PixelBlock block
        block.requant, block.partial = self.requant, scratch.data + self.packed_bytes
        block.channel = group * tiling.group_outputs + outputs.first
        block.channels = outputs.end - outputs.first
        block.output_stride = shape.output_height * shape.output_width
        cdef uint8_t* output = (
            operands[1] + block.channel * block.output_stride + band.first * shape.output_width
        )
        cdef Py_ssize_t pixels = (band.end - band.first) * shape.output_width, first, entry
        cdef int width = self.isa.vector_bytes, tile
        cdef int vectors = (pixels + width - 1) // width
        cdef int tiles = (vectors + self.isa.pixel_vectors - 1) // self.isa.pixel_vectors
        cdef Span own
        for tile in range(tiles):
            own = share_of(vectors, tile, tiles)
            first = own.first * width
            block.input, block.output = scratch.data + first, output + first
            block.pixels = min(own.end * width, pixels) - first
            for index in range(tiling.blocks):
                entry = (group * tiling.blocks + index) * tiling.group_outputs + outputs.first
                block.quads, block.counts = self.quads + self.starts[entry], self.counts + entry
                block.resumes, block.finishes = index > 0, index == tiling.blocks - 1
                self.isa.sparse(&block)
        return 0
