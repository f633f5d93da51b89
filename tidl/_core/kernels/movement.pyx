"""Kernels that move or convert values. Operands: the source, then the target."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from tidl._core.kernels.isa cimport InstructionSet, Span, VectorKernel, lines_of, share_of
from tidl._core.exec.kernel cimport Scratch
from tidl._core.kernels.microkernels cimport ChannelScaling, Piece, Rows


cdef struct Axis:
    int64_t count, source, target, table


cdef enum:
    MOST_AXES = 12


cdef class Copy(VectorKernel):
    """Any strided copy of bytes, through tables or XORed with `flip`. Touches no other byte.

    There are at least two axes, innermost last. Parts divide the axis at `divided`.
    """

    cdef const Axis* axes
    cdef const uint8_t* tables
    cdef int rank, divided, flip
    cdef bint moves_words

    def __init__(self, InstructionSet isa, axes, tables, int flip, int divided, int parts):
        self.use(isa, parts)
        self.axes, self.rank = <Axis*>self.hold(axes), len(axes)
        self.tables, self.flip, self.divided = <uint8_t*>self.hold(tables), flip, divided
        if not 2 <= self.rank <= MOST_AXES:
            raise ValueError(f"a copy has 2 to {MOST_AXES} axes")
        cdef const Axis* last = &self.axes[self.rank - 1]
        self.moves_words = (
            last.count == (last - 1).target == 4 and last.source == last.target == 1
            and not (self.tables or flip or divided == self.rank - 1)
        )

    cdef void copy_plane(
        self, const Axis* axes, const uint8_t* source, uint8_t* target, const uint8_t* table
    ) noexcept nogil:
        cdef Axis outer = axes[0], inner = axes[1]
        cdef Rows rows = Rows(source, target, outer.source, outer.target, outer.count, inner.count)
        cdef Py_ssize_t row, at
        cdef uint8_t value
        if inner.source == inner.target == 1 and inner.table == 0:
            if table == NULL:
                self.isa.copy(&rows, self.flip)
                return
            if outer.table:
                rows.rows = 1
            for row in range(outer.count // rows.rows):
                rows.source, rows.target = source + row * outer.source, target + row * outer.target
                self.isa.look_up(&rows, table + row * outer.table)
        elif outer.source == inner.target == 1 and table == NULL:
            rows = Rows(source, target, inner.source, outer.target, inner.count, outer.count)
            self.isa.transpose(&rows, self.flip)
        elif inner.source == 0 and inner.target == 1 and table == NULL:
            for row in range(outer.count):
                value = source[row * outer.source] ^ self.flip
                memset(target + row * outer.target, value, inner.count)
        else:
            for row in range(outer.count):
                for at in range(inner.count):
                    value = source[row * outer.source + at * inner.source]
                    target[row * outer.target + at * inner.target] = (
                        table[row * outer.table + at * inner.table + value] if table
                        else value ^ self.flip
                    )

    cdef void copy_axes(
        self, const Axis* axes, int rank, const uint8_t* source, uint8_t* target, Py_ssize_t table
    ) noexcept nogil:
        cdef Py_ssize_t at
        cdef Rows words
        if rank == 3 and self.moves_words:
            words = Rows(
                source, target, axes[0].source, axes[0].target, axes[0].count, 4 * axes[1].count
            )
            self.isa.copy_words(&words, axes[1].source)
            return
        if rank == 2:
            self.copy_plane(axes, source, target, self.tables + table if self.tables else NULL)
            return
        for at in range(axes.count):
            self.copy_axes(
                axes + 1, rank - 1, source + at * axes.source, target + at * axes.target,
                table + at * axes.table,
            )

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Axis axes[MOST_AXES]
        memcpy(axes, self.axes, self.rank * sizeof(Axis))
        cdef Axis* divided = &axes[self.divided]
        cdef Span own = share_of(divided.count, part, self.parts)
        divided.count = own.end - own.first
        self.copy_axes(
            axes, self.rank, operands[0] + own.first * divided.source,
            operands[1] + own.first * divided.target, own.first * divided.table,
        )
        return 0


cdef class Conversion(VectorKernel):
    """Flat float32 values to bytes, or back. Touches no other byte."""

    cdef Py_ssize_t count
    cdef float scale
    cdef int zero_point
    cdef bint quantizes, ties_away

    def __init__(
        self, InstructionSet isa, Py_ssize_t count, float scale, int zero_point, bint quantizes,
        bint ties_away, int parts,
    ):
        self.use(isa, parts)
        self.count, self.scale, self.zero_point = count, scale, zero_point
        self.quantizes, self.ties_away = quantizes, ties_away

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = lines_of(self.count, part, self.parts)
        if self.quantizes:
            self.isa.quantize(
                operands[0] + 4 * own.first, operands[1] + own.first, own.end - own.first,
                self.scale, self.zero_point, self.ties_away,
            )
        else:
            self.isa.dequantize(
                operands[0] + own.first, operands[1] + 4 * own.first, own.end - own.first,
                self.scale, self.zero_point,
            )
        return 0


cdef class RowConversion(VectorKernel):
    """Rows of float32 channels to bytes, or back. Touches no other byte.

    `scaling` is the channels' gains and offsets. Without one, each row becomes a token.
    """

    cdef Rows rows
    cdef ChannelScaling scaling
    cdef bint quantizes

    def __init__(self, InstructionSet isa, sizes, strides, scaling, bint quantizes, int parts):
        self.use(isa, parts)
        self.rows = Rows(NULL, NULL, strides[0], strides[1], sizes[0], 4 * sizes[1])
        self.quantizes = quantizes
        if scaling is not None:
            self.scaling.gains = <float*>self.hold(scaling[0])
            self.scaling.offsets = <float*>self.hold(scaling[1])

    cdef Rows share(self, const uint8_t* source, uint8_t* target, int part) noexcept nogil:
        cdef Rows rows = self.rows
        cdef Span own = share_of(rows.rows, part, self.parts)
        rows.source = source + own.first * rows.source_stride
        rows.target = target + own.first * rows.target_stride
        rows.rows = own.end - own.first
        return rows

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Rows rows = self.share(operands[0], operands[1], part)
        if not self.scaling.gains:
            self.isa.quantize_tokens(&rows)
        elif self.quantizes:
            self.isa.quantize_channels(&rows, &self.scaling)
        else:
            self.isa.dequantize_channels(&rows, &self.scaling)
        return 0


cdef class GatedConversion(RowConversion):
    """To bytes, with each channel's gain times its float in the second of three operands."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.scratch_bytes = self.rows.length + self.isa.vector_bytes

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Rows rows = self.share(operands[0], operands[2], part)
        cdef float* gains = <float*>scratch.data
        cdef ChannelScaling scaling = ChannelScaling(gains, self.scaling.offsets)
        cdef Py_ssize_t channel
        for channel in range(rows.length // 4):
            gains[channel] = self.scaling.gains[channel] * (<float*>operands[1])[channel]
        self.isa.quantize_channels(&rows, &scaling)
        return 0


cdef class Take(VectorKernel):
    """From each of `rows` rows of `size` items, those at `indices`. `pieces` does it for bytes."""

    cdef const int32_t* indices
    cdef const Piece* pieces
    cdef Py_ssize_t rows, size, count, item_bytes
    cdef int piece_count

    def __init__(
        self, InstructionSet isa, Py_ssize_t rows, Py_ssize_t size, Py_ssize_t item_bytes, indices,
        pieces, int parts,
    ):
        self.use(isa, parts)
        self.rows, self.size, self.item_bytes = rows, size, item_bytes
        self.indices, self.count = <int32_t*>self.hold(indices), len(indices)
        self.pieces = <Piece*>self.hold(pieces)
        self.piece_count = 0 if pieces is None else len(pieces)

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = share_of(self.rows, part, self.parts)
        cdef Py_ssize_t item = self.item_bytes, row, at
        cdef Rows rows = Rows(
            operands[0] + own.first * self.size * item, operands[1] + own.first * self.count * item,
            self.size * item, self.count * item, own.end - own.first, 0,
        )
        if self.pieces:
            self.isa.permute(&rows, self.pieces, self.piece_count)
            return 0
        for row in range(rows.rows):
            for at in range(self.count):
                memcpy(
                    rows.target + (row * self.count + at) * item,
                    rows.source + (row * self.size + self.indices[at]) * item, item,
                )
        return 0
