"""The kernels for any type give CpuRef's bits, in any layout and on any number of threads."""

from itertools import product

import numpy as np
import pytest

import tidl
from tests.backends.layers import byte_tensor, network_of, pick, run_guarded, seeds
from tidl.backends.acc import general, lowering
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings
from tidl.graph import ops
from tidl.graph.evaluate import evaluate
from tidl.graph.ops import elementwise, pointwise, reduction
from tidl.graph.tensor import Tensor

NUMBERS = ("float32", "int32", "int64", "int8", "uint8", "scaled")
TYPES = (*NUMBERS, "bool")
SPECIAL = (0.0, -0.0, 1, -1, 0.5, -2.5, 2, 3, 1e-41, 3e9, -1e30, np.inf, -np.inf, np.nan)


@pytest.fixture(autouse=True)
def only_general_kernels(monkeypatch):
    """The faster kernels would take many of these layers."""
    views = {ops.Transpose: lowering.movement.lower_transpose}
    monkeypatch.setattr(lowering, "_tables", lambda: (views, general.LOWERINGS))


def tensor(rng, name, shape, kind):
    return byte_tensor(rng, name, shape) if kind == "scaled" else Tensor(name, shape, kind)


def hard_values(rng, tensor):
    """Small values with many ties, and each type's extremes."""
    shape, dtype = tensor.shape, tensor.dtype
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "f":
        usual, rare = rng.normal(0, 4, shape), rng.choice(SPECIAL, shape)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        usual = rng.integers(max(low, -5), 6, shape, dtype)
        rare = rng.choice(np.append(rng.integers(low, high, 8), [low, high]).astype(dtype), shape)
    return np.where(rng.random(shape) < 0.7, usual, rare).astype(dtype)


def check(rng, op, inputs, kinds, values=None):
    """Each input is the caller's array, a transposed view or a constant."""
    values = values or [hard_values(rng, x) for x in inputs]
    shapes = zip(op.infer(inputs), kinds, strict=True)
    outputs = [tensor(rng, f"y{at}", *pair) for at, pair in enumerate(shapes)]
    steps, frames, constants = [], [], {}
    for at, (source, value) in enumerate(zip(inputs, values, strict=True)):
        if at and rng.random() < 0.3:
            constants[source.name] = value
            continue
        order = rng.permutation(value.ndim) if rng.random() < 0.5 else np.arange(value.ndim)
        frames.append(value.transpose(order).copy())
        given = Tensor(f"given{at}", frames[-1].shape, *source.encoding)
        steps.append((ops.Transpose(tuple(np.argsort(order).tolist())), [given], [source]))
    network = network_of(*steps, (op, inputs, outputs), constants=constants)
    program = Program(network, Settings(("CpuAcc",), threads=pick(rng, (1, 3))))
    results = run_guarded(program, frames)
    for got, wanted in zip(results, evaluate(network, frames), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True, err_msg=f"{op} {inputs} {outputs}")
    return results


def random_shape(rng, least_rank=0):
    sides = [pick(rng, (1, 2, 3, 5)) for _ in range(rng.integers(least_rank, 5))]
    if sides:
        sides[rng.integers(len(sides))] = pick(rng, (7, 127, 128, 129, 300))
    return tuple(sides)


def broadcastable(rng, shape):
    return tuple(pick(rng, (1, side, side)) for side in shape[pick(rng, (0, 0, 1, 9)) :])


@pytest.mark.parametrize("function", pointwise.FUNCTIONS)
def test_functions_of_one_value(function):
    rng = np.random.default_rng(0)
    for kind in TYPES if function in ("identity", "not") else NUMBERS:
        op = ops.Pointwise(function, (0.3, 1.7)[: pointwise.FUNCTIONS[function][0]])
        for result in (kind, pick(rng, TYPES)):
            check(rng, op, [tensor(rng, "x", (3, 130), kind)], [result])


