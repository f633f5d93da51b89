"""Forms that converters write beside the plain ones, against LiteRT's reference kernels."""

import numpy as np
import pytest

import tidl
from tests.tflite_models import RELU, RELU6, Model, Reference, classifier, options, schema


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.int32, np.int64])
def test_a_cast_of_floats_saturates(load, run_everywhere, dtype):
    frame = [np.float32([-1e20, -4e4, -200, -1.5, 0.9, 127.5, 256.5, 7e4, 3e9, np.nan, np.inf])]
    model = Model(np.float32)
    model.add("CAST", [model.input(11)], model.tensor(dtype=dtype))
    (result,) = run_everywhere(load(model), frame)[0]
    np.testing.assert_array_equal(result, Reference(model.content()).run(frame)[0], strict=True)


@pytest.mark.parametrize(
    ("source", "middle"), [(np.int32, np.int16), (np.int32, np.uint8), (np.float32, np.float16)]
)
def test_other_casts_wrap_or_round(agree, source, middle):
    model = Model(np.float32)
    x = model.add("CAST", [model.input(3, dtype=source)], model.tensor(dtype=middle))
    model.add("CAST", [x])
    agree(model, [np.array([-5, 301, 40001], source)], share=0)


@pytest.mark.parametrize(
    ("start", "length", "step", "mask"),
    [(2, 2, 1, 1), (-3, 3, 1, 0), (-9, 2, 1, 0), (1, 5, 2, 0), (9, -3, -2, 0), (2, -2, -1, 1)],
)
def test_slices_with_an_offset(agree, start, length, step, mask):
    model = Model(np.float32)
    bounds = [model.integers([value]) for value in (start, length, step)]
    table = options("StridedSlice", offset=True, beginMask=mask)
    model.add("STRIDED_SLICE", [model.input(6), *bounds], table=table)
    agree(model)


def test_empty_tensors(agree):
    model = Model(np.float32)
    x, join = model.input(2, 3), options("Concatenation")
    sides = model.add("SHAPE", [x], model.tensor(dtype=np.int32), options("Shape", outType=2))
    none = model.add("SLICE", [sides, model.integers([1]), model.integers([0])], model.like(sides))
    kept = options("Reducer", keepDims=True)
    one = model.add("REDUCE_PROD", [none, model.integers([0])], model.like(sides), kept)
    shape = model.add("CONCATENATION", [one, none, model.integers([-1])], model.like(sides), join)
    pieces = [model.tensor() for _ in range(3)]
    cuts = [model.integers([1, 0, 1]), model.integers(0)]
    model.add("SPLIT_V", [x, *cuts], pieces, options("SplitV", numSplits=3))
    rows = model.add("CONCATENATION", [model.operand(0, 3), *pieces[::-1]], table=join)
    model.add("RESHAPE", [rows, shape])
    agree(model)


def test_the_old_spelling_of_a_scalars_shape(agree):
    model = Model(np.float32)
    model.add("RESHAPE", [model.input(1, 1)], table=options("Reshape", newShape=[0]))
    assert agree(model).outputs[0].shape == ()


def test_a_reshape_prefers_its_option_to_a_shape_of_int64(agree):
    model = Model(np.float32)
    inputs = [model.input(6), model.constant(np.int64([2, 3]))]
    model.add("RESHAPE", inputs, table=options("Reshape", newShape=[3, 2]))
    agree(model)


def test_a_choice_is_between_stored_values(agree):
    model = Model()
    model.add("SELECT_V2", [model.input(9, dtype=np.bool_), model.input(9), model.input(9)])
    agree(model)


def test_the_logarithm_of_a_negative_byte_is_the_least(agree):
    model = Model()
    model.add("LOG", [model.input(99)])
    agree(model)


