"""Lays out one block of outputs' integer weights for the microkernels, step by step.

Weights are int16 (channels, steps, depth), and the target is (steps, channels or more, depth). Both
are C-contiguous. A step of zeros needs no room. One that bytes cannot hold is repeated for its
rest, by the rules in `backends/acc/conv/byte_weights.py`.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE
from libc.stdint cimport int8_t, int16_t, int32_t, uint8_t
from libc.string cimport memcpy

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


def pack_steps(weights, int16_t largest_pair, bint widens, repeats, target=None):
    """Counts how often each step must occur, in int32 `repeats`, or else fills a zeroed `target`.

    There each step gets the room that `repeats` gives it, which may be more than it needs.
    Two neighbouring bytes add up to at most `largest_pair`. If that is 0, weights stay int16.
    """
    cdef Py_ssize_t channels, steps, depth, step, channel, at, made
    channels, steps, depth = weights.shape
    cdef Py_ssize_t count = channels * depth, length = count * (1 if largest_pair else 2)
    if weights.itemsize != 2 or repeats.nbytes != 4 * steps:
        raise ValueError(f"weights {weights.shape} must be int16, with a count for each step")
    cdef const int16_t* source = <int16_t*>address_of(weights, PyBUF_SIMPLE)
    cdef int32_t* counts = <int32_t*>address_of(repeats, PyBUF_WRITABLE)
    cdef uint8_t* packed = NULL
    cdef Py_ssize_t stride = 0
    if target is not None:
        packed, stride = <uint8_t*>address_of(target, PyBUF_WRITABLE), target[0].nbytes
        if stride < length or len(target) != repeats.sum():
            raise ValueError(f"weights {weights.shape} do not fit {target.shape}")
    cdef Buffer scratch = Buffer(3 * (count + 1))
    cdef int16_t* rest = <int16_t*>scratch.data
    cdef int8_t* part = <int8_t*>(rest + count + 1)
    cdef int16_t left
    for step in range(steps):
        for at in range(0, depth - 1, 2):
            for channel in range(channels):
                memcpy(rest + channel * depth + at, source + channel * steps * depth + at, 4)
        for channel in range(channels if depth % 2 else 0):
            rest[(channel + 1) * depth - 1] = source[(channel * steps + 1) * depth - 1]
        source += depth
        made = left = 0
        for at in range(count):
            left |= rest[at]
        while left:
            left = largest_pair and take_bytes(rest, part, (count + 1) // 2, largest_pair)
            if largest_pair and widens:
                left |= spare_widening(rest, part, count)
            if packed and made < counts[step]:
                memcpy(packed + made * stride, <void*>part if largest_pair else <void*>rest, length)
            made += 1
        if packed:
            packed += counts[step] * stride
        else:
            counts[step] = made


def can_couple(steps, int largest):
    """Whether packed bytes, a row for each step, meet the rule of `couples` in microkernels.h."""
    cdef const int8_t* first = <int8_t*>address_of(steps, PyBUF_SIMPLE)
    cdef Py_ssize_t length = steps[0].nbytes, _, at
    cdef int a, b, c, d
    for _ in range(len(steps) // 2):
        for at in range(0, length, 2):
            a, b, c, d = first[at], first[at + 1], first[length + at], first[length + at + 1]
            # Twice the larger of the positive weights' sum and the negative ones'.
            if abs(a) + abs(b) + abs(c) + abs(d) + abs(a + b + c + d) > 2 * largest:
                return False
        first += 2 * length
    return True
