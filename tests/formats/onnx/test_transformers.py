"""Operators that come with transformers, against onnxruntime, at two sizes on CpuAcc alone."""

import numpy as np
import pytest

import tidl
from tests.onnx_models import Model, assert_close, oracle


def assert_agrees(folder, model, *outputs):
    path = model.save(folder, *outputs)
    network = tidl.load(path, input_shapes={"x": (1, 2, 5, 4)})
    with tidl.Session(network, backends=["CpuAcc"]) as session:
        for frame in (model.normal(1, 2, 5, 4), model.normal(3, 2, 7, 4)):
            assert_close(session.run(frame), oracle(path, frame).values())
    return network


@pytest.fixture
def model():
    model = Model(23)
    model.input(["batch", 2, "tokens", 4])
    return model


@pytest.mark.parametrize(
    ("equation", "other"),
    [
        ("bhqd,bhkd->bhqk", None),
        ("bhqd,bgkd->kbq", None),
        ("bhqd,bhqd->hd", None),
        ("bchw,kwc->bkh", (3, 4, 2)),
        ("bchw, k -> kwhb", (3,)),
        ("bchw->wb", ()),
    ],
)
def test_einsum(tmp_path, model, equation, other):
    operands = ["x"] if other == () else ["x", model.normal(*other) if other else model.Abs("x")]
    assert_agrees(tmp_path, model, model.Einsum(*operands, equation=equation))


@pytest.mark.parametrize("equation", ["...i...->i", "abc", "abcc->ab", "abc->a", "abcd->e"])
def test_other_equations_are_refused(tmp_path, model, equation):
    with pytest.raises(tidl.TidlError, match="its equation"):
        tidl.load(model.save(tmp_path, model.Einsum("x", equation=equation)))


def test_triangles_and_running_sums(tmp_path, model):
    whole = model.Cast(model.Mul("x", 9.0), to=7)
    sums = [
        model.CumSum(source, axis, exclusive=exclusive, reverse=reverse)
        for source, axis in (("x", 2), (whole, -1))
        for exclusive in (0, 1)
        for reverse in (0, 1)
    ]
    assert_agrees(tmp_path, model, *sums, model.Trilu("x", -1), model.Trilu(whole, upper=0))


def test_values_that_are_not_finite(tmp_path, model):
    odd = model.Div(model.Round("x"), np.array([0.0, 0, 0, 1]))
    found = [model.IsNaN(odd), model.IsInf(odd), model.IsInf(odd, detect_negative=0)]
    assert_agrees(tmp_path, model, *(model.Cast(x, to=1) for x in found))


def test_attention_and_its_norm_are_fused(tmp_path, model):
    normal = model.RMSNormalization("x", model.normal(4))
    network = assert_agrees(tmp_path, model, model.Attention(normal, model.Sin("x"), "x"))
    with tidl.Session(network) as session:
        assert {"attention", "RMS"} <= {place.kernel.split()[0] for place in session.placement}
