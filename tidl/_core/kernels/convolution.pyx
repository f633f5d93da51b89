"""Dense and depthwise convolution of packed pixels, a band of output rows at a time.

Operands: the input image, a residual for floats, then the output image. backends/acc packs the
weights and the passes.
"""

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint32_t
from libc.string cimport memcpy, memset

from tidl._core.kernels.isa cimport (
    Geometry, InstructionSet, Span, VectorKernel, aim, panel_bytes, share_of, taps_inside
)
from tidl._core.exec.buffer cimport Buffer
from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.microkernels cimport MAX_VECTOR_BYTES, ChannelBlock, FloatWindows, Rows


cdef struct Pass:
    # One block of channels over a band's pixels. Its steps start at this position in `offsets`.
    int64_t weights, step_offsets, steps, vectors, channel, channels, couples


cdef enum:
    # A pass's `couples` may also be this: true for the pixels whose windows hold no byte past 127.
    IF_FAINT = 2


cdef struct Pixels:
    # The two lists are positions in `offsets`.
    Py_ssize_t input_offsets, output_offsets, count, last_band_count


cdef enum:
    MOST_PIXEL_LISTS = 2
    # Estimates: panels stay in the first cache, but weights are read once for each group of them.
    GROUP_BYTES = 12 << 10
    FEWEST_GROUP_PIXELS = 48
    SECOND_CACHE_BYTES = 1 << 20


cdef int32_t* fill_grid(int32_t* offsets, rows, Py_ssize_t columns, Py_ssize_t step) except NULL:
    cdef Py_ssize_t start, column
    for start in rows:
        for column in range(columns):
            offsets[column] = start + column * step
        offsets += columns
    return offsets


cdef class BandedConvolution(VectorKernel):
    # A part is one band and one of `chunks` runs of passes. Passes take the pixel lists in turn.
    # `PassTable` and `PixelList` of backends/acc describe the arguments.
    cdef Geometry shape
    cdef const Pass* passes
    cdef const uint8_t* weights
    cdef const int32_t* offsets
    cdef Pixels pixels[MOST_PIXEL_LISTS]
    cdef int pass_count, list_count, band_rows, bands, chunks
    cdef Py_ssize_t padded_width
    cdef bint int16

    def __init__(
        self, InstructionSet isa, Geometry shape, table, Py_ssize_t row_bytes, pixel_lists,
        int band_rows, int chunks, Py_ssize_t padded_width, bint int16,
    ):
        finish, weights, places, passes = table
        self.shape, self.band_rows, self.chunks = shape, band_rows, chunks
        self.padded_width, self.int16 = padded_width, int16
        self.bands = (shape.output_height + band_rows - 1) // band_rows
        self.weights = <uint8_t*>self.hold(weights)
        self.passes, self.pass_count = <Pass*>self.hold(passes), len(passes)
        self.use(isa, self.bands * chunks, finish)
        self.list_offsets(places, row_bytes, pixel_lists)

    cdef int list_offsets(self, places, Py_ssize_t row_bytes, pixel_lists) except -1:
        self.list_count = len(pixel_lists)
        if not 1 <= self.list_count <= MOST_PIXEL_LISTS:
            raise ValueError(f"a convolution has 1 to {MOST_PIXEL_LISTS} lists of pixels")
        cdef const int32_t* place = <int32_t*>self.hold(places)
        cdef Py_ssize_t at, count, first, steps = len(places)
        count = steps + sum([(len(x[0]) + len(x[1])) * x[2] for x in pixel_lists])
        cdef int32_t* offsets = <int32_t*>self.hold(Buffer(count * sizeof(int32_t)))
        for at in range(steps):
            offsets[at] = place[2 * at] * row_bytes + place[2 * at + 1]
        self.offsets = offsets
        offsets += steps
        for at in range(self.list_count):
            inputs, outputs, columns, input_step, output_step, last_rows = pixel_lists[at]
            count, first = len(inputs) * columns, offsets - self.offsets
            self.pixels[at] = Pixels(first, first + count, count, last_rows * columns)
            offsets = fill_grid(offsets, inputs, columns, input_step)
            offsets = fill_grid(offsets, outputs, columns, output_step)
        return 0

    cdef inline void describe(
        self, ChannelBlock* block, int index, int band, uint8_t** operands
    ) noexcept nogil:
        cdef const Pass* own = &self.passes[index]
        cdef const Pixels* pixels = &self.pixels[index & (self.list_count - 1)]
        cdef Py_ssize_t pixel = band * self.band_rows * self.shape.output_width
        block.weights = self.weights + own.weights
        block.step_offsets, block.steps = self.offsets + own.step_offsets, own.steps
        block.input_offsets = self.offsets + pixels.input_offsets
        block.output_offsets = self.offsets + pixels.output_offsets
        block.pixels = pixels.last_band_count if band == self.bands - 1 else pixels.count
        block.vectors, block.channel, block.channels = own.vectors, own.channel, own.channels
        block.couples = own.couples
        aim(self, block, operands, pixel, self.shape.output_pixel_stride)


