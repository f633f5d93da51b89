"""`tidl run`: its inputs, its preprocessing flags and its files."""

import io
import os
import sys

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import tidl
from tests import sample_files, tflite_models, ti_networks
from tests.cli.invocation import invoke, records, refusal
from tests.sample_files import photo, write_onnx, write_photo
from tests.systems import IS_WINDOWS
from tidl.cli.main import main
from tidl.vision.images import read_image

SHAPE = (1, 3, 6, 8)


@pytest.fixture
def echo(tmp_path):
    """A model whose output is its input."""
    nodes = [helper.make_node("Add", ["image", "zero"], ["file"])]
    constants = {"zero": np.zeros(1, np.float32)}
    return write_onnx(tmp_path / "echo.onnx", nodes, {"image": SHAPE}, {"file": SHAPE}, constants)


@pytest.fixture
def pair(tmp_path):
    return ti_networks.classifier(tmp_path)


def means(found):
    return [record["outputs"][0]["mean"] for record in found]


def test_classes_match_onnxruntime(tmp_path):
    model, image = sample_files.write_classifier(tmp_path / "m.onnx"), photo(width=32, height=32)
    path = write_photo(tmp_path / "a.png", image)
    (tmp_path / "labels.txt").write_text("\n".join(sample_files.LABELS))
    frame = np.float32(image[..., ::-1].transpose(2, 0, 1)[None] / 255)
    scores = onnxruntime.InferenceSession(model).run(None, {"image": frame})[0][0]
    best = np.argsort(-scores)[:3].tolist()
    words = [model, path, "--scale", "1/255", "--labels", tmp_path / "labels.txt", "--top", 3]
    expected = [
        {"class": at, "label": sample_files.LABELS[at], "score": pytest.approx(scores[at], 1e-4)}
        for at in best
    ]
    assert records(*words) == [{"input": str(path), "frame": 0, "classes": expected}]
    name, *lines = invoke("run", *words).out.splitlines()
    assert name == str(path)
    assert [line.split() for line in lines] == [
        [f"{scores[at]:.2%}", str(at), sample_files.LABELS[at]] for at in best
    ]
    (from_logits,) = records(*words, "--output-tensor", "fc", "--softmax")
    assert from_logits["classes"] == expected


@pytest.mark.parametrize(
    ("flags", "order", "mean", "scale"),
    [
        (["--scale", "1"], -1, 0, 1),
        (["--mean", "127.5", "--std", "127.5"], -1, 127.5, 1 / 127.5),
        (["--mean", "[104, 117, 123]", "--channel-order", "bgr"], 1, [104, 117, 123], 1),
        (
            ["--imagenet", "--fit", "resize"],
            -1,
            255 * np.array([0.485, 0.456, 0.406]),
            1 / 255 / np.array([0.229, 0.224, 0.225]),
        ),
        (["--ti-type", "5"], -1, 128, 1),
    ],
)
def test_flags_shape_the_input_and_pictures_undo_them(tmp_path, echo, flags, order, mean, scale):
    image = photo(width=8, height=6)
    records(echo, write_photo(tmp_path / "a.png", image), *flags, "--save-outputs", tmp_path)
    with np.load(tmp_path / "a.outputs.npz") as saved:
        frame = saved["file"]
    expected = (image[..., ::order] - np.array(mean, float)) * scale
    np.testing.assert_allclose(frame[0].transpose(1, 2, 0), expected, atol=1e-5)

    np.save(tmp_path / "b.npy", frame)
    records(echo, tmp_path / "b.npy", *flags, "--task", "segment", "--pictures", tmp_path)
    # The picture is enlarged 40 times. Class 0 is left clear, and the legend is at the top.
    drawn, clear = read_image(tmp_path / "b.annotated.png")[39::40, 39::40], frame[0].argmax(0) == 0
    np.testing.assert_array_equal(drawn[clear], image[clear])
    assert clear.any()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "--imagenet, --scale 1/255"),
        (["--fit", "crop"], "pixel range"),
        (["--scale", "1/0"], "--scale is '1/0'"),
        (["--std", "0"], "--std must not be 0"),
        (["--scale", "1", "--std", "1"], "not both"),
        (["--mean", "1,2"], "one per channel"),
        (["--ti-type", "4", "--fit", "crop"], "give it alone"),
        (["--scale", "1", "--option", "Threads=2"], "NumberOfThreads"),
        (["--scale", "1", "--input-shape", "1,3,6,8"], "image=1,3,224,224"),
        (["--scale", "1", "--pictures", "unused"], "nothing to draw"),
    ],
)
def test_bad_or_missing_flags(tmp_path, echo, flags, cause):
    assert cause in refusal("run", echo, write_photo(tmp_path / "a.png", photo()), *flags)


