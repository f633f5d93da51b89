"""Finding, reading and writing photos."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import numpy as np

from tidl.formats.files import atomic_write
from tidl.graph.errors import TidlError, allocating, require
from tidl.graph.tensor import Array
from tidl.vision.extras import optional_imports

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_NO_MEMORY = -4


def opencv() -> ModuleType:
    with optional_imports():
        import cv2
    return cv2


@contextmanager
def allocating_images() -> Iterator[None]:
    """OpenCV has an error of its own for refused memory."""
    with allocating("this image"):
        try:
            yield
        except Exception as error:
            if getattr(error, "code", None) == _NO_MEMORY:
                raise MemoryError from error
            raise


def read_image(path: str | os.PathLike[str]) -> Array:
    """A photo as 8-bit BGR, height by width by 3, turned upright by its EXIF tag."""
    cv2 = opencv()
    try:
        with allocating_images():
            encoded = np.frombuffer(Path(path).read_bytes(), np.uint8)
            image: Array | None = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    except OSError as error:
        raise TidlError(f"cannot read {path}: {error.strerror}") from None
    except cv2.error:
        image = None
    if image is None:
        raise TidlError(
            f"cannot read {path}: it is damaged, or not a JPEG, PNG, BMP, TIFF, WebP or PNM image"
        )
    return image


def write_image(path: Path, image: Array) -> None:
    """Write a BGR image in the format that the suffix names."""
    succeeded, encoded = opencv().imencode(path.suffix, image)
    require(succeeded, f"cannot write {path}: the image does not fit that format; use .png")
    with atomic_write(path) as temporary:
        temporary.write_bytes(encoded.tobytes())


def find_files(root: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """The files with these suffixes in a folder and below it, sorted. Hidden ones are left out."""
    require(root.is_dir(), f"{root} is not a folder")
    return sorted(
        path
        for path in root.rglob("*")
        if path.suffix.lower() in suffixes
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    )
