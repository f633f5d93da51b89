"""`tidl.Predictor`: each head on planted objects, and real models on real photos."""

import json
from dataclasses import replace

import numpy as np
import pytest

import tidl
from tests.cli.invocation import invoke, records
from tests.cli.test_decoding import giving
from tests.sample_files import write_photo
from tidl import Postprocessing, Predictor, Preprocessing, TidlError, TidlWarning

# The input is 64 wide and 32 high. A letterbox puts this photo's 400 x 400 in columns 16 to 48.
SHAPE, CELLS = (1, 3, 32, 64), 32 + 8 + 2
PHOTO = np.zeros((400, 400, 3), np.uint8)
CENTRED, CORNERS, IN_PHOTO = [28, 12, 8, 16], [24, 4, 32, 20], [100, 50, 200, 250]
FRACTIONS = np.array([64, 32, 64, 32])


def predictor(tmp_path, outputs, shape=SHAPE, **settings):
    model = giving(tmp_path / "m.onnx", shape, **outputs)
    return Predictor(model, scale=1, fit="letterbox", threads=1, **settings)


def predict(tmp_path, outputs, shape=SHAPE, **settings):
    with predictor(tmp_path, outputs, shape, **settings) as model:
        return model(PHOTO)


def table(count, *rows):
    """These rows from the tenth on, among empty ones."""
    values = np.zeros((1, count, len(rows[0])))
    values[0, 10 : 10 + len(rows)] = rows
    return values


def columns(*rows):
    return table(CELLS, *rows).transpose(0, 2, 1)


def logit(share):
    return np.log(share / (1 - share))


# Anchor 10 is column 2 and row 1 at stride 8.
YOLOX_BOX = [28 / 8 - 2, 12 / 8 - 1, np.log(8 / 8), np.log(16 / 8)]
QUERIES = [[CENTRED / FRACTIONS, [0.5] * 4]]


@pytest.mark.parametrize(
    ("settings", "outputs"),
    [
        ({"head": "yolov8"}, {"y": columns([*CENTRED, 0.3, 0.75], [28, 12, 8, 15, 0, 0.7])}),
        ({"head": "YOLO11"}, {"y": columns([*CENTRED / FRACTIONS, 0, 0.75])}),
        ({"head": "yolov8"}, {"y": table(CELLS, [*CENTRED, 0, 0.75])}),
        ({"head": "yolo26"}, {"y": table(300, [*CORNERS, 0.75, 1])}),
        ({"head": "yolo26"}, {"y": table(300, [*CORNERS / FRACTIONS, 0.75, 1])}),
        ({"head": "yolov5"}, {"y": table(3 * CELLS, [*CENTRED, 0.9375, 0.1, 0.8])}),
        ({"head": "yolox"}, {"y": table(CELLS, [*YOLOX_BOX, 0.9375, 0.1, 0.8])}),
        ({"head": "yolox"}, {"y": table(CELLS, [*CENTRED, 0.9375, 0.1, 0.8])}),
        ({"head": "detr"}, {"logits": np.log([[[1, 6, 1], [1, 1, 8]]]), "boxes": QUERIES}),
        ({"head": "rtdetr"}, {"boxes": QUERIES, "logits": [[[-9, logit(0.75)], [-9, -9]]]}),
        ({"head": "rtdetr"}, {"y": table(300, [*CENTRED / FRACTIONS, 0.1, 0.75])}),
        ({"head": "rtdetr"}, {"y": table(300, [*CENTRED / FRACTIONS, 0.75, 1])}),
        ({"boxes": "cxcywh", "box_pixels": True}, {"y": columns([*CENTRED, 0.3, 0.75])}),
    ],
    ids=lambda value: str(next(iter(value.values())))[:7],
)
def test_each_head_gives_the_box_in_the_photos_pixels(tmp_path, settings, outputs):
    result = predict(tmp_path, outputs, labels=["cat", "dog"], **settings)
    np.testing.assert_allclose(result.boxes, [IN_PHOTO], atol=1e-3)
    assert (result.classes.tolist(), result.labels) == ([1], ("dog",))
    assert result.scores == pytest.approx([0.75])
    assert result.mask is result.masks is result.keypoints is None
    assert result.to_photo(CORNERS).tolist() == IN_PHOTO
    assert result.outputs.names == tuple(outputs)


