"""A detector whose answer is known, a segmenter by colour, and annotated photos for both."""

import json
from dataclasses import replace

import numpy as np
from PIL import Image

import tidl
from tests.onnx_models import Model
from tests.sample_files import photo, write_photo

WIDTH, HEIGHT = 200, 100
# Left, top, width and height in the photo; class; score.
ANSWER = [([0, 0, 50, 50], 0, 0.9), ([100, 0, 50, 50], 0, 0.8), ([0, 60, 100, 40], 1, 0.01)]
# The detector's best box finds nothing, and its last overlaps its object by 0.725.
TRUTH = [([100, 0, 50, 50], 0), ([0, 60, 100, 29], 1)]
# So class 0 has precision 1/2 at every overlap, and class 1 is found at 5 overlaps of the 10.


def loaded(model, *outputs, **fields):
    network = tidl.load(model.proto(*outputs).SerializeToString())
    return replace(network, preprocessing=tidl.Preprocessing(), **fields)


def detector(classes=(0, 1), count=2, labels=()):
    m = Model()
    nothing = m.Mul(m.ReduceMean(m.input([1, 3, 8, 8]), keepdims=0), 0.0)
    boxes = np.array([box for box, _, _ in ANSWER]) / (WIDTH, HEIGHT, WIDTH, HEIGHT)
    boxes[:, 2:] += boxes[:, :2]
    scores = [np.eye(count)[classes[number]] * score for _, number, score in ANSWER]
    outputs = m.Add(nothing, [boxes], name="boxes"), m.Add(nothing, [scores], name="scores")
    return loaded(m, *outputs, labels=labels, postprocessing=tidl.Postprocessing(boxes="xyxy"))


def write_coco(root, ids=(1, 2), photos=3, change=None, encoding="utf-8"):
    images = [
        {"id": 7 * n, "file_name": f"{n}.png", "width": WIDTH, "height": HEIGHT}
        for n in range(photos)
    ]
    for image in images:
        write_photo(root / "val2017" / image["file_name"], photo(0, WIDTH, HEIGHT))
    objects = [
        {"id": 0, "image_id": image["id"], "category_id": ids[number], "bbox": box}
        for image in images
        for box, number in TRUTH
    ]
    categories = [{"id": ids[1], "name": "Hot Dog"}, {"id": ids[0], "name": "cat"}]
    document = {"images": images, "annotations": objects, "categories": categories}
    if change:
        change(document)
    path = root / "annotations" / "instances_val2017.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document), encoding)
    return path


def segmenter(labels=()):
    """A pixel's class is its strongest channel."""
    m = Model()
    recipe = tidl.Postprocessing(task="segment")
    return loaded(m, m.Relu(m.input([1, 3, 8, 8])), labels=labels, postprocessing=recipe)


def write_masks(root, found, true, folders=("images", "masks"), palette=False):
    """Photos in which `segmenter` sees `found`."""
    for number, (seen, mask) in enumerate(zip(found, true, strict=True)):
        write_photo(root / folders[0] / f"{number}.bmp", np.eye(3, dtype=np.uint8)[2 - seen] * 200)
        image = Image.fromarray(mask.astype(np.uint8))
        if palette:
            image.putpalette(np.random.default_rng(0).bytes(768))
        (root / folders[1]).mkdir(exist_ok=True)
        image.save(root / folders[1] / f"{number}.PNG")
    return root
