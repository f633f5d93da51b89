"""Removes what no output depends on."""

from __future__ import annotations

from tidl.graph.network import Network


def drop_unused_layers(network: Network) -> Network:
    needed = set(network.output_names)
    kept = []
    for layer in reversed(network.layers):
        if needed.intersection(layer.outputs):
            needed.update(layer.inputs)
            kept.append(layer)
    return network.rebuilt(reversed(kept))
