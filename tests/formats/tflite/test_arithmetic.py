"""Activations, arithmetic and reductions against LiteRT. Byte operators see every input."""

import numpy as np
import pytest

import tidl
from tests.tflite_models import RELU, RELU6, RELU_N1_TO_1, Model, options

BYTES = [np.int8, np.uint8]
TYPES = [*BYTES, np.float32]
SEEDS = range(2)


def every_byte(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype)


def unary_model(kind, dtype, seed):
    model = Model(dtype, seed)
    source, output = model.input(1, 256), model.tensor()
    if kind == "LOGISTIC":
        output = model.probabilities()
    elif kind == "TANH":
        output = model.tensor(scale=1 / 128, zero_point=128 if dtype == np.uint8 else 0)
    tables = {
        "LEAKY_RELU": options("LeakyRelu", alpha=0.15),
        "GELU": options("Gelu", approximate=seed % 2 == 1),
    }
    model.add(kind, [source], output, tables.get(kind))
    return model


ACTIVATIONS = [
    "GELU",
    "HARD_SWISH",
    "LEAKY_RELU",
    "LOGISTIC",
    "RELU",
    "RELU6",
    "RELU_0_TO_1",
    "RELU_N1_TO_1",
    "TANH",
]
FLOAT_FUNCTIONS = [
    "ABS",
    "CEIL",
    "COS",
    "ELU",
    "EXP",
    "FLOOR",
    "LOG",
    "NEG",
    "ROUND",
    "RSQRT",
    "SIGN",
    "SIN",
    "SQRT",
    "SQUARE",
]


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [(kind, dtype) for kind in ACTIVATIONS for dtype in BYTES]
    + [(kind, np.int8) for kind in ("ABS", "ELU", "EXP")],
)
def test_activations_on_every_byte(agree, kind, dtype):
    for seed in SEEDS:
        agree(unary_model(kind, dtype, seed), [every_byte(dtype)[None]])


@pytest.mark.parametrize("kind", ["LOG", "RSQRT", "SQRT"])
def test_functions_of_positive_bytes(agree, kind):
    for seed in SEEDS:
        model = Model(np.int8, seed)
        model.add(kind, [model.input(255, zero_point=-128)], model.tensor(scale=0.03))
        agree(model, [np.arange(-127, 128).astype(np.int8)], steps=kind == "RSQRT")


@pytest.mark.parametrize("kind", ACTIVATIONS + FLOAT_FUNCTIONS)
def test_float_functions(agree, kind):
    agree(unary_model(kind, np.float32, 0))


@pytest.mark.parametrize("source", BYTES)
@pytest.mark.parametrize("target", BYTES)
def test_requantization(agree, source, target):
    for seed in SEEDS:
        model = Model(source, seed)
        output = model.tensor(dtype=target, scale=0.04 + seed / 70, zero_point=17)
        model.add("QUANTIZE", [model.input(256)], output)
        agree(model, [every_byte(source)])


@pytest.mark.parametrize("dtype", BYTES)
def test_quantization_rounds_ties_away_from_zero(agree, dtype):
    model = Model(dtype)
    stored = model.add("QUANTIZE", [model.input(512, dtype=np.float32)], model.tensor(scale=0.25))
    model.finish(stored, model.add("DEQUANTIZE", [stored], model.tensor(dtype=np.float32)))
    agree(model, [np.arange(-256, 256, dtype=np.float32) / 8], model.frame())


def every_pair(kind, dtype, seed, table=None, **output):
    model = Model(dtype, seed)
    inputs = [model.input(256, 256), model.input(1, 256)]
    model.add(kind, inputs, model.tensor(**output), table)
    return model, [every_byte(dtype)[:, None].repeat(256, 1), every_byte(dtype)[None]]


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_arithmetic_on_every_pair(agree, kind, dtype):
    for activation in (0, RELU, RELU6, RELU_N1_TO_1):
        table = options(kind.title(), fusedActivationFunction=activation)
        agree(*every_pair(kind, dtype, activation, table))


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("SQUARED_DIFFERENCE", np.int8)]
    + [(kind, dtype) for kind in ("PRELU", "MAXIMUM", "MINIMUM") for dtype in BYTES],
)
def test_other_tables_on_every_pair(agree, kind, dtype):
    for seed in SEEDS:
        agree(*every_pair(kind, dtype, seed, scale=0.13))


@pytest.mark.parametrize("dtype", BYTES)
def test_byte_division_is_within_a_step(agree, dtype):
    model = Model(dtype)
    lowest = np.iinfo(dtype).min
    inputs = [model.input(256, 1), model.input(1, 255, zero_point=lowest)]
    model.add("DIV", inputs, table=options("Div"))
    agree(model, [every_byte(dtype)[:, None], np.sort(every_byte(dtype))[None, 1:]], steps=1)


