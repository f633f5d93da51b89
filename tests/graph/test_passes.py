"""Each pass makes its change, keeps the results, and leaves alone what it cannot prove."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.graph.layers import FLOAT, Builder
from tidl.graph.evaluate import evaluate
from tidl.graph.fixed_point import OutputStage
from tidl.graph.ops import (
    Concat,
    Convolution,
    Dense,
    Elementwise,
    Pad,
    Pointwise,
    Reshape,
    Slice,
    Transpose,
    Window,
)
from tidl.graph.passes.activations import recognize_activations
from tidl.graph.passes.batch_norms import fold_batch_norms
from tidl.graph.passes.copies import drop_copies, fold_constants, merge_rearrangements
from tidl.graph.passes.dead_channels import settle_dead_channels
from tidl.graph.passes.folding import fold_clamps, fold_pads
from tidl.graph.passes.integer_rules import add_integer_rules
from tidl.graph.passes.pipeline import simplify
from tidl.graph.passes.shuffles import untangle_shuffles
from tidl.graph.passes.tables import fold_pointwise_into_tables

SHAPE = (1, 4, 8, 8)
BYTES, OTHER_BYTES = (np.uint8, 0.05, 120), (np.int8, 0.03, -20)
CONVERT = Pointwise("identity")


def rewritten(rewrite, builder, *outputs, tolerance=0):
    """The layers after a pass, which must not have changed the outputs."""
    before, frame = builder.network(*outputs), builder.frame()
    after = rewrite(before)
    assert (after.inputs, after.outputs) == (before.inputs, before.outputs)
    for result, expected in zip(evaluate(after, [frame]), evaluate(before, [frame]), strict=True):
        np.testing.assert_allclose(result * 1.0, expected, rtol=0, atol=tolerance)
    return after.layers


def kinds(layers):
    return " ".join(layer.kind for layer in layers)


def convolve(b, x, groups=1, channels_last=False):
    """3x3, keeping the shape."""
    channels = x.shape[-1 if channels_last else 1]
    weights = b.random.integers(-9, 10, (channels, channels // groups, 3, 3), np.int8)
    bias = b.random.integers(-99, 99, channels)
    numbers = {"weights": weights.astype(np.float32), "bias": bias.astype(np.float32)}
    if x.is_byte:
        stage = OutputStage.float32(b.random.uniform(0.01, 0.03, channels))
        numbers = {"weights": weights, "bias": bias, "stage": stage}
    window = Window((3, 3), pads=(1, 1, 1, 1))
    return b.add(
        Convolution(window=window, groups=groups, channels_last=channels_last, **numbers), x
    )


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


@pytest.mark.parametrize(
    "build",
    [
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
    y = b.add(Elementwise("subtract"), 1, convolve(b, b.input), shape=SHAPE)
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
    shape = tuple(side + sum(pad) for side, pad in zip(SHAPE, pads, strict=True))
    y = convolve(b, b.add(Pad(pads, **options), b.input, shape=shape))
    assert kinds(rewritten(fold_pads, b, y)) == ("convolution" if folds else "pad convolution")


def test_clamps_fold_while_they_keep_their_scale():
    b = Builder(SHAPE, *BYTES)
    y = b.add(Pointwise("relu"), b.add(Pointwise("clip", (-1.0, 2.0)), convolve(b, b.input)))
    layers = rewritten(fold_clamps, b, b.add(Pointwise("relu"), y, encoding=OTHER_BYTES))
    assert kinds(layers) == "convolution pointwise"
    assert layers[0].op.stage.clamp == (120, 160)


@given(
    function=st.sampled_from(["add", "subtract", "multiply"]),
    scales=st.tuples(*[st.floats(-3, 1).map(lambda power: 10**power)] * 2),
)
def test_integer_rules_stay_within_a_step(function, scales):
    b = Builder((32, 32), *BYTES)
    other = b.add(Transpose((1, 0)), b.input, encoding=(np.uint8, scales[0], 77))
    y = b.add(Elementwise(function), b.input, other, encoding=(np.int8, scales[1], 5))
    rewritten(add_integer_rules, b, y, tolerance=1)


def test_a_huge_bias_goes_only_if_the_weights_cannot_change_the_byte():
    b = Builder((256, 1), *BYTES)
    stage = OutputStage.float32([2**-26, 2**-26, 2**-26, 0.01])
    bias = np.array([-(2**31), 5 * 2**30, 2**30 + 2**25, 7])
    op = Dense(weights=np.full((4, 1), 100, np.int8), bias=bias, stage=stage)
    (layer,) = rewritten(settle_dead_channels, b, b.add(op, b.input, shape=(256, 4)))
    assert layer.op.bias.tolist() == [-32, 80, 2**30 + 2**25, 7]


def test_rearrangements_that_cancel_vanish():
    b = Builder(SHAPE)
    y = b.add(Transpose((0, 2, 3, 1)), b.add(Pointwise("abs"), b.input), shape=(1, 8, 8, 4))
    y = b.add(Reshape(), b.add(Transpose((0, 3, 1, 2)), y, shape=SHAPE), shape=(256,))
    y = b.add(Reshape(), y, shape=SHAPE)
    assert kinds(rewritten(lambda n: drop_copies(merge_rearrangements(n)), b, y)) == "pointwise"


def test_a_copy_between_two_edges_stays():
    b = Builder(SHAPE)
    first = b.add(Reshape(), b.add(Reshape(), b.input))
    assert len(rewritten(drop_copies, b, first, b.add(Reshape(), first))) == 2


def test_constants_fold():
    b = Builder(SHAPE)
    y = b.add(Elementwise("add"), b.input, b.add(Pointwise("exp"), b.add(Pointwise("abs"), [-1])))
    assert kinds(rewritten(fold_constants, b, y)) == "elementwise"


def shuffle(b, x, groups):
    batch, channels, *size = x.shape
    x = b.add(Reshape(), x, shape=(batch, groups, channels // groups, *size))
    x = b.add(Transpose((0, 2, 1, 3, 4)), x, shape=(batch, channels // groups, groups, *size))
    return b.add(Reshape(), x, shape=(batch, channels, *size))


@given(
    units=st.lists(
        st.tuples(st.sampled_from([2, 3, 4]), st.sampled_from([FLOAT, BYTES, OTHER_BYTES])),
        min_size=1,
        max_size=4,
    ),
    readers=st.sampled_from([(), (1,), (2, 1), (12,), (12, 1), (12, 12, 1)]),
    rewrite=st.sampled_from([untangle_shuffles, simplify]),
)
def test_shuffles_become_exact_copies(units, readers, rewrite):
    b = Builder((2, 12, 4, 3), *BYTES)
    y, half = b.input, (2, 6, 4, 3)
    for groups, encoding in units:
        kept, moved = (b.add(Slice((0, at, 0, 0), (1,) * 4), y, shape=half) for at in (0, 6))
        moved = convolve(b, b.add(CONVERT, moved, encoding=OTHER_BYTES))
        y = shuffle(b, b.add(Concat(1), kept, moved, shape=y.shape, encoding=encoding), groups)
    y = b.add(CONVERT, y, encoding=BYTES)
    for groups in readers:
        y = convolve(b, y, groups)
    found = kinds(rewritten(rewrite, b, y)).split()
    assert "transpose" not in found
    assert found.count("gather") == (0 if readers in ((1,), (12, 1)) else 1)
