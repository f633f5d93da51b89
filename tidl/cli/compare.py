"""`tidl compare`: where a quantized model loses accuracy, why, and what would help."""

from __future__ import annotations

import json
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tidl.cli.accuracy_report import AccuracyReport, percentage
from tidl.cli.arguments import Json, ModelFlags
from tidl.cli.recipe_flags import RecipeFlags
from tidl.cli.sources import count_frames, find_sources, read_frames, ready_for
from tidl.cli.tables import counted, shortened
from tidl.cli.terminal import printable, progress_bar, report
from tidl.formats.loading import load
from tidl.graph.errors import require
from tidl.quantization.comparison import DEFAULT_LIMIT, compare
from tidl.quantization.results import Comparison

_NAME_WIDTH = 56
_ROWS = 5


def command(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="FLOAT_MODEL", help="The float model, or a quantized or TI network alone."
        ),
    ],
    inputs: Annotated[
        list[str],
        typer.Option(
            "--inputs", metavar="FOLDER", help="Typical inputs, as for `tidl run`. Repeatable."
        ),
    ],
    loading: ModelFlags,
    recipe: RecipeFlags,
    quantized: Annotated[
        Path | None, typer.Argument(metavar="[QUANTIZED_MODEL]", help="The model to diagnose.")
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.html", help="The report to write.")
    ] = Path("accuracy-report.html"),
    limit: Annotated[
        int, typer.Option("--frames", min=1, help="Use the first so many frames.")
    ] = DEFAULT_LIMIT,
    as_json: Json = False,
) -> None:
    """Rank tensors by what rounding each costs the output, name the cause, and try remedies.

    Given only a quantized model, such as a TI network, report clipping and unused range.
    """
    require(output.suffix.lower() in (".html", ".htm"), f"the report {output} must end in .html")
    require(output.parent.is_dir(), f"cannot write {output}: there is no folder {output.parent}")
    page = AccuracyReport()
    first = network = loading.load(model)
    if quantized is not None:
        # A .tidl file has its shapes and outputs fixed already.
        network = (
            load(quantized) if quantized.suffix.lower() == ".tidl" else loading.load(quantized)
        )
        first = replace(first, preprocessing=network.preprocessing or first.preprocessing)
    sources = find_sources(inputs)
    first = ready_for(sources, first, recipe)
    frames = (frame.feed for frame in read_frames(sources, first))
    with progress_bar("Comparing", count_frames(sources, first, limit)) as advance:
        result = compare(
            first if quantized else None, network, frames, limit=limit, progress=advance
        )

    importing = ["tidl", "import", str(model), "-o", "better.tidl"]
    for folder in inputs:
        importing += ["--calibration", folder]
    page.write(output, result, quantized or model, model if quantized else None, importing)
    if as_json:
        print(json.dumps(result.as_dict()))
    else:
        print(printable("\n".join(_summary(result, importing))))
    report("report", output)


def _summary(result: Comparison, importing: Sequence[str]) -> Iterator[str]:
    if result.snr is not None:
        frames = counted(result.frames, "frame")
        yield f"Output signal-to-noise: {result.snr:.1f} dB over {frames}\n"
    yield from _ranking(result)
    for finding in result.findings:
        yield f"\nLikely cause: {finding.cause}"
        yield from textwrap.wrap(
            finding.text, 98, initial_indent="  ", subsequent_indent="  ", break_long_words=False
        )
    if not result.findings:
        yield "\nNothing alarming."
    if advice := result.advice:
        yield f"\nRemedy: {advice.title}. Tried: {advice.snr:.1f} dB ({advice.gain:+.1f} dB)."
        yield f"  {shlex.join([*importing, *advice.flags])}"
        yield "  Add the preprocessing and label flags that you imported with."
    elif result.remedies:
        best = result.remedies[0]
        yield f"The best remedy tried: {best.title} ({best.gain:+.1f} dB). See the report."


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
