"""Arguments that commands share. A parameter of a `...Flags` type stands for all its fields."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, cast

import typer

from tidl.backends.options import BackendOptions, options_from_text
from tidl.formats.loading import load
from tidl.formats.ti.configuration import read_assignments
from tidl.graph.errors import TidlError
from tidl.graph.network import Network
from tidl.graph.tensor import Shape

Model = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="A .tidl, .onnx or .tflite file, a TI configuration, or a TI network with --params.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
LabelsFile = Annotated[
    Path | None,
    typer.Option("--labels", metavar="FILE", help="Class names: TI's JSON, or a line per class."),
]


@dataclass(frozen=True)
class ModelFlags:
    params: Annotated[
        Path | None,
        typer.Option(
            "--params",
            metavar="FILE",
            help="The parameter file of a TI network.",
            rich_help_panel="Model",
        ),
    ] = None
    input_shape: Annotated[
        list[str] | None,
        typer.Option(
            "--input-shape",
            metavar="NAME=1,3,224,224",
            help="Fix an input's symbolic sizes. Repeatable.",
            rich_help_panel="Model",
        ),
    ] = None
    output_tensor: Annotated[
        list[str] | None,
        typer.Option(
            "--output-tensor",
            metavar="NAME",
            help="Cut the graph, making this tensor an output. Repeatable.",
            rich_help_panel="Model",
        ),
    ] = None

    def load(self, model: Path) -> Network:
        return load(
            model,
            self.params,
            input_shapes=dict(map(_named_shape, self.input_shape or ())) or None,
            outputs=self.output_tensor or None,
        )

    def groups(self, model: Path, network: Network) -> dict[int, int]:
        """The layer map, if the model is a TI configuration."""
        if network.board is None or self.params or model.suffix.lower() == ".tidl":
            return {}
        found = dict(read_assignments(model)).get("layer_index_to_layer_group_id", {})
        return cast(dict[int, int], found)


@dataclass(frozen=True)
class BackendFlags:
    option: Annotated[
        list[str] | None,
        typer.Option(
            "--option",
            metavar="NAME=VALUE",
            help="A backend option, such as NumberOfThreads=2. Repeatable.",
            rich_help_panel="Backend",
        ),
    ] = None

    def options(self) -> list[BackendOptions]:
        return options_from_text(self.option or ())


def _named_shape(text: str) -> tuple[str, Shape]:
    name, _, sides = text.rpartition("=")
    numbers = sides.lower().replace("x", ",").strip(" ()[]").split(",")
    if not name.strip() or not all(number.strip().isdecimal() for number in numbers):
        raise TidlError(f"--input-shape is {text!r}; write it like image=1,3,224,224")
    return name.strip(), tuple(map(int, numbers))
