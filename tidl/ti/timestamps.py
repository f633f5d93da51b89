"""TI's timestamp log: when each of the last frames passed each point."""

from __future__ import annotations

import atexit
import operator
import os
import sys
import time
from pathlib import Path

from tidl._core.platform import clock
from tidl.formats.files import atomic_write
from tidl.graph.errors import TidlError, require

_SPANS = ("EOP:PFSA", "EOP:PFW", "EOP:RAN", "EO1:PFSA", "EO1:PFW", "EO2:PFSA", "EO2:PFW")

Stamps = dict[str, tuple[int, int, str]]
"""One frame's spans: the start and end of each by `clock`, and any device as `,<type>,<index>`."""


class TimestampLog:
    def __init__(self, path: Path, slot_count: int) -> None:
        self._path, self._slot_count = path, slot_count
        self._slots: dict[int, tuple[int, Stamps]] = {}
        self._epoch = time.time_ns() - clock()
        self._process = os.getpid()

    def stamps_for(self, frame_index: int) -> Stamps:
        """A starting frame takes over its slot, so that no slot mixes two frames' events."""
        require(
            frame_index >= 0,
            f"the frame index is {frame_index}, but must be 0 or more with time stamps enabled",
        )
        slot = frame_index % self._slot_count
        if slot not in self._slots or self._slots[slot][0] != frame_index:
            self._slots[slot] = (frame_index, {})
        return self._slots[slot][1]

    def write(self) -> None:
        if os.getpid() != self._process:
            return
        lines = []
        for _, (frame_index, stamps) in sorted(self._slots.items()):
            for span in filter(stamps.__contains__, _SPANS):
                start, end, device = stamps[span]
                for edge, moment, suffix in (("Start", start, device), ("End", end, "")):
                    microseconds = (moment + self._epoch) // 1000
                    lines.append(f"{frame_index},{span}:{edge},{microseconds}{suffix}\n")
        try:
            with atomic_write(self._path) as temporary:
                temporary.write_bytes("".join(lines).encode())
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
