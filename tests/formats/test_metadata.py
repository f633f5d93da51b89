"""Labels and recipes from Ultralytics' metadata and from TFLite's."""

import io
import json
import zipfile

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import tidl
from tests import tflite_models
from tests.cli.test_decoding import giving
from tidl import Postprocessing, Preprocessing, TidlWarning

ENTRIES = {"stride": 32, "task": "detect", "names": {0: "café", 1: "it's"}, "imgsz": [32, 64]}
LETTERBOX = Preprocessing("letterbox", scale=1 / 255, interpolation="linear")
YOLOV8 = Postprocessing(head="yolov8", overlap=0.7)


def write_yolo(path, shape=(1, 3, 32, 64), output=(1, 6, 42), **changes):
    values = np.zeros(output)
    values[0, :6, 0] = 28, 12, 8, 16, 0.5, 0.75
    model = onnx.load(giving(path, shape, output0=values))
    entries = {key: str(x) for key, x in (ENTRIES | changes).items() if x is not None}
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, path)
    return path


def tflite_metadata(mean, deviation):
    """By metadata_schema.fbs: the input's normalization, and labels.txt for the output's axis."""
    builder = flatbuffers.Builder()

    def table(offsets, byte=None):
        builder.StartObject(8)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        if byte:
            builder.PrependInt8Slot(*byte, 0)
        return builder.EndObject()

    def list_of(item):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    options = table(
        dict(enumerate(builder.CreateNumpyVector(np.float32(x)) for x in (mean, deviation)))
    )
    image = table({4: list_of(table({1: options}, (0, 1)))})
    scores = table({6: list_of(table({0: builder.CreateString("labels.txt")}, (2, 2)))})
    builder.Finish(table({3: list_of(table({2: list_of(image), 3: list_of(scores)}))}), b"M001")
    return bytes(builder.Output())


