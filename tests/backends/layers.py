"""Random layers, and a check of CpuAcc against the reference arithmetic."""

import os
import pickle
import warnings

import numpy as np

from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings
from tidl.graph.evaluate import evaluate
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.network import Layer, Network
from tidl.graph.tensor import Tensor

GUARD = 0xA5
# Just below, at and above the lanes of each instruction set, and their blocks.
CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 63, 64, 65, 96, 129)


def seeds(count):
    return range(min(count, int(os.environ.get("TIDL_TEST_EXAMPLES", count))))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def byte_tensor(rng, name, shape, dtype=None):
    dtype = np.dtype(dtype or pick(rng, (np.int8, np.uint8)))
    limits = np.iinfo(dtype)
    zero = pick(rng, (limits.min, limits.max, 0, int(rng.integers(limits.min, limits.max))))
    return Tensor(name, shape, dtype, float(np.float32(rng.uniform(0.01, 0.1))), zero)


def values_for(rng, tensor):
    """Uniform values, or only the two extremes."""
    if not tensor.is_byte:
        return (rng.standard_normal(tensor.shape) * 5).astype(tensor.dtype)
    if rng.random() < 0.25:
        return np.asarray(rng.choice(tensor.limits, tensor.shape), tensor.dtype)
    return np.asarray(
        rng.integers(tensor.limits[0], tensor.limits[1] + 1, tensor.shape), tensor.dtype
    )


def random_requantization(rng, channels, typical_sum, output):
    """Any rounding rule, with gains that leave most results unsaturated."""
    count = pick(rng, (1, channels))
    gains = rng.uniform(20, 100, count) / max(typical_sum, 1)
    if rng.random() < 0.3:
        gains = 2.0 ** np.floor(np.log2(gains))  # many exact ties
    extras = {}
    if rng.random() < 0.3:
        extras["clamp"] = tuple(sorted(int(v) for v in rng.integers(*output.limits, 2)))
    if rng.random() < 0.2:
        extras["accumulator_minimum"] = 0
    if rng.random() < 0.1:
        extras["accumulator_maximum"] = int(typical_sum)
    if rng.random() < 0.07:
        extras["slopes"] = rng.integers(-300, 300, channels)
    rule = pick(rng, ("ti", "ti", "twice", "twice", "once", "float32", "float32", "float64"))
    if rule == "ti":
        multipliers = np.maximum(np.rint(gains * 65536), 1).astype(np.int64)
        return Requantization(Rounding.HALF_UP, multipliers, np.full(count, 16), **extras)
    if rule in ("twice", "once"):
        fractions, exponents = np.frexp(gains)
        rounding = Rounding.TWICE if rule == "twice" else Rounding.HALF_UP
        return Requantization(
            rounding, (fractions * 2**31).astype(np.int64), 31 - exponents, **extras
        )
    if rule == "float32":
        return Requantization(Rounding.FLOAT32, gains.astype(np.float32), **extras)
    return Requantization(Rounding.FLOAT64, gains, **extras)


def network_of(*steps, constants=None, outputs=None):
    """From (operation, inputs, outputs) triples. Tensors that nothing computes are the inputs."""
    tensors = {t.name: t for _, sources, results in steps for t in (*sources, *results)}
    layers = tuple(
        Layer(f"layer{at}", op, tuple(t.name for t in sources), tuple(t.name for t in results))
        for at, (op, sources, results) in enumerate(steps)
    )
    made = {name for layer in layers for name in layer.outputs} | set(constants or ())
    inputs = tuple(name for name in tensors if name not in made)
    return Network(tensors, layers, inputs, outputs or layers[-1].outputs, constants or {})


def run_guarded(program, frames):
    """Run twice on one workspace, with outputs at odd addresses between guard bytes."""
    workspace = program.workspace()
    np.asarray(memoryview(workspace.arena))[:] = GUARD
    rooms = [np.full(tensor.nbytes + 130, GUARD, np.uint8) for tensor in program.schedule.outputs]
    for _ in range(2):
        workspace.run([*frames, *(room[65:-65] for room in rooms)])
    for room in rooms:
        assert (room[:65] == GUARD).all() and (room[-65:] == GUARD).all()
    pairs = zip(rooms, program.schedule.outputs, strict=True)
    return [room[65:-65].copy().view(tensor.dtype).reshape(tensor.shape) for room, tensor in pairs]


def record(network, frames, results):
    """Keeps a run for acc/test_replay.py, if TIDL_TEST_RECORD names a file."""
    if path := os.environ.get("TIDL_TEST_RECORD"):
        with open(path, "ab") as file:
            pickle.dump((os.environ["PYTEST_CURRENT_TEST"], network, frames, results), file)


def assert_like_reference(got, wanted, message=""):
    """Integers are equal, and floats within docs/arithmetic.md's share of the largest."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), message
    peak = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if wanted.dtype.kind == "f" else 0
    if peak:
        np.testing.assert_allclose(got, wanted, 0, 2e-5 * peak, err_msg=message)
    else:
        np.testing.assert_array_equal(got, wanted, err_msg=message)


def assert_exact(network, rng, instruction_set, frames=None, **settings):
    """CpuAcc alone gives the reference's bytes. Returns the kernels that it used."""
    frames = frames or [values_for(rng, tensor) for tensor in network.inputs]
    settings.setdefault("threads", pick(rng, (1, 1, 2, 3, 5)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        program = Program(
            network, Settings(("CpuAcc",), instruction_set=instruction_set, **settings)
        )
    results = run_guarded(program, frames)
    record(program.network, frames, results)
    for got, wanted in zip(results, evaluate(program.network, frames), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True, err_msg=str(program.placement))
    return [place.kernel for place in program.placement]
