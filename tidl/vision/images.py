"""Finding, reading and writing photos."""

from __future__ import annotations

import mimetypes
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from tidl.formats.files import atomic_write
from tidl.graph.errors import TidlError, TidlWarning, allocating, require
from tidl.graph.tensor import UINT8, Array
from tidl.vision.extras import optional_imports

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".gif", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm"),
)
# Python's table of media types lacks some of these on some systems.
_OTHER_PHOTOS = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf")
_NO_MEMORY = -4
_PNM_HEADER = re.compile(rb"(P[2356](?:(?:\s|#[^\r\n]*+)++\d++){2}(?:\s|#[^\r\n]*+)++)(\d{1,5})\s")
_BRIGHTEST_OF_12_BITS = 4095


class PillowImage(Protocol):
    def getbands(self) -> tuple[str, ...]: ...


Photo = str | os.PathLike[str] | bytes | bytearray | memoryview | PillowImage | Array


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


@allocating_images()
def read_photo(photo: Photo, order: str = "BGR") -> Array:
    """Any kind of photo as `read_image` gives it. `order` is that of an array's channels."""
    require(str(order).upper() in ("BGR", "RGB"), f"order is {order!r}; use 'BGR' or 'RGB'")
    if isinstance(photo, np.ndarray):
        image = as_bgr(photo)
        is_bgr = order.upper() == "BGR"
        return image if is_bgr else np.asarray(opencv().cvtColor(image, opencv().COLOR_RGB2BGR))
    if isinstance(photo, str | os.PathLike):
        return read_image(photo)
    if isinstance(photo, bytes | bytearray | memoryview):
        return _decoded(bytes(photo), "the encoded photo")
    # Whoever holds one of Pillow's images has imported it.
    if "PIL.Image" in sys.modules and isinstance(photo, sys.modules["PIL.Image"].Image):
        return _from_pillow(photo)
    raise TypeError(
        f"a photo is a path, encoded bytes, a PIL image or an array, not {type(photo).__name__}"
    )


@allocating_images()
def read_image(path: str | os.PathLike[str]) -> Array:
    """A photo as 8-bit BGR, height by width by 3, turned upright by its EXIF tag."""
    opencv()
    try:
        return _decoded(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise TidlError(f"cannot read {path}: {error.strerror}") from None


def as_bgr(image: Array) -> Array:
    """An 8-bit image with three channels. Grey is repeated and alpha is dropped."""
    if not isinstance(image, np.ndarray):
        raise TypeError(f"an image is a NumPy array, not {type(image).__name__}")
    pixels = image[..., None] if image.ndim == 2 else image
    require(
        pixels.dtype == UINT8
        and pixels.ndim == 3
        and pixels.shape[2] in (1, 3, 4)
        and pixels.size > 0,
        f"the image is {image.dtype} {image.shape}; give uint8 of shape (height, width, 3) "
        "in BGR order, or (height, width) for grey",
    )
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]


def _decoded(content: bytes, name: str) -> Array:
    cv2, white = opencv(), None
    if (header := _PNM_HEADER.match(content)) and int(header[2]) not in (0, 255):
        # OpenCV scales some of these by the header's white and not others, so it is told of none.
        white = int(header[2])
        content = header[1] + (b"255" if white < 255 else b"65535") + content[header.end(2) :]
    try:
        with allocating_images():
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
            image: Array | None = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise TidlError(
            f"cannot read {name}: it is damaged, or not a JPEG, PNG, BMP, TIFF, WebP, AVIF, GIF "
            "or PNM image"
        )
    return as_bgr(_in_8_bits(image, name, white))


def _from_pillow(photo: Any) -> Array:
    from PIL import ImageOps

    name = getattr(photo, "filename", "") or "the PIL image"
    try:
        upright = ImageOps.exif_transpose(photo)
        # Pillow's own conversion clips deep pixels at 255.
        is_deep = upright.mode.startswith(("I", "F"))
        if upright.mode == "P":
            upright = upright.convert("RGBA")
        pixels = np.asarray(upright if is_deep else upright.convert("RGB"))
    except (OSError, ValueError) as error:
        raise TidlError(f"cannot read {name}: {error}") from None
    return read_photo(_in_8_bits(pixels, name), "RGB")


def _in_8_bits(image: Array, name: str, white: float | None = None) -> Array:
    if white is None:
        if image.dtype == UINT8:
            return image
        white, least, most = 1 if image.dtype.kind == "f" else 65535, image.min(), image.max()
        require(
            bool(least >= 0 and most <= white),
            f"cannot read {name}: its {image.dtype} pixels span {least:g} to {most:g}; "
            f"scale them to run from 0 to {white}, or to 8 bits",
        )
        if white > 1 and 0 < most <= _BRIGHTEST_OF_12_BITS:
            warnings.warn(
                f"{name} is nearly black, as its brightest pixel is {most} of 65535; "
                "scale 10- or 12-bit data to 16 or to 8 bits",
                TidlWarning,
                stacklevel=2,
            )
    return np.asarray(np.rint(image * np.float32(255 / white)).clip(0, 255), np.uint8)


def write_image(path: Path, image: Array) -> None:
    """Write a BGR image in the format that the suffix names."""
    cv2 = opencv()
    require(cv2.haveImageWriter(f"a{path.suffix}"), f"cannot write {path}: use .jpg or .png")
    succeeded, encoded = cv2.imencode(path.suffix, image)
    require(succeeded, f"cannot write {path}: the image does not fit that format; use .png")
    with atomic_write(path) as temporary:
        temporary.write_bytes(encoded.tobytes())


def in_order(paths: Iterable[Path]) -> list[Path]:
    """Capitals first on every system. Windows' paths would compare without their case."""
    return sorted(paths, key=lambda path: path.parts)


def find_files(root: Path, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """The files with these suffixes in a folder and below it, sorted. Hidden ones are left out."""
    require(root.is_dir(), f"{root} is not a folder")
    files = in_order(
        path
        for path in root.rglob("*")
        if not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
    )
    if left_out := [x for x in files if x.suffix.lower() not in suffixes and _may_be_photo(x)]:
        others = f" and {len(left_out) - 1} more" if left_out[1:] else ""
        kinds = " ".join(sorted({path.suffix.lower() or "no suffix" for path in left_out}))
        warnings.warn(
            f"left out {left_out[0]}{others} ({kinds}); save such photos as .jpg or .png",
            TidlWarning,
            stacklevel=2,
        )
    return [path for path in files if path.suffix.lower() in suffixes]


def _may_be_photo(path: Path) -> bool:
    if kind := mimetypes.guess_type(f"a{path.suffix}")[0]:
        return kind.startswith("image/")
    if path.suffix.lower() in _OTHER_PHOTOS:
        return True
    return path.is_file() and bool(opencv().haveImageReader(os.fsencode(path)))
