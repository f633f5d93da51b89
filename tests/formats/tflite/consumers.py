"""Exported files in Arm's Vela and in tflite-micro. `make test-npu` runs this.

TIDL_NPU_VENV names the virtual environment that has those two.
"""

import os
import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tidl
from bench.zoo import ZOO, about, read_photo
from tests.formats.writing.exported import written
from tests.tflite_models import Reference

BIN = Path(os.environ.get("TIDL_NPU_VENV", "build/npu-venv")) / "bin"
SMALL = ("resnet8_cifar10_float", "resnet8_cifar10_int8", "vww_96_int8")


def photos(data, count):
    return sorted((data / "imagenet" / "calibration").glob("*.jpg"))[:count]


def small_model(name, data):
    network = tidl.load(data / "models" / f"{name}.tflite")
    recipe = tidl.Preprocessing(scale=1 / 255 if name.startswith("vww") else 1)
    network = replace(network, preprocessing=recipe)
    if name.endswith("float"):
        frames = (tidl.preprocess(photo, network) for photo in photos(data, 100))
        network = tidl.quantize(network, frames, portable=True, min_agreement=0)
    return network


@pytest.mark.parametrize("name", [*SMALL, "mobilenetv3_small", "mobilenetv4", "efficientnet_b0"])
def test_vela_leaves_nothing_to_the_cpu(name, data, tmp_path):
    if name in SMALL:
        network = small_model(name, data)
    else:
        path = ZOO / f"{name}.onnx"
        frames = (read_photo(photo, **about(path)["recipe"]) for photo in photos(data, 16))
        network = tidl.quantize(tidl.load(path), frames, portable=True, min_agreement=0)
    path = written(network, tmp_path, "tflite")
    options = ["--accelerator-config", "ethos-u55-128", "--output-dir", tmp_path]
    # It succeeds even where it takes nothing.
    report = subprocess.check_output([BIN / "vela", path, *options], text=True)
    counts = dict(re.findall(r"^([CN]PU) operators = (\d+)", report, re.MULTILINE))
    assert int(counts["CPU"]) == 0 < int(counts["NPU"]), report


@pytest.mark.parametrize("name", SMALL)
def test_tflite_micro_gives_the_bytes_of_litert_and_tidl(name, data, tmp_path):
    path = written(small_model(name, data), tmp_path, "tflite")
    network, reference = tidl.load(path), Reference(path.read_bytes())
    frames = [tidl.preprocess(photo, network) for photo in photos(data, 100)]
    given, taken = tmp_path / "frames.npy", tmp_path / "outputs.npy"
    np.save(given, frames)
    script = Path(__file__).with_name("micro.py")
    subprocess.run([BIN / "python", "-I", script, path, given, taken], check=True)
    with tidl.Session(network) as session:
        ours = [session.run(frame)[0] for frame in frames]
    assert len({output.tobytes() for output in ours}) > 10
    np.testing.assert_array_equal(ours, [reference.run([frame])[0] for frame in frames])
    np.testing.assert_array_equal(np.load(taken), ours)