def test_overlaps_are_suppressed_within_a_class(tmp_path):
    # The second shares 12 of the first's 16 rows.
    rows = [*CENTRED, 0.9, 0], [28, 12, 8, 12, 0.8, 0], [*CENTRED, 0, 0.7], [*CENTRED, 0, 0.2]
    for settings, scores in [
        ({"overlap": 0.74}, [0.9, 0.7]),
        ({"overlap": 0.76}, [0.9, 0.8, 0.7]),
        ({"overlap": 1, "threshold": 0.1}, [0.9, 0.8, 0.7, 0.2]),
        ({"max_boxes": 1}, [0.9]),
        ({"threshold": 0.95}, []),
    ]:
        result = predict(tmp_path, {"y": columns(*rows)}, head="yolov8", **settings)
        assert result.scores == pytest.approx(scores)
        assert result.boxes.shape == (len(scores), 4)
        assert result.draw().any() == bool(scores)


@pytest.mark.parametrize("channels_last", [False, True])
def test_instance_masks(tmp_path, channels_last):
    # Positive above the input's row 12, which is the photo's row 150.
    prototypes = np.ones((1, 2, 8, 16))
    prototypes[0, 1] = np.arange(2, 32, 4)[:, None]
    outputs = {
        "y": columns([*CENTRED, 0.75, 12, -1]),
        "prototypes": np.moveaxis(prototypes, 1, 3) if channels_last else prototypes,
    }
    result = predict(tmp_path, outputs, (1, 32, 64, 3) if channels_last else SHAPE, head="yolov8")
    expected = np.zeros((1, 400, 400), bool)
    # OpenCV 4 interpolates in steps of 1/32 of a prototype's cell, which is 50 pixels here.
    last = 148 + int(result.masks[0, 149].any())
    expected[0, 50 : last + 1, 100:200] = True
    np.testing.assert_array_equal(result.masks, expected, strict=True)
    (outline,) = result.to_dict()["boxes"][0]["outlines"]
    assert sorted(outline) == [[100, 50], [100, last], [199, 50], [199, last]]
    picture = result.draw()
    assert picture[100, 150].any() and not picture[200, 150].any() and not result.photo.any()


MOVENET = np.linspace([4 / 32, 24 / 64, 0.5], [20 / 32, 32 / 64, 1], 17)
POINTS = np.linspace([24, 4, 0.5], [32, 20, 1], 17).ravel()


@pytest.mark.parametrize(
    ("settings", "output"),
    [
        ({"head": "yolov8", "keypoints": 17}, columns([*CENTRED, 0.75, *POINTS])),
        ({"head": "yolo26", "keypoints": (17, 3)}, table(300, [*CORNERS, 0.75, 0, *POINTS])),
        ({"head": "movenet"}, MOVENET[None, None]),
        ({"head": "movenet"}, table(12, [*MOVENET.ravel(), 1 / 8, 3 / 8, 5 / 8, 1 / 2, 0.75])),
    ],
    ids=["yolov8", "yolo26", "movenet", "multipose"],
)
def test_poses(tmp_path, settings, output):
    result = predict(tmp_path, {"y": output}, **settings)
    expected = [np.linspace([100, 50, 0.5], [200, 250, 1], 17)]
    np.testing.assert_allclose(result.keypoints, expected, atol=1e-3)
    np.testing.assert_allclose(result.boxes, [IN_PHOTO], atol=1e-3)
    assert result.scores == pytest.approx([0.75])
    (entry,) = json.loads(result.to_json())["boxes"]
    np.testing.assert_allclose([entry["keypoints"]], expected, atol=1e-3)
    assert result.draw()[150, 150].tolist() == [255, 255, 255]


