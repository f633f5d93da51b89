"""A timeline: what ran when, and on which device."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tidl.formats.files import atomic_write


@dataclass(frozen=True)
class Span:
    """One frame, stage, layer or call. Times are microseconds from the timeline's start."""

    kind: Literal["frame", "stage", "layer", "call"]
    name: str
    frame: int
    device: str
    """Such as "EVE0", or "EVE0+DSP1" for a frame. A pipeline's own calls have none."""
    start: float
    end: float

    @property
    def duration(self) -> float:
        return self.end - self.start


@dataclass(frozen=True, repr=False)
class Timeline:
    """What ran when, and on which device."""

    spans: tuple[Span, ...]
    """By start."""

    def __repr__(self) -> str:
        return f"<Timeline of {len(self.frames)} frames>"

    @property
    def frames(self) -> tuple[Span, ...]:
        """The spans of kind "frame", each from the start call to the return of the wait."""
        return tuple(span for span in self.spans if span.kind == "frame")

    @property
    def latency_us(self) -> float:
        """A frame's mean time from start to result."""
        return sum(frame.duration for frame in self.frames) / len(self.frames)

    @property
    def period_us(self) -> float:
        """The whole time over the number of frames: less than the latency if frames overlap."""
        return max(frame.end for frame in self.frames) / len(self.frames)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write Chrome's trace format, for Perfetto or chrome://tracing: a track per device."""
        events: list[dict[str, object]] = []
        for number, (title, spans) in enumerate(_tracks(self.spans), 1):
            track = {"pid": 1, "tid": number}
            events.append({"ph": "M", "name": "thread_name", **track, "args": {"name": title}})
            events += (
                {"ph": "X", "name": span.name, "cat": span.kind, **track}
                | {"ts": span.start, "dur": span.duration}
                | {"args": {"frame": span.frame, "device": span.device}}
                for span in spans
            )
        with atomic_write(path) as temporary:
            temporary.write_text(json.dumps({"traceEvents": events}))


def device_figures(timeline: Timeline) -> list[dict[str, object]]:
    """For each group on each device: its frames, their mean time, and its share of the whole."""
    times = defaultdict(list)
    for span in timeline.spans:
        if span.kind == "stage":
            times[span.name, span.device].append(span.duration)
    whole = timeline.period_us * len(timeline.frames) or 1
    return [
        {"device": device, "stage": group, "frames": len(each)}
        | {"mean_us": sum(each) / len(each), "busy": sum(each) / whole}
        for (group, device), each in sorted(times.items())
    ]


def lanes(spans: Iterable[Span]) -> list[list[Span]]:
    """The fewest rows in which spans, given by start, do not overlap."""
    rows: list[list[Span]] = []
    for span in spans:
        if row := next((row for row in rows if row[-1].end <= span.start), None):
            row.append(span)
        else:
            rows.append([span])
    return rows


def device_lanes(spans: Iterable[Span]) -> list[tuple[str, list[Span]]]:
    """Each device's stages, earlier stages' devices first. Two groups can share a device."""
    stages = [span for span in spans if span.kind == "stage"]
    devices = dict.fromkeys(
        span.device for span in sorted(stages, key=lambda x: (x.name, x.device))
    )
    return [
        (device, row)
        for device in devices
        for row in lanes(x for x in stages if x.device == device)
    ]


def _tracks(spans: tuple[Span, ...]) -> list[tuple[str, list[Span]]]:
    """Trace viewers need the spans of a track to nest or to stand apart."""
    layers = defaultdict(list)
    for span in spans:
        if span.kind == "layer":
            layers[span.frame, span.device].append(span)
    tracks = []
    for device, row in device_lanes(spans):
        inner = [
            layer
            for stage in row
            for layer in layers[stage.frame, device]
            if stage.start <= layer.start and layer.end <= stage.end
        ]
        tracks.append((device, row + inner))
    for kind in ("frame", "call"):
        tracks += [(f"{kind}s", row) for row in lanes(x for x in spans if x.kind == kind)]
    return tracks
