"""`tidl import`: any model as one .tidl file, quantized, with its labels and preprocessing."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from tidl.cli.arguments import LabelsFile, Model, ModelFlags
from tidl.cli.decoding import Decoder, ResultFlags
from tidl.cli.recipe_flags import RecipeFlags
from tidl.cli.sources import Source, count_frames, find_sources, read_frames, ready_for
from tidl.cli.terminal import printable, progress_bar
from tidl.formats.native.writer import save
from tidl.graph.calibration import QuantizerSettings
from tidl.graph.errors import TidlWarning, require
from tidl.graph.network import Network
from tidl.quantization.quantizer import quantize
from tidl.vision.labels import read_labels


def _flag(name: str, text: str, **details: Any) -> Any:
    return typer.Option(name, help=text, rich_help_panel="Quantizer", **details)


@dataclass(frozen=True)
class QuantizerFlags:
    ranges: Annotated[
        str, _flag("--ranges", "How ranges are chosen.", metavar="mse|minmax|percentile")
    ] = QuantizerSettings.ranges
    percentile: Annotated[
        float, _flag("--percentile", "The percentage of values that --ranges percentile keeps.")
    ] = QuantizerSettings.percentile
    equalize: Annotated[
        bool, _flag("--equalize/--no-equalize", "Even out channels between layers.")
    ] = QuantizerSettings.equalize
    bias_correction: Annotated[
        bool, _flag("--bias-correction/--no-bias-correction", "Remove rounding's mean error.")
    ] = QuantizerSettings.bias_correction
    float_tail: Annotated[
        bool, _flag("--float-tail/--no-float-tail", "Leave in float a tail that mixes scales.")
    ] = QuantizerSettings.float_tail
    keep_float: Annotated[
        list[str] | None,
        _flag("--keep-float", "Leave this layer in float. Repeatable.", metavar="LAYER"),
    ] = None


def command(
    model: Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.tidl", help="The file to write.")
    ],
    loading: ModelFlags,
    recipe: RecipeFlags,
    quantizer: QuantizerFlags,
    calibration: Annotated[
        list[str] | None,
        typer.Option(
            "--calibration",
            metavar="FOLDER",
            help="Typical inputs, of any kind that `tidl run` takes. Repeatable.",
        ),
    ] = None,
    limit: Annotated[
        int | None, typer.Option("--frames", min=1, help="Calibrate on the first so many frames.")
    ] = None,
    labels_file: LabelsFile = None,
    as_float: Annotated[
        bool, typer.Option("--float", help="Save a float model without quantizing it.")
    ] = False,
) -> None:
    """Save a model as one .tidl file. A float model is quantized; others keep their scales."""
    require(output.suffix.lower() == ".tidl", f"the output {output} must end in .tidl")
    require(output.parent.is_dir(), f"cannot write {output}: there is no folder {output.parent}")
    network = loading.load(model)
    if labels_file is not None:
        network = replace(network, labels=read_labels(labels_file).names)
        Decoder(network, ResultFlags())  # It refuses labels that do not fit the classes.

    is_quantized = any(tensor.scale is not None for tensor in network.tensors.values())
    if is_quantized or as_float:
        if calibration or quantizer != QuantizerFlags():
            cause = f"{model} is already quantized" if is_quantized else "--float is given"
            warnings.warn(f"{cause}, so calibration flags have no effect", TidlWarning, 2)
        network = ready_for([], network, recipe)
    else:
        require(
            bool(calibration),
            f"{model} is a float model; give typical inputs as --calibration FOLDER, "
            "or --float to save it as it is",
        )
        sources = find_sources(calibration or ())
        network = _quantized(ready_for(sources, network, recipe), sources, limit, quantizer)
    save(network, output)
    print(printable(_description(network, output)))


def _quantized(
    network: Network, sources: Sequence[Source], limit: int | None, flags: QuantizerFlags
) -> Network:
    with progress_bar("Calibrating", count_frames(sources, network, limit)) as advance:

        def frames() -> Iterator[object]:
            count = 0
            for frame in islice(read_frames(sources, network), limit):
                yield frame.feed
                advance(1)
                count += 1
            require(count > 0, "none of the calibration files can be read")

        return quantize(
            network,
            frames(),
            ranges=flags.ranges.lower(),
            percentile=flags.percentile,
            equalize=flags.equalize,
            bias_correction=flags.bias_correction,
            float_tail=flags.float_tail,
            keep_float=flags.keep_float or (),
        )


def _description(network: Network, path: Path) -> str:
    lines = [f"Wrote {path}: {len(network.layers)} layers, {path.stat().st_size / 1e6:.2f} MB"]
    for side, tensors in (("input", network.inputs), ("output", network.outputs)):
        lines += [f"  {side} {each.name}: {each.dtype} {list(each.shape)}" for each in tensors]
    if calibration := network.calibration:
        lines.append(f"  calibration frames: {calibration.frames}")
        if calibration.float_layers:
            lines.append(f"  layers left in float: {', '.join(calibration.float_layers)}")
    lines.append(f"  labels: {len(network.labels) or 'none'}")
    lines.append(f"  preprocessing: {'stored' if network.preprocessing else 'none'}")
    return "\n".join(lines)
