import copy
from dataclasses import replace

import numpy as np
import pytest

import tidl
from tidl.graph.board import Board
from tidl.graph.network import Layer
from tidl.graph.ops import Dense, Elementwise
from tidl.graph.tensor import Tensor


@pytest.fixture
def network():
    op = Dense(weights=np.ones((2, 2), np.float32), bias=np.zeros(2, np.float32))
    layers = (
        Layer("dense", op, ("x",), ("y",)),
        Layer("sum", Elementwise("add"), ("y", "c"), ("z",)),
    )
    tensors = {name: Tensor(name, (2,), np.float32) for name in "xycz"}
    return tidl.Network(tensors, layers, ("x",), ("z",), {"c": np.ones(2, np.float32)})


def test_nothing_can_be_changed_by_accident(network):
    for each in (network, copy.deepcopy(network)):
        for array in (each.layers[0].op.weights, each.constants["c"]):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 5
        with pytest.raises(TypeError):
            each.tensors["x"] = each.tensors["y"]


def test_an_operation_is_checked_again_when_its_tensors_change(network):
    with pytest.raises(tidl.TidlError, match=r"layer 'dense' \(dense\): takes rows of 2 values"):
        network.rebuilt(network.layers, [Tensor("x", (3,), np.float32)])


def test_rebuilding_drops_what_is_unused(network):
    assert network.rebuilt(network.layers) is network
    cut = network.rebuilt(network.layers[:1], output_names=["y"])
    assert (set(cut.tensors), dict(cut.constants)) == ({"x", "y"}, {})


def test_bad_wiring_is_named(network):
    dense, total = network.layers
    for changes, message in [
        ({"layers": (total, dense)}, "reads 'y' before it is computed"),
        ({"layers": (dense,)}, "no layer computes the output 'z'"),
        ({"layers": (dense, replace(total, name="dense"))}, "two layers are named"),
        ({"layers": (dense, replace(total, outputs=("x",)))}, "'x' has two sources"),
        ({"layers": (replace(dense, index=0), total), "board": Board(())}, "the board lacks"),
        ({"constants": {"c": np.ones(3, np.float32)}}, "constant 'c' is float32"),
    ]:
        with pytest.raises(tidl.TidlError, match=message):
            replace(network, **changes)
