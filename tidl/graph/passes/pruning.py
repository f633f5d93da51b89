"""Removes what no output depends on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tidl.graph.network import Layer, Network
from tidl.graph.tensor import Array, Tensor


def drop_unused_layers(network: Network) -> Network:
    return pruned(network, network.layers)


def pruned(
    network: Network,
    layers: Iterable[Layer],
    tensors: Iterable[Tensor] = (),
    constants: Mapping[str, Array] | None = None,
) -> Network:
    """`Network.rebuilt` without the unused layers, which then need no checking."""
    return network.rebuilt(needed_layers(layers, network.output_names), tensors, constants)


def needed_layers(layers: Iterable[Layer], outputs: Iterable[str]) -> list[Layer]:
    needed, kept = set(outputs), []
    for layer in reversed(list(layers)):
        if not needed.isdisjoint(layer.outputs):
            needed.update(layer.inputs)
            kept.append(layer)
    return kept[::-1]
