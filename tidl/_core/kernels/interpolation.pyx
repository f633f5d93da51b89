"""Weighted taps of float32 tensors in the arena. They repeat graph/ops/interpolation.py."""

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from tidl._core.exec.kernel cimport Kernel, Scratch
from tidl._core.kernels.isa cimport Span, share_of


cdef extern from "<math.h>" nogil:
    float fabsf(float)
    float rintf(float)
    void prefetch "__builtin_prefetch"(const void*)


cdef enum:
    # Their pixels are all asked for before any is used, since few are in the cache.
    POINTS_AT_ONCE = 8


cdef enum Padding:
    ZEROS, BORDER, REFLECTION


cdef struct Tap:
    # -1 where it reads a zero.
    int64_t pixel
    float weight


cdef struct Term:
    float* pixel
    float weight


cdef inline void add_weighted(
    float* total, const float* values, float weight, int64_t count
) noexcept nogil:
    cdef int64_t at
    for at in range(count):
        total[at] += values[at] * weight


cdef inline float cubic_weight(float distance) noexcept nogil:
    cdef float x = distance
    if x <= 1:
        return (<float>1.25 * x - <float>2.25) * x * x + <float>1
    return ((<float>-0.75 * x + <float>3.75) * x - <float>6) * x + <float>3


cdef class GridSample(Kernel):
    """From images whose channels are adjacent, and dense points (images, points, 2), to dense
    (images, points, channels). `strides` are the images', their rows' and their pixels', in floats.
    """

    cdef int64_t images, channels, height, width, points, image_stride, row_stride, pixel_stride
    cdef int taps, padding
    cdef bint align_corners

    def __init__(
        self, shape, strides, int64_t points, int taps, int padding, bint align_corners, int parts
    ):
        self.images, self.channels, self.height, self.width = shape
        self.image_stride, self.row_stride, self.pixel_stride = strides
        self.points, self.taps, self.padding = points, taps, padding
        self.align_corners, self.parts = align_corners, parts

    cdef inline int64_t inside(self, int64_t pixel, int64_t side) noexcept nogil:
        cdef int64_t period = 2 * (side - self.align_corners)
        if 0 <= pixel < side:
            return pixel
        if self.padding == ZEROS:
            return -1
        if self.padding == BORDER or side == 1:
            return 0 if pixel < 0 else side - 1
        pixel = (pixel % period + period) % period
        return pixel if pixel < side else 2 * side - 1 - self.align_corners - pixel

    cdef inline void find_taps(self, float point, int64_t side, Tap* taps) noexcept nogil:
        cdef float one = 1, two = 2, farthest = 1 << 30, at, first, distance
        cdef int tap, step
        if self.align_corners:
            at = (point + one) / two * <float>(side - 1)
        else:
            at = ((point + one) * <float>side - one) / two
        at = min(at, farthest) if at > -farthest else -farthest
        if self.taps == 1:
            taps[0] = Tap(self.inside(<int64_t>rintf(at), side), 1)
            return
        first = <int32_t>at
        first -= <float>(first > at)
        for tap in range(self.taps):
            step = tap + 1 - self.taps // 2
            distance = fabsf(at - first - <float>step)
            taps[tap].pixel = self.inside(<int64_t>first + step, side)
            taps[tap].weight = one - distance if self.taps == 2 else cubic_weight(distance)

    cdef inline int find_terms(self, float* point, float* image, Term* terms) noexcept nogil:
        cdef Tap rows[4]
        cdef Tap columns[4]
        cdef Tap row, column
        cdef float* pixel
        cdef int count = 0
        self.find_taps(point[0], self.width, columns)
        self.find_taps(point[1], self.height, rows)
        for row in rows[:self.taps]:
            for column in columns[:self.taps]:
                if row.pixel >= 0 and column.pixel >= 0:
                    pixel = image + row.pixel * self.row_stride + column.pixel * self.pixel_stride
                    prefetch(pixel)
                    prefetch(pixel + self.channels - 1)
                    terms[count] = Term(pixel, row.weight * column.weight)
                    count += 1
        return count

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = share_of(self.images * self.points, part, self.parts)
        cdef Term terms[POINTS_AT_ONCE][16]
        cdef int counts[POINTS_AT_ONCE]
        cdef int64_t channels = self.channels, first = own.first, length, at
        cdef float* grid = <float*>operands[1]
        cdef float* image
        cdef float* total
        cdef Term term
        while first < own.end:
            image = <float*>operands[0] + first // self.points * self.image_stride
            length = min(own.end - first, self.points - first % self.points, POINTS_AT_ONCE)
            for at in range(length):
                counts[at] = self.find_terms(grid + 2 * (first + at), image, terms[at])
            total = <float*>operands[2] + first * channels
            memset(total, 0, length * channels * sizeof(float))
            for at in range(length):
                for term in terms[at][:counts[at]]:
                    add_weighted(total + at * channels, term.pixel, term.weight, channels)
            first += length
        return 0


cdef class Interpolate(Kernel):
    """Along the middle axis of dense (outer, side, inner). The tables are (output, tap)."""

    cdef const int32_t* positions
    cdef const float* weights
    cdef int64_t outer, side, inner, count, taps

    def __init__(self, sizes, positions, weights, int parts):
        self.outer, self.side, self.inner = sizes
        self.positions, self.weights = <int32_t*>self.hold(positions), <float*>self.hold(weights)
        (self.count, self.taps), self.parts = positions.shape, parts

    cdef int run(self, uint8_t** operands, int part, Scratch* scratch) noexcept nogil:
        cdef Span own = share_of(self.outer * self.count, part, self.parts)
        cdef int64_t inner = self.inner, taps = self.taps, at = own.first % self.count, row, tap
        cdef float* source = <float*>operands[0] + own.first // self.count * self.side * inner
        cdef float* target = <float*>operands[1]
        cdef float total
        for row in range(own.first, own.end):
            if at == self.count:
                at, source = 0, source + self.side * inner
            if inner == 1:
                total = 0
                for tap in range(at * taps, (at + 1) * taps):
                    total += source[self.positions[tap]] * self.weights[tap]
                target[row] = total
            else:
                memset(target + row * inner, 0, inner * sizeof(float))
                for tap in range(at * taps, (at + 1) * taps):
                    add_weighted(
                        target + row * inner, source + self.positions[tap] * inner,
                        self.weights[tap], inner,
                    )
            at += 1
        return 0
