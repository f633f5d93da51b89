"""Third-party models on real photos."""

import numpy as np
import pytest
from PIL import Image

import tidl
from tests.onnx_models import assert_close, assert_layers_agree, float_tensors_inside, oracle, run
from tidl.backends.plan.shuffles import untangle_shuffles

IMAGENET = (np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255)


def photo(data, name, mode, size, mean, deviation):
    with Image.open(data / "photos" / name) as image:
        pixels = np.atleast_3d(image.convert(mode).resize(size))
    return np.ascontiguousarray(((pixels - mean) / deviation).transpose(2, 0, 1)[None], np.float32)


@pytest.mark.parametrize(
    ("name", "recipe"),
    [
        ("mnist_float", ("L", (28, 28), 0.0, 255)),
        ("super_resolution_float", ("L", (224, 224), 0.0, 255)),
        ("ultraface_rfb320_float", ("RGB", (320, 240), 127.0, 128)),
        ("yunet_n_320_float", ("RGB", (320, 320), 0.0, 1)),
    ],
)
@pytest.mark.filterwarnings("ignore::tidl.TidlWarning")
def test_float_models_match_onnxruntime(data, name, recipe):
    path, frame = data / "models" / f"{name}.onnx", photo(data, "group_signing.jpg", *recipe)
    assert_close(run(path, frame), oracle(path, frame).values())


def test_shufflenet_matches_onnxruntime_layer_by_layer(data):
    path = data / "models" / "shufflenet_v2_qoperator.onnx"
    compared = assert_layers_agree(path, photo(data, "cat.png", "RGB", (224, 224), *IMAGENET))
    weighted = {x.name for x in tidl.load(path).layers if x.kind in ("convolution", "dense")}
    assert len(weighted) == 57
    assert weighted <= set(compared)


def test_shufflenet_runs_on_bytes_alone(data, instruction_set):
    path = data / "models" / "shufflenet_v2_qoperator.onnx"
    network, frame = tidl.load(path), photo(data, "jockey.jpg", "RGB", (224, 224), *IMAGENET)
    planned = untangle_shuffles(network)
    assert float_tensors_inside(planned) == []
    assert not {"gather", "transpose"} & {layer.kind for layer in planned.layers}
    with tidl.Session(network, devices=1, threads=1, backends=["CpuAcc"]) as session:
        assert session.run(frame)[0].argmax() == oracle(path, frame)["output"].argmax()
