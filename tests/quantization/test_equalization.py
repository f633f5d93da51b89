import numpy as np
import pytest

from tests.quantization.graphs import Graph, noise, snr, unchecked
from tidl.graph import ops


def shuffled(g, x):
    order = g.constant([3, 0, 7, 1, 2, 6, 5, 5], np.int64)
    return g.add("gather", ops.Gather(g.axis), [x, order])


def sliced(g, x):
    return g.add("slice", ops.Slice.along(g.axis, 1, 4), [x])


# What lies between two convolutions, and whether gains can pass it in bytes.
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
    "gated": (lambda g, x: g.combine("multiply", x, g.apply("sigmoid", g.conv(x))), True),
    "scaled": (lambda g, x: g.combine("multiply", 0.3, x), True),
    "square": (lambda g, x: g.combine("multiply", x, x), False),
    "joined to an input": (lambda g, x: g.concat(x, g.inputs[0]), False),
    "added to an input": (lambda g, x: g.combine("add", x, g.image(8)), False),
    "axes swapped": (lambda g, x: g.add("swap", ops.Transpose((0, 3, 2, 1)), [x]), False),
    "gather": (shuffled, False),
}


def record_of(network, name):
    return next(x for x in network.calibration.tensors if x.name == name)


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("case", BETWEEN)
def test_equalisation_never_changes_the_model(case, channels_last, portable):
    between, passes = BETWEEN[case]
    graph = Graph(channels_last=channels_last)
    output = graph.conv(between(graph, graph.conv(graph.image())))
    graph.op("conv1").weights[2] *= 4
    reference = graph.build(output)
    frames = list(noise(reference, 4))
    network = unchecked(reference, frames, portable=portable)
    if portable:
        assert (record_of(network, "conv1.out").gains is not None) == passes
    assert snr(reference, network, frames) > 22


def test_a_faint_gate_leaves_its_channel_as_many_steps_as_the_others():
    graph = Graph()
    features = graph.relu(graph.conv(graph.image()))
    gate = graph.apply("sigmoid", graph.conv(graph.mean(features, flat=False), 8, 1))
    product = graph.combine("multiply", features, gate)
    output = graph.conv(product, 8, 1)
    graph.op("conv2").weights[:] *= 0.1
    graph.op("conv2").bias[:] = [3, -3] * 4
    graph.op("conv3").weights[:, 1::2] *= 20
    reference = graph.build(output)
    network = unchecked(reference, noise(reference, 16), portable=True)
    for name in (features, product):
        spans = record_of(network, name).maxima * record_of(network, name).gains
        assert spans.max() < 4 * spans.min()
    assert snr(reference, network) > 28


@pytest.mark.parametrize("slope", [1 / 6, 0.2])
def test_a_faint_hard_gate_is_raised_before_it_is_rounded(slope):
    graph = Graph()
    features = graph.relu(graph.conv(graph.image()))
    gate = graph.apply("hard_sigmoid", graph.conv(graph.mean(features, False), 8, 1), slope, 0.5)
    output = graph.conv(graph.combine("multiply", features, gate), 8, 1)
    # Between 4 and 8 steps of a gate that goes to 1.
    graph.op("conv2").weights[:] *= 0.01
    graph.op("conv2").bias[:] = (np.linspace(4, 8, 8) / 255 - 0.5) / slope
    graph.op("conv3").bias[:] = 0
    reference = graph.build(output)
    network = unchecked(reference, noise(reference, 16), portable=True)
    assert sum(layer.kind == "convolution" for layer in network.layers) == 3
    assert snr(reference, network) > 28


def test_outputs_keep_their_values():
    graph = Graph()
    middle = graph.relu(graph.conv(graph.image()))
    network = graph.build(graph.conv(middle), middle)
    assert record_of(unchecked(network, noise(network, 4), portable=True), middle).gains is None


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("channels_last", [False, True])
def test_channels_far_from_zero_get_zero_points_of_their_own(channels_last, portable):
    graph = Graph(channels_last=channels_last)
    output = graph.conv(graph.conv(graph.image(), 16), 8, 1)
    graph.op("conv1").bias[:] = [8, -8] * 8
    graph.op("conv2").bias[:] = -graph.op("conv2").weights.reshape(8, 16) @ graph.op("conv1").bias
    reference = graph.build(output)
    own, shared = (
        unchecked(reference, noise(reference, 16), portable=portable, equalize=x)
        for x in (True, False)
    )
    assert (np.sign(record_of(own, "conv1.out").offsets) == [-1, 1] * 8).all()
    # A portable network also rounds its output, which hides some of the gain.
    assert snr(reference, own) > snr(reference, shared) + (1.5 if portable else 3)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("function", ["silu", "hard_swish"])
def test_gains_pass_a_gated_activation_in_a_portable_network(function, channels_last):
    graph = Graph(channels_last=channels_last)
    output = graph.conv(graph.conv(graph.apply(function, graph.conv(graph.image())), groups=8))
    sizes = np.geomspace(0.1, 10, 8, dtype=np.float32).reshape(-1, 1, 1, 1)
    graph.op("conv1").weights[:] *= sizes
    graph.op("conv2").weights[:] /= sizes
    reference = graph.build(output)
    plain, split = (
        unchecked(reference, noise(reference, 16), portable=True, equalize=x) for x in (False, True)
    )
    assert split.calibration.float_layers == ()
    assert snr(reference, split) > snr(reference, plain) + 8


def test_channels_that_rest_in_a_hard_swishs_trough_keep_their_steps():
    graph = Graph()
    x = graph.conv(graph.image())
    for _ in range(3):
        x = graph.conv(x)
    output = graph.conv(graph.apply("hard_swish", graph.conv(x, 16)), 16, 1, groups=16)
    graph.op("conv5").weights[1:] *= 0.02
    graph.op("conv5").weights[0] *= 3
    graph.op("conv5").bias[1:] = np.linspace(-2, -1, 15)
    graph.op("conv6").weights[:] = 1
    graph.op("conv6").weights[0] = 0.001
    graph.op("conv6").bias[:] = 0
    reference = graph.build(output)
    assert snr(reference, unchecked(reference, noise(reference, 16), portable=True)) > 38
