"""`tidl import`: any model as one .tidl file, quantized, with its labels and preprocessing."""

import warnings
from dataclasses import replace
from pathlib import Path

from tidl.cli.arguments import LabelsFile, Model, ModelFlags, RecipeFlags
from tidl.cli.flags import Flags, flag
from tidl.cli.terminal import progress_bar
from tidl.formats.native.writer import save
from tidl.graph.calibration import QuantizerSettings
from tidl.graph.errors import TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.text import printable
from tidl.quantization.quantizer import quantize
from tidl.vision.decoding import Decoder
from tidl.vision.labels import read_labels
from tidl.vision.sources import Sources


class QuantizerFlags(Flags):
    panel = "Quantizer"
    ranges: str = flag(
        "--ranges mse|minmax|percentile",
        "How ranges are chosen.",
        QuantizerSettings.ranges,
        parser=str.lower,
    )
    percentile: float = flag(
        "--percentile",
        "The percentage of values that --ranges percentile keeps.",
        QuantizerSettings.percentile,
    )
    equalize: bool = flag("--equalize/--no-equalize", "Even out channels between layers.", True)
    bias_correction: bool = flag(
        "--bias-correction/--no-bias-correction", "Remove rounding's mean error.", True
    )
    float_tail: bool = flag(
        "--float-tail/--no-float-tail", "Leave in float a tail that mixes scales.", True
    )
    keep_float: list[str] | None = flag(
        "--keep-float LAYER", "Leave this layer in float. Repeatable."
    )


def command(
    *,
    model: Model,
    output: Path = flag("--output -o FILE.tidl", "The file to write.", ...),
    loading: ModelFlags,
    recipe: RecipeFlags,
    quantizer: QuantizerFlags,
    calibration: list[str] | None = flag(
        "--calibration FOLDER", "Typical inputs, of any kind that `tidl run` takes. Repeatable."
    ),
    limit: int | None = flag("--frames", "Calibrate on the first so many frames.", min=1),
    labels_file: LabelsFile = None,
    as_float: bool = flag("--float", "Save a float model without quantizing it.", False),
) -> None:
    """Save a model as one .tidl file. A float model is quantized; others keep their scales."""
    require(output.suffix.lower() == ".tidl", f"the output {output} must end in .tidl")
    require(output.parent.is_dir(), f"cannot write {output}: there is no folder {output.parent}")
    network = loading.load(model)
    if labels_file is not None:
        network = replace(network, labels=read_labels(labels_file).names)
        Decoder(network)  # It refuses labels that do not fit the classes.

    is_quantized = any(tensor.scale is not None for tensor in network.tensors.values())
    if is_quantized or as_float:
        if calibration or quantizer.given:
            cause = f"{model} is already quantized" if is_quantized else "--float is given"
            warnings.warn(f"{cause}, so calibration flags have no effect", TidlWarning, 2)
        network = Sources((), network, recipe.choices()).network
    else:
        require(
            bool(calibration),
            f"{model} is a float model; give typical inputs as --calibration FOLDER, "
            "or --float to save it as it is",
        )
        sources = Sources(calibration or (), network, recipe.choices(), limit)
        with progress_bar("Calibrating", sources.count()) as advance:
            network = quantize(sources.network, sources.for_calibration(advance), **quantizer.given)
    save(network, output)
    print(printable(_description(network, output)))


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
