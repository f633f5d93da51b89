"""The planner: views, arena reuse, placement and what it tells the user."""

import warnings
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from tests.backends.layers import (
    assert_exact,
    byte_tensor,
    network_of,
    pick,
    random_requantization,
    run_guarded,
    values_for,
)
from tidl import TidlError, TidlWarning
from tidl.backends.acc.linear_fit import fit_table
from tidl.backends.plan.program import Program
from tidl.backends.plan.views import View
from tidl.backends.settings import Settings, instruction_sets
from tidl.graph import ops
from tidl.graph.evaluate import walk
from tidl.graph.tensor import Tensor


def random_graph(rng):
    """Branches and joins on 6x6 images, so that lifetimes overlap and layouts change."""
    tensors, steps = [byte_tensor(rng, "x", (1, 8, 6, 6))], []
    for at in range(14):
        source, kind = (
            pick(rng, tensors[-4:]),
            pick(rng, ("conv", "conv", "add", "table", "concat", "swap")),
        )
        output, inputs = byte_tensor(rng, f"t{at}", source.shape), [source]
        if kind == "conv":
            output = replace(output, shape=(1, pick(rng, (8, 16)), 6, 6))
            shape = (output.shape[1], source.shape[1], 3, 3)
            weights = rng.integers(-127, 128, shape) * (rng.random(shape) < pick(rng, (0.02, 1)))
            op = ops.Convolution(
                weights=weights.astype(np.int8),
                bias=np.zeros(shape[0], np.int32),
                requantization=random_requantization(
                    rng, shape[0], 100 * np.linalg.norm(weights[0]) + 1000, output
                ),
                window=ops.Window((3, 3), pads=(1, 1, 1, 1)),
            )
        elif kind == "add":
            inputs.append(pick(rng, [tensor for tensor in tensors if tensor.shape == source.shape]))
            op = ops.Elementwise("add", (200, 300), random_requantization(rng, 1, 60_000, output))
        elif kind == "concat":
            inputs.append(pick(rng, tensors))
            op = ops.Concat(1)
            # With its own scale, a piece may lie in the output while others read it.
            shape = (1, source.shape[1] + inputs[1].shape[1], 6, 6)
            output = replace(pick(rng, (output, *inputs)), name=output.name, shape=shape)
        elif kind == "swap":
            op, output = ops.Transpose((0, 1, 3, 2)), replace(source, name=output.name)
        else:
            op = ops.Pointwise("hard_swish")
        steps.append((op, inputs, [output]))
        tensors.append(output)
    read = {tensor.name for _, inputs, _ in steps for tensor in inputs}
    return network_of(*steps, outputs=tuple(t.name for t in tensors if t.name not in read))


@pytest.mark.parametrize("seed", range(40))
def test_branching_graphs_share_the_arena_safely(seed):
    rng = np.random.default_rng(seed)
    assert_exact(random_graph(rng), rng, pick(rng, instruction_sets()))


@pytest.mark.parametrize("rescales", [False, True])
def test_flattened_maps_are_written_into_their_concatenation(rescales):
    rng, steps, flats = np.random.default_rng(0), [], []
    x = byte_tensor(rng, "x", (1, 8, 6, 6))
    for side, stride in ((6, 1), (3, 2)):
        grid = Tensor(f"grid{side}", (1, 16, side, side), np.uint8, 0.5, 9)
        op = ops.Convolution(
            weights=rng.integers(-60, 60, (16, 8, 1, 1), np.int8),
            bias=np.zeros(16, np.int32),
            requantization=random_requantization(rng, 16, 20_000, grid),
            window=ops.Window((1, 1), (stride, stride)),
        )
        flats.append(replace(grid, name=f"flat{side}", shape=(1, 16, side * side)))
        steps += [(op, [x], [grid]), (ops.Reshape(flats[-1].shape), [grid], flats[-1:])]
    joined = Tensor("y", (1, 16, 45), np.uint8, 0.5 + rescales, 9)
    network = network_of(*steps, (ops.Concat(2), flats, [joined]))
    assert_exact(network, rng, pick(rng, instruction_sets()))
    # The copy to the caller's array, and a table for each piece.
    assert (
        Program(network, Settings()).step_layers.count(network.layers[-1].name) == 1 + 2 * rescales
    )


