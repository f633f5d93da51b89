"""Layers with weights, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from tests.tflite_models import RELU, RELU6, SAME, VALID, Model, Reference, options

BYTES = [np.int8, np.uint8]
TYPES = [*BYTES, np.float32]
GEOMETRIES = [
    {"kernel": (1, 1), "fusedActivationFunction": RELU6},
    {"kernel": (3, 3), "strideH": 2, "strideW": 2, "fusedActivationFunction": RELU},
    {"kernel": (2, 5), "strideH": 3, "padding": VALID},
    {"kernel": (3, 2), "dilationHFactor": 2, "dilationWFactor": 3},
    {"kernel": (1, 4), "strideW": 2, "dilationWFactor": 2},
]


def kinds(network):
    return [layer.kind for layer in network.layers]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_convolutions(agree, dtype, geometry):
    model = Model(dtype)
    source = model.input(2, 9, 12, 6)
    model.finish(
        model.conv(source, 6, 17, **geometry),
        model.conv(source, 2, 9, **geometry),
        model.conv(source, 6, 6, depthwise=True, **geometry),
        model.conv(source, 6, 12, depthwise=True, **geometry),
    )
    agree(model)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("padding", [SAME, VALID])
@pytest.mark.parametrize(
    ("kernel", "strides"), [((3, 3), (2, 2)), ((4, 2), (2, 1)), ((1, 2), (2, 3))]
)
def test_transposed_convolution(agree, dtype, padding, kernel, strides):
    model = Model(dtype)
    source = model.input(2, 4, 5, 3)
    size = np.multiply((4, 5), strides)
    if padding == VALID:
        size += np.maximum(np.subtract(kernel, strides), 0)
    weights, bias = model.parameters(source, (7, *kernel, 3))
    table = options("TransposeConv", padding=padding, strideH=strides[0], strideW=strides[1])
    table.fusedActivationFunction = RELU * (padding == SAME)
    inputs = [model.integers([2, *size, 7]), weights, source]
    model.finish(*(model.add("TRANSPOSE_CONV", x, table=table) for x in (inputs, [*inputs, bias])))
    agree(model)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("per_channel", [False, True])
def test_dense(agree, dtype, per_channel):
    model = Model(dtype)
    source = model.input(3, 40, 33)
    weights, bias = model.parameters(source, (70, 33), per_channel=per_channel)
    kept = options("FullyConnected", keepNumDims=True, fusedActivationFunction=RELU)
    model.finish(
        model.add("FULLY_CONNECTED", [source, weights, bias], table=kept),
        model.add("FULLY_CONNECTED", [source, weights, None], table=options("FullyConnected")),
    )
    agree(model)


@pytest.mark.parametrize(
    ("kind", "dtype", "per_channel"),
    [
        (kind, dtype, per_channel)
        for kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
        for dtype, per_channel in ((np.int8, True), (np.int8, False), (np.uint8, False))
    ],
)
def test_accumulators_at_rounding_boundaries(agree, kind, dtype, per_channel):
    """Biases sit where one step ends, so the multiplier's last bits decide the byte."""
    for seed in range(4):
        model, channels = Model(dtype, seed), 200
        depthwise = kind == "DEPTHWISE_CONV_2D"
        source = model.input(1, 256, 1, 1, scale=np.float32(0.0371))
        output = model.tensor(scale=np.float32(0.0613))
        scales = np.float32(model.rng.uniform(1e-7, 2e-7, channels if per_channel else 1))
        boundaries = (np.arange(channels) - 99.5) * output.scale / (source.scale * scales)
        shape = (1, 1, 1, channels) if depthwise else (channels, 1, 1, 1)
        stored = np.ones(shape[:2] if kind == "FULLY_CONNECTED" else shape, dtype)
        weights = model.constant(stored, scale=scales, axis=3 * depthwise)
        bias = model.constant(boundaries.astype(np.int32), scale=scales * source.scale)
        inputs, strides = [source, weights, bias], {"strideH": 1, "strideW": 1}
        if kind == "TRANSPOSE_CONV":
            inputs = [model.integers([1, 256, 1, channels]), weights, source, bias]
        table = {
            "CONV_2D": options("Conv2D", **strides),
            "DEPTHWISE_CONV_2D": options("DepthwiseConv2D", depthMultiplier=channels, **strides),
            "TRANSPOSE_CONV": options("TransposeConv", **strides),
            "FULLY_CONNECTED": options("FullyConnected"),
        }[kind]
        model.add(kind, inputs, output, table)
        agree(model, [np.arange(256, dtype=np.uint8).view(dtype).reshape(source.shape)])


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize("flipped", [False, True])
def test_matrix_product(agree, dtype, flipped):
    model = Model(dtype)
    inputs = [model.input(2, 1, 5, 5), model.input(3, 5, 5)]
    table = options("BatchMatMul", adjX=flipped, adjY=not flipped)
    model.add("BATCH_MATMUL", inputs, model.tensor(scale=0.4), table)
    agree(model)


@pytest.mark.parametrize("dtype", TYPES)
def test_padding_with_zeros_joins_the_convolution(agree, dtype):
    model = Model(dtype)
    source = model.input(1, 7, 8, 3)
    pads = model.integers([[0, 0], [0, 1], [3, 2], [0, 0]])
    model.conv(model.add("PAD", [source, pads], model.like(source)), 3, 4, strideH=2, strideW=2)
    assert kinds(agree(model)) == ["convolution"]


