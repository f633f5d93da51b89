"""Gives inputs and outputs the 16-bit types that their file states."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import Cast
from tidl.graph.passes.copies import rewired
from tidl.graph.tensor import Encoding, Tensor


def cast_edges(network: Network, encodings: Mapping[str, Encoding]) -> Network:
    """The edges keep their names, and the tensors that carry their stored values get new ones."""
    if not encodings:
        return network
    taken = {*network.tensors, *(layer.name for layer in network.layers)}
    inputs, inner = set(network.input_names), {}
    tensors, first, last = [], [], []
    for name, encoding in encodings.items():
        carried = network.tensors[name]
        inner[name] = unused_name(f"{name}/{carried.dtype}", taken)
        tensors += [replace(carried, name=inner[name]), Tensor(name, carried.shape, *encoding)]
        layer_name = unused_name(f"{name}/cast", taken)
        if name in inputs:
            first.append(Layer(layer_name, Cast(), (name,), (inner[name],)))
        else:
            last.append(Layer(layer_name, Cast(), (inner[name],), (name,)))
    return replace(
        network,
        tensors={**network.tensors, **{tensor.name: tensor for tensor in tensors}},
        layers=(*first, *(rewired(layer, inner) for layer in network.layers), *last),
        constants={inner.get(name, name): x for name, x in network.constants.items()},
        recipes={inner.get(name, name): x for name, x in network.recipes.items()},
    )
