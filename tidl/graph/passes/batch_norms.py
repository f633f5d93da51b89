"""Batch norms, which a reader spells as a constant factor and term for each channel."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import Convolution, Elementwise, Operation, Weighted, Window
from tidl.graph.passes.copies import is_conversion
from tidl.graph.passes.folding import absorb_followers
from tidl.graph.passes.pruning import pruned
from tidl.graph.passes.scaled_weights import ScaledWeights, per_filter
from tidl.graph.sizes.formula import Formula, count_of, form, is_open
from tidl.graph.tensor import FLOAT32, Array, Shape

# The larger the weight, the finer the steps of the bias.
_UNIT_WEIGHT = 127


def fold_batch_norms(network: Network) -> Network:
    """Constant factors and terms, per channel, go into the float weights before them."""
    return absorb_followers(network, _with_affine)


def convolve_batch_norms(network: Network) -> Network:
    """A batch norm of a dequantized image becomes a depthwise layer, which can run on bytes."""
    return pruned(network, [_as_depthwise(network, layer) or layer for layer in network.layers])


def _as_depthwise(network: Network, second: Layer) -> Layer | None:
    first = network.producers.get(second.inputs[0])
    conversion = network.producers.get(first.inputs[0]) if first else None
    if not (first and conversion and is_conversion(conversion)):
        return None
    (source,), output = network.inputs_of(conversion), network.outputs_of(second)[0]
    if source.scale is None or len(source.shape) != 4 or form(source.shape) != form(output.shape):
        return None
    if source.name in network.constants or is_open(source.shape[1]):
        return None
    channels, stride = source.shape[1], count_of(source.shape[2:])
    steps = [channel_affine(network, layer, channels, stride) for layer in (first, second)]
    if steps[0] is None or steps[1] is None:
        return None
    gains, offsets = steps[0][0] * steps[1][0], steps[0][1] * steps[1][0] + steps[1][1]
    if np.ptp(gains) == np.ptp(offsets) == 0:
        return None
    weights = np.full((channels, 1, 1, 1), _UNIT_WEIGHT, np.int8)
    inner = Convolution(
        weights=weights, bias=np.zeros(channels), window=Window((1, 1)), groups=channels
    )
    identity = ScaledWeights(inner, np.full(channels, 1 / _UNIT_WEIGHT, np.float32))
    return replace(second, op=identity.followed_by(gains, offsets), inputs=conversion.outputs)


def _with_affine(network: Network, head: Layer, follower: Layer) -> Operation | None:
    op, result = head.op, network.outputs_of(head)[0]
    inner = op.inner if isinstance(op, ScaledWeights) else op
    if not isinstance(inner, Weighted) or result.dtype != FLOAT32:
        return None
    if inner is op and inner.is_integer:
        return None
    stride = count_of(() if inner.channel_axis == -1 else result.shape[2:])
    step = channel_affine(network, follower, len(inner.weights), stride)
    if step is None:
        return None
    gains, offsets = step
    if isinstance(op, ScaledWeights):
        return op.followed_by(gains, offsets)
    weights = inner.weights
    with np.errstate(all="ignore"):
        if np.any(gains != 1):
            weights = weights * per_filter(gains.astype(np.float32), inner)
        return replace(inner, weights=weights, bias=(inner.bias * gains + offsets).astype(FLOAT32))


def channel_affine(
    network: Network, layer: Layer, channels: int, stride: Formula
) -> tuple[Array, Array] | None:
    """A float layer's gain and offset for channels that lie `stride` elements apart."""
    op, output = layer.op, network.outputs_of(layer)[0]
    if not isinstance(op, Elementwise) or len(layer.inputs) != 2 or output.dtype != FLOAT32:
        return None
    first, second = network.inputs_of(layer)
    commutes = op.function in ("add", "multiply")
    operand = first if commutes and second.name not in network.fixed else second
    if operand.name not in network.fixed:
        return None
    real = operand.dequantize(network.fixed[operand.name])
    values = _per_channel(real, output.shape, channels, stride)
    if values is None or not np.isfinite(values).all():
        return None
    if op.function in ("add", "subtract"):
        return np.ones(channels), values if op.function == "add" else -values
    if op.function == "multiply" or (op.function == "divide" and values.all()):
        return values if op.function == "multiply" else 1 / values, np.zeros(channels)
    return None


def _per_channel(operand: Array, shape: Shape, channels: int, stride: Formula) -> Array | None:
    if operand.size > 1:
        axis = int(np.argmax(operand.shape)) - operand.ndim
        along = operand.size == shape[axis] == channels
        if not along or count_of(shape[axis:]) != stride * channels:
            return None
    return np.broadcast_to(operand.ravel(), channels).astype(np.float64)
