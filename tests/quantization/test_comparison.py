import json
from dataclasses import asdict, replace

import numpy as np
import pytest

import tidl
from tests import ti_networks
from tests.quantization.graphs import (
    Graph,
    boxes_and_scores,
    decibels,
    four_convolutions,
    noise,
    run,
    snr,
    unchecked,
)
from tidl.graph import ops
from tidl.graph.evaluate import evaluate
from tidl.graph.tensor import Tensor
from tidl.quantization.matching import Match
from tidl.quantization.sensitivity import Rounding, with_roundings


def compared(reference, frames=None, **settings):
    network = unchecked(reference, noise(reference, 16), **settings)
    return tidl.compare(reference, network, frames or noise(reference, 8, seed=2))


def advised_flags(result):
    return " ".join(result.advice.flags).replace("--min-agreement 0", "").split()


def causes(result):
    return [(finding.cause, finding.tensor) for finding in result.findings]


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_oversized_channel_is_put_first_and_equalised(channels_last):
    result = compared(four_convolutions(60, channels_last), equalize=False)
    assert result.tensors[0].name == "relu2.out"
    assert causes(result)[0] == ("oversized channel", "relu2.out")
    assert "Channel 2 " in result.findings[0].text
    # The error at each tensor would blame a later one.
    assert min(result.tensors, key=lambda tensor: tensor.snr).name != "relu2.out"
    assert advised_flags(result) == ["--equalize"]
    assert result.advice.gain > 10


def test_every_remedy_gives_what_it_claims():
    reference = four_convolutions(60)
    result = compared(reference, equalize=False)
    frames = list(noise(reference, 8, seed=2))
    for remedy in result.remedies:
        network = tidl.quantize(reference, frames, **asdict(remedy.settings))
        assert snr(reference, network, frames) == pytest.approx(remedy.snr, abs=0.01)
        assert remedy.gain == pytest.approx(remedy.snr - result.snr)
        assert remedy.agreement >= result.agreement
    kept = next(x for x in result.remedies if "tensor 'relu2.out'" in x.title)
    assert kept.settings.keep_float == ("relu2", "conv3")
    assert kept.gain > 10


def test_the_figures_are_those_of_an_independent_calculation():
    reference = four_convolutions()
    frames = list(noise(reference, 4, seed=2, scale=1.3))
    network = unchecked(reference, noise(reference, 8))
    result = tidl.compare(reference, network, frames)
    assert result.snr == pytest.approx(snr(reference, network, frames), abs=0.01)

    stored = network.tensors["relu3.out"]
    gains = next(x for x in network.calibration.tensors if x.name == stored.name).gains
    gains = gains.reshape(-1, 1, 1)
    steps = run(replace(reference, output_names=(stored.name,)), frames)[0] * gains / stored.scale

    def rounding(values):
        steps = np.rint(values[0] * gains / stored.scale).clip(0, 255)
        return [(steps * stored.scale / gains).astype(np.float32)]

    alone = np.stack([evaluate(reference, frame, {"relu3": rounding})[0] for frame in frames])
    report = next(x for x in result.tensors if x.name == stored.name)
    assert report.snr_alone == pytest.approx(decibels(run(reference, frames)[0], alone), abs=0.05)
    assert 0 < report.clipped == pytest.approx((steps > 256).mean())
    assert report.maxima == pytest.approx(steps.max((0, 1, 3, 4)) * stored.scale, rel=1e-5)


@pytest.mark.parametrize("oversize", [1, 60])
def test_a_healthy_network_raises_no_alarm(oversize):
    result = compared(four_convolutions(oversize))
    assert result.findings == ()
    assert {x.layer for x in result.weights} == {"conv1", "conv2", "conv3", "conv4", "dense1"}
    assert min(x.snr_alone for x in result.weights) > 35
    assert json.loads(json.dumps(result.as_dict(), allow_nan=False))["snr"] == result.snr


@pytest.mark.parametrize("own_record", [True, False])
@pytest.mark.parametrize(("then", "now"), [(255, 1), (1, 255)])
def test_the_wrong_pixel_range_is_named(then, now, own_record):
    reference = four_convolutions()
    pixels = np.random.default_rng(0).random((8, 3, 16, 16), np.float32)
    network = unchecked(reference, pixels * then)
    network = network if own_record else replace(network, calibration=None)
    result = tidl.compare(reference, network, pixels * now)
    assert causes(result) == [("inputs unlike the calibration data", "input")]
    assert "wrong pixel range" in result.findings[0].text
    assert (advised_flags(result), result.advice.gain > 20) == ([], True)


@pytest.mark.parametrize(("then", "now"), [(0.5, 0), (0, 0.5)])
def test_a_forgotten_mean_is_named(then, now):
    reference = four_convolutions()
    pixels = np.random.default_rng(0).random((4, 3, 16, 16), np.float32)
    result = tidl.compare(reference, unchecked(reference, pixels - then), pixels - now)
    assert causes(result) == [("inputs unlike the calibration data", "input")]


def test_outliers_are_named_and_clipped():
    reference = four_convolutions()
    frames = list(noise(reference, 8))
    frames[0][0][0, 0, 0, 0] = 1000
    network = unchecked(reference, frames, ranges="minmax")
    result = tidl.compare(reference, network, frames[1:])
    assert {finding.cause for finding in result.findings} == {"outliers"}
    assert result.advice.gain > 10


def test_unlike_scales_are_named_although_the_boxes_drown_the_score():
    result = compared(boxes_and_scores(), float_tail=False)
    assert causes(result)[0] == ("unlike scales joined", "sigmoid2.out")
    assert advised_flags(result) == ["--float-tail"]


