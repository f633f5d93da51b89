import dataclasses

import cv2
import numpy as np
import pytest

import tidl
from tests.colour_data import COLOURS, colour_folders, colour_network, colour_samples
from tests.systems import link
from tests.user_layers import chain, registry_of


def test_figures_and_predictions_match_a_direct_calculation():
    scores = np.random.default_rng(0).permuted(np.tile(np.arange(8), (101, 1)), axis=1)
    classes, steps = np.arange(101) % 8, []
    result = tidl.evaluate(
        chain("Negate", shape=(1, 8)),
        (scores.astype(np.float32), classes),
        udl=registry_of(Negate=np.negative),
        progress=steps.append,
    )
    ranks = scores[np.arange(101), classes]
    assert (result.top1, result.top5) == ((ranks == 0).mean(), (ranks < 5).mean())
    assert result.predictions.tolist() == [[list(row).index(n) for n in range(5)] for row in scores]
    assert (result.count, sum(steps), result.unreadable, result.files) == (101, 101, (), ())
    assert len(steps) > 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_ties_go_to_the_lower_class_and_few_classes_suffice(dtype):
    low = np.iinfo(dtype).min
    data = np.array([[low, 7, 7], [low, low, low]], dtype), [2, 0]
    network = chain("Same", shape=(1, 3), dtype=dtype, scale=1)
    result = tidl.evaluate(network, data, udl=registry_of(Same=np.copy))
    assert (result.predictions.tolist(), result.top1, result.top5) == (
        [[1, 2, 0], [0, 1, 2]],
        0.5,
        1,
    )


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (("Fire_Red", "GREEN", "navy"), ("fire red", "green", "blue, navy")),
        (("red", "green"), COLOURS),
        (("0", "01", "2"), ()),
        (("a", "b", "c"), ()),
        (("n01", "n02", "n03"), COLOURS),
    ],
)
def test_folders_find_their_class_by_label_number_or_order(tmp_path, names, labels):
    colour_folders(tmp_path, names)
    (tmp_path / ".ipynb_checkpoints").mkdir()
    (tmp_path / "README.txt").touch()
    result = tidl.evaluate(colour_network(labels), tmp_path)
    assert (result.top1, result.count) == (1, 4 * len(names))


@pytest.mark.parametrize(
    ("names", "labels", "message"),
    [
        (("a", "b"), (), "which of the model's 3 classes the folder 'a'"),
        (("red", "green", "bleu"), COLOURS, "'red' is class 2.*'bleu' is not"),
        (("1", "2", "3"), (), "has class 3, but the model scores classes 0 to 2"),
        ((), (), "no images in class folders"),
    ],
)
def test_uncertain_folders_are_refused(tmp_path, names, labels, message):
    colour_folders(tmp_path, names)
    with pytest.raises(tidl.TidlError, match=message):
        tidl.evaluate(colour_network(labels), tmp_path)


def test_unreadable_images_are_named_and_left_out(tmp_path):
    colour_folders(tmp_path)
    bad = [tmp_path / "blue/cut.JPG", tmp_path / "green/empty.png", tmp_path / "red/link.png"]
    bad[0].write_bytes(b"\xff\xd8\xff")
    bad[1].touch()
    link(bad[2], "nowhere")
    (tmp_path / "red/0.png").rename(tmp_path / "blue/misfiled.png")
    result = tidl.evaluate(colour_network(), tmp_path)
    assert (result.unreadable, result.count, result.top1) == (tuple(bad), 12, 11 / 12)
    assert all((result.predictions[result.files.index(path)] == -1).all() for path in bad)


def test_nothing_readable_is_an_error(tmp_path):
    (tmp_path / "red").mkdir()
    (tmp_path / "red/a.jpg").touch()
    with pytest.raises(tidl.TidlError, match=r"none of the 1 images.*a\.jpg"):
        tidl.evaluate(colour_network(), tmp_path)


@pytest.mark.parametrize(
    "keys", [("x", "y"), ("X", "Y"), ("images", "labels"), ("x_test", "y_test")]
)
def test_an_archives_images_are_rgb(tmp_path, keys):
    images, classes = colour_samples(9)
    np.savez(tmp_path / "data.npz", **{keys[0]: images, keys[1]: classes[:, None]})
    assert tidl.evaluate(colour_network(), tmp_path / "data.npz").top1 == 1


