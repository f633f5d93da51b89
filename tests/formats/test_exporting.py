"""`tidl.export`: metadata, refusals and warnings."""

import json
import warnings
from dataclasses import replace

import numpy as np
import onnx
import pytest

import tidl
from tests import sample_files, ti_networks
from tests.formats.writing.exported import SUFFIXES, written
from tests.quantization.graphs import Graph, boxes_and_scores, four_convolutions, noise, unchecked
from tidl.graph import ops

either_format = pytest.mark.parametrize("suffix", SUFFIXES)


def portable(reference):
    return unchecked(reference, noise(reference, 4), portable=True)


@either_format
def test_labels_and_recipes_come_back(suffix, tmp_path):
    described = {
        "labels": ("café", 'a "b"\n', "0", *"defghij"),
        "preprocessing": tidl.Preprocessing.imagenet(),
        "postprocessing": tidl.Postprocessing(head="yolov8", keypoints=(17, 3), threshold=0.4),
    }
    back = tidl.load(written(replace(portable(four_convolutions()), **described), tmp_path, suffix))
    assert {name: getattr(back, name) for name in described} == described


@either_format
def test_a_predictor_needs_only_the_file(suffix, tmp_path):
    network = replace(
        tidl.load(sample_files.write_classifier(tmp_path / "float.onnx")),
        labels=sample_files.LABELS,
        preprocessing=tidl.Preprocessing(mean=(100, 120, 140), scale=1 / 128),
    )
    photos = [sample_files.photo(seed) for seed in range(4)]
    network = unchecked(network, [tidl.preprocess(x, network) for x in photos], portable=True)
    with tidl.Predictor(network) as own, tidl.Predictor(written(network, tmp_path, suffix)) as back:
        for photo in photos:
            assert back(photo).labels[0] == own(photo).labels[0]
            np.testing.assert_allclose(back(photo).scores, own(photo).scores, atol=0.03)


@pytest.mark.parametrize(
    "entry",
    [
        "[",
        "[]",
        *map(json.dumps, [{"labels": 3}, {"preprocessing": {"size": 1}}, {"postprocessing": 1}]),
    ],
)
def test_a_damaged_entry_is_named_and_the_graph_still_loads(entry, tmp_path):
    model = onnx.load(written(four_convolutions(), tmp_path, "onnx"))
    onnx.helper.set_model_props(model, {"tidl": entry})
    with pytest.warns(tidl.TidlWarning, match="metadata is not used"):
        assert tidl.load(model.SerializeToString()).labels == ()


@either_format
def test_every_refused_layer_is_named_and_the_old_file_stays(suffix, tmp_path):
    graph = Graph()
    features = graph.conv(graph.image())
    ends = [graph.add(name, ops.UserDefined("Mine"), [features]) for name in ("left", "right")]
    (path := tmp_path / f"model.{suffix}").write_bytes(b"old")
    with pytest.raises(tidl.TidlError, match=rf"'left1', 'right1'.*outputs=\['{features}'\]"):
        tidl.export(graph.build(*ends), path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@either_format
def test_the_cut_that_a_refusal_gives_can_be_exported(suffix, tmp_path):
    tidl.save(ti_networks.detector(tmp_path).load(), saved := tmp_path / "detector.tidl")
    with pytest.raises(tidl.TidlError, match="detection_output") as refusal:
        written(tidl.load(saved), tmp_path, suffix)
    cut = json.loads(str(refusal.value).partition("outputs=")[2].replace("'", '"'))
    back = tidl.load(written(tidl.load(saved, outputs=cut), tmp_path, suffix))
    assert list(back.output_names) == cut


def test_a_default_network_is_told_to_be_portable(tmp_path):
    reference = four_convolutions()
    network = unchecked(reference, noise(reference, 4))
    with pytest.raises(tidl.TidlError, match=r"dense 'dense1'.*portable=True"):
        tidl.export(network, tmp_path / "model.tflite")
    with pytest.warns(tidl.TidlWarning, match=r"portable=True.*'dense1'"):
        tidl.export(network, tmp_path / "model.onnx")


def test_float_layers_in_a_quantized_tflite_file_are_named(tmp_path):
    network = portable(boxes_and_scores())
    with pytest.warns(tidl.TidlWarning, match=f"NPU.*{network.calibration.float_layers[-1]}"):
        tidl.export(network, tmp_path / "model.tflite")
    with warnings.catch_warnings(action="error"):
        tidl.export(boxes_and_scores(), tmp_path / "float.tflite")


def test_wide_weights_are_named(tmp_path):
    network = ti_networks.every_layer(tmp_path, weight_bits=12).load()
    with pytest.warns(tidl.TidlWarning, match="pass int8.*'convolution_3'"):
        tidl.export(network, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("m.tidl", "tidl.save"), ("m", r"\.onnx or \.tflite"), ("absent/m.onnx", "No such file")],
)
def test_bad_paths(name, cause, tmp_path):
    with pytest.raises(tidl.TidlError, match=cause):
        tidl.export(four_convolutions(), tmp_path / name)


@either_format
def test_the_suffix_may_have_any_case_and_the_bytes_never_vary(suffix, tmp_path):
    network = portable(four_convolutions())
    tidl.export(network, loud := str(tmp_path / f"MODEL.{suffix.upper()}"))
    assert written(network, tmp_path, suffix).read_bytes() == (tmp_path / loud).read_bytes()


def test_a_path_is_no_network(tmp_path):
    with pytest.raises(TypeError, match=r"tidl\.load"):
        tidl.export("model.tidl", tmp_path / "model.onnx")


@pytest.mark.slow
def test_yolov8n_keeps_its_boxes(data, tmp_path):
    network = replace(
        tidl.load(data / "models" / "yolov8n_float.onnx"),
        preprocessing=tidl.Preprocessing("letterbox", scale=1 / 255),
        postprocessing=tidl.Postprocessing(head="yolov8"),
    )
    photos = sorted((data / "imagenet" / "calibration").glob("*.jpg"))[:8]
    quantized = unchecked(network, (tidl.preprocess(x, network) for x in photos), portable=True)
    photo = data / "photos" / "dog_human.jpg"
    with tidl.Predictor(network) as model:
        exact = model(photo)
    sure = exact.scores >= 0.5
    assert sure.sum() >= 2
    for suffix in SUFFIXES:
        with tidl.Predictor(written(quantized, tmp_path, suffix)) as model:
            found = model(photo)
        for box, number in zip(exact.boxes[sure], exact.classes[sure], strict=True):
            misses = np.abs(found.boxes[found.classes == number] - box).max(1)
            assert misses.min() < 0.05 * (box[2:] - box[:2]).max()
