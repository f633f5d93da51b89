"""Measures integer weights, and lays out a block of them for the microkernels, step by step.

Weights are C-contiguous (channels, steps, depth), and become (steps, `width`, depth). NumPy would
fill fresh pages for each of these loops.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE
from cpython.bytearray cimport PyByteArray_Resize
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint16_t
from libc.string cimport memcpy, memset

from tidl._core.exec.buffer cimport Buffer, address_of

ctypedef fused weight_t:
    int8_t
    int16_t

cdef enum:
    # Steps that are transposed together, in the first cache.
    TILE_STEPS = 32


cdef inline void add_by_sign(
    const weight_t* row, Py_ssize_t count, int64_t* positive, int64_t* negative
) noexcept nogil:
    cdef Py_ssize_t start, at
    cdef int32_t above, total
    positive[0] = negative[0] = 0
    # Sums of 32 bits vectorize well, and so many weights cannot overflow them.
    for start in range(0, count, 32768):
        above = total = 0
        for at in range(start, min(start + 32768, count)):
            above += max(<int16_t>row[at], <int16_t>0)
            total += row[at]
        positive[0] += above
        negative[0] += above - total


def add_weights(weights, totals):
    """Fills int64 (2, outputs) with each output's positive weights' sum, and its negative ones'."""
    cdef Py_ssize_t outputs = len(weights), count = weights[0].size, at
    cdef bint is_wide = weights.dtype == "int16"
    if not (is_wide or weights.dtype == "int8") or totals.nbytes != 16 * outputs:
        raise ValueError(f"weights {weights.shape} must be int8 or int16, with two totals for each")
    cdef const void* source = address_of(weights, PyBUF_SIMPLE)
    cdef int64_t* sums = <int64_t*>address_of(totals, PyBUF_WRITABLE)
    for at in range(outputs):
        if is_wide:
            add_by_sign(<const int16_t*>source + at * count, count, sums + at, sums + outputs + at)
        else:
            add_by_sign(<const int8_t*>source + at * count, count, sums + at, sums + outputs + at)


cdef inline int16_t clip(int16_t value, int16_t low, int16_t high) noexcept nogil:
    return min(max(value, low), high)


cdef inline bint take_bytes(
    int16_t* rest, int8_t* part, Py_ssize_t pairs, int16_t largest_pair
) noexcept nogil:
    """Moves as much of each pair as fits. Gives whether any is left."""
    cdef int16_t first, second, left = 0
    cdef Py_ssize_t at
    for at in range(pairs):
        first, second = clip(rest[2 * at], -128, 127), clip(rest[2 * at + 1], -128, 127)
        second = clip(first + second, -largest_pair, largest_pair) - first
        part[2 * at], part[2 * at + 1] = first, second
        rest[2 * at] -= first
        rest[2 * at + 1] -= second
        left |= rest[2 * at] | rest[2 * at + 1]
    return left != 0


cdef inline bint take_from_bytes(
    int16_t* rest, int16_t* part, Py_ssize_t pairs, int16_t largest_pair
) noexcept nogil:
    """`take_bytes` for int8 weights, a pair to each int16. The first of a pair always fits."""
    cdef int16_t first, second, taken, left = 0
    cdef Py_ssize_t at
    for at in range(pairs):
        first, second = <int16_t>(<uint16_t>rest[at] << 8) >> 8, rest[at] >> 8
        taken = clip(first + second, -largest_pair, largest_pair) - first
        part[at], rest[at] = taken * 256 | first & 255, (second - taken) * 256
        left |= rest[at]
    return left != 0


cdef inline bint spare_widening(weight_t* rest, int8_t* part, Py_ssize_t count) noexcept nogil:
    """Of each four weights, the first and third meet, and so do the others."""
    cdef bint gave_back = False
    cdef Py_ssize_t at
    for at in range(2, count):
        if at & 2 and part[at] == -128 and part[at - 2] == -128:
            part[at], rest[at], gave_back = -127, rest[at] - 1, True
    return gave_back


