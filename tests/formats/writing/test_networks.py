"""Networks of every origin, exported and run in the formats' own runtimes."""

from pathlib import Path

import numpy as np
import pytest

import tidl
from tests import tflite_models, ti_networks
from tests.formats.onnx import architectures
from tests.formats.onnx.test_architectures import build
from tests.formats.writing.exported import SUFFIXES, each_layer, likeness, most_steps
from tests.fuzz.graphs.qdq import with_qdq
from tests.fuzz.graphs.steps import random_graph
from tests.onnx_models import Model
from tests.quantization.graphs import unchecked
from tidl.graph.fixed_point import Requantization
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Elementwise, Pointwise, elementwise, pointwise
from tidl.graph.tensor import FLOAT32, INT8, UINT8, Tensor

FLOAT_DB, BYTES_DB = 80, 22
VERSION_1 = sorted((Path(__file__).parents[2] / "release" / "version_1").glob("*.tidl"))
# Kinds, and the starts of names. Version 1's "elementwise8" has a table of noise.
UNSAID = {
    "onnx": ("detection_output", "elementwise8", "detection_postprocess"),
    "tflite": ("detection_output", "elementwise8", "non_max_suppression", "GridSample", "Erf"),
}
either_format = pytest.mark.parametrize("suffix", SUFFIXES)


def is_unsaid(layer, suffix):
    rule = getattr(layer.op, "requantization", None)
    if rule and rule.slopes is not None and suffix == "tflite":
        return True
    # Such a bound gives each channel a clamp of its own.
    if rule and np.ptp(np.rint((rule.accumulator_maximum or 0) * rule.gains)):
        return True
    return layer.kind in UNSAID[suffix] or layer.name.startswith(UNSAID[suffix])


def frame_for(network, seed=0):
    rng = np.random.default_rng(seed)
    return [
        np.asarray(rng.integers(*x.limits, x.shape) if x.is_byte else rng.random(x.shape), x.dtype)
        for x in network.inputs
    ]


@either_format
@pytest.mark.parametrize("architecture", architectures.ALL)
def test_architectures(architecture, suffix, tmp_path):
    path, frames = build(architecture, tmp_path)
    network, frame = tidl.load(path), [[frames[0]]]
    assert likeness(network, frame, tmp_path, suffix) > FLOAT_DB
    assert likeness(unchecked(network, frames, portable=True), frame, tmp_path, suffix) > BYTES_DB
    if suffix == "onnx":
        assert likeness(unchecked(network, frames), frame, tmp_path, suffix) > BYTES_DB


@pytest.mark.parametrize(
    "seed", [*range(12), 58, *(pytest.param(x, marks=pytest.mark.slow) for x in range(100, 200))]
)
def test_random_graphs(seed, tmp_path):
    g, model = random_graph(seed)
    frame = tuple(g.values[x.name] for x in model.graph.input)
    network, qdq = (tidl.load(x.SerializeToString()) for x in (model, with_qdq(g, model)))
    portable = unchecked(network, [frame], portable=True)
    for suffix in SUFFIXES:
        if not any(is_unsaid(layer, suffix) for layer in network.layers):
            assert likeness(network, [frame], tmp_path, suffix) > FLOAT_DB
            assert likeness(qdq, [frame], tmp_path, suffix) > BYTES_DB
            assert likeness(portable, [frame], tmp_path, suffix) > BYTES_DB


def assert_each_layer_holds(network, folder, suffix):
    for layer, alone, frame in each_layer(network, frame_for(network)):
        if is_unsaid(layer, suffix):
            with pytest.raises(tidl.TidlError, match=layer.name):
                tidl.export(alone, folder / f"refused.{suffix}")
        elif all(tensor.scale for tensor in alone.outputs):
            is_wide = getattr(layer.op, "weights", np.int8(0)).dtype == np.int16
            assert most_steps(alone, frame, folder, suffix) <= 3 + is_wide, layer.name
        else:
            assert likeness(alone, [frame], folder, suffix) > FLOAT_DB, layer.name


@either_format
@pytest.mark.parametrize("path", VERSION_1, ids=lambda path: path.stem)
def test_each_layer_of_version_1(path, suffix, tmp_path):
    assert_each_layer_holds(tidl.load(path), tmp_path, suffix)


