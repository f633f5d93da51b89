"""`tidl_viewer`: TI's network viewer, with its flags and its table, for every format."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tidl.cli.arguments import ModelFlags
from tidl.cli.graph_picture import Node, can_render, to_dot, write_svg
from tidl.cli.main import reporting_problems
from tidl.cli.tables import format_table, sides
from tidl.formats.files import atomic_write
from tidl.formats.loading import load
from tidl.formats.ti.parsing import VERSIONS
from tidl.formats.ti.reader import read_board
from tidl.graph.board import BoardLayer, BoardTensor
from tidl.graph.errors import TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.ops.window import image_shape
from tidl.tools.inspection import describe_operation

_DATA = "Data"
_LISTED_INPUTS = 8
_HEADER = "# Name gId #i #o i0 i1 i2 i3 i4 i5 i6 i7 o #roi #ch h w #roi #ch h w"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    application = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    application.command(context_settings={"help_option_names": ["-h", "--help"]})(_view)
    words = list(sys.argv[1:] if arguments is None else arguments)
    return reporting_problems(lambda: application(words, prog_name="tidl_viewer"))


def _view(
    network: Annotated[
        Path, typer.Argument(help="A TI network binary or configuration, or any other model file.")
    ],
    dot_file: Annotated[
        Path | None,
        typer.Option("-d", metavar="FILE", help="Write Graphviz here, and a picture to FILE.svg."),
    ] = None,
    print_table: Annotated[bool, typer.Option("-p", help="Print a table of the layers.")] = False,
) -> None:
    """Draw a network's layers and groups, or list them."""
    require(dot_file is not None or print_table, "give -d FILE for a picture, or -p for a table")
    layers = _records(network)
    require(
        dot_file is None or dot_file.resolve() != network.resolve(),
        f"-d would overwrite {network}; name another file",
    )
    if print_table:
        print(_table(layers))
    if dot_file is not None:
        dot = to_dot([_node(index, layer) for index, layer in enumerate(layers)])
        with atomic_write(dot_file) as temporary:
            temporary.write_text(dot, encoding="utf-8")
        if can_render():
            write_svg(dot, Path(f"{dot_file}.svg"))
        else:
            warnings.warn("there is no .svg, as Graphviz is not installed", TidlWarning, 1)


def _records(path: Path) -> Sequence[BoardLayer]:
    if path.suffix.lower() == ".bin" or path.stat().st_size in VERSIONS:
        return read_board(path).layers
    network = load(path)
    if network.board is None:
        return _as_records(network)
    groups = ModelFlags().groups(path, network)
    return [
        layer if layer.type == _DATA else replace(layer, group=groups.get(index, layer.group))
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
    layers += [BoardLayer(_DATA, 0, (), (writes(name),)) for name in network.input_names]
    return layers + [BoardLayer(_DATA, 0, reads([name]), ()) for name in network.output_names]


def _table(layers: Sequence[BoardLayer]) -> str:
    dims = {tensor.data_id: tensor.dims for layer in layers for tensor in layer.outputs}
    rows: list[Sequence[object]] = [_HEADER.split()]
    for index, layer in enumerate(layers):
        inputs, outputs = layer.input_ids, [tensor.data_id for tensor in layer.outputs]
        counts = (len(inputs) or -1, len(outputs) or -1)
        ids = (*(*inputs, *"x" * _LISTED_INPUTS)[:_LISTED_INPUTS], outputs[0] if outputs else "x")
        sizes = [
            size for side in (inputs, outputs) for size in (dims[side[0]] if side else [0] * 4)
        ]
        rows.append((index, layer.type, layer.group, *counts, *ids, *sizes))
    return format_table(rows, "><".ljust(len(rows[0]), ">"))


def _node(index: int, layer: BoardLayer) -> Node:
    reads = [str(data_id) for data_id in layer.input_ids]
    writes = {str(tensor.data_id): sides(tensor.dims[1:]) for tensor in layer.outputs}
    if layer.type == _DATA:
        return Node([_DATA], reads, writes)
    return Node([f"{index}: {layer.type}", layer.details], reads, writes, layer.group, layer.type)
