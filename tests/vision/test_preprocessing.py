import warnings
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import tidl
from tests.sample_files import photo, write_photo
from tidl import Preprocessing, TidlError, TidlWarning
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Pointwise, Reshape
from tidl.graph.tensor import Tensor
from tidl.vision.preprocessing import image_input, seen_region

BGR = photo()
RGB = BGR[..., ::-1]


def taking(shape, dtype=np.float32, scale=None, zero_point=0):
    tensors = {name: Tensor(name, shape, dtype, scale, zero_point) for name in "xy"}
    return Network(tensors, (Layer("copy", Reshape(), ("x",), ("y",)),), ("x",), ("y",))


@pytest.mark.parametrize("order", ["RGB", "BGR"])
@pytest.mark.parametrize("shape", [(1, 3, 48, 64), (3, 48, 64), (1, 48, 64, 3), (48, 64, 3)])
def test_layout_channel_order_mean_and_scale(shape, order):
    recipe = Preprocessing(channel_order=order, mean=(10, 20, 30), scale=(1, 0.5, 0.25))
    expected = ((RGB if order == "RGB" else BGR) - np.array([10, 20, 30])) / [1, 2, 4]
    expected = expected if shape[-1] == 3 else expected.transpose(2, 0, 1)
    frame = tidl.preprocess(BGR, taking(shape), recipe)
    np.testing.assert_array_equal(frame, expected.reshape(shape).astype(np.float32), strict=True)
    assert frame.flags.c_contiguous


@pytest.mark.parametrize(
    ("tensor", "recipe", "expected"),
    [
        ((np.int8, 1 / 255, -128), Preprocessing(scale=1 / 255), RGB - np.int16(128)),
        ((np.uint8, 0.5, 7), Preprocessing(), np.minimum(RGB * np.int16(2) + 7, 255)),
        ((np.uint8,), Preprocessing(), RGB),
        ((np.int8,), Preprocessing(mean=100), np.minimum(RGB - np.int16(100), 127)),
    ],
)
def test_byte_inputs_are_quantized_and_saturate(tensor, recipe, expected):
    frame = tidl.preprocess(BGR, taking((1, 48, 64, 3), *tensor), recipe)
    np.testing.assert_array_equal(frame[0], expected.astype(tensor[0]), strict=True)


@pytest.mark.parametrize(
    ("shape", "order"), [((1, 48, 64, 1), "RGB"), ((1, 48, 64), "BGR"), ((1, 2, 48, 64), "grey")]
)
def test_grey_matches_pillow(shape, order):
    frame = tidl.preprocess(BGR, taking(shape), Preprocessing(channel_order=order))
    assert frame.shape == shape
    for plane in frame.reshape(-1, 48, 64):
        np.testing.assert_allclose(plane, Image.fromarray(RGB).convert("L"), atol=1)


def test_shrinking_averages():
    frame = tidl.preprocess(BGR, taking((1, 12, 8, 3)), Preprocessing())
    np.testing.assert_allclose(frame[0], RGB.reshape(12, 4, 8, 8, 3).mean(axis=(1, 3)), atol=0.5)


def test_one_axis_is_averaged_while_the_other_grows():
    stripes = np.tile(np.uint8([0, 200]), (7, 36))
    frame = tidl.preprocess(stripes, taking((1, 8, 9, 1)), Preprocessing())
    np.testing.assert_array_equal(frame, 100)


def test_linear_shrinking_samples():
    frame = tidl.preprocess(
        BGR[:, :63], taking((1, 16, 21, 3)), Preprocessing(interpolation="linear")
    )
    np.testing.assert_array_equal(frame[0], RGB[1::3, 1::3])


def test_the_imagenet_preset_has_torchvisions_constants():
    frame = tidl.preprocess(BGR, taking((1, 42, 56, 3)), Preprocessing.imagenet())
    expected = (RGB[3:45, 4:60] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(frame[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("tensor", "recipe", "cause"),
    [
        ((np.uint8,), Preprocessing(scale=1 / 255), "only 2 of.*mean=0 scale=1 would"),
        ((np.int8, 1 / 128), Preprocessing(), "only 2 of.*mean=128 scale=0.0078125"),
        ((), Preprocessing(mean=0.5, std=0.5), "multiply mean= and std= by 255"),
        ((), Preprocessing(scale=255), "std= divides"),
    ],
)
def test_a_recipe_that_ruins_the_input_warns(tensor, recipe, cause):
    with pytest.warns(TidlWarning, match=cause):
        tidl.preprocess(BGR, taking((1, 8, 8, 3), *tensor), recipe)


def test_a_float_input_that_is_quantized_at_once_can_be_ruined_too():
    tensors = {
        "x": Tensor("x", (1, 8, 8, 3), np.float32),
        "y": Tensor("y", (1, 8, 8, 3), np.uint8, 1 / 255),
    }
    network = Network(tensors, (Layer("q", Pointwise("identity"), ("x",), ("y",)),), ("x",), ("y",))
    with pytest.warns(TidlWarning, match="only 2 of.*input 'x', which holds 0 to 1"):
        tidl.preprocess(BGR, network, Preprocessing())
    with warnings.catch_warnings(action="error"):
        tidl.preprocess(BGR, network, Preprocessing(scale=1 / 255))


@pytest.mark.parametrize(("fraction", "side", "top", "left"), [(1, 48, 0, 8), (0.5, 24, 12, 20)])
def test_crop_takes_the_centre(fraction, side, top, left):
    frame = tidl.preprocess(BGR, taking((1, side, side, 3)), Preprocessing("crop", fraction))
    np.testing.assert_array_equal(frame[0], RGB[top : top + side, left : left + side])


def test_letterbox_pads_evenly():
    frame = tidl.preprocess(BGR, taking((1, 64, 64, 3)), Preprocessing("letterbox", fill=9))
    expected = np.pad(RGB, ((8, 8), (0, 0), (0, 0)), constant_values=9)
    np.testing.assert_array_equal(frame[0], expected)


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (500, 1)])
@pytest.mark.parametrize("fit", ["resize", "crop", "letterbox"])
def test_slivers(fit, size):
    recipe = Preprocessing(fit, 0.1 if fit == "crop" else 1, fill=50)
    assert (tidl.preprocess(np.full(size, 50, np.uint8), taking((3, 8, 8)), recipe) == 50).all()


