"""Photos, folders, videos, cameras and files of arrays, as one run of a network's frames."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.tensor import Array
from tidl.vision.array_files import Stored, labelled_images, read_numpy, read_raw
from tidl.vision.datasets import bgr_from_rgb
from tidl.vision.images import IMAGE_SUFFIXES, as_bgr, find_files, opencv, read_image
from tidl.vision.preprocessing import prepared
from tidl.vision.recipes import with_recipe
from tidl.vision.video import (
    VIDEO_SUFFIXES,
    Place,
    is_live,
    is_video,
    place_of,
    read_video,
    shown,
    stated_frames,
)

ARRAY_SUFFIXES = (".npy", ".npz")
# A file that is named may also be a .bin. In a folder, that is more often a model than a frame.
FOLDER_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, *ARRAY_SUFFIXES, ".y", ".raw")
# An earlier run may have written these into a folder of inputs.
PICTURE_MARK, OUTPUTS_MARK = ".annotated", ".outputs"


@dataclass(frozen=True, eq=False)
class Frame:
    path: Place | None
    index: int | None
    """Its place in the file, or None where it is the only frame."""
    arrays: tuple[Array, ...] = ()
    """One per input of the network, where there is no image."""
    image: Array | None = None
    rate: float | None = None
    """Frames per second, in a video."""
    dropped: int = 0
    """How many before it were passed over."""


def _warn_and_skip(error: Exception) -> None:
    warnings.warn(f"skipped: {error}", TidlWarning, stacklevel=2)


class Sources:
    """The first `limit` frames in the named places. `choices` are `with_recipe`'s."""

    def __init__(
        self,
        names: Iterable[str | Path],
        network: Network,
        choices: Mapping[str, Any],
        limit: int | None = None,
        frame_bytes: int | None = None,
    ) -> None:
        self._paths = [path for name in names for path in _files_at(place_of(name))]
        self._limit, self._frame_bytes = limit, frame_bytes
        has_images = any(
            is_video(path) or _is_photo(path) or labelled_images(Path(path), network) is not None
            for path in self._paths
        )
        if has_images:
            opencv()  # If it is missing, say so once and not for each file.
        self.network = with_recipe(network, **choices) if choices or has_images else network
        """With a recipe, if one is chosen or needed."""

    def count(self) -> int | None:
        """How many frames to expect, where that is known."""
        total = 0
        for path in self._paths:
            try:
                count = self._count(path)
            except (TidlError, OSError):
                continue  # It is reported when its turn comes.
            if count is None:
                return self._limit
            total += count
        return min(total, self._limit or total)

    def frames(
        self,
        unreadable: Callable[[Exception], None] | None = _warn_and_skip,
        until: Callable[[], bool] = lambda: False,
    ) -> Generator[Frame]:
        """A file that cannot be read does not stop the others, unless `unreadable` is None."""

        def every() -> Iterator[Frame]:
            for path in self._paths:
                try:
                    yield from self._frames(path)
                except (TidlError, OSError) as error:
                    if unreadable is None:
                        raise
                    unreadable(error)

        yield from takewhile(lambda _: not until(), islice(every(), self._limit))

    def inputs(self) -> Iterator[tuple[Array, ...]]:
        """Each frame as the network takes it."""
        for frame in self.frames():
            yield frame.arrays if frame.image is None else (prepared(frame.image, self.network),)

    def for_calibration(self) -> Iterator[tuple[Array, ...]]:
        arrays = None
        for arrays in self.inputs():
            yield arrays
        require(arrays is not None, "none of the calibration files can be read")

    def _count(self, place: Place) -> int | None:
        if is_video(place):
            return stated_frames(place)
        if _is_photo(path := Path(place)):
            return 1
        images = labelled_images(path, self.network)
        return self._stored(path)[0] if images is None else len(images)

    def _frames(self, place: Place) -> Iterator[Frame]:
        if is_video(place):
            for index, (image, rate) in enumerate(read_video(place)):
                yield Frame(shown(place), index, image=image, rate=rate)
        elif _is_photo(path := Path(place)):
            yield Frame(path, None, image=read_image(path))
        elif (images := labelled_images(path, self.network)) is not None:
            for index, image in enumerate(images):
                yield Frame(path, index, image=as_bgr(bgr_from_rgb(image)))
        else:
            count, frames = self._stored(path)
            for index, arrays in enumerate(frames):
                yield Frame(path, index if count > 1 else None, arrays)

    def _stored(self, path: Path) -> Stored:
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return read_numpy(path, self.network)
        return read_raw(path, self.network, self._frame_bytes)


def _is_photo(path: Place) -> bool:
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


def _files_at(path: Place) -> Sequence[Place]:
    suffixes = " ".join(FOLDER_SUFFIXES)
    if isinstance(path, str) or is_live(path):
        return [path]
    if path.is_dir():
        found = find_files(path, FOLDER_SUFFIXES)
        files = [file for file in found if not file.stem.endswith((PICTURE_MARK, OUTPUTS_MARK))]
        require(bool(files), f"{path} holds no input files ({suffixes})")
        return files
    require(path.is_file(), f"there is no file or folder {path}; a camera is camera:0")
    require(
        path.suffix.lower() in (*FOLDER_SUFFIXES, ".bin"),
        f"the suffix of {path} does not say what it holds; use {suffixes} or .bin",
    )
    return [path]
