"""The reference arithmetic against scalar loops and values worked out by hand."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.graph.layers import compute
from tidl import TidlError
from tidl.graph import ops
from tidl.graph.fixed_point import Requantization
from tidl.graph.ops import Averaging, Blending, Samples, Sampling, Window
from tidl.graph.ops.window import surplus

PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))
BYTE = (np.uint8, 1.0, 0)


def taps(window, row, column):
    """Each tap of one window, and the position that it meets."""
    for tap in np.ndindex(window.kernel):
        yield (
            tap,
            tuple(
                at * window.strides[axis] + tap[axis] * window.dilations[axis] - window.pads[axis]
                for axis, at in enumerate((row, column))
            ),
        )


def inside(position, size):
    return all(0 <= at < side for at, side in zip(position, size, strict=True))


@given(
    window=st.builds(Window, PAIRS, PAIRS, PAIRS, st.tuples(*[st.integers(0, 2)] * 4)),
    groups=st.integers(1, 2),
    transposed=st.booleans(),
    channels_last=st.booleans(),
)
def test_convolution(window, groups, transposed, channels_last):
    random = np.random.default_rng(0)
    image = random.integers(0, 256, (1, 2, 7, 8), np.uint8)
    weights = random.integers(-300, 300, (4, 2 // groups, *window.kernel), np.int16)
    bias, gains = np.array([-5000, 0, 77, 9000]), [2**-9, 2**-10, 2**-11, 2**-8]
    size = (9, 11) if transposed else window.output_size(7, 8)
    sums = np.zeros((4, *size), object)
    for channel, depth, row, column in np.ndindex(
        4, 2 // groups, *((7, 8) if transposed else size)
    ):
        plane = image[0, channel * groups // 4 * (2 // groups) + depth]
        for tap, met in taps(window, row, column):
            read, written = ((row, column), met) if transposed else (met, (row, column))
            if inside(read, (7, 8)) and inside(written, size):
                sums[channel][written] += (int(plane[read]) - 99) * int(
                    weights[channel, depth][tap]
                )
    expected = np.zeros((1, 4, *size))
    for at, total in np.ndenumerate(sums):
        expected[0][at] = min(max(round((total + bias[at[0]]) * gains[at[0]]) + 120, 0), 255)
    if channels_last:
        image, expected = image.transpose(0, 2, 3, 1), expected.transpose(0, 2, 3, 1)
    op = ops.Convolution(
        weights=weights,
        bias=bias,
        requantization=Requantization.float32(gains),
        window=window,
        groups=groups,
        transposed=transposed,
        extra=surplus(size, window.spread_size(7, 8)) if transposed else (0, 0),
        channels_last=channels_last,
    )
    result = compute(op, [image], expected.shape, (1.0, 99), (np.uint8, 1.0, 120))
    np.testing.assert_array_equal(result, expected)


@given(kernel=PAIRS, strides=PAIRS, count_pads=st.booleans())
def test_pools(kernel, strides, count_pads):
    window = Window(kernel, strides, pads=(kernel[0] - 1, 0, 0, kernel[1] - 1))
    image = np.random.default_rng(0).integers(-128, 128, (1, 1, 5, 6), np.int8)
    shape = (1, 1, *window.output_size(5, 6))
    rules = {
        Averaging.RESCALED: round,
        Averaging.HALF_UP: lambda mean: math.floor(mean + Fraction(1, 2)),
        Averaging.HALF_AWAY: lambda mean: math.trunc(mean + Fraction(1 if mean > 0 else -1, 2)),
    }
    largest = compute(ops.MaxPool(window), [image], shape)
    means = {
        rule: compute(ops.AveragePool(window, False, count_pads, rule), [image], shape, (1.0, 0))
        for rule in rules
    }
    for at in np.ndindex(shape):
        seen = [int(image[0, 0][met]) for _, met in taps(window, *at[2:]) if inside(met, (5, 6))]
        assert largest[at] == max(seen)
        mean = Fraction(sum(seen), math.prod(kernel) if count_pads else len(seen))
        assert {rule: means[rule][at] for rule in rules} == {r: f(mean) for r, f in rules.items()}


def test_dense_reads_rows_whatever_the_shapes():
    weights = np.array([[1, 2, 3], [-1, 0, 1]], np.int8)
    requantization = Requantization.float32([1, 0.5])
    op = ops.Dense(
        weights=weights, bias=np.array([10, 20]), requantization=requantization, shape=(4,)
    )
    rows = np.array([[[2, 3], [4, 1], [1, 5]]], np.uint8)
    assert compute(op, [rows], (4,), (1.0, 1), BYTE).tolist() == [24, 11, 22, 12]


def test_elementwise_rules():
    a, b = np.array([[5], [200]], np.uint8), np.array([3, 4, 255], np.uint8)
    in_integers = ops.Elementwise("subtract", (3, 2), Requantization.float32(0.5))
    assert compute(in_integers, [a, b], (2, 3), (1.0, 1), BYTE).tolist() == [
        [4, 3, 0],
        [255, 255, 44],
    ]
    real = ops.Elementwise("multiply")
    assert compute(real, [a, b], (2, 3), (0.5, 1), BYTE).tolist() == [[2, 3, 254], [100, 149, 255]]
    table = np.subtract.outer(np.arange(256), np.arange(256)).astype(np.uint8)
    looked_up = compute(ops.Elementwise("add", table=table), [a, b], (2, 3), (1.0, 0))
    assert looked_up.tolist() == [[2, 1, 6], [197, 196, 201]]


def test_a_table_of_signed_bytes_starts_at_the_lowest():
    op = ops.Pointwise("any", table=np.arange(256, dtype=np.uint8))
    assert compute(op, [np.int8([-128, 0, 127])], (3,), (1.0, 0), BYTE).tolist() == [0, 128, 255]


def test_quantizing_rounds_to_even_saturates_and_zeroes_nan():
    values = np.float32([0.25, 0.75, -1e9, np.inf, np.nan])
    result = compute(ops.Pointwise("identity"), [values], (5,), (), (np.int8, 0.5, 10))
    assert result.tolist() == [10, 12, -128, 127, 10]


def test_a_mean_on_bytes_removes_the_zero_point():
    op = ops.Reduce("mean", (1,), gain=3, requantization=Requantization.float32(1 / 8))
    assert compute(op, [np.uint8([[10, 18], [50, 54]])], (2,), (1.0, 10), BYTE).tolist() == [3, 32]


@pytest.mark.parametrize(
    ("round_down", "expected"), [(False, [23, 63, 170]), (True, [23, 62, 170])]
)
def test_softmax_on_bytes(round_down, expected):
    op = ops.Softmax((0,), beta=2.0, round_down=round_down)
    assert (
        compute(op, [np.int8([5, 6, 7])], (3,), (0.5, 0), (np.uint8, 2**-8, 0)).tolist() == expected
    )


@pytest.mark.parametrize("blending", Blending)
def test_blending_rounds_ties_away_from_zero(blending):
    rows, columns = Samples.linear(np.array([0, 1.0]), 2), Samples.linear(np.array([0.5, 9]), 2)
    op = ops.Resize(Sampling(points=rows), Sampling(points=columns), blending=blending)
    assert compute(op, [np.int8([[[[2, 3], [-2, -3]]]])], (1, 1, 2, 2)).ravel().tolist() == [
        3,
        3,
        -3,
        -3,
    ]


def test_concat_brings_its_inputs_to_one_scale():
    pieces = [np.uint8([10, 13]), np.uint8([255])]
    result = compute(ops.Concat(0), pieces, (3,), (1.0, 10), (np.int8, 2.0, -5))
    assert result.tolist() == [-5, -3, 117]


def test_suppression_is_per_class_and_padded():
    boxes = np.float32([[[0, 0, 10, 10], [11, 11, 1, 1], [20, 20, 30, 30]]])
    scores = np.float32([[[0.8, 0.9, 0.5], [0.7, 0.1, 0.6]]])
    op = ops.NonMaxSuppression(2, 0.5, 0.5)
    result = compute(op, [boxes, scores], (4, 3), (), (np.int64,))
    assert result.tolist() == [[0, 0, 1], [0, 1, 0], [0, 1, 2], [-1, -1, -1]]


IMAGE = np.zeros((1, 2, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        (ops.Reshape((33,)), (33,)),
        (ops.Transpose((0, 1, 2, 2)), (1, 2, 4, 4)),
        (ops.Slice.along(2, 1, 4), (1, 2, 4, 4)),
        (ops.Slice(((None, None, 0),)), (1, 2, 4, 4)),
        (ops.Broadcast((1, 4, 4, 4)), (1, 4, 4, 4)),
        (ops.Pad(((0, 0), (0, 0), (0, 0), (-1, 1))), (1, 2, 4, 4)),
        (ops.Concat(4), (1, 2, 4, 4)),
        (ops.MaxPool(Window((2, 2), (2, 2)), extra=(1, 0)), (1, 2, 3, 2)),
        (ops.MaxPool(Window((1, 1), pads=(1, 0, 0, 0))), (1, 2, 5, 4)),
        (ops.Reduce("sum", (1, 1)), (8,)),
        (ops.Softmax((1, 3)), (1, 2, 4, 4)),
        (ops.Pointwise("clip"), (1, 2, 4, 4)),
        (ops.Resize(*[Sampling(points=Samples.nearest(np.array([4])))] * 2), (1, 2, 1, 1)),
        (ops.Dense(weights=np.zeros((3, 5), np.float32), bias=np.zeros(3, np.float32)), (3,)),
    ],
)
def test_what_would_leave_its_tensors_is_refused(op, shape):
    with pytest.raises(TidlError):
        compute(op, [IMAGE], shape)


ONE_FILTER = {"weights": np.ones((5, 2, 3, 3), np.float32), "bias": np.zeros(5, np.float32)}


@pytest.mark.parametrize(("height", "width"), [(7, 8), (12, 5), (21, 16)])
@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (ops.Reshape((2, -1)), lambda h, w: (2, h * w)),
        (
            ops.Slice(((0, 1, 1), (None, None, -1), (1, -1, 2))),
            lambda h, w: (1, 2, (h - 1) // 2, w),
        ),
        (ops.MaxPool(Window((2, 2), (2, 2))), lambda h, w: (1, 2, h // 2, w // 2)),
        (
            ops.AveragePool(Window((2, 2), (2, 2)), ceil_mode=True),
            lambda h, w: (1, 2, math.ceil(h / 2), math.ceil(w / 2)),
        ),
        (
            ops.Resize(Sampling(factor=1.5), Sampling("floor", size=9)),
            lambda h, w: (1, 2, 3 * h // 2, 9),
        ),
        (
            ops.Convolution(
                **ONE_FILTER,
                window=Window((3, 3), (2, 2), pads=(1, 1, 1, 1)),
                transposed=True,
                extra=(1, 0),
            ),
            lambda h, w: (1, 5, 2 * h, 2 * w - 1),
        ),
        (ops.Reduce("sum", (2,), keep_axes=True), lambda h, w: (1, 2, 1, w)),
        (ops.ArgMax(1), lambda h, w: (1, h, w)),
    ],
)
def test_one_operation_serves_any_size(op, expected, height, width):
    image = np.zeros((1, 2, height, width), np.float32)
    target = (np.int32,) if isinstance(op, ops.ArgMax) else None
    assert compute(op, [image], expected(height, width), (), target).shape == expected(
        height, width
    )


def test_indices_are_checked_in_every_frame():
    with pytest.raises(TidlError, match="leave an axis"):
        compute(ops.Gather(1), [IMAGE, np.int32([2])], (1, 1, 4, 4))