@pytest.mark.parametrize("size", [(301, 200), (150, 260)])
@pytest.mark.parametrize(
    "recipe",
    [
        Preprocessing(),
        Preprocessing("crop", 0.8),
        Preprocessing("letterbox", fill=0),
        *(Preprocessing(ti_type=number) for number in range(6)),
    ],
)
def test_the_seen_region_leads_from_the_input_back_to_the_photo(recipe, size):
    width, height = size
    image = np.zeros((height, width, 3), np.uint8)
    left, top = width // 2 - 40, height // 2 + 10
    image[top : top + 20, left : left + 20] = 255
    network = taking((1, 3, 160, 200))
    green = tidl.preprocess(image, network, recipe)[0, 1]
    rows, columns = np.nonzero(green > (green.min() + green.max()) / 2)
    seen = seen_region(recipe, image_input(network), width, height)
    assert seen.left + (columns.mean() + 0.5) / 200 * seen.width == pytest.approx(left + 10, abs=1)
    assert seen.top + (rows.mean() + 0.5) / 160 * seen.height == pytest.approx(top + 10, abs=1)


def test_a_path_an_array_and_an_override(tmp_path):
    network = replace(taking((1, 48, 64, 3)), preprocessing=Preprocessing(mean=1))
    path = write_photo(tmp_path / "a.png", BGR)
    for image in (path, str(path), np.asfortranarray(BGR), np.dstack([BGR, BGR[..., 0]])):
        np.testing.assert_array_equal(tidl.preprocess(image, network)[0], RGB - 1.0)
    np.testing.assert_array_equal(tidl.preprocess(path, network, Preprocessing())[0], RGB)


@pytest.mark.parametrize(
    ("image", "network", "recipe", "cause"),
    [
        (BGR, taking((1, 3, 8, 8)), None, "carries no preprocessing"),
        (BGR / 255, taking((1, 3, 8, 8)), Preprocessing(), "float64.*give uint8"),
        (BGR[:0], taking((1, 3, 8, 8)), Preprocessing(), r"\(0, 64, 3\)"),
        (BGR.transpose(2, 0, 1), taking((1, 3, 8, 8)), Preprocessing(), r"\(3, 48, 64\)"),
        (BGR, taking((1, 640)), Preprocessing(), "not one image"),
        (BGR, taking((2, 3, 8, 8)), Preprocessing(), "not one image"),
        (BGR, taking((1, 3, 8, 3)), Preprocessing(), "not one image"),
        (BGR, taking((1, 3, 8, 8), np.int64), Preprocessing(), "not one image"),
        (BGR, taking((1, 2, 8, 8)), Preprocessing(), "GRAY fills both"),
        (BGR, taking((1, 1, 8, 8)), Preprocessing(mean=(1, 2, 3)), "one mean"),
        (BGR, taking((1, 3, 8, 8), np.int8), Preprocessing(ti_type=0), "makes uint8"),
    ],
)
def test_refusals(image, network, recipe, cause):
    with pytest.raises(TidlError, match=cause):
        tidl.preprocess(image, network, recipe)


@pytest.mark.parametrize(
    "fields",
    [
        {"fit": "pad"},
        {"crop_fraction": 0.9},
        {"crop_fraction": 0, "fit": "crop"},
        {"crop_fraction": 87.5, "fit": "crop"},
        {"fill": 256},
        {"fill": 1.5},
        {"channel_order": "YUV"},
        {"mean": (1, 2)},
        {"mean": "127"},
        {"mean": float("nan")},
        {"scale": (1, 0, 1)},
        {"ti_type": 6},
        {"interpolation": "cubic"},
        {"std": 0},
        {"std": 2, "scale": 2},
    ],
)
def test_a_recipe_names_its_bad_field(fields):
    with pytest.raises(TidlError, match=f"^{next(iter(fields))} is"):
        Preprocessing(**fields)


def test_recipes_are_values():
    loose = Preprocessing("CROP", mean=np.array([1, 2, 3], np.float32), scale=2)
    assert {loose} == {Preprocessing("crop", mean=(1.0, 2.0, 3.0), scale=(2.0,))}


def test_the_cat_photo_gives_the_boards_result(data):
    vectors = data / "ti/test/testvecs"
    network = tidl.load(vectors / "config/infer/tidl_config_j11_v2.txt")
    cat = vectors / "input/objects/cat-pet-animal-domestic-104827.jpeg"
    with tidl.Session(network) as session:
        scores = session.run(tidl.preprocess(cat, network))[0].ravel()
    assert {at: scores[at] for at in np.argsort(scores)[-3:]} == {281: 134, 285: 54, 282: 45}
