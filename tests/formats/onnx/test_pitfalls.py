"""Faults that other int8 runtimes have shipped. Expected values are worked out here."""

import itertools
import math
from fractions import Fraction

import numpy as np
import onnx
import pytest

import tidl
from tests.onnx_models import Model, run
from tests.systems import link

pytestmark = pytest.mark.usefixtures("instruction_set")


def through(folder, build, frame, source=(1, 0), target=(1, 0), backends=("CpuAcc",)):
    """Stored bytes in, and stored bytes out, of the float nodes that `build` adds."""
    frame = np.asarray(frame, np.uint8)
    model = Model(opset=19)
    real = build(model, model.dequantize(model.input(frame.shape, np.uint8), *source))
    network = tidl.load(model.save(folder, model.quantize(real, *target)))
    with tidl.Session(network, devices=1, threads=1, backends=backends) as session:
        return session.run(frame)[0]


def weights(model, integers, scales=1.0, axis=0):
    zeros = np.zeros(np.shape(scales), np.int8)
    return model.DequantizeLinear(
        np.asarray(integers, np.int8), np.float32(scales), zeros, axis=axis
    )


def test_two_full_products_do_not_saturate_16_bits(tmp_path):
    def build(m, x):
        return m.Conv(x, weights(m, np.full((1, 2, 1, 1), 127)))

    assert through(tmp_path, build, np.full((1, 2, 1, 1), 255), target=(256, 0)).item() == 253


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("size", [(4, 5), (5, 4)])
def test_uneven_padding_is_filled_with_the_zero_point(tmp_path, size, mode):
    steps, kernel = np.arange(20).reshape(size) % 7 - 3, np.arange(9).reshape(3, 3) - 3

    def build(m, x):
        return m.Conv(x, weights(m, kernel[None, None]), strides=[2, 2], auto_pad=mode)

    even = (0, 1) if mode == "SAME_UPPER" else (1, 0)
    padded = np.pad(steps, [even if side == 4 else (1, 1) for side in size])
    expected = (np.lib.stride_tricks.sliding_window_view(padded, (3, 3))[::2, ::2] * kernel).sum(
        (2, 3)
    )
    result = through(tmp_path, build, steps[None, None] + 77, (1, 77), (1, 128))
    np.testing.assert_array_equal(result[0, 0], expected + 128)


@pytest.mark.parametrize("strides", [(3, 4), (4, 3)])
def test_unequal_strides(tmp_path, strides):
    def build(m, x):
        return m.Conv(x, weights(m, np.ones((1, 1, 3, 3))), strides=strides, pads=[1] * 4)

    for size in itertools.product((1, 4, 5, 9), repeat=2):
        rows, columns = (
            [3 - (at == 0) - (at == side - 1) for at in range(0, side, stride)]
            for side, stride in zip(size, strides, strict=True)
        )
        result = through(tmp_path, build, np.ones((1, 1, *size)))
        np.testing.assert_array_equal(result[0, 0], np.outer(rows, columns))


def test_dilation_spreads_one_lit_pixel(tmp_path):
    frame, kernel = np.zeros((1, 1, 5, 5)), np.arange(1, 10).reshape(3, 3)
    frame[0, 0, 2, 2] = 1

    def build(m, x):
        return m.Conv(x, weights(m, kernel[None, None]), dilations=[2, 2], pads=[2] * 4)

    expected = np.zeros((5, 5))
    expected[::2, ::2] = kernel[::-1, ::-1]
    np.testing.assert_array_equal(through(tmp_path, build, frame)[0, 0], expected)


@pytest.mark.parametrize(("operator", "expected"), [("MaxPool", [2, 6]), ("AveragePool", [2, 5])])
def test_ceil_mode_starts_no_window_in_the_padding(tmp_path, operator, expected):
    def build(m, x):
        return getattr(m, operator)(x, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)

    assert through(tmp_path, build, [[[2, 4, 6]]]).ravel().tolist() == expected


def test_an_average_does_not_count_what_ceil_mode_adds(tmp_path):
    def build(m, x):
        return m.AveragePool(x, kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1)

    assert through(tmp_path, build, [[[1, 1, 1]]], target=(0.01, 0)).ravel().tolist() == [100, 100]


@pytest.mark.parametrize(("count_pads", "expected"), [(1, 1), (0, 9)])
def test_an_average_counts_pads_as_real_zeros(tmp_path, count_pads, expected):
    def build(m, x):
        return m.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=count_pads)

    assert through(tmp_path, build, [[[[137]]]], (1, 128), (1, 128)).item() == 128 + expected


