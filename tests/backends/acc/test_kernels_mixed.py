"""Kernels between bytes and floats: integer weights with a float epilogue, and conversions."""

from dataclasses import replace

import numpy as np
import pytest

from tests.backends.acc.test_kernels_floats import SAME_3X3, random_window, start, with_followers
from tests.backends.floats import assert_close, run_everywhere
from tests.backends.layers import CHANNELS, pick, seeds
from tidl import TidlError
from tidl.graph import ops


def some_bytes(rng):
    return pick(rng, [(np.uint8, 0.02, 0), (np.uint8, 0.01, 131), (np.int8, 0.03, -20)])


def with_integer_weights(graph):
    """Rounds the weights of the latest layer."""
    layer = graph.layers[-1]
    weights = layer.op.weights
    scales = np.abs(weights).reshape(len(weights), -1).max(1) / pick(graph.rng, (127, 50))
    rounded = np.rint(weights.T / scales).T.astype(np.int8)
    graph.layers[-1] = replace(layer, op=replace(layer.op, weights=rounded, scales=scales))


def scaled(graph, x, axis, encoding=()):
    gains, offsets = graph.noise(2, x.shape[axis])
    return graph.add(ops.ChannelScaling(axis, gains, offsets), x, encoding=encoding)


def finished(graph, x, axis):
    x, fused = with_followers(graph, x)
    if graph.rng.random() < 0.5:
        return scaled(graph, x, axis, some_bytes(graph.rng)), fused + 1
    return x, fused


@pytest.mark.parametrize("seed", seeds(25))
def test_convolutions_of_bytes_end_in_floats(seed):
    rng, graph = start(seed)
    window, groups = random_window(rng, 1, 2, 3), pick(rng, (1, 1, 1, 3))
    channels, is_transposed = groups * pick(rng, (1, 3, 16, 21)), seed % 5 == 4
    x = graph.input(pick(rng, (1, 2)), channels, 9, 11, encoding=some_bytes(rng))
    x = graph.convolve(x, groups * pick(rng, CHANNELS), window, groups, transposed=is_transposed)
    with_integer_weights(graph)
    x, fused = finished(graph, x, 1)
    first, *others = assert_close(graph.network(x), rng)
    assert first.endswith("to floats")
    assert is_transposed or others == ["fused"] * fused


@pytest.mark.parametrize("seed", seeds(4))
def test_winograd_of_bytes_ends_in_floats(seed):
    rng, graph = start(seed)
    x = graph.convolve(graph.input(1, 48, 19, 16, encoding=some_bytes(rng)), 40 + seed, SAME_3X3)
    with_integer_weights(graph)
    assert_close(graph.network(finished(graph, x, 1)[0]), rng)


@pytest.mark.parametrize("to_bytes", [False, True])
@pytest.mark.parametrize("function", ["silu", "gelu"])
@pytest.mark.parametrize("outputs", [16, 32, 48, 64])
def test_whole_vectors_are_activated_once_as_they_are_stored(outputs, function, to_bytes):
    rng, graph = start(outputs)
    x = graph.convolve(graph.input(1, 8, 3, 37, encoding=some_bytes(rng)), outputs, SAME_3X3)
    with_integer_weights(graph)
    x = graph.add(ops.Pointwise(function), x)
    x = scaled(graph, x, 1, some_bytes(rng)) if to_bytes else x
    assert assert_close(graph.network(x), rng)[1:] == ["fused"] * (1 + to_bytes)


@pytest.mark.parametrize("has_followers", [False, True])
@pytest.mark.parametrize("channels", [5, 32, 70])
@pytest.mark.parametrize(("side", "is_depthwise"), [(1, False), (3, False), (3, True)])
def test_float_convolutions_end_in_bytes(side, is_depthwise, channels, has_followers):
    rng, graph = start(channels)
    window, groups = ops.Window((side, side)), channels if is_depthwise else 1
    x = graph.convolve(graph.input(1, channels, 13, 12), channels, window, groups)
    x = with_followers(graph, x)[0] if has_followers else x
    assert assert_close(graph.network(scaled(graph, x, 1, some_bytes(rng))), rng)[-1] == "fused"


