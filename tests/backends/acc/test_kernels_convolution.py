"""Every convolution method against the reference, on every instruction set."""

from dataclasses import replace

import numpy as np
import pytest

from tests.backends.layers import (
    CHANNELS,
    assert_exact,
    byte_tensor,
    network_of,
    pick,
    random_stage,
    run_guarded,
    seeds,
)
from tidl.backends.acc.conv import dense, depthwise, sparse, winograd
from tidl.backends.acc.conv import lowering as convolution
from tidl.backends.plan import machine
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings, instruction_sets
from tidl.graph import ops
from tidl.graph.fixed_point import OutputStage
from tidl.graph.ops.window import surplus
from tidl.graph.tensor import Tensor

pytestmark = pytest.mark.parametrize("isa", instruction_sets())


@pytest.fixture(autouse=True)
def eager_threads(monkeypatch):
    monkeypatch.setattr(machine, "_SMALLEST_PART_CYCLES", 1)


@pytest.fixture
def force(monkeypatch):
    """Make the cost model choose the named method wherever it applies."""
    offered = convolution.METHODS

    def choose(name):
        def biased(problem, target):
            for methods in offered:
                for method in methods(problem, target):
                    yield method if method.name == name else replace(method, cycles=1e30)

        monkeypatch.setattr(convolution, "METHODS", (biased,))

    return choose


def shrink_caches(monkeypatch, rng):
    """Cut small images into as many bands, batches and blocks as large ones get."""
    size = pick(rng, (64, 1000, 8000, 100_000))
    monkeypatch.setattr(dense, "_LARGEST_BAND_BYTES", size)
    monkeypatch.setattr(depthwise, "_STACK_BYTES", size)
    monkeypatch.setattr(sparse, "_FIRST_CACHE_BYTES", size)
    monkeypatch.setattr(sparse, "_BAND_TILES", pick(rng, (0, 1, 12)))
    monkeypatch.setattr(sparse, "_CHUNK_OUTPUTS", pick(rng, (3, 64)))
    monkeypatch.setattr(winograd, "_BATCH_TILES", pick(rng, (1, 7, 30)))


def random_weights(rng, shape, largest):
    style = pick(rng, ("uniform", "uniform", "sparse", "extreme", "outliers"))
    weights = rng.integers(-min(largest + 1, 128), min(largest, 127) + 1, shape)
    if style == "sparse":
        weights *= rng.random(shape) < pick(rng, (0.0, 0.1, 0.3))
    elif style == "extreme":
        weights = rng.choice((-largest, largest), shape)
    elif style == "outliers":
        weights = np.where(
            rng.random(shape) < 0.02, rng.integers(-largest, largest, shape), weights
        )
    return ops.narrow_weights(weights)


