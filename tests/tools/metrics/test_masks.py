import numpy as np
import pytest
from PIL import Image

import tidl
from tests.onnx_models import Model
from tests.tools.metrics.scenes import loaded, segmenter, write_masks

pytestmark = pytest.mark.filterwarnings("error::tidl.TidlWarning")
RANDOM = np.random.default_rng(0)
# Photos of twice the input's size.
FOUND = RANDOM.integers(0, 3, (5, 8, 8)).repeat(2, 1).repeat(2, 2)
TRUE = np.where(RANDOM.random(FOUND.shape) < 0.7, FOUND, RANDOM.choice([0, 1, 255], FOUND.shape))


@pytest.mark.parametrize("folders", [("images", "masks"), ("JPEGImages", "SegmentationClass")])
def test_the_figures_are_those_of_the_definition(tmp_path, folders):
    write_masks(tmp_path, FOUND, TRUE, folders, palette=folders[0] != "images")
    found, true = FOUND[TRUE != 255], TRUE[TRUE != 255]
    overlaps = [
        np.sum((found == n) & (true == n)) / np.sum((found == n) | (true == n)) for n in range(3)
    ]
    result = tidl.evaluate(segmenter(), tmp_path)
    assert result.per_class == pytest.approx(dict(enumerate(overlaps)))
    expected = {"miou": np.mean(overlaps), "pixel_accuracy": np.mean(found == true)}
    assert result.metrics == pytest.approx(expected)
    masks, images = tmp_path / folders[1], tmp_path / folders[0]
    assert tidl.evaluate(segmenter(), masks, images=images).metrics == result.metrics


def test_white_is_the_object_of_a_model_with_one(tmp_path):
    m = Model()
    green = m.Gather(m.input([1, 3, 8, 8]), [1], axis=1)
    network = loaded(m, m.Sub(green, 100.0), postprocessing=tidl.Postprocessing(task="segment"))
    write_masks(tmp_path, FOUND, (FOUND == 1) * 255)
    assert tidl.evaluate(network, tmp_path).per_class == {0: 1, 1: 1}


def test_masks_that_count_from_one(tmp_path):
    true = FOUND + 1
    true[:, 0] = 0
    write_masks(tmp_path, FOUND, true)
    with (
        pytest.warns(tidl.TidlWarning, match="class_shift=-1"),
        pytest.raises(tidl.TidlError, match=r"0\.PNG has class 3.*class_shift=-1"),
    ):
        tidl.evaluate(segmenter(), tmp_path)
    assert tidl.evaluate(segmenter(), tmp_path, class_shift=-1).metrics["miou"] == 1


def test_masks_without_the_models_background(tmp_path):
    write_masks(tmp_path, FOUND % 2 + 1, FOUND % 2)
    with pytest.warns(tidl.TidlWarning, match="background class first"):
        result = tidl.evaluate(segmenter(("background", "a", "b")), tmp_path)
    assert (result.per_class, result.class_shift) == ({1: 1, 2: 1}, 1)


def test_nothing_is_left_out_or_misread_in_silence(tmp_path):
    mask = write_masks(tmp_path, FOUND, FOUND) / "masks/1.PNG"
    for image, message in [
        (Image.new("RGB", (16, 16), (128, 0, 0)), "holds colours"),
        (Image.new("L", (8, 16)), "is 8x16, but its photo is 16x16"),
    ]:
        image.save(mask)
        with pytest.raises(tidl.TidlError, match=rf"1\.PNG {message}"):
            tidl.evaluate(segmenter(), tmp_path)
    mask.write_text("damaged")
    with pytest.raises(tidl.TidlError, match=r"cannot read the mask .*1\.PNG"):
        tidl.evaluate(segmenter(), tmp_path)
    mask.unlink()
    with pytest.warns(tidl.TidlWarning, match=r"no mask, such as .*1\.bmp"):
        assert tidl.evaluate(segmenter(), tmp_path).count == 4
    with pytest.raises(tidl.TidlError, match="must hold the folders images and masks"):
        tidl.evaluate(segmenter(), tmp_path / "masks")
