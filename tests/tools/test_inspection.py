import numpy as np
import pytest

import tidl
from tests import ti_networks
from tests.backends.layers import network_of
from tidl.graph import ops
from tidl.graph.network import Layer
from tidl.graph.tensor import Tensor


def test_a_ti_network(tmp_path):
    result = tidl.inspect(ti_networks.classifier(tmp_path, split=True).load())
    assert [
        (x.index, x.kind, x.details, x.outputs[0].shape, x.macs, x.group) for x in result.layers
    ] == [
        (1, "convolution", "1x1 g3", (1, 3, 16, 16), 3 * 256, 1),
        (2, "convolution", "3x3", (1, 8, 16, 16), 8 * 27 * 256, 1),
        (2, "max_pool", "2x2 s2", (1, 8, 8, 8), 0, 1),
        (3, "convolution", "3x3 s2 g2", (1, 16, 4, 4), 16 * 36 * 16, 1),
        (4, "reduce", "mean", (1, 1, 1, 16), 0, 2),
        (5, "dense", "", (1, 1, 1, 10), 160, 2),
        (6, "softmax", "", (1, 1, 1, 10), 0, 2),
    ]
    assert (result.macs, result.weights) == (768 + 55296 + 9216 + 160, 3 + 216 + 576 + 160)
    assert {(x.backend, x.reason) for x in result.layers} == {("CpuAcc", "")}
    assert result.instruction_set in tidl.instruction_sets()


def test_groups_and_backends_can_be_chosen(tmp_path):
    network = ti_networks.classifier(tmp_path).load()
    result = tidl.inspect(network, groups={5: 2, 6: 3}, backends=["CpuRef"])
    assert [layer.group for layer in result.layers] == [1, 1, 1, 1, 1, 2, 3]
    assert {layer.backend for layer in result.layers} == {"CpuRef"}


def test_zeros_and_constants():
    weights = np.array([[0, 1, 0, 2], [0, 3, 4, 5]], np.float32)
    shapes = {"x": (1, 4), "y": (1, 2), "c": (2,), "z": (1, 2)}
    network = tidl.Network(
        {name: Tensor(name, shape, np.float32) for name, shape in shapes.items()},
        (
            Layer("fc", ops.Dense(weights=weights, bias=np.zeros(2, np.float32)), ("x",), ("y",)),
            Layer("scale", ops.Elementwise("multiply"), ("y", "c"), ("z",)),
        ),
        ("x",),
        ("z",),
        {"c": np.ones(2, np.float32)},
    )
    dense, scale = tidl.inspect(network).layers
    assert (dense.weights, dense.zero_weights, dense.backend) == (8, 3, "CpuAcc")
    assert (scale.index, scale.details, [x.name for x in scale.inputs]) == (1, "multiply", ["y"])


def test_a_fallback_has_its_reason():
    tensors = [Tensor(name, (1, 1, 1, side), np.int32) for name, side in (("x", 3), ("y", 2))]
    network = network_of((ops.MaxPool(ops.Window((1, 2))), tensors[:1], tensors[1:]))
    (pool,) = tidl.inspect(network).layers
    assert pool.backend == "CpuRef" and "not int32" in pool.reason


def test_a_path_is_not_a_network():
    with pytest.raises(TypeError, match=r"tidl\.load"):
        tidl.inspect("model.onnx")
