"""Packed weights serve any size, and follow the depth in the instruction set's descriptor."""

import ctypes
import gc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.backends.acc.convolutions import (
    assert_exact_by,
    force,
    random_layer,
)
from tests.backends.acc.descriptors import C, Pointer, array_at, descriptor
from tests.backends.layers import (
    network_of,
    run_guarded,
)
from tidl._core.kernels.isa import DESCRIPTORS
from tidl.backends.plan import machine
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings, instruction_sets
from tidl.graph import ops
from tidl.graph.evaluate import evaluate
from tidl.graph.fixed_point import Requantization
from tidl.graph.tensor import Tensor

pytestmark = pytest.mark.parametrize("isa", instruction_sets())

MICROKERNELS = {
    "dense": {"dense_bytes"},
    "dense 16-bit": {"dense_int16"},
    "depthwise": {"depthwise_bytes"},
    "depthwise 16-bit": {"depthwise_int16"},
    "depthwise 3x3": {"depthwise_sliding"},
    "winograd": {"dense_int16", "winograd_output"},
    "sparse": {"sparse"},
}


def layer_for(method, transposed=False):
    groups, rng = 40 if method.startswith("depthwise") else 1, np.random.default_rng(0)
    return ops.Convolution(
        weights=rng.integers(-127, 128, (40, 40 // groups, 3, 3), np.int8),
        bias=rng.integers(-999, 999, 40),
        requantization=Requantization.float32(groups**0.5 / 4000),
        window=ops.Window((3, 3), (1 + transposed,) * 2, pads=(1, 1, 1, 1)),
        groups=groups,
        transposed=transposed,
    )


def run_exactly(op, size, settings, store=None):
    """Plans the operation at this size, checks a frame, and returns the program."""
    grown = [2 * side - 1 if op.transposed else side for side in size]
    source = Tensor("x", (1, 40, *size), np.uint8, 1.0, 128)
    network = network_of((op, [source], [replace(source, name="y", shape=(1, 40, *grown))]))
    program = Program(network, settings, store)
    frames = [np.random.default_rng(0).integers(256, size=source.shape, dtype=np.uint8)]
    np.testing.assert_array_equal(run_guarded(program, frames), evaluate(network, frames))
    return program


def held_arrays(program):
    """What its kernels keep alive."""
    lists = [each for kernel, _ in program.schedule.steps for each in gc.get_referents(kernel)]
    held = [array for each in lists if isinstance(each, list) for array in each]
    return [array for array in held if isinstance(array, np.ndarray)]


@pytest.mark.parametrize(
    ("method", "transposed"), [*((method, False) for method in MICROKERNELS), ("dense", True)]
)
def test_two_sizes_bind_the_same_packed_weights(monkeypatch, isa, method, transposed):
    force(monkeypatch, method)
    op, settings, store, packs = (
        layer_for(method, transposed),
        Settings(instruction_set=isa),
        {},
        [],
    )
    allocate = machine.Machine.allocate

    def record(*arguments):
        packs.append(allocate(*arguments))
        return packs[-1]

    monkeypatch.setattr(machine.Machine, "allocate", record)
    first = run_exactly(op, (9, 13), settings, store)
    before = dict(store)
    second = run_exactly(op, (12, 11), replace(settings, threads=2), store)
    assert second.placement == first.placement
    assert first.placement[0].kernel == "transposed " * transposed + f"{method} ({isa})"
    assert store.keys() == before.keys() and all(store[key] is before[key] for key in store)
    if method == "sparse":
        # Its quads hold offsets too, so each size gets a copy of the weights that were chosen once.
        ours, theirs = (quads.reshape(-1, 5) for quads in packs)
        assert (ours[:, 4] == theirs[:, 4]).all() and (ours[:, :4] != theirs[:, :4]).any()
    else:
        (packed,) = packs
        assert all(any(array is packed for array in held_arrays(each)) for each in (first, second))


def test_a_store_keeps_operations_and_instruction_sets_apart(isa):
    op, store = layer_for("dense"), {}
    for each, name in ((op, isa), (replace(op, weights=-op.weights), isa), (op, "portable")):
        run_exactly(each, (9, 13), Settings(instruction_set=name), store)


def register(monkeypatch, changed):
    monkeypatch.setitem(DESCRIPTORS, "changed", ctypes.addressof(changed))
    return "changed"


@pytest.mark.parametrize("method", MICROKERNELS)
def test_a_method_calls_the_microkernels_that_it_is_named_for(monkeypatch, isa, method):
    real, spied, called = descriptor(isa), descriptor(isa), set()

    def spy(name, block):
        called.add(name)
        getattr(real, name)(ctypes.c_char.from_address(block.value))

    for name in set().union(*MICROKERNELS.values()):
        setattr(spied, name, type(getattr(real, name))(partial(spy, name)))
    force(monkeypatch, method)
    run_exactly(layer_for(method), (5, 5), Settings(instruction_set=register(monkeypatch, spied)))
    assert called == MICROKERNELS[method]


def with_depths(isa, byte_depth, int16_depth):
    """An instruction set whose dense microkernels take steps of another depth.

    They read weights and offsets as microkernels.h lays them out, and leave the arithmetic to the
    real microkernels, 4 bytes at a time.
    """
    real, deep = descriptor(isa), descriptor(isa)
    deep.byte_depth, deep.int16_depth = byte_depth, int16_depth

    def multiply(microkernel, step_bytes, pointer):
        block = C.ChannelBlock.from_buffer_copy(C.ChannelBlock.from_address(pointer.value))
        channels = block.vectors * real.vector_bytes // 4
        weights = array_at(block.weights, np.uint8, block.steps, channels, step_bytes)
        weights = np.pad(weights, ((0, 0), (0, 0), (0, -step_bytes % 4)))
        weights = weights.view(np.int32).swapaxes(1, 2).copy()
        offsets = array_at(block.step_offsets, np.int32, block.steps, 1)
        offsets = offsets + np.arange(0, step_bytes, 4, np.int32)
        block.weights, block.step_offsets = map(Pointer.from_param, (weights, offsets))
        block.steps = offsets.size
        microkernel(block)

    function = type(real.dense_bytes)
    deep.dense_bytes = function(partial(multiply, real.dense_bytes, byte_depth))
    deep.dense_int16 = function(partial(multiply, real.dense_int16, 2 * int16_depth))
    return deep


@pytest.mark.parametrize("depths", [(8, 4), (64, 32), (2, 1)])
@pytest.mark.parametrize("method", ["dense", "dense 16-bit", "winograd"])
def test_other_depths_are_exact(monkeypatch, isa, method, depths):
    if descriptor(isa).gather:
        pytest.skip("its panels have one depth")
    deep = with_depths(isa, *depths)
    force(monkeypatch, method)
    draw = partial(random_layer, kind=method, largest=185)
    assert_exact_by(method, register(monkeypatch, deep), 8, draw)
