"""The files that a run leaves: pictures, annotated video and raw outputs."""

from __future__ import annotations

import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from unicodedata import normalize

import numpy as np

from tidl.formats.files import atomic_write
from tidl.graph.errors import TidlError, TidlWarning, require
from tidl.graph.network import Network, unused_name
from tidl.graph.tensor import Array
from tidl.vision.drawing import annotated
from tidl.vision.images import write_image
from tidl.vision.preprocessing import image_input
from tidl.vision.results import Prediction
from tidl.vision.sources import FOLDER_SUFFIXES, OUTPUTS_MARK, PICTURE_MARK, Frame
from tidl.vision.ti_preprocessing import TI_RECIPES
from tidl.vision.video import write_video

_LEAST_LONGER_SIDE = 320


class RunFiles(ExitStack):
    """Takes frames in order. A video is finished when the next file starts, or on exit."""

    def __init__(
        self,
        network: Network,
        pictures: Path | None,
        raw_outputs: Path | None,
    ) -> None:
        super().__init__()
        self._network = network
        self._pictures, self._raw_outputs = pictures, raw_outputs
        self._stem, self._source = "", Path()
        self._stems: set[str] = set()
        self._first_files: defaultdict[str, list[Path]] = defaultdict(list)
        self._append_to_video: Callable[[Array], None] | None = None
        for folder in filter(None, (pictures, raw_outputs)):
            require(
                folder.is_dir() or folder.suffix.lower() not in FOLDER_SUFFIXES,
                f"{folder} looks like a file; name a folder, where files take their inputs' names",
            )
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise TidlError(f"cannot make the folder {folder}: {error.strerror}") from None

    def write(self, result: Prediction) -> None:
        frame, source = result._frame, Path(result.source or "")
        if frame.index in (None, 0) or source != self._source:
            self.close()
            self._append_to_video, self._source = None, source
            self._choose_stem(frame)
        outputs_path, path = self._paths(frame)
        if outputs_path is not None:
            self._write_outputs(outputs_path, result.outputs)
        if path is None:
            return
        image = self._image_in(frame.arrays[0]) if frame.image is None else frame.image
        if image is None:
            return
        picture = annotated(image, result, _LEAST_LONGER_SIDE)
        if frame.rate is None:
            write_image(path, picture)
            return
        if self._append_to_video is None:
            self._append_to_video = self.enter_context(write_video(path, frame.rate, picture))
        self._append_to_video(picture)

    def _choose_stem(self, frame: Frame) -> None:
        """Names that differ in case or in the form of an accent are one file on some systems."""
        while True:
            self._stem = unused_name(self._source.stem.replace(":", ""), self._stems)
            paths = [(x, normalize("NFD", str(x)).casefold()) for x in self._paths(frame) if x]
            alike = [(x, other) for x, key in paths for other in self._first_files[key]]
            if not any(x.exists() and other.exists() and x.samefile(other) for x, other in alike):
                break
        for path, key in paths:
            self._first_files[key].append(path)

    def _paths(self, frame: Frame) -> tuple[Path | None, Path | None]:
        """Of a frame's outputs, and of its picture or video."""
        name = self._stem if frame.index is None else f"{self._stem}.{frame.index:06}"
        suffix = ".jpg" if self._source.suffix.lower() in (".jpg", ".jpeg") else ".png"
        stem, suffix = (name, suffix) if frame.rate is None else (self._stem, ".mp4")
        return (
            self._raw_outputs and self._raw_outputs / f"{name}{OUTPUTS_MARK}.npz",
            self._pictures and self._pictures / f"{stem}{PICTURE_MARK}{suffix}",
        )

    def _write_outputs(self, path: Path, outputs: Sequence[Array]) -> None:
        # np.savez would take an output named "file" for its own argument.
        with atomic_write(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            for name, array in dict(zip(self._network.output_names, outputs, strict=True)).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)

    def _image_in(self, array: Array) -> Array | None:
        """The photo that the network's recipe would have turned into this input."""
        recipe = self._network.preprocessing
        if recipe is None or len(self._network.inputs) > 1:
            problem = "arrays are drawn only when the model or flags give their preprocessing"
            warnings.warn(problem, TidlWarning, stacklevel=2)
            return None
        target = image_input(self._network)
        values = array.reshape(array.shape[-3:])
        values = values.transpose(1, 2, 0) if target.channels_first else values
        if recipe.ti_type is None:
            order = recipe.channel_order
            pixels = target.tensor.dequantize(values) / np.array(recipe.scale) + recipe.mean
        else:
            ti = TI_RECIPES[recipe.ti_type]
            order = ti.channel_order
            pixels = values + np.array(ti.mean or (0,))[: target.channels]
        channels = [0, 0, 0] if target.channels < 3 else [2, 1, 0] if order == "RGB" else [0, 1, 2]
        image: Array = np.clip(np.rint(np.nan_to_num(pixels[..., channels])), 0, 255)
        return image.astype(np.uint8)