def packed(files, method=zipfile.ZIP_DEFLATED, metadata=None):
    root = tflite_models.unpack(tflite_models.classifier(size=32, classes=2).content())
    if metadata is not None:
        root.metadata = [schema.MetadataT("TFLITE_METADATA", len(root.buffers))]
        root.buffers.append(schema.BufferT(list(metadata)))
    file = io.BytesIO(tflite_models.pack(root))
    with zipfile.ZipFile(file, "a", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return file.getvalue()


@pytest.mark.parametrize(
    ("changes", "before", "after"),
    [
        ({}, LETTERBOX, YOLOV8),
        ({"task": "segment", "end2end": True}, LETTERBOX, {"head": "yolo26"}),
        ({"task": "pose", "kpt_shape": [5, 2]}, LETTERBOX, {"head": "yolov8", "keypoints": (5, 2)}),
        ({"task": "classify"}, Preprocessing("crop", scale=1 / 255), None),
        ({"task": "obb"}, LETTERBOX, Postprocessing(task="summary")),
        ({"task": None, "output": (1, 126, 7)}, LETTERBOX, Postprocessing(head="yolov5")),
        ({"task": None}, None, None),
        ({"shape": (2, 3, 32, 64)}, None, None),
        (
            {"head": "RTDETRDecoder"},
            Preprocessing(scale=1 / 255, interpolation="linear"),
            Postprocessing(head="rtdetr"),
        ),
    ],
)
def test_ultralytics_entries_in_onnx(tmp_path, changes, before, after):
    network = tidl.load(write_yolo(tmp_path / "m.onnx", **changes))
    after = Postprocessing(overlap=0.7, **after) if isinstance(after, dict) else after
    assert network.labels == ("café", "it's")
    assert (network.preprocessing, network.postprocessing) == (before, after)


def test_open_axes_take_the_exported_size_unless_one_is_given(tmp_path):
    path = write_yolo(tmp_path / "m.onnx", ("batch", 3, "height", "width"))
    with tidl.Predictor(path) as model:
        assert model.network.inputs[0].shape == (1, 3, 32, 64)
        assert model(np.zeros((64, 128), np.uint8)).boxes.tolist() == [[48, 8, 64, 40]]
    assert tidl.load(path, input_shapes={"image": (1, 3, 8, 8)}).inputs[0].shape == (1, 3, 8, 8)


def test_a_cut_graph_keeps_only_its_preprocessing(tmp_path):
    network = tidl.load(write_yolo(tmp_path / "m.onnx"), outputs=["mean"])
    assert (network.preprocessing, network.postprocessing, network.labels) == (LETTERBOX, None, ())


@pytest.mark.parametrize(
    "files", [{"metadata.json": json.dumps(ENTRIES)}, {"a.txt": "", "temp_meta.txt": str(ENTRIES)}]
)
def test_ultralytics_entries_in_tflite(files):
    network = tidl.load(packed(files))
    assert (network.labels, network.postprocessing) == (("café", "it's"), YOLOV8)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"names": "print('run')"}, "neither JSON nor"),
        ({"names": "[" * 100_000}, "neither JSON nor"),
        ({"names": {1: "a"}}, "each class from 0"),
        ({"names": ["a" * 2**20]}, "the limit is 1,048,576"),
        ({"task": "pose"}, "without kpt_shape"),
        ({"task": "pose", "kpt_shape": [17, 9]}, "keypoints is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_entries_are_named_and_the_graph_still_loads(tmp_path, changes, cause):
    with pytest.warns(TidlWarning, match=f"m.onnx: its metadata is not used: .*{cause}"):
        network = tidl.load(write_yolo(tmp_path / "m.onnx", **changes))
    assert (network.labels, network.preprocessing) == ((), None)


@pytest.mark.parametrize(
    ("method", "cause"),
    [(zipfile.ZIP_DEFLATED, "the limit is"), (zipfile.ZIP_LZMA, "not deflated")],
)
def test_a_packed_file_is_unpacked_only_up_to_the_limit(method, cause):
    with pytest.warns(TidlWarning, match=f"metadata.json.*{cause}"):
        assert tidl.load(packed({"metadata.json": " " * (2**20 + 1)}, method)).labels == ()


def test_tflite_metadata_gives_a_recipe_and_packed_labels():
    metadata = tflite_metadata([1, 2, 3], [4])
    network = tidl.load(packed({"labels.txt": "\ufeffcafé \r\ntea\r\n\r\n"}, metadata=metadata))
    assert network.preprocessing == Preprocessing(mean=(1, 2, 3), scale=0.25)
    assert network.labels == ("café", "tea")


@pytest.mark.parametrize(
    ("labels", "metadata", "cause"),
    [
        ("a\nb\nc", tflite_metadata([0], [1]), "3 labels for an output of shape"),
        ("a\nb", tflite_metadata([0], [0]), "must not be 0"),
        ("a\nb", tflite_metadata([0, 1], [1]), "1 or 3 means"),
        ("a\nb", tflite_metadata([0], [1])[:60], "damaged"),
    ],
    ids=["labels", "deviation", "means", "cut"],
)
def test_bad_tflite_metadata_is_named(labels, metadata, cause):
    with pytest.warns(TidlWarning, match=cause):
        assert tidl.load(packed({"labels.txt": labels}, metadata=metadata)).preprocessing is None


def test_published_tflite_metadata(data):
    classifier = tidl.load(data / "models/mobilenet_v2_224_uint8.tflite")
    assert list(classifier.labels) == (data / "labels/imagenet_1001.txt").read_text().splitlines()
    pixels = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    np.testing.assert_array_equal(tidl.preprocess(pixels, classifier, order="RGB")[0], pixels)
    faces = tidl.load(data / "models/blazeface_float.tflite")
    assert faces.preprocessing == Preprocessing(mean=127.5, std=127.5)
    with tidl.Predictor(data / "models/selfie_segmentation_float.tflite") as model:
        result = model(data / "photos/astronaut.png")
    assert model.network.labels == ("background", "selfie")
    assert (result.mask[120, 225], result.mask[20, 20]) == (1, 0), "her face, and the flag"
