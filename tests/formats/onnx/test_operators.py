"""Operators with random attributes, and in their older forms, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tidl
from tests.onnx_models import Model, assert_close, oracle
from tidl.graph.evaluate import evaluate


def agree(folder, m, output, *shape):
    path, frame = m.save(folder, output), m.normal(*shape)
    expected = oracle(path, frame, optimize=False).values()
    assert_close(evaluate(tidl.load(path), [frame]), expected, 1e-5)


@st.composite
def windows(draw, dilate=True):
    """Spatial sizes, and the attributes of a window that fits them."""
    rank = draw(st.integers(1, 2))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    kernel = each(1, 3)
    attributes = {"kernel_shape": kernel, "strides": each(1, 3)}
    mode = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    if mode == "NOTSET":
        attributes["pads"] = [draw(st.integers(0, side - 1)) for side in kernel * 2]
        attributes |= {"dilations": each(1, 2)} if dilate else {}
    return each(5, 8), attributes | {"auto_pad": mode}


@given(window=windows(), group=st.integers(1, 2))
def test_convolutions(tmp_path, window, group):
    (sizes, attributes), m = window, Model()
    weights = m.normal(6, 4 // group, *attributes["kernel_shape"])
    y = m.Conv(m.input([2, 4, *sizes]), weights, m.normal(6), group=group, **attributes)
    agree(tmp_path, m, y, 2, 4, *sizes)


@given(window=windows(), group=st.integers(1, 2), extra=st.integers(0, 2), stated=st.booleans())
def test_transposed_convolutions(tmp_path, window, group, extra, stated):
    (sizes, attributes), m = window, Model()
    strides = attributes["strides"]
    if stated:
        pairs = zip(sizes, strides, strict=True)
        attributes["output_shape"] = [
            (size - 1) * stride + min(extra + 1, stride) for size, stride in pairs
        ]
    else:
        attributes["output_padding"] = [min(extra, stride - 1) for stride in strides]
    weights = m.normal(4, 6 // group, *attributes["kernel_shape"])
    y = m.ConvTranspose(m.input([1, 4, *sizes]), weights, m.normal(6), group=group, **attributes)
    agree(tmp_path, m, y, 1, 4, *sizes)


@given(window=windows(), ceil_mode=st.integers(0, 1), count_pads=st.sampled_from([None, 0, 1]))
def test_pools(tmp_path, window, ceil_mode, count_pads):
    (sizes, attributes), m = window, Model(opset=19)
    pairs = zip(attributes["kernel_shape"], attributes["strides"], strict=True)
    # onnxruntime turns the surplus of a long stride into a negative pad.
    assume("SAME" not in attributes["auto_pad"] or all(side >= stride for side, stride in pairs))
    x = m.input([1, 2, *sizes])
    if count_pads is None:
        y = m.MaxPool(x, ceil_mode=ceil_mode, **attributes)
    else:
        y = m.AveragePool(x, ceil_mode=ceil_mode, count_include_pad=count_pads, **attributes)
    agree(tmp_path, m, y, 1, 2, *sizes)


@settings(max_examples=100)
@given(
    sizes=st.tuples(*[st.integers(1, 14)] * 4),
    by_scale=st.booleans(),
    convention=st.sampled_from(
        ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    ),
    rounding=st.sampled_from(
        ["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    ),
)
def test_resizes(tmp_path, sizes, by_scale, convention, rounding):
    m, (height, width, *new) = Model(opset=19), sizes
    assume(new != [height, width])
    # Here onnxruntime's coordinates miss whole numbers: from 3 to 1, it floors 1 to 0.
    assume(convention != "half_pixel_symmetric" or rounding not in ("floor", "ceil"))
    mode = {"mode": "linear"} if rounding == "linear" else {"nearest_mode": rounding}
    scales = [1, 1, (new[0] + 0.3) / height, (new[1] + 0.6) / width]
    target = [scales] if by_scale else ["", [1, 2, *new]]
    x = m.input([1, 2, height, width])
    y = m.Resize(x, "", *target, coordinate_transformation_mode=convention, **mode)
    agree(tmp_path, m, y, 1, 2, height, width)


OLD_FORMS = {
    "upsample-7": (7, lambda m, x: m.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5])),
    "upsample-9": (9, lambda m, x: m.Upsample(x, [1.0, 1, 2, 3], mode="linear")),
    "resize-10": (10, lambda m, x: m.Resize(x, [1.0, 1, 0.6, 1.7])),
    "resize-11": (11, lambda m, x: m.Resize(x, np.zeros(0), np.zeros(0), [2, 3, 8, 9])),
    "resize-nhwc": (13, lambda m, x: m.Resize(x, "", [1.0, 2, 2, 1], mode="linear")),
    "softmax-11": (11, lambda m, x: m.Softmax(x, axis=2)),
    "softmax-default": (11, lambda m, x: m.LogSoftmax(x)),
    "clip-7": (7, lambda m, x: m.Clip(x, min=-0.5)),
    "pad-7": (7, lambda m, x: m.Pad(x, pads=[0, 1, -1, 2, 0, 0, 2, -2], value=3.0)),
    "slice-9": (9, lambda m, x: m.Slice(x, starts=[1, -3], ends=[99, -1], axes=[3, 1])),
    "slice-backward": (13, lambda m, x: m.Slice(x, [-1, -99], [-(2**63)] * 2, [2, 3], [-2, -1])),
    "split-11": (11, lambda m, x: m.Split(x, axis=-1, split=[2, 3], outputs=2)[1]),
    "squeeze-11": (11, lambda m, x: m.Squeeze(m.Unsqueeze(x, axes=[-1, 0]), axes=[0])),
    "reduce-11": (11, lambda m, x: m.ReduceSum(x, axes=[-1, 1], keepdims=0)),
    "top-k-9": (9, lambda m, x: m.TopK(x, k=2, axis=2, outputs=2)[1]),
    "batch-norm-7": (7, lambda m, x: m.batch_norm(x, 3, spatial=1, momentum=0.5)),
    "dropout-7": (7, lambda m, x: m.Dropout(x, ratio=0.3, outputs=2)[0]),
    "group-norm-18": (18, lambda m, x: m.GroupNormalization(x, [2.0], [1.0], num_groups=1)),
    "double": (13, lambda m, x: m.Cast(m.Exp(m.Cast(x, to=11)), to=1)),
    "attention": (13, lambda m, x: m.MatMul(x, m.Transpose(x, perm=[0, 1, 3, 2]))),
    "floor-before-division": (13, lambda m, x: m.Div(m.Relu(x), m.Max(x, 1e-12))),
}


@pytest.mark.parametrize("form", OLD_FORMS)
def test_forms_that_the_node_cases_lack(tmp_path, form):
    opset, build = OLD_FORMS[form]
    m = Model(opset)
    agree(tmp_path, m, build(m, m.input([2, 3, 4, 5])), 2, 3, 4, 5)


IN, OUT = (0.04, np.uint8(130)), (0.03, np.uint8(90))
MS = {"domain": "com.microsoft"}


def q_gemm(m, x, *output, **attributes):
    weights = m.random.integers(-127, 128, (3, 20), np.int8)
    encoding = ([0.001, 0.002, 0.003], np.zeros(3, np.int8))
    bias = np.array([-900, 0, 2000], np.int32)
    rows = m.Reshape(x, [20, 6] if attributes.get("transA") else [6, 20])
    return m.QGemm(rows, *IN, weights, *encoding, bias, *output, transB=1, **attributes, **MS)


EXTENSIONS = {
    "gemm": lambda m, x: q_gemm(m, x, *OUT, alpha=0.7, transA=1),
    "gemm to float": q_gemm,
    "where": lambda m, x: m.QLinearWhere(np.arange(5) < 2, x, *IN, x, *OUT, *OUT, **MS),
    "softmax": lambda m, x: m.QLinearSoftmax(x, *IN, 1 / 256, np.uint8(0), axis=2, opset=11, **MS),
    "global mean, channels last": lambda m, x: m.QLinearGlobalAveragePool(
        x, *IN, *OUT, channels_last=1, **MS
    ),
    "pool, channels last": lambda m, x: m.QLinearAveragePool(
        x, *IN, *OUT, kernel_shape=[2, 3], pads=[1] * 4, count_include_pad=1, channels_last=1, **MS
    ),
    "product of two tensors": lambda m, x: m.QLinearMatMul(
        x, *IN, m.Transpose(x, perm=[0, 1, 3, 2]), *IN, 0.5, np.uint8(90)
    ),
    "quick gelu": lambda m, x: m.QuickGelu(m.DequantizeLinear(x, *IN, **MS), **MS),
    "gelu": lambda m, x: m.Gelu(m.DequantizeLinear(x, *IN), **MS),
}


@pytest.mark.parametrize("form", EXTENSIONS)
def test_extensions_that_the_quantized_architectures_lack(tmp_path, form):
    m = Model()
    path = m.save(tmp_path, EXTENSIONS[form](m, m.input([2, 3, 4, 5], np.uint8)))
    frame = m.random.integers(0, 256, (2, 3, 4, 5), np.uint8)
    (result,), (expected,) = evaluate(tidl.load(path), [frame]), oracle(path, frame).values()
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result * 1.0, expected, atol=1 if result.dtype == np.uint8 else 1e-5)


def test_a_quantized_mean_over_any_axes(tmp_path):
    """onnxruntime defines this operator, but has no kernel for it."""
    m = Model()
    x = m.input([2, 3], np.uint8)
    y = m.QLinearReduceMean(x, 2.0, np.uint8(10), 1.0, np.uint8(5), axes=[0], keepdims=0, **MS)
    frame = np.array([[10, 20, 30], [12, 21, 50]], np.uint8)
    assert evaluate(tidl.load(m.save(tmp_path, y)), [frame])[0].tolist() == [7, 26, 65]