@pytest.mark.parametrize("seed", seeds(20))
def test_dense_layers_quantize_each_token(seed):
    rng, graph = start(seed)
    source = graph.input(pick(rng, (1, 2)), pick(rng, (1, 7, 50)), pick(rng, CHANNELS))
    x = graph.dense(source, pick(rng, CHANNELS))
    with_integer_weights(graph)
    frame = graph.noise(*source.shape) * np.exp(graph.noise(*source.shape[:2], 1))
    network = graph.network(finished(graph, x, 2)[0])
    frames = [frame, *(graph.noise(*other.shape) for other in graph.inputs[1:])]
    assert assert_close(network, rng, frames)[0].endswith("by token")


@pytest.mark.parametrize("channels_last", [False, True])
def test_pointwise_convolutions_take_pixels_as_tokens(channels_last):
    rng, graph = start(channels_last)
    x = graph.convolve(graph.input(2, 20, 5, 20), 33, channels_last=channels_last)
    with_integer_weights(graph)
    x, _ = finished(graph, x, 3 if channels_last else 1)
    assert assert_close(graph.network(x), rng)[0].endswith("by token")


def test_tokens_of_any_size_keep_eight_bits_and_faults_stay_in_their_row():
    rng, graph = start(0)
    x = graph.dense(graph.input(6, 70), 9)
    with_integer_weights(graph)
    op = replace(graph.layers[0].op, bias=np.zeros(9, np.float32))
    graph.layers[0] = replace(graph.layers[0], op=op)
    frame = graph.noise(6, 70) * np.float32([[1e-12], [1], [1e12], [0], [1], [1]])
    frame[3], frame[4, 69], frame[5, 17] = 2.5, np.nan, -np.inf
    (got,), _ = run_everywhere(graph.network(x), rng, [frame])
    wanted = frame[:4].astype(float) @ (op.weights.T * op.scales)
    assert (np.abs(got[:4] - wanted).max(1) < 0.02 * np.abs(wanted).max(1)).all()
    assert np.isnan(got[4:]).all()


@pytest.mark.parametrize("seed", seeds(16))
def test_channels_are_scaled_to_bytes_and_back(seed):
    rng, graph = start(seed)
    shape, axis = [2, 3, 5], seed % 3
    shape[axis] = pick(rng, CHANNELS)
    stored = scaled(graph, graph.input(*shape), axis, some_bytes(rng))
    real = scaled(graph, graph.input(*shape, encoding=some_bytes(rng)), axis)
    kernels = assert_close(graph.network(stored, real), rng)
    assert kernels == ["quantize by channel", "dequantize by channel"]


@pytest.mark.parametrize("seed", seeds(12))
def test_a_gate_for_each_channel_is_applied_with_the_rounding(seed):
    rng, graph = start(seed)
    shape, axis = [pick(rng, (1, 2)), 3, 5, 2], pick(rng, (1, 3))
    shape[axis] = pick(rng, CHANNELS)
    gates = [side if at in (0, axis) else 1 for at, side in enumerate(shape)]
    factors = [graph.input(*shape), graph.input(*gates)][:: pick(rng, (1, -1))]
    product = graph.add(ops.Elementwise("multiply"), *factors)
    kernels = assert_close(graph.network(scaled(graph, product, axis, some_bytes(rng))), rng)
    assert kernels[0] == "gate and quantize"


def test_integer_weights_without_a_scale_for_their_input_are_refused():
    _, graph = start(0)
    x = graph.convolve(graph.input(1, 3, 4, 4), 2, SAME_3X3)
    with_integer_weights(graph)
    with pytest.raises(TidlError, match="an input of scaled bytes, not float32"):
        graph.network(x)
