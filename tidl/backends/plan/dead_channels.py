"""Spares the kernels the huge biases that quantizers give to channels with vanishing weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tidl.graph.fixed_point import Rounding
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Weighted

# From here on, a sum of products could carry the accumulator past 32 bits.
_HUGE_BIAS = 1 << 30


def settle_dead_channels(network: Network) -> Network:
    """Exact. Such a channel, if it gives one byte for any input, gets that byte as its bias."""
    return network.rebuilt(_settled(network, layer) for layer in network.layers)


def _settled(network: Network, layer: Layer) -> Layer:
    op = layer.op
    if (
        not isinstance(op, Weighted)
        or op.requantization is None
        or op.requantization.rounding is not Rounding.FLOAT32
    ):
        return layer
    rule, bias = op.requantization, op.bias.astype(np.int64)
    huge = np.abs(bias) >= _HUGE_BIAS
    has_activation = (rule.accumulator_minimum, rule.accumulator_maximum) != (None, None)
    if not huge.any() or has_activation or rule.slopes is not None:
        return layer
    (output,) = network.outputs_of(layer)
    reach = np.zeros_like(bias)
    reach[huge] = 255 * np.abs(op.weights[huge].astype(np.int64)).reshape(huge.sum(), -1).sum(
        axis=1
    )
    lowest, highest = (rule.apply(bias + side * reach, output) for side in (-1, 1))
    dead = huge & (lowest == highest)
    weights = op.weights.copy()
    weights[dead] = 0
    bias[dead] = lowest[dead].astype(np.int64) - output.zero_point
    rule = replace(rule, multipliers=np.where(dead, np.float32(1), rule.multipliers))
    bias = bias.astype(np.int32 if np.abs(bias).max() < 2**31 else np.int64)
    return replace(layer, op=replace(op, weights=weights, bias=bias, requantization=rule))
