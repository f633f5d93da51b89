"""One case: damage a file, load it, and run a frame on CpuAcc, which must agree with CpuRef."""

import io
import os
import random
import re
import warnings
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from unittest import mock

import numpy as np

import tidl
from tests.fuzz import mutations
from tidl.graph.cost import layer_work
from tidl.graph.evaluate import evaluate

READERS = ("ti", "configuration", "onnx", "tflite", "native")
# Modules of targets/, each with `prepare(folder)` and `run(rng, prepared, folder)`.
TARGETS = ("metadata", "recipes", "imports", "migrations", "sizes", "floats")
OUTCOMES = ("ran", "refused", "large")
# A valid network with more work than this is loaded but not run, so that a case takes seconds.
_MOST_WORK = 1 << 25


def write_case(reader, originals, seed, number, folder):
    rng = random.Random(f"{seed} {reader} {number}")
    return getattr(mutations, reader)(rng, rng.choice(originals), folder)


def run_case(reader, paths, number):
    def attempt():
        if reader == "configuration":
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                tidl.Configuration().read_from_file(str(paths[0]))
        return run_network(tidl.load(*paths), number)

    return _outcome(attempt)


def target(name):
    return import_module(f"tests.fuzz.targets.{name}")


def run_target(name, prepared, seed, number, folder):
    rng = random.Random(f"{seed} {name} {number}")
    if count := getattr(target(name), "CASES_PER_ORIGINAL", 0):
        rng.shared = random.Random(f"{seed} {number // count}")
    return _outcome(lambda: target(name).run(rng, prepared, folder) or "ran")


def _outcome(attempt):
    """One of OUTCOMES. Any exception is a fault, and so is any warning but tidl's own."""
    with warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", tidl.TidlWarning)
        try:
            return attempt()
        except tidl.TidlError:
            return "refused"


def has_float_sums(kernels):
    """Whether CpuAcc may differ from CpuRef in the last bits."""
    return any(re.search("float|norm|attention(?! in bytes)|token", kernel) for kernel in kernels)


def _frame(network, rng):
    for tensor in network.inputs:
        if tensor.is_byte:
            yield rng.integers(0, 256, tensor.shape, np.uint8).view(tensor.dtype)
        else:
            yield np.asarray(rng.normal(0, 1, tensor.shape)).astype(tensor.dtype)


def run_network(network, number):
    work = sum(tensor.size for tensor in network.tensors.values()) + sum(
        layer_work(layer.op, network.inputs_of(layer), network.outputs_of(layer))
        for layer in network.layers
    )
    if work > _MOST_WORK:
        return "large"
    rng = np.random.default_rng(number)
    frame = tuple(_frame(network, rng))
    # Evaluating first keeps a session from passing off its own fault as a refusal.
    expected = evaluate(network, frame)
    first, second = np.resize(rng.permutation(tidl.instruction_sets()), 2)
    outputs, kernels = _run_on(network, frame, first, threads=3 if number % 16 == 0 else 1)
    # No tolerance holds for damaged floats, which overflow and cancel. They must still be the same.
    if has_float_sums(kernels):
        expected, _ = _run_on(network, frame, second, threads=1)
    # A sanitizer cannot see a kernel stray within its arena, but the bytes show it.
    for ours, reference in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(ours, reference, strict=True)
    return "ran"


def _run_on(network, frame, instruction_set, threads):
    try:
        with (
            mock.patch.dict(os.environ, TIDL_INSTRUCTION_SET=str(instruction_set)),
            tidl.Session(network, devices=1, threads=threads) as session,
        ):
            return session.run(frame), [place.kernel for place in session.placement]
    except tidl.TidlError as error:
        raise AssertionError(f"a session refuses what CpuRef computes: {error}") from error