@pytest.mark.parametrize("seed", range(5))
def test_kept_tensors_are_the_references(seed):
    rng = np.random.default_rng(seed)
    network = random_graph(rng)
    program, frame = (
        Program(network, Settings(keep_tensors=True)),
        values_for(rng, network.inputs[0]),
    )
    workspace = program.workspace()
    workspace.run([frame, *(np.empty(tensor.shape, tensor.dtype) for tensor in network.outputs)])
    for name, wanted in walk(network, [frame]):
        np.testing.assert_array_equal(program.read(workspace, name), wanted, strict=True)


def chain(length, size):
    tensors = [Tensor(f"t{at}", (size,), np.uint8, 0.01) for at in range(length + 1)]
    return network_of(*((ops.Pointwise("tanh"), [a], [b]) for a, b in pairwise(tensors)))


def test_the_arena_does_not_grow_with_depth():
    assert Program(chain(50, 10_000), Settings()).arena_bytes < 11_000
    assert Program(chain(50, 10_000), Settings(keep_tensors=True)).arena_bytes > 500_000


def test_a_view_reshapes_exactly_when_numpy_needs_no_copy():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(500):
        shape, order = tuple(rng.choice((1, 2, 3, 4, 6), 4).tolist()), rng.permutation(4).tolist()
        memory = np.arange(np.prod(shape), dtype=np.int32)
        array = memory.reshape(shape).transpose(order)
        wanted = tuple(rng.permutation([*shape[:2], shape[2] * shape[3]]).tolist())
        view = View.dense(shape, 4, range(4)).transposed(order).reshaped(wanted)
        assert (view is not None) == np.shares_memory(array.reshape(wanted), memory)
        if view is not None:
            seen = np.ndarray(wanted, np.int32, memory, 0, view.strides)
            np.testing.assert_array_equal(seen, array.reshape(wanted))
        outcomes.add(view is None)
    assert outcomes == {True, False}


def test_a_sum_is_fitted_only_if_every_entry_agrees():
    a, b = np.ogrid[:256, :256]
    table = np.floor(0.6180339 * a + 0.4142135 * b - 20.3 + 0.5).clip(0, 255).astype(np.uint8)
    fit = fit_table(table, (0.6180339, 0.4142135), -20.3)
    formula = (a * fit.first + b * fit.second + fit.constant) >> fit.shift
    np.testing.assert_array_equal(formula.clip(fit.low, fit.high), table)
    table[100, 100] += 1
    assert fit_table(table, (0.6180339, 0.4142135), -20.3) is None


def integer_pools(count, width):
    """No kernel pools int32."""
    tensors = [Tensor(f"t{at}", (1, 1, 1, width - at), np.int32) for at in range(count + 1)]
    return network_of(*((ops.MaxPool(ops.Window((1, 2))), [a], [b]) for a, b in pairwise(tensors)))


def test_a_declined_layer_falls_back_with_its_reason():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        program = Program(integer_pools(1, 4), Settings())
    assert program.placement[0].backend == "CpuRef"
    assert "not int32" in program.placement[0].reason
    assert run_guarded(program, [np.int32([0, 9, 4, 1])])[0].ravel().tolist() == [9, 9, 4]


def test_a_costly_fallback_warns_unless_it_was_asked_for():
    network = integer_pools(2, 1_000_000)
    with pytest.warns(TidlWarning, match="2 of 2 layers fall back to CpuRef"):
        Program(network, Settings())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Program(network, Settings(backends=("CpuRef",)))


def test_layers_that_nobody_accepts_are_named_together():
    with pytest.raises(TidlError, match=r"(?s)add CpuRef.*'layer0'.*'layer1'"):
        Program(integer_pools(2, 4), Settings(backends=("CpuAcc",)))


def test_the_environment_names_the_instruction_set(monkeypatch):
    monkeypatch.setenv("TIDL_INSTRUCTION_SET", " Portable ")
    assert Program(chain(1, 4), Settings()).placement[0].kernel == "table (portable)"
    monkeypatch.setenv("TIDL_INSTRUCTION_SET", "mmx")
    with pytest.raises(TidlError, match=r"'mmx'.*portable"):
        Settings()
