"""Any recipes, on any shapes: a photo is prepared, and arbitrary outputs are decoded."""

import json

import numpy as np

from tests.fuzz.damage import REALS, integer, real
from tidl.graph import recipe
from tidl.graph.network import Layer, Network
from tidl.graph.ops import UserDefined
from tidl.graph.tensor import Tensor
from tidl.runtime.outputs import outputs_named
from tidl.vision.decoding import Decoder
from tidl.vision.preprocessing import prepared as prepared_frame
from tidl.vision.recipes import with_postprocessing, with_recipe
from tidl.vision.sources import Frame

BEFORE = {
    "fit": recipe.FITS,
    "crop_fraction": [0.875],
    "fill": [114],
    "channel_order": recipe.CHANNEL_ORDERS,
    "mean": [127.5, (1.0, 2.0, 3.0)],
    "std": [58.0, (1.0, 2.0, 3.0)],
    "interpolation": recipe.INTERPOLATIONS,
}
AFTER = {
    "box_pixels": [True],
    "background": [0, 1],
    "threshold": [0.25, 0.0],
    "overlap": [0.45, 1.0],
    "max_boxes": [3],
    "top": [2],
    "softmax": [True],
}
# For an input of 32x32, on which a YOLO has 21 cells.
LAYOUTS = [
    ({}, [(1, 5)]),
    ({"task": "classify"}, [(1, 5, 1, 1)]),
    ({"task": "segment"}, [(1, 3, 4, 4)]),
    ({"task": "segment"}, [(1, 4, 4)]),
    ({"head": "yolov5"}, [(1, 63, 7)]),
    ({"head": "yolov8"}, [(1, 6, 21)]),
    ({"head": "yolo11"}, [(1, 38, 21), (1, 32, 8, 8)]),
    ({"head": "yolov8", "keypoints": (2, 3)}, [(1, 11, 21)]),
    ({"head": "yolo26"}, [(1, 9, 6)]),
    ({"head": "yolox"}, [(1, 21, 7)]),
    ({"head": "detr"}, [(1, 9, 3), (1, 9, 4)]),
    ({"head": "rtdetr"}, [(1, 9, 6)]),
    ({"head": "movenet"}, [(1, 1, 17, 3)]),
    *(({"boxes": order}, [(1, 9, 4), (1, 9, 3)]) for order in recipe.BOX_ORDERS),
]
INPUTS = [(1, 3, 32, 32), (1, 3, 32, 32), (1, 32, 32, 3), (1, 1, 32, 32)]
ENCODINGS = [(np.float32,), (np.float32,), (np.uint8, 1 / 255), (np.int8, 0.1, -3), (np.int64,)]


def prepare(folder):
    return None


def _changed(rng, value):
    if isinstance(value, tuple):
        return tuple(_changed(rng, x) for x in value[: rng.choice([3, 3, 2, 0])])
    if isinstance(value, str):
        return rng.choice([value.upper(), f" {value}", value[1:], ""])
    return real(rng, value) if isinstance(value, float) else integer(rng, value)


def _settings(rng, choices, given):
    settings = {key: rng.choice(x) for key, x in choices.items() if rng.random() < 0.3} | given
    return {key: _changed(rng, x) if rng.random() < 0.1 else x for key, x in settings.items()}


def _tensor(rng, name, shape, encodings):
    shape = list(shape)
    if rng.random() < 0.15:
        at = rng.randrange(len(shape))
        shape[at : at + 1] = rng.choice([[], [1], [2], [shape[at] + 1], [shape[at], 1]])
    return Tensor(name, tuple(shape), *rng.choice(encodings))


def _values(rng, random, tensor):
    if tensor.dtype.kind != "f":
        return random.integers(-2, rng.choice([4, 256]), tensor.shape).astype(tensor.dtype)
    values = (random.random(tensor.shape) * rng.choice([1, 1, 32, -50])).astype(np.float32)
    values[random.random(tensor.shape) < rng.choice([0, 0, 0.05, 1])] = rng.choice(REALS)
    return values


def run(rng, prepared, folder):
    layout, shapes = rng.choice(LAYOUTS)
    shapes = rng.choice(LAYOUTS)[1] if rng.random() < 0.1 else shapes
    image = _tensor(rng, "image", rng.choice(INPUTS), ENCODINGS[:-1])
    outputs = [_tensor(rng, f"output{at}", x, ENCODINGS) for at, x in enumerate(shapes)]
    names = tuple(tensor.name for tensor in outputs)
    op = UserDefined("opaque", b"", tuple(tensor.shape for tensor in outputs))
    tensors = {tensor.name: tensor for tensor in (image, *outputs)}
    network = Network(tensors, (Layer("all", op, ("image",), names),), ("image",), names)
    ti = {"ti_type": rng.choice(recipe.TI_TYPES)}
    before = _settings(rng, *(({}, ti) if rng.random() < 0.1 else (BEFORE, {"mean": 0.0})))
    network = with_postprocessing(with_recipe(network, **before), **_settings(rng, AFTER, layout))
    decoder, random = Decoder(network), np.random.default_rng(rng.getrandbits(32))
    size = [rng.choice([1, 2, 9, 40, 70]) for _ in "hw"]
    photo = random.integers(0, 256, (*size, 3), np.uint8)
    frame = prepared_frame(photo, network)
    assert (frame.shape, frame.dtype) == (image.shape, image.dtype)
    values = outputs_named(names)(_values(rng, random, tensor) for tensor in outputs)
    result = decoder.decode(values, Frame(None, 0, image=photo), network)
    if rng.random() < 0.1:
        json.loads(result.to_json())
        assert decoder.kind == "outputs" or result.draw().ndim == 3
    if decoder.kind == "boxes":
        assert len(result.boxes) == len(result.scores) <= network.postprocessing.max_boxes
        assert ((result.boxes >= 0) & (result.boxes <= 2 * size[::-1])).all(), result.boxes
        assert result.masks is None or result.masks.shape == (len(result.boxes), *size)
    elif decoder.kind == "segments":
        assert list(result.mask.shape) == size
