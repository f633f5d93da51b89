"""Float convolutions. The method depends on the network alone, since each rounds in its own way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.convolution import FloatDepthwise
from tidl._core.kernels.float_packing import pack_taps, transform_taps
from tidl._core.kernels.isa import VectorKernel
from tidl.backends.acc.conv import dense, winograd
from tidl.backends.acc.conv.pass_table import PassTable
from tidl.backends.acc.conv.problem import Filter, Problem
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.plan.machine import Machine
from tidl.graph.sizes.tape import at_first
from tidl.graph.tensor import Array, Shape

# Estimates for one CPU that stands for all: 16 lanes, two multiply-adds a cycle, weights that come
# from main memory, and cycles to transform a Winograd tile's vector going in and coming out.
_LANES, _CYCLES_PER_VECTOR, _BYTES_PER_CYCLE = 16, 0.55, 6
_INPUT_CYCLES, _OUTPUT_CYCLES = 150, 150
# Trained weights can decay to denormals, and each use of one costs some CPUs 150 cycles.
_NEGLIGIBLE = 2.0**-80


class FloatMethod(NamedTuple):
    name: str
    build: Callable[[Problem, Machine, Kernel, int], VectorKernel]
    """Takes the epilogue and the input's pixel stride."""


def float_method(problem: Problem, machine: Machine) -> FloatMethod:
    if problem.is_depthwise:
        return FloatMethod("float depthwise", _build_depthwise)
    if machine.first((_suits_winograd, problem.filter), _suits_winograd(at_first(problem))):
        return FloatMethod("float winograd", _build_winograd)
    return FloatMethod("float dense", _build_dense)


def pack_bias(machine: Machine, own: Filter) -> Array:
    packed = machine.allocate(len(own.bias) + machine.block_channels, np.float32)
    packed[: len(own.bias)] = own.bias
    return _without_negligible(packed, _floor(machine, own))


def _floor(machine: Machine, own: Filter) -> float:
    return machine.packed(_smallest_weight, own)


def _smallest_weight(_: Machine, own: Filter) -> float:
    return float(np.fmin(max(own.weights.max(), -own.weights.min()), 1)) * _NEGLIGIBLE


def _without_negligible(values: Array, floor: float) -> Array:
    values[np.abs(values) < floor] = 0
    return values


def _cycles(problem: Problem) -> float:
    vectors = problem.filter.weights.size // problem.outputs * ceil_div(problem.outputs, _LANES)
    return vectors * max(problem.pixels * _CYCLES_PER_VECTOR, 4 * _LANES / _BYTES_PER_CYCLE)


def _suits_winograd(problem: Problem) -> bool:
    if (problem.window.kernel, problem.window.strides, problem.groups) != ((3, 3), (1, 1), 1):
        return False
    tiles = len(winograd.corners_of(problem))
    inputs, outputs = (ceil_div(count, _LANES) for count in (problem.channels, problem.outputs))
    each = tiles * _CYCLES_PER_VECTOR + 4 * _LANES / _BYTES_PER_CYCLE
    transforming = tiles * (inputs * _INPUT_CYCLES + outputs * _OUTPUT_CYCLES)
    return 36 * problem.channels * outputs * each + transforming < _cycles(problem)


