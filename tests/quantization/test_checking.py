"""The quantizer judges its result by the task, mends it, and tells."""

import io
from dataclasses import replace

import numpy as np
import pytest

import tidl
from tests.quantization.graphs import Graph, four_convolutions, noise, run, snr, unchecked
from tidl.graph import ops
from tidl.quantization.frames import HeldOut
from tidl.quantization.repair import any_step_holds
from tidl.quantization.tasks import choose_task
from tidl.runtime.outputs import outputs_named

pytestmark = pytest.mark.filterwarnings("error::tidl.TidlWarning")


def spoiled(g, x):
    """One huge channel, which the next layer scales back. It ruins "relu1.out" unless equalised."""
    x = g.relu(g.conv(g.relu(g.conv(x, 16)), 16))
    g.op("conv1").weights[2] *= 300
    g.op("conv2").weights[:, 2] /= 300
    return g.relu(g.conv(x, 16))


def classifier(g):
    x = g.reshape(spoiled(g, g.image()), 1, 1024)
    scores = g.dense(x)
    g.op("dense1").weights[:] -= g.op("dense1").weights.reshape(10, 16, 64).mean(2).repeat(64, 1)
    return scores


def segmenter(g):
    return g.conv(spoiled(g, g.image()), 5)


def detector(g):
    """As YOLOv8's head: a column for each anchor, with a box and then scores."""
    features = spoiled(g, g.image(3, 12))
    cells = np.vstack([np.indices((12, 12)) * 10, np.full((2, 12, 12), 8)])
    boxes = g.combine("add", g.combine("multiply", g.conv(features, 4), 0.1), cells)
    scores = g.apply("sigmoid", g.conv(features, 3))
    g.op("conv5").bias[:] = -2
    return g.reshape(g.concat(boxes, scores), 1, 7, 144)


def restorer(g):
    return g.conv(spoiled(g, g.image()), 3)


TASKS = {"top class": classifier, "pixels": segmenter, "boxes": detector, "outputs": restorer}


def built(task):
    graph = Graph()
    return graph.build(TASKS[task](graph))


@pytest.mark.parametrize("task", TASKS)
def test_it_moves_the_layers_to_blame_and_no_others(task):
    reference = built(task)
    ruined = unchecked(reference, noise(reference, 32), equalize=False).calibration
    assert (ruined.measure, ruined.moved_layers) == (task, ())
    assert ruined.agreement < 0.8

    network = tidl.quantize(reference, noise(reference, 32), equalize=False, min_agreement=0.9)
    record = network.calibration
    assert record.agreement >= 0.9
    assert (record.frames, record.checked_frames) == (32, 16)
    assert record.moved_layers == ("relu1", "conv2")
    assert set(record.moved_layers) <= set(record.float_layers)
    assert ruined.float_share < record.float_share < 1
    assert snr(reference, network) > 28


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("function", "measure"), [("sigmoid", "pixels"), ("abs", "outputs")])
def test_a_mask_or_a_grey_picture_is_not_taken_for_boxes(function, measure, channels_last):
    graph = Graph(channels_last=channels_last)
    shades = graph.apply("tanh", graph.conv(graph.image(3, 104), 1))
    reference = graph.build(graph.apply(function, shades))
    assert tidl.quantize(reference, noise(reference, 4)).calibration.measure == measure


def test_an_embedding_is_not_taken_for_scores():
    graph = Graph()
    vector = classifier(graph)
    squares = graph.add("sum", ops.Reduce("sum", (1,)), [graph.apply("square", vector)])
    reference = graph.build(graph.combine("divide", vector, graph.apply("sqrt", squares)))
    assert unchecked(reference, noise(reference, 16)).calibration.measure == "outputs"


def test_the_agreement_told_is_that_on_unseen_frames():
    reference = built("top class")
    network = unchecked(reference, noise(reference, 100), equalize=False)
    frames = list(noise(reference, 400, seed=9))
    exact, given = (run(x, frames)[0].argmax(-1) for x in (reference, network))
    assert network.calibration.agreement == pytest.approx((exact == given).mean(), abs=0.12)


def test_frames_that_calibration_did_not_cover_count_against_it():
    reference = built("outputs")
    frames = [frame * (30 if at % 2 else 1) for at, (frame,) in enumerate(noise(reference, 8))]
    assert unchecked(reference, frames).calibration.agreement < 0.5


def test_a_higher_goal_moves_more_layers():
    reference = built("outputs")
    frames = list(noise(reference, 8))
    low, high = (tidl.quantize(reference, frames, min_agreement=x).calibration for x in (0.9, 0.98))
    assert 0 == len(low.moved_layers) < len(high.moved_layers)
    with pytest.warns(tidl.TidlWarning, match="every layer had to stay in float"):
        network = tidl.quantize(reference, frames, min_agreement=0.9999)
    assert high.float_share < network.calibration.float_share == 1
    assert tidl.compare(reference, network, frames).agreement > 0.9999


def test_a_portable_network_stays_in_bytes_and_warns():
    reference = built("top class")
    with pytest.warns(tidl.TidlWarning, match=r"misses its goal of 95.0%.*portable=False"):
        network = tidl.quantize(reference, noise(reference, 32), equalize=False, portable=True)
    assert network.calibration.float_layers == ()


