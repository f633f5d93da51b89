"""Frames from video files and cameras, and into video files."""

from __future__ import annotations

import os
import re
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


def camera_number(path: Path) -> int | None:
    match = re.fullmatch(r"(?:camera:|/dev/video)(\d{1,3})", str(path), re.IGNORECASE)
    return int(match[1]) if match else None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES or camera_number(path) is not None


def read_video(path: Path) -> Iterator[tuple[Array, float]]:
    """Each BGR frame of a file or of a camera such as camera:0, with the frames per second."""
    camera, count = camera_number(path), 0
    with _capture(path) as capture:
        stated, rate = _length(capture), capture.get(opencv().CAP_PROP_FPS)
        while (image := capture.read()[1]) is not None:
            count += 1
            yield image, rate if 0 < rate <= 1000 else DEFAULT_RATE
    require(camera is None, f"camera {camera} stopped after {count} frames")
    require(count > 0, f"cannot read {path}: no frame of it can be decoded")
    if count < LEAST_SHARE_OF_STATED_FRAMES * (stated or 0):
        warnings.warn(f"{path} ends after {count} of its {stated} frames", TidlWarning, 2)


def stated_frames(path: Path) -> int | None:
    if camera_number(path) is not None:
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
def _capture(path: Path) -> Iterator[Any]:
    cv2, camera = opencv(), camera_number(path)
    if camera is None:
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
