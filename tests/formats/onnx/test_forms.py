"""Forms that exporters and quantizers write beside the plain ones, against onnxruntime."""

import logging

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

import tidl
from tests.onnx_models import Model, assert_close, declare, oracle

MICROSOFT = "com.microsoft"
IMAGE = (1, 2, 4, 4)


@pytest.fixture
def agree(tmp_path):
    """Each backend alone must give onnxruntime's outputs, also once the network is saved."""

    def check(proto, *frames, tolerance=1e-5):
        onnx.save(proto, path := tmp_path / "model.onnx")
        frames = frames or (Model().normal(*IMAGE),)
        expected = list(oracle(path, *frames, optimize=False).values())
        tidl.save(tidl.load(path), tmp_path / "model.tidl")
        network = tidl.load(tmp_path / "model.tidl")
        for backend in ("CpuAcc", "CpuRef"):
            with tidl.Session(network, threads=1, backends=[backend]) as session:
                assert_close(session.run(frames), expected, tolerance)
        return network

    return check


def typed(m, *outputs):
    """With the outputs' types, as exporters state them."""
    return onnx.shape_inference.infer_shapes(m.proto(*outputs))


def function(name, nodes, overload=""):
    made = helper.make_function("mine", name, ["a"], ["b"], nodes, [helper.make_opsetid("", 17)])
    made.overload = overload
    return made


def test_functions_are_told_apart_by_their_overloads(agree):
    m = Model()
    x, kinds = m.input(IMAGE), ("Relu", "Neg")
    outputs = [m.F(x, domain="mine") for _ in kinds]
    for node, kind in zip(m.nodes, kinds, strict=True):
        node.overload = kind
    functions = [function("F", [helper.make_node(kind, ["a"], ["b"])], kind) for kind in kinds]
    proto = m.proto(*outputs, functions=functions)
    proto.ir_version = 10
    agree(proto)


def test_a_function_may_be_alone_in_stating_the_opset():
    m = Model()
    functions = [function("F", [helper.make_node("Softmax", ["a"], ["b"])])]
    proto = m.proto(m.F(m.input(IMAGE), domain="mine"), functions=functions)
    del proto.opset_import[-1]
    (result,) = tidl.Session(tidl.load(proto.SerializeToString())).run(m.normal(*IMAGE))
    np.testing.assert_allclose(result.sum(-1), 1, rtol=1e-6)


def test_a_name_inside_a_branch_does_not_hide_the_callers():
    node, m = helper.make_node, Model()
    steps = [node("Abs", ["a"], ["x"]), node("Sub", ["x", "a"], ["z"])]
    branch = helper.make_graph(steps, "branch", [], [declare("z", IMAGE)])
    body = [
        node("Constant", [], ["yes"], value=numpy_helper.from_array(np.array(True))),
        node("If", ["yes"], ["b"], then_branch=branch, else_branch=branch),
    ]
    proto = m.proto(m.F(m.input(IMAGE), domain="mine"), functions=[function("F", body)])
    frame = m.normal(*IMAGE)
    (result,) = tidl.Session(tidl.load(proto.SerializeToString())).run(frame)
    np.testing.assert_array_equal(result, np.abs(frame) - frame)


def sparse(indices, values=(2, 3)):
    stored = numpy_helper.from_array(np.float32(values), "w")
    return helper.make_sparse_tensor(stored, numpy_helper.from_array(np.int64(indices)), [4, 4])


@pytest.mark.parametrize("is_node", [False, True])
@pytest.mark.parametrize("weights", [sparse([0, 9]), sparse([[0, 3], [2, 1]]), sparse([], [])])
def test_sparse_weights(agree, weights, is_node):
    m = Model()
    x = m.input(IMAGE)
    proto = m.proto(m.Add(x, m.MatMul(x, m.Constant(sparse_value=weights) if is_node else "w")))
    proto.graph.sparse_initializer.extend([] if is_node else [weights])
    agree(proto)


@pytest.mark.parametrize("indices", [[0, 16], [-1, 2], [[0, 4], [1, 1]], [[0], [1]], [1]])
def test_sparse_indices_must_fit(indices):
    m = Model()
    proto = m.proto(m.Add(m.input(IMAGE), m.Constant(sparse_value=sparse(indices))))
    with pytest.raises(tidl.TidlError, match=r"'w' needs an index inside \(4, 4\)"):
        tidl.load(proto.SerializeToString())


def nothing(m, x, axis=0):
    return m.Slice(x, [1], [1], [axis])