cdef inline void scatter(
    const char* row, Py_ssize_t steps, Py_ssize_t size, char* target, Py_ssize_t stride
) noexcept nogil:
    """A channel's weights, `size` bytes to a step."""
    cdef Py_ssize_t step
    for step in range(steps):
        # The usual sizes are constants, and so need no call.
        if size == 4:
            memcpy(target + step * stride, row + step * 4, 4)
        elif size == 8:
            memcpy(target + step * stride, row + step * 8, 8)
        else:
            memcpy(target + step * stride, row + step * size, size)


cdef inline bint holds_any(
    const char* first, Py_ssize_t channels, Py_ssize_t stride, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t channel, at
    for channel in range(channels):
        for at in range(size):
            if first[channel * stride + at]:
                return True
    return False


def pack_steps(weights, Py_ssize_t width, int16_t largest_pair, bint widens, double most_used):
    """The packed bytes, and which step each of their rows is.

    A step that bytes cannot hold is repeated for its rest, by the rules in
    `backends/acc/conv/byte_weights.py`: two neighbours add up to at most `largest_pair`. If that is
    0, weights are int16 and stay so; else they may be int8 too. Steps of zeros are left out,
    unless `most_used` of all are others.
    """
    cdef Py_ssize_t channels, steps, depth, step, channel, made = 0, room = 0, used = 0
    channels, steps, depth = weights.shape
    cdef Py_ssize_t item = weights.itemsize, size = depth * item
    if not (item == 2 or (item == 1 and largest_pair)) or width % 2 or channels > width:
        raise ValueError(f"{weights.dtype} weights {weights.shape} do not fit a width of {width}")
    cdef Py_ssize_t count = width * depth, length = count * (1 if largest_pair else 2)
    cdef const char* source = <char*>address_of(weights, PyBUF_SIMPLE)
    cdef Buffer scratch = Buffer(TILE_STEPS * count * item + steps)
    cdef char* tile = <char*>scratch.data
    cdef char* is_used = tile + TILE_STEPS * count * item
    for step in range(steps):
        is_used[step] = holds_any(source + step * size, channels, steps * size, size)
        used += is_used[step]
    is_used[0] |= used == 0
    cdef bytearray packed = bytearray(), origins = bytearray()
    cdef int8_t* parts = NULL
    cdef int32_t* places = NULL
    cdef int8_t* part
    cdef int16_t* rest
    cdef bint is_left
    for step in range(steps):
        if step % TILE_STEPS == 0:
            for channel in range(channels):
                scatter(
                    source + (channel * steps + step) * size, min(steps - step, TILE_STEPS), size,
                    tile + channel * size, count * item,
                )
        rest = <int16_t*>(tile + step % TILE_STEPS * count * item)
        is_left = is_used[step] or used >= most_used * steps
        while is_left:
            if made == room:
                # Enough for the usual repeats. It is not cleared, so what is spare costs no pages.
                room += 2 * steps
                PyByteArray_Resize(packed, room * length)
                PyByteArray_Resize(origins, room * 4)
                parts, places = <int8_t*><char*>packed, <int32_t*><char*>origins
            part, places[made] = parts + made * length, step
            made += 1
            if not largest_pair:
                memcpy(part, rest, length)
                break
            if item == 1:
                is_left = take_from_bytes(rest, <int16_t*>part, count // 2, largest_pair)
                is_left |= widens and spare_widening(<int8_t*>rest, part, count)
            else:
                is_left = take_bytes(rest, part, count // 2, largest_pair)
                is_left |= widens and spare_widening(rest, part, count)
    return memoryview(packed)[:made * length], memoryview(origins)[:4 * made]


def mean_repeats(weights, Py_ssize_t block, bint clips_pairs):
    """About how many rows `pack_steps` makes of a step, in blocks of so many channels."""
    cdef Py_ssize_t channels, steps, depth, first, channel, at, step, total = 0
    channels, steps, depth = weights.shape
    if weights.itemsize != 2 or depth % 2 or block < 1 or not weights.size:
        raise ValueError(f"weights {weights.shape} must be int16, in pairs")
    cdef const int16_t* source = <int16_t*>address_of(weights, PyBUF_SIMPLE)
    cdef Py_ssize_t pairs = steps * depth // 2
    cdef Buffer scratch = Buffer(4 * pairs)
    cdef int* largest = <int*>scratch.data
    cdef int a, b, most
    for first in range(0, channels, block):
        memset(largest, 0, 4 * pairs)
        for channel in range(first, min(first + block, channels)):
            for at in range(pairs):
                a, b = source[2 * (channel * pairs + at)], source[2 * (channel * pairs + at) + 1]
                largest[at] = max(largest[at], abs(a), abs(b), abs(a + b) if clips_pairs else 0)
        for step in range(steps):
            most = 1
            for at in range(depth // 2):
                most = max(most, largest[step * (depth // 2) + at])
            total += (most + 127) // 128
    return <double>total / ((channels + block - 1) // block * steps)


def can_couple(steps, Py_ssize_t length, int largest):
    """Whether packed bytes, `length` to a step, meet the rule of `couples` in microkernels.h."""
    cdef const int8_t* first = <int8_t*>address_of(steps, PyBUF_SIMPLE)
    cdef Py_ssize_t _, at
    cdef int a, b, c, d
    for _ in range(len(steps) // length // 2):
        for at in range(0, length, 2):
            a, b, c, d = first[at], first[at + 1], first[length + at], first[length + at + 1]
            # Twice the larger of the positive weights' sum and the negative ones'.
            if abs(a) + abs(b) + abs(c) + abs(d) + abs(a + b + c + d) > 2 * largest:
                return False
        first += 2 * length
    return True


cdef inline void blend(
    const int16_t* three, Py_ssize_t apart, int a, int b, int c, int16_t* target, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        target[at] = a * three[at] + b * three[apart + at] + c * three[2 * apart + at]


cdef inline void spread(
    const int16_t* three, Py_ssize_t apart, int16_t* six, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    """One axis of the weights' transform, which `backends/acc/conv/winograd.py` explains."""
    blend(three, apart, 6, 0, 0, six, count)
    blend(three, apart, -4, -4, -4, six + step, count)
    blend(three, apart, -4, 4, -4, six + 2 * step, count)
    blend(three, apart, 1, 2, 4, six + 3 * step, count)
    blend(three, apart, 1, -2, 4, six + 4 * step, count)
    blend(three, apart, 0, 0, 6, six + 5 * step, count)


def pack_winograd(weights, Py_ssize_t width, target):
    """From (channels, steps, depth * 9 taps) to int16 (36 positions, steps, `width`, depth)."""
    cdef Py_ssize_t channels, steps, depth, step, channel, at, tap
    channels, steps, depth = weights.shape
    depth //= 9
    cdef Py_ssize_t count = width * depth
    if weights.itemsize != 2 or channels > width or target.nbytes != 72 * steps * count:
        raise ValueError(f"weights {weights.shape} do not fit {target.shape}")
    cdef const int16_t* source = <int16_t*>address_of(weights, PyBUF_SIMPLE)
    cdef int16_t* packed = <int16_t*>address_of(target, PyBUF_WRITABLE)
    cdef Buffer scratch = Buffer(2 * 27 * count)
    cdef int16_t* taps = <int16_t*>scratch.data
    cdef int16_t* half_done = taps + 9 * count
    memset(scratch.data, 0, scratch.size)
    for step in range(steps):
        for channel in range(channels):
            for at in range(depth):
                for tap in range(9):
                    taps[tap * count + channel * depth + at] = source[
                        ((channel * steps + step) * depth + at) * 9 + tap
                    ]
        spread(taps, 3 * count, half_done, 3 * count, 3 * count)
        for at in range(6):
            spread(
                half_done + 3 * at * count, count, packed + (6 * at * steps + step) * count,
                steps * count, count,
            )
