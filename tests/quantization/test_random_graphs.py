"""Any wiring, with any layers kept in float, gives a network that computes the same thing."""

import numpy as np
import pytest

from tests.quantization.graphs import Graph, decibels, noise, run, unchecked
from tidl.graph import ops

STEPS = [
    lambda g, x, y: g.conv(x, 4),
    lambda g, x, y: g.conv(x, 4, groups=4),
    lambda g, x, y: g.conv(g.concat(x, y), 4, 1),
    lambda g, x, y: g.conv(g.concat(x, g.constant(g.rng.random(g.shape(x)))), 4, 1),
    lambda g, x, y: g.relu(x),
    lambda g, x, y: g.apply("clip", x, -0.5, 1),
    lambda g, x, y: g.apply("tanh", x),
    lambda g, x, y: g.apply("identity", x),
    lambda g, x, y: g.apply("exp", g.apply("sigmoid", x)),
    lambda g, x, y: g.combine("multiply", x, g.apply("sigmoid", y)),
    lambda g, x, y: g.combine("add", x, y),
    lambda g, x, y: g.combine("add", x, y, x),
    lambda g, x, y: g.combine("maximum", x, y),
    lambda g, x, y: g.combine("subtract", 1, x),
    lambda g, x, y: g.combine("add", x, g.mean(y, flat=False)),
    lambda g, x, y: g.combine("add", x, g.rng.random(g.shape(x))),
    lambda g, x, y: g.combine("multiply", g.rng.uniform(0.5, 2, (4, 1, 1)), x),
    lambda g, x, y: g.combine("subtract", x, g.rng.random(4)),
    lambda g, x, y: g.add("swap", ops.Transpose((0, 2, 1, 3)), [x]),
    lambda g, x, y: g.reshape(g.reshape(x, 4, 16), *g.shape(x)),
]


def random_case(seed):
    graph, rng = Graph(seed, channels_last=bool(seed % 2)), np.random.default_rng(seed)
    names = [graph.image(4, 4)]
    for step in rng.choice(STEPS, 8):
        names.append(
            step(graph, names[-1 - (len(names) > 1 and rng.random() < 0.2)], str(rng.choice(names)))
        )
    reference = graph.build(*dict.fromkeys([names[-1], str(rng.choice(names))]))
    return reference, [layer.name for layer in graph.layers if rng.random() < 0.15]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    reference, kept = random_case(seed)
    frames = list(noise(reference, 4))
    ranges, portable = ("minmax", "mse")[seed % 3 > 0], seed % 5 < 2
    network = unchecked(reference, frames, ranges=ranges, keep_float=kept, portable=portable)
    assert (network.inputs, network.outputs) == (reference.inputs, reference.outputs)
    assert min(map(decibels, run(reference, frames), run(network, frames))) > 22
