"""Lets channel gains pass SiLU and hard swish where every tensor must have one scale.

Each is `x * gate(x)`. The gate reads x through a depthwise layer, which divides the gains out, and
the product keeps them.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

import numpy as np

from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import Convolution, Elementwise, Pointwise
from tidl.quantization.normalization import affine_convolution
from tidl.quantization.statistics import Seen, Statistics, narrow_span

# Each function's gate, and the input below which the function is as good as zero.
_GATES = {
    "silu": (Pointwise("sigmoid"), -8.0),
    "hard_swish": (Pointwise("hard_sigmoid", (1 / 6, 0.5)), -3.0),
}
# Three layers cost more than one table, so they must win a quarter of the channels two bits.
_UNEVEN = 4.0


def split_gates(network: Network, seen: Seen, spared: Set[str]) -> tuple[Network, Seen]:
    """The network, and what its tensors would have held."""
    taken = {*network.tensors, *(layer.name for layer in network.layers)}
    layers, tensors, seen = [], [], dict(seen)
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
        function, floor = _GATES[op.function]
        plain, gate = (unused_name(f"{layer.name}/{part}", taken) for part in ("plain", "gate"))
        ones = np.ones(len(before.op.weights))
        identity = affine_convolution(ones, 0 * ones, before.op.channels_last)
        layers += [
            Layer(plain, identity, (name,), (plain,)),
            Layer(gate, function, (plain,), (gate,)),
            replace(layer, op=Elementwise("multiply"), inputs=(name, gate)),
        ]
        tensors += [replace(network.tensors[name], name=each) for each in (plain, gate)]
        seen[plain], seen[name] = seen[name].within(floor, -floor), seen[name].within(floor, np.inf)
        seen[gate] = Statistics(1, None)
        seen[gate].add(np.linspace(0, 1, 256, dtype=np.float32))
    return network.rebuilt(layers, tensors), seen


def _is_uneven(seen: Statistics) -> bool:
    spans = seen.maxima - seen.minima
    return bool(spans.max() > _UNEVEN * narrow_span(spans))
