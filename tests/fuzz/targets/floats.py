"""One float layer, at the edges of the tiles and with any values, on two instruction sets."""

import numpy as np

import tidl
from tests.backends.floats import Graph, bits
from tests.backends.layers import run_guarded
from tests.fuzz.damage import REALS
from tidl.backends.acc.floats.functions import PAIRS
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings
from tidl.graph import ops
from tidl.graph.evaluate import evaluate
from tidl.graph.ops.pointwise import FUNCTIONS

_LANES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33)
_SIDES = (1, 2, 3, 4, 5, 7)


def prepare(folder):
    return None


def _draw(rng, choices, count=2):
    return tuple(rng.choice(choices) for _ in range(count))


def _image(rng, graph, channels, window, last):
    size = [max(window.span(at) - sum(window.pads[at::2]), 1) + rng.randrange(5) for at in (0, 1)]
    return graph.input(rng.choice((1, 1, 2)), *((*size, channels) if last else (channels, *size)))


def _convolution(rng, graph):
    steps = _draw(rng, (1, 1, 2, 3)), _draw(rng, (1, 1, 1, 2))
    window = ops.Window(_draw(rng, (1, 2, 3, 3, 5)), *steps, _draw(rng, (0, 1, 2), 4))
    inputs, outputs = _draw(rng, _LANES)
    groups, inputs, outputs = rng.choice([(1, inputs, outputs), (inputs, 1, 1), (2, 3, outputs)])
    last, transposed = rng.random() < 0.7, rng.random() < 0.15
    x = _image(rng, graph, groups * inputs, window, last)
    return graph.convolve(
        x, groups * outputs, window, groups, channels_last=last, transposed=transposed
    )


def _winograd(rng, graph):
    x = graph.input(1, *_draw(rng, (15, 16, 17)), rng.choice((16, 17)))
    window = ops.Window((3, 3), pads=_draw(rng, (0, 1, 1), 4))
    return graph.convolve(x, rng.choice((31, 33)), window, channels_last=True)


def _pool(rng, graph):
    window = ops.Window(_draw(rng, (2, 3)), _draw(rng, (1, 2)), pads=_draw(rng, (0, 1), 4))
    last, kind = rng.random() < 0.7, rng.choice([ops.MaxPool, ops.AveragePool])
    x = _image(rng, graph, rng.choice(_LANES), window, last)
    return graph.add(kind(window, last, ceil_mode=rng.random() < 0.3), x)


def _block(rng, graph):
    return graph.input(rng.choice(_SIDES), *_draw(rng, _LANES))


def _product(rng, graph):
    x = _block(rng, graph)
    if rng.random() < 0.5:
        return graph.dense(x, rng.choice(_LANES))
    return graph.add(ops.MatrixProduct(), x, graph.input(x.shape[-1], rng.choice(_LANES)))


def _function(rng, graph, x=None):
    name = rng.choice(sorted(FUNCTIONS.keys() - {"not"}))
    return graph.apply(name, x or _block(rng, graph), *(0.2, 0.5)[: FUNCTIONS[name][0]])


def _pair(rng, graph, x=None):
    x = x or _block(rng, graph)
    other = graph.input(*(rng.choice((side, side, 1)) for side in x.shape))
    return graph.combine(rng.choice(PAIRS), *rng.sample([x, other], 2))


def _reduction(rng, graph):
    axes = rng.choice([(0,), (1,), (2,), (1, 2)])
    folds = [ops.Reduce(name, axes) for name in ("sum", "mean", "maximum", "minimum")]
    op = rng.choice([*folds, ops.Softmax(axes), ops.Softmax(axes, 3.0, logarithm=True)])
    return graph.add(op, _block(rng, graph))


def _resize(rng, graph):
    kind = rng.choice(["linear", "floor"])
    rules = (ops.Sampling(kind, size=size) for size in _draw(rng, _SIDES))
    x = graph.input(1, *_draw(rng, _SIDES), rng.choice(_LANES))
    return graph.add(ops.Resize(*rules, rng.random() < 0.5), x)


_LAYERS = [_convolution] * 3 + [_pool, _product, _function, _pair, _reduction, _reduction, _resize]


def run(rng, prepared, folder):
    graph = Graph(np.random.default_rng(rng.getrandbits(32)))
    x = (_winograd if rng.random() < 0.02 else rng.choice(_LAYERS))(rng, graph)
    is_tame = rng.random() < 0.25
    if not is_tame and rng.random() < 0.3:
        x = rng.choice([_function, _pair])(rng, graph, x)
    network = graph.network(x)
    frames = [graph.noise(*tensor.shape) for tensor in network.inputs]
    for frame in () if is_tame else frames:
        frame *= rng.choice([1, 1, 1e-40, 1e-20, 100, 1e30])
        for _ in range(rng.randrange(3)):
            frame.flat[rng.randrange(frame.size)] = rng.choice(REALS)
    sets = tidl.instruction_sets()
    found = []
    for name in rng.sample(sets, min(len(sets), 1 if is_tame else 2)):
        threads = 2 if rng.random() < 0.03 else 1
        settings = Settings(("CpuAcc",), instruction_set=name, threads=threads)
        try:
            found += run_guarded(Program(network, settings), frames)
        except tidl.TidlError as error:
            raise AssertionError(f"CpuAcc refuses a valid layer: {error}") from error
    # No tolerance holds for values that overflow and cancel. They must still be the same.
    assert bits(found[0]) == bits(found[-1])
    if is_tame:
        expected = evaluate(network, frames)[0]
        np.testing.assert_allclose(found[0], expected, 1e-4, 1e-4)
