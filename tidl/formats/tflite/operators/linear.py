"""Convolutions, dense layers and matrix products."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.formats.tflite import arithmetic
from tidl.formats.tflite.node import Node
from tidl.formats.tflite.operators.constants import real_constant
from tidl.formats.tflite.operators.geometry import window_of
from tidl.graph.errors import require
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.ops import Convolution, Dense, MatrixProduct, Weighted, narrow_weights
from tidl.graph.ops.window import surplus
from tidl.graph.passes.integer_rules import twice_rounded
from tidl.graph.tensor import FLOAT32, INT8, UINT8, Array, Tensor

# Unset, int32 and int64.
_BIAS_TYPES = (0, 2, 4)


def _weights(node: Node, source: Tensor, rank: int, channel_axis: int) -> Array:
    """Input 1 as `Weighted` takes it. Symmetric int8 and float weights are not copied."""
    value, record = node.constant(1), node.record(1)
    require(value.ndim == rank and value.size > 0, f"weights need {rank} axes, not {value.shape}")
    if source.dtype == FLOAT32:
        return real_constant(node, 1)
    require(value.dtype in (INT8, UINT8), f"{source.dtype} input cannot meet {value.dtype} weights")
    count = len(record.scales)
    require(
        count == len(record.zero_points)
        and (
            count == 1 or (count, record.channel_axis) == (value.shape[channel_axis], channel_axis)
        ),
        f"weights {record.name!r} need one scale, or one for each channel of axis {channel_axis}",
    )
    node.builder.reserve(value.nbytes)
    if value.dtype == INT8 and not record.zero_points.any():
        return value
    require(
        bool(np.all((record.zero_points >= -128) & (record.zero_points <= 255))),
        f"weights {record.name!r} have a zero point that is no byte",
    )
    along = [-1 if axis == channel_axis else 1 for axis in range(rank)]
    return narrow_weights(value - record.zero_points.astype(np.int16).reshape(along))


def _bias(node: Node, position: int, source: Tensor, channels: int) -> Array:
    """Its own scales are never used, so it does not matter which axis they name."""
    kind = node.option("QuantizedBiasType")
    require(kind in _BIAS_TYPES, f"the bias type {kind} is neither int32 nor int64")
    if not node.has_input(position):
        return np.zeros(channels, np.float32 if source.dtype == FLOAT32 else np.int32)
    return node.constant(position).reshape(-1)


def _finish(node: Node, op: Weighted, source: Tensor) -> None:
    if source.dtype == FLOAT32:
        node.finish_activated(op, [source])
        return
    scales, output = node.record(1).scales, node.output()
    gains = scales.astype(np.float64) * arithmetic.scale64(source) / arithmetic.scale64(output)
    clamp = arithmetic.stored_bounds(node.fused_bounds(), output)
    if isinstance(op, Dense):
        rule = Requantization(Rounding.FLOAT64, gains, clamp=clamp)
    else:
        rule = twice_rounded(gains, clamp)
    node.finish(replace(op, requantization=rule, scales=scales), [source])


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
    weights = _weights(node, source, 2, channel_axis=0)
    shape = None if node.option("KeepNumDims") else (-1, len(weights))
    op = Dense(weights=weights, bias=_bias(node, 2, source, len(weights)), shape=shape)
    _finish(node, op, source)


def _matrix_product(node: Node) -> None:
    node.accept("AsymmetricQuantizeInputs")
    inputs = [node.input(0), node.input(1)]
    for at, option in enumerate(("AdjX", "AdjY")):
        if node.option(option):
            rank = len(inputs[at].shape)
            inputs[at] = node.transpose(inputs[at], (*range(rank - 2), rank - 1, rank - 2))
    scales = [tensor.scale for tensor in (*inputs, node.output()) if tensor.scale]
    rule = twice_rounded(scales[0] * scales[1] / scales[2]) if len(scales) == 3 else None
    node.finish(MatrixProduct(rule), inputs)


CONVERTERS = {
    "BATCH_MATMUL": _matrix_product,
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _depthwise,
    "FULLY_CONNECTED": _dense,
    "TRANSPOSE_CONV": _transposed,
}
