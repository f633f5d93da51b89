"""Reads the log that TI's `enable_time_stamps` writes: `<frame>,<event>,<microseconds>` lines."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tidl.graph.errors import TidlError, require

MAX_LOG_BYTES = 1 << 26
_DEVICE_TYPES = ("DSP", "EVE")
_LINE = re.compile(
    r"(\d{1,18}),((?:EOP:(?:PFSA|PFW|RAN)|EO[12]:(?:PFSA|PFW)):(?:START|END)),(\d{1,18})"
    r"(?:,([01]),(\d{1,3}))?"
)


@dataclass
class LoggedFrame:
    events: dict[str, int] = field(default_factory=dict)
    """Microseconds by event, in capitals, such as "EO1:PFSA:START"."""
    devices: dict[str, str] = field(default_factory=dict)
    """Such as "EVE0", for "EO1" and "EO2"."""


def is_timestamp_log(path: Path) -> bool:
    """By its suffix, or by its first event: no model or configuration starts so."""
    if path.suffix.lower() == ".log":
        return True
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(re.match(r"\s*\d+\s*,\s*EO", file.read(256), re.IGNORECASE))


def read_timestamp_log(path: str | os.PathLike[str]) -> dict[int, LoggedFrame]:
    """By frame index."""
    try:
        require(
            os.path.getsize(path) <= MAX_LOG_BYTES,
            f"{path} is larger than {MAX_LOG_BYTES:,} bytes, the limit for a timestamp log",
        )
        with open(path, encoding="utf-8-sig") as file:
            lines = file.read(MAX_LOG_BYTES).splitlines()
    except OSError as error:
        raise TidlError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise TidlError(f"{path} is not a timestamp log in UTF-8 text") from None
    frames: dict[int, LoggedFrame] = defaultdict(LoggedFrame)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        match = _LINE.fullmatch(",".join(part.strip() for part in line.upper().split(",")))
        if match is None:
            raise TidlError(
                f"{path}, line {number}: {line[:80]!r} is not a timestamp, "
                "such as 3,EO1:PFSA:Start,1700000000000000,1,0"
            )
        index, event, time, device_type, device = match.groups()
        frame = frames[int(index)]
        require(
            event not in frame.events,
            f"{path}, line {number}: frame {index} has this event twice; give one run's log",
        )
        frame.events[event] = int(time)
        if device:
            frame.devices[event[:3]] = f"{_DEVICE_TYPES[int(device_type)]}{int(device)}"
    require(bool(frames), f"{path} has no timestamps; they are written when the program exits")
    return dict(frames)
