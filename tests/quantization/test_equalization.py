import numpy as np
import pytest

from tests.quantization.graphs import Graph, noise, snr
from tidl.graph import ops
from tidl.quantization.equalization import equalizing_gains, rescale_channels
from tidl.quantization.statistics import observe


def shuffled(g, x):
    order = g.constant([3, 0, 7, 1, 2, 6, 5, 5], np.int64)
    return g.add("gather", ops.Gather(g.axis), [x, order])


def sliced(g, x):
    return g.add("slice", ops.Slice.along(g.axis, 1, 4), [x])


# What lies between two convolutions, and whether gains can pass it.
BETWEEN = {
    "relu": (lambda g, x: g.relu(x), True),
    "leaky": (lambda g, x: g.apply("leaky_relu", x, 0.1), True),
    "prelu": (lambda g, x: g.combine("prelu", x, 0.3), True),
    "pools": (lambda g, x: g.pool(g.pool(x), ops.AveragePool), True),
    "mean": (lambda g, x: g.mean(x, flat=False), True),
    "residual": (lambda g, x: g.combine("add", g.conv(g.relu(x)), x), True),
    "concat": (lambda g, x: g.concat(g.conv(x, 4, groups=2), x), True),
    "transposed": (lambda g, x: g.conv(x, 6, groups=2, transposed=True), True),
    "slice": (sliced, True),
    "relu6": (lambda g, x: g.apply("clip", x, 0, 6), False),
    "sigmoid": (lambda g, x: g.apply("sigmoid", x), False),
    "offset": (lambda g, x: g.combine("add", x, 1), False),
    "square": (lambda g, x: g.combine("multiply", x, x), False),
    "joined to an input": (lambda g, x: g.concat(x, g.inputs[0]), False),
    "added to an input": (lambda g, x: g.combine("add", x, g.image(8)), False),
    "axes swapped": (lambda g, x: g.add("swap", ops.Transpose((0, 3, 2, 1)), [x]), False),
    "gather": (shuffled, False),
}


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("case", BETWEEN)
def test_equalisation_never_changes_the_model(case, channels_last):
    between, passes = BETWEEN[case]
    graph = Graph(channels_last=channels_last)
    output = graph.conv(between(graph, graph.conv(graph.image())))
    graph.op("conv1").weights[2] *= 50
    network = graph.build(output)
    gains = equalizing_gains(network, observe(network, noise(network, 4), None).tensors)
    assert ("conv1.out" in gains) == passes
    assert snr(network, rescale_channels(network, gains), noise(network, 2)) > 110


def test_outputs_keep_their_values():
    graph = Graph()
    middle = graph.relu(graph.conv(graph.image()))
    network = graph.build(graph.conv(middle), middle)
    assert equalizing_gains(network, observe(network, noise(network, 4), None).tensors) == {}
