"""A gather by indices that the frame gives: one step checks them, and the next moves the data."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.isa cimport Span, share_of


cdef struct Axis:
    int64_t size, stride


cdef class Locate(Kernel):
    """From `count` rows of int64 indices, one for each of `axes`, to int64 offsets in bytes.

    It fails on an index outside its axis, so each workspace needs its own. `explain` makes the
    error from the lowest index, the highest and the axis's size.
    """

    cdef const Axis* axes
    cdef int64_t count, depth, low, high, size
    cdef object explain

    def __init__(self, int64_t count, axes, explain):
        self.axes, self.depth = <Axis*>self.hold(axes), len(axes)
        self.count, self.explain = count, explain

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef int64_t* indices
        cdef int64_t* offsets = <int64_t*>operands[1]
        cdef int64_t depth = self.depth, count = self.count, column, at, low, high, index
        cdef Axis axis
        memset(offsets, 0, 8 * count)
        for column in range(depth):
            indices, axis = <int64_t*>operands[0] + column, self.axes[column]
            low = high = indices[0]
            for at in range(count):
                low, high = min(low, indices[at * depth]), max(high, indices[at * depth])
            if low < -axis.size or high >= axis.size:
                self.low, self.high, self.size = low, high, axis.size
                return 1
            for at in range(count):
                index = indices[at * depth]
                offsets[at] += (index + axis.size if index < 0 else index) * axis.stride
        return 0

    def take_error(self):
        return self.explain(self.low, self.high, self.size)


cdef inline void copy_items(
    uint8_t* target, const uint8_t* source, Axis items, size_t item_bytes
) noexcept nogil:
    cdef int64_t at
    for at in range(items.size):
        memcpy(target + at * item_bytes, source + at * items.stride, item_bytes)


cdef class Pick(Kernel):
    """From a source and `count` offsets into it, dense (outer, count, inner) items.

    `outer` and `inner` are each a size and the source's stride. It reads no other byte.
    """

    cdef Axis outer, inner
    cdef int64_t count, item_bytes

    def __init__(self, outer, int64_t count, inner, int64_t item_bytes, int parts):
        self.outer.size, self.outer.stride = outer
        self.inner.size, self.inner.stride = inner
        self.count, self.item_bytes, self.parts = count, item_bytes, parts
        if self.inner.stride == item_bytes:
            self.inner.size, self.item_bytes = 1, self.inner.size * item_bytes

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = share_of(self.outer.size * self.count, part, self.parts)
        cdef int64_t* offsets = <int64_t*>operands[1]
        cdef int64_t item_bytes = self.item_bytes, at = own.first % self.count, row
        cdef uint8_t* source = operands[0] + own.first // self.count * self.outer.stride
        cdef uint8_t* target
        for row in range(own.first, own.end):
            if at == self.count:
                at, source = 0, source + self.outer.stride
            target = operands[2] + row * self.inner.size * item_bytes
            # A constant size turns each copy into one move.
            if item_bytes == 4:
                copy_items(target, source + offsets[at], self.inner, 4)
            elif item_bytes == 1:
                copy_items(target, source + offsets[at], self.inner, 1)
            else:
                copy_items(target, source + offsets[at], self.inner, item_bytes)
            at += 1
        return 0
