"""TI's timestamp log: when each of the last frames passed each point."""

from __future__ import annotations

import atexit
import operator
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tidl._core.platform import clock
from tidl.formats.files import atomic_write
from tidl.graph.errors import TidlError, require

if TYPE_CHECKING:
    from tidl._core.exec.device import Times

_SPANS = ("EOP:PFSA", "EOP:PFW", "EOP:RAN", "EO1:PFSA", "EO1:PFW", "EO2:PFSA", "EO2:PFW")

StageLabel = tuple[str, str]
""""EO1" or "EO2", and the device as `,<type>,<index>`."""


class FrameStamps:
    """One frame's spans, by `clock`."""

    def __init__(self, frame_index: int) -> None:
        self.frame_index = frame_index
        self.spans: dict[str, tuple[int, int, str]] = {}

    def add(self, span: str, start: int, end: int, device: str = "") -> None:
        self.spans[span] = (start, end, device)

    def add_stages(self, labels: Sequence[StageLabel], stages: Sequence[Times]) -> None:
        """What a pipeline's devices did, with no call from the user."""
        next_starts = [times["queued"] for times in stages[1:]] + [stages[-1]["left"]]
        for (name, device), times, next_start in zip(labels, stages, next_starts, strict=True):
            self.add(f"{name}:PFSA", times["queued"], times["queued"], device)
            self.add(f"{name}:PFW", times["ended"], times["left"])
            self.add("EOP:RAN", times["ended"], next_start)


class TimestampLog:
    def __init__(self, path: Path, slot_count: int) -> None:
        self._path, self._slot_count = path, slot_count
        self._slots: dict[int, FrameStamps] = {}
        self._epoch = time.time_ns() - clock()
        self._process = os.getpid()

    def stamps_for(self, frame_index: int) -> FrameStamps:
        """A starting frame takes over its slot, so that no slot mixes two frames' events."""
        require(
            frame_index >= 0,
            f"the frame index is {frame_index}, but must be 0 or more with time stamps enabled",
        )
        slot = frame_index % self._slot_count
        stamps = self._slots.get(slot)
        if stamps is None or stamps.frame_index != frame_index:
            stamps = self._slots[slot] = FrameStamps(frame_index)
        return stamps

    def write(self) -> None:
        if os.getpid() != self._process:
            return
        lines = []
        for _, stamps in sorted(self._slots.items()):
            for span in filter(stamps.spans.__contains__, _SPANS):
                start, end, device = stamps.spans[span]
                for edge, moment, suffix in (("Start", start, device), ("End", end, "")):
                    microseconds = (moment + self._epoch) // 1000
                    lines.append(f"{stamps.frame_index},{span}:{edge},{microseconds}{suffix}\n")
        try:
            with atomic_write(self._path) as temporary:
                temporary.write_text("".join(lines))
        except TidlError as error:
            print(f"tidl: {error}", file=sys.stderr)


log: TimestampLog | None = None


def enable_time_stamps(
    file: str | os.PathLike[str] = "timestamp.log", num_frames: int = 32
) -> bool:
    """Log the last `num_frames` frames to `file` when the process exits. The first call counts."""
    global log
    path = Path(file).absolute()
    require(operator.index(num_frames) > 0, f"num_frames is {num_frames}, but must be 1 or more")
    if log is None:
        require(os.path.isdir(path.parent), f"cannot write {file}: its folder does not exist")
        log = TimestampLog(path, num_frames)
        atexit.register(log.write)
    return True
