"""Frames from video files and cameras, and into video files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tidl.formats.files import atomic_write
from tidl.graph.errors import TidlWarning, require
from tidl.graph.tensor import Array
from tidl.vision.images import opencv

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg")
DEFAULT_RATE = 30.0
# Some containers only estimate their length.
LEAST_SHARE_OF_STATED_FRAMES = 0.9


class Timing(NamedTuple):
    frames: int | None
    rate: float


def read_video(source: Path | int) -> Iterator[tuple[Array, float]]:
    """Each BGR frame of a file or of a numbered camera, with the frames per second."""
    with _capture(source) as capture:
        stated, rate = _timing(capture)
        count = 0
        while (image := capture.read()[1]) is not None:
            count += 1
            yield image, rate
    require(isinstance(source, Path), f"camera {source} stopped after {count} frames")
    require(count > 0, f"cannot read {source}: no frame of it can be decoded")
    if count < LEAST_SHARE_OF_STATED_FRAMES * (stated or 0):
        warnings.warn(f"{source} ends after {count} of its {stated} frames", TidlWarning, 2)


def stated_frames(path: Path) -> int | None:
    with _capture(path) as capture:
        return _timing(capture).frames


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
        written = _timing(cv2.VideoCapture(os.fsencode(temporary), cv2.CAP_FFMPEG)).frames
        require(written == count, f"cannot write {path}: frames were lost; is the disk full?")


@contextmanager
def _capture(source: Path | int) -> Iterator[Any]:
    cv2 = opencv()
    if isinstance(source, Path):
        # An absolute path is never taken for a URL.
        capture = cv2.VideoCapture(os.fsencode(source.absolute()), cv2.CAP_FFMPEG)
        problem = f"cannot read {source}: it is damaged, or not a video that OpenCV decodes"
    else:
        capture = cv2.VideoCapture(source)
        problem = f"cannot open camera {source}: it is absent, in use, or closed to this user"
    try:
        require(capture.isOpened(), problem)
        yield capture
    finally:
        capture.release()


def _timing(capture: Any) -> Timing:
    cv2 = opencv()
    frames, rate = capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
    return Timing(int(frames) if frames > 0 else None, rate if 0 < rate <= 1000 else DEFAULT_RATE)