@pytest.mark.parametrize(("rest", "value", "number"), [(0.4, 0.6, 1), (-0.1, 0.1, 1), (0, 7, 7)])
def test_a_mask_has_the_photos_size_and_marks_what_was_cropped(tmp_path, rest, value, number):
    scores = np.full((1, 4, 8), rest)
    scores[..., :2, 6:] = value
    model = giving(tmp_path / "m.onnx", SHAPE, y=scores)
    with Predictor(model, scale=1, fit="crop", task="segment") as segmenter:
        mask = segmenter(PHOTO).mask
    expected = np.full((400, 400), -1)
    expected[100:300], expected[100:200, 300:] = 0, number
    np.testing.assert_array_equal(mask, expected)


def test_the_users_function(tmp_path):
    def read(outputs):
        return {"boxes": outputs["y"][0, :, 1:], "scores": outputs["y"][0, :, 0]}

    outputs = {"y": [[[0.5, *CORNERS], [0.75, *CORNERS], [0.1, 0, 0, 9, 9]]]}
    result = predict(tmp_path, outputs, postprocessing=read)
    assert (result.boxes.tolist(), result.scores.tolist()) == ([IN_PHOTO], [0.75])
    with pytest.raises(TidlError, match="must return a dict"):
        predict(tmp_path, outputs, postprocessing=lambda outputs: outputs)
    with pytest.raises(TidlError, match=r"'boxes': \(1, 3, 5\)"):
        predict(tmp_path, outputs, postprocessing=lambda x: {"boxes": x[0], "scores": [1, 1, 1]})