def test_a_mean_for_pixels_of_0_to_1_warns(tmp_path, echo):
    path = write_photo(tmp_path / "a.png", photo())
    assert "by 255" in invoke("run", echo, path, "--mean", "0.485,0.456,0.406").err


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_byte_input_takes_pixels_and_says_so(tmp_path, dtype):
    model, image = tflite_models.classifier(dtype), photo(width=16, height=16)
    words = [model.write(tmp_path / "m.tflite"), write_photo(tmp_path / "a.png", image)]
    outcome = invoke("run", *words, "--output-tensor", "logits", "--save-outputs", tmp_path)
    assert "assuming that RGB pixels" in outcome.err
    reference = tflite_models.Reference(model.content())
    reference.run([(image[None, ..., ::-1] + np.int16(np.iinfo(dtype).min)).astype(dtype)])
    with np.load(tmp_path / "a.outputs.npz") as saved:
        np.testing.assert_array_equal(saved["logits"], reference.tensor("logits"), strict=True)


def test_a_ti_pair_needs_the_type_that_its_configuration_has(tmp_path, pair):
    path = write_photo(tmp_path / "a.png", photo())
    both = [pair.net, path, "--params", pair.param]
    assert "--ti-type" in refusal("run", *both)
    expected = records(pair.config, path)
    assert records(*both, "--ti-type", 4, "--option", "NumberOfThreads=2") == expected
    assert "central 16x16 of 256x256" in invoke("run", *both, "--ti-type", 0).err
    assert records(pair.config, path, "--fit", "resize") == expected


@pytest.mark.parametrize(
    ("shape", "count"), [(SHAPE, 1), (SHAPE[1:], 1), ((4, *SHAPE), 4), ((4, *SHAPE[1:]), 4)]
)
def test_npy_files_hold_a_frame_or_a_stack(tmp_path, echo, shape, count):
    np.save(tmp_path / "a.npy", np.arange(count, dtype=np.float32).repeat(144).reshape(shape))
    found = records(echo, tmp_path / "a.npy")
    assert means(found) == [record["frame"] for record in found] == list(range(count))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(SHAPE), "holds float64"),
        (np.zeros((1, 6, 8, 3), np.float32), "takes float32 (1, 3, 6, 8)"),
        (np.zeros((0, *SHAPE), np.float32), "holds float32 (0,"),
        (np.array([{}]), "not a NumPy file of numbers"),
    ],
)
def test_wrong_arrays_are_never_cast(tmp_path, echo, array, cause):
    np.save(tmp_path / "a.npy", array)
    assert cause in refusal("run", echo, tmp_path / "a.npy")


def test_raw_frames_stream_in_order(tmp_path, echo):
    path = tmp_path / "FRAMES.Y"
    np.arange(50, dtype=np.float32).repeat(144).tofile(path)
    assert means(records(echo, path)) == list(range(50))
    assert means(records(echo, path, "--frames", 3)) == [0, 1, 2]
    assert means(records(echo, path, "--frame-bytes", 288))[:6] == [0, 0, 0.5, 0.5, 1, 1]
    path.write_bytes(bytes(600))
    assert "600 bytes, which is not a whole number of frames of 576" in refusal("run", echo, path)


def test_several_inputs_come_from_npz_or_raw_bytes(tmp_path):
    pair = ti_networks.every_layer(tmp_path)
    network = pair.load()
    np.savez(tmp_path / "a.npz", **dict(zip(network.input_names, pair.inputs, strict=True)))
    records(pair.config, tmp_path / "a.npz", tmp_path / "every_layer.y", "--save-outputs", tmp_path)
    with tidl.Session(network) as session:
        expected = session.run(pair.inputs)
    for stem in ("a", "every_layer"):
        with np.load(tmp_path / f"{stem}.outputs.npz") as saved:
            for name, array in zip(network.output_names, expected, strict=True):
                np.testing.assert_array_equal(saved[name], array, strict=True)
    np.savez(tmp_path / "b.npz", x=pair.frame)
    assert repr(network.input_names[1]) in refusal("run", pair.config, tmp_path / "b.npz")


@pytest.mark.parametrize("channels", [(3,), (1,), ()])
def test_labelled_images_are_read_as_photos(tmp_path, echo, channels):
    images = np.random.default_rng(0).integers(0, 256, (2, 6, 8, *channels), np.uint8)
    np.savez(tmp_path / "set.npz", x=images, y=[0, 1])
    words = [echo, tmp_path / "set.npz", "--scale", 1]
    assert [found["frame"] for found in records(*words, "--save-outputs", tmp_path)] == [0, 1]
    with np.load(tmp_path / "set.000001.outputs.npz") as saved:
        assert (saved["file"][0] == np.atleast_3d(images[1]).transpose(2, 0, 1)).all()
    assert "--imagenet" in refusal("run", *words[:2])
    np.savez(tmp_path / "set.npz", x=images, y=[0, 1], image=np.ones(SHAPE, np.float32))
    assert means(records(*words)) == [1]