def test_an_archives_class_names_are_matched_to_the_labels(tmp_path):
    images, classes = colour_samples(9)
    np.savez(tmp_path / "data.npz", x=images, y=2 - classes, classes=COLOURS[::-1])
    assert tidl.evaluate(colour_network(), tmp_path / "data.npz").top1 == 1


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": [1]}, r"holds \['a'\]; name the samples x"),
        ({"x": np.zeros((2, 4, 4, 3), np.uint8), "y": [0]}, "2 samples need 2 class numbers"),
        ({"x": np.zeros((1, 4, 4, 3), np.uint8), "y": [[0, 1, 0]]}, "class numbers"),
        ({"x": np.zeros((1, 4, 4, 3), np.uint8), "y": [-1]}, "from 0"),
        ({"x": np.zeros((1, 4, 4, 3), np.uint8), "y": [1], "classes": ["a"]}, "only 1"),
        ({"x": np.zeros((0, 4)), "y": []}, "no samples"),
        ({"x": np.array([{}]), "y": [0]}, "pickle"),
        ({"x": np.zeros((1, 3, 4, 4)), "y": [0]}, "must be float32, not float64"),
    ],
)
def test_bad_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(tidl.TidlError, match=message):
        tidl.evaluate(colour_network(), tmp_path / "data.npz")


def test_files_that_are_not_data(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((2, 2), np.uint8))
    for name, message in (("a.png", r"cannot read.*a\.png"), ("absent", "does not exist")):
        with pytest.raises(tidl.TidlError, match=message):
            tidl.evaluate(colour_network(), tmp_path / name)


def test_models_that_cannot_be_scored():
    with pytest.raises(tidl.TidlError, match="needs a classifier"):
        tidl.evaluate(chain("A"), colour_samples(2))
    with pytest.raises(tidl.TidlError, match="carries no preprocessing"):
        tidl.evaluate(dataclasses.replace(colour_network(), preprocessing=None), colour_samples(2))


def test_resnet8_scores_what_litert_does_on_cifar(data):
    network = tidl.load(data / "models/resnet8_cifar10_int8.tflite")
    network = dataclasses.replace(network, preprocessing=tidl.Preprocessing())
    result = tidl.evaluate(network, data / "samples/cifar10_test_1000.npz")
    # LiteRT's reference kernels get 74.9%. Softmax may differ by a step, which can turn a tie.
    assert result.top1 == pytest.approx(0.749, abs=0.002)


def shifted(labels=(), count=5, **settings):
    """The model's class is one past the data's."""
    classes = np.arange(9) % 3
    network = dataclasses.replace(chain("Same", shape=(1, count)), labels=labels)
    data = np.eye(count, dtype=np.float32)[classes + 1], classes
    result = tidl.evaluate(network, data, udl=registry_of(Same=np.copy), **settings)
    return result.top1, result.class_shift, result.classes[0]


@pytest.mark.filterwarnings("error::tidl.TidlWarning")
def test_shifted_classes_are_lined_up_or_named():
    for model in ({"labels": ("__background__", *"abcd")}, {"count": 1001}):
        with pytest.warns(tidl.TidlWarning, match="background class first"):
            assert shifted(**model) == (1, 1, 1)
        assert shifted(**model, class_shift=0) == (0, 0, 0)
    with pytest.warns(tidl.TidlWarning, match="0 answers.*9 would be with class_shift=1"):
        assert shifted() == (0, 0, 0)
    assert shifted(class_shift=1) == (1, 1, 1)


def test_folders_that_count_from_one_and_photos_outside_them(tmp_path):
    colour_folders(tmp_path, ("1", "2", "3"))
    (tmp_path / "1/0.png").rename(tmp_path / "loose.png")
    with pytest.warns(tidl.TidlWarning, match=r"in no class folder, such as .*loose\.png"):
        assert tidl.evaluate(colour_network(), tmp_path, class_shift=-1).top1 == 1


def test_labels_that_lack_the_background_class_are_not_trusted(tmp_path):
    classes = np.arange(9) % 3
    scores = np.eye(1001, dtype=np.float32)[classes + 1]
    np.savez(tmp_path / "data.npz", x=scores, y=classes, classes=["n0", "n1", "n2"])
    labels = tuple(f"n{number}" for number in range(1000))
    network = dataclasses.replace(chain("Same", shape=(1, 1001)), labels=labels)
    with pytest.warns(tidl.TidlWarning) as caught:
        result = tidl.evaluate(network, tmp_path / "data.npz", udl=registry_of(Same=np.copy))
    assert (result.top1, result.class_shift) == (1, 1)
    assert "1000 labels for 1001 classes" in str(caught[0].message)
