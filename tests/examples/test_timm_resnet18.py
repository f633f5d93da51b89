"""Downloads timm's ResNet-18, 47 MB, into Hugging Face's cache on its first run."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image, ImageOps

from bench.resnet import IMAGENET_MEAN, IMAGENET_STD, INPUT
from examples.timm_resnet18 import CHECKPOINT, CLASS_NAMES
from tidl.vision.images import read_image

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def hub():
    try:
        hf_hub_download(CHECKPOINT, "model.safetensors")
        for repository in (CHECKPOINT, CLASS_NAMES):
            hf_hub_download(repository, "config.json")
    except LocalEntryNotFoundError:
        if os.environ.get("TIDL_REQUIRE_TEST_DATA") == "1":
            raise
        pytest.skip(f"Hugging Face cannot be reached, and {CHECKPOINT} is not in its cache")


def best_class_in_float(model, photo):
    with Image.open(photo) as image:
        square = ImageOps.fit(image, (236, 236)).crop((6, 6, 230, 230))
    pixels = (np.asarray(square) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    frame = pixels.transpose(2, 0, 1)[None].astype(np.float32)
    return onnxruntime.InferenceSession(model).run(None, {INPUT: frame})[0].argmax()


@pytest.mark.slow
def test_from_the_hub_to_a_labelled_photo(data, hub, tmp_path):
    photo = data / "ti/test/testvecs/input/objects/cat-pet-animal-domestic-104827.jpeg"
    done = subprocess.run(
        [sys.executable, "-m", "examples.timm_resnet18", data / "photos", photo, tmp_path],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    _, number, label = done.stdout.splitlines()[-5].split(maxsplit=2)
    assert int(number) == best_class_in_float(tmp_path / "resnet18.onnx", photo)
    assert label in ("tabby", "tiger cat", "Egyptian cat")
    sizes = [(tmp_path / f"resnet18.{suffix}").stat().st_size for suffix in ("tidl", "onnx")]
    assert sizes[0] < 0.3 * sizes[1]
    change = np.abs(read_image(tmp_path / f"{photo.stem}.annotated.jpg") - 1.0 * read_image(photo))
    assert change[-100:].mean() < 2 < change[:50, :50].mean()
