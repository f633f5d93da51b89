"""What only the ONNX writer promises: open axes, integer kernels and unchanged edges."""

import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import tidl
from tests import tflite_models
from tests.backends.plan.open_layers import LAYERS
from tests.formats.onnx import architectures, open_graphs
from tests.formats.onnx.test_architectures import build
from tests.formats.writing.exported import in_onnxruntime, written
from tests.fuzz.graphs.checks import decibels
from tests.onnx_models import Model
from tests.quantization.graphs import unchecked
from tidl.graph.evaluate import evaluate

FIRST, OTHER = (1, 3, 12, 10), (2, 3, 17, 15)


def stated_shape(path):
    sides = onnx.load(path).graph.input[0].type.tensor_type.shape.dim
    return [side.dim_param or side.dim_value for side in sides]


@pytest.mark.parametrize("step", [*open_graphs.STEPS, *LAYERS])
def test_open_axes_stay_open(step, tmp_path):
    rng = np.random.default_rng(0)
    frames = [rng.random(shape, np.float32) for shape in (FIRST, OTHER)]
    network = tidl.load(open_graphs.open_graph(tmp_path, 1, [step]), input_shapes={"x": FIRST})
    for each, least in ((network, 80), (unchecked(network, frames, portable=True), 22)):
        path = written(each, tmp_path, "onnx")
        assert stated_shape(path) == ["batch", 3, "height", "width"]
        ((found,),) = in_onnxruntime(path, [frames[1:]])
        assert decibels([found], evaluate(each.resized({"x": OTHER}), frames[1:])) > least
        assert (
            tidl.load(path, input_shapes={"x": FIRST}).resized({"x": OTHER}).outputs[0].shape
            == found.shape
        )


def test_an_axis_that_onnx_cannot_follow_is_fixed_with_a_warning(tmp_path):
    m = Model(opset=19)
    x = m.Pad(m.input(["batch", 3, "height", "width"]), [0, 0, 0, 2, 0, 0, 0, 1], mode="wrap")
    network = tidl.load(m.save(tmp_path, x), input_shapes={"x": FIRST})
    with pytest.warns(tidl.TidlWarning, match="axes 'width', so they are fixed"):
        tidl.export(network, path := tmp_path / "fixed.onnx")
    assert stated_shape(path) == ["batch", 3, "height", 10]


@pytest.mark.parametrize("name", ["resnet", "mobilenet_v3", "efficientnet", "yolo", "keras"])
def test_onnxruntime_takes_its_integer_kernels(name, tmp_path):
    path, frames = build(getattr(architectures, name), tmp_path)
    network = unchecked(tidl.load(path), frames, portable=True)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    with warnings.catch_warnings(action="error"):
        tidl.export(network, path := tmp_path / "int8.onnx")
    onnxruntime.InferenceSession(path, options)
    kernels = Counter(x.op_type for x in onnx.load(options.optimized_model_filepath).graph.node)
    weighted = sum(layer.kind in ("convolution", "dense") for layer in network.layers)
    assert kernels["QLinearConv"] + kernels["QGemm"] == weighted


@pytest.mark.parametrize("architecture", [architectures.resnet, architectures.shufflenet])
def test_a_portable_networks_bytes_are_onnxruntimes(architecture, tmp_path):
    path, frames = build(architecture, tmp_path)
    network, frames = unchecked(tidl.load(path), frames, portable=True), [[x] for x in frames]
    found = in_onnxruntime(written(network, tmp_path, "onnx"), frames)
    np.testing.assert_equal(found, [list(evaluate(network, frame)) for frame in frames])


def test_edges_keep_their_names_types_and_layout(tmp_path):
    network = tidl.load(tflite_models.classifier().content())
    back = tidl.load(written(network, tmp_path, "onnx"))
    assert (back.inputs, back.outputs) == (network.inputs, network.outputs)
