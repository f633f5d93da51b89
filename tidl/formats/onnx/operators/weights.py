"""A layer's weights and bias, from float or from quantized constants."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tidl.formats.onnx.values import Constant, QuantizedConstant
from tidl.graph.errors import TidlError, require
from tidl.graph.ops import Operation, Weighted, narrow_weights
from tidl.graph.passes.scaled_weights import ScaledWeights
from tidl.graph.tensor import Array


def weighted(
    build: Callable[..., Weighted],
    weights: Constant,
    bias: Constant | None,
    arrange: Callable[[Array], Array] = lambda weights: weights,
    gain: float = 1.0,
) -> Operation:
    """`arrange` puts output channels first, and `gain` multiplies the weights."""
    require(0 not in weights.shape, "its weights are empty")
    if isinstance(weights, QuantizedConstant):
        scales = _per_filter(weights, arrange)
        if scales is not None and weights.integers.itemsize <= 2:
            integers = np.ascontiguousarray(arrange(_centred(weights)))
            inner = build(weights=integers, bias=_real_bias(bias, len(integers)))
            op = ScaledWeights(inner, scales * np.float32(gain))
            if isinstance(bias, QuantizedConstant):
                op = replace(op, bias_scales=np.broadcast_to(bias.scales.ravel(), len(integers)))
            return op
        weights = weights.real()
    if weights.dtype.kind != "f":
        raise TidlError(f"its weights are {weights.dtype}, but have no scale")
    real = np.ascontiguousarray(arrange(weights), np.float32)
    real = real if gain == 1 else real * np.float32(gain)
    return build(weights=real, bias=_real_bias(bias, len(real)).astype(np.float32))


def _per_filter(weights: QuantizedConstant, arrange: Callable[[Array], Array]) -> Array | None:
    """Each output channel's scale. None if scales run along another axis."""
    scales = arrange(np.broadcast_to(weights.scales, weights.shape))
    # Broadcast axes repeat one value, and need no look.
    varying = scales[(slice(None), *(slice(None if step else 1) for step in scales.strides[1:]))]
    rows = varying.reshape(len(scales), -1)
    return rows[:, 0].copy() if np.all(rows == rows[:, :1]) else None


def _centred(weights: QuantizedConstant) -> Array:
    integers = weights.integers
    if weights.zero_points.any():
        return narrow_weights(np.subtract(integers, weights.zero_points, dtype=np.int32))
    return integers if integers.dtype == np.int8 else narrow_weights(integers)


def _real_bias(bias: Constant | None, channels: int) -> Array:
    """In float64, from which an int32 bias can be recovered exactly."""
    if isinstance(bias, QuantizedConstant):
        bias = (bias.integers.astype(np.float64) - bias.zero_points) * bias.scales
    values = np.zeros(1) if bias is None else bias.ravel()
    require(values.size in (1, channels), f"has {values.size} biases for {channels} channels")
    return np.broadcast_to(values, channels).astype(np.float64)
