"""Draws a timeline: a row per frame above, and a row per device below."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tidl.formats.files import atomic_write
from tidl.tools.spans import Span, Timeline, device_lanes

MAX_FRAMES = 64
_ROW_INCHES = 0.24
_WAITING, _CALL = "#dfe2e6", "#22252a"


def save_chart(timeline: Timeline, path: Path, title: str) -> None:
    """Draw the first MAX_FRAMES frames, in the format that the suffix names."""
    frames = timeline.frames[:MAX_FRAMES]
    shown = {frame.frame for frame in frames}
    spans = [span for span in timeline.spans if span.frame in shown]
    lanes = device_lanes(spans)
    devices = dict.fromkeys(device for device, _ in lanes)
    colours = {device: colormaps["tab10"](number % 10) for number, device in enumerate(devices)}
    heights = [len(frames), 1.4 * max(len(lanes), 1)]
    figure = Figure((11, 1.7 + _ROW_INCHES * sum(heights)), dpi=110, layout="constrained")
    above, below = figure.subplots(2, sharex=True, height_ratios=heights)
    total = max(*(frame.end for frame in frames), 1)
    _draw_frames(above, frames, spans, colours)
    _draw_devices(below, lanes, colours, total)
    for axes in (above, below):
        axes.grid(axis="x", color="#eceef0")
        axes.set_axisbelow(True)
        axes.tick_params(axis="y", length=0, labelsize=9)
        axes.spines[["top", "right", "left"]].set_visible(False)
    below.set(xlabel="milliseconds", xlim=(0, 1.17 * total / 1000))
    if len(frames) < len(timeline.frames):
        title += f" (the first {len(frames)} are drawn)"
    above.set_title(title, loc="left", fontsize=11, parse_math=False)
    legend: dict[str, Any] = {**colours, "waiting": _WAITING}
    if any(span.kind == "call" for span in spans):
        legend["inside a start or wait call"] = _CALL
    handles = [Patch(color=colour, label=label) for label, colour in legend.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=8, frameon=False, fontsize=9)
    with atomic_write(path) as temporary:
        figure.savefig(temporary)


def _bars(axes: Axes, spans: Iterable[Span], middle: float, height: float, **style: Any) -> None:
    ranges = [(span.start / 1000, span.duration / 1000) for span in spans]
    axes.broken_barh(ranges, (middle - height / 2, height), **style)


def _draw_frames(
    axes: Axes, frames: tuple[Span, ...], spans: list[Span], colours: dict[str, Any]
) -> None:
    for row, frame in enumerate(frames):
        own = [span for span in spans if span.frame == frame.frame]
        stages = [span for span in own if span.kind == "stage"]
        _bars(axes, [frame], row, 0.7, facecolors=_WAITING)
        for stage in stages:
            # Its edge keeps a short stage visible.
            _bars(axes, [stage], row, 0.7, color=colours[stage.device], lw=0.8)
        _bars(axes, (x for x in own if x.kind == "call"), row + 0.3, 0.14, color=_CALL, lw=0.4)
        note = f"  {frame.duration / 1000:.4g} ms  {frame.device}"
        axes.text(frame.end / 1000, row, note, va="center", fontsize=8)
    axes.set_yticks(range(len(frames)), [str(frame.frame) for frame in frames])
    axes.set(ylabel="frame", ylim=(len(frames) - 0.3, -0.7))


def _draw_devices(
    axes: Axes, lanes: list[tuple[str, list[Span]]], colours: dict[str, Any], total: float
) -> None:
    for row, (device, stages) in enumerate(lanes):
        _bars(axes, stages, row, 0.8, facecolors=colours[device], edgecolors="white", lw=0.6)
        # An edge would hide a short stage altogether.
        _bars(
            axes, (x for x in stages if x.duration < total / 200), row, 0.8, color=colours[device]
        )
        for stage in stages:
            if stage.duration > total / 100 * len(str(stage.frame)):
                middle, number = (stage.start + stage.end) / 2000, str(stage.frame)
                axes.text(middle, row, number, ha="center", va="center", fontsize=8, color="white")
    axes.set_yticks(range(len(lanes)), [device for device, _ in lanes])
    axes.set(ylim=(max(len(lanes), 1) - 0.4, -0.6))
