from dataclasses import replace

import numpy as np
import pytest

import tidl
from tests.colour_data import colour_folders, colour_network, colour_samples
from tests.onnx_models import Model
from tests.tools.metrics.scenes import loaded

pytestmark = pytest.mark.filterwarnings("error::tidl.TidlWarning")
FRAMES = np.random.default_rng(0).normal(size=(70, 1, 6)).astype(np.float32)


def linear(weights, shape=(1, 6)):
    m = Model()
    return loaded(m, m.MatMul(m.input(shape), weights))


def test_classifiers_agree_by_a_plain_count(tmp_path):
    exact = np.eye(6, dtype=np.float32)
    rough = exact + np.random.default_rng(1).normal(0, 0.2, (6, 6)).astype(np.float32)
    expected = np.mean((FRAMES @ rough).argmax(2) == FRAMES.argmax(2))
    np.savez(tmp_path / "frames.npz", FRAMES)
    for data in (FRAMES, tmp_path / "frames.npz"):
        result = tidl.evaluate(linear(rough), data, reference=linear(exact))
        assert (result.metrics["agreement"], result.measure) == (expected, "top class")
    assert 0.5 < expected < 1


def test_a_classifier_with_a_background_class_more():
    plain, wider = linear(np.eye(6)), linear(np.eye(6, 7, 1))
    for network, reference, shift in ((wider, plain, 1), (plain, wider, -1)):
        with pytest.warns(tidl.TidlWarning, match="background"):
            result = tidl.evaluate(network, np.abs(FRAMES), reference=reference)
        assert (result.metrics["agreement"], result.class_shift) == (1, shift)
    with pytest.raises(tidl.TidlError, match="has 9 classes, but the reference has 6"):
        tidl.evaluate(linear(np.eye(6, 9)), FRAMES, reference=plain)


def test_other_outputs_agree_by_their_error():
    frames, shape = FRAMES.reshape(35, 2, 6), (2, 6)
    exact = linear(np.eye(6), shape)
    result = tidl.evaluate(linear(np.eye(6) * 1.125, shape), frames, reference=exact)
    assert (result.metrics, result.measure) == (pytest.approx({"agreement": 0.875}), "outputs")
    with pytest.raises(tidl.TidlError, match=r"are \[\(2, 5\)\], but the reference's"):
        tidl.evaluate(linear(np.eye(6, 5), shape), frames, reference=exact)


def test_photos_and_real_frames_reach_a_quantized_model(tmp_path):
    colour_folders(tmp_path)
    (tmp_path / "empty.jpg").touch()
    exact = colour_network()
    frames = np.stack([tidl.preprocess(x, exact, order="RGB") for x in colour_samples(40)[0]])
    small = replace(tidl.quantize(exact, frames), preprocessing=None)
    result = tidl.evaluate(small, tmp_path, reference=exact)
    assert (result.top1, result.count, result.unreadable) == (1, 12, (tmp_path / "empty.jpg",))
    assert tidl.evaluate(small, frames, reference=exact).metrics["agreement"] == 1


def test_detectors_agree_by_their_confident_boxes():
    def yolo(kept):
        m = Model()
        rows = np.zeros((1, 6, 120))
        rows[0, :4] = np.arange(120) * 10, np.zeros(120), np.full(120, 5), np.full(120, 5)
        rows[0, 4, :kept] = 0.9
        return loaded(m, m.Add(m.Mul(m.ReduceMean(m.input([1, 6])), 0.0), rows))

    result = tidl.evaluate(yolo(3), FRAMES, reference=yolo(4))
    assert (result.metrics, result.measure) == (pytest.approx({"agreement": 0.75}), "boxes")
