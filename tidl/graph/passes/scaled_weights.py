"""Integer weights whose layer does not yet know whether its tensors will be bytes."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tidl.graph.fixed_point import Requantization
from tidl.graph.ops import Operation, Weighted, narrow_weights
from tidl.graph.ops.base import Arrays, Shapes, Tensors
from tidl.graph.shapes import along
from tidl.graph.tensor import Array, Tensor


@dataclass(frozen=True, eq=False)
class ScaledWeights(Operation):
    """A float layer with real weights `inner.weights * scales`, which are never spelled out.

    It exists only between a reader and `absorb_conversions`, so it has no `kind`.
    """

    inner: Weighted
    """Its weights are int8 or int16, and its bias is real, in float64."""
    scales: Array
    """float32, one per output channel."""
    bias_scales: Array | None = None
    """Where the model stores an integer bias, what it was multiplied by."""

    def infer(self, inputs: Tensors) -> Shapes:
        return self.inner.infer(inputs)

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        return self.in_float().compute(values, inputs, outputs)

    def in_float(self) -> Weighted:
        weights = self.inner.weights * per_filter(self.scales, self.inner)
        return replace(self.inner, weights=weights, bias=self.inner.bias.astype(np.float32))

    def in_integers(self, source: Tensor, output: Tensor) -> Weighted | None:
        """With onnxruntime's float32 multipliers. None if the scales allow no such layer."""
        with np.errstate(all="ignore"):
            steps = np.float32(source.scale) * self.scales
            gains = steps / np.float32(output.scale)
            # A stored bias is meant to be in accumulator steps, however its scale was rounded.
            if self.bias_scales is not None and np.allclose(self.bias_scales, steps, 1e-5, 0):
                steps = self.bias_scales
            exact = self.inner.bias / steps
            bias = np.rint(exact)
            costs_a_step = np.any(np.abs(bias - exact) * gains >= 1)
        largest = np.abs(bias).max()
        if costs_a_step or not (largest < 2**59 and np.all((gains >= 0) & (gains <= 2**64))):
            return None
        bias = bias.astype(np.int32 if largest < 2**31 else np.int64)
        return replace(
            self.inner, bias=bias, requantization=Requantization.float32(gains), scales=self.scales
        )

    def followed_by(self, gains: Array, offsets: Array) -> ScaledWeights:
        """The layer that also computes `* gains + offsets`, per output channel."""
        weights = self.inner.weights
        if np.any(gains <= 0):
            signs = np.sign(gains).astype(np.int32)
            weights = narrow_weights(weights * per_filter(signs, self.inner))
        scales = self.scales * np.where(gains == 0, 1, np.abs(gains))
        inner = replace(self.inner, weights=weights, bias=self.inner.bias * gains + offsets)
        return ScaledWeights(inner, scales.astype(np.float32))


def per_filter(values: Array, op: Weighted) -> Array:
    """One value per output channel, shaped to multiply the weights."""
    return along(values, 0, op.weights.ndim)