def joined(m, x, empty):
    return m.Concat(x, empty, axis=1)


NO_INDICES = np.zeros(0, np.int64)
ODD_FORMS = {
    "product of no sides": lambda m, x: m.Reshape(
        x, m.Concat(m.ReduceProd(nothing(m, m.Shape(x))), [-1], axis=0)
    ),
    "arithmetic on no sides": lambda m, x: m.Reshape(
        x, m.Concat(m.Neg(m.Mul(nothing(m, m.Shape(x)), 2)), [-1], axis=0)
    ),
    "sum of nothing": lambda m, x: m.Add(x, m.ReduceSum(nothing(m, x, 1), [1])),
    "maximum of nothing": lambda m, x: m.Max(x, m.ReduceMax(nothing(m, x, 1), axes=[1])),
    "activation of nothing": lambda m, x: joined(m, x, m.Sigmoid(nothing(m, x, 1))),
    "choice of nothing": lambda m, x: joined(m, x, m.Where(True, nothing(m, x, 1), 1.0)),
    "no indices": lambda m, x: joined(m, x, m.Gather(x, NO_INDICES, axis=1)),
    "no repeats": lambda m, x: joined(m, x, m.Tile(x, [1, 0, 1, 1])),
    "no range": lambda m, x: joined(m, x, m.Gather(x, m.Range(3, 3, 1), axis=1)),
    "no updates": lambda m, x: m.ScatterND(x, NO_INDICES[:, None], np.zeros((0, *IMAGE[1:]))),
    "expanded nothing": lambda m, x: joined(m, x, m.Expand(np.zeros((0, 1, 1)), [1, 0, 4, 4])),
    "padded nothing": lambda m, x: joined(m, x, m.Pad(nothing(m, x, 1), [0, 1] + [0] * 6, 3.0)),
    "no depth": lambda m, x: m.Add(x, m.MatMul(nothing(m, x, 3), np.zeros((0, 4)))),
    "empty piece": lambda m, x: m.Concat(*m.Split(x, [1, 0, 3], axis=2, outputs=3)[::-1], axis=2),
    "backwards to the end": lambda m, x: m.Slice(x, [2], [2**63 - 1], [3], [-1]),
    "blank auto_pad": lambda m, x: m.conv(x, 2, 3, auto_pad="", pads=[1, 0, 0, 1]),
    "pads said twice": lambda m, x: m.MaxPool(
        x, kernel_shape=[2, 2], auto_pad="SAME_UPPER", pads=[0, 0, 1, 1]
    ),
    "computed bias": lambda m, x: m.Conv(
        x, m.normal(2, 2, 1, 1), m.ReduceSum(x, [0, 2, 3], keepdims=0)
    ),
    "dropout mask": lambda m, x: m.Where(m.Dropout(x, outputs=2)[1], x, 1.0),
    "repeated axes": lambda m, x: m.ReduceSum(x, [1, -3]),
    "unstated output": lambda m, x: m.Einsum(x, m.normal(4, 3), equation="...ji,ia"),
    "ellipses": lambda m, x: m.Einsum(x, m.normal(1, 2, 4, 3), equation="...ij,...jk->k...i"),
    "through float16": lambda m, x: m.Cast(m.Cast(x, to=TensorProto.FLOAT16), to=TensorProto.FLOAT),
    "through int16": lambda m, x: m.Cast(
        m.Cast(m.Cast(m.Mul(x, 9e4), to=TensorProto.INT32), to=TensorProto.INT16), to=1
    ),
}


@pytest.mark.parametrize("name", ODD_FORMS)
def test_odd_forms(agree, name):
    m = Model()
    agree(m.proto(ODD_FORMS[name](m, m.input(IMAGE))))


@pytest.mark.parametrize(
    ("mode", "antialias"),
    [("nearest", 0), ("linear", 0), ("cubic", 0), ("linear", 1), ("cubic", 1)],
)
@pytest.mark.parametrize("width", [3, 4])
def test_a_factor_that_leaves_a_side_unchanged(agree, mode, antialias, width):
    m = Model(18)
    y = m.Resize(m.input([1, 2, 3, width]), "", [1, 1, 1.3, 1.3], mode=mode, antialias=antialias)
    agree(m.proto(y), m.normal(1, 2, 3, width))


def test_a_factor_that_leaves_a_side_unchanged_with_channels_last(agree):
    m = Model(18)
    y = m.Resize(m.input([1, 3, 4, 2]), "", [1, 1.3, 1.3, 1], mode="cubic")
    agree(m.proto(y), m.normal(1, 3, 4, 2))


