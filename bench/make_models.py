"""Builds ResNet-18 and ResNet-50 as float ONNX graphs, and by onnxruntime's quantizer as QDQ ones.

Usage: python -m bench.make_models OUT_FOLDER PHOTO_FOLDER
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from PIL import Image, ImageOps

from bench.resnet import CHECKPOINTS, IMAGENET_MEAN, IMAGENET_STD, INPUT, Array, timm_resnet


def find_photos(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.suffix.lower() in {".jpg", ".png"})


def load_photo(path: Path, size: int = 224) -> Array:
    """A photo centre-cropped and normalized, with shape (1, 3, size, size)."""
    with Image.open(path) as image:
        square = ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BICUBIC)
    pixels = (np.asarray(square) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


class PhotoReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, photos: Sequence[Path]) -> None:
        self._feeds = ({INPUT: load_photo(photo)} for photo in photos)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def make_resnet(name: str, folder: Path, photos: Sequence[Path]) -> Path:
    """Write NAME.onnx and NAME.int8.onnx unless they exist, and give the second."""
    paths = folder / f"{name}.onnx", folder / f"{name}.int8.onnx"
    if not all(path.exists() for path in paths):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            real, quantized = (Path(scratch, path.name) for path in paths)
            onnx.save(timm_resnet(CHECKPOINTS[name]), real)
            quantization.quantize_static(
                real,
                quantized,
                PhotoReader(photos),
                quant_format=quantization.QuantFormat.QDQ,
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
            real.replace(paths[0])
            quantized.replace(paths[1])
    return paths[1]


def main() -> None:
    parser = argparse.ArgumentParser(description="Build float and int8 ResNets.")
    parser.add_argument("out", type=Path, help="folder for the models")
    parser.add_argument("photos", type=Path, help="folder of calibration photos")
    arguments = parser.parse_args()
    photos = find_photos(arguments.photos)
    if not photos:
        parser.error(f"{arguments.photos} has no JPEG or PNG photos to calibrate with")
    for name in CHECKPOINTS:
        print(make_resnet(name, arguments.out, photos))


if __name__ == "__main__":
    main()
