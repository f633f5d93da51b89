"""Any model as the records of a TI network, which is how TI's viewer shows one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tidl.formats.loading import load
from tidl.formats.ti.parsing import VERSIONS
from tidl.formats.ti.reader import read_board
from tidl.graph.board import BoardLayer, BoardTensor
from tidl.graph.network import Network
from tidl.graph.ops.window import image_shape
from tidl.ti.groups import configured_groups
from tidl.tools.inspection import describe_operation


def read_records(path: Path) -> Sequence[BoardLayer]:
    if path.suffix.lower() == ".bin" or path.stat().st_size in VERSIONS:
        return read_board(path).layers
    network = load(path)
    if network.board is None:
        return _as_records(network)
    groups = configured_groups(path, network)
    return [
        layer if layer.type == "Data" else replace(layer, group=groups.get(index, layer.group))
        for index, layer in enumerate(network.board.layers)
    ]


def _as_records(network: Network) -> list[BoardLayer]:
    """Data layers come last, so that the other indices are those of a map of layer groups."""
    ids = {name: number for number, name in enumerate([*network.input_names, *network.producers])}
    channels_last = any(getattr(layer.op, "channels_last", False) for layer in network.layers)

    def reads(names: Sequence[str]) -> tuple[int, ...]:
        return tuple(ids[name] for name in names if name in ids)

    def writes(name: str) -> BoardTensor:
        shape = network.tensors[name].shape
        if len(shape) == 4:
            shape = image_shape(network.tensors[name], channels_last)
        *leading, channels, height, width = (1, 1, 1, *shape)
        return BoardTensor(name, ids[name], (math.prod(leading), channels, height, width), 0, 0, 0)

    layers = [
        BoardLayer(
            x.kind, 1, reads(x.inputs), tuple(map(writes, x.outputs)), describe_operation(x.op)
        )
        for x in network.layers
    ]
    layers += [BoardLayer("Data", 0, (), (writes(name),)) for name in network.input_names]
    return layers + [BoardLayer("Data", 0, reads([name]), ()) for name in network.output_names]
