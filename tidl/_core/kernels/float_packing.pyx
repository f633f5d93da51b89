"""Lays out one block of outputs' float weights for the microkernels.

Weights are (outputs, inputs, taps), and the target is (taps, inputs, outputs or more). Both are
C-contiguous and aligned. Weights smaller than `floor` become 0.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE
from libc.math cimport fabsf
from libc.string cimport memcpy

from tidl._core.exec.buffer cimport address_of


cdef enum:
    # A tile of LINES outputs is transposed in the first cache. Its rows are an odd number of lines.
    LINES = 16
    RUN = 272
    # Weights that are transformed together.
    BATCH = 96


cdef inline void read_kept(
    const float* source, float* target, Py_ssize_t count, float floor
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        target[at] = <float>0 if fabsf(source[at]) < floor else source[at]


def pack_taps(weights, target, float floor):
    cdef Py_ssize_t outputs, inputs, taps, width = target.shape[2]
    outputs, inputs, taps = weights.shape
    if target.shape[:2] != (taps, inputs) or width < outputs:
        raise ValueError(f"weights {weights.shape} do not fit {target.shape}")
    cdef const float* source = <float*>address_of(weights, PyBUF_SIMPLE)
    cdef float* packed = <float*>address_of(target, PyBUF_WRITABLE)
    cdef float tile[LINES][RUN]
    cdef float* row
    cdef Py_ssize_t steps = inputs * taps, first, start, lines, count, line, at, tap, channel
    for first in range(0, outputs, LINES):
        lines, tap, channel = min(outputs - first, <Py_ssize_t>LINES), 0, 0
        for start in range(0, steps, RUN):
            count = min(steps - start, <Py_ssize_t>RUN)
            for line in range(lines):
                read_kept(source + (first + line) * steps + start, tile[line], count, floor)
            for at in range(count):
                row = packed + (tap * inputs + channel) * width + first
                for line in range(lines):
                    row[line] = tile[line][at]
                tap += 1
                if tap == taps:
                    tap, channel = 0, channel + 1


cdef inline void transform(const float* taps, float* target, Py_ssize_t step) noexcept nogil:
    """Three taps to six values, for BATCH weights. Each lies `step` after the last."""
    cdef float first, middle, last, near, far, sixth, twelfth
    cdef Py_ssize_t at
    for at in range(BATCH):
        first, middle, last = taps[at], taps[step + at], taps[2 * step + at]
        near, far = (first + last) / <float>-6, first / <float>24 + last / <float>6
        sixth, twelfth = middle / <float>-6, middle / <float>12
        target[at], target[5 * step + at] = first / <float>4, last
        target[step + at], target[2 * step + at] = near + sixth, near - sixth
        target[3 * step + at], target[4 * step + at] = far + twelfth, far - twelfth


def transform_taps(packed, target):
    """From the nine taps that `pack_taps` laid out to the 36 of Winograd F(4x4, 3x3)."""
    if (len(packed), *target.shape) != (9, 36, *packed.shape[1:]):
        raise ValueError(f"taps {packed.shape} do not fit {target.shape}")
    cdef const float* taps = <float*>address_of(packed, PyBUF_SIMPLE)
    cdef float* result = <float*>address_of(target, PyBUF_WRITABLE)
    cdef float given[3][3][BATCH]
    cdef float rows[3][6][BATCH]
    cdef float whole[6][6][BATCH]
    cdef Py_ssize_t size = packed[0].size, first, length, at
    for first in range(0, size, BATCH):
        length = min(size - first, <Py_ssize_t>BATCH) * sizeof(float)
        for at in range(9):
            memcpy(given[at // 3][at % 3], taps + at * size + first, length)
        for at in range(3):
            transform(given[at][0], rows[at][0], BATCH)
        for at in range(6):
            transform(rows[0][at], whole[0][at], 6 * BATCH)
        for at in range(36):
            memcpy(result + at * size + first, whole[at // 6][at % 6], length)
