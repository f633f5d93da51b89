"""Every convolution method against the reference, on every instruction set."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.backends.acc.convolutions import (
    NotOffered,
    assert_exact_by,
    force,
    random_convolution,
    random_layer,
    random_weights,
)
from tests.backends.layers import (
    CHANNELS,
    assert_exact,
    byte_tensor,
    network_of,
    pick,
    random_requantization,
    run_guarded,
    seeds,
)
from tidl._core.kernels import isa as extension
from tidl._core.kernels.isa import InstructionSet
from tidl.backends.acc.conv import dense, depthwise, sparse, winograd
from tidl.backends.plan import machine
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings, instruction_sets
from tidl.graph import ops
from tidl.graph.fixed_point import Requantization
from tidl.graph.tensor import Tensor

pytestmark = pytest.mark.parametrize("isa", instruction_sets())


@pytest.fixture(autouse=True)
def eager_threads(monkeypatch):
    monkeypatch.setattr(machine, "_SMALLEST_PART_CYCLES", 1)


def shrink_caches(monkeypatch, rng):
    """Cut small images into as many bands, batches and blocks as large ones get."""
    size = pick(rng, (64, 1000, 8000, 100_000))
    monkeypatch.setattr(dense, "_LARGEST_BAND_BYTES", size)
    monkeypatch.setattr(depthwise, "_STACK_BYTES", size)
    monkeypatch.setattr(sparse, "_FIRST_CACHE_BYTES", size)
    monkeypatch.setattr(sparse, "_BAND_TILES", pick(rng, (0, 1, 12)))
    monkeypatch.setattr(sparse, "_CHUNK_OUTPUTS", pick(rng, (3, 64)))
    monkeypatch.setattr(winograd, "_BATCH_TILES", pick(rng, (1, 7, 30)))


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
def test_each_method_is_exact(monkeypatch, isa, method, largest):
    force(monkeypatch, method)

    def draw(rng):
        shrink_caches(monkeypatch, rng)
        return random_layer(rng, method, largest)

    assert_exact_by(method, isa, 70, draw)


@pytest.mark.parametrize("method", ["depthwise 3x3", "depthwise 5x5", "depthwise 7x7"])
def test_where_pairs_clip_more_filters_slide(monkeypatch, isa, method):
    if not InstructionSet(isa).clips_pairs:
        pytest.skip("this set slides only int8 filters of 3x3")
    force(monkeypatch, method)
    assert_exact_by(method, isa, 30, partial(random_layer, kind=method, largest=8191))


def test_narrow_blocks_that_share_their_columns_are_exact(monkeypatch, isa):
    force(monkeypatch, "dense")
    assert_exact_by("dense", isa, 30, partial(random_layer, kind="narrow", largest=127))


def test_faint_pixels_among_bright_ones_are_exact(monkeypatch, isa):
    """Four weights of 64 fill 16 bits at inputs of 127, and a single 255 among them overflows."""
    force(monkeypatch, "dense")
    for seed in seeds(20):
        rng = np.random.default_rng(seed)
        shrink_caches(monkeypatch, rng)
        kernel, dilations = (tuple(rng.integers(1, 3, 2).tolist()) for _ in range(2))
        window = ops.Window(kernel, (pick(rng, (1, 2)),) * 2, dilations, (pick(rng, (0, 1)),) * 4)
        source = Tensor("x", (1, pick(rng, (16, 20)), 9, 11), np.uint8, 0.1, 0)
        output = Tensor("y", (1, 40, *window.output_size(9, 11)), np.uint8, 0.1, 128)
        weights = np.full((40, source.shape[1], *kernel), 64, np.int8)
        weights[1::2] *= -1
        # The first block needs no care, whatever the input.
        weights[: pick(rng, (0, 16))] //= 2
        op = ops.Convolution(
            weights=weights,
            bias=np.zeros(40, np.int32),
            requantization=Requantization.float32(np.array([1 / 100 / weights[0].size])),
            window=window,
        )
        frame = np.where(rng.random(source.shape) < pick(rng, (0, 0.005, 0.2)), 255, 127)
        assert_exact(network_of((op, [source], [output])), rng, isa, [frame.astype(np.uint8)])


@pytest.mark.parametrize("method", ["dense", "sparse"])
def test_transposed_convolution_is_exact(monkeypatch, isa, method):
    force(monkeypatch, method)
    assert_exact_by(f"transposed {method}", isa, 25, partial(random_layer, kind="transposed"))


def test_an_in_order_core_needs_more_zeros_to_skip_them(monkeypatch, isa):
    rng, shape = np.random.default_rng(0), (1, 64, 16, 16)
    weights, draws = rng.integers(1, 64, (64, 64, 3, 3), np.int8), rng.random((64, 64, 3, 3))
    source, output = byte_tensor(rng, "x", shape), byte_tensor(rng, "y", shape)

    def skips(density, in_order):
        monkeypatch.setattr(extension, "IN_ORDER", in_order)
        op = ops.Convolution(
            weights=weights * (draws < density),
            bias=np.zeros(64, np.int32),
            requantization=Requantization.float32(0.001),
            window=ops.Window((3, 3), pads=(1, 1, 1, 1)),
        )
        program = Program(network_of((op, [source], [output])), Settings(instruction_set=isa))
        return program.placement[0].kernel.startswith("sparse")

    usual, in_order = (sum(skips(0.6**n, each) for n in range(9)) for each in (False, True))
    assert usual > in_order > 0


def test_a_scale_for_each_plane_is_a_table(isa):
    def draw(rng):
        op, source, output = random_convolution(rng, "depthwise")
        weights, shape = op.weights[:, :, :1, :1].copy(), (1, len(op.weights), 5, 7)
        op = replace(op, weights=weights, window=ops.Window((1, 1)), channels_last=False)
        return network_of((op, [replace(source, shape=shape)], [replace(output, shape=shape)]))

    assert_exact_by("table per channel", isa, 10, draw)


@pytest.mark.parametrize(
    "method", ["dense", "dense 16-bit", "depthwise", "depthwise 3x3", "winograd", "sparse"]
)
def test_between_a_slice_and_a_concatenation(monkeypatch, isa, method):
    """The kernel then reads and writes pixels that lie apart."""
    force(monkeypatch, method)

    def draw(rng):
        op, source, output = random_convolution(rng, method, 127)
        axis = 3 if op.channels_last else 1

        def wider(tensor, name, extra):
            shape = [side + extra * (at == axis) for at, side in enumerate(tensor.shape)]
            return replace(tensor, name=name, shape=shape)

        whole = wider(source, "whole", 5)
        moved, other = replace(whole, name="moved"), wider(output, "other", 3)
        joined = wider(other, "joined", output.shape[axis])
        return network_of(
            (ops.Pointwise("negate"), [whole], [moved]),
            (ops.Slice.along(axis, 2, source.shape[axis]), [moved], [source]),
            (op, [source], [output]),
            (ops.Concat(axis), [other, output], [replace(joined, scale=0.05)]),
        )

    assert_exact_by(method, isa, 20, draw)


def test_dense_layers_are_exact(isa):
    for seed in seeds(40):
        rng = np.random.default_rng(seed)
        rows, depth, width = pick(rng, (1, 1, 2, 7, 25)), pick(rng, CHANNELS), pick(rng, CHANNELS)
        source, output = byte_tensor(rng, "x", (rows, depth)), byte_tensor(rng, "y", (rows, width))
        typical = 8000 * depth**0.5
        op = ops.Dense(
            weights=random_weights(rng, (width, depth), pick(rng, (127, 185, 4095))),
            bias=rng.integers(-typical, typical, width) << pick(rng, (0, 0, 0, 24)),
            requantization=random_requantization(rng, width, typical, output),
        )
        assert_exact(network_of((op, [source], [output])), rng, isa)


def flat_layer(weight, channels, kernel, side, gain):
    source = Tensor("x", (1, channels, side, side), np.uint8, 1.0)
    output = Tensor("y", (1, 16, side - kernel + 1, side - kernel + 1), np.uint8, 1.0, 0)
    op = ops.Convolution(
        weights=ops.narrow_weights(np.full((16, channels, kernel, kernel), weight)),
        bias=np.zeros(16, np.int32),
        requantization=Requantization.float32(gain),
        window=ops.Window((kernel, kernel)),
    )
    return network_of((op, [source], [output])), np.full(source.shape, 255, np.uint8)


@pytest.mark.parametrize("method", ["dense", "dense 16-bit", "sparse"])
def test_pairs_of_products_do_not_saturate(monkeypatch, isa, method):
    force(monkeypatch, method)
    network, frame = flat_layer(127, 2, 1, 4, 1 / 256)
    program = Program(network, Settings(instruction_set=isa))
    assert program.placement[0].kernel == f"{method} ({isa})"
    assert (run_guarded(program, [frame])[0] == 253).all()


@pytest.mark.parametrize("method", ["dense", "sparse", "depthwise", "depthwise 3x3"])
@pytest.mark.parametrize(
    "pair", [(64, 64), (64, 65), (127, 2), (-64, -64), (-64, -65), (-128, -1), (-128, -128)]
)
def test_pairs_around_the_16_bit_limit_are_exact_to_the_unit(monkeypatch, isa, method, pair):
    force(monkeypatch, method)
    groups = 4 if method.startswith("depthwise") else 1
    weights = np.zeros((4, 4 // groups, 3, 3), np.int8)
    # Depthwise microkernels pair rows, and the others pair channels.
    (weights[:, 0, :2, 0] if groups > 1 else weights[:, :2, 0, 0])[:] = pair
    op = ops.Convolution(
        weights=weights,
        bias=np.full(4, 100 - 255 * sum(pair), np.int32),
        requantization=Requantization.float32(1.0),
        window=ops.Window((3, 3)),
        groups=groups,
    )
    source, output = (Tensor(n, (1, 4, s, s), np.uint8, 1.0) for n, s in (("x", 4), ("y", 2)))
    program = Program(network_of((op, [source], [output])), Settings(instruction_set=isa))
    assert program.placement[0].kernel == f"{method} ({isa})"
    assert (run_guarded(program, [np.full(source.shape, 255, np.uint8)])[0] == 100).all()


@pytest.mark.parametrize("groups", [1, 16])
def test_the_largest_signed_products_do_not_wrap(isa, groups):
    """A byte of 0 is -128 to Arm's multiplies, and two such products pass 16 bits."""
    op = ops.Convolution(
        weights=np.full((16, 16 // groups, 3, 3), -128, np.int8),
        bias=np.full(16, 100, np.int32),
        requantization=Requantization.float32(1.0),
        window=ops.Window((3, 3), (2, 2)),
        groups=groups,
        channels_last=True,
    )
    source, output = (Tensor(n, (1, s, s, 16), np.uint8, 1.0) for n, s in (("x", 7), ("y", 3)))
    program = Program(network_of((op, [source], [output])), Settings(instruction_set=isa))
    assert (run_guarded(program, [np.zeros(source.shape, np.uint8)])[0] == 100).all()


def test_winograd_stops_at_its_bound(monkeypatch, isa):
    force(monkeypatch, "winograd")
    network, frame = flat_layer(127, 115, 3, 6, 2**-18)
    program = Program(network, Settings(instruction_set=isa))
    assert program.placement[0].kernel == f"winograd ({isa})"
    assert (run_guarded(program, [frame])[0] == round(255 * 127 * 9 * 115 / 2**18)).all()
    with pytest.raises(NotOffered):
        Program(flat_layer(127, 116, 3, 6, 2**-18)[0], Settings(instruction_set=isa))


def test_sums_past_32_bits_fall_back(isa):
    network, frame = flat_layer(4095, 256, 3, 3, 2**-24)
    program = Program(network, Settings(instruction_set=isa))
    assert program.placement[0].backend == "CpuRef"
    assert "past 32 bits" in program.placement[0].reason
    assert (run_guarded(program, [frame])[0] == round(255 * 4095 * 9 * 256 / 2**24)).all()
