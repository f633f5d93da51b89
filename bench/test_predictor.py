"""From a photo's file to its boxes, beside the `ultralytics` package on onnxruntime."""

import json
import os
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_static

import tidl
from bench.models import DATA, ROOT
from bench.report import against_best_peer, duration
from bench.timing import race

PYTHON = Path(os.environ.get("TIDL_ZOO_PYTHON", ROOT / "build/zoo-venv/bin/python")).absolute()
YOLOV8N = DATA / "models/yolov8n_float.onnx"
PHOTOS = sorted((DATA / "photos").glob("*"))
PHOTO = DATA / "photos/dog_human.jpg"


@pytest.fixture(scope="module")
def ultralytics():
    if not PYTHON.exists():
        pytest.skip("it needs the zoo's venv: run `make zoo`, or set TIDL_ZOO_PYTHON")
    command, pipe = [PYTHON, "-m", "bench.ultralytics_peer"], subprocess.PIPE
    quiet = os.environ | {"CI": "true", "YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false"}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT, env=quiet
    ) as process:

        def ask(*words):
            print(json.dumps(words, default=str), file=process.stdin, flush=True)
            answers = (x.partition("answer:")[2] for x in process.stdout if "answer:" in x)
            return json.loads(next(answers))

        yield ask


def largest_gap(ultralytics, path, photo, ours, threshold, folder):
    """In pixels. Boxes with nearly the same score may change places."""
    ultralytics(
        "predict", path, photo, 640 if path == YOLOV8N else 320, threshold, folder / "theirs.npz"
    )
    with np.load(folder / "theirs.npz") as saved:
        theirs = dict(saved)
    kept = np.arange(len(ours))
    if ours.masks is not None:
        # It leaves out boxes whose masks are empty.
        kept = kept[ours.masks.any(axis=(1, 2))]
    boxes = theirs["boxes"]
    assert len(kept) == len(boxes)
    if not len(kept):
        return 0.0
    gaps = np.abs(ours.boxes[kept, None] - boxes[:, :4].clip(0, 2 * ours.photo.shape[1::-1])).max(2)
    gaps[ours.classes[kept, None] != boxes[:, 5]] = np.inf
    # Clipping makes some boxes equal.
    order = (gaps + 1000 * np.abs(ours.scores[kept, None] - boxes[:, 4])).argmin(axis=1)
    np.testing.assert_allclose(ours.scores[kept], boxes[order, 4], rtol=1e-3)
    if ours.keypoints is not None:
        np.testing.assert_allclose(ours.keypoints[kept], theirs["keypoints"][order], atol=0.1)
    if ours.masks is not None:
        masks = theirs["masks"][order] > 0
        assert (ours.masks[kept] & masks).sum() > 0.9 * (ours.masks[kept] | masks).sum()
    return max(gaps.min(axis=1).max(), gaps.min(axis=0).max())


def test_the_boxes_are_the_same(ultralytics, tmp_path):
    with tidl.Predictor(YOLOV8N) as model:
        found = list(model.stream(PHOTOS))
    gaps = [largest_gap(ultralytics, YOLOV8N, x.source, x, 0.25, tmp_path) for x in found]
    print(f"{sum(map(len, found))} boxes in {len(found)} photos, within {max(gaps):.2g} pixels")
    assert sum(map(len, found)) > len(found) and max(gaps) < 1


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("yolov8n-seg", {}),
        ("yolo11n-pose", {}),
        ("yolo26n", {"nms": False}),
        ("yolo26n-seg", {"nms": False}),
        ("yolo26n-pose", {"nms": False}),
        ("yolov5n", {"dynamic": True}),
        ("yolov8n-rtdetr", {}),
    ],
)
def test_other_exports_decode_the_same(ultralytics, tmp_path, name, settings):
    # A square, which its letterbox for open axes pads no differently.
    photo = DATA / "photos/astronaut.png" if "dynamic" in settings else PHOTO
    path = ultralytics("export", name, tmp_path, photo, settings)
    with tidl.Predictor(path, threshold=0) as model:
        scores = model(photo).scores[:20]
    widest = 5 + np.argmax(scores[5:-1] - scores[6:])
    threshold = scores[widest : widest + 2].mean()
    with tidl.Predictor(path, threshold=threshold) as model:
        ours = model(photo)
    assert len(ours) > 5
    assert largest_gap(ultralytics, path, photo, ours, threshold, tmp_path) < 1


def test_photo_to_boxes(benchmark, results, seconds, ultralytics, tmp_path):
    network = tidl.load(YOLOV8N)
    frames = [tidl.preprocess(x, network) for x in sorted(DATA.glob("imagenet/calibration/*"))]
    feeds = ({network.inputs[0].name: frame} for frame in frames)
    quantize_static(
        YOLOV8N,
        tmp_path / "int8.onnx",
        SimpleNamespace(get_next=partial(next, feeds, None)),
        per_channel=True,
        activation_type=QuantType.QUInt8,
        # With one scale for boxes and scores, it would find nothing and have nothing to suppress.
        nodes_to_exclude=[layer.name for layer in tail(YOLOV8N)],
    )
    with tidl.Predictor(tidl.quantize(network, frames), threads=1) as model:
        assert set(model(PHOTO).labels) == {"person", "dog"}
        calls = {"tidl": partial(model, PHOTO)}
        for form, path in {"float": YOLOV8N, "int8": tmp_path / "int8.onnx"}.items():
            ultralytics("predict", path, PHOTO, 640, 0.25, tmp_path / "found.npz")
            assert len(np.load(tmp_path / "found.npz")["boxes"]) > 0
            calls[f"Ultralytics {form}"] = partial(ultralytics, "predict", path, PHOTO)
        medians = {who: x.median for who, x in race(benchmark, calls, 4 * seconds).items()}
    results.figures.append(against_best_peer("Photo to boxes, YOLOv8n", medians, duration))


def tail(path):
    """The nodes after the last convolution."""
    nodes = onnx.load(path).graph.node
    return nodes[1 + max(at for at, node in enumerate(nodes) if node.op_type == "Conv") :]