cdef class DenseConvolution(BandedConvolution):
    """A `padded_width` of 0 says that no window leaves the image, so nothing need be copied."""

    cdef Py_ssize_t packed_bytes, panels_start, group_pixels
    cdef bint sorts

    def __init__(self, *arguments):
        super().__init__(*arguments)
        cdef Py_ssize_t pixels = self.rows_read(self.band_rows) * (
            self.padded_width or self.shape.width
        )
        self.packed_bytes = (pixels * self.shape.pixel_stride + 127) // 64 * 64
        self.scratch_bytes = self.packed_bytes * ((self.padded_width > 0) + 2 * self.int16)
        self.panels_start, self.group_pixels = self.scratch_bytes, self.pixels[0].count
        if self.isa.gather:
            self.reserve_panels()
        self.sorts = any([self.passes[at].couples == IF_FAINT for at in range(self.pass_count)])
        self.scratch_bytes += self.sorts * 2 * self.pixels[0].count * sizeof(int32_t)

    cdef void reserve_panels(self) noexcept:
        cdef Py_ssize_t index, length = 0, pixels = self.group_pixels, groups
        for index in range(self.pass_count):
            length = max(length, self.passes[index].steps)
        length *= self.isa.byte_depth if self.requant and not self.int16 else 4
        groups = max(pixels // max(GROUP_BYTES // length, <Py_ssize_t>FEWEST_GROUP_PIXELS), 1)
        self.group_pixels = ((pixels - 1) // groups // 12 + 1) * 12
        self.scratch_bytes += panel_bytes(self.isa, self.group_pixels, length)

    cdef inline Py_ssize_t rows_read(self, Py_ssize_t rows) noexcept nogil:
        cdef Geometry* shape = &self.shape
        return (
            (rows - 1) * shape.stride_height + (shape.kernel_height - 1) * shape.dilation_height + 1
        )

    cdef void pad(
        self, const uint8_t* image, Py_ssize_t first, Py_ssize_t rows, uint8_t* target
    ) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef Py_ssize_t row_bytes = self.padded_width * shape.pixel_stride
        cdef Py_ssize_t columns = min(shape.width, self.padded_width - shape.left)
        cdef Py_ssize_t length = (columns - 1) * shape.pixel_stride + shape.channels
        cdef uint8_t* filled = target
        cdef uint8_t* start
        cdef Py_ssize_t y
        if columns > 0:
            for y in range(max(first, 0), min(first + rows, shape.height)):
                start = target + (y - first) * row_bytes + shape.left * shape.pixel_stride
                memset(filled, shape.fill, start - filled)
                memcpy(start, image + y * shape.width * shape.pixel_stride, length)
                filled = start + length
        memset(filled, shape.fill, target + rows * row_bytes - filled)

    cdef const uint8_t* pack_band(
        self, const uint8_t* image, int band, Scratch* scratch
    ) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef Py_ssize_t y = band * self.band_rows
        cdef Py_ssize_t first = y * shape.stride_height - shape.top
        cdef Py_ssize_t rows = self.rows_read(min(self.band_rows, shape.output_height - y))
        cdef Py_ssize_t pixels = rows * (self.padded_width or shape.width)
        cdef uint8_t* padded = scratch.data + 2 * self.int16 * self.packed_bytes
        cdef const uint8_t* source = padded
        cdef bint is_new = scratch.holds != band
        scratch.holds = band
        if self.padded_width == 0:
            source = image + first * shape.width * shape.pixel_stride
        elif is_new:
            self.pad(image, first, rows, padded)
        if not self.int16:
            return source
        if is_new:
            self.isa.widen(
                source, <int16_t*>scratch.data, (pixels - 1) * shape.pixel_stride + shape.channels
            )
        return scratch.data

    cdef Py_ssize_t sort_pixels(self, const ChannelBlock* block, int32_t* offsets) noexcept nogil:
        """Lists the input offsets, then the outputs', with faint pixels first. Counts those."""
        cdef Geometry* shape = &self.shape
        cdef Py_ssize_t row_bytes = (self.padded_width or shape.width) * shape.pixel_stride
        cdef Py_ssize_t across = (shape.kernel_width - 1) * shape.dilation_width
        cdef Py_ssize_t length = across * shape.pixel_stride + shape.channels
        cdef Py_ssize_t faint = 0, end = block.pixels, pixel, _, at
        cdef const uint8_t* source
        cdef uint8_t bits
        for pixel in range(block.pixels):
            bits, source = 0, block.input + block.input_offsets[pixel]
            for _ in range(shape.kernel_height):
                for at in range(length):
                    bits |= source[at]
                source += shape.dilation_height * row_bytes
            at = faint if bits < 128 else end - 1
            faint, end = faint + (bits < 128), end - (bits >= 128)
            offsets[at] = block.input_offsets[pixel]
            offsets[block.pixels + at] = block.output_offsets[pixel]
        return faint

    cdef void run_sorted(
        self, const uint8_t* source, Span passes, int band, uint8_t** operands, int32_t* offsets
    ) noexcept nogil:
        cdef ChannelBlock block
        cdef Py_ssize_t index, pixels, faint = 0, coupled
        block.input, block.prefetches = source, True
        for index in range(passes.first, passes.end):
            self.describe(&block, index, band, operands)
            pixels = block.pixels
            if index == passes.first:
                faint = self.sort_pixels(&block, offsets)
            coupled = faint if block.couples == IF_FAINT else pixels
            block.input_offsets, block.output_offsets = offsets, offsets + pixels
            if coupled:
                block.pixels, block.couples = coupled, True
                self.isa.dense_bytes(&block)
            if coupled < pixels:
                block.input_offsets += coupled
                block.output_offsets += coupled
                block.pixels, block.couples = pixels - coupled, False
                self.isa.dense_bytes(&block)

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef int band = part // self.chunks
        cdef Span passes = share_of(self.pass_count, part % self.chunks, self.chunks)
        cdef ChannelBlock block
        cdef const uint8_t* source = self.pack_band(operands[0], band, scratch)
        cdef uint8_t* panels = scratch.data + self.panels_start
        cdef const int32_t* gathered
        cdef Py_ssize_t index, first = 0, pixels = 1
        if self.sorts:
            self.run_sorted(source, passes, band, operands, <int32_t*>panels)
            return 0
        block.prefetches, block.in_order = True, self.in_order
        while first < pixels:
            gathered = NULL
            for index in range(passes.first, passes.end):
                self.describe(&block, index, band, operands)
                block.input, pixels = source, block.pixels
                block.pixels = min(pixels - first, self.group_pixels)
                block.input_offsets += first
                block.output_offsets += first
                if self.isa.gather:
                    if block.step_offsets != gathered:
                        self.isa.gather(&block, panels, self.requant and not self.int16)
                    block.input, gathered = panels, block.step_offsets
                if not self.requant:
                    self.isa.dense_floats(&block)
                elif self.int16:
                    self.isa.dense_int16(&block)
                else:
                    self.isa.dense_bytes(&block)
            first += self.group_pixels
        return 0


cdef class DepthwiseConvolution(BandedConvolution):
    """Interleaves rows, so that a lane's four bytes (or two int16) are a column of its window.

    Stack i starts at the band's padded row `origins[i]`. Stacks are made for a slab of channels at
    a time, each with an equal share of the passes. A `slab_channels` that spans the whole pixel
    keeps pixels adjacent, so that a pass can treat several narrow ones as one.
    """

    cdef const int32_t* origins
    cdef const uint8_t* blank_row
    cdef int stacks, slabs, slab_channels

    def __init__(self, *arguments, origins, blank_row, int slab_channels):
        super().__init__(*arguments)
        self.origins, self.stacks = <int32_t*>self.hold(origins), len(origins)
        self.blank_row = <uint8_t*>self.hold(blank_row)
        self.slab_channels = slab_channels
        self.slabs = (self.shape.channels + slab_channels - 1) // slab_channels
        cdef Py_ssize_t lanes = self.stacks * self.padded_width * slab_channels
        self.scratch_bytes = 4 * (lanes + MAX_VECTOR_BYTES)

    cdef void pack_slab(
        self, const uint8_t* image, int band, int slab, Scratch* scratch
    ) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef Py_ssize_t lanes = self.padded_width * self.slab_channels
        cdef Py_ssize_t left = min(shape.left, self.padded_width)
        cdef Py_ssize_t columns = min(shape.width, self.padded_width - left)
        cdef Py_ssize_t channel = slab * self.slab_channels
        cdef Rows runs = Rows(
            NULL, NULL, shape.pixel_stride, 4 * self.slab_channels, columns,
            min(self.slab_channels, shape.channels - channel),
        )
        if self.slab_channels == shape.pixel_stride == shape.channels:
            runs.rows, runs.length = 1, columns * shape.channels
        # The pads outlast a part, unless whole vectors have run over them.
        cdef bint pads = scratch.holds < 0 or (
            runs.rows == 1 and runs.length % (self.isa.vector_bytes // 4) != 0
        )
        cdef uint32_t fill = <uint32_t>shape.fill * (0x00010001u if self.int16 else 0x01010101u)
        cdef const uint8_t* rows[4]
        cdef uint32_t* stack = <uint32_t*>scratch.data
        cdef Py_ssize_t index, y, at
        for index in range(self.stacks):
            y = band * self.band_rows * shape.stride_height - shape.top + self.origins[index]
            for at in range(4):
                rows[at] = self.blank_row
                if 0 <= y < shape.height:
                    rows[at] = image + y * shape.width * shape.pixel_stride + channel
                y += shape.dilation_height
            runs.target = <uint8_t*>(stack + left * self.slab_channels)
            if self.int16:
                self.isa.interleave_int16(rows, &runs)
            else:
                self.isa.interleave_bytes(rows, &runs)
            if pads:
                for at in range(left * self.slab_channels):
                    stack[at] = fill
                for at in range((left + columns) * self.slab_channels, lanes):
                    stack[at] = fill
            stack += lanes
        scratch.holds = 0

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef int band = part // self.chunks, each = self.pass_count // self.slabs
        cdef Span slabs = share_of(self.slabs, part % self.chunks, self.chunks)
        cdef ChannelBlock block
        cdef Py_ssize_t slab, index
        block.prefetches = False
        block.input = scratch.data
        for slab in range(slabs.first, slabs.end):
            self.pack_slab(operands[0], band, slab, scratch)
            for index in range(slab * each, (slab + 1) * each):
                self.describe(&block, index, band, operands)
                if self.int16:
                    self.isa.depthwise_int16(&block)
                else:
                    self.isa.depthwise_bytes(&block)
        return 0


cdef class FloatDepthwise(VectorKernel):
    """Reads the image where it lies. Weights are [vector of channels][row][column][lane]."""

    cdef Geometry shape
    cdef FloatWindows windows
    cdef const uint8_t* weights
    cdef const int32_t* pixels

    def __init__(
        self, InstructionSet isa, Geometry shape, Kernel epilogue, weights, int taps, int parts
    ):
        self.use(isa, parts, epilogue)
        self.shape, self.weights = shape, <uint8_t*>self.hold(weights)
        self.pixels = self.multiples(shape.output_width, 1)
        self.windows = FloatWindows(
            shape.pixel_stride, shape.dilation_height * shape.width * shape.pixel_stride,
            shape.kernel_height * taps * self.isa.vector_bytes, shape.width, shape.left,
            shape.stride_width, shape.dilation_width, 0, taps,
        )

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Geometry* shape = &self.shape
        cdef FloatWindows windows = self.windows
        cdef Span own = share_of(shape.output_height, part, self.parts), rows
        cdef int lanes = self.isa.vector_bytes // 4, width = lanes * self.isa.block_vectors
        cdef Py_ssize_t y, top
        cdef ChannelBlock block
        block.output_offsets, block.pixels = self.pixels, shape.output_width
        block.prefetches = shape.height * shape.width * shape.pixel_stride > SECOND_CACHE_BYTES
        for y in range(own.first, own.end):
            top = y * shape.stride_height - shape.top
            rows = taps_inside(top, shape.dilation_height, shape.kernel_height, shape.height)
            windows.rows = rows.end - rows.first
            block.input = operands[0]
            if windows.rows:
                top += rows.first * shape.dilation_height
                block.input += top * shape.width * shape.pixel_stride
            block.weights = self.weights + rows.first * windows.taps * self.isa.vector_bytes
            block.channel = 0
            while 4 * block.channel < shape.channels:
                block.channels = min(width, shape.channels // 4 - block.channel)
                block.vectors = (block.channels + lanes - 1) // lanes
                aim(self, &block, operands, y * shape.output_width, 0)
                self.isa.depthwise_floats(&windows, &block)
                block.input += 4 * block.channels
                block.weights += block.vectors * windows.vector_step
                block.channel += block.channels
        return 0
