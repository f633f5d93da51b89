"""Float kernels against CpuRef's float64, with the same bits on every instruction set."""

import ctypes
import platform

import numpy as np
import pytest

from tests.backends.floats import Graph, assert_close, run_everywhere
from tests.backends.layers import CHANNELS, assert_exact, pick, seeds
from tests.systems import IS_WINDOWS
from tidl import instruction_sets
from tidl.backends.acc.floats.functions import PAIRS
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings
from tidl.graph import ops
from tidl.graph.evaluate import evaluate
from tidl.graph.fixed_point import Requantization
from tidl.graph.ops import Window

FUNCTIONS = {
    **dict.fromkeys(("abs", "exp", "gelu", "gelu_tanh", "hard_swish", "identity", "mish"), ()),
    **dict.fromkeys(("negate", "reciprocal", "relu", "rsqrt", "sigmoid", "silu", "sqrt"), ()),
    **dict.fromkeys(("square", "tanh"), ()),
    "clip": (-1.5, 6.0),
    "elu": (0.7,),
    "hard_sigmoid": (0.2, 0.5),
    "leaky_relu": (0.1,),
}
ACTIVATIONS = ("relu", "clip", "silu", "gelu", "leaky_relu", "hard_swish")
SAME_3X3 = Window((3, 3), pads=(1, 1, 1, 1))


def start(seed):
    rng = np.random.default_rng(seed)
    return rng, Graph(rng)


def pair(rng, *choices):
    return pick(rng, choices), pick(rng, choices)


def random_window(rng, *sides):
    pads = tuple(int(pad) for pad in rng.integers(0, 4, 4))
    return Window(pair(rng, *sides), pair(rng, 1, 1, 2, 3), pair(rng, 1, 1, 1, 2), pads)


def image_for(graph, window, channels, channels_last=False):
    size = [window.span(axis) + int(graph.rng.integers(0, 17)) for axis in (0, 1)]
    sides = (*size, channels) if channels_last else (channels, *size)
    return graph.input(pick(graph.rng, (1, 1, 2)), *sides)


def with_followers(graph, x):
    """Any of an activation, a residual and a clip. Gives how many it added, too."""
    rng, before = graph.rng, len(graph.layers)
    if rng.random() < 0.6:
        function = pick(rng, ACTIVATIONS)
        x = graph.apply(function, x, *FUNCTIONS[function])
    if rng.random() < 0.6:
        x = graph.combine("add", graph.input(*x.shape), x)
        x = graph.apply("relu", x) if rng.random() < 0.5 else x
    return x, len(graph.layers) - before


def assert_fused(graph, x, kernel):
    x, followers = with_followers(graph, x)
    assert assert_close(graph.network(x), graph.rng) == [kernel] + ["fused"] * followers


@pytest.mark.parametrize("seed", seeds(30))
def test_convolution(seed):
    rng, graph = start(seed)
    window, groups, last = random_window(rng, 1, 1, 2, 5), pick(rng, (1, 1, 2, 3)), seed % 2 == 0
    x = image_for(graph, window, groups * pick(rng, (2, 3, 8, 17)), last)
    x = graph.convolve(x, groups * pick(rng, CHANNELS), window, groups, channels_last=last)
    assert_fused(graph, x, "float dense")


@pytest.mark.parametrize("seed", seeds(40))
def test_depthwise(seed):
    rng, graph = start(seed)
    window, channels = random_window(rng, 1, 3, 3, 4, 5, 7), pick(rng, CHANNELS)
    x = graph.convolve(image_for(graph, window, channels), channels, window, channels)
    assert_fused(graph, x, "float depthwise")


@pytest.mark.parametrize("seed", seeds(12))
def test_winograd(seed):
    rng, graph = start(seed)
    gap = pick(rng, (1, 1, 2))
    x = graph.input(1, pick(rng, (15, 16, 33)), *(gap * side for side in pair(rng, 15, 16, 19)))
    window = Window((3, 3), dilations=(gap, gap), pads=(gap, gap, gap, pick(rng, (0, gap))))
    assert_fused(graph, graph.convolve(x, pick(rng, (31, 64, 65)), window), "float winograd")


