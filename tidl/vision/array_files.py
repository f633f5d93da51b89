"""Frames that need no decoding: NumPy's files, and raw bytes."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.tensor import Array, Tensor
from tidl.vision.datasets import read_dataset

Stored = tuple[int, Iterator[tuple[Array, ...]]]
"""How many frames a file has, and each one's arrays."""


def read_numpy(path: Path, network: Network) -> Stored:
    """One frame or a stack of frames: a .npy, or a .npz with an array named after each input."""
    arrays = _arrays(path, network.input_names)
    stacks = [_stack(path, *pair) for pair in zip(arrays, network.inputs, strict=True)]
    require(len(set(map(len, stacks))) == 1, f"{path}: its arrays differ in frame count")
    frames = zip(*stacks, strict=True)
    return len(stacks[0]), (tuple(np.array(x, order="C") for x in frame) for frame in frames)


def _arrays(path: Path, names: Sequence[str]) -> list[Array]:
    wanted = f"give a .npz with arrays named {', '.join(map(repr, names))}"
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(stored, np.ndarray):
            require(len(names) == 1, f"{path} is one array for several inputs; {wanted}")
            return [stored]
        with stored:
            require(set(names) <= set(stored), f"{path} holds {list(stored)}; {wanted}")
            return [np.asarray(stored[name]) for name in names]
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise TidlError(
            f"cannot read {path}: it is damaged, or not a NumPy file of numbers"
        ) from None


def _stack(path: Path, array: Array, tensor: Tensor) -> Array:
    shapes = [tensor.shape, *([tensor.shape[1:]] if tensor.shape[:1] == (1,) else [])]
    require(
        array.dtype == tensor.dtype
        and array.size > 0
        and (array.shape in shapes or array.shape[1:] in shapes),
        f"{path} holds {array.dtype} {array.shape}, but input {tensor.name!r} takes "
        f"{tensor.dtype} {tensor.shape}, or a stack of such frames",
    )
    return array.reshape(-1, *tensor.shape)


def labelled_images(path: Path, network: Network) -> Array | None:
    """The RGB images of a .npz as `tidl.evaluate` takes it, unless they fit as they are."""
    if path.suffix.lower() != ".npz":
        return None
    try:
        dataset = read_dataset(path)
    except TidlError:
        return None
    with suppress(TidlError):
        read_numpy(path, network)
        return None
    return np.asarray(dataset.samples) if dataset.holds_images else None


def read_raw(path: Path, network: Network, frame_bytes: int | None) -> Stored:
    """Frames end to end, each the stored bytes of every input in turn. Zeros fill up short ones."""
    *ends, whole = np.cumsum([tensor.nbytes for tensor in network.inputs]).tolist()
    step, size = frame_bytes or whole, path.stat().st_size
    require(step <= whole, f"--frame-bytes is {step:,}, but the network takes only {whole:,}")
    require(
        size > 0 and size % step == 0,
        f"{path} has {size:,} bytes, which is not a whole number of frames of {step:,}",
    )

    def frame(offset: int) -> tuple[Array, ...]:
        stored = np.fromfile(path, np.uint8, step, offset=offset)
        parts = zip(
            np.split(np.pad(stored, (0, whole - len(stored))), ends), network.inputs, strict=True
        )
        return tuple(part.copy().view(x.dtype).reshape(x.shape) for part, x in parts)

    return size // step, map(frame, range(0, size, step))
