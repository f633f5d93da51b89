"""What a command line names as input, and the frames in it."""

from __future__ import annotations

import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidl.cli.recipe_flags import RecipeFlags
from tidl.cli.video import VIDEO_SUFFIXES, read_video, stated_frames
from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.tensor import Array, Tensor
from tidl.vision.datasets import bgr_from_rgb, read_dataset
from tidl.vision.images import IMAGE_SUFFIXES, find_files, opencv, read_image
from tidl.vision.preprocessing import preprocess

ARRAY_SUFFIXES = (".npy", ".npz")
RAW_SUFFIXES = (".y", ".raw", ".bin")
# In a folder, a .bin is more often a model than a frame.
FOLDER_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, *ARRAY_SUFFIXES, ".y", ".raw")
# An earlier run may have written these into a folder of inputs.
PICTURE_MARK, OUTPUTS_MARK = ".annotated", ".outputs"
_CAMERA = re.compile(r"(?:camera:|/dev/video)(\d{1,3})", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Frame:
    source: Source
    index: int | None
    """Its place in the source, or None where it is the only frame."""
    arrays: tuple[Array, ...]
    """One per input of the network."""
    image: Array | None = None
    rate: float | None = None
    """Frames per second, in a video."""

    @property
    def name(self) -> str:
        return str(self.source.path) + ("" if self.index is None else f" [{self.index}]")

    @property
    def feed(self) -> Array | tuple[Array, ...]:
        """As `Session` and `quantize` take it."""
        return self.arrays[0] if len(self.arrays) == 1 else self.arrays


@dataclass(frozen=True, eq=False)
class Source:
    path: Path

    def has_images(self, network: Network) -> bool:
        return False

    def count(self, network: Network) -> int | None:
        """How many frames to expect, where that is known."""
        return 1

    def frames(self, network: Network) -> Iterator[Frame]:
        raise NotImplementedError


class Photo(Source):
    def has_images(self, network: Network) -> bool:
        return True

    def frames(self, network: Network) -> Iterator[Frame]:
        image = read_image(self.path)
        yield Frame(self, None, (preprocess(image, network),), image)


@dataclass(frozen=True, eq=False)
class Video(Source):
    camera: int | None = None

    def has_images(self, network: Network) -> bool:
        return True

    def count(self, network: Network) -> int | None:
        return stated_frames(self.path) if self.camera is None else None

    def frames(self, network: Network) -> Iterator[Frame]:
        images = read_video(self.path if self.camera is None else self.camera)
        for index, (image, rate) in enumerate(images):
            yield Frame(self, index, (preprocess(image, network),), image, rate)


class ArrayFile(Source):
    """One frame or a stack of frames: a .npy, or a .npz with an array named after each input."""

    def count(self, network: Network) -> int:
        return len(self._stacks(network)[0])

    def frames(self, network: Network) -> Iterator[Frame]:
        stacks = self._stacks(network)
        for index, arrays in enumerate(zip(*stacks, strict=True)):
            copies = tuple(np.array(array, order="C") for array in arrays)
            yield Frame(self, index if len(stacks[0]) > 1 else None, copies)

    def _stacks(self, network: Network) -> list[Array]:
        stacks = list(map(self._stack, self._arrays(network.input_names), network.inputs))
        require(len(set(map(len, stacks))) == 1, f"{self.path}: its arrays differ in frame count")
        return stacks

    def _arrays(self, names: Sequence[str]) -> list[Array]:
        wanted = f"give a .npz with arrays named {', '.join(map(repr, names))}"
        try:
            stored = np.load(self.path, mmap_mode="r", allow_pickle=False)
            if isinstance(stored, np.ndarray):
                require(len(names) == 1, f"{self.path} is one array for several inputs; {wanted}")
                return [stored]
            with stored:
                require(set(names) <= set(stored), f"{self.path} holds {list(stored)}; {wanted}")
                return [np.asarray(stored[name]) for name in names]
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
            raise TidlError(
                f"cannot read {self.path}: it is damaged, or not a NumPy file of numbers"
            ) from None

    def _stack(self, array: Array, tensor: Tensor) -> Array:
        shapes = [tensor.shape, *([tensor.shape[1:]] if tensor.shape[:1] == (1,) else [])]
        require(
            array.dtype == tensor.dtype
            and array.size > 0
            and (array.shape in shapes or array.shape[1:] in shapes),
            f"{self.path} holds {array.dtype} {array.shape}, but input {tensor.name!r} takes "
            f"{tensor.dtype} {tensor.shape}, or a stack of such frames",
        )
        return array.reshape(-1, *tensor.shape)


class Archive(ArrayFile):
    """A .npz: the network's inputs, or else labelled images as `tidl eval` takes them."""

    def has_images(self, network: Network) -> bool:
        return self._images(network) is not None

    def count(self, network: Network) -> int:
        images = self._images(network)
        return super().count(network) if images is None else len(images)

    def frames(self, network: Network) -> Iterator[Frame]:
        images = self._images(network)
        if images is None:
            yield from super().frames(network)
            return
        for index, image in enumerate(map(bgr_from_rgb, images)):
            yield Frame(self, index, (preprocess(image, network),), image)

    def _images(self, network: Network) -> Array | None:
        try:
            dataset = read_dataset(self.path)
        except TidlError:
            return None
        with suppress(TidlError):
            self._stacks(network)
            return None
        return np.asarray(dataset.samples) if dataset.holds_images else None


@dataclass(frozen=True, eq=False)
class RawFile(Source):
    """Frames end to end, each the stored bytes of every input in turn."""

    frame_bytes: int | None = None
    """Frames that are shorter than the inputs are filled up with zeros."""

    def count(self, network: Network) -> int:
        step, size = self._step(network), self.path.stat().st_size
        require(
            size > 0 and size % step == 0,
            f"{self.path} has {size:,} bytes, which is not a whole number of frames of {step:,}",
        )
        return size // step

    def frames(self, network: Network) -> Iterator[Frame]:
        count, step = self.count(network), self._step(network)
        ends = np.cumsum([tensor.nbytes for tensor in network.inputs])
        with self.path.open("rb") as file:
            for index in range(count):
                stored = np.zeros(ends[-1], np.uint8)
                file.readinto(stored.data[:step])
                arrays = tuple(
                    part.copy().view(tensor.dtype).reshape(tensor.shape)
                    for part, tensor in zip(
                        np.split(stored, ends[:-1]), network.inputs, strict=True
                    )
                )
                yield Frame(self, index if count > 1 else None, arrays)

    def _step(self, network: Network) -> int:
        whole = sum(tensor.nbytes for tensor in network.inputs)
        step = self.frame_bytes or whole
        require(step <= whole, f"--frame-bytes is {step:,}, but the network takes only {whole:,}")
        return step


def find_sources(inputs: Iterable[str | Path], frame_bytes: int | None = None) -> list[Source]:
    sources: list[Source] = []
    for path in map(Path, inputs):
        if camera := _CAMERA.fullmatch(str(path)):
            sources.append(Video(path, int(camera[1])))
        elif path.is_dir():
            found = find_files(path, FOLDER_SUFFIXES)
            files = [file for file in found if not file.stem.endswith((PICTURE_MARK, OUTPUTS_MARK))]
            require(bool(files), f"{path} holds no input files ({' '.join(FOLDER_SUFFIXES)})")
            sources.extend(_source(file, frame_bytes) for file in files)
        else:
            require(path.is_file(), f"there is no file or folder {path}; a camera is camera:0")
            sources.append(_source(path, frame_bytes))
    return sources


def _source(path: Path, frame_bytes: int | None) -> Source:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return Photo(path)
    if suffix in VIDEO_SUFFIXES:
        return Video(path)
    if suffix in ARRAY_SUFFIXES:
        return Archive(path) if suffix == ".npz" else ArrayFile(path)
    require(
        suffix in RAW_SUFFIXES,
        f"the suffix of {path} does not say what it holds; use {' '.join(FOLDER_SUFFIXES)} or .bin",
    )
    return RawFile(path, frame_bytes)


def ready_for(sources: Sequence[Source], network: Network, flags: RecipeFlags) -> Network:
    """The network with a recipe, if flags give one or the sources need one."""
    if any(source.has_images(network) for source in sources):
        opencv()  # If it is missing, say so once and not for each file.
    elif not flags.given:
        return network
    return flags.apply(network)


def count_frames(
    sources: Iterable[Source], network: Network, limit: int | None = None
) -> int | None:
    """How many frames to expect, where that is known."""
    total = 0
    for source in sources:
        try:
            count = source.count(network)
        except (TidlError, OSError):
            continue  # It is reported when its turn comes.
        if count is None:
            return limit
        total += count
    return min(total, limit or total)


def _warn_and_skip(error: Exception) -> None:
    warnings.warn(f"skipped: {error}", TidlWarning, stacklevel=2)


def read_frames(
    sources: Iterable[Source],
    network: Network,
    unreadable: Callable[[Exception], None] = _warn_and_skip,
) -> Generator[Frame, None, None]:
    """Every source's frames in turn. One that cannot be read does not stop the others."""
    for source in sources:
        try:
            yield from source.frames(network)
        except (TidlError, OSError) as error:
            unreadable(error)