@pytest.mark.parametrize("seed", seeds(16))
def test_transposed_convolution(seed):
    rng, graph = start(seed)
    window = Window(pair(rng, 2, 3, 4), pair(rng, 1, 2, 2, 3), pads=pair(rng, 0, 1) * 2)
    groups = pick(rng, (1, 1, 2, 4))
    x = graph.input(pick(rng, (1, 2)), 4, *pair(rng, 3, 5, 8))
    x = graph.convolve(x, groups * pick(rng, (1, 3, 16)), window, groups, transposed=True)
    kernels = assert_close(graph.network(graph.apply("silu", x)), rng)
    assert kernels[0].startswith("transposed float") and kernels[1] == "fused"


@pytest.mark.parametrize("seed", seeds(20))
def test_dense(seed):
    rng, graph = start(seed)
    depth, outputs = pick(rng, (1, 3, 16, 70)), pick(rng, CHANNELS)
    x = graph.input(pick(rng, (1, 2)), pick(rng, (1, 7, 50)), depth)
    x = graph.dense(x, outputs, shape=pick(rng, (None, (-1,))))
    assert_fused(graph, x, "float depthwise" if depth == outputs == 1 else "float dense")


@pytest.mark.parametrize(("rows", "depth"), [(1, 257), (215, 385), (217, 600), (440, 257)])
def test_deep_layers_resume_their_sums(rows, depth):
    rng, graph = start(rows)
    x = graph.add(ops.MatrixProduct(), graph.input(3, depth), graph.input(depth, 5))
    y, _ = with_followers(graph, graph.dense(graph.input(rows, depth), 113))
    assert_close(graph.network(x, y), rng)


def test_another_size_packs_nothing_and_keeps_the_first_method():
    numbers = {"weights": np.ones((32, 32, 3, 3), np.float32), "bias": np.ones(32, np.float32)}

    def kernel(side, store, pads=(1, 1, 1, 1)):
        graph = Graph(None)
        padded = ops.Convolution(window=Window((3, 3), pads=pads), **numbers)
        network = graph.network(graph.add(padded, graph.input(1, 32, side, side)))
        return Program(network, Settings(), store).placement[0].kernel.split(" (")[0]

    store = {}
    assert (kernel(2, {}), kernel(32, store)) == ("float dense", "float winograd")
    first = dict(store)
    assert kernel(2, store, pads=(0, 0, 1, 1)) == "float winograd"
    assert store.keys() == first.keys()


def test_a_residual_that_is_also_the_input_is_not_overwritten():
    rng, graph = start(0)
    x = graph.convolve(graph.input(1, 3, 9, 9), 80)
    assert "fused" in assert_close(
        graph.network(graph.combine("add", x, graph.convolve(x, 80))), rng
    )


def test_floats_are_written_into_their_concatenation_and_still_read():
    rng, graph = start(0)
    halves = graph.add(ops.Split(1, (20, 20)), graph.convolve(graph.input(1, 3, 16, 16), 40))
    x = graph.combine("add", halves[1], graph.convolve(halves[1], 20, SAME_3X3))
    small = graph.add(ops.MaxPool(Window((2, 2), (2, 2))), x)
    twice = ops.Sampling("floor", "asymmetric", factor=2)
    large = graph.add(ops.Resize(twice, twice), small)
    assert_close(graph.network(graph.add(ops.Concat(1), *halves, x, large), small), rng)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_value_of_a_function(function):
    far = np.geomspace(1e-30, 1e4, 900)
    values = np.float32([*far, *-far, *np.linspace(-20, 20, 4001), 0, -0.0, 88.7, np.inf, np.nan])
    rng, graph = start(0)
    network = graph.network(graph.apply(function, graph.input(len(values)), *FUNCTIONS[function]))
    (got,), kernels = run_everywhere(network, rng, [values])
    assert kernels == [f"float {function}"]
    # These subtract nearly equal numbers somewhere.
    floor = 5e-7 if function.startswith(("gelu", "hard")) else 1e-35
    np.testing.assert_allclose(got, evaluate(network, [values])[0], rtol=1e-6, atol=floor)


