"""Float functions, element by element. Operands: one source or two, then the target."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from tidl._core.exec.kernel cimport Scratch
from tidl._core.kernels.isa cimport InstructionSet, Span, VectorKernel, lines_of, share_of
from tidl._core.kernels.microkernels cimport FLOAT_IDENTITY, Activation, RowPairs, Rows


cdef struct Axis:
    int64_t count, first, second, target


cdef enum:
    MOST_AXES = 12
    # What is combined at once, so that its activation finds it in the first cache.
    PIECE_BYTES = 8192


cdef class FloatMap(VectorKernel):
    """`activation(pair(first, second))`, or `activation(first)` if `pair` is -1.

    There are at least two axes. Along the last, the target steps by 4 bytes, and a source by 4, or
    by 0 in a pair. Parts divide the axis at `divided`. It touches no other byte.
    """

    cdef const Axis* axes
    cdef Activation activation
    cdef int rank, pair, divided

    def __init__(self, InstructionSet isa, axes, int pair, activation, int divided, int parts):
        self.use(isa, parts)
        self.axes, self.rank = <Axis*>self.hold(axes), len(axes)
        self.pair, self.divided = pair, divided
        self.activation.function, self.activation.first, self.activation.second = activation
        if not 2 <= self.rank <= MOST_AXES:
            raise ValueError(f"a map has 2 to {MOST_AXES} axes")

    cdef void map_piece(self, const RowPairs* pairs) noexcept nogil:
        cdef Rows rows = Rows(
            pairs.first, pairs.target, pairs.first_stride, pairs.target_stride, pairs.rows,
            pairs.length,
        )
        if self.pair >= 0:
            self.isa.combine_floats(pairs, self.pair)
            rows.source, rows.source_stride = rows.target, rows.target_stride
        if self.pair < 0 or self.activation.function != FLOAT_IDENTITY:
            self.isa.activate(&rows, &self.activation)

    cdef void map_axes(
        self, const Axis* axes, int rank, const uint8_t* first, const uint8_t* second,
        uint8_t* target,
    ) noexcept nogil:
        cdef Axis outer = axes[0], inner = axes[1]
        cdef Py_ssize_t row = 0, at, width = min(inner.count, <int64_t>PIECE_BYTES // 4)
        cdef RowPairs pairs = RowPairs(
            NULL, NULL, NULL, outer.first, outer.second, outer.target, 1, 0, inner.first != 0,
            inner.second != 0,
        )
        while row < outer.count:
            if rank > 2:
                self.map_axes(axes + 1, rank - 1, first, second, target)
            else:
                pairs.rows = min(outer.count - row, PIECE_BYTES // 4 // width)
                at = 0
                while at < inner.count:
                    pairs.first, pairs.second = first + at * inner.first, second + at * inner.second
                    pairs.target, pairs.length = target + 4 * at, 4 * min(width, inner.count - at)
                    self.map_piece(&pairs)
                    at += width
            row += pairs.rows
            first += pairs.rows * outer.first
            second += pairs.rows * outer.second
            target += pairs.rows * outer.target

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Axis axes[MOST_AXES]
        memcpy(axes, self.axes, self.rank * sizeof(Axis))
        cdef Axis* divided = &axes[self.divided]
        cdef Span own = share_of(divided.count, part, self.parts)
        cdef int last = 1 + (self.pair >= 0)
        if self.divided == self.rank - 1:
            own = lines_of(divided.count, part, self.parts)
        divided.count = own.end - own.first
        if divided.count:
            self.map_axes(
                axes, self.rank, operands[0] + own.first * divided.first,
                operands[last - 1] + own.first * divided.second,
                operands[last] + own.first * divided.target,
            )
        return 0
