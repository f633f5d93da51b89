"""`tidl timeline`: frames across devices and stages, from a timestamp log or a run."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tidl.cli.arguments import BackendFlags, Json, ModelFlags
from tidl.cli.terminal import printable, report
from tidl.formats.ti.timestamp_log import is_timestamp_log
from tidl.graph.errors import require
from tidl.graph.network import Network
from tidl.ti.groups import layer_indices
from tidl.tools.spans import Timeline
from tidl.tools.timeline import read_timeline, record_timeline

_CHART_SUFFIXES = (".png", ".svg", ".pdf")
_DEFAULT_CHART = Path("timeline.png")
_DEFAULT_FRAMES = 16


def command(
    source: Annotated[
        Path,
        typer.Argument(metavar="LOG_OR_MODEL", help="A timestamp log to read, or a model to run."),
    ],
    loading: ModelFlags,
    backend: BackendFlags,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The chart: .png, .svg or .pdf.",
            show_default=f"{_DEFAULT_CHART}, unless --json or --trace is given",
        ),
    ] = None,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a Chrome trace; a run's has a span per layer."),
    ] = None,
    frames: Annotated[
        int | None, typer.Option(help="Frames to run.", show_default=str(_DEFAULT_FRAMES))
    ] = None,
    split: Annotated[
        int | None,
        typer.Option(metavar="INDEX", help="Run the layers from this one on as group 2, on DSPs."),
    ] = None,
    eves: Annotated[int | None, typer.Option(help="EVEs, for the first layer group.")] = None,
    dsps: Annotated[int | None, typer.Option(help="DSPs, for the other layer groups.")] = None,
    as_json: Json = False,
) -> None:
    """Chart frames across devices and stages, from TI's timestamp log or by running a model."""
    chart = output or (None if as_json or trace else _DEFAULT_CHART)
    require(
        chart is None or chart.suffix.lower() in _CHART_SUFFIXES,
        f"cannot draw {chart}; end its name with {', '.join(_CHART_SUFFIXES)}",
    )
    if is_timestamp_log(source):
        require(
            {frames, split, eves, dsps} == {None} and not backend.options(),
            f"{source} is a log; --frames, --split, --eves, --dsps and --option need a model",
        )
        timeline = read_timeline(source)
    else:
        network = loading.load(source)
        timeline = record_timeline(
            network,
            _DEFAULT_FRAMES if frames is None else frames,
            groups=loading.groups(source, network) if split is None else _split(network, split),
            eves=eves,
            dsps=dsps,
            options=backend.options(),
        )
    print(_as_json(timeline) if as_json else _as_text(timeline))
    if trace:
        timeline.save_trace(trace)
        report("trace", trace)
    if chart:
        from tidl.cli.timeline_chart import save_chart

        save_chart(timeline, chart, f"{printable(source.name)}: {_headline(timeline)}")
        report("chart", chart)


def _split(network: Network, first_on_dsp: int) -> dict[int, int]:
    indices = sorted(set(layer_indices(network).values()))
    require(
        first_on_dsp in indices[1:],
        f"--split is {first_on_dsp}, but must be a layer after the first; "
        f"the layers are {min(indices, default=0)} to {max(indices, default=0)}",
    )
    return {index: 1 if index < first_on_dsp else 2 for index in indices}


def _headline(timeline: Timeline) -> str:
    indices = [frame.frame for frame in timeline.frames]
    return (
        f"{len(indices)} frames ({min(indices)} to {max(indices)}), "
        f"{timeline.period_us:,.0f} µs per frame, mean latency {timeline.latency_us:,.0f} µs"
    )


def _device_figures(timeline: Timeline) -> list[tuple[str, str, int, float, float]]:
    """For each group on each device: its frames, their mean time, and its share of the whole."""
    times: dict[tuple[str, str], list[float]] = {}
    for span in timeline.spans:
        if span.kind == "stage":
            times.setdefault((span.name, span.device), []).append(span.duration)
    whole = timeline.period_us * len(timeline.frames) or 1
    return [
        (device, group, len(each), sum(each) / len(each), sum(each) / whole)
        for (group, device), each in sorted(times.items())
    ]


def _as_text(timeline: Timeline) -> str:
    rows = [
        f"{device}  {group}  {count:4} frames  {mean:9,.0f} µs each  busy {share:4.0%}"
        for device, group, count, mean, share in _device_figures(timeline)
    ]
    return "\n".join([_headline(timeline), *rows])


def _as_json(timeline: Timeline) -> str:
    columns = ("device", "stage", "frames", "mean_us", "busy")
    return json.dumps(
        {
            "frames": len(timeline.frames),
            "period_us": timeline.period_us,
            "latency_us": timeline.latency_us,
            "devices": [dict(zip(columns, row, strict=True)) for row in _device_figures(timeline)],
            "spans": [asdict(span) for span in timeline.spans],
        }
    )
