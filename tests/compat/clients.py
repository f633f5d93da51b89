"""Runs real programs unchanged, on their own runtime and then on tidl, and compares the answers.

python -m tests.compat.clients DATA        # as `make test-clients` does
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partialmethod
from pathlib import Path

import numpy as np

QUIET = {
    "CI": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "false",
}
PHOTOS = ("astronaut.png", "dog_human.jpg", "group_signing.jpg", "jockey.jpg", "pilots.jpg")
LINES = ("Platform 9 closes at 18:45", "Total: 1,204.50 EUR", "one changed import")
PIXELS, SCORE = 0.1, 0.001


def rapid_ocr(data):
    import cv2
    from rapidocr_onnxruntime import RapidOCR

    engine, page = RapidOCR(), np.full((300, 700, 3), 255, np.uint8)
    for row, line in enumerate(LINES):
        cv2.putText(page, line, (30, 80 + 80 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2)
    for image in (page, page[::-1, ::-1].copy(), page[:120], *photos(data)):
        yield from ((text, score, box) for box, text, score in engine(image)[0] or ())


def ultralytics(data, file):
    from ultralytics import YOLO

    for result in YOLO(data / "models" / file, task="detect")(photos(data), verbose=False):
        for *box, score, number in result.boxes.data.tolist():
            yield result.names[int(number)], score, box


def photos(data):
    return [str(data / "photos" / name) for name in PHOTOS]


CLIENTS = {
    "RapidOCR": rapid_ocr,
    "Ultralytics on ONNX": lambda data: ultralytics(data, "yolov8n_float.onnx"),
    "Ultralytics on TFLite": lambda data: ultralytics(data, "yolo11n_int8.tflite"),
}


def answer(data, client, runtime, path):
    if runtime == "tidl":
        from tidl.compat import litert, onnxruntime

        litert.install()
        onnxruntime.install()
    else:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        # LiteRT's default kernels round otherwise than its reference ones, which tidl follows.
        reference = {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF}
        Interpreter.__init__ = partialmethod(Interpreter.__init__, **reference)
    Path(path).write_text(json.dumps(list(CLIENTS[client](Path(data))), default=float))
    libraries = Path("/proc/self/maps").read_text()
    has_peer = "onnxruntime_pybind11" in libraries or "interpreter_wrapper" in libraries
    assert has_peer == (runtime != "tidl")


def answers(data, client, runtime):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "answers.json")
        command = [sys.executable, "-m", __spec__.name, data, client, runtime, path]
        subprocess.run(command, env=os.environ | QUIET | {"YOLO_CONFIG_DIR": folder}, check=True)
        return tuple(zip(*json.loads(path.read_text()), strict=True))


def compare(data):
    for client in CLIENTS:
        theirs, ours = (answers(data, client, runtime) for runtime in ("own", "tidl"))
        assert len(theirs[0]) >= len(PHOTOS) and ours[0] == theirs[0], (ours[0], theirs[0])
        score, pixels = (np.abs(np.subtract(ours[at], theirs[at])).max() for at in (1, 2))
        print(
            f"{client}: {len(ours[0])} boxes, same text, {pixels:.1g} pixels, {score:.1g} in score"
        )
        assert pixels <= PIXELS and score <= SCORE


if __name__ == "__main__":
    (compare if len(sys.argv) == 2 else answer)(*sys.argv[1:])
