"""Keeps apart what a network joins only to split it again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops import Concat, Reshape, Split
from tidl.graph.passes.pruning import pruned
from tidl.graph.tensor import FLOAT32, Tensor


def undo_joins(network: Network) -> Network:
    """Many YOLOs join each grid's boxes and scores, flatten and join the grids, then split them.

    The network must have no open axes.
    """
    taken = {*network.tensors, *(layer.name for layer in network.layers)}
    layers: list[Layer] = []
    tensors = []
    for layer in network.layers:
        grids = list(_pieces_by_grid(network, layer))
        if not (grids and all(grids)):
            layers.append(layer)
            continue
        for output, pieces in zip(layer.outputs, zip(*grids, strict=True), strict=True):
            flats = []
            for piece in pieces:
                name, op = unused_name(f"{piece.name}/flat", taken), Reshape((*piece.shape[:2], -1))
                layers.append(Layer(name, op, (piece.name,), (name,)))
                tensors.append(replace(piece, name=name, shape=op.infer([piece])[0]))
                flats.append(name)
            name = unused_name(f"{output}/joined", taken)
            layers.append(Layer(name, Concat(2), tuple(flats), (output,)))
    return pruned(network, layers, tensors)


def _pieces_by_grid(network: Network, split: Layer) -> Iterator[list[Tensor]]:
    """An empty list is a grid that was not joined from this split's pieces."""

    def joined(name: str, axis: int) -> list[Tensor]:
        layer = network.producers.get(name)
        is_join = layer and isinstance(layer.op, Concat) and layer.op.axis == axis
        pieces = network.inputs_of(layer) if layer and is_join else []
        return pieces if all(x.dtype == FLOAT32 for x in (network.tensors[name], *pieces)) else []

    if not (isinstance(split.op, Split) and split.op.axis == 1):
        return
    for flat in joined(split.inputs[0], 2):
        layer = network.producers.get(flat.name)
        is_flattened = layer and isinstance(layer.op, Reshape) and len(flat.shape) == 3
        pieces = joined(layer.inputs[0], 1) if layer and is_flattened else []
        fits = [x.shape[:2] for x in pieces] == [(flat.shape[0], size) for size in split.op.sizes]
        yield pieces if fits else []
