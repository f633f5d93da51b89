"""Pooling, resizing and rearranging, against LiteRT."""

from unittest import mock

import numpy as np
import pytest

from tests.tflite_models import RELU_N1_TO_1, SAME, VALID, Model, options
from tidl.backends.acc import resize
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings

TYPES = [np.int8, np.uint8, np.float32]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("kind", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pooling(agree, dtype, kind):
    model = Model(dtype)
    source, outputs = model.input(2, 7, 10, 19), []
    for kernel, strides, padding, activation in [
        ((2, 2), (2, 2), SAME, 0),
        ((3, 4), (1, 3), SAME, RELU_N1_TO_1),
        ((3, 2), (2, 1), VALID, 0),
        ((7, 10), (1, 1), VALID, 0),
        ((13, 13), (1, 1), SAME, 0),
    ]:
        table = options("Pool2D", padding=padding, fusedActivationFunction=activation)
        (table.filterHeight, table.filterWidth), (table.strideH, table.strideW) = kernel, strides
        outputs.append(model.add(kind, [source], model.like(source), table))
    agree(model.finish(*outputs))


def resizing(dtype, table, source, targets, **conventions):
    model = Model(dtype)
    source = model.input(2, *source, 16)
    kind = {"ResizeBilinear": "RESIZE_BILINEAR"}.get(table, "RESIZE_NEAREST_NEIGHBOR")
    table = options(table, **conventions)
    return model.finish(
        *(model.add(kind, [source, model.integers(x)], model.like(source), table) for x in targets)
    )


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("table", ["ResizeBilinear", "ResizeNearestNeighbor"])
@pytest.mark.parametrize("convention", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
def test_resize_conventions(agree, dtype, table, convention):
    targets = [(3, 2), (1, 1), (4, 8), (15, 12), (9, 25), (6, 10), (30, 7)]
    # Before the first pixel, LiteRT extrapolates it from itself in float32, which can move a tie.
    steps = (dtype, table, convention) == (np.uint8, "ResizeBilinear", {"halfPixelCenters": True})
    for source in [(2, 4), (3, 3), (1, 1), (5, 7)]:
        agree(resizing(dtype, table, source, targets, **convention), steps=steps)


def test_fixed_point_blending_is_chosen_only_where_it_is_exact(agree, monkeypatch):
    network = agree(
        resizing(np.uint8, "ResizeBilinear", (3, 3), [(33, 33), (8, 8)], alignCorners=1)
    )
    monkeypatch.setattr(resize, "Bilinear", spy := mock.Mock(wraps=resize.Bilinear))
    Program(network, Settings())
    in_float32 = [call.args[5] for call in spy.call_args_list]
    assert in_float32 == [False, True]


def masks(**given):
    return options("StridedSlice", **given)


# The operator, its constant inputs and its options. The input's shape is (2, 4, 6, 8).
REARRANGEMENTS = [
    ("RESHAPE", [[8, -1, 3]], None),
    ("RESHAPE", [], options("Reshape", newShape=[-1, 4])),
    ("EXPAND_DIMS", [-2], None),
    ("TRANSPOSE", [[3, 0, 2, 1]], None),
    ("SLICE", [[0, 1, 2, 3], [-1, 2, -1, 1]], None),
    ("STRIDED_SLICE", [[0, -3, 5, 1], [9, 4, 0, -1], [1, 2, -2, 3]], masks()),
    ("STRIDED_SLICE", [[1, 1, 3, 3], [0, 2, 0, 0], [1, 1, -1, 2]], masks(beginMask=5, endMask=13)),
    ("STRIDED_SLICE", [[1, -1], [2, 0], [1, 1]], masks(shrinkAxisMask=3)),
    ("STRIDED_SLICE", [[0, 2], [0, 6], [1, 1]], masks(ellipsisMask=1)),
    ("STRIDED_SLICE", [[0, 0, 0, 1], [1, 0, 0, 3], [1] * 4], masks(newAxisMask=2, ellipsisMask=4)),
    ("STRIDED_SLICE", [[0, 1, 2, 3], [2, 2, 3, 4], [1] * 4], masks(offset=True)),
    ("REVERSE_V2", [[2]], None),
    ("PAD", [[[1, 0], [0, 2], [1, 1], [0, 3]]], None),
    ("MIRROR_PAD", [[[0, 0], [3, 2], [1, 1], [0, 0]]], options("MirrorPad", mode=0)),
    ("MIRROR_PAD", [[[0, 1], [4, 2], [1, 1], [2, 0]]], options("MirrorPad", mode=1)),
    ("GATHER", [[[3, 0], [1, 1]]], options("Gather", axis=-2)),
    ("GATHER_ND", [[[1, 3], [0, 2], [1, 0]]], None),
    ("TILE", [[1, 2, 1, 3]], None),
    ("BROADCAST_TO", [[3, 2, 4, 6, 8]], None),
    ("DEPTH_TO_SPACE", [], options("DepthToSpace", blockSize=2)),
    ("SPACE_TO_DEPTH", [], options("SpaceToDepth", blockSize=2)),
    ("SPACE_TO_BATCH_ND", [[2, 4], [[0, 2], [1, 1]]], None),
    ("BATCH_TO_SPACE_ND", [[1, 2], [[1, 0], [2, 3]]], None),
]


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize(("kind", "constants", "table"), REARRANGEMENTS)
def test_rearrangements(agree, dtype, kind, constants, table):
    model = Model(dtype)
    source = model.input(2, 4, 6, 8)
    model.add(kind, [source, *map(model.integers, constants)], model.like(source), table)
    agree(model)


@pytest.mark.parametrize("axes", [[], [-1]])
def test_squeeze(agree, axes):
    model = Model()
    source = model.input(1, 3, 1)
    model.add("SQUEEZE", [source], model.like(source), options("Squeeze", squeezeDims=axes))
    agree(model)


@pytest.mark.parametrize("dtype", TYPES)
def test_padding_with_a_value(agree, dtype):
    model = Model(dtype)
    source = model.input(3, 4)
    value = model.constant(np.array(7, dtype), scale=source.scale, zero_point=source.zero_point)
    model.add("PADV2", [source, model.integers([[1, 2], [0, 1]]), value], model.like(source))
    agree(model)


def test_gather_over_a_batch_of_one(agree):
    model = Model(np.float32)
    inputs = [model.input(1, 5, 3), model.input(1, 4, dtype=np.int32)]
    model.add("GATHER", inputs, table=options("Gather", axis=1, batchDims=1))
    agree(model, [model.random((1, 5, 3)), np.int32([[4, 0, 0, 2]])])


def cutting_and_joining(dtype):
    model = Model(dtype)
    source = model.input(2, 3, 6)
    halves, parts, rows = ([model.like(source) for _ in range(count)] for count in (2, 3, 3))
    model.add("SPLIT", [model.integers(-1), source], halves, options("Split", numSplits=2))
    inputs = [source, model.integers([1, -1, 2]), model.integers(2)]
    model.add("SPLIT_V", inputs, parts, options("SplitV", numSplits=3))
    model.add("UNPACK", [source], rows, options("Unpack", num=3, axis=-2))
    packed = model.add(
        "PACK", rows[::-1], model.like(source), options("Pack", valuesCount=3, axis=2)
    )
    table = options("Concatenation", axis=-1)
    joined = model.add("CONCATENATION", [parts[2], *halves, parts[0]], model.like(source), table)
    return model.finish(packed, joined, parts[1])


@pytest.mark.parametrize("dtype", TYPES)
def test_cutting_and_joining(agree, dtype):
    agree(cutting_and_joining(dtype))


def test_joining_unlike_scales(agree):
    model = Model(np.uint8)
    inputs = [model.input(1, 256) for _ in range(20)]
    model.add("CONCATENATION", inputs, table=options("Concatenation", axis=0))
    agree(model, [np.arange(256, dtype=np.uint8)[None]] * 20)


def shape_arithmetic():
    model = Model(np.float32)
    source = model.input(2, 3, 4)

    def whole(kind, inputs, table=None):
        return model.add(kind, inputs, model.tensor(dtype=np.int32), table)

    shape = whole("SHAPE", [source], options("Shape", outType=2))
    cut = [model.integers([value]) for value in (0, 1, 1)]
    batch = whole("STRIDED_SLICE", [shape, *cut], masks(shrinkAxisMask=1))
    twelve = whole("MUL", [whole("RANK", [source]), model.integers(4)], options("Mul"))
    flat = whole("PACK", [batch, twelve], options("Pack", valuesCount=2))
    ramp = model.add("CAST", [whole("RANGE", [twelve, model.integers(0), model.integers(-1)])])
    terms = [model.add("RESHAPE", [x, flat]) for x in (source, model.add("ZEROS_LIKE", [source]))]
    total = model.add("FILL", [flat, model.constant(np.float32(0.5))])
    for term in (ramp, terms[1], terms[0]):
        total = model.add("ADD", [total, term], table=options("Add"))
    return model


def test_shape_arithmetic_is_folded(agree):
    assert [layer.kind for layer in agree(shape_arithmetic()).layers] == ["reshape", "elementwise"]