@pytest.mark.parametrize(
    ("kind", "constants", "table", "message"),
    [
        ("ARG_MAX", [0], options("ArgMax", outputType=4), "OutputType is 4, but its operands say"),
        ("NEG", [], None, "has a scale, which LiteRT would pass over"),
        ("MUL", [], options("Add", fusedActivationFunction=RELU), "Function of AddOptions"),
        ("STRIDED_SLICE", [[0], [1], [1]], options("StridedSlice", newAxisMask=2), "NewAxisMask"),
        ("STRIDED_SLICE", [[1], [0], [-1]], options("StridedSlice", shrinkAxisMask=1), "stride -1"),
        ("STRIDED_SLICE", [[2], [3], [1]], options("StridedSlice", offset=True), "length 3 must"),
        ("STRIDED_SLICE", [[0], [3], [1]], options("StridedSlice", offset=1, endMask=1), "EndMask"),
        ("READ_VARIABLE", [], None, "keeps no state"),
        ("WHILE", [], None, "no recurrent layers"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", [], None, "no recurrent layers"),
    ],
)
def test_what_is_not_honoured_is_refused(load, kind, constants, table, message):
    model = Model()
    x = model.input(4, 4)
    model.add(kind, [x, *([x] if kind == "MUL" else map(model.integers, constants))], table=table)
    with pytest.raises(tidl.TidlError, match=message):
        load(model)


def test_bytes_without_a_scale_are_not_dequantized(load):
    model = Model(np.float32)
    model.add("DEQUANTIZE", [model.input(4, dtype=np.int8)])
    with pytest.raises(tidl.TidlError, match="'t0' is int8 with no scale"):
        load(model)


def whole_steps(model, *shape):
    """An input that LiteRT's dynamic-range kernels quantize without loss."""
    frame = model.rng.integers(-127, 128, shape).astype(np.float32)
    frame[..., 0] = 127
    return model.input(*shape), [frame]


@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
def test_signed_weights_that_are_typed_as_unsigned(agree, kind):
    model = Model(np.float32)
    x, frame = whole_steps(model, 1, 3, 3, 16)
    shape, table = (5, 1, 1, 16), options("Conv2D", strideH=1, strideW=1)
    if kind == "FULLY_CONNECTED":
        shape, table = (5, 16), options("FullyConnected")
    weights = model.constant(
        np.maximum(model.random(shape, np.int8), -127).view(np.uint8), scale=0.01
    )
    model.add(kind, [x, weights, model.operand(5)], table=table)
    agree(model, frame)


@pytest.mark.parametrize("shape", [(4, 4), (2, 4, 4)])
@pytest.mark.parametrize("flipped", [False, True])
def test_a_product_with_a_scale_for_each_column(load, run_everywhere, shape, flipped):
    model = Model(np.float32)
    (x, frame), scales = whole_steps(model, 2, 3, 4), np.float32([0.01, 0.02, 0.5, 0.003])
    stored = model.random(shape, np.int8)
    weights = model.constant(stored, scale=scales, axis=len(shape) - 1 - flipped)
    model.add("BATCH_MATMUL", [x, weights], table=options("BatchMatMul", adjY=flipped))
    expected = frame[0] @ (stored.swapaxes(-1, -2) if flipped else stored) * scales
    np.testing.assert_allclose(run_everywhere(load(model), frame)[0][0], expected, atol=0.01)
    model.graph.tensors[weights.number].quantization.quantizedDimension = len(shape) - 2 + flipped
    with pytest.raises(tidl.TidlError, match="one for each channel of axis"):
        load(model)


def test_a_zero_point_that_litert_would_pass_over_is_refused(load):
    model = Model()
    model.conv(model.input(1, 4, 4, 3), 3, 3, depthwise=True)
    model.graph.tensors[1].quantization.zeroPoint = [5, 5, 5]
    with pytest.raises(tidl.TidlError, match="'t1' have a zero point"):
        load(model)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
@pytest.mark.parametrize("computed", ["weights", "weights before a bias", "bias"])
def test_dense_layers_with_computed_operands(agree, dtype, computed):
    model = Model(dtype)
    x = model.input(2, 3, 8, scale=0.02)
    weights, bias = model.parameters(x, (5, 8), per_channel=False)
    if computed == "bias":
        bias = model.input(5, dtype=bias.dtype, scale=bias.scale)
    else:
        weights = model.input(5, 8, scale=weights.scale, zero_point=weights.zero_point + 3)
    is_plain = computed == "weights"
    table = options("FullyConnected", keepNumDims=not is_plain, fusedActivationFunction=RELU)
    model.add("FULLY_CONNECTED", [x, weights, None if is_plain else bias], table=table)
    agree(model, steps=0 if is_plain else 1)


def test_float16_inputs_and_outputs(agree):
    model = Model(np.float32)
    x = model.add("DEQUANTIZE", [model.input(1, 4, 4, 3, dtype=np.float16)])
    model.add("CAST", [model.conv(x, 3, 4)], model.tensor(dtype=np.float16))
    agree(model, share=1e-3)


def unary(kind, table=None, *constants, same=False):
    def build(m, x):
        inputs = [x, *map(m.integers, constants)]
        return m.add(kind, inputs, m.like(x) if same else None, table)

    return build


def binary(kind, table=None):
    return lambda m, x: m.add(kind, [x, m.input(*x.shape)], table=table)


def transposed(m, x):
    weights, bias = m.parameters(x, (3, 3, 3, 4))
    inputs = [m.integers([1, 8, 8, 3]), weights, x, bias]
    return m.add("TRANSPOSE_CONV", inputs, table=options("TransposeConv", strideH=2, strideW=2))


POOL = {"strideH": 2, "strideW": 2, "filterHeight": 3, "filterWidth": 2}
SIXTEEN_BITS = {
    "convolution": lambda m, x: m.conv(x, 4, 5, fusedActivationFunction=RELU6),
    "depthwise": lambda m, x: m.conv(x, 4, 8, depthwise=True),
    "transposed": transposed,
    "dense": lambda m, x: m.add(
        "FULLY_CONNECTED",
        [x, *m.parameters(x, (5, 4))],
        table=options("FullyConnected", keepNumDims=True),
    ),
    "product": binary("BATCH_MATMUL", options("BatchMatMul", adjY=True)),
    "add": binary("ADD", options("Add", fusedActivationFunction=RELU, potScaleInt16=False)),
    "subtract": binary("SUB", options("Sub", potScaleInt16=False)),
    "multiply": binary("MUL", options("Mul")),
    "maximum": lambda m, x: m.add("MAXIMUM", [x, m.input(*x.shape, scale=x.scale)], m.like(x)),
    "constant": lambda m, x: m.add("MUL", [x, m.operand(4)], table=options("Mul")),
    "prelu": lambda m, x: m.add("PRELU", [x, m.constant(m.random(4, np.int8), scale=0.004)]),
    "relu": unary("RELU"),
    "leaky": unary("LEAKY_RELU", options("LeakyRelu", alpha=0.1)),
    "mean": unary("MEAN", options("Reducer"), [1, 2]),
    "average": unary("AVERAGE_POOL_2D", options("Pool2D", **POOL), same=True),
    "max pool": unary(
        "MAX_POOL_2D", options("Pool2D", **POOL, fusedActivationFunction=2), same=True
    ),
    "nearest": unary("RESIZE_NEAREST_NEIGHBOR", None, [7, 9], same=True),
    "bilinear": unary("RESIZE_BILINEAR", None, [7, 9], same=True),
    "pad": unary("PAD", None, [[0, 0], [1, 0], [0, 2], [0, 0]], same=True),
    "join": lambda m, x: m.add("CONCATENATION", [x, x], m.like(x), options("Concatenation")),
    "rescaled": unary("QUANTIZE"),
    "to floats": lambda m, x: m.add("DEQUANTIZE", [x], m.tensor(dtype=np.float32)),
    "to bytes": lambda m, x: m.add("QUANTIZE", [x], m.tensor(dtype=np.int8, scale=0.05)),
    "from floats": lambda m, x: m.add("QUANTIZE", [m.input(99, dtype=np.float32)]),
    "from bytes": lambda m, x: m.add("QUANTIZE", [m.input(99, dtype=np.int8, scale=0.05)]),
    "softmax of bytes": lambda m, x: m.add(
        "SOFTMAX",
        [m.input(9, 5, dtype=np.int8, scale=0.05)],
        m.tensor(dtype=np.int16, scale=2**-16, zero_point=-(2**15)),
        options("Softmax", beta=1.0),
    ),
    "stored values": lambda m, x: m.add("CAST", [x], m.tensor(dtype=np.float32)),
}


@pytest.mark.parametrize("name", SIXTEEN_BITS)
def test_sixteen_bit_layers_lie_within_a_step(agree, name):
    model = Model(np.int16)
    SIXTEEN_BITS[name](model, model.input(1, 4, 4, 4))
    agree(model, steps=1)


@pytest.mark.parametrize("kind", ["LOGISTIC", "TANH", "SOFTMAX"])
def test_sixteen_bit_functions_lie_within_the_error_of_literts_tables(agree, kind):
    model = Model(np.int16)
    table = options("Softmax", beta=1.0) if kind == "SOFTMAX" else None
    model.add(kind, [model.input(40, 8)], model.probabilities(), table)
    agree(model, steps=8)


def test_a_whole_16x8_model_is_saved_and_cut(load, tmp_path):
    model = classifier(np.int16)
    # LiteRT has no hard swish in 16 bits.
    activation = model.root.operatorCodes[2]
    activation.builtinCode = activation.deprecatedBuiltinCode = schema.BuiltinOperator.RELU
    frame, reference = model.frame(), Reference(model.content())
    reference.run(frame)
    tidl.save(load(model, outputs=["logits"]), tmp_path / "model.tidl")
    network = tidl.load(tmp_path / "model.tidl")
    (image,), (logits,) = network.inputs, network.outputs
    assert (image.dtype, logits.dtype, image.scale) == (
        np.int16,
        np.int16,
        np.float32(model.inputs[0].scale),
    )
    np.testing.assert_array_equal(image.quantize(image.dequantize(frame[0])), frame[0])
    with tidl.Session(network, backends=["CpuAcc"]) as session:
        np.testing.assert_allclose(session.run(frame)[0], reference.tensor("logits"), atol=3)
