"""Third-party models on real inputs, layer by layer against LiteRT's reference kernels."""

import cv2
import numpy as np
import pytest

import tidl
from tests.backends.layers import assert_like_reference
from tests.tflite_models import Reference, for_litert
from tidl.graph.evaluate import walk

MODELS = [
    "ad01_autoencoder_int8",
    "blazeface_float",
    "deeplabv3_mnv2_dm05_uint8",
    "kws_dscnn_int8",
    "mobilenet_v2_224_int8",
    "mobilenet_v2_224_uint8",
    "movenet_lightning_int8",
    "person_detect_int8",
    "resnet8_cifar10_float",
    "resnet8_cifar10_int8",
    "vww_96_int8",
    pytest.param("yolo11n_int8", marks=pytest.mark.slow),
]


def frame_for(tensor, photo):
    """The sound models have no samples here, so they get a grey photo for a spectrogram."""
    height, width, channels = tensor.shape[1:] if len(tensor.shape) == 4 else (5, 128, 1)
    pixels = cv2.resize(cv2.imread(str(photo)), (width, height))
    pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if channels == 3 else cv2.COLOR_BGR2GRAY)
    offset = 128 if tensor.dtype == np.int8 else 0
    return (pixels.astype(np.int32) - offset).astype(tensor.dtype).reshape(tensor.shape)


def assert_agrees(ours, theirs, name):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
    if ours.dtype.kind == "f":
        assert np.abs(ours - theirs).max() <= 1e-5 * max(np.abs(theirs).max(), 1e-30), name
    else:
        np.testing.assert_array_equal(ours, theirs, name)


@pytest.mark.parametrize("name", MODELS)
def test_every_layer_gives_the_reference_bytes(data, name, monkeypatch):
    path = data / "models" / f"{name}.tflite"
    network, reference = tidl.load(path), Reference(for_litert(path))
    frame = frame_for(network.inputs[0], data / "photos" / "jockey.jpg")
    reference.run([frame])

    ours = {}
    for tensor, value in walk(network, [frame]):
        if tensor in reference.numbers:
            assert_agrees(value, reference.tensor(tensor), tensor)
            ours[tensor] = value
    assert len(ours) > 0.7 * len(network.layers)

    for instruction_set in tidl.instruction_sets():
        monkeypatch.setenv("TIDL_INSTRUCTION_SET", instruction_set)
        with tidl.Session(network, threads=1) as session:
            for tensor, value in zip(network.output_names, session.run(frame), strict=True):
                assert_like_reference(value, ours[tensor])
            placed = {entry.layer: entry.backend for entry in session.placement}
        for layer in network.layers:
            if layer.kind in ("convolution", "dense") and layer.op.requantization is not None:
                assert placed[layer.name] == "CpuAcc"
