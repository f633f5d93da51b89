import contextlib
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import tidl
from tests.onnx_models import Model
from tests.sample_files import photo, write_photo
from tests.tools.metrics.scenes import HEIGHT, TRUTH, WIDTH, detector, loaded, write_coco

pytestmark = pytest.mark.filterwarnings("error::tidl.TidlWarning")
FIGURES = pytest.approx({"map": 0.5, "map50": 0.75, "map75": 0.25, "map_medium": 0.5})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cocos_layout_gives_the_worked_figures(tmp_path, capsys, encoding):
    path, steps = write_coco(tmp_path, photos=35, encoding=encoding), []
    (tmp_path / "val2017/33.png").write_text("damaged")
    result = tidl.evaluate(detector(), path, progress=steps.append)
    assert (result.metrics, result.per_class) == (FIGURES, pytest.approx({0: 0.5, 1: 0.5}))
    assert (result.count, steps, result.unreadable) == (34, [32, 3], (tmp_path / "val2017/33.png",))
    assert np.isnan(result.top1) and not capsys.readouterr().out


def test_the_threshold_drops_faint_boxes(tmp_path):
    path = write_coco(tmp_path)
    assert tidl.evaluate(detector(), path, threshold=0.5).per_class == pytest.approx({0: 0.5, 1: 0})
    assert tidl.evaluate(detector(), path, threshold=1).metrics["map"] == 0


@pytest.mark.parametrize(
    ("network", "ids"),
    [
        (detector((3, 1), 4, ("background", "hot_dog", "bus", "Cat")), (1, 2)),
        (detector(), (1, 5)),
        (detector(), (0, 1)),
        (detector((0, 4), 5), (1, 5)),
        (detector((1, 2), 3, ("background", "cat", "sausage")), (1, 2)),
    ],
    ids=["by name", "by order", "from 0", "by id", "by some names"],
)
def test_categories_find_their_class(tmp_path, network, ids):
    assert tidl.evaluate(network, write_coco(tmp_path, ids)).metrics == FIGURES


@pytest.mark.parametrize(("classes", "ids"), [((1, 2), (1, 2)), ((1, 5), (1, 5))])
def test_a_background_class_is_lined_up(tmp_path, classes, ids):
    network, path = detector(classes, classes[1] + 1), write_coco(tmp_path, ids)
    with pytest.warns(tidl.TidlWarning, match="background class first"):
        result = tidl.evaluate(network, path)
    assert (result.metrics, result.class_shift) == (FIGURES, 1)
    assert tidl.evaluate(network, path, class_shift=0).metrics["map"] == 0


def test_categories_that_fit_no_numbering_are_refused(tmp_path):
    with pytest.raises(tidl.TidlError, match="which of the model's classes the category 'cat'"):
        tidl.evaluate(detector(count=80), write_coco(tmp_path))


def test_yolos_files(tmp_path):
    lines = [
        f"{number} {(x + w / 2) / WIDTH}\t{(y + h / 2) / HEIGHT}  {w / WIDTH} {h / HEIGHT}\r\n"
        for (x, y, w, h), number in TRUTH
    ]
    labels, photos = tmp_path / "labels/val", tmp_path / "images/val"
    labels.mkdir(parents=True)
    for name in "abc":
        write_photo(photos / f"{name}.v1.jpg", photo(0, WIDTH, HEIGHT))
        (labels / f"{name}.v1.txt").write_text("".join(lines) + "\r\n", "utf-8-sig")
    (labels / "classes.txt").write_text("cat\nhot dog\n")
    for data, images in ((tmp_path, None), (photos, None), (labels, photos)):
        assert tidl.evaluate(detector(), data, images=images).metrics == FIGURES
    with pytest.warns(tidl.TidlWarning, match="3 would be with class_shift=1"):
        assert tidl.evaluate(detector((1, 2), 3), tmp_path).metrics["map"] == 0
    (labels / "a.v1.txt").unlink()
    # A photo without objects adds two false boxes of class 0.
    assert tidl.evaluate(detector(), tmp_path).per_class[0] < 0.4
    (labels / "a.v1.txt").write_text("\n0 125 25 50 50")
    with pytest.raises(tidl.TidlError, match=r"line 2 of .*a\.v1\.txt.*fractions"):
        tidl.evaluate(detector(), tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.pop("categories"), "'categories' is missing"),
        (lambda x: x["annotations"].clear(), "no box"),
        (lambda x: x["annotations"][0].update(bbox=[1, 2, -3, 4]), "is not a left, a top"),
        (lambda x: x["annotations"][0].update(image_id=1), "image 1 or category 1"),
        (lambda x: x["images"][1].update(id=0), "an id of its own"),
        (lambda x: x["images"][1].update(width=99), r"1\.png is 200x100.*99x100"),
        (lambda x: [image.update(file_name="x.jpg") for image in x["images"]], "x.jpg.*images="),
    ],
)
def test_bad_annotations(tmp_path, change, message):
    with pytest.raises(tidl.TidlError, match=message):
        tidl.evaluate(detector(), write_coco(tmp_path, change=change))


