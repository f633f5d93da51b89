"""Lowers convolutions and dense layers, each by the method that the cost model finds cheapest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidl._core.kernels.isa import PackedEpilogue, VectorKernel
from tidl.backends.acc.conv.dense import dense_methods
from tidl.backends.acc.conv.depthwise import depthwise_methods
from tidl.backends.acc.conv.floats import float_method, pack_bias
from tidl.backends.acc.conv.problem import Filter, Method, Pair, Problem
from tidl.backends.acc.conv.sliding import sliding_methods
from tidl.backends.acc.conv.sparse import sparse_methods
from tidl.backends.acc.conv.winograd import winograd_methods
from tidl.backends.acc.floats.followers import Followers, fuse_activation, fuse_followers
from tidl.backends.acc.geometry import ceil_div
from tidl.backends.acc.pointwise import as_tokens, channels_innermost, held_tables
from tidl.backends.acc.requantization import require_int32_sums
from tidl.backends.plan.builder import Declined, PlanBuilder
from tidl.backends.plan.machine import Machine
from tidl.backends.plan.views import Order, View, model_order, unsigned_zero
from tidl.graph.fixed_point import Requantization
from tidl.graph.ops import Convolution, Dense, Weighted, Window
from tidl.graph.ops.base import Tensors
from tidl.graph.ops.window import image_axes, image_shape
from tidl.graph.sizes.tape import at_first, per_size, same_shape
from tidl.graph.sizes.tracing import larger
from tidl.graph.tensor import FLOAT32, Array, Tensor

METHODS = (
    dense_methods,
    depthwise_methods,
    sliding_methods,
    winograd_methods,
    sparse_methods,
)
_TRANSPOSING_CYCLES_PER_BYTE = 0.1  # An estimate.
# Keeps a band's offsets within 31 bits, however its pixels are spaced and widened.
_LARGEST_BAND = 1 << 25


def image_order(channels_last: bool, planar: bool) -> Order:
    batch, channels, height, width = image_axes(channels_last)
    return (batch, channels, height, width) if planar else (batch, height, width, channels)


def lower_dense(builder: PlanBuilder, op: Dense, inputs: Tensors, outputs: Tensors) -> str:
    (source,), (output,) = inputs, outputs
    size = (source.size // op.weights.shape[1], 1)
    problem = Problem(_filter_of(builder, op, source, output), Window((1, 1)), 1, size, size)
    _check(problem)
    if output.dtype == FLOAT32:
        last = len(source.shape) - 1
        order = channels_innermost(builder, source, last) if op.shape is None else None
        followers = fuse_followers(builder, output, last if order else None)
        return _lower_floats(builder, problem, source, followers, order)
    method = min(
        dense_methods(at_first(problem), builder.machine), key=lambda method: method.cycles
    )
    rows = builder.read(source, model_order(source))
    result = builder.write(output, model_order(output))
    kernel = _bind(builder.machine, method, problem, (problem.channels, problem.outputs))
    builder.emit(kernel, [rows], [result])
    return f"{method.name} ({builder.machine.name})"


def lower_convolution(
    builder: PlanBuilder, op: Convolution, inputs: Tensors, outputs: Tensors
) -> str:
    (source,), (output,) = inputs, outputs
    sizes = [image_shape(tensor, op.channels_last)[2:] for tensor in (source, output)]
    images = source.shape[0]
    if op.is_integer and not source.is_byte:
        images, sizes = 1, [(source.size // op.weights.shape[1], 1)] * 2
    problem = Problem(_filter_of(builder, op, source, output), op.window, op.groups, *sizes)
    if op.transposed:
        return _lower_transposed(builder, problem, source, output, op.channels_last)
    if output.dtype == FLOAT32:
        _check(problem)
        order = image_order(op.channels_last, planar=False)
        followers = fuse_followers(builder, output, order[-1])
        return _lower_floats(builder, problem, source, followers, order, images)
    if _scales_channels(problem) and builder.has(source, image_order(op.channels_last, True)):
        return _lower_to_tables(builder, problem, source, output, op.channels_last)
    return _lower(builder, problem, source, output, op.channels_last)


def _filter_of(builder: PlanBuilder, op: Weighted, source: Tensor, output: Tensor) -> Filter:
    if not op.is_integer and not source.dtype == output.dtype == FLOAT32:
        raise Declined("its weights are float32, and its tensors are not")
    weights = op.weights if op.weights.ndim == 4 else op.weights[:, :, None, None]
    edges = unsigned_zero(source), replace(output, shape=())
    gains = np.asarray(1 if op.scales is None else op.scales, np.float64) * (source.scale or 1)
    own = Filter(weights, op.bias, op.requantization or Requantization.float32(gains), *edges)
    # Another size may bring an operation with other pads. Keeping this one keeps its arrays' ids.
    key = id(op.weights), id(op.bias), op.requantization, source.scale, *edges
    return builder.machine.first(key, (op, own))[1]


def _check(problem: Problem) -> None:
    if problem.item_bytes == 1:
        require_int32_sums(problem.filter.bounds)
    window = problem.window
    width = larger(window.reach(1, problem.output_size[1]), problem.size[1])
    rows = window.span(0) + window.strides[0]
    if rows * width * max(problem.channels, window.kernel[1]) > _LARGEST_BAND:
        raise Declined(f"one row of its windows covers over {_LARGEST_BAND:,} values")


def _lower(
    builder: PlanBuilder, problem: Problem, source: Tensor, output: Tensor, channels_last: bool
) -> str:
    _check(problem)
    first, batch, read, written = at_first((problem, source.shape[0], source.size, output.size))
    stays = [builder.has(source, image_order(channels_last, planar)) for planar in (False, True)]

    def cycles(method: Method) -> float:
        # Leaving the input's layout costs a transposition now, and most likely one back later.
        moved = 0 if stays[method.planar] else read + written * method.planar
        each = _TRANSPOSING_CYCLES_PER_BYTE * builder.machine.isa.shuffling
        return method.cycles * batch + moved * each

    method = min((m for methods in METHODS for m in methods(first, builder.machine)), key=cycles)
    order, spaced = image_order(channels_last, method.planar), not method.planar
    image = builder.read(source, order, spaced=spaced)
    result = builder.write(output, order, spaced=spaced)
    strides = image.pixel_stride(order) or 1, result.pixel_stride(order) or 1
    kernel = _bind(builder.machine, method, problem, strides)
    builder.emit_batch(kernel, source.shape[0], [image], result)
    return f"{method.name} ({builder.machine.name})"


def _bind(
    machine: Machine,
    method: Method,
    problem: Problem,
    strides: Pair,
    epilogue: PackedEpilogue | None = None,
) -> VectorKernel:
    """The method was chosen at one size, and serves them all."""
    return _built(
        method, problem, machine, method.cycles / at_first(problem.pixels), strides, epilogue
    )


@per_size
def _built(
    method: Method,
    problem: Problem,
    machine: Machine,
    pixel_cycles: float,
    strides: Pair,
    epilogue: PackedEpilogue | None,
) -> VectorKernel:
    kernel = method.build(problem, machine, pixel_cycles * problem.pixels, strides)
    if epilogue:
        kernel.finish_with(epilogue)
    return kernel


def _lower_floats(
    builder: PlanBuilder,
    problem: Problem,
    source: Tensor,
    followers: Followers,
    order: Order | None,
    images: int = 1,
) -> str:
    """Without an `order`, each tensor is dense in its own, and is taken as rows."""
    machine, own = builder.machine, problem.filter

    def held(get: Callable[..., View], tensor: Tensor, channels: int) -> tuple[View, int]:
        view = get(tensor, order or model_order(tensor), spaced=bool(order))
        return view, (order and view.pixel_stride(order)) or view.item_bytes * channels

    image, stride = held(builder.read, source, problem.channels)
    totals = None
    if problem.item_bytes < image.item_bytes:
        rows = replace(image, shape=(problem.pixels, problem.channels), strides=(stride, 4))
        image, totals = as_tokens(builder, rows), machine.packed(_pack_totals, own)
        stride = image.strides[0]
    added = followers.residual
    residual, residual_stride = held(builder.read, added, problem.outputs) if added else (image, 0)
    result, output_stride = held(builder.write, followers.output, problem.outputs)
    strides = output_stride, residual_stride, 0 if totals is None else stride
    epilogue = followers.epilogue(machine.packed(pack_bias, own), strides, totals)
    if problem.item_bytes == 1:
        first = at_first(problem)
        methods = (*dense_methods(first, machine), *winograd_methods(first, machine))
        cheapest = min(methods, key=lambda method: method.cycles)
        name = f"{cheapest.name} {'to floats' if totals is None else 'by token'}"
        kernel = _bind(machine, cheapest, problem, (stride, 1), epilogue)
    else:
        name, build = float_method(problem, machine)
        kernel = per_size(build)(problem, machine, epilogue, stride)
    builder.emit_batch(
        kernel, images, [image, residual], result, in_place=residual if added else False
    )
    return f"{name} ({machine.name})"


def _pack_totals(machine: Machine, own: Filter) -> Array:
    packed = machine.allocate(len(own.weights) + machine.block_channels, np.float32)
    packed[: len(own.weights)] = own.totals * own.requantization.gains
    return packed


def _scales_channels(problem: Problem) -> bool:
    """Whether each output depends on one input alone, in planes large enough for tables to pay."""
    is_pointwise = problem.is_depthwise and problem.window == Window((1, 1))
    return is_pointwise and at_first(problem.pixels) > 16


def _lower_to_tables(
    builder: PlanBuilder, problem: Problem, source: Tensor, output: Tensor, channels_last: bool
) -> str:
    own = problem.filter
    steps = np.arange(256) - own.input_zero
    results = own.requantization.apply(
        own.totals[:, None] * steps + own.bias[:, None], output, axis=0
    )
    order = image_order(channels_last, planar=True)
    image = next(filter(lambda view: view.is_dense(order), builder.views(source)), None)
    image = image or builder.read(source, order)
    result = builder.write(output, order)
    builder.look_up(image, result, held_tables(results, source, image, result), axis=order[1])
    return f"table per channel ({builder.machine.name})"


def _lower_transposed(
    builder: PlanBuilder, problem: Problem, source: Tensor, output: Tensor, channels_last: bool
) -> str:
    """As a plain convolution with a channel for each position within the stride, then a shuffle."""
    (down, across), channels, groups = problem.window.strides, problem.outputs, problem.groups
    own, window = builder.machine.packed(_by_phases, problem.filter, problem.window, groups)
    height, width = map(ceil_div, problem.output_size, (down, across))
    phased = replace(problem, filter=own, window=window, output_size=(height, width))
    batch, phases = source.shape[0], channels * down * across
    shape = (batch, height, width, phases) if channels_last else (batch, phases, height, width)
    apart = replace(output, name=builder.unused_name(f"{output.name} by phases"), shape=shape)
    if output.dtype == FLOAT32:
        _check(phased)
        followers, order = fuse_activation(builder, output), image_order(channels_last, False)
        name = _lower_floats(
            builder, phased, source, replace(followers, output=apart), order, batch
        )
        output = followers.output
    else:
        name = _lower(builder, phased, source, apart, channels_last)

    (view,) = builder.views(apart)
    order = image_order(
        channels_last, planar=not view.pixel_stride(image_order(channels_last, False))
    )
    whole = (height * down, width * across)
    shape = (batch, *whole, channels) if channels_last else (batch, channels, *whole)
    is_whole = same_shape(shape, output.shape)
    spread = replace(output, shape=shape)
    result = (
        builder.write(output, order, spaced=True) if is_whole else builder.temporary(spread, order)
    )
    axes, each = image_axes(channels_last), channels // groups
    split = view.transposed(axes).reshaped((batch, groups, down, across, each, height, width))
    joined = result.transposed(axes).reshaped((batch, groups, each, height, down, width, across))
    assert split is not None and joined is not None
    builder.copy(split.transposed((0, 1, 4, 5, 2, 6, 3)), joined)
    if not is_whole:
        for axis, size in zip(axes[2:], problem.output_size, strict=True):
            result = result.sliced(axis, 0, size)
        builder.define(output, result)
    return f"transposed {name}"


def _by_phases(_: Machine, own: Filter, window: Window, groups: int) -> tuple[Filter, Window]:
    """Output `y * stride + phase` reads input `y + (phase + pad - tap * dilation) / stride`."""
    shifts, phases = [], []
    for axis in (0, 1):
        reach = np.arange(window.kernel[axis]) * window.dilations[axis] - window.pads[axis]
        shifts.append(-(reach // window.strides[axis]))
        phases.append(reach % window.strides[axis])
    top, left = (max(-int(shift.min()), 0) for shift in shifts)
    kernel = (int(shifts[0].max()) + top + 1, int(shifts[1].max()) + left + 1)
    count = window.strides[0] * window.strides[1]
    if own.weights[:, :, 0, 0].size * count * kernel[0] * kernel[1] > _LARGEST_BAND:
        raise Declined("its stride and dilation spread its weights too far")
    outputs, inputs = own.weights.shape[:2]
    spread = np.zeros((outputs, *window.strides, *kernel, inputs), own.weights.dtype)
    places = (phases[0][:, None], phases[1], shifts[0][:, None] + top, shifts[1] + left)
    spread[:, *places] = own.weights.transpose(0, 2, 3, 1)
    # Within a group, a phase's channels stay together, so that the shuffle moves whole runs.
    order = np.arange(outputs * count).reshape(groups, -1, count).swapaxes(1, 2).ravel()
    weights = spread.reshape(-1, *spread.shape[3:])[order].transpose(0, 3, 1, 2)
    phased = own.of_channels(order // count, weights)
    return phased, Window(kernel, pads=(top, left, 0, 0))
