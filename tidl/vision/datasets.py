"""Samples to evaluate on: a folder per class, arrays, or photos without labels."""

from __future__ import annotations

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network
from tidl.graph.tensor import UINT8, Array
from tidl.vision.images import IMAGE_SUFFIXES, find_files, in_order
from tidl.vision.spelling import setting

Samples = Sequence[Path] | Array
_ARRAY_NAMES = (("x", "y"), ("images", "labels"), ("x_test", "y_test"))
IMAGENET_CLASSES = 1000


@dataclass(frozen=True, eq=False)
class Dataset:
    samples: Samples
    labels: Array
    """Each sample's class, in the data's own numbering."""
    class_names: tuple[str, ...] = ()

    @property
    def files(self) -> tuple[Path, ...]:
        return () if isinstance(self.samples, np.ndarray) else tuple(self.samples)

    @property
    def holds_images(self) -> bool:
        """Files, or uint8 arrays that are (height, width) or (height, width, 1 or 3)."""
        if not isinstance(self.samples, np.ndarray):
            return True
        shape = self.samples.shape[1:]
        return self.samples.dtype == UINT8 and len(shape) >= 2 and shape[2:] in ((), (1,), (3,))


def needs_preprocessing(network: Network, dataset: Dataset) -> bool:
    """Whether the samples are images that the network cannot take as they are."""
    samples, source = dataset.samples, network.inputs[0]
    return dataset.holds_images and not (
        isinstance(samples, np.ndarray)
        and samples.dtype == source.dtype
        and source.shape in (samples.shape[1:], (1, *samples.shape[1:]))
    )


def bgr_from_rgb(image: Array) -> Array:
    """Arrays of images are RGB or grey by custom, where OpenCV's are BGR."""
    planes = np.atleast_3d(image)[..., ::-1]
    return np.ascontiguousarray(np.broadcast_to(planes, (*planes.shape[:2], 3)))


def read_dataset(path: str | os.PathLike[str]) -> Dataset:
    require(
        Path(path).exists(), f"{path} does not exist; give a folder of class folders or an .npz"
    )
    return _read_folders(Path(path)) if Path(path).is_dir() else _read_archive(Path(path))


def unlabelled(data: Any) -> Dataset:
    """The samples of a folder, an .npz or an array, each in class 0."""
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, str | os.PathLike):
        samples = np.atleast_1d(data[0] if isinstance(data, tuple) else data)
        return from_arrays(samples, np.zeros(len(samples), int))
    require(Path(data).exists(), f"{data} does not exist; give a folder of photos or an .npz")
    if not Path(data).is_dir():
        return _read_archive(Path(data), needs_labels=False)
    photos = find_files(Path(data).absolute())
    require(bool(photos), f"{data} has no photos, such as .jpg or .png files")
    return Dataset(photos, np.zeros(len(photos), int))


def _read_folders(root: Path) -> Dataset:
    visible = [path for path in root.absolute().iterdir() if not path.name.startswith(".")]
    folders = in_order(path for path in visible if path.is_dir() and path.name != "__MACOSX")
    images = [find_files(folder) for folder in folders]
    require(
        any(images),
        f"{root} has no images in class folders, such as {root / 'cat' / '1.jpg'}; "
        f"without labels, give a float model to agree with as {setting('reference')}",
    )
    if loose := [x for x in visible if x.suffix.lower() in IMAGE_SUFFIXES and x.is_file()]:
        problem = (
            f"left out {len(loose):,} photos that are in no class folder, such as {min(loose)}"
        )
        warnings.warn(problem, TidlWarning, stacklevel=2)
    labels = np.repeat(np.arange(len(folders)), [len(paths) for paths in images])
    names = tuple(folder.name for folder in folders)
    return Dataset([path for paths in images for path in paths], labels, names)