def random_window(rng):
    def pair(choices):
        first = pick(rng, choices)
        return first, first if rng.random() < 0.7 else pick(rng, choices)

    kernel, dilations = pair((1, 1, 2, 3, 3, 3, 4, 5, 7)), pair((1, 1, 1, 2, 3))
    pads = tuple(int(pad) for pad in rng.integers(0, 4, 4))
    if rng.random() < 0.6:
        pads = (
            tuple((side - 1) * step // 2 for side, step in zip(kernel, dilations, strict=True)) * 2
        )
    return ops.Window(kernel, pair((1, 1, 1, 2, 2, 3, 4)), dilations, pads)


def random_convolution(rng, kind, largest=None):
    window, last = random_window(rng), bool(rng.integers(2))
    groups = pick(rng, (1, 1, 1, 2, 4))
    inputs, outputs = (pick(rng, CHANNELS[: 23 if groups == 1 else 14]) for _ in range(2))
    if kind == "depthwise 3x3":
        window = ops.Window((3, 3), pick(rng, ((1, 1), (2, 2))), pads=window.pads)
    if kind.startswith("depthwise"):
        groups, inputs, outputs = pick(rng, CHANNELS), 1, 1
    elif kind == "winograd":
        groups, window = 1, replace(window, kernel=(3, 3), strides=(1, 1))
    elif rng.random() < 0.15:
        groups, inputs, outputs = pick(rng, CHANNELS[:14]), 1, pick(rng, (1, 2, 3))
    wide = (63, 64, 65, 130) if inputs * groups < 10 else ()
    size = [int(rng.integers(1, 15)), pick(rng, (*range(1, 18), 24, *wide))]
    if kind == "transposed":
        out = [
            max(window.reach(a, size[a]) - 2 * window.pads[a] + rng.integers(3), 1) for a in (0, 1)
        ]
    else:
        size = [max(size[a], window.span(a) - window.pads[a] - window.pads[a + 2]) for a in (0, 1)]
        out = window.output_size(*size)
    batch = pick(rng, (1, 1, 1, 2))

    def shape(channels, sides):
        return (batch, *sides, channels) if last else (batch, channels, *sides)

    source = byte_tensor(rng, "x", shape(inputs * groups, size))
    output = byte_tensor(rng, "y", shape(outputs * groups, out))
    largest = largest or pick(rng, (127, 127, 185, 500))
    weights = random_weights(rng, (outputs * groups, inputs, *window.kernel), largest)
    typical = 150 * np.sqrt((weights.astype(float) ** 2).sum() / len(weights)) + 1
    op = ops.Convolution(
        weights=weights,
        bias=rng.integers(-typical, typical, len(weights)),
        stage=random_stage(rng, len(weights), typical, output),
        window=window,
        groups=groups,
        channels_last=last,
        transposed=kind == "transposed",
        extra=surplus(out, window.spread_size(*size)) if kind == "transposed" else (0, 0),
    )
    return op, source, output


@pytest.mark.parametrize(
    ("method", "largest"),
    [
        ("dense", None),
        ("dense 16-bit", 1000),
        ("depthwise", None),
        ("depthwise 16-bit", 8191),
        ("depthwise 3x3", 127),
        ("winograd", 185),
        ("sparse", None),
    ],
)
def test_each_method_is_exact(monkeypatch, isa, force, method, largest):
    force(method)
    used = []
    for seed in seeds(70):
        rng = np.random.default_rng(seed)
        shrink_caches(monkeypatch, rng)
        op, source, output = random_convolution(rng, method, largest)
        used += assert_exact(network_of((op, [source], [output])), rng, isa)
    assert used.count(f"{method} ({isa})") >= len(used) // 2


@pytest.mark.parametrize("method", ["dense", "sparse"])
def test_transposed_convolution_is_exact(isa, force, method):
    force(method)
    for seed in seeds(25):
        rng = np.random.default_rng(seed)
        op, source, output = random_convolution(rng, "transposed")
        assert_exact(network_of((op, [source], [output])), rng, isa)


@pytest.mark.parametrize(
    "method", ["dense", "dense 16-bit", "depthwise", "depthwise 3x3", "winograd", "sparse"]
)
def test_between_a_slice_and_a_concatenation(isa, force, method):
    """The kernel then reads and writes pixels that lie apart."""
    force(method)
    for seed in seeds(20):
        rng = np.random.default_rng(seed)
        op, source, output = random_convolution(rng, method, 127)
        axis = 3 if op.channels_last else 1

        def wider(tensor, name, extra, axis=axis):
            shape = [side + extra * (at == axis) for at, side in enumerate(tensor.shape)]
            return replace(tensor, name=name, shape=shape)

        whole = wider(source, "whole", 5)
        moved, other = replace(whole, name="moved"), wider(output, "other", 3)
        joined = wider(other, "joined", output.shape[axis])
        network = network_of(
            (ops.Pointwise("negate"), [whole], [moved]),
            (ops.Slice.along(axis, 2, source.shape[axis]), [moved], [source]),
            (op, [source], [output]),
            (ops.Concat(axis), [other, output], [replace(joined, scale=0.05)]),
        )
        assert_exact(network, rng, isa)


def test_dense_layers_are_exact(isa):
    for seed in seeds(40):
        rng = np.random.default_rng(seed)
        rows, depth, width = pick(rng, (1, 1, 2, 7, 25)), pick(rng, CHANNELS), pick(rng, CHANNELS)
        source, output = byte_tensor(rng, "x", (rows, depth)), byte_tensor(rng, "y", (rows, width))
        typical = 8000 * depth**0.5
        op = ops.Dense(
            weights=random_weights(rng, (width, depth), pick(rng, (127, 185, 4095))),
            bias=rng.integers(-typical, typical, width) << pick(rng, (0, 0, 0, 24)),
            stage=random_stage(rng, width, typical, output),
        )
        assert_exact(network_of((op, [source], [output])), rng, isa)


def flat_layer(weight, channels, kernel, side, gain):
    source = Tensor("x", (1, channels, side, side), np.uint8, 1.0)
    output = Tensor("y", (1, 16, side - kernel + 1, side - kernel + 1), np.uint8, 1.0, 0)
    op = ops.Convolution(
        weights=ops.narrow_weights(np.full((16, channels, kernel, kernel), weight)),
        bias=np.zeros(16, np.int32),
        stage=OutputStage.float32(gain),
        window=ops.Window((kernel, kernel)),
    )
    return network_of((op, [source], [output])), np.full(source.shape, 255, np.uint8)


@pytest.mark.parametrize("method", ["dense", "dense 16-bit", "sparse"])
def test_pairs_of_products_do_not_saturate(isa, force, method):
    force(method)
    network, frame = flat_layer(127, 2, 1, 4, 1 / 256)
    (result,) = run_guarded(Program(network, Settings(instruction_set=isa)), [frame])
    assert (result == 253).all()


@pytest.mark.parametrize("method", ["dense", "sparse", "depthwise", "depthwise 3x3"])
@pytest.mark.parametrize(
    "pair", [(64, 64), (64, 65), (127, 2), (-64, -64), (-64, -65), (-128, -1), (-128, -128)]
)
def test_pairs_around_the_16_bit_limit_are_exact_to_the_unit(isa, force, method, pair):
    force(method)
    groups = 4 if method.startswith("depthwise") else 1
    weights = np.zeros((4, 4 // groups, 3, 3), np.int8)
    # Depthwise microkernels pair rows, and the others pair channels.
    (weights[:, 0, :2, 0] if groups > 1 else weights[:, :2, 0, 0])[:] = pair
    op = ops.Convolution(
        weights=weights,
        bias=np.full(4, 100 - 255 * sum(pair), np.int32),
        stage=OutputStage.float32(1.0),
        window=ops.Window((3, 3)),
        groups=groups,
    )
    source, output = (Tensor(n, (1, 4, s, s), np.uint8, 1.0) for n, s in (("x", 4), ("y", 2)))
    program = Program(network_of((op, [source], [output])), Settings(instruction_set=isa))
    assert program.placement[0].kernel == f"{method} ({isa})"
    assert (run_guarded(program, [np.full(source.shape, 255, np.uint8)])[0] == 100).all()


@pytest.mark.parametrize(("channels", "is_winograd"), [(115, True), (116, False)])
def test_winograd_stops_at_its_bound(isa, force, channels, is_winograd):
    force("winograd")
    network, frame = flat_layer(127, channels, 3, 6, 2**-18)
    program = Program(network, Settings(instruction_set=isa))
    assert program.placement[0].kernel.startswith("winograd") == is_winograd
    assert (run_guarded(program, [frame])[0] == round(255 * 127 * 9 * channels / 2**18)).all()


def test_sums_past_32_bits_fall_back(isa):
    network, frame = flat_layer(4095, 256, 3, 3, 2**-24)
    program = Program(network, Settings(instruction_set=isa))
    assert program.placement[0].backend == "CpuRef"
    assert "past 32 bits" in program.placement[0].reason
    assert (run_guarded(program, [frame])[0] == round(255 * 4095 * 9 * 256 / 2**24)).all()