@pytest.mark.parametrize("spikes_matter", [False, True])
def test_a_portable_network_loses_its_early_spikes_only_if_that_helps(spikes_matter):
    graph = Graph()
    x = graph.conv(graph.relu(graph.conv(graph.image(1, 32), 4, 1)), 4, 1)
    x = x if spikes_matter else graph.apply("tanh", x)
    for _ in range(8):
        x = graph.conv(x, 4, 1)
    for index in range(10):
        graph.op(f"conv{index + 1}").bias[:] = 0
    reference = graph.build(x)
    frames = [frame for (frame,) in noise(reference, 32)]
    for frame in frames:
        frame[0, 0, 0, :2] = -300, 300
    plain = unchecked(reference, frames, portable=True, keep_float="conv1")
    with pytest.warns(tidl.TidlWarning, match="misses its goal"):
        checked = tidl.quantize(
            reference, frames, portable=True, keep_float="conv1", min_agreement=0.999
        )
    before, after = (snr(reference, x, [(x,) for x in frames]) for x in (plain, checked))
    assert after == before if spikes_matter else after > before + 10


def test_too_few_frames_warn_and_still_ruin_nothing():
    reference = built("outputs")
    with pytest.warns(tidl.TidlWarning, match="too few frames.*give at least 4"):
        network = tidl.quantize(reference, noise(reference, 2), equalize=False)
    assert network.calibration.checked_frames == 0
    assert snr(reference, network) > 20


def test_a_metric_replaces_the_measure():
    reference = four_convolutions()

    def within(exact, given):
        return np.abs(exact["dense1.out"] - given[0]).max() < 0.0025

    loose, strict = (
        tidl.quantize(reference, noise(reference, 8), metric=x) for x in (None, within)
    )
    assert (strict.calibration.measure, strict.calibration.agreement) == ("metric", 1)
    assert snr(reference, strict) > snr(reference, loose) + 1


def test_a_goal_out_of_reach_gives_the_nearest_network_and_a_warning():
    reference = four_convolutions()
    with pytest.warns(tidl.TidlWarning, match=r"misses its goal.*50.0% \(metric\)"):
        network = tidl.quantize(reference, noise(reference, 4), metric=lambda *_: 0.5)
    assert (network.calibration.moved_layers, network.calibration.frames) == ((), 4)


def test_the_record_survives_saving(tmp_path):
    reference = built("outputs")
    network = tidl.quantize(reference, noise(reference, 8), equalize=False, min_agreement=0.9)
    tidl.save(network, tmp_path / "model.tidl")
    loaded = tidl.load(tmp_path / "model.tidl")
    assert vars(loaded.calibration) | {"tensors": 0} == vars(network.calibration) | {"tensors": 0}
    frames = list(noise(reference, 2))
    np.testing.assert_array_equal(run(loaded, frames), run(network, frames))


def test_a_terminal_shows_progress(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    reference = four_convolutions()
    tidl.quantize(reference, list(noise(reference, 6)))
    assert all(text in terminal.getvalue() for text in ("Calibrating", "6/6", "Checking"))


def verdict(network, exact, given):
    named = outputs_named(network.output_names)
    task = choose_task(network, [named([x]) for x in exact], None)
    return task.judge((at, named([x])) for at, x in enumerate(given)).agreement


def test_boxes_that_fade_move_or_appear_are_counted():
    exact = np.zeros((1, 7, 144), np.float32)
    exact[0, 0], exact[0, 2:4], exact[0, 4, :10] = 20 * np.arange(144), 8, 0.9

    def agreement(row, columns, value):
        given = exact.copy()
        given[0, row, columns] = value
        return verdict(built("boxes"), [exact], [given])

    assert agreement(4, slice(10), 0.85) == 1
    assert agreement(4, slice(3), 0.45) == pytest.approx(0.7)
    assert agreement(1, slice(2), 6) == pytest.approx(0.8)
    assert agreement(5, slice(20, 30), 0.7) == pytest.approx(0.5)


def test_boxes_are_read_by_the_head_that_the_network_names():
    """Rows of a box and five scores, which a guess takes for objectness and four classes."""
    graph = Graph()
    network = graph.build(graph.reshape(graph.conv(graph.image(3, 12), 9), 1, 144, 9))
    exact = np.zeros((1, 144, 9), np.float32)
    exact[0, :, 0], exact[0, :, 2:4], exact[0, :10, 5] = 20 * np.arange(144), 8, 0.9
    faded, ruined = exact.copy(), exact.copy()
    faded[0, :3, 5], ruined[0, 0, 5] = 0.45, 7
    named = replace(network, postprocessing=tidl.Postprocessing(head="yolov8"))
    assert verdict(network, [exact], [faded]) > 0.99
    assert verdict(named, [exact], [faded]) == pytest.approx(0.7)
    assert verdict(named, [exact], [ruined]) == 0


def test_a_large_background_does_not_hide_a_lost_object():
    graph = Graph()
    network = graph.build(graph.add("best", ops.ArgMax(1), [graph.image()], (1, 8, 8), np.int64))
    exact = np.zeros((1, 8, 8), np.int64)
    exact[0, 0, :2] = 1
    assert verdict(network, [exact], [0 * exact]) < 0.9 < (exact == 0).mean()


@pytest.mark.parametrize("count", [1, 2, 7, 129, 1000])
def test_every_frame_is_calibrated_on_or_held_and_few_are_held(count):
    held = HeldOut(four_convolutions())
    others = [int(x) for (x,) in held.others([np.array(n)] for n in range(count))]
    kept = [int(x) for (x,) in held.frames]
    assert sorted(others + kept) == list(range(count))
    assert min(count // 2, 32) <= len(kept) <= min(count // 2, 64)


@pytest.mark.parametrize("count", range(8))
def test_the_search_tries_the_first_step_that_holds(count):
    for first in range(count + 1):
        tried = []

        def holds(step, first=first, tried=tried):
            tried.append(step)
            return step >= first

        assert any_step_holds(count, holds) == (first < count) == (first in tried)
        assert len(set(tried)) == len(tried)
