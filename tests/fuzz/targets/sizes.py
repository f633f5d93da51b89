"""A session with open axes is given frames of any size, and must agree with CpuRef at each."""

import functools

import numpy as np

import tidl
from tests.backends.layers import assert_like_reference
from tidl.graph.evaluate import evaluate

_FIRST = (1, 3, 8, 6)
_SIDES = (1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 17)
# Consecutive cases share a session, as frames do, since planning one costs as much as twenty.
CASES_PER_ORIGINAL = 50


def prepare(folder):
    from tests.backends.plan.open_layers import LAYERS
    from tests.formats.onnx.open_graphs import STEPS, open_graph

    return [open_graph(folder, x, [step]).read_bytes() for step in STEPS + LAYERS for x in range(3)]


@functools.lru_cache(1)
def _opened(content, is_quantized, instruction_set):
    network = tidl.load(content, input_shapes={"x": _FIRST})
    if is_quantized:
        frame = np.random.default_rng(0).standard_normal(_FIRST, np.float32)
        network = tidl.quantize(network, [frame], ranges="minmax", min_agreement=0, portable=True)
    options = {"CpuAcc": {"InstructionSet": instruction_set}}
    return network, tidl.Session(network, devices=1, threads=1, options=options)


def run(rng, prepared, folder):
    shared = rng.shared
    choices = prepared, (False, True), tidl.instruction_sets()
    network, session = _opened(*map(shared.choice, choices))
    shape = [rng.choice((1, 1, 1, 2, 3)), 3, rng.choice(_SIDES), rng.choice(_SIDES)]
    if rng.random() < 0.05:
        shape[rng.randrange(4)] = rng.choice((0, 4, 33))
    frame = np.random.default_rng(rng.getrandbits(32)).standard_normal(shape, np.float32)
    (found,) = session.run(frame)
    if rng.random() < 0.1:
        (expected,) = evaluate(network.resized({"x": shape}), [frame])
        assert_like_reference(found, expected)