def random_yolo(extra):
    """One class, and 32 coefficients of masks or 17 joints, that vary with the photo."""
    m = Model()
    brightness = m.Div(m.ReduceMean(m.input([1, 3, 64, 64]), keepdims=0), 25.0)
    rows = m.random.uniform(10, 50, (1, 5 + extra, 84))
    rows[:, 4] = m.random.random(84)
    weights = np.ones((1, 5 + extra, 1))
    weights[:, 4] = 0
    outputs = [m.Add(m.Mul(brightness, weights), rows)]
    if extra == 32:
        outputs.append(m.Mul(brightness, m.normal(1, 32, 16, 16)))
    recipe = tidl.Postprocessing(head="yolov8", keypoints=17 if extra == 51 else None)
    return loaded(m, *outputs, labels=("person",), postprocessing=recipe)


@pytest.mark.parametrize(("kind", "name"), [("segm", "mask_map"), ("keypoints", "keypoint_map")])
def test_masks_and_joints_score_as_a_results_file_does(tmp_path, kind, name):
    network, rng = random_yolo(32 if kind == "segm" else 51), np.random.default_rng(0)
    images, objects, results = [], [], []
    with tidl.Predictor(network, threshold=0.001) as model:
        for number in range(3):
            found = model(write_photo(tmp_path / f"{number}.png", photo(number, 96, 64)))
            images.append({"id": number, "file_name": f"{number}.png", "width": 96, "height": 64})
            for at, (left, top, right, bottom) in enumerate(found.boxes.tolist()):
                if kind == "segm":
                    mask = found.masks[at]
                    ours, true = (encoded(x) for x in (mask, mask & (rng.random(mask.shape) < 0.8)))
                else:
                    points = found.keypoints[at]
                    moved = np.c_[points[:, :2] + rng.normal(0, 2, (17, 2)), np.full(17, 2)]
                    ours, true = points.ravel().tolist(), moved.ravel().tolist()
                key = "segmentation" if kind == "segm" else kind
                common = {"image_id": number, "category_id": 1}
                results.append(common | {"score": found.scores[at], key: ours})
                box = [left, top, right - left, bottom - top]
                rest = {"bbox": box, "area": box[2] * box[3], "iscrowd": 0, "num_keypoints": 17}
                objects += [common | rest | {"id": len(objects) + 1, key: true}] * (at % 2)
    document = {"info": {}, "images": images, "annotations": objects}
    path = tmp_path / "truth.json"
    path.write_text(json.dumps(document | {"categories": [{"id": 1, "name": "person"}]}))
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(path)
        scorer = COCOeval(truth, truth.loadRes(results), kind)
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert 0.05 < scorer.stats[0] < 0.95
    assert tidl.evaluate(network, tmp_path).metrics[name] == pytest.approx(scorer.stats[0])


def encoded(mask):
    runs = coco_masks.encode(np.asfortranarray(mask, np.uint8))
    return runs | {"counts": runs["counts"].decode()}


def test_the_users_function_decodes(tmp_path):
    def decode(outputs):
        scores = outputs[1][0]
        return {"boxes": outputs[0][0] * 8, "scores": scores.max(1), "classes": scores.argmax(1)}

    network, path = replace(detector(), postprocessing=None), write_coco(tmp_path)
    assert tidl.evaluate(network, path, postprocessing=decode).metrics == FIGURES
    with pytest.raises(tidl.TidlError, match="say what its outputs are"):
        tidl.evaluate(network, path)