def test_a_sum_keeps_its_activation_under_fast_math(load):
    model, frame = every_pair("ADD", np.int8, 0, options("Add", fusedActivationFunction=RELU))
    network = load(model)
    fast = tidl.BackendOptions("CpuAcc")
    fast.AddOption(tidl.BackendOption("FastMathEnabled", True))
    with tidl.Session(network) as exact, tidl.Session(network, options=[fast]) as quick:
        (expected,), (result,) = exact.run(tuple(frame)), quick.run(tuple(frame))
    assert result.min() == network.outputs[0].zero_point
    assert np.abs(result.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        (kind, dtype)
        for kind in [
            "ADD",
            "SUB",
            "MUL",
            "DIV",
            "FLOOR_DIV",
            "FLOOR_MOD",
            "MAXIMUM",
            "MINIMUM",
            "SQUARED_DIFFERENCE",
        ]
        for dtype in (np.float32, np.int32)
    ]
    + [("POW", np.float32), ("PRELU", np.float32), ("ADD", np.int64)],
)
def test_unquantized_arithmetic(agree, kind, dtype):
    model = Model(np.float32)
    inputs = [model.input(2, 5, 3, dtype=dtype), model.constant(np.array([2, -3, 4], dtype))]
    fused = kind in ("ADD", "SUB", "MUL", "DIV")
    table = options(kind.title(), fusedActivationFunction=RELU6) if fused else None
    model.add(kind, inputs, model.tensor(dtype=dtype), table)
    agree(model)


@pytest.mark.parametrize(
    "kind", ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
)
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_comparisons(agree, kind, dtype):
    model = Model(dtype)
    first = model.input(64, 1, scale=0.25, zero_point=3)
    second = model.input(64, scale=0.125, zero_point=-5)
    model.add(kind, [first, second], model.tensor(dtype=np.bool_))
    agree(model, [np.rint(array).astype(dtype) for array in model.frame()])


def test_logic_and_selection(agree):
    model = Model(np.float32)
    first, second = (model.input(4, dtype=np.bool_) for _ in range(2))
    values = [model.input(4, 4), model.input(4, 4)]
    negated = model.add("LOGICAL_NOT", [first], model.like(first))
    both = model.add("LOGICAL_AND", [negated, second], model.like(first))
    either = model.add("LOGICAL_OR", [negated, second], model.like(first))
    chosen = model.add("SELECT", [either, *values]), model.add("SELECT_V2", [both, *values])
    extremes = (
        model.add(kind, [either, model.integers([0])], model.like(first), options("Reducer"))
        for kind in ("REDUCE_ANY", "REDUCE_ALL")
    )
    model.finish(*chosen, *extremes, model.add("ADD_N", [*values, chosen[0]]))
    agree(model, *(model.frame() for _ in range(6)))


@pytest.mark.parametrize(
    ("source", "target"),
    [(np.uint8, np.float32), (np.float32, np.int32), (np.int64, np.int32), (np.bool_, np.float32)],
)
def test_cast(agree, source, target):
    model = Model(np.float32)
    model.add("CAST", [model.input(40, dtype=source)], model.tensor(dtype=target), options("Cast"))
    agree(model)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("kind", ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"])
@pytest.mark.parametrize(("axes", "keep"), [([1, 2], True), ([2, 1], False), ([-1, 3], False)])
def test_reductions(agree, kind, dtype, axes, keep):
    for same_scale in (True, False) if kind in ("MEAN", "SUM") else (True,):
        model = Model(dtype, len(kind))
        source = model.input(20, 7, 3, 50)
        output = model.like(source)
        if not same_scale:
            output = model.tensor(scale=0.011 if kind == "MEAN" else 0.7)
        model.add(kind, [source, model.integers(axes)], output, options("Reducer", keepDims=keep))
        agree(model)


def test_product(agree):
    model = Model(np.float32)
    model.add("REDUCE_PROD", [model.input(3, 4), model.integers([1])], table=options("Reducer"))
    agree(model)


@pytest.mark.parametrize("dtype", TYPES)
def test_extreme_positions(agree, dtype):
    model = Model(dtype)
    source = model.input(3, 300, 4)
    largest, smallest = model.tensor(dtype=np.int64), model.tensor(dtype=np.int32)
    model.add("ARG_MAX", [source, model.integers(1)], largest, options("ArgMax", outputType=4))
    model.add("ARG_MIN", [source, model.integers([-1])], smallest, options("ArgMin", outputType=2))
    best = [model.like(source), model.tensor(dtype=np.int32)]
    model.add("TOPK_V2", [source, model.integers(3)], best)
    agree(model.finish(largest, smallest, *best))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("count", "beta", "scale"),
    [(1, 1, 0.1), (2, 1, 1e-7), (3, 0.7, 0.01), (16, 1, 0.34), (16, 9, 40), (400, 1, 0.13)],
)
def test_softmax_gives_the_reference_bytes(agree, dtype, count, beta, scale):
    # So many values that float64 would round some the other way.
    model = Model(dtype)
    source = model.input(100_000 // count, count, scale=scale)
    table = options("Softmax", beta=beta)
    agree(model.finish(model.add("SOFTMAX", [source], model.probabilities(), table)))


@pytest.mark.parametrize("dtype", TYPES)
def test_log_softmax_and_normalization_are_within_a_step(agree, dtype):
    model = Model(dtype)
    source, signed = model.input(2, 9, 11), dtype == np.int8
    logarithms = model.tensor(scale=1 / 16, zero_point=127 if signed else 255)
    directions = model.tensor(scale=1 / 128, zero_point=0 if signed else 128)
    model.finish(
        model.add("LOG_SOFTMAX", [source], logarithms),
        model.add("L2_NORMALIZATION", [source], directions, options("L2Norm")),
    )
    agree(model, steps=1)