def _read_archive(path: Path, needs_labels: bool = True) -> Dataset:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            keys = {key.lower(): key for key in archive.files}
            alone = [keys[x] for x, _ in _ARRAY_NAMES if x in keys] or archive.files
            if not needs_labels and len(alone) == 1:
                return unlabelled(archive[alone[0]])
            pair = next((names for names in _ARRAY_NAMES if keys.keys() >= set(names)), None)
            if pair is None:
                raise TidlError(f"it holds {archive.files}; name the samples x and their classes y")
            names = np.ravel(archive[keys["classes"]]).astype(str) if "classes" in keys else ()
            return from_arrays(
                archive[keys[pair[0]]], archive[keys[pair[1]]], tuple(map(str, names))
            )
    # A damaged archive raises whatever zipfile, zlib or NumPy's header parser does.
    except Exception as error:
        raise TidlError(f"cannot read {path} as labelled data in an .npz: {error}") from error


def from_arrays(samples: ArrayLike, labels: ArrayLike, names: tuple[str, ...] = ()) -> Dataset:
    x, y = np.asarray(samples), np.asarray(labels)
    require(x.ndim > 0 and len(x) > 0, "there are no samples")
    require(
        y.shape in ((len(x),), (len(x), 1)) and y.dtype.kind in "iu" and y.min() >= 0,
        f"{len(x)} samples need {len(x)} class numbers, as integers from 0, "
        f"but the labels are {y.dtype} {y.shape}",
    )
    require(
        not names or y.max() < len(names),
        f"the labels reach class {y.max()}, but only {len(names)} classes are named",
    )
    return Dataset(x, y.reshape(-1).astype(np.int64), names)


def true_classes(
    dataset: Dataset, model_labels: Sequence[str], count: int, shift: int | None
) -> tuple[Array, bool]:
    """Each sample's class as an index into the model's `count` scores, and whether names or
    `shift` settle that."""
    names = dataset.class_names
    named = by_label(names, model_labels)
    numbers: Sequence[int]
    if names and len(named) == len(names):
        numbers = [named[name] for name in names]
    elif isinstance(dataset.samples, np.ndarray):
        numbers = range(len(names))
    elif all(name.isdecimal() and len(name) < 10 for name in names):
        numbers = [int(name) for name in names]
    elif len(names) + max(shift or 0, 0) == count or (len(names), count) == (
        IMAGENET_CLASSES,
        IMAGENET_CLASSES + 1,
    ):
        # TensorFlow's ImageNet models put a background class first.
        numbers = range(count - len(names), count) if shift is None else range(len(names))
    else:
        raise TidlError(
            f"cannot tell which of the model's {count} classes the folder "
            f"{next(name for name in names if name not in named)!r} is; name each folder by its "
            f"class number or by one of the model's labels, or give all {count} folders"
        )
    for name, number in zip(names, numbers, strict=True):
        if shift is None and named.get(name, number) != number:
            raise TidlError(
                f"{name!r} is class {number} in the data's order but {named[name]} in the model's "
                f"labels, and {next(x for x in names if x not in named)!r} is not exactly one of "
                "those labels; give the classes the model's names"
            )
    classes = (np.array(numbers)[dataset.labels] if names else dataset.labels) + (shift or 0)
    for number in (classes.max(), classes.min()):
        require(
            0 <= number < count,
            f"the data has class {number}, but the model scores classes 0 to {count - 1}; "
            f"if the data counts from 1, give {setting('class_shift', -1)}",
        )
    return classes, bool(named) or shift is not None


def by_label(names: Sequence[str], model_labels: Sequence[str]) -> dict[str, int]:
    """The names that are exactly one class's label, or one of its comma-separated synonyms."""
    classes = defaultdict(set)
    for number, label in enumerate(model_labels):
        for synonym in (label, *label.split(",")):
            classes[_plain(synonym)].add(number)
    return {name: min(found) for name in names if len(found := classes[_plain(name)]) == 1}


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
