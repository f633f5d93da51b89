"""Whole models, `load`'s arguments, and refusals."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tidl
from tests import tflite_models
from tests.tflite_models import Model, Reference, classifier, options
from tidl.formats.tflite.operators import CONVERTERS


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
@pytest.mark.parametrize("name", ["classifier", "detector", "decoder"])
def test_whole_models(agree, name, dtype):
    network = agree(getattr(tflite_models, name)(dtype), steps=name == "classifier")
    if dtype != np.float32:
        with tidl.Session(network) as session:
            slow = {entry.layer for entry in session.placement if entry.backend != "CpuAcc"}
        assert {x.kind for x in network.layers if x.name in slow} <= {"detection_postprocess"}


def test_a_float_model_with_byte_layers_converts_on_the_fast_path(agree):
    model = Model()
    x = model.conv(model.add("QUANTIZE", [model.input(1, 5, 5, 3, dtype=np.float32)]), 3, 4)
    model.add("DEQUANTIZE", [x], model.tensor(dtype=np.float32))
    with tidl.Session(agree(model)) as session:
        assert {entry.backend for entry in session.placement} == {"CpuAcc"}


def test_a_composed_activation_becomes_one_table(agree):
    model = Model()
    x = model.input(2, 256)
    gate = model.add("LOGISTIC", [x], model.probabilities())
    model.add("MUL", [x, gate], table=options("Mul"))
    assert [layer.kind for layer in agree(model).layers] == ["pointwise"]


def test_weights_are_views_of_the_file(load):
    for dtype in (np.int8, np.float32):
        for layer in load(classifier(dtype)).layers:
            assert not hasattr(layer.op, "weights") or not layer.op.weights.flags.owndata


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_gives_the_operator(agree, unset):
    model = Model(np.float32)
    model.add("MAXIMUM", [model.input(8), model.input(8)])
    setattr(model.root.operatorCodes[0], unset, 0)
    agree(model)


def test_data_after_the_flatbuffer_is_found(load, tmp_path):
    model = Model(np.float32)
    model.add("ADD", [model.input(2), model.constant(np.float32([0, 0]))], table=options("Add"))
    buffer = model.root.buffers[-1]
    buffer.data, buffer.offset, buffer.size = None, 1001, 8
    path = tmp_path / "large.tflite"
    path.write_bytes(model.content().ljust(1001, b"\0") + np.float32([5, 7]).tobytes())
    with tidl.Session(tidl.load(path)) as session:
        assert session.run(np.float32([1, 1]))[0].tolist() == [6, 8]


def test_open_axes_get_a_first_size(load, run_everywhere):
    model = classifier()
    model.graph.tensors[0].shapeSignature = [-1, 16, 16, 3]
    assert load(model).inputs[0].shape == (1, 16, 16, 3)
    model.graph.tensors[0].shapeSignature = [-1, -1, 16, 3]
    assert load(model).inputs[0].shape == (1, 224, 16, 3)
    network = load(model, input_shapes={"image": (2, 23, 16, 3)}, outputs=["logits"])
    frame, reference = [model.random((2, 23, 16, 3))], Reference(model.content(), [(2, 23, 16, 3)])
    reference.run(frame)
    np.testing.assert_array_equal(run_everywhere(network, frame)[0][0], reference.tensor("logits"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_shapes": {"photo": (1, 8, 8, 3)}}, r"\['photo'\], but the inputs are \['image'\]"),
        ({"input_shapes": {"image": (8, 8, 3)}}, "has 4 axes"),
        ({"input_shapes": {"image": (1, 0, 8, 3)}}, "at least 1"),
        ({"input_shapes": {"image": (1, 8.5, None, 3)}}, "whole numbers"),
        ({"outputs": ["logit"]}, "no such tensor; the nearest names are 'logits'"),
    ],
)
def test_bad_arguments(load, arguments, message):
    with pytest.raises(tidl.TidlError, match=message):
        load(classifier(), **arguments)


def test_one_error_names_everything_and_a_cut_avoids_it(load):
    model = Model(np.float32)
    x = model.add("RELU", [model.input(1, 4, 4, 2)], model.tensor(name="features"))
    x = model.add("LSTM", [x], model.tensor((1, 4, 4, 2), name="memory"))
    x = model.conv(
        x, 2, 2, output=model.tensor((1, 4, 4, 2), name="odd"), fusedActivationFunction=5
    )
    x = model.add("QUANTIZE", [x], model.tensor((1, 4, 4, 2), np.uint32, 0.1, name="wide"))
    model.add("CUMSUM", [model.add("RELU", [x])], model.tensor(name="last"))
    with pytest.raises(tidl.TidlError) as refusal:
        load(model)
    lines = str(refusal.value).splitlines()
    starts = ["LSTM 'memory'", "CONV_2D 'odd'", "QUANTIZE 'wide'", "CUMSUM 'last'"]
    assert [line.strip().partition(":")[0] for line in lines[1:-1]] == starts
    assert "model.tflite" in lines[0] and "UINT32" in lines[3] and "outputs=" in lines[-1]
    assert "no recurrent layers" in lines[1]
    assert load(model, outputs=["features"]).output_names == ("features",)


def dense(table=None, **weights):
    model = Model()
    stored = model.constant(model.random((3, 3)), **{"scale": 0.01, **weights})
    model.add("FULLY_CONNECTED", [model.input(1, 3), stored], table=table)
    return model


def changed(model, number, **fields):
    vars(model.graph.tensors[number]).update(fields)
    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (dense(options("FullyConnected", weightsFormat=1)), "options {'WeightsFormat': 1}"),
        (dense(options("FullyConnected", quantSpec=[1])), "a newer option"),
        (dense(options("FullyConnected", quantizedBiasType=7)), "bias type"),
        (dense(options("Softmax", beta=2)), "{'Beta of SoftmaxOptions'"),
        (dense(scale=[1, 2, 3], axis=1), "each channel of axis 0"),
        (dense(scale=[1, 2, 3], zero_point=5), "have a zero point"),
        (dense(scale=np.nan), "not finite"),
        (changed(dense(), 0, buffer=0), "before it is computed"),
        (changed(dense(), 0, shape=[3, 4]), "has 9 bytes"),
        (changed(dense(), 0, externalBuffer=1), "another file"),
        (changed(dense(), 1, isVariable=True), "keeps no state"),
        (changed(dense(), 1, quantization=None), "no scale"),
    ],
)
def test_what_is_not_understood_is_refused(load, model, message):
    with pytest.raises(tidl.TidlError, match=re.escape(message)):
        load(model)


def test_repeated_and_missing_names_are_made_unique(load, run_everywhere):
    model = classifier()
    frame = model.frame()
    expected = run_everywhere(load(model), frame)
    for number, tensor in enumerate(model.graph.tensors):
        tensor.name = [None, "same", b"\xff"][number % 3]
    np.testing.assert_equal(run_everywhere(load(model), frame), expected)


def test_the_manual_lists_every_operator():
    page = (Path(__file__).parents[3] / "docs" / "operators.md").read_text()
    table = page.split("## TFLite")[1].split("\n## ")[0]
    rows = [line.split("|")[2] for line in table.splitlines() if line.startswith("|")]
    assert set(re.findall(r"`([A-Z_0-9]+)`", " ".join(rows))) == CONVERTERS.keys() - {"CUSTOM"}


def test_loading_neither_imports_the_tflite_package_nor_breaks_a_later_import(tmp_path):
    model = Model(np.int8)
    model.conv(model.input(1, 4, 4, 3), 3, 4)
    script = (
        "import sys, tidl; tidl.load(sys.argv[1]); assert 'tflite' not in sys.modules; "
        "import tflite; assert tflite.Model.GetRootAs(open(sys.argv[1], 'rb').read()).Subgraphs(0)"
    )
    subprocess.run([sys.executable, "-c", script, model.write(tmp_path / "m.tflite")], check=True)
