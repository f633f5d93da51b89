"""`tidl run`: what it makes of a model's outputs, and the pictures of them."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

import tidl
from tests import sample_files, tflite_models, ti_networks
from tests.cli.invocation import invoke, records, refusal
from tests.sample_files import photo, write_onnx, write_photo
from tidl.vision.images import read_image

GREEN = (0, 255, 0)


def write_ti_labels(path, names):
    path.write_text(json.dumps({"objects": [{"label": x, "color_bgr": GREEN} for x in names]}))
    return path


def giving(path, shape=(1, 3, 20, 40), **outputs):
    """A model whose outputs are these arrays, whatever the image."""
    nodes = [
        helper.make_node("ReduceMean", ["image"], ["mean"], keepdims=0),
        helper.make_node("Sub", ["mean", "mean"], ["zero"]),
        *(helper.make_node("Add", ["zero", f"{name}.value"], [name]) for name in outputs),
    ]
    constants = {f"{name}.value": np.float32(value) for name, value in outputs.items()}
    shapes = {name: np.shape(value) for name, value in outputs.items()}
    return write_onnx(path, nodes, {"image": shape}, shapes, constants)


def test_ti_detections_are_in_the_photos_pixels(tmp_path):
    pair, image = ti_networks.detector(tmp_path), photo(width=48, height=32)
    with tidl.Session(pair.load()) as session:
        (rows,) = session.run(np.ascontiguousarray(image.transpose(2, 0, 1)))
    path = write_photo(tmp_path / "a.png", image.repeat(10, axis=0).repeat(20, axis=1))
    rows = rows[rows[:, 0] >= 0]
    (found,) = records(pair.config, path)
    assert [box["class"] for box in found["boxes"]] == rows[:, 1].tolist() != []
    np.testing.assert_allclose(
        [box["box"] for box in found["boxes"]], rows[:, 3:].clip(0, 1) * (2 * [960, 320]), atol=1e-3
    )
    assert "nothing found" in invoke("run", pair.config, path, "--threshold", 1).out


def test_a_detectors_labels_are_lined_up_with_its_classes_or_named(tmp_path):
    model = giving(tmp_path / "m.onnx", scores=[2 * [[0.1, 0.9]]], boxes=[2 * [[0, 0, 1, 1]]])
    labels, path = tmp_path / "labels.txt", write_photo(tmp_path / "a.png", photo())
    words = [model, path, "--scale", 1, "--boxes", "xyxy", "--labels", labels]
    labels.write_text("???\ncat\ndog")
    assert records(*words)[0]["boxes"][0]["label"] == "dog"
    labels.write_text("My labels\ncat\ndog")
    assert "3 labels for 2 classes" in invoke("run", *words).err


def test_tflite_detections_match_litert(tmp_path):
    model, image = tflite_models.detector(np.uint8), photo(width=12, height=12)
    reference = tflite_models.Reference(model.content())
    boxes, classes, scores, count = reference.run([np.ascontiguousarray(image[None, ..., ::-1])])
    path = write_photo(tmp_path / "a.png", image.repeat(2, axis=0).repeat(5, axis=1))
    (found,) = records(model.write(tmp_path / "m.tflite"), path)
    assert len(found["boxes"]) == count[0] > 0
    for at, box in enumerate(found["boxes"]):
        top, left, bottom, right = boxes[0, at].clip(0, 1)
        assert (box["class"], box["score"]) == (classes[0, at], pytest.approx(scores[0, at], 1e-5))
        assert box["box"] == pytest.approx([60 * left, 24 * top, 60 * right, 24 * bottom], abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "box"),
    [
        (["xyxy"], [0.375, 0.25, 0.625, 0.75]),
        (["yxyx"], [0.25, 0.375, 0.75, 0.625]),
        (["cxcywh", "--box-pixels"], [20, 10, 10, 10]),
    ],
)
def test_plain_boxes_are_suppressed_and_drawn_where_they_belong(tmp_path, flags, box):
    scores = [[[0.3, 0.7], [0.1, 0.9], [0.99, 0.01]]]
    model = giving(tmp_path / "m.onnx", scores=scores, boxes=[3 * [box]])
    path = write_photo(tmp_path / "a.png", np.zeros((400, 400, 3), np.uint8))
    labels = write_ti_labels(tmp_path / "labels.json", ["background", "face"])
    words = [model, path, "--scale", 1, "--fit", "letterbox", "--labels", labels]
    assert "outputs" in records(*words)[0]
    (found,) = records(*words, "--background", 0, "--pictures", tmp_path, "--boxes", *flags)
    assert found["boxes"] == [
        {"class": 1, "label": "face", "score": 0.9, "box": [100, 100, 300, 300]}
    ]
    drawn = read_image(tmp_path / "a.annotated.png")
    assert all(tuple(drawn[at]) == GREEN for at in [(200, 100), (200, 300), (300, 200)])
    assert not drawn[105:295, 105:295].any()


@pytest.mark.parametrize("channels_first", [True, False])
@pytest.mark.parametrize(
    ("fit", "share", "painted"),
    [
        ("resize", 0.125, np.s_[:200, 300:]),
        ("crop", 0.125, np.s_[100:200, 300:]),
        ("letterbox", 0, np.s_[:0]),
    ],
)
def test_a_mask_lies_over_what_the_network_saw(tmp_path, channels_first, fit, share, painted):
    logits = np.zeros((1, 2, 4, 8))
    logits[0, 1, :2, 6:] = 1
    shape, logits = (
        ((1, 3, 20, 40), logits) if channels_first else ((1, 20, 40, 3), np.moveaxis(logits, 1, 3))
    )
    model = giving(tmp_path / "m.onnx", shape, logits=logits)
    path = write_photo(tmp_path / "a.png", np.zeros((400, 400, 3), np.uint8))
    words = [model, path, "--scale", 1, "--fit", fit]
    assert "outputs" in records(*words)[0]
    labels = write_ti_labels(tmp_path / "labels.json", ["background", "road"])
    (found,) = records(*words, "--labels", labels, "--pictures", tmp_path)
    assert found["segments"][0] == {"class": 0, "label": "background", "share": 1 - share}
    expected = np.zeros((400, 400, 3))
    expected[painted] = (0, 127.5, 0)
    drawn = read_image(tmp_path / "a.annotated.png")
    np.testing.assert_allclose(drawn[:, 150:], expected[:, 150:], atol=0.5)
    assert drawn[:20, :150].any() == bool(share), "the legend"


def test_an_argmax_per_pixel_is_a_mask(tmp_path):
    pair = ti_networks.segmenter(tmp_path)
    with tidl.Session(pair.load()) as session:
        (mask,) = session.run(pair.frame)
    (found,) = records(pair.config, tmp_path / "segmenter.y")
    shares = {segment["class"]: segment["share"] for segment in found["segments"]}
    assert shares == pytest.approx({at: (mask == at).mean() for at in np.unique(mask)})


def test_logits_are_not_shown_as_percentages(tmp_path):
    model = giving(tmp_path / "m.onnx", logits=[[-1, 2.5, 2.5]])
    path = write_photo(tmp_path / "a.png", np.full((400, 400, 3), 255, np.uint8))
    lines = invoke("run", model, path, "--scale", 1, "--pictures", tmp_path).out.splitlines()
    assert [line.split() for line in lines[1:]] == [["2.5", "1"], ["2.5", "2"], ["-1", "0"]]
    drawn = read_image(tmp_path / "a.annotated.png")
    assert drawn[:54, 0].max() < 255 == drawn[54:].min()


def test_a_vector_from_a_vector_is_summarised(tmp_path):
    model = giving(tmp_path / "m.onnx", (1, 5), features=[np.arange(9)])
    np.save(tmp_path / "a.npy", np.zeros(5, np.float32))
    words = ["run", model, tmp_path / "a.npy"]
    assert "features: float32 [1, 9]  minimum 0, mean 4, maximum 8" in invoke(*words).out
    assert records(*words[1:], "--task", "classify")[0]["classes"][0]["class"] == 8
    assert "a mask needs" in refusal(*words, "--task", "segment")
    assert invoke(*words, "--task", "detect").status == 2
    assert "not both" in refusal(*words, "--task", "summary", "--boxes", "xyxy")
    assert "--boxes needs" in refusal(*words, "--boxes", "xyxy")


def test_labels_must_be_as_many_as_the_classes(tmp_path):
    config = ti_networks.classifier(tmp_path).config
    (tmp_path / "labels.txt").write_text("\n".join(["My labels", *sample_files.LABELS]))
    words = ["run", config, tmp_path / "classifier.y", "--labels", tmp_path / "labels.txt"]
    assert "11 labels for 10 classes" in refusal(*words)


def test_ti_networks_on_real_frames(data):
    vectors, labels = data / "ti/test/testvecs", data / "ti/labels"

    def run(name, source, *flags):
        return records(vectors / f"config/infer/tidl_config_{name}.txt", vectors / source, *flags)

    cat = "input/objects/cat-pet-animal-domestic-104827.jpeg"
    (found,) = run("j11_v2", cat, "--labels", labels / "imagenet_objects.json", "--top", 1)
    assert found["classes"] == [{"class": 281, "label": "tabby", "score": pytest.approx(134 / 255)}]

    (found,) = run("jdetnet", "input/preproc_0_768x320.y")
    assert found["boxes"][0]["box"] == pytest.approx([231, 187, 252, 203], abs=0.5)

    (found,) = run("jseg21_tiscapes", "input/roads/pexels-photo-972355.jpeg")
    shares = {segment["class"]: segment["share"] for segment in found["segments"]}
    assert shares == pytest.approx({0: 0.74, 1: 0.08, 2: 0.05, 3: 0, 4: 0.13}, abs=0.01)

    digits = run("mnist_lenet", "input/digits10_images_28x28.y", "--frame-bytes", 784)
    assert [found["classes"][0]["class"] for found in digits] == list(range(10))


def test_tflite_models_on_real_photos(data):
    models, photos = data / "models", data / "photos"
    labels = ["--labels", data / "labels/imagenet_1001.txt"]
    (found,) = records(models / "mobilenet_v2_224_int8.tflite", photos / "coffee.png", *labels)
    assert found["classes"][0]["label"] == "espresso"
    (found,) = records(models / "deeplabv3_mnv2_dm05_uint8.tflite", photos / "jockey.jpg")
    background, horse, person = 0, 13, 15
    assert [segment["class"] for segment in found["segments"][:3]] == [background, horse, person]


def suppressing(path, outputs):
    """A detector that keeps two of three boxes, given in pixels, with these of its tensors out."""
    node = helper.make_node
    nodes = [
        node("ReduceMean", ["image"], ["mean"], keepdims=0),
        node("Sub", ["mean", "mean"], ["zero"]),
        node("Add", ["zero", "anchors"], ["all_boxes"]),
        node("Add", ["zero", "table"], ["all_scores"]),
        node("NonMaxSuppression", ["all_boxes", "all_scores", "limit", "half", "half"], ["rows"]),
        node("Gather", ["rows", "image_and_box"], ["places"], axis=1),
        node("GatherND", ["all_boxes", "places"], ["boxes"]),
        node("GatherND", ["all_scores", "rows"], ["scores"]),
        node("Gather", ["rows", "one"], ["ids"], axis=1),
        node("Cast", ["ids"], ["labels"], to=TensorProto.FLOAT),
        node("Unsqueeze", ["scores", "one"], ["column"]),
        node("Concat", ["boxes", "column", "labels"], ["joined"], axis=1),
        node("Concat", ["labels", "column", "boxes"], ["class_first"], axis=1),
    ]
    constants = {
        "anchors": np.float32([[[4, 2, 12.5, 10], [4, 2, 12, 11], [30, 15, 20, 5]]]),
        "table": np.float32([[[0.1, 0.2, 0.75], [0.875, 0.625, 0.1]]]),
        "limit": np.int64([3]),
        "half": np.float32([0.5]),
        "one": np.int64([1]),
        "image_and_box": np.int64([0, 2]),
    }
    write_onnx(path, nodes, {"image": (1, 3, 20, 40)}, {"joined": None}, constants)
    picture = write_photo(path.with_name("a.png"), np.zeros((40, 80, 3), np.uint8))
    return [path, picture, "--scale", 1, *(f"--output-tensor={name}" for name in outputs)]


@pytest.mark.parametrize(
    "outputs",
    [
        ["rows"],
        ["all_scores", "all_boxes", "rows"],
        ["boxes", "ids", "scores"],
        ["scores", "labels", "boxes", "mean"],
        ["joined"],
    ],
)
def test_a_detector_that_suppresses_its_own_boxes(tmp_path, outputs):
    words = suppressing(tmp_path / "m.onnx", outputs)
    assert "--boxes xyxy" in invoke("run", *words).err
    assert "add --box-pixels" in invoke("run", *words, "--boxes", "xyxy").err
    words += ["--boxes", "xyxy", "--box-pixels"]
    expected = [
        {"class": 1, "label": None, "score": 0.875, "box": [8, 4, 25, 20]},
        {"class": 0, "label": None, "score": 0.75, "box": [40, 10, 60, 30]},
    ]
    assert records(*words, "--save-outputs", tmp_path)[0]["boxes"] == expected
    with np.load(tmp_path / "a.outputs.npz") as saved:
        assert list(saved) == outputs
    assert records(*words, "--background", 0)[0]["boxes"] == expected[:1]


@pytest.mark.parametrize("outputs", [["class_first"], ["boxes", "scores", "column"]])
def test_other_layouts_of_boxes_are_refused(tmp_path, outputs):
    words = suppressing(tmp_path / "m.onnx", outputs)
    assert "--output-tensor" in refusal("run", *words, "--boxes", "xyxy", "--box-pixels")
