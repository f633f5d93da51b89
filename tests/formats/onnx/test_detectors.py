"""Detector tails, whose lists of varying length are padded here."""

import numpy as np
import pytest

import tidl
from tests.onnx_models import Model, oracle, run

BOXES, CLASSES = 40, 3


def candidates(m, top_score):
    corners = m.random.uniform(0, 60, (1, BOXES, 2))
    boxes = np.concatenate([corners, corners + m.random.uniform(20, 40, (1, BOXES, 2))], axis=2)
    scores = m.random.uniform(0, top_score, (1, CLASSES, BOXES))
    return boxes.astype(np.float32), scores.astype(np.float32)


def inputs(m):
    return m.input([1, BOXES, 4], name="boxes"), m.input([1, CLASSES, BOXES], name="scores")


def yolo_end_to_end(m):
    """Rows of image, box, class and score."""
    boxes, scores = inputs(m)
    selected = m.NonMaxSuppression(boxes, scores, [20], [0.4], [0.5])
    box = m.GatherND(boxes, m.Gather(selected, [0, 2], axis=1))
    score = m.Unsqueeze(m.GatherND(scores, selected), [1])
    image, category = (m.Cast(m.Gather(selected, [at], axis=1), to=1) for at in (0, 1))
    return [m.Concat(image, box, category, score, axis=1)]


def ssd(m):
    """Boxes, labels and scores of the best detections, through flat indices and TopK."""
    boxes, scores = inputs(m)
    selected = m.NonMaxSuppression(boxes, scores, [2**63 - 1], [0.4], [0.5])
    labels, at = (m.Gather(selected, column, axis=1) for column in (1, 2))
    found = m.Gather(m.Reshape(scores, [-1]), m.Add(m.Mul(labels, BOXES), at))
    best, order = m.TopK(found, m.Min(m.Shape(found), [100]), outputs=2)
    return [best, m.Gather(labels, order), m.Gather(m.Squeeze(boxes, [0]), m.Gather(at, order))]


def masked(m):
    """`boxes[scores > threshold]`, then torchvision's nms."""
    boxes, scores = inputs(m)
    best = m.ReduceMax(m.Squeeze(scores, [0]), axes=[0], keepdims=0)
    chosen = m.Transpose(m.NonZero(m.Greater(best, 0.5)))
    best, boxes = m.GatherND(best, chosen), m.GatherND(m.Squeeze(boxes, [0]), chosen)
    selected = m.NonMaxSuppression(
        m.Unsqueeze(boxes, [0]), m.Unsqueeze(best, [0, 1]), [2**63 - 1], [0.4]
    )
    kept = m.Slice(m.Squeeze(m.Gather(selected, [2], axis=1), [1]), [0], [30], [0])
    return [m.Gather(best, kept), m.Gather(boxes, kept)]


PADDING = {yolo_end_to_end: [0], ssd: [0, -1, 0], masked: [0, 0]}


@pytest.mark.parametrize("tail", PADDING)
@pytest.mark.parametrize("top_score", [1, 0.55])
def test_real_rows_come_first_and_the_rest_are_blank(tmp_path, tail, top_score):
    m = Model()
    path, frames = m.save(tmp_path, *tail(m)), candidates(m, top_score)
    expected = oracle(path, *frames).values()
    for result, wanted, blank in zip(run(path, *frames), expected, PADDING[tail], strict=True):
        assert 2 < len(wanted) < len(result)
        np.testing.assert_array_equal(result[: len(wanted)], wanted)
        assert (result[len(wanted) :] == blank).all()


@pytest.mark.parametrize("tail", PADDING)
def test_a_frame_without_detections_is_all_blank(tmp_path, tail):
    m = Model()
    results = run(m.save(tmp_path, *tail(m)), *candidates(m, 0.4))
    assert all(
        (result == blank).all() for result, blank in zip(results, PADDING[tail], strict=True)
    )


def test_assignment_to_slices_as_older_yolo_heads_do_it(tmp_path):
    m = Model()
    y = m.Sigmoid(m.input([1, 2, 3, 6]))
    places = np.stack(np.indices((1, 2, 3, 2)), axis=-1)
    centres = m.Add(m.Mul(m.Slice(y, [0], [2], [3]), 2.0), m.normal(1, 1, 3, 2))
    y = m.ScatterND(y, places, centres)
    sizes = m.Pow(m.Slice(y, [2], [4], [3]), 2.0)
    path = m.save(tmp_path, m.ScatterND(y, places + np.array([0, 0, 0, 2]), sizes))
    frame = m.normal(1, 2, 3, 6)
    np.testing.assert_allclose(run(path, frame)[0], *oracle(path, frame).values(), atol=1e-6)


def test_padding_takes_no_part_in_reductions_or_a_second_suppression(tmp_path):
    m = Model()
    best, boxes = masked(m)
    negated = m.Unsqueeze(m.Neg(best), [0, 1])
    again = m.NonMaxSuppression(m.Unsqueeze(boxes, [0]), negated, [2], [0.1])
    path = m.save(tmp_path, m.ReduceMin(best), m.ReduceSum(boxes, [0]), m.ArgMin(best), again)
    frames = candidates(m, 0.6)
    for result, wanted in zip(run(path, *frames), oracle(path, *frames).values(), strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-6)


def test_a_mean_of_a_padded_list_is_refused(tmp_path):
    m = Model()
    with pytest.raises(tidl.TidlError, match=r"'average'.*padding"):
        tidl.load(m.save(tmp_path, m.ReduceMean(masked(m)[0], name="average")))
