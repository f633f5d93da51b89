"""Lays out one block of outputs' integer weights for the microkernels, step by step.

Weights are C-contiguous int16 (channels, steps, depth), and become (steps, `width`, depth).
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE
from libc.stdint cimport int8_t, int16_t, int32_t
from libc.string cimport memcpy, memset

from tidl._core.exec.buffer cimport Buffer, address_of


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


cdef inline bint spare_widening(int16_t* rest, int8_t* part, Py_ssize_t count) noexcept nogil:
    """Of each four weights, the first and third meet, and so do the others."""
    cdef bint gave_back = False
    cdef Py_ssize_t at
    for at in range(2, count):
        if at & 2 and part[at] == -128 and part[at - 2] == -128:
            part[at], rest[at], gave_back = -127, rest[at] - 1, True
    return gave_back


cdef inline void gather_step(
    const int16_t* source, Py_ssize_t stride, Py_ssize_t channels, Py_ssize_t depth, int16_t* step
) noexcept nogil:
    cdef Py_ssize_t channel
    for channel in range(channels):
        # The usual lengths are constants, and so need no call.
        if depth == 2:
            memcpy(step + 2 * channel, source + channel * stride, 4)
        elif depth == 4:
            memcpy(step + 4 * channel, source + channel * stride, 8)
        else:
            memcpy(step + depth * channel, source + channel * stride, 2 * depth)


def pack_steps(weights, Py_ssize_t width, int16_t largest_pair, bint widens, double most_used):
    """The packed bytes, and which step each of their rows is.

    A step that bytes cannot hold is repeated for its rest, by the rules in
    `backends/acc/conv/byte_weights.py`: two neighbours add up to at most `largest_pair`. If that is
    0, weights stay int16. Steps of zeros are left out, unless `most_used` of all are others.
    """
    cdef Py_ssize_t channels, steps, depth, step, at, made = 0, used = 0
    channels, steps, depth = weights.shape
    if weights.itemsize != 2 or width % 2 or channels > width:
        raise ValueError(f"weights {weights.shape} must be int16, and fit an even width, {width}")
    cdef Py_ssize_t count = width * depth, length = count * (1 if largest_pair else 2)
    cdef const int16_t* source = <int16_t*>address_of(weights, PyBUF_SIMPLE)
    cdef Buffer scratch = Buffer(2 * count + steps)
    cdef int16_t* rest = <int16_t*>scratch.data
    cdef int8_t* is_used = <int8_t*>(rest + count)
    memset(scratch.data, 0, scratch.size)
    for step in range(steps):
        at = 0
        while at < channels * depth and not is_used[step]:
            is_used[step] = source[(at // depth * steps + step) * depth + at % depth] != 0
            at += 1
        used += is_used[step]
    is_used[0] |= used == 0
    cdef bytearray packed = bytearray(), origins = bytearray()
    cdef int8_t* part
    cdef bint is_left
    for step in range(steps):
        is_left = is_used[step] or used >= most_used * steps
        gather_step(source + step * depth, steps * depth, channels, depth, rest)
        while is_left:
            if 4 * made == len(origins):
                packed += bytes(steps * length)
                origins += bytes(4 * steps)
            part = <int8_t*><char*>packed + made * length
            (<int32_t*><char*>origins)[made] = step
            made += 1
            if not largest_pair:
                memcpy(part, rest, length)
                break
            is_left = take_bytes(rest, part, count // 2, largest_pair)
            if widens:
                is_left |= spare_widening(rest, part, count)
    return memoryview(packed)[:made * length], memoryview(origins)[:4 * made]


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


cdef inline void spread(
    const int16_t* three, Py_ssize_t apart, int16_t* six, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    """One axis of the weights' transform, which `backends/acc/conv/winograd.py` explains."""
    cdef const int16_t* a = three
    cdef const int16_t* b = a + apart
    cdef const int16_t* c = b + apart
    cdef Py_ssize_t row, at
    cdef int16_t[6][3] gains = [
        [6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]
    ]
    for row in range(6):
        for at in range(count):
            six[row * step + at] = (
                gains[row][0] * a[at] + gains[row][1] * b[at] + gains[row][2] * c[at]
            )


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