def _blocks(machine: Machine, outputs: int, groups: int) -> Iterator[tuple[int, int, int]]:
    """Each block's group, first channel and end. Blocks are about equally wide."""
    each = outputs // groups
    vectors = ceil_div(each, machine.lanes)
    count = ceil_div(vectors, machine.isa.block_vectors)
    ends = list(accumulate((vectors + at) // count * machine.lanes for at in range(count)))
    for group in range(groups):
        for first, end in pairwise((0, *ends)):
            yield group, group * each + first, group * each + min(end, each)


def _taps(own: Filter, first: int, count: int) -> Array:
    """Some outputs' weights, as the native packers read them."""
    block = np.require(own.weights[first : first + count], requirements=("C", "A"))
    return block.reshape(*block.shape[:2], -1)


def _pack_dense(machine: Machine, own: Filter, groups: int) -> tuple[Array, Array]:
    """The weights as [block][row][column][input][output], and the table of passes."""
    steps, inputs, passes, size = own.weights[0].size, own.weights.shape[1], [], 0
    for group, first, end in _blocks(machine, len(own.weights), groups):
        vectors = ceil_div(end - first, machine.lanes)
        passes.append((4 * size, group * steps, steps, vectors, first, end - first, False))
        size += steps * vectors * machine.lanes
    packed, floor = machine.allocate(size, np.float32), _floor(machine, own)
    for start, _, _, vectors, first, count, _ in passes:
        block = packed[start // 4 :][: steps * vectors * machine.lanes]
        pack_taps(
            _taps(own, first, count), block.reshape(-1, inputs, vectors * machine.lanes), floor
        )
    return packed, np.array(passes, np.int64)


def _places(_: Machine, shape: Shape, groups: int, tap_bytes: int) -> Array:
    inputs, rows, columns = shape
    group, row, column, channel = np.ogrid[:groups, :rows, :columns, :inputs]
    places = np.empty((groups, rows, columns, inputs, 2), np.int32)
    places[..., 0], places[..., 1] = row, column * tap_bytes + 4 * (group * inputs + channel)
    return places.reshape(-1, 2)


def _build_dense(problem: Problem, machine: Machine, epilogue: Kernel, stride: int) -> VectorKernel:
    weights, passes = machine.packed(_pack_dense, problem.filter, problem.groups)
    tap_bytes = problem.window.dilations[1] * stride
    places = machine.packed(_places, problem.filter.weights.shape[1:], problem.groups, tap_bytes)
    table = PassTable(epilogue, weights, places, passes)
    return dense.bind(problem, machine, table, False, _cycles(problem), (stride, 1))


def _pack_depthwise(machine: Machine, own: Filter) -> Array:
    taps = own.weights.reshape(len(own.weights), -1)
    taps = np.pad(taps, ((0, -len(taps) % machine.lanes), (0, 0)))
    blocks = taps.reshape(-1, machine.lanes, taps.shape[1]).transpose(0, 2, 1)
    packed = machine.allocate(blocks.size, np.float32)
    packed.reshape(blocks.shape)[...] = blocks
    return _without_negligible(packed, _floor(machine, own))


def _build_depthwise(
    problem: Problem, machine: Machine, epilogue: Kernel, stride: int
) -> VectorKernel:
    weights, taps = machine.packed(_pack_depthwise, problem.filter), problem.window.kernel[1]
    parts = machine.parts(2 * _cycles(problem), problem.output_size[0])
    return FloatDepthwise(
        machine.isa, problem.geometry((stride, 1)), epilogue, weights, taps, parts
    )


def _pack_winograd(machine: Machine, own: Filter) -> Array:
    outputs, inputs = own.weights.shape[:2]
    packed = machine.allocate(36 * inputs * ceil_div(outputs, machine.lanes) * machine.lanes, "f4")
    for first in range(0, outputs, machine.block_channels):
        taps = _taps(own, first, machine.block_channels)
        width = ceil_div(len(taps), machine.lanes) * machine.lanes
        target = packed[36 * inputs * first :][: 36 * inputs * width].reshape(36, inputs, width)
        laid_out = np.zeros((9, inputs, width), np.float32)
        pack_taps(taps, laid_out, _floor(machine, own))
        transform_taps(laid_out, target)
    return packed


def _build_winograd(
    problem: Problem, machine: Machine, epilogue: Kernel, stride: int
) -> VectorKernel:
    packed = epilogue, machine.packed(_pack_winograd, problem.filter)
    return winograd.bind(problem, machine, packed, _cycles(problem) / 3, (stride, 1))
