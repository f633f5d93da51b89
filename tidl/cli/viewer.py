"""`tidl_viewer`: TI's network viewer, with its flags and its table, for every format."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import typer

from tidl.cli.flags import flag
from tidl.cli.main import reporting_problems
from tidl.cli.terminal import format_table
from tidl.formats.files import atomic_write
from tidl.graph.board import BoardLayer
from tidl.graph.errors import TidlWarning, require
from tidl.tools.board_records import read_records
from tidl.tools.graph_picture import can_render, records_dot, write_svg

_LISTED_INPUTS = 8
_HEADER = "# Name gId #i #o i0 i1 i2 i3 i4 i5 i6 i7 o #roi #ch h w #roi #ch h w"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    application = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    application.command(context_settings={"help_option_names": ["-h", "--help"]})(_view)
    return reporting_problems(lambda: application(arguments, prog_name="tidl_viewer"))


def _view(
    network: Path = typer.Argument(
        help="A TI network binary or configuration, or any other model file."
    ),
    dot_file: Path | None = flag("-d FILE", "Write Graphviz here, and a picture to FILE.svg."),
    print_table: bool = flag("-p", "Print a table of the layers.", False),
) -> None:
    """Draw a network's layers and groups, or list them."""
    require(dot_file is not None or print_table, "give -d FILE for a picture, or -p for a table")
    layers = read_records(network)
    require(
        dot_file is None or dot_file.resolve() != network.resolve(),
        f"-d would overwrite {network}; name another file",
    )
    if print_table:
        print(layer_table(layers))
    if dot_file is not None:
        dot = records_dot(layers)
        with atomic_write(dot_file) as temporary:
            temporary.write_text(dot, encoding="utf-8")
        if can_render():
            write_svg(dot, Path(f"{dot_file}.svg"))
        else:
            warnings.warn("there is no .svg, as Graphviz is not installed", TidlWarning, 1)


def layer_table(layers: Sequence[BoardLayer]) -> str:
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