@pytest.mark.parametrize("scale", [1e-9 / 127, 1e-30, 0])
def test_a_bias_survives_tiny_weights(tmp_path, scale):
    def build(m, x):
        integers = np.reshape([127, 0, 1], (3, 1, 1, 1))
        return m.Conv(x, weights(m, integers, [scale, scale, 1]), [3.0, 3.0, 3.0])

    # No accumulator holds a bias of 1e31 steps, so those layers run in float.
    backends = ["CpuAcc"] if scale > 1e-20 else ["CpuAcc", "CpuRef"]
    result = through(tmp_path, build, [[[[20]]]], (0.1, 0), (0.1, 0), backends)
    assert result.ravel().tolist() == [30, 30, 50]


def test_a_bias_at_the_edge_of_32_bits_does_not_wrap(tmp_path):
    """onnxruntime's quantizer writes such biases, and its kernels then wrap."""

    def build(m, x):
        bias = m.DequantizeLinear(np.int32([5 - 2**31]), 2.0**-26)
        return m.Conv(x, weights(m, [[[[-100]]]], 2.0**-26), bias)

    assert through(tmp_path, build, [[[[255]]]], target=(1, 100)).item() == 100 - 32


@pytest.mark.parametrize("scales", [(1, 2, 3), (1, 3)])
def test_transposed_convolutions_scale_their_output_channels(tmp_path, scales):
    integers = np.arange(1, 1 + 2 * len(scales)).reshape(2, -1)

    def build(m, x):
        return m.ConvTranspose(x, weights(m, integers[:, :, None, None], scales, axis=1))

    result = through(tmp_path, build, np.reshape([2, 5], (1, 2, 1, 1)))
    np.testing.assert_array_equal(result.ravel(), ([2, 5] @ integers) * scales)


def test_a_transposed_convolution_gives_its_stated_size(tmp_path):
    def build(m, x):
        kernel = weights(m, np.ones((1, 1, 3, 3)))
        return m.ConvTranspose(x, kernel, strides=[2, 2], output_shape=[6, 6])

    frame, expected = np.array([[1, 2], [4, 8]]), np.zeros((6, 6))
    for (row, column), value in np.ndenumerate(frame):
        expected[2 * row : 2 * row + 3, 2 * column : 2 * column + 3] += value
    np.testing.assert_array_equal(through(tmp_path, build, frame[None, None])[0, 0], expected)


