"""Kinds of network, in float and as onnxruntime's quantizer writes them."""

import logging

import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import tidl
from tests.backends.layers import assert_like_reference
from tests.formats.onnx import architectures
from tests.onnx_models import (
    Model,
    assert_close,
    assert_layers_agree,
    float_tensors_inside,
    oracle,
    run,
)
from tidl.backends.plan.shuffles import untangle_shuffles
from tidl.graph.evaluate import evaluate
from tidl.graph.ops import Weighted

# The format, the activations' type, the weights' type, and whether scales are per channel.
STYLES = {
    "qdq-uint8": (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8, True),
    "qdq-int8": (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8, False),
    "qoperator": (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8, False),
}


class Frames(quantization.CalibrationDataReader):
    def __init__(self, frames):
        self.feeds = ({"x": frame} for frame in frames)

    def get_next(self):
        return next(self.feeds, None)


def build(architecture, folder):
    model = Model()
    proto = onnx.shape_inference.infer_shapes(model.proto(*architecture(model)), data_prop=True)
    onnx.save(proto, folder / "float.onnx")
    shape = [side.dim_value for side in proto.graph.input[0].type.tensor_type.shape.dim]
    return folder / "float.onnx", model.normal(4, *shape)


def quantized(architecture, style, folder, caplog, **extra):
    caplog.set_level(logging.ERROR)
    source, frames = build(architecture, folder)
    form, activations, weights, per_channel = STYLES[style]
    quantization.quantize_static(
        source,
        folder / "quantized.onnx",
        Frames(frames[1:]),
        form,
        per_channel=per_channel,
        activation_type=activations,
        weight_type=weights,
        **extra,
    )
    return folder / "quantized.onnx", frames[0]


@pytest.mark.parametrize("architecture", architectures.ALL)
def test_float_models_match_onnxruntime(architecture, tmp_path):
    path, frames = build(architecture, tmp_path)
    assert_close(run(path, frames[0]), oracle(path, frames[0]).values())


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("architecture", architectures.ALL)
def test_quantized_layers_match_onnxruntime(architecture, style, tmp_path, caplog):
    path, frame = quantized(architecture, style, tmp_path, caplog)
    assert len(assert_layers_agree(path, frame)) >= 3
    network = tidl.load(path)
    with tidl.Session(network, devices=1, threads=1) as session:
        for result, expected in zip(session.run(frame), evaluate(network, [frame]), strict=True):
            assert_like_reference(result, expected)
        slow = [place.layer for place in session.placement if place.backend != "CpuAcc"]
    if architecture in architectures.ALL_BYTES and style != "qoperator":
        assert float_tensors_inside(network) == []
        assert slow == []
    for layer in network.layers:
        # Its quantizer leaves batch norms, and as QOperator transposed convolutions, in float.
        if isinstance(layer.op, Weighted) and not layer.name.startswith(("Batch", "ConvTranspose")):
            assert layer.op.requantization is not None, layer.name


def test_shuffles_that_stay_in_float_become_copies_of_bytes(tmp_path, caplog):
    options = {"op_types_to_quantize": ["Conv", "Relu"]}
    path, frame = quantized(architectures.shufflenet, "qoperator", tmp_path, caplog, **options)
    network = untangle_shuffles(tidl.load(path))
    assert "Transpose" in {node.op_type for node in onnx.load(path).graph.node}
    assert float_tensors_inside(network) == []
    kinds = [layer.kind for layer in network.layers]
    assert not {"transpose", "reshape"} & set(kinds)
    assert kinds.count("gather") == 1, "only the depthwise convolution needs its channels in order"
    assert_close(run(path, frame), oracle(path, frame).values(), tolerance=0)


@pytest.mark.parametrize(
    ("architecture", "functions"),
    [
        (architectures.efficientnet, {"silu", "sigmoid"}),
        (architectures.mobilenet_v3, {"hard_swish", "hard_sigmoid", "clip", "relu"}),
        (architectures.convnext, {"gelu", "square", "rsqrt"}),
    ],
)
def test_composed_activations_become_one_layer(architecture, functions, tmp_path):
    network = tidl.load(build(architecture, tmp_path)[0])
    assert {x.op.function for x in network.layers if x.kind == "pointwise"} == functions


def test_nodes_and_tensors_keep_their_names(tmp_path, caplog):
    path, _ = quantized(architectures.resnet, "qdq-uint8", tmp_path, caplog)
    nodes, network = onnx.load(path).graph.node, tidl.load(path)
    assert {layer.name for layer in network.layers} <= {node.name for node in nodes}
    assert set(network.producers) <= {name for node in nodes for name in node.output}
    convolutions = [layer.name for layer in network.layers if layer.kind == "convolution"]
    assert sorted(convolutions) == sorted(node.name for node in nodes if node.op_type == "Conv")
