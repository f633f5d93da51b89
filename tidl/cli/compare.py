"""`tidl compare`: where a quantized model loses accuracy, why, and what would help."""

import json
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import typer

from tidl.cli.arguments import Json, ModelFlags, RecipeFlags
from tidl.cli.flags import flag
from tidl.cli.terminal import report
from tidl.formats.loading import load
from tidl.graph.errors import require
from tidl.graph.text import counted, percentage, printable, shortened
from tidl.quantization.comparison import DEFAULT_LIMIT, compare
from tidl.quantization.results import Comparison, Remedy
from tidl.vision.sources import Sources

_NAME_WIDTH = 56
_ROWS = 5


def command(
    *,
    model: Path = typer.Argument(
        metavar="FLOAT_MODEL", help="The float model, or a quantized or TI network alone."
    ),
    inputs: list[str] = flag(
        "--inputs FOLDER", "Typical inputs, as for `tidl run`. Repeatable.", ...
    ),
    loading: ModelFlags,
    recipe: RecipeFlags,
    quantized: Path | None = typer.Argument(
        None, metavar="[QUANTIZED_MODEL]", help="The model to diagnose."
    ),
    output: Path = flag(
        "--output -o FILE.html", "The report to write.", Path("accuracy-report.html")
    ),
    limit: int = flag("--frames", "Use the first so many frames.", DEFAULT_LIMIT, min=1),
    as_json: Json = False,
) -> None:
    """Rank tensors by what rounding each costs the output, name the cause, and try remedies.

    Given only a quantized model, such as a TI network, report clipping and unused range.
    """
    require(output.suffix.lower() in (".html", ".htm"), f"the report {output} must end in .html")
    require(output.parent.is_dir(), f"cannot write {output}: there is no folder {output.parent}")
    # Before the long comparison, so that a missing library shows at once.
    from tidl.tools.accuracy_report import write_report

    first = network = loading.load(model)
    if quantized is not None:
        # A .tidl file has its shapes and outputs fixed already.
        network = (load if quantized.suffix.lower() == ".tidl" else loading.load)(quantized)
        first = replace(first, preprocessing=network.preprocessing or first.preprocessing)
    sources = Sources(inputs, first, recipe.choices(), limit)
    reference, frames = sources.network if quantized else None, sources.inputs()
    result = compare(reference, network, frames, limit=limit)

    importing = ["tidl", "import", str(model), "-o", "better.tidl"]
    for folder in inputs:
        importing += ["--calibration", folder]
    write_report(output, result, quantized or model, model if quantized else None, importing)
    summary = printable("\n".join(_summary(result, importing)))
    print(json.dumps(result.as_dict()) if as_json else summary)
    report("report", output)


def _summary(result: Comparison, importing: Sequence[str]) -> Iterator[str]:
    if result.snr is not None:
        frames = counted(result.frames, "frame")
        yield f"Output signal-to-noise: {result.snr:.1f} dB over {frames}"
        yield f"Agreement with float: {result.agreement:.1%} ({result.measure})\n"
    yield from _ranking(result)
    for finding in result.findings:
        yield f"\nLikely cause: {finding.cause}"
        yield from textwrap.wrap(
            finding.text, 98, initial_indent="  ", subsequent_indent="  ", break_long_words=False
        )
    if not result.findings:
        yield "\nNothing alarming."
    if advice := result.advice:
        yield f"\nRemedy: {advice.title}. Tried: {_outcome(advice)}."
        yield f"  {shlex.join([*importing, *advice.flags])}"
        yield "  Add the preprocessing and label flags that you imported with."
    elif result.remedies:
        best = result.remedies[0]
        yield f"The best remedy tried: {best.title}, {_outcome(best)}. See the report."


def _outcome(remedy: Remedy) -> str:
    return f"{remedy.snr:.1f} dB ({remedy.gain:+.1f} dB), agreement {remedy.agreement:.1%}"


def _ranking(result: Comparison) -> Iterator[str]:
    compared = result.snr is not None
    yield f"{'alone' if compared else '':>8}  {'clipped':>8}  {'used':>5}  tensor"
    for tensor in result.tensors[:_ROWS]:
        alone = f"{tensor.snr_alone:.1f} dB" if compared else ""
        name = shortened(tensor.name, _NAME_WIDTH)
        yield f"{alone:>8}  {percentage(tensor.clipped):>8}  {tensor.used:>5.0%}  {name}"
    for weights in result.weights[:1]:
        name = shortened(weights.layer, _NAME_WIDTH)
        yield f"{weights.snr_alone:5.1f} dB  the costliest weights, of layer {name}"