@pytest.mark.parametrize("factors", [[1, 1, 2, 2.0], [1, 1, 1.5, 0.5], [1, 2, 3.0, 1]])
def test_a_map_of_classes_is_resized(agree, factors):
    m = Model()
    classes = m.Cast(m.ArgMax(m.input(IMAGE), axis=1), to=TensorProto.INT32)
    agree(m.proto(m.Resize(classes, "", factors)))


def half_precision(shape=IMAGE):
    m = Model()
    x = m.input(shape, np.float16)
    y = m.Relu(m.Conv(x, *(m.normal(*s).astype(np.float16) for s in [(3, 2, 3, 3), (3,)])))
    return typed(m, y, m.Mul(y, np.float16(0.5)), m.Identity(np.float16([1, 2])), x)


def test_a_float16_model(agree):
    network = agree(half_precision(), Model().normal(*IMAGE).astype(np.float16), tolerance=1e-3)
    assert {tensor.dtype.name for tensor in network.inputs + network.outputs} == {"float16"}


def test_a_float16_model_takes_other_sizes_and_is_quantized(tmp_path):
    onnx.save(half_precision((1, 2, "h", "w")), path := tmp_path / "model.onnx")
    frames = list(Model().normal(3, 1, 2, 9, 7).astype(np.float16))
    network, expected = tidl.load(path), list(oracle(path, frames[0]).values())
    assert_close(tidl.Session(network).run(frames[0]), expected, 1e-3)
    quantized = tidl.quantize(network.resized({"x": (1, 2, 9, 7)}), frames)
    assert any(tensor.is_byte for tensor in quantized.tensors.values())
    assert_close(tidl.Session(quantized).run(frames[0]), expected, 0.03)


def test_a_photo_fills_a_float16_input():
    m = Model()
    network = tidl.load(typed(m, m.Neg(m.input([1, 3, 8, 8], np.float16))).SerializeToString())
    frame = tidl.preprocess(np.full((8, 8), 51, np.uint8), network, tidl.Preprocessing(scale=0.01))
    np.testing.assert_array_equal(frame, np.full((1, 3, 8, 8), 0.51, np.float16), strict=True)


@pytest.mark.parametrize("dtype", [np.float16, np.int16, np.uint16])
def test_every_value_of_sixteen_bits_is_read(dtype):
    m, values = Model(), np.arange(1 << 16, dtype=np.uint16).view(dtype)
    proto = typed(m, m.Cast(x := m.input(values.shape, dtype), to=1), m.Identity(x))
    with tidl.Session(tidl.load(proto.SerializeToString()), backends=["CpuAcc"]) as session:
        np.testing.assert_equal(session.run(values), (values.astype(np.float32), values))


@pytest.mark.parametrize("short", [np.int16, np.uint16])
def test_a_cast_like_a_computed_tensor_takes_the_models_type(short):
    m, values = Model(), np.int32([-70_000, -1, 40_000, 70_000])
    x, given = m.input([4], np.int32), m.input([4], short, "given")
    cast = m.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(short)))
    picks = m.Cast(m.Greater(x, np.int32(0)), to=6)
    shorts = [given, cast, m.Add(given, cast), m.Gather(np.zeros(2, short), picks)]
    shorts.append(m.CastLike(x, m.Gather(given, picks)))
    wide = [x, m.Abs(m.Cast(cast, to=6))]
    results = [m.Cast(m.CastLike(x, like), to=7) for like in (*shorts, *wide)]
    with tidl.Session(tidl.load(typed(m, *results).SerializeToString())) as session:
        outputs = session.run((values, np.ones(4, short)))
    np.testing.assert_array_equal(outputs, [values.astype(short)] * len(shorts) + [values] * 2)


def test_float16_rounds_to_even_at_every_step():
    steps = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = steps + np.diff(steps, append=65536).astype(np.float32) / 2
    values = np.hstack([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), 1e30, 1e-30])
    values, m = np.float32([values, -values]), Model()
    proto = typed(m, m.Cast(m.input(values.shape), to=TensorProto.FLOAT16))
    with tidl.Session(tidl.load(proto.SerializeToString()), backends=["CpuAcc"]) as session:
        (result,) = session.run(values)
    with np.errstate(over="ignore"):
        assert result.tobytes() == values.astype(np.float16).tobytes()


