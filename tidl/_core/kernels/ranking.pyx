"""The extremes along the middle axis of a dense (outer, count, inner) tensor in the arena."""

from libc.stdint cimport INT32_MAX, INT32_MIN, INT64_MIN, int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.isa cimport Span, share_of


cdef enum:
    LINES_AT_ONCE = 256


ctypedef fused Element:
    uint8_t
    int32_t
    int64_t
    float


ctypedef fused Key:
    int32_t
    int64_t


cdef inline int64_t key_of(Element value, int32_t inversion, int32_t nan_key) noexcept nogil:
    if Element is float:
        return <int32_t>((key_of_float(value) ^ inversion) & -<int32_t>(value == value)) | (
            nan_key & -<int32_t>(value != value)
        )
    else:
        return value ^ inversion


cdef class Ranking(Kernel):
    """Elements are unsigned bytes, int32, int64 or float32. Indices have `index_bytes` each."""

    cdef int64_t outer, count, inner
    cdef int item_bytes, index_bytes
    cdef bint is_float
    # All ones where the smallest is wanted.
    cdef int32_t inversion

    def __init__(self, sizes, dtype, int index_bytes, bint smallest, int parts):
        self.outer, self.count, self.inner = sizes
        self.item_bytes, self.is_float = dtype.itemsize, dtype.kind == "f"
        self.index_bytes, self.inversion, self.parts = index_bytes, -<int>smallest, parts

    cdef inline void put_index(self, uint8_t* indices, int64_t at, int64_t index) noexcept nogil:
        if self.index_bytes == 8:
            (<int64_t*>indices)[at] = index
        elif self.index_bytes == 4:
            (<int32_t*>indices)[at] = <int32_t>index
        else:
            indices[at] = <uint8_t>index


cdef class TopK(Ranking):
    """Gives values and indices, shaped (outer, keep, inner). NaN ranks last."""

    cdef int64_t keep

    def __init__(self, *arguments, int64_t keep):
        super().__init__(*arguments)
        self.keep, self.scratch_bytes = keep, keep * sizeof(Entry)

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = share_of(self.outer * self.inner, part, self.parts)
        cdef Entry* best = <Entry*>scratch.data
        if self.is_float:
            rank_lines(self, <float*>operands[0], operands + 1, own, best)
        elif self.item_bytes == 1:
            rank_lines(self, operands[0], operands + 1, own, best)
        elif self.item_bytes == 4:
            rank_lines(self, <int32_t*>operands[0], operands + 1, own, best)
        else:
            rank_lines(self, <int64_t*>operands[0], operands + 1, own, best)
        return 0


cdef void rank_lines(
    TopK kernel, Element* source, uint8_t** outputs, Span lines, Entry* best
) noexcept nogil:
    cdef int64_t inner = kernel.inner, keep = kernel.keep, line, at, held, place, key
    cdef Element* values
    for line in range(lines.first, lines.end):
        values, held = source + line // inner * kernel.count * inner + line % inner, 0
        for at in range(kernel.count):
            key = key_of(values[at * inner], kernel.inversion, INT32_MIN)
            if held < keep or key > best.key:
                held = offer(Entry(key, -at), best, held, keep)
        sort_greatest_first(best, keep)
        for at in range(keep):
            place = (line // inner * keep + at) * inner + line % inner
            memcpy(<Element*>outputs[0] + place, values - best[at].tie * inner, sizeof(Element))
            kernel.put_index(outputs[1], place, -best[at].tie)


cdef class ArgExtreme(Ranking):
    """Gives indices, shaped (outer, inner). NaN ranks first."""

    cdef bint last_on_ties

    def __init__(self, *arguments, bint last_on_ties):
        super().__init__(*arguments)
        self.last_on_ties, self.scratch_bytes = last_on_ties, 8 * LINES_AT_ONCE

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = share_of(self.outer * self.inner, part, self.parts)
        # Narrow keys vectorize on any x86.
        cdef int32_t* keys = <int32_t*>scratch.data
        if self.is_float:
            search_lines(self, <float*>operands[0], operands[1], own, keys)
        elif self.item_bytes == 1:
            search_lines(self, operands[0], operands[1], own, keys)
        elif self.item_bytes == 4:
            search_lines(self, <int32_t*>operands[0], operands[1], own, keys)
        else:
            search_lines(self, <int64_t*>operands[0], operands[1], own, <int64_t*>keys)
        return 0


cdef inline void compete(
    Element* values, int64_t step, int32_t inversion, int32_t row, Key* best, int32_t* found,
    int64_t length,
) noexcept nogil:
    cdef int64_t at
    cdef Key key
    for at in range(length):
        key = <Key>key_of(values[at * step], inversion, INT32_MAX)
        # By a mask, since a branch here could not be predicted.
        found[at] ^= (found[at] ^ row) & -<int32_t>(key > best[at])
        best[at] = max(best[at], key)


cdef void search_lines(
    ArgExtreme kernel, Element* source, uint8_t* indices, Span lines, Key* best
) noexcept nogil:
    # Neighbouring lines go side by side, so that planes are read in order.
    cdef int32_t found[LINES_AT_ONCE]
    cdef int64_t inner = kernel.inner, count = kernel.count, line = lines.first, length, at
    cdef int32_t inversion = kernel.inversion, turn, row
    cdef Element* values
    while line < lines.end:
        length = min(lines.end - line, <int64_t>LINES_AT_ONCE)
        length = min(length, 32 if inner == 1 else inner - line % inner)
        values = source + line // inner * count * inner + line % inner
        for at in range(length):
            best[at] = INT32_MIN if Key is int32_t else INT64_MIN
            found[at] = count - 1 if kernel.last_on_ties else 0
        for turn in range(count):
            row = count - 1 - turn if kernel.last_on_ties else turn
            if inner == 1:
                compete(values + row, count, inversion, row, best, found, length)
            else:
                compete(values + row * inner, 1, inversion, row, best, found, length)
        for at in range(length):
            kernel.put_index(indices, line + at, found[at])
        line += length
