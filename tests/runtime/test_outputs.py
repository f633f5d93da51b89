"""Inputs and outputs by name."""

import copy
import pickle
import weakref

import numpy as np
import pytest
from onnx import helper

import tidl
from tests.sample_files import write_onnx

FIVE, THREE = np.float32([[5, 5]]), np.float32([[3, 3]])


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    nodes = [
        helper.make_node("Sub", ["left", "right"], ["difference"]),
        helper.make_node("Add", ["left", "right"], ["sum"]),
    ]
    inputs, outputs = (
        dict.fromkeys(names, (1, 2)) for names in (("left", "right"), ("difference", "sum"))
    )
    path = write_onnx(tmp_path_factory.mktemp("named") / "m.onnx", nodes, inputs, outputs)
    with tidl.Session(tidl.load(path)) as session:
        yield session


@pytest.mark.parametrize("streamed", [False, True])
def test_names_count_and_their_order_does_not(session, streamed):
    frame = {"right": THREE, "left": FIVE}
    outputs = next(session.stream([frame])) if streamed else session.run(frame)
    assert outputs.names == ("difference", "sum")
    assert (outputs["difference"].tolist(), outputs["sum"].tolist()) == ([[2, 2]], [[8, 8]])
    assert "sum" in outputs and "left" not in outputs


def test_outputs_are_still_a_tuple(session):
    outputs = session.run((FIVE, THREE))
    first, second = outputs
    assert isinstance(outputs, tuple) and isinstance(outputs, tidl.Outputs)
    assert outputs[0] is first and outputs[np.int64(-1)] is second and first in outputs
    assert outputs[1:] == (second,) and repr(outputs) == repr((first, second))
    assert session.run(outputs)["difference"].tolist() == [[-6, -6]]
    with pytest.raises(IndexError):
        outputs[2]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_the_names(session, duplicate):
    assert duplicate(session.run((FIVE, THREE)))["sum"].tolist() == [[8, 8]]


def test_out_goes_by_name_too(session):
    out = {"sum": np.empty_like(FIVE), "difference": np.empty_like(FIVE)}
    assert session.run((FIVE, THREE), out=out)["sum"] is out["sum"]
    assert out["difference"].tolist() == [[2, 2]]
    with pytest.raises(tidl.TidlError, match=r"outputs \('difference', 'sum'\) need an array for"):
        session.run((FIVE, THREE), out={"sum": out["sum"]})


@pytest.mark.parametrize("given", [False, True])
def test_the_arrays_live_as_long_as_the_outputs(session, given):
    outputs = session.run((FIVE, THREE), out=[FIVE.copy(), FIVE.copy()] if given else None)
    array = weakref.ref(outputs["sum"])
    assert array().tolist() == [[8, 8]]
    del outputs
    assert array() is None


def test_unknown_and_missing_names_are_answered_with_the_right_ones(session):
    with pytest.raises(tidl.TidlError, match=r"no output 'Sum', only \['difference', 'sum'\]"):
        session.run((FIVE, THREE))["Sum"]
    with pytest.raises(tidl.TidlError, match=r"'rihgt' is not one of .* \('left', 'right'\)"):
        session.run({"left": FIVE, "rihgt": THREE})
    with pytest.raises(tidl.TidlError, match="need an array for 'right'"):
        session.run({"left": FIVE})


def test_the_tools_take_frames_by_name(session):
    frames = [{"right": np.float32([[0, 1]]) * n, "left": np.float32([[9, 7]]) * n} for n in (1, 2)]
    quantized = tidl.quantize(session.network, frames)
    assert {x.name: x.maxima.max() for x in quantized.calibration.tensors}["left"] == 18
    assert tidl.compare(session.network, quantized, frames).frames == 2
    with pytest.raises(tidl.TidlError, match="need an array for 'right'"):
        tidl.benchmark(quantized, {"left": FIVE})