@pytest.mark.parametrize("function", elementwise.FUNCTIONS)
def test_functions_of_several(function):
    rng = np.random.default_rng(1)
    kinds = TYPES if function in ("and", "or", "xor", "equal", "not_equal") else NUMBERS
    for kind in kinds:
        alike = [tensor(rng, name, (2000,), kind) for name in "ab"]
        check(rng, ops.Elementwise(function), alike, [kind])
    for _ in seeds(12):
        shape, count = random_shape(rng), 3 if function in ("add", "maximum", "and") else 2
        mixed = [tensor(rng, x, broadcastable(rng, shape), pick(rng, kinds)) for x in "abc"[:count]]
        check(rng, ops.Elementwise(function), mixed, [pick(rng, TYPES)])


def test_a_sum_of_very_many_inputs():
    inputs = [Tensor(f"x{at}", (3,), "int32") for at in range(1200)]
    check(np.random.default_rng(0), ops.Elementwise("add"), inputs, ["int32"])


def test_casts_selections_and_joins():
    rng = np.random.default_rng(2)
    for source, target in product(TYPES, TYPES):
        shape = random_shape(rng, 1)
        first, second = tensor(rng, "a", shape, source), tensor(rng, "b", shape, target)
        check(rng, ops.Cast(), [first], [target])
        check(rng, ops.Concat(len(shape) - 1), [first, second], [target])
        condition = tensor(rng, "c", broadcastable(rng, shape), pick(rng, ("bool", "float32")))
        check(rng, ops.Select(), [condition, first, second], [target])


@pytest.mark.parametrize(("function", "kind"), list(product(reduction.FUNCTIONS, TYPES)))
def test_reductions(function, kind):
    rng = np.random.default_rng(3)
    for _ in seeds(4):
        shape = random_shape(rng, 1)
        axes = tuple(axis for axis in range(len(shape)) if rng.random() < 0.5)
        source = tensor(rng, "x", shape, kind)
        # Powers of two, so that the order of summing does not matter.
        exact = rng.choice([1, 1, 1, 2, 0.5, -1], shape).astype(np.float32)
        is_rounded = kind == "float32" or (kind, function) == ("int64", "mean")
        values = [exact.astype(kind)] if is_rounded else None
        op = ops.Reduce(function, axes, keep_axes=pick(rng, (False, True)))
        check(rng, op, [source], [kind], values)


