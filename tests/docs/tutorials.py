"""The tutorials on trained models and real photos, with torch and Vela: `make test-tutorials`.

TIDL_ZOO_PYTHON names a Python with torch and timm, and TIDL_NPU_VENV an environment with Vela.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import onnx
import pytest
from onnxruntime import InferenceSession

import tidl
from bench.resnet import timm_resnet
from tests.docs.following import ROOT
from tests.docs.test_pages import follow

ZOO_PYTHON = Path(os.environ.get("TIDL_ZOO_PYTHON", "build/zoo-venv/bin/python")).absolute()
NPU_BIN = Path(os.environ.get("TIDL_NPU_VENV", "build/npu-venv"), "bin").absolute()
CAT = "ti/test/testvecs/input/objects/cat-pet-animal-domestic-104827.jpeg"
IMAGENET_CATS = range(281, 286)


@pytest.fixture(scope="module")
def folder(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(data / "imagenet/calibration", folder / "photos")
    shutil.copytree(data / "imagenet/validation", folder / "unseen")
    shutil.copy(data / CAT, folder / "photo.jpg")
    return folder


def followed(name, folder, python=sys.executable):
    printed = follow(ROOT / "docs/tutorials" / name, folder, "--with-tools", python=python)
    print(printed)
    return printed


@pytest.fixture(scope="module")
def first_tutorial(folder):
    """What it prints. Later ones use the model that it exports."""
    return followed("pytorch.md", folder, ZOO_PYTHON)


def agreement(printed):
    return float(re.search(r"^agreement\W+([\d.]+)%", printed, re.MULTILINE | re.IGNORECASE)[1])


def test_pytorch(first_tutorial):
    assert re.search(r"^int8 sees: .*\bcat\b", first_tutorial, re.MULTILINE)
    assert agreement(first_tutorial) >= 93


def test_raspberry_pi(data, tmp_path):
    shutil.copytree(data / "imagenet/calibration", tmp_path / "photos")
    shutil.copy(data / "photos/jockey.jpg", tmp_path / "photo.jpg")
    shutil.copy(data / "models/yolov8n_float.onnx", tmp_path / "yolov8n.onnx")
    printed = followed("raspberry-pi.md", tmp_path)
    assert len(set(re.findall(r"^frame (\d+): horse", printed, re.MULTILINE))) == 20


def test_onnxruntime(first_tutorial, folder):
    printed = followed("onnxruntime.md", folder)
    frame = tidl.preprocess(folder / "photo.jpg", tidl.load(folder / "int8.tidl"))
    (scores,) = InferenceSession(folder / "model.onnx").run(None, {"image": frame})
    assert f"\nclass {scores.argmax()}\n" in printed


def test_npu(first_tutorial, folder, monkeypatch):
    monkeypatch.setenv("PATH", str(NPU_BIN), prepend=os.pathsep)
    printed = followed("npu.md", folder)
    assert int(re.search(r"^class (\d+)", printed, re.MULTILINE)[1]) in IMAGENET_CATS
    assert agreement(printed) >= 85
    assert "CPU operators = 0 " in printed and (folder / "compiled/int8_vela.tflite").exists()


def test_ti_board(data, tmp_path):
    folder = shutil.copytree(data / "ti/test", tmp_path / "test")
    shutil.copytree(data / "photos", folder / "photos")
    shutil.copy(data / CAT, folder / "photo.jpg")
    shutil.copy(folder / "testvecs/config/infer/tidl_config_j11_v2.txt", folder / "config.txt")
    onnx.save(timm_resnet("timm/resnet18.a1_in1k"), folder / "model.onnx")
    printed = followed("ti-board.md", folder)
    assert "\nclass 281\n" in printed and list(folder.glob("here_*.info"))
    assert int(printed.splitlines()[-5].split()[1]) in IMAGENET_CATS
