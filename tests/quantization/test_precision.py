import numpy as np
import pytest

from tests.quantization.graphs import (
    Graph,
    boxes_and_scores,
    decibels,
    four_convolutions,
    noise,
    quantized,
    run,
    snr,
    unchecked,
)
from tidl.graph import ops


def test_a_score_survives_being_joined_to_boxes():
    reference = boxes_and_scores()
    frames = list(noise(reference, 8, seed=7))
    (exact,) = run(reference, frames)
    (kept,), (lost,) = (run(quantized(reference, float_tail=x), frames) for x in (True, False))
    assert exact[..., :4].max() > 300
    assert np.abs(kept - exact)[..., 4].max() < 0.01
    assert np.abs(lost - exact)[..., 4].max() > 0.1
    assert decibels(exact[..., :4], kept[..., :4]) > 35


@pytest.mark.parametrize(("gain", "offset"), [(640, 0), (1, 640)])
@pytest.mark.parametrize("portable", [False, True])
def test_a_score_survives_in_the_layer_that_computes_the_boxes(gain, offset, portable):
    graph = Graph()
    output = graph.dense(graph.mean(graph.relu(graph.conv(graph.image()))), 5)
    graph.op("dense1").weights[:4] *= gain
    graph.op("dense1").bias[:4] += offset
    reference = graph.build(output)
    network = quantized(reference, portable=portable)
    assert ("dense1" in network.calibration.float_layers) == portable
    (exact,), (result,) = (run(x, noise(reference, 8, seed=7)) for x in (reference, network))
    assert decibels(exact[..., 4], result[..., 4]) > 30


def test_box_decoding_stays_in_float():
    graph = Graph()
    offsets = graph.dense(graph.conv(graph.image()), 4)
    sizes = graph.apply("exp", graph.combine("multiply", offsets, 0.2))
    network = quantized(graph.build(graph.combine("multiply", sizes, [[1, 8, 64, 512]])))
    assert network.calibration.float_layers == ("multiply1", "exp1", "multiply2")


def test_kept_layers_have_float_weights_and_no_rounding_between_them():
    reference = four_convolutions(60)
    network = quantized(reference, equalize=False, keep_float=["conv2", "conv3"], portable=True)
    assert network.calibration.float_layers == ("conv2", "relu2", "conv3", "relu3")
    assert network.producers["conv2.out"].op is reference.producers["conv2.out"].op
    assert network.tensors["relu2.out"].dtype == np.float32
    assert snr(reference, network) > snr(reference, quantized(reference, equalize=False)) + 10


def test_byte_inputs_class_numbers_and_operations_without_a_byte_form():
    graph = Graph()
    pixels = graph.add("cast", ops.Cast(), [graph.input(1, 3, 8, 8, dtype=np.uint8)])
    x = graph.conv(graph.combine("multiply", pixels, 1 / 255))
    x = graph.conv(graph.add("product", ops.MatrixProduct(), [x, x]))
    reference = graph.build(graph.add("argmax", ops.ArgMax(1), [x], (1, 8, 8), np.int64))
    frames = np.random.default_rng(0).integers(0, 256, (16, 3, 8, 8), np.uint8)
    network = unchecked(reference, frames)
    assert (network.inputs, network.outputs) == (reference.inputs, reference.outputs)
    assert "product1" in network.calibration.float_layers
    assert (run(network, frames)[0] == run(reference, frames)[0]).mean() > 0.95
