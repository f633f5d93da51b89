"""Convolutions, dense layers and matrix products."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tidl.formats.tflite import arithmetic
from tidl.formats.tflite.node import Node
from tidl.formats.tflite.operators.constants import real_values
from tidl.formats.tflite.operators.geometry import window_of
from tidl.graph.errors import require
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.ops import Convolution, Dense, Elementwise, MatrixProduct, Weighted, narrow_weights
from tidl.graph.ops.window import surplus
from tidl.graph.passes.integer_rules import twice_rounded
from tidl.graph.shapes import along
from tidl.graph.tensor import FLOAT32, FLOATS, INT8, INT16, UINT8, Array, Tensor

# Unset, int32 and int64.
_BIAS_TYPES = (0, 2, 4)


def _weights(node: Node, source: Tensor, rank: int, channel_axis: int) -> Array:
    """Input 1 as `Weighted` takes it. Symmetric int8 and float weights are not copied."""
    value, record = node.constant(1), node.record(1)
    require(value.ndim == rank and value.size > 0, f"weights need {rank} axes, not {value.shape}")
    if record.dtype.kind == "f" and source.dtype == FLOAT32:
        return real_values(node, value, record)
    require(
        record.dtype
        in {FLOAT32: (INT8, UINT8, INT16), INT8: (INT8, UINT8)}.get(source.dtype, [UINT8]),
        f"{source.dtype} input cannot meet {record.dtype} weights",
    )
    count, zero_points = len(record.scales), record.zero_points
    require(
        count == len(zero_points)
        and (
            count == 1 or (count, record.channel_axis) == (value.shape[channel_axis], channel_axis)
        ),
        f"weights {record.name!r} need one scale, or one for each channel of axis {channel_axis}",
    )
    # LiteRT's other kernels refuse a zero point, or compute as if it were 0.
    is_dense = node.kind == "FULLY_CONNECTED" and node.record(0).dtype.kind == "i" and count == 1
    require(
        source.dtype == UINT8 or is_dense or not zero_points.any(),
        f"weights {record.name!r} have a zero point, which {source.dtype} input does not allow",
    )
    # Early converters labelled signed weights as unsigned.
    value = value.view(INT8) if value.dtype == UINT8 != source.dtype else value
    if source.dtype == FLOAT32:
        return real_values(node, value, record)
    node.builder.reserve(value.nbytes)
    if value.dtype == INT8 and not zero_points.any():
        return value
    require(
        bool(np.all((zero_points >= -128) & (zero_points <= 255))),
        f"weights {record.name!r} have a zero point that is no byte",
    )
    return narrow_weights(value - along(zero_points.astype(np.int16), channel_axis, rank))


def _bias(node: Node, position: int, source: Tensor, channels: int) -> Array:
    kind = node.option("QuantizedBiasType")
    require(kind in _BIAS_TYPES, f"the bias type {kind} is neither int32 nor int64")
    if not node.has_input(position):
        return np.zeros(channels, np.float32 if source.dtype == FLOAT32 else np.int32)
    value = node.constant(position).reshape(-1)
    if source.dtype != FLOAT32:
        return value
    return np.asarray(value * _bias_steps(node, position), FLOAT32)


def _bias_steps(node: Node, position: int) -> Array:
    """An integer bias counts in the input's steps times the weights'. Its own scales are unused."""
    record, weights = node.record(position), node.record(1)
    if record.dtype.kind == "f":
        return np.ones(1)
    source = node.record(2 if node.kind == "TRANSPOSE_CONV" else 0)
    require(
        source.dtype.kind in "iu"
        and len(source.scales) == 1
        and len(weights.scales) in (1, math.prod(record.shape)),
        f"the bias {record.name!r} is {record.dtype}, but no scales say what it counts",
    )
    return np.asarray(weights.scales.astype(np.float64) * source.scales)


def _finish(node: Node, op: Weighted, source: Tensor) -> None:
    if source.dtype == FLOAT32:
        node.finish_activated(op, [source])
        return
    node.finish(
        replace(op, requantization=_rule(node, source), scales=node.record(1).scales), [source]
    )


def _rule(node: Node, source: Tensor) -> Requantization:
    scales, output = node.record(1).scales, node.output()
    gains = scales.astype(np.float64) * arithmetic.scale64(source) / arithmetic.scale64(output)
    clamp = arithmetic.stored_bounds(node.fused_bounds(), output)
    if node.kind == "FULLY_CONNECTED":
        return Requantization(Rounding.FLOAT64, gains, clamp=clamp)
    return twice_rounded(gains, clamp)


def _convolve(node: Node, source: Tensor, weights: Array, groups: int) -> None:
    _, height, width, _ = source.shape
    dilations = (node.option("DilationHFactor", 1), node.option("DilationWFactor", 1))
    window = window_of(node, (weights.shape[2], weights.shape[3]), (height, width), dilations)
    bias = _bias(node, 2, source, len(weights))
    op = Convolution(weights=weights, bias=bias, window=window, groups=groups, channels_last=True)
    _finish(node, op, source)


def _convolution(node: Node) -> None:
    source = node.input(0, rank=4)
    weights = _weights(node, source, 4, channel_axis=0).transpose(0, 3, 1, 2)
    _convolve(node, source, weights, max(source.shape[3] // weights.shape[1], 1))


def _depthwise(node: Node) -> None:
    node.accept("DepthMultiplier")
    source = node.input(0, rank=4)
    weights = _weights(node, source, 4, channel_axis=3).transpose(3, 0, 1, 2)
    _convolve(node, source, weights, source.shape[3])


def _transposed(node: Node) -> None:
    source = node.input(2, rank=4)
    _, height, width, channels = node.integers(0, 4)
    weights = _weights(node, source, 4, channel_axis=0).transpose(0, 3, 1, 2)
    require(channels == len(weights), f"its weights give {len(weights)} channels, not {channels}")
    window = window_of(node, (weights.shape[2], weights.shape[3]), (height, width))
    op = Convolution(
        weights=weights,
        bias=_bias(node, 3, source, len(weights)),
        window=window,
        channels_last=True,
        transposed=True,
        extra=surplus((height, width), window.spread_size(*source.shape[1:3])),
    )
    _finish(node, op, source)


def _dense(node: Node) -> None:
    # With float inputs, we keep the floats that LiteRT would quantize in the way that this names.
    node.accept("AsymmetricQuantizeInputs")
    source = node.input()
    if not all(map(node.is_constant, filter(node.has_input, (1, 2)))):
        _computed_dense(node, source)
        return
    weights = _weights(node, source, 2, channel_axis=0)
    shape = None if node.option("KeepNumDims") else (-1, len(weights))
    op = Dense(weights=weights, bias=_bias(node, 2, source, len(weights)), shape=shape)
    _finish(node, op, source)


def _computed_dense(node: Node, source: Tensor) -> None:
    """Its weights or its bias depend on the frame."""
    if node.is_constant(1) and source.dtype == FLOAT32:
        weights = node.literal(_weights(node, source, 2, channel_axis=0))
    else:
        weights = node.input(1, rank=2)
    require(
        source.dtype in (FLOAT32, weights.dtype)
        and (bool(weights.scale) or weights.dtype == FLOAT32),
        f"{source.dtype} input cannot meet {weights.dtype} weights, or they lack a scale",
    )
    channels, depth = weights.shape
    rows = source if node.option("KeepNumDims") else node.reshape(source, (-1, depth))
    factors = [rows, node.transpose(weights, (1, 0))]
    if (node.has_input(2) and not node.is_constant(2)) or _bias(node, 2, source, channels).any():
        node.accept("QuantizedBiasType")
        bias = node.combine("multiply", node.input(2), _bias_steps(node, 2), encoding=FLOATS)
        terms = [node.emit(MatrixProduct(), factors, FLOATS), node.reshape(bias, (channels,))]
        node.finish_activated(Elementwise("add"), terms)
    elif source.dtype == FLOAT32:
        node.finish_activated(MatrixProduct(), factors)
    else:
        node.finish(MatrixProduct(_rule(node, source)), factors)


def _matrix_product(node: Node) -> None:
    node.accept("AsymmetricQuantizeInputs")
    left, is_flipped = _flipped(node, node.input(0), "AdjX"), bool(node.option("AdjY"))
    if left.dtype == FLOAT32 and node.is_constant(1) and not node.follows_size(1):
        rank = node.first_value(1).ndim
        require(rank >= 2, f"its second input needs 2 axes or more, not {rank}")
        weights = _weights(node, left, rank, channel_axis=rank - 1 - is_flipped)
        if rank == 2:
            weights = weights if is_flipped else np.ascontiguousarray(weights.T)
            node.finish(Dense(weights=weights, bias=np.zeros(len(weights), FLOAT32)), [left])
            return
        right = node.literal(weights)
    else:
        right = node.input(1)
    inputs, output = [left, _flipped(node, right, "AdjY")], node.output()
    require(output.dtype == left.dtype, f"gives {output.dtype} for {left.dtype} inputs")
    scales = [tensor.scale for tensor in (*inputs, output) if tensor.scale]
    rule = twice_rounded(scales[0] * scales[1] / scales[2]) if len(scales) == 3 else None
    node.finish(MatrixProduct(rule), inputs)


def _flipped(node: Node, tensor: Tensor, option: str) -> Tensor:
    rank = len(tensor.shape)
    order = (*range(rank - 2), rank - 1, rank - 2)
    return node.transpose(tensor, order) if node.option(option) else tensor


CONVERTERS = {
    "BATCH_MATMUL": _matrix_product,
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "TRANSPOSE_CONV": _transposed,
}
