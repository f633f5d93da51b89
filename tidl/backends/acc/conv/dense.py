"""Any convolution of packed pixels, with output channels in lanes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import starmap
from operator import le

import numpy as np

from tidl._core.kernels.convolution import DenseConvolution
from tidl._core.kernels.isa import VectorKernel
from tidl.backends.acc.conv.byte_weights import repeats_of_steps
from tidl.backends.acc.conv.pass_table import Pass, PassTable, PixelList, pack_passes
from tidl.backends.acc.conv.problem import REQUANT_CYCLES, Filter, Method, Pair, Problem
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine
from tidl.graph.tensor import Array

# Estimates: a band stays in the first cache while the weights fit there too, else in the second.
# Floats go through theirs in chunks, and on Xeon model 85 did best with four times as much.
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
            build = partial(_build, width, int16)
            yield Method("dense 16-bit" if int16 else "dense", cycles, build)


def _blocks(outputs: int, groups: int, width: int) -> Iterator[tuple[range, range]]:
    """Each block's output channels, and the groups that they belong to."""
    per_group = outputs // groups
    for first in range(0, outputs, width):
        end = min(first + width, outputs)
        yield range(first, end), range(first // per_group, ceil_div(end, per_group))


@lru_cache(256)
def _block_sizes(outputs: int, groups: int, width: int) -> Counter[tuple[int, int]]:
    return Counter((len(own), len(spanned)) for own, spanned in _blocks(outputs, groups, width))


def _slides(machine: Machine, own: Filter, groups: int, int16: bool) -> bool:
    """Whether a window's three columns should be adjacent steps, for `sliding_tile` in matrix.h."""
    (outputs, inputs, _, columns), isa = own.weights.shape, machine.isa
    is_narrow = groups == 1 and 0 < outputs % machine.block_channels <= 2 * machine.lanes
    has_tile = isa.vector_bytes == 64 and not (isa.clips_pairs or int16)
    return has_tile and is_narrow and columns == 3 and inputs % isa.depths[False] == 0


def _cycles(problem: Problem, machine: Machine, width: int, int16: bool) -> float:
    weights, isa, depth = problem.filter.weights, machine.isa, machine.isa.depths[int16]
    _, inputs, rows, columns = weights.shape
    # Every pixel's broadcast is a load, which a narrow block hides only behind slow multiplies.
    exposed = 0.1 if isa.clips_pairs and not int16 else 0.25  # Estimates, in multiply-adds.
    if problem.window.strides[1] == 1 and _slides(machine, problem.filter, problem.groups, int16):
        exposed = 0.05
    packed_vectors = multiplies = 0.0
    for (channels, groups), count in _block_sizes(problem.outputs, problem.groups, width).items():
        if problem.groups == 1 and problem.window.dilations[1] == 1:
            steps = rows * ceil_div(columns * inputs, depth)
        else:
            steps = rows * columns * ceil_div(groups * inputs, depth)
        vectors = ceil_div(channels, machine.lanes)
        packed_vectors += count * steps * vectors
        multiplies += count * steps * (vectors + exposed / vectors)
    repeats = 1.0 if int16 else machine.packed(_repeats, problem.filter, width)
    computing = multiplies * problem.pixels * isa.dense_cycles[int16]
    fetching = packed_vectors * machine.lanes * depth * (1 + int16) / isa.far_bytes_per_cycle
    requantizing = problem.pixels * ceil_div(problem.outputs, machine.lanes) * REQUANT_CYCLES
    return max(computing, fetching) * repeats + requantizing


def _repeats(machine: Machine, own: Filter, width: int) -> float:
    return repeats_of_steps(own.weights, width, machine.isa.depths[False], machine.isa.clips_pairs)


def _build(
    width: int, int16: bool, problem: Problem, machine: Machine, cycles: float, strides: Pair
) -> VectorKernel:
    pixel_stride, output_stride = strides
    variant = problem.groups, width, int16, problem.window.dilations[1] * pixel_stride * (1 + int16)
    if problem.filter.output.is_byte and strides == (problem.channels, problem.outputs):
        choices = _widenings(problem, machine)
        if machine.has_other_sizes:
            # Another width may take another of these small filters.
            for choice in choices.values():
                machine.packed(_pack, choice.filter, *variant)
        fitting = [x for count, x in choices.items() if problem.output_size[1] % count == 0]
        if len(fitting) > 1:
            problem = min(fitting, key=lambda choice: _cycles(choice, machine, width, int16))
        output_stride = problem.outputs
    table = machine.packed(_pack, problem.filter, *variant)
    return bind(problem, machine, table, int16, cycles, (pixel_stride, output_stride))


def bind(
    problem: Problem, machine: Machine, table: PassTable, int16: bool, cycles: float, strides: Pair
) -> VectorKernel:
    problem, (pixel_stride, output_stride) = _as_column(problem), strides
    window, (height, columns) = problem.window, problem.output_size
    step = pixel_stride * (1 + int16)
    reach = window.reach(0, height), window.reach(1, columns)
    is_inside = not any(window.pads[:2]) and all(map(le, reach, problem.size))
    padded_width = 0 if is_inside else reach[1]
    row_step = (padded_width or problem.size[1]) * step
    row_bytes = window.strides[0] * row_step + columns * problem.outputs * problem.item_bytes
    band_rows, chunks = _divide(problem, machine, row_bytes, len(table.passes), cycles)
    down, output_row = window.strides[0] * row_step, columns * output_stride
    pixels = PixelList(
        range(0, band_rows * down, down),
        range(0, band_rows * output_row, output_row),
        columns,
        window.strides[1] * step,
        output_stride,
        (height - 1) % band_rows + 1,
    )
    shape, tap_row = problem.geometry(strides), window.dilations[0] * row_step
    return DenseConvolution(
        machine.isa, shape, table, tap_row, [pixels], band_rows, chunks, padded_width, int16
    )


def _widenings(problem: Problem, machine: Machine) -> dict[int, Problem]:
    """By how many output pixels count as one. With few channels, several fill the lanes better."""
    window, (height, columns), choices = problem.window, problem.output_size, {1: problem}
    if problem.groups > 1 or window.dilations[1] > 1:
        return choices
    for count in (2, 4, 8, 16):
        if (count - 1) * problem.outputs >= machine.lanes * 2:
            break
        if columns % count == 0 or machine.has_other_sizes:
            (down, across), kernel = window.strides, (window.kernel[0], window.reach(1, count))
            own = machine.packed(_widened, problem.filter, count, across)
            wide = replace(window, kernel=kernel, strides=(down, across * count))
            choices[count] = Problem(own, wide, 1, problem.size, (height, columns // count))
    return choices


def _widened(_: Machine, own: Filter, pixels: int, stride: int) -> Filter:
    outputs, inputs, rows, columns = own.weights.shape
    reach = (pixels - 1) * stride + columns
    wide = np.zeros((pixels, outputs, inputs, rows, reach), own.weights.dtype)
    for pixel in range(pixels):
        wide[pixel, ..., pixel * stride :][..., :columns] = own.weights
    return own.of_channels(np.tile(np.arange(outputs), pixels), np.concatenate(wide))


def _as_column(problem: Problem) -> Problem:
    """Windows that tile the image one by one need no rows, so a band may end anywhere."""
    window, (height, columns) = problem.window, problem.output_size
    across = window.kernel[1]
    is_tiling = window.kernel == window.strides == (1, across) and window.dilations == (1, 1)
    if not is_tiling or any(window.pads) or problem.size != (height, columns * across):
        return problem
    pixels = height * columns
    return Problem(problem.filter, window, problem.groups, (pixels, across), (pixels, 1))


def _divide(
    problem: Problem, machine: Machine, row_bytes: int, blocks: int, cycles: float
) -> tuple[int, int]:
    """Rows to a band, and chunks of blocks."""
    height, columns = problem.output_size
    weight_bytes = problem.filter.weights.size * problem.item_bytes
    # Neighbouring bands both copy the rows that they share.
    shared_rows = max(problem.window.span(0) - problem.window.strides[0], 0)
    smallest = max(2 * weight_bytes, _SMALLEST_BAND_BYTES, 8 * shared_rows * row_bytes)
    band_bytes = min(smallest, _LARGEST_BAND_BYTES * problem.item_bytes)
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


def _inputs_last(weights: Array) -> Array:
    turned = weights.transpose(0, 2, 3, 1)
    if turned.flags.c_contiguous or turned[0, ..., 0].size > turned.shape[-1]:
        return turned
    # NumPy copies tap by tap three times as fast as it copies the whole.
    copy = np.empty(turned.shape, weights.dtype)
    for row, column in np.ndindex(turned.shape[1:3]):
        copy[:, row, column] = turned[:, row, column]
    return copy


def _pack(
    machine: Machine, own: Filter, groups: int, width: int, int16: bool, tap_bytes: int
) -> PassTable:
    """For an input in which the taps of a window's row lie `tap_bytes` apart."""
    outputs, inputs, rows, columns = own.weights.shape
    depth, item_bytes = machine.isa.depths[int16], 1 + int16

    @cache
    def places_of(taps: int, length: int, group: int) -> Array:
        places = np.indices((rows, taps, length // depth)).reshape(3, -1)
        places[1] = places[1] * tap_bytes + (group * inputs + places[2] * depth) * item_bytes
        return np.ascontiguousarray(places[:2].T, np.int32)

    def block(channels: range, spanned: range) -> Pass:
        count = len(channels)
        weights = _inputs_last(own.weights[channels.start : channels.stop])
        if len(spanned) > 1:
            spread = np.zeros((count, rows, columns, len(spanned), inputs), weights.dtype)
            group = np.array(channels) // (outputs // groups) - spanned.start
            spread[np.arange(count), :, :, group] = weights
            weights = spread.reshape(count, rows, columns, -1)
        if tap_bytes == weights.shape[-1] * item_bytes:
            # A window's row is one run of bytes, so steps may straddle its pixels.
            weights = weights.reshape(count, rows, 1, -1)
        if spare := -weights.shape[-1] % depth:
            weights = np.pad(weights, ((0, 0), (0, 0), (0, 0), (0, spare)))
        places = places_of(*weights.shape[2:], spanned.start)
        weights = weights.reshape(count, -1, depth)
        if _slides(machine, own, groups, int16):
            order = np.arange(len(places)).reshape(rows, columns, -1).mT.ravel()
            weights, places = weights[:, order], places[order]
        return channels.start, weights, places

    passes: Iterator[Pass] = starmap(block, _blocks(outputs, groups, width))
    if groups == 1:
        # All blocks have the same steps, so they are laid out at once.
        _, steps, places = block(range(outputs), range(1))
        passes = ((at, steps[at : at + width], places) for at in range(0, outputs, width))
    return pack_passes(machine, own, int16, passes, is_dense=True)