@pytest.mark.parametrize("seed", seeds(48))
def test_pairs_with_broadcasting(seed):
    rng, graph = start(seed)
    shape = [pick(rng, (1, 2, 5, 17, 40)) for _ in range(rng.integers(4))]

    def operand():
        sides = [pick(rng, (side, side, 1)) for side in shape[pick(rng, (0, 0, 1)) :]]
        order = rng.permutation(len(sides))
        x = graph.input(*(sides[at] for at in order))
        return graph.add(ops.Transpose(tuple(np.argsort(order).tolist())), x)

    operands = [operand(), operand() if seed % 3 else graph.noise(*shape[-2:])]
    x = graph.combine(PAIRS[seed % len(PAIRS)], *operands[:: pick(rng, (1, -1))])
    kernels = assert_close(graph.network(graph.apply("tanh", x)), rng)
    assert kernels[-2:] == [f"float {PAIRS[seed % len(PAIRS)]}", "fused"]


@pytest.mark.parametrize("seed", seeds(30))
def test_transposes(seed):
    rng, graph = start(seed)
    x = graph.input(*(pick(rng, (1, 2, 3, 4, 7, 37)) for _ in range(3)))
    x = graph.add(ops.Slice(((None, None, pick(rng, (1, -1, 2))),) * 3), x)
    x = graph.add(ops.Transpose(tuple(rng.permutation(3).tolist())), x)
    assert_exact(graph.network(x), rng, pick(rng, instruction_sets()))


@pytest.mark.parametrize("seed", seeds(24))
def test_reductions(seed):
    rng, graph = start(seed)
    function = ("sum", "mean", "maximum", "minimum")[seed % 4]
    x = graph.convolve(graph.input(2, 3, *pair(rng, 1, 5, 33)), pick(rng, CHANNELS))
    axes = pick(rng, ((2, 3), (1,), (3,), (0, 2), (0, 1, 2, 3)))
    x = graph.add(ops.Reduce(function, axes, keep_axes=seed % 3 == 0), x)
    assert assert_close(graph.network(x), rng)[-1] == f"float {function}"


def test_long_sums_do_not_drift():
    rng, graph = start(0)
    network = graph.network(graph.add(ops.Reduce("mean", (1,)), graph.input(1, 1 << 20)))
    assert_close(network, rng, [np.full((1, 1 << 20), 0.1, np.float32)])


@pytest.mark.parametrize("seed", seeds(30))
def test_softmax(seed):
    rng, graph = start(seed)
    x = graph.input(pick(rng, (1, 9)), pick(rng, (*CHANNELS, 1100)), pick(rng, (1, 1, 3, 16, 35)))
    x = graph.add(ops.Softmax((1,), pick(rng, (1, 0.3, 20)), logarithm=seed % 3 == 0), x)
    assert assert_close(graph.network(x), rng) == ["float softmax"]


@pytest.mark.parametrize("seed", seeds(20))
def test_pools(seed):
    rng, graph = start(seed)
    window = Window(pair(rng, 2, 3, 5), pair(rng, 1, 2), pads=pair(rng, 0, 1) * 2)
    x = image_for(graph, window, pick(rng, CHANNELS))
    mean = ops.AveragePool(window, count_pads=seed % 4 == 0, ceil_mode=seed % 3 == 0)
    kernels = assert_close(
        graph.network(graph.add(ops.MaxPool(window) if seed % 2 else mean, x)), rng
    )
    assert kernels == ["float max pool" if seed % 2 else "float average pool"]


@pytest.mark.parametrize("seed", seeds(16))
def test_resizing(seed):
    rng, graph = start(seed)
    rules = (
        ops.Sampling(("linear", "floor")[seed % 2], size=size) for size in pair(rng, 3, 10, 13)
    )
    assert_close(
        graph.network(graph.add(ops.Resize(*rules, seed % 4 < 2), graph.input(2, 5, 5, 5))), rng
    )


@pytest.mark.parametrize("function", ["maximum", "minimum"])
def test_extremes_keep_nan(function):
    rng, graph = start(0)
    x, y = graph.input(1, 2, 40, 6), graph.input(1, 2, 40, 6)
    pooled = graph.add(ops.MaxPool(Window((2, 2))), x)
    outputs = graph.combine(function, x, y), graph.add(ops.Reduce(function, (2,)), x), pooled
    choices = np.float32([*[0.0, -0.0, 1, -2] * 8, np.nan, np.inf, -np.inf])
    assert_close(graph.network(*outputs), rng, [rng.choice(choices, x.shape) for _ in range(2)])


