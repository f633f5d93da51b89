"""Int8 weights with a scale for each output channel."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.graph.fixed_point import Requantization
from tidl.graph.ops import Weighted
from tidl.graph.shapes import along
from tidl.graph.tensor import Array, Tensor
from tidl.quantization.structure import by_channel

_LARGEST_WEIGHT = 127
# Leaves half of a 32-bit accumulator for the products.
_LARGEST_BIAS = 2.0**30
# Output steps per accumulator step. Finer weights would change nothing.
_SMALLEST_GAIN = 2.0**-32


def quantize_weights(op: Weighted, source: Tensor, output: Tensor, mean: Array | None) -> Weighted:
    """Given the layer's `mean` input, the bias takes up the mean error of the rounded weights."""
    assert source.scale is not None and output.scale is not None
    weights, bias = op.weights.astype(np.float64), op.bias.astype(np.float64)
    scales = np.maximum(
        np.abs(by_channel(weights, 0)).max(1) / _LARGEST_WEIGHT,
        np.maximum(np.abs(bias) / _LARGEST_BIAS, output.scale * _SMALLEST_GAIN) / source.scale,
    )
    steps = along(scales, 0, weights.ndim)
    rounded = _round_kernels(weights / steps)
    if mean is not None:
        errors = replace(op, weights=rounded * steps - weights).products(mean)
        bias -= by_channel(errors, op.channel_axis).mean(1)
    units = scales * source.scale
    return replace(
        op,
        weights=rounded.astype(np.int8),
        bias=np.rint(bias / units).clip(-1.5 * _LARGEST_BIAS, 1.5 * _LARGEST_BIAS).astype(np.int32),
        requantization=Requantization.float32(units / output.scale),
        scales=scales.astype(np.float32),
    )


def _round_kernels(steps: Array) -> Array:
    """Round so that each kernel's errors cancel, as neighbouring pixels are mostly alike."""
    kernels = steps.reshape(*steps.shape[:2], -1)
    rounded = np.rint(kernels)
    if kernels.shape[2] > 1:
        errors = rounded - kernels
        excess = np.rint(errors.sum(2, keepdims=True))
        # The weights that were nearest to going the other way do so.
        ranks = np.argsort(-errors * np.sign(excess), 2, kind="stable").argsort(2)
        rounded -= np.sign(excess) * (ranks < np.abs(excess))
    return np.asarray(rounded.clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT).reshape(steps.shape))


def real_weights(op: Weighted, source: Tensor, output: Tensor) -> Weighted:
    """The float layer that an integer one stands for, without its activation."""
    assert op.requantization is not None and source.scale is not None and output.scale is not None
    units = op.requantization.gains * output.scale
    weights = (op.weights * along(units / source.scale, 0, op.weights.ndim)).astype(np.float32)
    bias = (op.bias * units).astype(np.float32)
    return replace(op, weights=weights, bias=bias, requantization=None, scales=None)