@pytest.mark.parametrize("kind", TYPES)
def test_rankings(kind):
    rng = np.random.default_rng(4)
    for _ in seeds(12):
        source = tensor(rng, "x", random_shape(rng, 1), kind)
        axis, flags = int(rng.integers(len(source.shape))), (rng.random(3) < 0.5).tolist()
        side = source.shape[axis]
        index = pick(rng, ("int32", "int64", *["int8", "uint8"] * (side < 128)))
        check(rng, ops.ArgMax(axis, *flags, shape=pick(rng, (None, (-1,)))), [source], [index])
        top = ops.TopK(axis, pick(rng, (1, side, (side + 1) // 2)), flags[0])
        check(rng, top, [source], [source.dtype.name, index])


@pytest.mark.parametrize("kind", TYPES)
def test_gathers(kind):
    rng = np.random.default_rng(5)
    for _ in seeds(8):
        source = tensor(rng, "x", random_shape(rng, 1), kind)
        axis, dtype = int(rng.integers(len(source.shape))), pick(rng, ("int8", "int32", "int64"))
        sides = np.minimum(source.shape, 100)
        rows = pick(rng, ((), (1,), (4, 50)))
        for op, bounds in ((ops.Gather(axis), sides[axis]), (ops.GatherND(), sides[: axis + 1])):
            indices = rng.integers(-bounds, bounds, rows + bounds.shape).astype(dtype)
            inputs = [source, Tensor("i", indices.shape, dtype)]
            check(rng, op, inputs, [source.dtype.name], [hard_values(rng, source), indices])


@pytest.mark.parametrize("op", [ops.Gather(1), ops.GatherND()], ids=lambda op: op.kind)
@pytest.mark.parametrize("bad", [5, -6, 2**62])
def test_a_bad_index_is_cpurefs_error_and_the_next_frame_runs(op, bad):
    inputs = [Tensor("x", (4, 5), "float32"), Tensor("i", (2, 2), "int64")]
    network = network_of((op, inputs, [Tensor("y", *op.infer(inputs), "float32")]))
    data, good = np.arange(20, dtype=np.float32).reshape(4, 5), np.array([[0, 1], [3, -5]])
    messages, results = [], []
    for backend in ("CpuAcc", "CpuRef"):
        with tidl.Session(network, backends=[backend], threads=2) as session:
            with pytest.raises(tidl.TidlError, match=r"'layer0'.*leave an axis of 5") as caught:
                session.run([data, np.array([[0, 1], [3, bad]])])
            messages.append(str(caught.value))
            results.append(session.run([data, good])[0])
    assert messages[0] == messages[1]
    np.testing.assert_array_equal(*results)


def detector_values(rng, tensors):
    """Crowded boxes and tied scores, and sometimes values that are not finite."""
    values = [x.quantize(rng.integers(0, 16, x.shape) / 16) for x in tensors]
    pairs = zip(values, tensors, strict=True)
    rate = pick(rng, (0, 0.1))
    return [np.where(rng.random(x.shape) < rate, hard_values(rng, x), value) for value, x in pairs]


@pytest.mark.parametrize("seed", seeds(24))
def test_non_max_suppression(seed):
    rng, (images, classes, count) = np.random.default_rng(seed), (2, 3, 40)
    kind = pick(rng, ("float32", "float32", "scaled"))
    shapes = {"boxes": (images, count, 4), "scores": (images, classes, count)}
    inputs = [tensor(rng, *item, kind) for item in shapes.items()]
    op = ops.NonMaxSuppression(
        pick(rng, (1, 5, 50)), pick(rng, (0, 0.25, 0.6)), pick(rng, (None, 0.5)), seed % 2 == 0
    )
    check(rng, op, inputs, [pick(rng, ("int32", "int64"))], detector_values(rng, inputs))


@pytest.mark.parametrize("seed", seeds(24))
def test_detection_postprocess(seed):
    rng, count = np.random.default_rng(seed), 60
    kind = pick(rng, ("float32", "float32", "scaled"))
    shapes = {"c": (1, count, pick(rng, (4, 6))), "s": (1, count, 3 + seed % 2), "a": (count, 4)}
    inputs = [tensor(rng, *item, kind) for item in shapes.items()]
    counts = pick(rng, (3, 100)), pick(rng, (1, 2, 5)), pick(rng, (None, None, 2, 200))
    op = ops.DetectionPostProcess(3, (10, 9, 5, 4), 0.5, pick(rng, (0.1, 0.5)), *counts)
    check(rng, op, inputs, ["float32"] * 4, detector_values(rng, inputs))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding):
    rng = np.random.default_rng(6)
    for corners, shape in product((False, True), ((2, 9, 5, 6), (1, 1, 1, 2), (2, 32, 4, 1))):
        inputs = [Tensor("x", shape, "float32"), Tensor("g", (shape[0], 30, 4, 2), "float32")]
        values = [hard_values(rng, inputs[0]), hard_values(rng, inputs[1]) / 4]
        check(rng, ops.GridSample(mode, padding, corners), inputs, ["float32"], values)


@pytest.mark.parametrize("seed", seeds(16))
def test_interpolation(seed):
    rng = np.random.default_rng(seed)
    source = Tensor("x", random_shape(rng, 1), "float32")
    axis, flags = int(rng.integers(len(source.shape))), (rng.random(2) < 0.5).tolist()
    op = ops.Interpolate(
        axis, ops.Sampling(size=pick(rng, (1, 6, 200))), pick(rng, (None, -0.5)), *flags
    )
    check(rng, op, [source], ["float32"], [rng.normal(size=source.shape).astype(np.float32)])
