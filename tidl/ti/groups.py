"""Layer groups: the part of a network that one executor runs."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

from tidl.formats.ti.configuration import read_assignments
from tidl.graph.board import BoardTensor
from tidl.graph.errors import require
from tidl.graph.network import Layer, Network

_MOST_BOUNDARY_TENSORS = 16


def layer_indices(network: Network) -> dict[str, int]:
    """What TI's API calls each layer: its record in a TI network, else its place in order.

    A layer that was inserted into a TI network goes by the record that feeds it.
    """
    if network.board is None:
        return {layer.name: index for index, layer in enumerate(network.layers)}
    indices: dict[str, int] = {}
    first = min((layer.index for layer in network.layers if layer.index is not None), default=0)
    for layer in network.layers:
        feeders = (network.producers[name] for name in layer.inputs if name in network.producers)
        fed_by = max((indices[feeder.name] for feeder in feeders), default=first)
        indices[layer.name] = fed_by if layer.index is None else layer.index
    return indices


def layer_groups(network: Network, group_map: Mapping[int, int]) -> dict[str, int]:
    """Each layer's group: the map's, else the stored one, else 1."""
    mapped = {operator.index(index): operator.index(group) for index, group in group_map.items()}
    lowest = min(mapped, default=0)
    require(lowest >= 0, f"the layer map lists layer {lowest}; indices start at 0")
    board = network.board
    return {
        name: mapped.get(index, board.layers[index].group if board else 1)
        for name, index in layer_indices(network).items()
    }


def configured_groups(path: Path, network: Network) -> dict[int, int]:
    """The layer map, if the one file that the network came from is a TI configuration."""
    if network.board is None or path.suffix.lower() == ".tidl":
        return {}
    found = dict(read_assignments(path)).get("layer_index_to_layer_group_id", {})
    return cast(dict[int, int], found)


def split_groups(network: Network, first_on_dsp: int) -> dict[int, int]:
    indices = sorted(set(layer_indices(network).values()))
    require(
        first_on_dsp in indices[1:],
        f"--split is {first_on_dsp}, but must be a layer after the first; "
        f"the layers are {min(indices, default=0)} to {max(indices, default=0)}",
    )
    return {index: 1 if index < first_on_dsp else 2 for index in indices}


def board_tensors(network: Network) -> dict[str, BoardTensor]:
    """By name, in the order of their producers' records and output slots."""
    records = network.board.layers if network.board else ()
    return {tensor.name: tensor for record in records for tensor in record.outputs}


def group_network(network: Network, group: int, groups: Mapping[str, int]) -> Network:
    """The group's layers, with its boundary tensors as inputs and outputs, in buffer order."""
    layers = [layer for layer in network.layers if groups[layer.name] == group]
    if network.board is None and len(layers) == len(network.layers) and (layers or group == 1):
        return network
    require(
        bool(layers),
        f"the network has no layer in group {group}, only in {sorted(set(groups.values()))}; "
        "choose one of those, map layers to it, or set run_full_net",
    )

    def is_outside(layer: Layer) -> bool:
        return groups[layer.name] != group

    produced = {name for layer in layers for name in layer.outputs}
    read = {name for layer in layers for name in layer.inputs}
    order = _buffer_order(network)
    inputs = [name for name in order if name in read and name not in produced]
    outputs = [
        name
        for name in order
        if name in produced
        and (name in network.output_names or any(map(is_outside, network.consumers[name])))
    ]
    for side, names in (("inputs", inputs), ("outputs", outputs)):
        require(bool(names), f"layer group {group} has no {side}")
        require(
            network.board is None or len(names) <= _MOST_BOUNDARY_TENSORS,
            f"layer group {group} has {len(names)} {side}; the limit is {_MOST_BOUNDARY_TENSORS}, "
            "so cut the network where fewer tensors cross",
        )
    if network.board is None:
        # User-defined layers know themselves by their place in the whole network.
        indices = layer_indices(network)
        layers = [replace(layer, index=indices[layer.name]) for layer in layers]
    return network.rebuilt(layers, input_names=inputs, output_names=outputs)


def _buffer_order(network: Network) -> list[str]:
    """Every tensor but the constants. Without a board, the model's outputs keep their order."""
    names = [*network.input_names, *network.producers]
    if network.board is None:
        last = {name: place for place, name in enumerate(network.output_names)}
        return sorted(names, key=lambda name: last.get(name, -1))
    # Only the tensors between a record's own layers are not recorded, and those never cross.
    recorded = {name: place for place, name in enumerate(board_tensors(network))}
    return sorted(names, key=lambda name: recorded.get(name, len(recorded)))