@pytest.mark.parametrize("weight_type", [QuantType.QUInt8, QuantType.QInt8])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_model(agree, tmp_path, caplog, weight_type, per_channel):
    caplog.set_level(logging.ERROR)
    m = Model()
    x = m.Flatten(m.conv(m.Relu(m.conv(m.input(IMAGE), 2, 6)), 6, 4, group=2, strides=[2, 2]))
    y = m.Gemm(m.Tanh(m.MatMul(x, m.normal(16, 8, deviation=0.2))), m.normal(8, 3), m.normal(3))
    path = tmp_path / "dynamic.onnx"
    # With all 8 bits, onnxruntime's kernels saturate on CPUs that lack VNNI.
    settings = {"weight_type": weight_type, "per_channel": per_channel, "reduce_range": True}
    quantize_dynamic(typed(m, y), path, **settings)
    for frame in (m.normal(*IMAGE), np.abs(m.normal(*IMAGE)) * 50, np.zeros(IMAGE, np.float32)):
        network = agree(onnx.load(path), frame, tolerance=1e-4)
    assert [layer.kind for layer in network.layers].count("cast") == 0


def noise(m, *shape, dtype=np.uint8):
    return m.random.integers(0, 256, shape).astype(dtype)


def dynamic(m, x):
    return m.DynamicQuantizeLinear(x, outputs=3)


def product_to_float(m, x):
    steps, scale, zero_point = dynamic(m, x)
    operands = (steps, noise(m, 4, 4), scale, m.normal(4), zero_point, noise(m, 4), m.normal(4))
    return [m.MatMulIntegerToFloat(*operands, domain=MICROSOFT)]


def computed_product(m, x):
    (left, _, first), (right, _, second) = dynamic(m, x), dynamic(m, m.Exp(x))
    return [m.MatMulInteger(left, right, first, second)]


def computed_gemm(m, x):
    matrix = m.quantize(m.Reshape(x, [4, 8]), 0.02, 120)
    operands = [matrix, 0.02, np.uint8(120)] * 2 + [np.int32([900, -900, 0, 5000])]
    return [m.QGemm(*operands, transB=1, alpha=0.5, domain=MICROSOFT)]


def gemm_with_a_bias_for_each_row(m, x):
    left = [m.quantize(m.Reshape(x, [4, 8]), 0.02, 120), 0.02, np.uint8(120)]
    right = [noise(m, 8, 4), 0.01, np.uint8(99)]
    return [m.QGemm(*left, *right, np.int32([[9000], [-900], [0], [5000]]), domain=MICROSOFT)]


def there_and_back(m, x, *parameters, **attributes):
    stored = m.QuantizeLinear(x, *parameters, **attributes)
    return [stored, m.DequantizeLinear(m.Identity(stored), *parameters, **attributes)]


INTEGER_FORMS = {
    "steps": dynamic,
    "back to floats": lambda m, x: [m.DequantizeLinear(*dynamic(m, x))],
    "convolution": lambda m, x: [
        m.ConvInteger(dynamic(m, x)[0], noise(m, 3, 2, 3, 3), *np.uint8([9, 100]), pads=[1] * 4)
    ],
    "zero points by column": lambda m, x: [
        m.MatMulInteger(dynamic(m, x)[0], noise(m, 4, 4), np.uint8(3), noise(m, 4))
    ],
    "computed product": computed_product,
    "product to float": product_to_float,
    "fused product": lambda m, x: [
        m.DynamicQuantizeMatMul(x, noise(m, 4, 4), m.normal(4), noise(m, 4), domain=MICROSOFT)
    ],
    "computed gemm": computed_gemm,
    "bias by row": gemm_with_a_bias_for_each_row,
    "int16": lambda m, x: there_and_back(m, x, 5e-5, np.int16(-7)),
    "uint16": lambda m, x: there_and_back(m, x, 5e-5, np.uint16(30000)),
    "by axis": lambda m, x: there_and_back(m, x, [0.01, 0.1, 0.02, 1], noise(m, 4), axis=2),
    "by block": lambda m, x: there_and_back(
        m, x, m.random.uniform(0.01, 0.1, (1, 2, 4, 2)), axis=3, block_size=3
    ),
    "weights by block": lambda m, x: [
        m.MatMul(x, m.DequantizeLinear(noise(m, 4, 3), m.normal(2, 3), axis=0, block_size=2))
    ],
}


@pytest.mark.parametrize("name", INTEGER_FORMS)
def test_integers_that_no_byte_tensor_describes(agree, name):
    m = Model(21)
    agree(typed(m, *INTEGER_FORMS[name](m, m.input(IMAGE))), tolerance=1e-6)
