"""Estimates of a layer's time. Nothing is timed, so that every CPU makes the same choices."""

from __future__ import annotations

from collections.abc import Set

from tidl.graph.network import Layer, Network
from tidl.graph.ops import Concat, Movement, Weighted
from tidl.quantization.structure import groups_of

# Cycles in bytes and in floats, between those of AVX-512 with VNNI and without.
_PER_PRODUCT = (1 / 45, 1 / 18)
_PER_DEPTHWISE_PRODUCT = (1 / 12, 1 / 6)
_PER_WEIGHT = (1 / 4, 1)
_PER_VALUE = (1 / 12, 1 / 4)


def cycles(network: Network, layer: Layer, in_float: bool) -> float:
    op, inputs, outputs = layer.op, network.inputs_of(layer), network.outputs_of(layer)
    if isinstance(op, Movement | Concat):
        return 0
    products = op.macs(inputs, outputs) * _PER_PRODUCT[in_float]
    if isinstance(op, Weighted):
        if groups_of(op) > op.weights.shape[1]:
            products = op.macs(inputs, outputs) * _PER_DEPTHWISE_PRODUCT[in_float]
        products = max(products, op.weights.size * _PER_WEIGHT[in_float])
    return products + sum(tensor.size for tensor in outputs) * _PER_VALUE[in_float]


def float_share(network: Network, float_layers: Set[str]) -> float:
    times = {x.name: cycles(network, x, x.name in float_layers) for x in network.layers}
    in_float = sum(time for name, time in times.items() if name in float_layers)
    return round(in_float / (sum(times.values()) or 1), 3)
