"""`tidl import`: any model as one .tidl file, quantized, with its labels and preprocessing."""

import pkgutil
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tidl.cli.arguments import LabelsFile, Model, ModelFlags, RecipeFlags, ResultFlags
from tidl.cli.flags import Flags, flag
from tidl.formats.native.writer import save
from tidl.graph.calibration import Calibration, QuantizerSettings
from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.text import counted, printable
from tidl.quantization.quantizer import quantize
from tidl.quantization.structure import can_be_quantized, is_quantized
from tidl.vision.decoding import Decoder
from tidl.vision.labels import read_labels
from tidl.vision.recipes import with_postprocessing
from tidl.vision.sources import Sources

_MOST_NAMES = 12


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
    min_agreement: float = flag(
        "--min-agreement",
        "Move layers to float until the result agrees with the float model by this share.",
        QuantizerSettings.min_agreement,
    )
    metric: str | None = flag(
        "--metric MODULE:FUNCTION", "Measure a frame's agreement with your own function."
    )
    portable: bool = flag(
        "--portable/--no-portable", "Keep to what QDQ ONNX and full-integer TFLite can say.", False
    )


def command(
    *,
    model: Model,
    output: Path = flag("--output -o FILE.tidl", "The file to write.", ...),
    loading: ModelFlags,
    recipe: RecipeFlags,
    results: ResultFlags,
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
    network = described_model(loading.load(model), results, labels_file)

    # A partly quantized model is finished only on request.
    is_done = is_quantized(network) and not (calibration and can_be_quantized(network))
    if is_done or as_float:
        if calibration or quantizer.given:
            cause = f"{model} is already quantized" if is_done else "--float is given"
            warnings.warn(f"{cause}, so calibration flags have no effect", TidlWarning, 2)
        network = Sources((), network, recipe.choices()).network
    else:
        require(
            bool(calibration),
            f"{model} is a float model; give typical inputs as --calibration FOLDER, "
            "or --float to save it as it is",
        )
        sources = Sources(calibration or (), network, recipe.choices(), limit)
        if quantizer.metric:
            quantizer.given["metric"] = _function(quantizer.metric)
        network = quantize(sources.network, _Calibration(sources), **quantizer.given)
    save(network, output)
    print(printable(description(network, output)))


def described_model(network: Network, results: ResultFlags, labels_file: Path | None) -> Network:
    network = with_postprocessing(network, **results.given)
    if labels_file is None and not results.given:
        return network
    # It lines the labels up with the classes, and refuses what does not fit the outputs.
    return Decoder(network, read_labels(labels_file) if labels_file else None).model


class _Calibration:
    """Frames whose number the progress bar can ask."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    def __iter__(self) -> Iterator[object]:
        return self._sources.for_calibration()

    def __length_hint__(self) -> int:
        return self._sources.count() or 0


def _function(name: str) -> object:
    # As `python -m` would, and the installed command does not.
    sys.path.append("")
    try:
        return pkgutil.resolve_name(name)
    except (ValueError, ImportError, AttributeError) as error:
        raise TidlError(
            f"--metric {name} cannot be found ({error}); for a function `agree` in scoring.py of "
            "this folder, give scoring:agree"
        ) from None


def description(network: Network, path: Path) -> str:
    lines = [f"Wrote {path}: {len(network.layers)} layers, {path.stat().st_size / 1e6:.2f} MB"]
    for side, tensors in (("input", network.inputs), ("output", network.outputs)):
        lines += [f"  {side} {each.name}: {each.dtype} {list(each.shape)}" for each in tensors]
    if calibration := network.calibration:
        lines += _findings(network, calibration)
    lines.append(f"  labels: {len(network.labels) or 'none'}")
    lines.append(f"  preprocessing: {'stored' if network.preprocessing else 'none'}")
    return "\n".join(lines)


def _findings(network: Network, record: Calibration) -> Iterator[str]:
    yield f"  calibration frames: {record.frames}"
    if record.agreement is not None:
        held = counted(record.checked_frames, "held-out frame")
        frames = f"on {held}" if record.checked_frames else "with too few frames to judge by"
        yield f"  agreement with float: {record.agreement:.1%} ({record.measure}), {frames}"
    if names := record.float_layers:
        kind_of = {layer.name: layer.kind for layer in network.layers}
        kinds = Counter(kind_of.get(name) for name in names)
        counts = (f"{count} {kind}" for kind, count in kinds.most_common())
        yield f"  layers left in float: {', '.join(names if len(names) <= _MOST_NAMES else counts)}"
        if record.float_share is not None:
            yield f"  their share of the time: about {record.float_share:.0%}"
    if record.moved_layers:
        yield f"  moved to float to reach the goal: {', '.join(record.moved_layers)}"