@pytest.mark.parametrize(
    ("outputs", "hint"),
    [
        ({"y": columns([*CENTRED, 1])}, "head='yolov8'"),
        ({"y": table(3 * CELLS, [*CENTRED, 1, 1])}, "head='yolov5'"),
        ({"y": table(CELLS, [*CENTRED, 1, 1])}, "head='yolox' or head='yolov8'"),
        ({"logits": np.ones((1, 2, 3)), "boxes": QUERIES}, "head='detr'.*boxes='xyxy'"),
        ({"y": MOVENET[None, None]}, "head='movenet'"),
        ({"y": np.ones((1, 2, 4, 8))}, "task='segment'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_silent_file_is_not_guessed_at(tmp_path, outputs, hint):
    with pytest.warns(TidlWarning, match=hint):
        result = predict(tmp_path, outputs)
    assert (result.kind, result.boxes) == ("outputs", None)
    with pytest.raises(TidlError, match="nothing to draw"):
        result.draw()


@pytest.mark.parametrize(
    ("settings", "output", "cause"),
    [
        ({"head": "yolov8"}, table(3 * CELLS, [*CENTRED, 1, 1]), "try head='yolov5'"),
        ({"head": "yolov5"}, columns([*CENTRED, 1, 1]), "try head='yolov8'"),
        ({"head": "yolov8"}, table(CELLS, [1, 1, -1, 1, 1, 1]), "head='yolox'"),
        ({"head": "yolov8"}, columns([*CENTRED, 0.75, *POINTS]), "keypoints=17"),
        ({"head": "yolov8", "keypoints": 17}, columns([*CENTRED, 1]), "does not fit"),
        ({"head": "detr"}, columns([*CENTRED, 1]), "does not fit"),
        ({"head": "movenet"}, columns([*CENTRED, 1]), "does not fit"),
        ({"head": "yolo"}, [1], "use one of yolov5"),
        ({"head": "yolov8", "boxes": "xyxy"}, [1], "not both"),
        ({"threshold": 25}, [1], "threshold is 25"),
        ({"keypoints": 17}, [1], "a YOLO's head"),
        ({"top": 0}, [1], "top is 0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_settings_that_do_not_fit_are_refused(tmp_path, settings, output, cause):
    with pytest.raises(TidlError, match=cause):
        predict(tmp_path, {"y": output}, **settings)


def test_errors_name_keywords_in_python(tmp_path):
    path = giving(tmp_path / "m.onnx", y=[[1, 2]])
    with Predictor(path) as model, pytest.raises(TidlError, match="imagenet=True, scale=1/255"):
        model(PHOTO)
    with pytest.raises(TypeError, match=r"no setting 'conf'.*threshold"):
        Predictor(path, conf=0.5)


def test_a_saved_file_needs_no_settings_in_python_or_the_command(tmp_path):
    outputs = {"y": columns([*CENTRED, 0.75, *POINTS], [40, 9, 2, 2, 0.4, *POINTS])}
    settings = {"head": "yolov8", "keypoints": 17, "threshold": 0.5, "interpolation": "linear"}
    path, saved = write_photo(tmp_path / "a.png", PHOTO), tmp_path / "m.tidl"
    with predictor(tmp_path, outputs, labels={0: "person"}, **settings) as model:
        tidl.save(model.network, saved)
        expected = model(path).to_dict()
    network = tidl.load(saved)
    assert network.postprocessing == Postprocessing(head="yolov8", keypoints=17, threshold=0.5)
    assert network.preprocessing == Preprocessing("letterbox", interpolation="linear")
    assert records(saved, path) == [expected] and [x["label"] for x in expected["boxes"]] == [
        "person"
    ]
    assert len(records(saved, path, "--threshold", 0.25)[0]["boxes"]) == 2
    flags = [f"--{name}={value}" for name, value in settings.items()]
    flags += ["--scale=1", "--fit=letterbox", "--float"]
    invoke("import", tmp_path / "m.onnx", "-o", saved, *flags)
    assert tidl.load(saved).postprocessing == network.postprocessing
    with Predictor(replace(network, postprocessing=None), task="summary") as model:
        assert model(path).outputs["y"].shape == (1, 56, CELLS)


def test_real_detectors_agree_on_a_photo(data):
    photo, found = data / "photos/dog_human.jpg", []
    yolox = {"head": "yolox", "fit": "letterbox", "scale": 1, "channel_order": "BGR"}
    for name, settings in [("yolo11n_int8.tflite", {}), ("yolox_nano_float.onnx", yolox)]:
        with Predictor(data / "models" / name, **settings) as model:
            found.append(model(photo))
    assert found[0].labels == ("person", "dog")
    assert found[1].classes[0] == 0
    np.testing.assert_allclose(found[0].boxes[0], found[1].boxes[0], atol=30)


def test_movenet_finds_the_astronauts_face(data):
    with Predictor(data / "models/movenet_lightning_int8.tflite", head="movenet", scale=1) as model:
        nose, left_eye, right_eye = model(data / "photos/astronaut.png").keypoints[0, :3, :2]
    # Her face spans columns 175 to 275 and rows 65 to 175.
    assert 175 < right_eye[0] < nose[0] < left_eye[0] < 275 and 65 < left_eye[1] < nose[1] < 175


@pytest.mark.filterwarnings("error")
def test_infinite_outputs_give_no_box_and_no_warning_of_numpys(tmp_path):
    rows = columns([np.inf, 12, np.inf, 16, 0.9], [*CENTRED, 0.8])
    assert predict(tmp_path, {"output": rows}, head="yolov8").boxes.tolist() == [IN_PHOTO]


def test_another_layout_drops_the_settings_of_the_models_own(tmp_path):
    outputs = {"y": columns([*CENTRED, 0.75, 0])}
    with predictor(tmp_path, outputs, boxes="cxcywh", box_pixels=True, background=0) as model:
        network = model.network
    for settings, count in [({"boxes": "cxcywh"}, 0), ({"head": "yolov8"}, 1)]:
        with Predictor(network, **settings) as model:
            assert len(model(PHOTO)) == count
    with Predictor(network, task="summary") as model:
        assert model.kind == "outputs"


def test_logits_are_not_taken_for_scores_in_silence(tmp_path):
    outputs = {"logits": [[[-9, 4], [-9, -9]]], "boxes": QUERIES}
    with pytest.warns(TidlWarning, match="above 1.*head='detr'"):
        predict(tmp_path, outputs, boxes="cxcywh")
