"""What only the TFLite writer promises: integer edges, NHWC, and operators that an NPU has."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import tidl
from tests import tflite_models, ti_networks
from tests.formats.onnx import architectures, open_graphs
from tests.formats.onnx.test_architectures import build
from tests.formats.writing.exported import in_litert, likeness, written
from tests.quantization.graphs import Graph, noise, unchecked
from tests.sample_files import photo
from tidl.formats.tflite.schema import parse_model
from tidl.graph.evaluate import evaluate

ON_AN_NPU = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "MUL", "LOGISTIC", "HARD_SWISH", "MEAN", "PAD"),
    *("MAX_POOL_2D", "RESHAPE", "SOFTMAX", "QUANTIZE"),
}


def kinds(path):
    return [operator.kind for operator in parse_model(path.read_bytes()).operators]


@pytest.mark.parametrize("name", ["resnet", "mobilenet_v3", "efficientnet"])
def test_a_classifier_is_int8_and_nhwc_throughout(name, tmp_path):
    path, frames = build(getattr(architectures, name), tmp_path)
    network = unchecked(tidl.load(path), frames, portable=True)
    with warnings.catch_warnings(action="error"):
        tidl.export(network, path := tmp_path / "int8.tflite")
    back, (batch, channels, *size) = tidl.load(path), frames[0].shape
    assert {tensor.dtype.name for tensor in back.tensors.values()} == {"int8"}
    assert (back.input_names, back.output_names) == (network.input_names, network.output_names)
    assert back.inputs[0].shape == (batch, *size, channels)
    assert set(kinds(path)) <= ON_AN_NPU


def test_a_flatten_permutes_the_weights_and_a_softmax_has_the_fixed_grid(tmp_path):
    graph = Graph()
    scores = graph.dense(graph.reshape(graph.conv(graph.image(), 4), 1, 256))
    reference = graph.build(graph.add("softmax", tidl.graph.ops.Softmax((1,)), [scores]))
    network = unchecked(reference, noise(reference, 4), portable=True)
    assert likeness(network, list(noise(reference, 2)), tmp_path, "tflite") > 25
    path = tmp_path / "exported.tflite"
    assert kinds(path) == ["CONV_2D", "RESHAPE", "CONV_2D", "RESHAPE", "SOFTMAX"]
    assert tidl.load(path).outputs[0].encoding[1:] == (1 / 256, -128)


def test_open_axes_take_the_present_size(tmp_path):
    path = open_graphs.open_graph(tmp_path, 0, [open_graphs.positions, open_graphs.attention])
    network = tidl.load(path, input_shapes={"x": (1, 3, 6, 5)}).resized({"x": (2, 3, 7, 9)})
    frame = np.random.default_rng(0).random((2, 3, 7, 9), np.float32)
    assert likeness(network, [[frame]], tmp_path, "tflite") > 80


def test_a_detectors_postprocess_is_written_back(tmp_path):
    model = tflite_models.detector()
    network, frame = tidl.load(model.content()), model.frame()
    (found,) = in_litert(network, written(network, tmp_path, "tflite"), [frame], planar=False)
    expected = evaluate(network, frame)
    assert expected[3] > 0
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_tis_preprocessing_still_fits_its_input(tmp_path):
    network = ti_networks.classifier(tmp_path).load()
    network = replace(network, preprocessing=tidl.Preprocessing(ti_type=4))
    back = tidl.load(written(network, tmp_path, "tflite"))
    planes, pixels = (tidl.preprocess(photo(), each) for each in (network, back))
    np.testing.assert_array_equal(planes.transpose(0, 2, 3, 1), pixels, strict=True)
