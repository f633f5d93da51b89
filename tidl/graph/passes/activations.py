"""Recognises activations that an exporter spelled out, such as `x * sigmoid(x)`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from tidl.graph.network import Layer, Network
from tidl.graph.ops import Elementwise, Pointwise
from tidl.graph.passes.pruning import pruned
from tidl.graph.passes.tables import pointwise_sources, probe
from tidl.graph.tensor import FLOAT32, Array, Tensor

_ACTIVATIONS = (
    Pointwise("relu"),
    Pointwise("clip", (0.0, 6.0)),
    Pointwise("silu"),
    Pointwise("hard_swish"),
    Pointwise("hard_sigmoid", (1 / 6, 0.5)),
    Pointwise("hard_sigmoid", (0.2, 0.5)),
    Pointwise("gelu"),
    Pointwise("gelu_tanh"),
    Pointwise("mish"),
)
_LONGEST_SPELLING = 12
# Spellings are too many to list, so they are compared by value: densely where activations bend,
# and far enough out to notice a clip.
_FAR = np.geomspace(8, 1e30, 48)
# Rounding to a power of two, as training for integers does, would leave the even samples alone.
_UNEVEN = np.geomspace(1e-4, 7.7, 40)
_SAMPLES = np.concatenate([-_FAR, -_UNEVEN, np.linspace(-8, 8, 257), _UNEVEN, _FAR], dtype=FLOAT32)


def recognize_activations(network: Network) -> Network:
    order = {layer.name: position for position, layer in enumerate(network.layers)}
    layers = [
        _recognize(network, layer, order) if isinstance(layer.op, Elementwise) else layer
        for layer in network.layers
    ]
    return pruned(network, layers)


def _recognize(network: Network, last: Layer, order: Mapping[str, int]) -> Layer:
    """Grow a group backwards from `last`, trying it whenever it reads just one tensor."""
    group: list[Layer] = []
    unexplained = set(last.outputs)
    while len(group) < _LONGEST_SPELLING:
        producers = [network.producers[name] for name in unexplained if name in network.producers]
        if not producers:
            break
        layer = max(producers, key=lambda producer: order[producer.name])
        sources = pointwise_sources(network, layer)
        if not sources or any(network.tensors[n].dtype != FLOAT32 for n in sources):
            break
        group.insert(0, layer)
        unexplained = unexplained.difference(layer.outputs).union(sources)
        if len(unexplained) == 1 and (op := _matching(network, group, *unexplained)):
            return Layer(last.name, op, tuple(unexplained), last.outputs, last.index)
    return last


def _matching(network: Network, group: Sequence[Layer], source: str) -> Pointwise | None:
    samples = {source: _SAMPLES}
    for layer in group:
        samples[layer.outputs[0]] = probe(network, layer, samples)
    (output,) = network.outputs_of(group[-1])
    # Each activation ends at exactly 0. A tiny floor is there for a reason, such as a division.
    if output.dtype != FLOAT32 or samples[output.name][np.argmin(_SAMPLES)] != 0:
        return None
    expected = _expected()
    matches = (np.abs(samples[output.name] - expected) <= 2e-6 + 2e-6 * np.abs(expected)).all(1)
    return _ACTIVATIONS[int(matches.argmax())] if matches.any() else None


@cache
def _expected() -> Array:
    """A row for each activation."""
    row = [Tensor("samples", _SAMPLES.shape, FLOAT32)]
    with np.errstate(all="ignore"):
        return np.array([op.compute([_SAMPLES], row, row)[0] for op in _ACTIVATIONS], np.float64)
