"""Frames from video files, cameras and network streams, and into video files."""

from __future__ import annotations

import os
import re
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tidl.formats.files import atomic_write
from tidl.graph.errors import TidlWarning, require
from tidl.graph.tensor import Array
from tidl.vision.images import opencv

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg")
DEFAULT_RATE = 30.0
# Some containers only estimate their length.
LEAST_SHARE_OF_STATED_FRAMES = 0.9
_URL = re.compile(r"(https?|rtsps?|rtmps?|rtp|srt|tcp|udp)://(?:[^/]*@)?(.*)", re.IGNORECASE)
_TIMEOUT_SECONDS = 10

Place = Path | str
"""A str is a URL."""


def place_of(name: str | Path) -> Place:
    return name if isinstance(name, str) and _URL.fullmatch(name) else Path(name)


def shown(place: Place) -> Place:
    """Without a URL's user and password, which would end up in logs."""
    return _URL.sub(r"\1://\2", place) if isinstance(place, str) else place


def camera_number(path: Place) -> int | None:
    match = re.fullmatch(r"(?:camera:|/dev/video)(\d{1,3})", str(path), re.IGNORECASE)
    return int(match[1]) if match else None


def is_live(path: Place) -> bool:
    return isinstance(path, str) or camera_number(path) is not None


def is_video(path: Place) -> bool:
    return is_live(path) or Path(path).suffix.lower() in VIDEO_SUFFIXES


def read_video(path: Place) -> Iterator[tuple[Array, float]]:
    """Each BGR frame of a file, a URL or a camera such as camera:0, with the frames per second."""
    camera, count = camera_number(path), 0
    with _capture(path) as capture:
        stated, rate = _length(capture), capture.get(opencv().CAP_PROP_FPS)
        while True:
            asked = time.monotonic()
            if (image := capture.read()[1]) is None:
                break
            count += 1
            yield image, rate if 0 < rate <= 1000 else DEFAULT_RATE
    require(camera is None, f"camera {camera} stopped after {count} frames")
    # OpenCV reports a stream that has stalled as one that has ended.
    has_stalled = is_live(path) and time.monotonic() - asked >= _TIMEOUT_SECONDS
    path = shown(path)
    require(not has_stalled, f"{path} gave no frame for {_TIMEOUT_SECONDS} s, after {count} frames")
    require(count > 0, f"cannot read {path}: no frame of it can be decoded")
    if count < LEAST_SHARE_OF_STATED_FRAMES * (stated or 0):
        warnings.warn(f"{path} ends after {count} of its {stated} frames", TidlWarning, 2)


def stated_frames(path: Place) -> int | None:
    if is_live(path):
        return None
    with _capture(path) as capture:
        return _length(capture)


@contextmanager
def write_video(path: Path, rate: float, first: Array) -> Iterator[Callable[[Array], None]]:
    """Give a function that appends a BGR frame to an MPEG-4 file of the size of `first`."""
    cv2 = opencv()
    size = (first.shape[1], first.shape[0])
    count = 0

    def append(image: Array) -> None:
        nonlocal count
        writer.write(cv2.resize(image, size))
        count += 1

    with atomic_write(path) as temporary:
        writer = cv2.VideoWriter(
            os.fsencode(temporary), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), rate, size
        )
        try:
            require(writer.isOpened(), f"cannot write {path}: OpenCV has no encoder for it")
            yield append
        finally:
            writer.release()
        # OpenCV does not report a failed write.
        written = _length(cv2.VideoCapture(os.fsencode(temporary), cv2.CAP_FFMPEG))
        require(written == count, f"cannot write {path}: frames were lost; is the disk full?")


@contextmanager
def _capture(path: Place) -> Iterator[Any]:
    cv2, camera = opencv(), camera_number(path)
    if isinstance(path, str):
        wait = round(1000 * _TIMEOUT_SECONDS)
        limits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, wait, cv2.CAP_PROP_READ_TIMEOUT_MSEC, wait]
        capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, limits)
        problem = f"cannot open {shown(path)}: it does not answer, or gives no video"
    elif camera is None:
        # An absolute path is never taken for a URL.
        capture = cv2.VideoCapture(os.fsencode(path.absolute()), cv2.CAP_FFMPEG)
        problem = f"cannot read {path}: it is damaged, or not a video that OpenCV decodes"
    else:
        capture = cv2.VideoCapture(camera)
        problem = f"cannot open camera {camera}: it is absent, in use, or closed to this user"
    try:
        require(capture.isOpened(), problem)
        yield capture
    finally:
        capture.release()


def _length(capture: Any) -> int | None:
    frames = capture.get(opencv().CAP_PROP_FRAME_COUNT)
    return int(frames) if frames > 0 else None
