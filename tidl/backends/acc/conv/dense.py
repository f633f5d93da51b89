"""Any convolution of packed pixels, with output channels in lanes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.convolution import DenseConvolution
from tidl.backends.acc.conv.byte_weights import repeats_of_steps
from tidl.backends.acc.conv.pass_table import PassTable
from tidl.backends.acc.conv.problem import FAR_BYTES_PER_CYCLE, REQUANT_CYCLES, Method, Problem
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine
from tidl.graph.ops import Window
from tidl.graph.tensor import Array

# A band's pixels stay in the first cache while the weights fit there too, and else in the second.
_SMALLEST_BAND_BYTES, _LARGEST_BAND_BYTES = 24 << 10, 384 << 10
# A whole number of tiles of any shape.
_TILE_PIXELS = 24


def dense_methods(problem: Problem, machine: Machine) -> Iterator[Method]:
    isa = machine.isa
    for int16 in (False, True):
        # A narrower block spans fewer groups, and repeats fewer steps for a pair that would clip.
        may_narrow = problem.groups > 1 or (isa.clips_pairs and not int16)
        widths = range(isa.block_vectors, 0, -1) if may_narrow else [isa.block_vectors]
        for width in (vectors * machine.lanes for vectors in widths):
            cycles = _cycles(problem, machine, width, int16)
            build = partial(_build, problem, machine, width, int16, cycles)
            yield Method("dense 16-bit" if int16 else "dense", cycles, build)


def _blocks(problem: Problem, width: int) -> Iterator[tuple[range, range]]:
    """Each block's output channels, and the groups that they belong to."""
    per_group = problem.outputs // problem.groups
    for first in range(0, problem.outputs, width):
        end = min(first + width, problem.outputs)
        yield range(first, end), range(first // per_group, ceil_div(end, per_group))


def _cycles(problem: Problem, machine: Machine, width: int, int16: bool) -> float:
    weights, isa, depth = problem.filter.weights, machine.isa, 2 if int16 else 4
    _, inputs, rows, columns = weights.shape
    # Every pixel's broadcast is a load, which a narrow block hides only behind slow multiplies.
    exposed = 0.1 if isa.clips_pairs and not int16 else 0.25
    packed_vectors = multiplies = 0.0
    for channels, groups in _blocks(problem, width):
        if problem.groups == 1 and problem.window.dilations[1] == 1:
            steps = rows * ceil_div(columns * inputs, depth)
        else:
            steps = rows * columns * ceil_div(len(groups) * inputs, depth)
        vectors = ceil_div(len(channels), machine.lanes)
        packed_vectors += steps * vectors
        multiplies += steps * (vectors + exposed / vectors)
    repeats = 1.0 if int16 else repeats_of_steps(weights, width, isa.clips_pairs)
    computing = multiplies * problem.pixels * (isa.int16_cycles if int16 else isa.byte_cycles)
    fetching = packed_vectors * isa.vector_bytes / FAR_BYTES_PER_CYCLE
    requantizing = problem.pixels * ceil_div(problem.outputs, machine.lanes) * REQUANT_CYCLES
    return max(computing, fetching) * repeats + requantizing


def _build(
    problem: Problem,
    machine: Machine,
    width: int,
    int16: bool,
    cycles: float,
    pixel_stride: int,
    output_stride: int,
) -> Kernel:
    together = 1
    if (pixel_stride, output_stride) == (problem.channels, problem.outputs):
        together = _pixels_together(problem, machine, width, int16)
    repeated = np.arange(together * problem.outputs)
    requant = problem.filter.requantization(0 if int16 else machine.isa.input_offset, repeated)
    problem = _as_column(_widened(problem, together))
    window, (height, columns) = problem.window, problem.output_size
    output_stride *= together
    reach = [window.reach(axis, problem.output_size[axis]) for axis in (0, 1)]
    is_inside = not any(window.pads[:2]) and all(np.less_equal(reach, problem.size))
    padded_width = 0 if is_inside else reach[1]
    step = pixel_stride * (1 + int16)
    row_step = (padded_width or problem.size[1]) * step

    blocks = list(_blocks(problem, width))
    row_bytes = window.strides[0] * row_step + columns * problem.outputs
    band_rows, chunks = _divide(problem, machine, row_bytes, len(blocks), cycles)
    y, x = np.ogrid[:band_rows, :columns]
    table = PassTable(machine, int16)
    pixels = table.add_pixels(
        y * window.strides[0] * row_step + x * window.strides[1] * step,
        (y * columns + x) * output_stride,
        (height - 1) % band_rows + 1,
    )
    for channels, groups in blocks:
        weights, offsets = _steps(problem, channels, groups, row_step, step, int16)
        table.add_pass(weights, offsets, channels.start, pixels)
    shape = problem.geometry(pixel_stride, output_stride)
    return DenseConvolution(
        machine.isa, shape, requant, *table.arrays(), band_rows, chunks, padded_width, int16
    )


def _pixels_together(problem: Problem, machine: Machine, width: int, int16: bool) -> int:
    """How many adjacent pixels of few channels best fill the lanes as one."""
    if problem.groups > 1 or problem.window.dilations[1] > 1:
        return 1
    counts = [
        count
        for count in (1, 2, 4, 8, 16)
        if problem.output_size[1] % count == 0 and (count - 1) * problem.outputs < machine.lanes * 2
    ]
    return min(counts, key=lambda n: _cycles(_widened(problem, n), machine, width, int16))


def _widened(problem: Problem, together: int) -> Problem:
    """The same convolution with several adjacent output pixels as one of more channels."""
    if together == 1:
        return problem
    window, weights = problem.window, problem.filter.weights
    wide = np.zeros((together, *weights.shape[:3], window.reach(1, together)), weights.dtype)
    for pixel in range(together):
        wide[pixel, ..., pixel * window.strides[1] :][..., : window.kernel[1]] = weights
    return replace(
        problem,
        filter=replace(problem.filter, weights=wide.reshape(-1, *wide.shape[2:])),
        window=replace(
            window,
            kernel=(window.kernel[0], wide.shape[-1]),
            strides=(window.strides[0], window.strides[1] * together),
        ),
        output_size=(problem.output_size[0], problem.output_size[1] // together),
    )


def _as_column(problem: Problem) -> Problem:
    """Windows that tile the image one by one need no rows, so a band may end anywhere."""
    across = problem.window.kernel[1]
    tiling = Window((1, across), (1, across))
    tiled = (problem.output_size[0], problem.output_size[1] * across)
    if problem.window != tiling or problem.size != tiled:
        return problem
    return replace(problem, size=(problem.pixels, across), output_size=(problem.pixels, 1))


def _divide(
    problem: Problem, machine: Machine, row_bytes: int, blocks: int, cycles: float
) -> tuple[int, int]:
    """Rows to a band, and chunks of blocks."""
    height, columns = problem.output_size
    weight_bytes = problem.filter.weights.size
    band_bytes = min(max(2 * weight_bytes, _SMALLEST_BAND_BYTES), _LARGEST_BAND_BYTES)
    bands = min(ceil_div(height * row_bytes, band_bytes), ceil_div(problem.pixels, _TILE_PIXELS))
    parts, chunks = machine.parts(cycles, height * blocks), 1
    if parts > 1:
        # Threads share whichever is smaller, the image or the weights, and divide the other.
        if blocks >= 2 and (weight_bytes > height * row_bytes or height < machine.threads):
            chunks = min(blocks, parts)
            parts = min(parts, machine.threads)
        bands = max(bands, min(ceil_div(parts, chunks), problem.pixels // _TILE_PIXELS))
    rows = ceil_div(height, min(bands, height))
    if columns == 1 and rows > _TILE_PIXELS:
        rows = min(ceil_div(rows, _TILE_PIXELS // 2) * (_TILE_PIXELS // 2), height)
    return rows, chunks


def _steps(
    problem: Problem, channels: range, groups: range, row_step: int, step: int, int16: bool
) -> tuple[Array, Array]:
    """A block's weights as (channels, steps, 4 bytes), and where in a window each step reads."""
    weights = problem.filter.weights[channels.start : channels.stop].transpose(0, 2, 3, 1)
    count, rows, columns, inputs = weights.shape
    item_bytes = 1 + int16
    if len(groups) > 1:
        spread = np.zeros((count, rows, columns, len(groups), inputs), weights.dtype)
        own = np.array(channels) // (problem.outputs // problem.groups) - groups.start
        spread[np.arange(count), :, :, own] = weights
        weights = spread.reshape(count, rows, columns, -1)
    down, across = problem.window.dilations
    if across * step == weights.shape[-1] * item_bytes:
        # A window's row is one run of bytes, so steps may straddle its pixels.
        weights = weights.reshape(count, rows, 1, -1)
    depth = 4 // item_bytes
    if spare := -weights.shape[-1] % depth:
        weights = np.pad(weights, ((0, 0), (0, 0), (0, 0), (0, spare)))
    y, x, at = np.ogrid[:rows, : weights.shape[2], : weights.shape[3] // depth]
    offsets = y * down * row_step + x * across * step + groups.start * inputs * item_bytes + 4 * at
    return weights.reshape(count, -1, depth), offsets.ravel()
