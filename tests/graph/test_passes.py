"""Each pass makes its change, keeps the results, and leaves alone what it cannot prove."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.graph.layers import BYTES, FLOAT, OTHER_BYTES, Builder, convolve, kinds, rewritten
from tidl.graph.ops import (
    Elementwise,
    Pad,
    Pointwise,
    Reshape,
    Transpose,
)
from tidl.graph.passes.activations import recognize_activations
from tidl.graph.passes.batch_norms import fold_batch_norms
from tidl.graph.passes.constants import fold_constants
from tidl.graph.passes.copies import drop_copies, merge_rearrangements
from tidl.graph.passes.folding import fold_clamps, fold_pads
from tidl.graph.passes.integer_rules import add_integer_rules
from tidl.graph.passes.tables import fold_pointwise_into_tables

SHAPE = (1, 4, 8, 8)
CONVERT = Pointwise("identity")


def test_a_float_formula_of_one_byte_tensor_becomes_a_table():
    b = Builder(SHAPE, *BYTES)
    x = b.add(CONVERT, b.input, encoding=FLOAT)
    y = b.add(Elementwise("multiply"), b.add(Pointwise("sigmoid"), x), x)
    y = b.add(CONVERT, b.add(Elementwise("add"), y, [[0.3]]), encoding=OTHER_BYTES)
    y = b.add(Pointwise("tanh"), y, encoding=BYTES)
    (layer,) = rewritten(fold_pointwise_into_tables, b, y)
    assert layer.op.table is not None


def test_tables_stop_at_a_second_tensor_and_at_constants_per_channel():
    b = Builder(SHAPE, *BYTES)
    y = b.add(Elementwise("add"), b.input, b.add(Transpose((0, 1, 3, 2)), b.input))
    y = b.add(Elementwise("multiply"), y, np.arange(4).reshape(4, 1, 1))
    assert kinds(rewritten(fold_pointwise_into_tables, b, y)) == "transpose elementwise elementwise"


def hard_swish(b, x, top=6.0):
    gate = b.add(Pointwise("clip", (0.0, top)), b.add(Elementwise("add"), x, 3))
    return b.add(Elementwise("divide"), b.add(Elementwise("multiply"), x, gate), 6)


def test_an_activation_is_recognised_after_other_pointwise_work():
    b = Builder(SHAPE)
    y = hard_swish(b, b.add(Pointwise("negate"), b.input))
    layers = rewritten(recognize_activations, b, y, tolerance=1e-5)
    assert [layer.op.function for layer in layers] == ["negate", "hard_swish"]


def rounded_relu6(b, x, steps):
    scaled = b.add(Elementwise("multiply"), b.add(Pointwise("clip", (0.0, 6.0)), x), steps)
    return b.add(Elementwise("divide"), b.add(Pointwise("round"), scaled), steps)


def steep_gate(b, x):
    gate = b.add(Pointwise("sigmoid"), b.add(Elementwise("multiply"), x, 300.0))
    return b.add(Elementwise("multiply"), x, gate)


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: rounded_relu6(b, x, 16.0),
        lambda b, x: rounded_relu6(b, x, 8192.0),
        steep_gate,
        lambda b, x: hard_swish(b, x, top=6.01),
        lambda b, x: b.add(Elementwise("maximum"), x, 1e-12),
        lambda b, x: b.add(Elementwise("minimum"), b.add(Pointwise("relu"), x), 1e6),
    ],
)
def test_near_misses_are_not_taken_for_activations(build):
    b = Builder(SHAPE)
    y = build(b, b.input)
    assert rewritten(recognize_activations, b, y) == tuple(b.layers)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("shape", [(4, 1, 1), (4,), (4, 1), ()])
def test_only_constants_per_channel_fold_into_weights(channels_last, shape):
    b = Builder((1, 4, 4, 4))
    y = convolve(b, b.input, channels_last=channels_last)
    for function in ("multiply", "subtract", "divide", "add"):
        y = b.add(Elementwise(function), y, b.random.uniform(1, 2, shape))
    layers = rewritten(fold_batch_norms, b, y, tolerance=1e-3)
    assert len(layers) == (1 if shape in ((), (4,) if channels_last else (4, 1, 1)) else 5)


def test_nothing_folds_into_a_layer_whose_own_result_is_needed():
    b = Builder(SHAPE)
    x = convolve(b, b.input)
    assert len(rewritten(fold_batch_norms, b, b.add(Elementwise("add"), x, 1), x)) == 2


def test_a_constant_minus_a_convolution_stays():
    b = Builder(SHAPE)
    y = b.add(Elementwise("subtract"), 1, convolve(b, b.input))
    assert len(rewritten(fold_batch_norms, b, y)) == 2


@pytest.mark.parametrize(
    ("pads", "options", "folds"),
    [
        (((0, 0), (0, 0), (1, 0), (2, 3)), {"value": 120}, True),
        (((0, 0), (0, 0), (1, 0), (2, 3)), {"value": 0}, False),
        (((0, 0), (0, 0), (1, 0), (2, 3)), {"value": 120, "mode": "edge"}, False),
        (((0, 0), (1, 0), (1, 0), (2, 3)), {"value": 120}, False),
    ],
)
def test_only_borders_of_real_zeros_fold(pads, options, folds):
    b = Builder(SHAPE, *BYTES)
    y = convolve(b, b.add(Pad(pads, **options), b.input))
    assert kinds(rewritten(fold_pads, b, y)) == ("convolution" if folds else "pad convolution")


def test_clamps_fold_while_they_keep_their_scale():
    b = Builder(SHAPE, *BYTES)
    y = b.add(Pointwise("relu"), b.add(Pointwise("clip", (-1.0, 2.0)), convolve(b, b.input)))
    layers = rewritten(fold_clamps, b, b.add(Pointwise("relu"), y, encoding=OTHER_BYTES))
    assert kinds(layers) == "convolution pointwise"
    assert layers[0].op.requantization.clamp == (120, 160)


@given(
    function=st.sampled_from(["add", "subtract", "multiply"]),
    scales=st.tuples(*[st.floats(-3, 1).map(lambda power: 10**power)] * 2),
)
def test_integer_rules_stay_within_a_step(function, scales):
    b = Builder((32, 32), *BYTES)
    other = b.add(Transpose((1, 0)), b.input, encoding=(np.uint8, scales[0], 77))
    y = b.add(Elementwise(function), b.input, other, encoding=(np.int8, scales[1], 5))
    rewritten(add_integer_rules, b, y, tolerance=1)


def test_rearrangements_that_cancel_vanish():
    b = Builder(SHAPE)
    y = b.add(Transpose((0, 2, 3, 1)), b.add(Pointwise("abs"), b.input))
    y = b.add(Reshape((256,)), b.add(Transpose((0, 3, 1, 2)), y))
    y = b.add(Reshape(), b.add(Reshape(SHAPE), y))
    assert kinds(rewritten(lambda n: drop_copies(merge_rearrangements(n)), b, y)) == "pointwise"


def test_a_copy_between_two_edges_stays():
    b = Builder(SHAPE)
    first = b.add(Reshape(), b.add(Reshape(), b.input))
    assert len(rewritten(drop_copies, b, first, b.add(Reshape(), first))) == 2


def test_constants_fold():
    b = Builder(SHAPE)
    y = b.add(Elementwise("add"), b.input, b.add(Pointwise("exp"), b.add(Pointwise("abs"), [-1])))
    assert kinds(rewritten(fold_constants, b, y)) == "elementwise"
