"""3x3 convolution of packed pixels by Winograd F(4x4, 3x3): exact on bytes, or in floats.

Operands: the input image, a residual for floats, then the output image. A part is a batch of tiles
and one of `chunks` runs of channel blocks. Weights are [block][36 positions][step][channel][depth].
"""

from libc.stdint cimport int32_t, uint8_t

from tidl._core.kernels.isa cimport (
    Geometry, InstructionSet, Span, VectorKernel, aim, panel_bytes, share_of
)
from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.microkernels cimport ChannelBlock


cdef class WinogradConvolution(VectorKernel):
    cdef Geometry shape
    cdef const uint8_t* weights
    cdef const uint8_t* blank_pixel
    cdef const int32_t* corners
    cdef ChannelBlock products
    cdef int32_t within[16]
    cdef int tile_count, unit, batches, chunks, blocks, outputs, block_bytes
    cdef Py_ssize_t tile_bytes, position_bytes, sums_bytes, channel_bytes

    def __init__(
        self, InstructionSet isa, Geometry shape, Kernel finish, weights, corners,
        blank_pixel, int outputs, int batches, int chunks,
    ):
        self.use(isa, batches * chunks, finish)
        self.shape, self.outputs, self.batches, self.chunks = shape, outputs, batches, chunks
        self.weights = <uint8_t*>self.hold(weights)
        self.blank_pixel = <uint8_t*>self.hold(blank_pixel)
        self.corners, self.tile_count = <int32_t*>self.hold(corners), len(corners)
        self.block_bytes = self.isa.block_vectors * self.isa.vector_bytes
        self.blocks = (4 * outputs + self.block_bytes - 1) // self.block_bytes

        # A narrow block hides the multiply-adds' latency only with eight tiles at a time, and one
        # of AVX-512 with six.
        self.unit = 8 if 4 * outputs < self.block_bytes else 6 if self.block_bytes == 256 else 1
        if self.tile_count < 2 * self.unit * batches:
            self.unit = 1
        cdef int batch = ((self.tile_count - 1) // self.unit // batches + 1) * self.unit
        # Odd numbers of cache lines keep strided accesses out of each other's sets.
        cdef int step_bytes = 2 * self.isa.int16_depth if self.requant else 4
        cdef Py_ssize_t transformed_bytes = shape.channels * (2 if self.requant else 1)
        self.tile_bytes = (transformed_bytes + 63) // 64 * 64
        self.position_bytes = 64 | max(
            batch * self.tile_bytes, panel_bytes(self.isa, batch, self.tile_bytes)
        )
        self.sums_bytes = 36 * self.block_bytes + 64
        self.scratch_bytes = 36 * self.position_bytes + batch * self.sums_bytes
        self.scratch_bytes += self.position_bytes if self.isa.gather else 0
        self.products.steps = (transformed_bytes + step_bytes - 1) // step_bytes
        self.channel_bytes = step_bytes * self.products.steps
        self.products.step_offsets = self.multiples(self.products.steps, step_bytes)
        self.products.input_offsets = self.multiples(batch, self.tile_bytes)
        self.products.output_offsets = self.multiples(batch, self.sums_bytes)
        self.products.prefetches, self.products.in_order = True, self.in_order
        cdef Py_ssize_t at, down = shape.dilation_height * shape.output_width
        for at in range(16):
            self.within[at] = (
                at // 4 * down + at % 4 * shape.dilation_width
            ) * shape.output_pixel_stride

    cdef void transform_inputs(
        self, const uint8_t* image, Span tiles, uint8_t* target
    ) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef const uint8_t* pixels[36]
        cdef Py_ssize_t offsets[36]
        cdef Py_ssize_t tile, y, x, at, corner
        cdef Py_ssize_t down = shape.dilation_height, across = shape.dilation_width
        for at in range(36):
            offsets[at] = (at // 6 * down * shape.width + at % 6 * across) * shape.pixel_stride
        for tile in range(tiles.first, tiles.end):
            y, x = self.corners[2 * tile] - shape.top, self.corners[2 * tile + 1] - shape.left
            corner = <Py_ssize_t>image + (y * shape.width + x) * shape.pixel_stride
            for at in range(36):
                pixels[at] = <const uint8_t*>(corner + offsets[at])
            if min(y, x) < 0 or y + 5 * down >= shape.height or x + 5 * across >= shape.width:
                for at in range(36):
                    if not (
                        0 <= y + at // 6 * down < shape.height
                        and 0 <= x + at % 6 * across < shape.width
                    ):
                        pixels[at] = self.blank_pixel
            if not self.requant:
                self.isa.winograd_input_floats(pixels, shape.channels, target, self.position_bytes)
            else:
                self.isa.winograd_input(pixels, shape.channels, target, self.position_bytes)
            target += self.tile_bytes

    cdef void gather(self, Span tiles, uint8_t* panels) noexcept nogil:
        """Each position's panels take the place of the position before it."""
        cdef ChannelBlock block = self.products
        cdef Py_ssize_t position
        block.pixels = tiles.end - tiles.first
        for position in range(36):
            block.input = panels + (position + 1) * self.position_bytes
            self.isa.gather(&block, panels + position * self.position_bytes, False)

    cdef void transform_outputs(
        self, ChannelBlock* block, Span tiles, uint8_t** operands
    ) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef int32_t inside[16]
        cdef Py_ssize_t tile, y, x, at, width = shape.output_width, height = shape.output_height
        cdef Py_ssize_t down = shape.dilation_height, across = shape.dilation_width
        for tile in range(tiles.first, tiles.end):
            y, x = self.corners[2 * tile], self.corners[2 * tile + 1]
            aim(self, block, operands, y * width + x, shape.output_pixel_stride)
            block.output_offsets = self.within
            if y + 3 * down >= height or x + 3 * across >= width:
                for at in range(16):
                    inside[at] = self.within[at]
                    if y + at // 4 * down >= height or x + at % 4 * across >= width:
                        inside[at] = -1
                block.output_offsets = inside
            if not self.requant:
                self.isa.winograd_output_floats(block)
            else:
                self.isa.winograd_output(block)
            block.input += self.sums_bytes

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef int batch = part // self.chunks, lanes = self.isa.vector_bytes // 4
        cdef Span tiles = share_of((self.tile_count - 1) // self.unit + 1, batch, self.batches)
        tiles = Span(tiles.first * self.unit, min(tiles.end * self.unit, self.tile_count))
        cdef Span blocks = share_of(self.blocks, part % self.chunks, self.chunks)
        cdef uint8_t* sums = scratch.data + 36 * self.position_bytes
        cdef ChannelBlock block
        cdef Py_ssize_t index, position
        if scratch.holds != batch:
            if self.isa.gather:
                self.transform_inputs(operands[0], tiles, scratch.data + self.position_bytes)
                self.gather(tiles, scratch.data)
            else:
                self.transform_inputs(operands[0], tiles, scratch.data)
            scratch.holds = batch
        for index in range(blocks.first, blocks.end):
            block = self.products
            block.pixels = tiles.end - tiles.first
            block.channel = index * self.block_bytes // 4
            block.channels = min(self.block_bytes // 4, self.outputs - block.channel)
            block.vectors = (block.channels + lanes - 1) // lanes
            block.weights = self.weights + 36 * block.channel * self.channel_bytes
            for position in range(36):
                block.input = scratch.data + position * self.position_bytes
                block.output = sums + position * self.block_bytes
                if not self.requant:
                    self.isa.dense_floats(&block)
                else:
                    self.isa.dense_int16(&block)
                block.weights += block.vectors * lanes * self.channel_bytes
            block.input = sums
            self.transform_outputs(&block, tiles, operands)
        return 0
