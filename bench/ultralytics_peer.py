"""The `ultralytics` package, in the zoo's venv. It answers a line of JSON among its logs."""

import json
import os
import sys
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import torch
from ultralytics import RTDETR, YOLO
from ultralytics.data.augment import LetterBox

SIDE = 320


def on_one_thread(create):
    def created(model, *_, **__):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return create(model, options)

    return created


@cache
def loaded(model):
    return (RTDETR if "rtdetr" in Path(model).name else YOLO)(model)


def predict(model, photo, side=640, threshold=0.25, save=None):
    (result,) = loaded(model)(photo, conf=threshold, imgsz=side, retina_masks=True, verbose=False)
    # Its first call sets torch's threads.
    torch.set_num_threads(1)
    if save:
        parts = {name: getattr(result, name) for name in ("boxes", "keypoints", "masks")}
        np.savez(save, **{name: x.data.numpy() for name, x in parts.items() if x is not None})


def export(name, folder, photo, settings):
    """An ONNX file with random weights, normalized on a photo so that its scores spread."""
    torch.manual_seed(0)
    os.chdir(folder)
    model = loaded(f"{name}.yaml")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    pixels = cv2.dnn.blobFromImage(LetterBox(SIDE)(image=cv2.imread(photo)), 1 / 255, swapRB=True)
    with torch.no_grad():
        model.model.train()(torch.from_numpy(pixels))
    return str(Path(model.export(format="onnx", imgsz=SIDE, simplify=False, **settings)).absolute())


def main():
    onnxruntime.InferenceSession = on_one_thread(onnxruntime.InferenceSession)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        answer = {"predict": predict, "export": export}[name](*arguments)
        print("answer:", json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