def test_a_second_run_leaves_out_what_the_first_wrote(tmp_path, pair):
    folder = tmp_path / "photos"
    sample_files.write_photos(folder, 2)
    words = [pair.config, folder, "--pictures", folder / "out", "--save-outputs", folder]
    assert records(*words) == records(*words)
    assert len(list(folder.rglob("*.*"))) == 6


@pytest.mark.parametrize(("flag", "name"), [("--pictures", "a.PNG"), ("--save-outputs", "a.npz")])
def test_a_files_name_is_not_made_a_folder(tmp_path, pair, flag, name):
    words = ["run", pair.config, tmp_path / "classifier.y", flag, tmp_path / name]
    assert "name a folder" in refusal(*words)
    assert not (tmp_path / name).exists()


def test_json_stays_valid_when_outputs_are_not_numbers(tmp_path, echo):
    np.save(tmp_path / "a.npy", np.full(SHAPE, np.nan, np.float32))
    assert means(records(echo, tmp_path / "a.npy")) == [None]


def test_an_unreadable_file_is_named_and_the_rest_run(tmp_path, pair):
    folder = tmp_path / "mes photos d'été"
    # Only Linux's names can hold a byte that is no text.
    odd = "z\xe9" if IS_WINDOWS else os.fsdecode(b"z\xe9")
    names = ["A.JPG", "a.png", "sub/a.png", f"{odd}.png"]
    for name in names:
        write_photo(folder / name, photo())
    (folder / "broken.jpg").write_text("not a photo")
    (folder / "empty.npy").touch()
    if IS_WINDOWS:
        (folder / "gone.png").touch()
    else:
        (folder / "gone.png").symlink_to(tmp_path / "nowhere")
    outcome = invoke("run", pair.config, folder, "--json", "--pictures", tmp_path / "new/out")
    assert (outcome.status, len(outcome.out.splitlines())) == (1, len(names))
    errors = [line for line in outcome.err.splitlines() if line.startswith("error:")]
    for line, name in zip(errors, ["broken.jpg", "empty.npy", "gone.png"], strict=True):
        assert name in line
    assert sorted(os.listdir(tmp_path / "new/out")) == [
        "A.annotated.jpg",
        "a.annotated.png",
        "a_2.annotated.png",
        f"{odd}.annotated.png",
    ]


@pytest.mark.skipif(IS_WINDOWS, reason="a link stands for a system that ignores case")
@pytest.mark.parametrize("names", [("A", "a"), ("\xe9", "e\u0301")])
@pytest.mark.parametrize("are_one", [False, True])
@pytest.mark.parametrize(
    ("flag", "end"), [("--pictures", "annotated.png"), ("--save-outputs", "outputs.npz")]
)
def test_no_input_replaces_anothers_file(tmp_path, pair, names, are_one, flag, end):
    (first, second), out = names, tmp_path / "out"
    photos = [tmp_path / str(at) / f"{name}.png" for at, name in enumerate(names)]
    for path in photos:
        path.parent.mkdir()
        write_photo(path, photo())
    out.mkdir()
    (out / f"{second}.{end}").touch()
    if (out / f"{first}.{end}").exists():
        are_one = True
    elif are_one:
        (out / f"{second}.{end}").unlink()
        (out / f"{second}.{end}").symlink_to(f"{first}.{end}")
    assert invoke("run", pair.config, *photos, flag, out).status == 0
    assert (out / f"{second}_2.{end}").exists() == are_one
    assert all((out / f"{name}.{end}").stat().st_size for name in names)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.jpg", "there is no file"), ("empty", "holds no input"), ("a.heic", "suffix")],
)
def test_inputs_are_checked_before_anything_runs(tmp_path, pair, name, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.heic").touch()
    assert cause in refusal("run", pair.config, tmp_path / "classifier.y", tmp_path / name)


def test_progress_shows_on_a_terminal_and_stays_out_of_the_results(tmp_path, pair, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    sample_files.write_photos(tmp_path / "photos", 3)
    words = ["run", str(pair.config), str(tmp_path / "photos")]
    plain = invoke(*words)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    assert main(words) == 0
    assert "3/3" in sys.stderr.getvalue()
    assert "3/3" not in plain.err
    assert sys.stdout.getvalue() == plain.out
