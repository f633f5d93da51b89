"""Small trained models. `make accuracy` covers today's larger ones."""

from dataclasses import replace

import numpy as np
import pytest

import tidl
from bench.make_models import find_photos
from bench.quantizers import run_onnxruntime, with_onnxruntime
from tests.quantization.graphs import decibels, run, unchecked

pytestmark = pytest.mark.slow

RECIPES = {
    "ultraface_rfb320": tidl.Preprocessing(mean=(127,), scale=(1 / 128,)),
    "yunet_n_320": tidl.Preprocessing(channel_order="BGR"),
    "super_resolution": tidl.Preprocessing(channel_order="GRAY", scale=(1 / 255,)),
}


@pytest.mark.parametrize("model", RECIPES)
def test_outputs_are_as_clean_as_by_onnxruntimes_quantizer(data, model, tmp_path):
    path = data / "models" / f"{model}_float.onnx"
    network = replace(tidl.load(path), preprocessing=RECIPES[model])
    frames = [tidl.preprocess(photo, network) for photo in find_photos(data / "photos")]
    seen, unseen = frames[1::2], frames[::2]
    exact, theirs = (
        list(map(np.stack, zip(*run_onnxruntime(each, unseen), strict=True)))
        for each in (path, with_onnxruntime(path, seen, tmp_path / "peer.onnx"))
    )
    ours = run(unchecked(network, seen), unseen)
    assert sum(map(decibels, exact, ours)) >= sum(map(decibels, exact, theirs))


@pytest.mark.parametrize("portable", [False, True])
def test_resnet8_loses_at_most_one_point(data, portable):
    network = tidl.load(data / "models" / "resnet8_cifar10_float.tflite")
    training = np.load(data / "samples" / "cifar10_train_200.npz")["x"].astype(np.float32)
    test = np.load(data / "samples" / "cifar10_test_1000.npz")
    before, after = (
        (run(each, test["x"].astype(np.float32))[0].argmax(-1).ravel() == test["y"]).mean()
        for each in (network, tidl.quantize(network, training, portable=portable))
    )
    assert before > 0.74
    assert after >= before - 0.01