HALF = Fraction(1, 2)
COORDINATES = {
    "half_pixel": lambda at, old, new: (at + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda at, old, new: (at + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda at, old, new: (at + HALF) * old / new - HALF if new > 1 else 0,
    "align_corners": lambda at, old, new: Fraction(at * (old - 1), max(new - 1, 1)),
    "asymmetric": lambda at, old, new: Fraction(at * old, new),
    "tf_half_pixel_for_nn": lambda at, old, new: (at + HALF) * old / new,
}
ROUNDINGS = {
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
    "linear": lambda at: at,
}


@pytest.mark.parametrize("convention", COORDINATES)
def test_resize_conventions(tmp_path, convention):
    for (old, new), rounding in itertools.product([(2, 3), (4, 2), (3, 1)], ROUNDINGS):
        mode = {"mode": "linear"} if rounding == "linear" else {"nearest_mode": rounding}

        def build(m, x, sizes=(1, 1, new, new), mode=mode):
            return m.Resize(x, "", "", sizes, coordinate_transformation_mode=convention, **mode)

        places = [ROUNDINGS[rounding](COORDINATES[convention](at, old, new)) for at in range(new)]
        places = np.clip(np.array(places, float), 0, old - 1)
        ramp = np.add.outer(60 * np.arange(old), 6 * np.arange(old))
        result = through(tmp_path, build, ramp[None, None])[0, 0]
        expected = np.rint(np.add.outer(60 * places, 6 * places))
        np.testing.assert_array_equal(result, expected, f"{old} to {new}, {rounding}")


@pytest.mark.parametrize(
    ("stored", "expected"), [(129, 0), (127, 0), (130, 0), (134, 2), (122, -2)]
)
def test_onnx_rounds_once_with_ties_to_even(tmp_path, stored, expected):
    def build(m, x):
        return m.Conv(x, weights(m, [[[[1]]]]))

    assert through(tmp_path, build, [[[[stored]]]], (1, 128), (4, 128)).item() == 128 + expected


def test_a_score_beside_box_coordinates_survives(tmp_path):
    m = Model()
    boxes = m.dequantize(m.input([1, 4], np.uint8, "boxes"), 640 / 250)
    scores = m.dequantize(m.input([1, 1], np.uint8, "scores"), 0.9 / 250)
    path = m.save(tmp_path, m.Concat(boxes, scores, axis=1))
    (result,) = run(path, np.full((1, 4), 250, np.uint8), np.full((1, 1), 250, np.uint8))
    np.testing.assert_allclose(result, [[640, 640, 640, 640, 0.9]], rtol=1e-6)


def test_symbolic_sizes(tmp_path):
    m = Model()
    path = m.save(tmp_path, m.Relu(m.input(["batch", 1, "height", 2])))
    frame = np.arange(-6, 6, dtype=np.float32).reshape(2, 1, 3, 2)
    (result,) = run(path, frame, input_shapes={"x": (2, 1, 3, 2)})
    np.testing.assert_array_equal(result, np.maximum(frame, 0))
    m = Model()
    network = tidl.load(m.save(tmp_path, m.Relu(m.input(["batch", 3]))))
    assert network.inputs[0].shape == network.outputs[0].shape == (1, 3)


@pytest.fixture
def external(tmp_path):
    m = Model()
    proto = m.proto(m.Add(m.Mul(m.input([3]), [1.0, 2.0, 3.0]), [10.0, 20.0, 30.0]))
    path = tmp_path / "models" / "model.onnx"
    path.parent.mkdir()
    onnx.save(proto, path, save_as_external_data=True, location="side.bin", size_threshold=0)
    return path


def test_external_weights_load_from_another_working_directory(external, monkeypatch):
    monkeypatch.chdir(external.parents[1])
    assert run("models/model.onnx", np.ones(3, np.float32))[0].tolist() == [11, 22, 33]


def test_external_weights_need_the_models_path(external, monkeypatch):
    monkeypatch.chdir(external.parent)
    with pytest.raises(tidl.TidlError, match=r"side\.bin.*by its path"):
        tidl.load(external.read_bytes())


def test_a_model_and_its_weights_may_both_be_links_into_one_store(external):
    store = external.parents[1] / "blobs"
    store.mkdir()
    for number, path in enumerate((external, external.with_name("side.bin"))):
        link(path, path.rename(store / str(number)))
    assert run(external, np.ones(3, np.float32))[0].tolist() == [11, 22, 33]


def test_missing_or_short_external_weights_are_named(external):
    side = external.with_name("side.bin")
    side.write_bytes(side.read_bytes()[:-1])
    with pytest.raises(tidl.TidlError, match=r"side\.bin.*cut short"):
        tidl.load(external)
    side.unlink()
    with pytest.raises(tidl.TidlError, match=r"side\.bin.*missing"):
        tidl.load(external)


@pytest.mark.parametrize("location", ["../side.bin", "..\\side.bin", "{outside}", "link.bin"])
def test_weights_outside_the_models_folder_are_refused(external, location):
    outside = external.with_name("side.bin").rename(external.parents[1] / "side.bin")
    if location == "link.bin":
        link(external.with_name(location), outside)
    proto = onnx.load(external, load_external_data=False)
    for tensor in proto.graph.initializer:
        (entry,) = (entry for entry in tensor.external_data if entry.key == "location")
        entry.value = location.format(outside=outside)
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(tidl.TidlError, match="outside the model's folder"):
        tidl.load(external)


@pytest.mark.parametrize(
    ("variance", "problem"), [((), "no variance"), (("",), "no variance"), (("lost",), "'lost'")]
)
def test_a_batch_norm_without_its_variance_is_refused(tmp_path, variance, problem):
    m = Model()
    y = m.BatchNormalization(m.input([1, 1, 2, 2]), [1.0], [0.0], [0.0], *variance, name="norm")
    with pytest.raises(tidl.TidlError, match=f"node 'norm'.*{problem}"):
        tidl.load(m.save(tmp_path, y))


def test_the_infinite_scale_that_a_mask_leaves_is_refused_with_a_remedy(tmp_path):
    m = Model()
    path = m.save(tmp_path, m.qdq(m.input((1, 4)), np.inf))
    with pytest.raises(tidl.TidlError, match=r"its scale is inf.*tidl\.quantize"):
        tidl.load(path)