@either_format
@pytest.mark.parametrize("make", [ti_networks.every_layer, ti_networks.segmenter])
def test_each_of_tis_layers(make, suffix, tmp_path):
    assert_each_layer_holds(make(tmp_path).load(), tmp_path, suffix)


@either_format
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_tflite_classifier(dtype, suffix, tmp_path):
    network = tidl.load(tflite_models.classifier(dtype).content())
    assert most_steps(network, frame_for(network), tmp_path, suffix) <= 2


def one_layer(op, inputs, output):
    layer = Layer("only", op, tuple(x.name for x in inputs), (output.name,))
    return Network({x.name: x for x in (*inputs, output)}, (layer,), layer.inputs, layer.outputs)


@either_format
@pytest.mark.parametrize("function", sorted(set(pointwise.FUNCTIONS) - {"not"}))
def test_every_function_of_one_value(function, suffix, tmp_path):
    op = Pointwise(function, (0.3, 1.7)[: pointwise.FUNCTIONS[function][0]])
    is_positive = function in ("log", "sqrt", "rsqrt", "reciprocal")
    source = Tensor("x", (2, 128), UINT8, 0.031, 0 if is_positive else 120)
    stored = source.every_value().clip(is_positive).reshape(2, 128)
    on_bytes = one_layer(op, [source], Tensor("y", (2, 128), INT8, 0.02, -20))
    assert most_steps(on_bytes, [stored], tmp_path, suffix) <= 1 + (function == "hard_swish")
    if (function, suffix) != ("erf", "tflite"):
        floats = one_layer(op, [Tensor("x", (2, 128), FLOAT32)], Tensor("y", (2, 128), FLOAT32))
        assert likeness(floats, [[source.dequantize(stored)]], tmp_path, suffix) > FLOAT_DB


@either_format
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
@pytest.mark.parametrize("function", elementwise.FUNCTIONS)
def test_every_function_of_two_values(function, dtype, suffix, tmp_path):
    right = [1, 2, 3] if function == "power" else [-3, 2, 5]
    frame = [np.arange(-6, 6).reshape(4, 3).astype(dtype), np.array(right, dtype)]
    if function in ("and", "or", "xor"):
        frame = [values > 0 for values in frame]
    inputs = [Tensor(name, x.shape, x.dtype) for name, x in zip("ab", frame, strict=True)]
    is_test = Elementwise(function).apply(*frame).dtype == np.bool_
    network = one_layer(
        Elementwise(function), inputs, Tensor("y", (4, 3), bool if is_test else dtype)
    )
    assert likeness(network, [frame], tmp_path, suffix) > FLOAT_DB


@either_format
def test_a_table_outranks_its_label(suffix, tmp_path):
    source, output = (Tensor(name, (256,), UINT8, 0.1, 100) for name in "xy")
    table = np.random.default_rng(0).permutation(256).astype(np.uint8)
    network = one_layer(Pointwise("relu", table=table), [source], output)
    assert most_steps(network, [source.every_value()], tmp_path, suffix) == 0


@either_format
def test_a_sums_gains_outrank_its_scales(suffix, tmp_path):
    a, b, total = (Tensor(name, (1, 64), INT8, 0.1) for name in "aby")
    network = one_layer(Elementwise("add", (3, 1), Requantization.float32(0.25)), [a, b], total)
    assert most_steps(network, frame_for(network), tmp_path, suffix) <= 1


def scalar_output(m):
    return m.Reshape(m.ReduceSum(m.input([2, 3])), np.zeros(0, np.int64))


def half_precision(m):
    return m.Relu(m.input([2, 3], np.float16))


def passing_through(m):
    image = m.input([1, 3, 6, 5])
    features = m.conv(image, 3, 4)
    return image, features, m.Identity(features)


def unused_input(m):
    m.input([2], name="spare")
    return m.Transpose(m.conv(m.input([1, 3, 6, 5]), 3, 4), perm=[0, 2, 3, 1])


@either_format
@pytest.mark.parametrize("make", [scalar_output, half_precision, passing_through, unused_input])
def test_unusual_edges(make, suffix, tmp_path):
    outputs = make(model := Model())
    network = tidl.load(model.save(tmp_path, *[outputs] if isinstance(outputs, str) else outputs))
    assert likeness(network, [frame_for(network)], tmp_path, suffix) > FLOAT_DB
