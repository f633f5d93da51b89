"""Ultralytics' entries, TFLITE_METADATA and packed labels, damaged, beside sound graphs."""

import io
import json
import zipfile

import numpy as np

import tidl
from tests import tflite_models
from tests.fuzz.damage import change_elements, damaged, integer, times
from tidl.formats.metadata import with_ultralytics
from tidl.formats.tflite.metadata import with_metadata

ENTRIES = {
    "stride": [32],
    "task": ["detect", "segment", "pose", "classify", "obb", "semantic"],
    "names": [{0: "café", 1: "it's"}, ["a", "b"]],
    "imgsz": [[32, 64]],
    "kpt_shape": [[5, 2], [17, 3]],
    "end2end": [True, False],
    "head": ["Detect", "RTDETRDecoder"],
    "description": ["Ultralytics rt-detr-l model trained on coco.yaml"],
}
ODD = [
    None,
    True,
    1.5,
    float("inf"),
    "",
    "\ud800",
    "[" * 500,
    "9" * 5000,
    b"a",
    (),
    {},
    {1},
    [[]],
    1j,
]


def prepare(folder):
    from tests.formats import test_metadata as made

    shapes = [(1, 3, 32, 64), ("batch", 3, "height", "width"), (2, 3, 32, 64)]
    yolos = [tidl.load(made.write_yolo(folder / "m.onnx", x, names=None)) for x in shapes]
    table = made.tflite_metadata([1, 2, 3], [4])
    content = made.packed({}, metadata=table)
    others = [tflite_models.classifier(np.uint8, classes=2), tflite_models.detector()]
    networks = [tidl.load(x) for x in (content, *(model.content() for model in others))]
    return yolos, networks, content[: content.rindex(b"PK\5\6")], table


def _changed(rng, value):
    if isinstance(value, list | dict) and value and rng.random() < 0.7:
        value = value.copy()
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.2:
            del value[key]
        else:
            value[key] = _changed(rng, value[key])
        return value
    return integer(rng, value) if isinstance(value, int) and rng.random() < 0.8 else rng.choice(ODD)


def _entries(rng):
    entries = {key: rng.choice(values) for key, values in ENTRIES.items() if rng.random() < 0.9}
    for _ in times(rng):
        key = rng.choice(list(ENTRIES))
        entries[key] = _changed(rng, entries.get(key))
    return entries


def _text(rng, text):
    content = text.encode(errors="replace")
    return damaged(rng, content) if rng.random() < 0.15 else content


def _tflite(rng, model, table):
    files = {"labels.txt": _text(rng, rng.choice(["a\nb", "\ufeffa\r\nb\r\n", "a", "", "a\nb\nc"]))}
    if rng.random() < 0.3:
        write = rng.choice([str, lambda entries: json.dumps(entries, default=str)])
        files[rng.choice(["metadata.json", "meta.txt"])] = _text(rng, write(_entries(rng)))
    else:
        model = bytearray(model)
        dtype = np.dtype(rng.choice(["u1", "<i2", "<i4", "<f4"]))
        words = np.frombuffer(model, dtype, len(table) // dtype.itemsize, model.index(table))
        for _ in times(rng):
            change_elements(rng, words)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", rng.choice([0, 8])) as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text, archive.compression)
    return bytes(model) + (
        damaged(rng, packed.getvalue()) if rng.random() < 0.2 else packed.getvalue()
    )


def run(rng, prepared, folder):
    yolos, networks, model, table = prepared
    if rng.random() < 0.5:
        texts = {
            key: _text(rng, str(x)).decode(errors="replace") for key, x in _entries(rng).items()
        }
        found = with_ultralytics(rng.choice(yolos), texts, is_sized=False)
    else:
        found = with_metadata(rng.choice(networks), _tflite(rng, model, table), is_sized=False)
    # Labels are printed and saved, so they must be whole text.
    "".join(found.labels).encode()