def dilated(model, source, block, pads, crops, convolve):
    block = model.integers(block)
    x = model.add("SPACE_TO_BATCH_ND", [source, block, model.integers(pads)], model.like(source))
    x = convolve(x)
    model.add("BATCH_TO_SPACE_ND", [x, block, model.integers(crops)], model.like(x))
    return model


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("depthwise", [False, True])
def test_batch_round_trip_becomes_dilation(agree, dtype, depthwise):
    model = Model(dtype)
    source = model.input(2, 9, 10, 4)

    def convolve(x):
        return model.conv(x, 4, 4, depthwise=depthwise, padding=VALID)

    dilated(model, source, [2, 3], [[2, 3], [3, 5]], [[0, 1], [0, 2]], convolve)
    assert kinds(agree(model)) == ["convolution"]


@pytest.mark.parametrize(("padding", "crops"), [(SAME, [0, 0]), (VALID, [3, 0])])
def test_other_batch_round_trips_stay_as_they_are(agree, padding, crops):
    model = Model()
    source = model.input(1, 10, 10, 4)
    pads = [[2, 2], [0, 2]]
    dilated(
        model, source, [2, 3], pads, [crops] * 2, lambda x: model.conv(x, 4, 5, padding=padding)
    )
    assert "transpose" in kinds(agree(model))


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_dilated_convolution_of_a_sequence(agree, dtype):
    model = Model(dtype)

    def convolve(x):
        x = model.add("EXPAND_DIMS", [x, model.integers(-3)], model.like(x))
        x = model.conv(x, 4, 6, (1, 3), padding=VALID)
        return model.add("SQUEEZE", [x], model.like(x), options("Squeeze", squeezeDims=[-3]))

    dilated(model, model.input(1, 21, 4), [4], [[8, 3]], [[0, 3]], convolve)
    assert kinds(agree(model)) == ["reshape", "convolution", "reshape"]


def test_float16_weights(agree):
    model = Model(np.float32)
    parameters = [
        model.add(
            "DEQUANTIZE", [model.constant(model.random(shape, np.float16))], model.tensor(shape)
        )
        for shape in ((5, 3, 3, 2), (5,))
    ]
    table = options("Conv2D", strideH=1, strideW=1)
    model.add("CONV_2D", [model.input(1, 6, 6, 2), *parameters], table=table)
    assert kinds(agree(model)) == ["convolution"]


@pytest.mark.parametrize("axis", [0, 3])
def test_dynamic_range_weights_are_read_as_floats(load, run_everywhere, axis):
    """LiteRT also rounds the activations on the way, so the exact oracle is the float model."""
    models = [Model(np.float32), Model(np.float32)]
    for model in models:
        stored = model.random((4, 3, 3, 4) if axis == 0 else (1, 3, 3, 4), np.int8)
        scales = np.float32([0.01, 0.02, 0.005, 0.03])
        weights = model.constant(stored, scale=scales, axis=axis)
        if model is models[1]:
            weights = model.constant(stored * scales.reshape(-1, *[1] * (3 - axis)))
        inputs = [model.input(1, 6, 6, 4), weights, model.constant(np.float32([1, 2, 3, 4]))]
        table = options("DepthwiseConv2D" if axis else "Conv2D", strideH=1, strideW=1)
        model.add("DEPTHWISE_CONV_2D" if axis else "CONV_2D", inputs, table=table)
    frame = models[0].frame()
    ((ours,),) = run_everywhere(load(models[0]), frame)
    hybrid, exact = (Reference(model.content()).run(frame)[0] for model in models)
    np.testing.assert_allclose(ours, exact, atol=1e-5 * np.ptp(exact))
    np.testing.assert_allclose(ours, hybrid, atol=0.01 * np.ptp(exact))


def sparse_dense(block, dtype, densify=True):
    model = Model(np.float32)
    present = model.random((6, 8 // block), np.bool_)
    sparse = model.constant(model.random(present.sum() * block, dtype))
    table, levels = model.graph.tensors[-1], [schema.DimensionMetadataT() for _ in range(3)]
    levels[0].denseSize, levels[2].denseSize = 6, block
    rows = levels[1]
    rows.format, rows.arraySegmentsType, rows.arrayIndicesType = 1, 1, 3
    rows.arraySegments, rows.arrayIndices = schema.Int32VectorT(), schema.Uint8VectorT()
    rows.arraySegments.values = [0, *present.sum(1).cumsum()]
    rows.arrayIndices.values = list(np.nonzero(present)[1])
    table.shape, table.sparsity = [6, 8], schema.SparsityParametersT()
    table.sparsity.dimMetadata = levels[: 1 + block]
    table.sparsity.traversalOrder = list(range(1 + block))
    table.sparsity.blockMap = [1] * (block - 1)
    weights = model.add("DENSIFY", [sparse], model.tensor((6, 8), dtype)) if densify else sparse
    if dtype == np.float16:
        weights = model.add("DEQUANTIZE", [weights], model.tensor((6, 8)))
    model.add("FULLY_CONNECTED", [model.input(3, 8), weights], table=options("FullyConnected"))
    return model


@pytest.mark.parametrize("block", [1, 2])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_sparse_weights(agree, block, dtype):
    agree(sparse_dense(block, dtype))


@pytest.mark.parametrize("block", [1, 2])
def test_a_dense_layer_reads_sparse_weights_itself(agree, block):
    agree(sparse_dense(block, np.float32, densify=False))