def matrix(graph, batch, rows, columns, encoding=()):
    """Now and then as the transpose of what is stored."""
    if graph.rng.random() < 0.5:
        return graph.input(*batch, rows, columns, encoding=encoding)
    order = (*range(len(batch)), len(batch) + 1, len(batch))
    x = graph.input(*batch, columns, rows, encoding=encoding)
    return graph.add(ops.Transpose(order), x, encoding=encoding)


def factors(graph, encodings=((), ())):
    rng = graph.rng
    rows, depth, columns = pick(rng, (1, 7, 24, 50)), pick(rng, (1, 2, 33)), pick(rng, CHANNELS)
    batches = pick(rng, (((), ()), ((3,), (3,)), ((2, 1), (3,))))
    left = matrix(graph, batches[0], rows, depth, encodings[0])
    return left, matrix(graph, batches[1], depth, columns, encodings[1])


@pytest.mark.parametrize("seed", seeds(30))
def test_products_of_floats(seed):
    rng, graph = start(seed)
    x = graph.add(ops.MatrixProduct(), *factors(graph))
    assert assert_close(graph.network(x), rng)[-1] == "float matrix product"


@pytest.mark.parametrize("name", instruction_sets())
@pytest.mark.parametrize("seed", seeds(20))
def test_products_of_bytes(seed, name):
    rng, graph = start(seed)
    encodings = [
        pick(rng, ((np.uint8, 0.1, 255), (np.int8, 0.1, 3), (np.uint8, 0.1, 0))) for _ in "abc"
    ]
    left, right = factors(graph, encodings)
    op = ops.MatrixProduct(Requantization.float32(1 / 200 / left.shape[-1]))
    network = graph.network(graph.add(op, left, right, encoding=encodings[2]))
    assert assert_exact(network, rng, name)[-1] == f"matrix product ({name})"


@pytest.mark.parametrize("name", instruction_sets())
@pytest.mark.parametrize("shape", [(900, 197, 1), (5, 16, 700), (300, 2, 3), (40, 10, 1)])
def test_softmax_of_bytes_is_exact_at_ties_too(name, shape):
    rng, graph = start(0)
    x = graph.input(*shape, encoding=(np.uint8, 0.03, 7))
    network = graph.network(graph.add(ops.Softmax((1,)), x, encoding=(np.uint8, 1 / 2405, 0)))
    frame = rng.integers(0, 256, shape, np.uint8)
    frame[::3] = 9
    assert_exact(network, rng, name, [frame])


@pytest.mark.parametrize("seed", seeds(6))
def test_bytes_beside_a_float_layer_are_converted(seed):
    rng, graph = start(seed)
    scaled = (pick(rng, (np.uint8, np.int8)), 0.05, 3)
    x = graph.convolve(graph.input(1, 5, 6, 6, encoding=scaled), 7)
    x = graph.add(ops.Elementwise("multiply"), x, graph.input(7, 1, 1, encoding=scaled))
    assert_close(graph.network(graph.add(ops.Softmax((1,)), x, encoding=scaled), x), rng)


def test_denormals_are_kept():
    rng, graph = start(0)
    network = graph.network(graph.combine("multiply", graph.input(40), 0.5))
    frame = np.full(40, 2.0**-130, np.float32)
    assert run_everywhere(network, rng, [frame])[0][0].tolist() == [2.0**-131] * 40


def test_the_callers_rounding_mode_changes_nothing_and_is_kept():
    rng, graph = start(0)
    network = graph.network(graph.combine("divide", graph.input(40_000), 3))
    frame = graph.noise(40_000)
    libm = ctypes.CDLL("ucrtbase" if IS_WINDOWS else "libm.so.6")
    upward = {"x86_64": 0x800, "AMD64": 0x200, "aarch64": 0x400000}[platform.machine()]
    assert libm.fesetround(upward) == 0
    try:
        (got,), _ = run_everywhere(network, rng, [frame])
        rounded_up = frame / np.float32(3)
    finally:
        libm.fesetround(0)
    np.testing.assert_array_equal(got, frame / np.float32(3))
    assert (rounded_up > got).any()
