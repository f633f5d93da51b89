import os
import sys

import numpy as np
import pytest

import tidl
from tests import sample_files, tflite_models, ti_networks
from tests.cli.invocation import invoke, records, refusal
from tidl.graph.calibration import QuantizerSettings


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample_files.write_classifier(tmp_path / "m.onnx")
    sample_files.write_photos(tmp_path / "photos")
    (tmp_path / "labels.txt").write_text("\n".join(sample_files.LABELS))


def imported(*words):
    outcome = invoke("import", *words, "-o", "out.tidl")
    assert outcome.status == 0, outcome.err
    assert outcome.out.startswith("Wrote out.tidl")
    return tidl.load("out.tidl"), outcome.err


def scores(*words):
    (found,) = records(*words, "--top", 10)
    return {each["label"]: each["score"] for each in found["classes"]}


def test_an_imported_model_runs_on_a_photo_without_flags():
    flags = ["--labels", "labels.txt", "--mean", 128, "--std", 64, "--fit", "letterbox"]
    network, _ = imported("m.onnx", "--calibration", "photos", *flags)
    assert network.preprocessing == tidl.Preprocessing("letterbox", mean=128, scale=1 / 64)
    assert (network.calibration.frames, network.calibration.settings) == (4, QuantizerSettings())
    expected = scores("m.onnx", "photos/0.jpg", *flags)
    assert scores("out.tidl", "photos/0.jpg") == pytest.approx(expected, abs=0.01)

    changed, _ = imported("out.tidl", "--crop-fraction", 0.9)
    assert changed.preprocessing == tidl.Preprocessing("crop", 0.9, mean=128, scale=1 / 64)
    assert changed.labels == sample_files.LABELS


def test_every_quantizer_flag_arrives():
    network, _ = imported(
        *("m.onnx", "--calibration", "photos", "--scale", "1/255", "--frames", 3),
        *("--ranges", "percentile", "--percentile", 99, "--no-equalize", "--no-bias-correction"),
        *("--no-float-tail", "--keep-float", "conv1", "--keep-float", "fc"),
        *("--min-agreement", 0.5, "--portable"),
    )
    expected = QuantizerSettings("percentile", 99, False, False, False, ("conv1", "fc"), 0.5, True)
    assert (network.calibration.frames, network.calibration.settings) == (3, expected)


def test_it_tells_what_it_reached_by_the_users_metric(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "own_scoring.py").write_text("def agree(exact, given):\n    return 0.625\n")
    words = ["import", "m.onnx", "-o", "out.tidl", "--calibration", "photos", "--imagenet"]
    outcome = invoke(*words, "--metric", "own_scoring:agree")
    assert "agreement with float: 62.5% (metric), on 2 held-out frames" in outcome.out
    assert "layers left in float" in outcome.out
    assert "their share of the time" in outcome.out
    assert "warning: the quantized network misses its goal of 95.0%" in outcome.err
    assert "cannot be found" in refusal(*words, "--metric", "own_scoring:other")


def test_shapes_outputs_and_calibration_on_arrays(tmp_path):
    sample_files.write_classifier(tmp_path / "m.onnx", ("batch", 3, "height", "width"))
    np.save("frames.npy", np.random.default_rng(0).random((5, 3, 20, 24), np.float32))
    flags = ["--input-shape", "image=1x3x20x24", "--output-tensor", "relu1"]
    network, _ = imported("m.onnx", "--calibration", "frames.npy", *flags)
    assert [(each.name, each.shape) for each in network.outputs] == [("relu1", (1, 8, 10, 12))]
    assert (network.calibration.frames, network.preprocessing) == (5, None)


def test_an_unreadable_photo_is_skipped_with_a_warning(tmp_path):
    (tmp_path / "photos/1.jpg").write_text("damaged")
    network, warned = imported("m.onnx", "--calibration", "photos", "--imagenet")
    assert network.calibration.frames == 3
    assert f"warning: skipped: cannot read photos{os.sep}1.jpg" in warned
    words = ["m.onnx", "-o", "other.tidl", "--calibration", "photos/1.jpg", "--imagenet"]
    assert "none of the calibration files" in refusal("import", *words)


@pytest.mark.parametrize("build", [ti_networks.classifier, ti_networks.detector])
def test_a_ti_network_keeps_its_results_and_preprocessing(tmp_path, build):
    config = build(tmp_path).config
    imported(config)
    assert records("out.tidl", "photos") == records(config, "photos")


def test_a_quantized_model_is_not_calibrated_again(tmp_path):
    model = tflite_models.classifier().write(tmp_path / "m.tflite")
    network, warned = imported(model, "--calibration", "photos")
    assert "already quantized" in warned
    assert network.preprocessing is None, "a guess is not stored"
    assert records("out.tidl", "photos") == records(model, "photos")


def test_a_float_model_can_be_saved_as_it_is():
    imported("m.onnx", "--float", "--imagenet")
    assert records("out.tidl", "photos") == records("m.onnx", "photos", "--imagenet")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--calibration FOLDER"),
        (["--calibration", "photos"], "--imagenet"),
        (["--calibration", "absent", "--imagenet"], "no file or folder absent"),
        (["--calibration", "photos", "--imagenet", "--keep-float", "conv9"], "conv9"),
        (["--calibration", "photos", "--imagenet", "--ranges", "best"], "minmax"),
        (["--float", "--labels", "labels.txt", "--output-tensor", "pool"], "10 labels for 16"),
        (["--float", "-o", "out.onnx"], "must end in .tidl"),
        (["--float", "-o", "absent/out.tidl"], "no folder absent"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, flags, cause):
    before = set(tmp_path.iterdir())
    assert cause in refusal("import", "m.onnx", "-o", "out.tidl", *flags)
    assert set(tmp_path.iterdir()) == before
