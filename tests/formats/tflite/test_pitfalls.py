"""Faults that other runtimes have shipped. Expected values are worked out by hand."""

import numpy as np
import pytest

from tests.tflite_models import SAME, VALID, Model, options


@pytest.fixture
def result(load, run_everywhere):
    def run(model, values):
        (source,) = model.inputs
        frame = np.broadcast_to(values, source.shape).astype(source.dtype)
        return run_everywhere(load(model), [frame])[0][0]

    return run


def convolution(shape, weights, dtype=np.int8, zero_point=0, gain=1.0, **fields):
    model = Model(dtype)
    source = model.input(*shape, scale=1, zero_point=zero_point)
    stored = model.constant(np.array(weights, dtype), scale=gain)
    inputs = [source, stored, model.integers([0] * len(weights))]
    table = options("Conv2D", **{"strideH": 1, "strideW": 1, **fields})
    model.add("CONV_2D", inputs, model.tensor(scale=1, zero_point=0), table)
    return model


def test_pairs_of_products_do_not_saturate(result):
    model = convolution((1, 1, 1, 2), [[[[127, 127]]]], np.uint8, gain=1 / 256)
    assert result(model, 255).item() == 253


@pytest.mark.parametrize(
    ("size", "taps"), [((4, 5), [[6, 9, 6], [4, 6, 4]]), ((5, 4), [[6, 4], [9, 6], [6, 4]])]
)
def test_uneven_padding_holds_the_zero_point(result, size, taps):
    model = convolution((1, *size, 1), np.ones((1, 3, 3, 1)), zero_point=37, strideH=2, strideW=2)
    assert result(model, 38)[0, :, :, 0].tolist() == taps


@pytest.mark.parametrize(("down", "across"), [(3, 4), (4, 3)])
def test_unequal_strides(result, down, across):
    for height, width in [(2, 2), (5, 6), (6, 5), (9, 8)]:
        fields = {"strideH": down, "strideW": across, "padding": VALID}
        model = convolution((1, height, width, 1), np.ones((1, 2, 2, 1)), **fields)
        expected = np.full((1, (height - 2) // down + 1, (width - 2) // across + 1, 1), 4, np.int8)
        np.testing.assert_array_equal(result(model, 1), expected, strict=True)


def test_dilation_spreads_one_lit_pixel(result):
    kernel = np.arange(1, 10).reshape(1, 3, 3, 1)
    model = convolution((1, 5, 5, 1), kernel, dilationHFactor=2, dilationWFactor=2)
    lit, expected = np.zeros((2, 1, 5, 5, 1))
    lit[0, 2, 2] = 1
    expected[:, ::2, ::2] = kernel[:, ::-1, ::-1]
    np.testing.assert_array_equal(result(model, lit), expected)


def test_an_average_does_not_count_padding(result):
    model = Model(np.uint8)
    source = model.input(1, 1, 1, 1, scale=1, zero_point=128)
    table = options("Pool2D", padding=SAME, strideH=1, strideW=1, filterHeight=3, filterWidth=3)
    model.add("AVERAGE_POOL_2D", [source], model.like(source), table)
    assert result(model, 128 + 9).item() == 128 + 9


def test_a_bias_survives_tiny_and_zero_weights(result):
    model = Model()
    source = model.input(1, 1, 1, 1, scale=1, zero_point=0)
    weights = model.constant(np.int8([1, 0]).reshape(2, 1, 1, 1), scale=[2.0**-29, 1])
    inputs = [source, weights, model.integers([3 << 29, 3])]
    table = options("Conv2D", strideH=1, strideW=1)
    model.add("CONV_2D", inputs, model.tensor(scale=1, zero_point=0), table)
    assert result(model, 100).ravel().tolist() == [3, 3]


def transposed(source_shape, weights, scales, output_shape, stride):
    model = Model()
    source = model.input(*source_shape, scale=1, zero_point=0)
    inputs = [model.integers(output_shape), model.constant(np.int8(weights), scale=scales), source]
    table = options("TransposeConv", padding=VALID, strideH=stride, strideW=stride)
    model.add("TRANSPOSE_CONV", inputs, model.tensor(scale=1, zero_point=0), table)
    return model


@pytest.mark.parametrize(("channels", "expected"), [(3, [5, 22, 68]), (2, [5, 22])])
def test_transposed_scales_follow_the_output_channels(result, channels, expected):
    weights = np.arange(1, 2 * channels + 1).reshape(channels, 1, 1, 2)
    model = transposed((1, 1, 1, 2), weights, [1, 2, 4][:channels], (1, 1, 1, channels), 1)
    assert result(model, [1, 2]).ravel().tolist() == expected


def test_a_stated_output_size_is_kept(result):
    model = transposed((1, 2, 2, 1), np.ones((1, 3, 3, 1)), 1, (1, 6, 6, 1), 2)
    overlaps = [1, 1, 2, 1, 1, 0]
    np.testing.assert_array_equal(result(model, 1)[0, :, :, 0], np.outer(overlaps, overlaps))


@pytest.mark.parametrize(
    ("table", "convention", "expected"),
    [
        ("ResizeBilinear", None, [[0, 20, 30], [0, 60], [0]]),
        ("ResizeBilinear", "alignCorners", [[0, 15, 30], [0, 90], [0]]),
        ("ResizeBilinear", "halfPixelCenters", [[0, 15, 30], [15, 75], [30]]),
        ("ResizeNearestNeighbor", None, [[0, 0, 30], [0, 60], [0]]),
        ("ResizeNearestNeighbor", "alignCorners", [[0, 30, 30], [0, 90], [0]]),
        ("ResizeNearestNeighbor", "halfPixelCenters", [[0, 30, 30], [30, 90], [30]]),
    ],
)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_resized_ramps(result, dtype, table, convention, expected):
    kind = "RESIZE_BILINEAR" if table == "ResizeBilinear" else "RESIZE_NEAREST_NEIGHBOR"
    for size, ramp in zip((2, 4, 3), expected, strict=True):
        model = Model(dtype)
        source = model.input(1, 1, size, 1)
        fields = options(table, **({convention: True} if convention else {}))
        model.add(kind, [source, model.integers([1, len(ramp)])], model.like(source), fields)
        assert result(model, 30 * np.arange(size)[:, None]).ravel().tolist() == ramp


def test_convolutions_round_twice_and_dense_layers_once(result, agree):
    accumulators = np.int8([1, -1, 2, -2, 6, -6]).reshape(1, 6, 1, 1)
    twice = convolution(accumulators.shape, [[[[1]]]], gain=0.25)
    once = Model()
    inputs = [
        once.input(1, 6, 1, 1, scale=1, zero_point=0),
        once.constant(np.int8([[1]]), scale=0.25),
    ]
    once.add(
        "FULLY_CONNECTED", inputs, once.tensor(scale=1, zero_point=0), options("FullyConnected")
    )
    assert result(twice, accumulators).ravel().tolist() == [1, 0, 1, -1, 2, -2]
    assert result(once, accumulators).ravel().tolist() == [0, 0, 1, -1, 2, -2]
    for model in (twice, once):
        agree(model, [accumulators])