def test_costly_weights_are_found_and_kept_in_float():
    graph = Graph()
    output = graph.dense(graph.dense(graph.input(1, 16), 16), 4)
    # One weight swamps its row's scale, and multiplies an input that is always zero.
    graph.op("dense1").weights[:, 0] = 100
    reference = graph.build(output)
    frames = [frame * (np.arange(16) > 0) for (frame,) in noise(reference, 16)]
    result = tidl.compare(reference, unchecked(reference, frames), frames)
    assert (result.weights[0].layer, causes(result)) == ("dense1", [("coarse weights", None)])
    assert advised_flags(result) == ["--keep-float", "dense1"]


def test_a_capped_score_is_named():
    graph = Graph()
    logits = graph.conv(graph.image(), 2, 1)
    graph.op("conv1").weights[:], graph.op("conv1").bias[:] = 1.5, -4
    reference = graph.build(graph.apply("sigmoid", graph.reshape(logits, 1, 2, 64)))
    frames = list(noise(reference, 4))
    # As another tool would quantize it, with the logits' bytes ending at zero.
    stored = Tensor("stored", graph.shape(logits), np.uint8, 0.06, 255)
    rounded = with_roundings(reference, [Rounding(logits, Match(logits, stored, None, None))])
    result = tidl.compare(reference, rounded, frames)
    assert causes(result)[0] == ("clipped peaks", logits)
    assert "capped at 0.50" in result.findings[0].text


def test_uneven_channels_are_named():
    graph = Graph()
    output = graph.conv(graph.apply("tanh", graph.conv(graph.image(), 16)), 3)
    sizes = np.geomspace(0.02, 0.7, 16, dtype=np.float32)
    graph.op("conv1").weights[:] *= sizes.reshape(-1, 1, 1, 1)
    graph.op("conv1").bias[:] = 0
    graph.op("conv2").weights[:] /= sizes.reshape(-1, 1, 1)
    result = compared(graph.build(output), portable=True)
    assert result.agreement < 0.95
    assert "uneven channels" in dict(causes(result))
    assert not result.advice.settings.portable


def test_class_numbers_are_judged_by_their_scores():
    graph = Graph()
    scores = graph.conv(graph.relu(graph.conv(graph.image())))
    result = compared(graph.build(graph.add("argmax", ops.ArgMax(1), [scores], (1, 8, 8), "i8")))
    assert [output.name for output in result.outputs] == [scores]
    assert result.findings == ()


def test_user_defined_layers_run_in_every_trial():
    graph = Graph()
    middle = graph.add("mine", ops.UserDefined("Flip"), [graph.conv(graph.image())])
    reference = graph.build(graph.conv(middle))
    registry = tidl.UDLRegistry()
    registry.register("Flip")(lambda x: x[..., ::-1])
    network = unchecked(reference, noise(reference, 8), udl=registry)
    result = tidl.compare(reference, network, noise(reference, 8), udl=registry)
    assert result.snr > 30
    assert min(remedy.snr for remedy in result.remedies) > 30


def test_another_tools_tensors_are_matched_by_value(data):
    reference, network = (
        tidl.load(data / "models" / f"resnet8_cifar10_{kind}.tflite") for kind in ("float", "int8")
    )
    images = np.load(data / "samples" / "cifar10_train_200.npz")["x"][::50].astype(np.float32)
    result = tidl.compare(reference, network, images)
    assert len(result.weights) == 10
    assert len(result.tensors) == 16
    # TFLite's average keeps the scale of its input, which is far too wide for it.
    assert result.tensors[0].name.endswith("AvgPool")
    assert result.remedies[0].gain > 3


def test_a_ti_network_alone_shows_clipping_and_unused_range(tmp_path):
    pair = ti_networks.classifier(tmp_path)
    assert tidl.compare(None, pair.load(), [pair.frame]).findings == ()
    dim = tidl.compare(None, pair.load(), [pair.frame // 32])
    assert (dim.snr, dim.remedies) == (None, ())
    assert ("unused range", pair.load().input_names[0]) in causes(dim)


def test_clipping_is_counted_from_the_accumulators():
    graph = Graph()
    output = graph.relu(graph.dense(graph.input(1, 2), 1))
    graph.op("dense1").weights[:], graph.op("dense1").bias[:] = 1, 0
    reference = graph.build(output)
    network = unchecked(reference, np.float32([[1, 0], [-1, 0]]), ranges="minmax", portable=True)
    result = tidl.compare(None, network, np.float32([[0.9, 0.9], [0.4, 0], [-1, -1], [0, 0]]))
    assert result.tensors[0].clipped == 0.25
    assert causes(result) == [("clipping", "relu1.out/quantized")]


def test_only_the_first_frames_are_read():
    reference, steps = four_convolutions(), []
    network = unchecked(reference, noise(reference, 2))
    result = tidl.compare(
        reference, network, noise(reference, 10**9), limit=2, progress=steps.append
    )
    assert (result.frames, steps) == (2, [1, 1])


def test_models_that_cannot_be_compared_are_refused():
    reference, other = four_convolutions(), boxes_and_scores()
    network = unchecked(reference, noise(reference, 2))
    for first, second, frames, message in [
        (network, reference, 1, "float one first"),
        (network, network, 1, "the reference is quantized"),
        (None, reference, 1, "not quantized"),
        (other, network, 1, "do not belong together"),
        (reference, network, 0, "no frames"),
    ]:
        with pytest.raises(tidl.TidlError, match=message):
            tidl.compare(first, second, noise(reference, frames))


def test_an_unrelated_model_of_the_same_shape_is_named():
    reference, other = four_convolutions(), four_convolutions(seed=5)
    result = tidl.compare(reference, unchecked(other, noise(other, 8)), noise(other, 4))
    assert causes(result) == [("different models", None)]
