"""Gives gated channels gains of their own where every tensor must have one scale."""

from __future__ import annotations

import math
from collections.abc import Set
from dataclasses import replace

import numpy as np

from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import Convolution, Elementwise, Pointwise
from tidl.graph.tensor import Array
from tidl.quantization.equalization import Gates, Widening, coarse
from tidl.quantization.normalization import affine_convolution
from tidl.quantization.ranges import Grid
from tidl.quantization.statistics import Rescaling, Seen, Statistics, narrow_span

# Each function's gate, as a function of `x * slope + offset`, and the x past which it is flat.
_GATES = {
    "silu": (Pointwise("sigmoid"), 1.0, 0.0, 8.0),
    "hard_swish": (Pointwise("clip", (0.0, 1.0)), 1 / 6, 0.5, 3.0),
}
# Three layers cost more than one table, so they must win a quarter of the channels two bits.
_UNEVEN = 4.0
_LARGEST_FACTOR = 32.0


def open_gates(network: Network, seen: Seen, spared: Set[str]) -> tuple[Network, Seen, Gates]:
    """A network whose gates let gains pass, and what its tensors would have held."""
    network, seen, products = _split(network, seen, spared)
    network, seen, widenings = _widen(network, seen, spared)
    return network, seen, Gates(products, widenings)


def _split(network: Network, seen: Seen, spared: Set[str]) -> tuple[Network, Seen, dict[str, str]]:
    """SiLU and hard swish are `x * gate(x)`.

    The gate reads x through a depthwise layer, which divides the gains out, and the product keeps
    them.
    """
    taken = {*network.tensors, *(layer.name for layer in network.layers)}
    layers, tensors, seen, products = [], [], dict(seen), {}
    for layer in network.layers:
        op, name = layer.op, layer.inputs[0]
        before = network.producers.get(name)
        if not (
            isinstance(op, Pointwise)
            and op.function in _GATES
            and before
            and isinstance(before.op, Convolution)
            and spared.isdisjoint((layer.name, before.name))
            and network.only_consumer(name)
            and name in seen
            and _is_uneven(seen[layer.outputs[0]])
        ):
            layers.append(layer)
            continue
        function, slope, offset, flat = _GATES[op.function]
        plain, gate = (unused_name(f"{layer.name}/{part}", taken) for part in ("plain", "gate"))
        ones = np.ones(len(before.op.weights))
        line = affine_convolution(slope * ones, offset * ones, before.op.channels_last)
        layers += [
            Layer(plain, line, (name,), (plain,)),
            Layer(gate, function, (plain,), (gate,)),
            replace(layer, op=Elementwise("multiply"), inputs=(name, gate)),
        ]
        tensors += [replace(network.tensors[name], name=each) for each in (plain, gate)]
        products[name] = layer.outputs[0]
        seen[gate] = Statistics(1, None)
        seen[gate].add(np.linspace(0, 1, 256, dtype=np.float32))
        seen[plain] = seen[gate] if op.function == "hard_swish" else seen[name].within(flat)
        seen[name] = seen[name].within(seen[layer.outputs[0]].furthest.clip(flat, (np.inf, flat)))
    return network.rebuilt(layers, tensors), seen, products


def _widen(
    network: Network, seen: Seen, spared: Set[str]
) -> tuple[Network, Seen, dict[str, Widening]]:
    """A squeeze-and-excite gate may hold some channels far below the others.

    Those are raised, so that their products fill the bytes too: by a depthwise layer after the
    gate, or where the gate is a clamped line, before it has been rounded at all.
    """
    taken = {*network.tensors, *(layer.name for layer in network.layers)}
    layers, tensors, seen, widenings = [], [], dict(seen), {}
    for layer in network.layers:
        if found := _excitation(network, layer, seen, spared):
            source, gate, reader = found
            factors = coarse(1 / seen[gate].reach[:, 0].clip(1 / _LARGEST_FACTOR, 1))
            changed = _steepened(network, gate, factors, spared)
            if not changed:
                wide = unused_name(f"{layer.name}/wide", taken)
                identity = affine_convolution(factors**0, 0 * factors, reader.channels_last)
                layers.append(Layer(wide, identity, (gate,), (wide,)))
                tensors.append(replace(network.tensors[gate], name=wide))
                seen[wide], gate = seen[gate], wide
                layer = replace(layer, inputs=(source, wide))
            changed[gate] = Rescaling(factors, 0 * factors), Grid.covering(0.0, 1.0)
            widenings[layer.outputs[0]] = Widening(factors, changed)
        layers.append(layer)
    return network.rebuilt(layers, tensors), seen, widenings


def _steepened(
    network: Network, gate: str, factors: Array, spared: Set[str]
) -> dict[str, tuple[Rescaling, Grid]]:
    """A hard sigmoid's input, stretched about the point where the gate opens, if it can be."""
    op, (logits,) = network.producers[gate].op, network.producers[gate].inputs
    before = network.producers.get(logits)
    if not (
        isinstance(op, Pointwise)
        and op.function == "hard_sigmoid"
        and op.parameters[0] > 0
        and before
        and isinstance(before.op, Convolution)
        and before.name not in spared
        and network.only_consumer(logits)
        and network.only_consumer(gate)
    ):
        return {}
    slope, offset = op.parameters
    shut = -offset / slope
    return {
        logits: (Rescaling(factors, shut * (1 - factors)), Grid.covering(shut, shut + 1 / slope))
    }


def _excitation(
    network: Network, layer: Layer, seen: Seen, spared: Set[str]
) -> tuple[str, str, Convolution] | None:
    """Where an image meets a gate for each channel: those two, and the product's reader."""
    reader = network.only_consumer(layer.outputs[0])
    is_product = isinstance(layer.op, Elementwise) and layer.op.function == "multiply"
    if not (
        is_product and len(layer.inputs) == 2 and reader and isinstance(reader.op, Convolution)
    ):
        return None
    axis = reader.op.channel_axis % 4
    for source, gate in (layer.inputs, layer.inputs[::-1]):
        before, shape = network.producers.get(gate), network.tensors[gate].shape
        if (
            before
            and isinstance(before.op, Pointwise)
            and before.op.function in ("sigmoid", "hard_sigmoid")
            and spared.isdisjoint((before.name, layer.name, reader.name))
            and all(x in seen and seen[x].axis == axis for x in (source, gate, *layer.outputs))
            and len(shape) == 4
            and math.prod(shape[1:]) == shape[axis] == network.tensors[source].shape[axis]
        ):
            return source, gate, reader.op
    return None


def _is_uneven(seen: Statistics) -> bool:
    spans = seen.maxima - seen.minima
    return bool(spans.max() > _UNEVEN * narrow_span(spans))
