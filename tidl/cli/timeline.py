"""`tidl timeline`: frames across devices and stages, from a timestamp log or a run."""

import json
from dataclasses import asdict
from pathlib import Path

import typer

from tidl.cli.arguments import BackendFlags, Json, ModelFlags
from tidl.cli.flags import flag
from tidl.cli.terminal import report
from tidl.formats.ti.timestamp_log import is_timestamp_log
from tidl.graph.errors import require
from tidl.graph.text import printable
from tidl.ti.groups import split_groups
from tidl.tools.spans import Timeline, device_figures
from tidl.tools.timeline import read_timeline, record_timeline

_CHART_SUFFIXES = (".png", ".svg", ".pdf")
_DEFAULT_CHART = Path("timeline.png")
_DEFAULT_FRAMES = 16


def command(
    *,
    source: Path = typer.Argument(
        metavar="LOG_OR_MODEL", help="A timestamp log to read, or a model to run."
    ),
    loading: ModelFlags,
    backend: BackendFlags,
    output: Path | None = flag(
        "--output -o FILE",
        "The chart: .png, .svg or .pdf.",
        show_default=f"{_DEFAULT_CHART}, unless --json or --trace is given",
    ),
    trace: Path | None = flag(
        "--trace FILE", "Write a Chrome trace; a run's has a span per layer."
    ),
    frames: int | None = flag("--frames", "Frames to run.", show_default=str(_DEFAULT_FRAMES)),
    split: int | None = flag(
        "--split INDEX", "Run the layers from this one on as group 2, on DSPs."
    ),
    eves: int | None = flag("--eves", "EVEs, for the first layer group."),
    dsps: int | None = flag("--dsps", "DSPs, for the other layer groups."),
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
        groups = loading.groups(source, network) if split is None else split_groups(network, split)
        count, options = _DEFAULT_FRAMES if frames is None else frames, backend.options()
        timeline = record_timeline(
            network, count, groups=groups, eves=eves, dsps=dsps, options=options
        )
    print(_as_json(timeline) if as_json else _as_text(timeline))
    if trace:
        timeline.save_trace(trace)
        report("trace", trace)
    if chart:
        from tidl.tools.timeline_chart import save_chart

        save_chart(timeline, chart, f"{printable(source.name)}: {_headline(timeline)}")
        report("chart", chart)


def _headline(timeline: Timeline) -> str:
    indices = [frame.frame for frame in timeline.frames]
    return (
        f"{len(indices)} frames ({min(indices)} to {max(indices)}), "
        f"{timeline.period_us:,.0f} µs per frame, mean latency {timeline.latency_us:,.0f} µs"
    )


def _as_text(timeline: Timeline) -> str:
    row = "{device}  {stage}  {frames:4} frames  {mean_us:9,.0f} µs each  busy {busy:4.0%}"
    return "\n".join([_headline(timeline), *map(row.format_map, device_figures(timeline))])


def _as_json(timeline: Timeline) -> str:
    return json.dumps(
        {
            "frames": len(timeline.frames),
            "period_us": timeline.period_us,
            "latency_us": timeline.latency_us,
            "devices": device_figures(timeline),
            "spans": [asdict(span) for span in timeline.spans],
        }
    )
