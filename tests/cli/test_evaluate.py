import dataclasses
import json

import numpy as np

import tidl
from tests.colour_data import colour_folders, colour_network, colour_samples
from tests.systems import IS_WINDOWS
from tests.tools.metrics.scenes import detector, write_coco
from tidl.cli.main import main


def evaluated(folder, network, data, *flags):
    tidl.save(network, folder / "model.tidl")
    return main(["eval", str(folder / "model.tidl"), str(data), *flags])


def test_it_prints_the_figures_and_names_unreadable_images(tmp_path, capsys):
    colour_folders(tmp_path)
    (tmp_path / "red/0.png").rename(tmp_path / "blue/misfiled.png")
    # Windows' names cannot hold the first 32 control characters.
    control = "9b" if IS_WINDOWS else "1b"
    (tmp_path / f"red/[b]ad{chr(int(control, 16))}.png").touch()
    assert evaluated(tmp_path, colour_network(), tmp_path, "--option", "NumberOfThreads=2") == 0
    assert capsys.readouterr().out.splitlines() == [
        "samples     12",
        "top-1       91.67%",
        "top-5       100.00%",
        "unreadable  1, left out of the figures:",
        f"  {tmp_path / 'red/[b]ad'}\\x{control}.png",
    ]


def test_labels_and_preprocessing_come_from_flags(tmp_path, capsys):
    colour_folders(tmp_path)
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    bare = dataclasses.replace(colour_network(()), preprocessing=None)
    assert evaluated(tmp_path, bare, tmp_path) == 1
    assert "--scale" in capsys.readouterr().err
    flags = ["--labels", str(tmp_path / "labels.txt"), "--scale", "1/255", "--json"]
    for order, top1 in (("RGB", 1), ("BGR", 1 / 3)):
        assert evaluated(tmp_path, bare, tmp_path, *flags, "--channel-order", order) == 0
        printed = json.loads(capsys.readouterr().out)
        assert (printed["top1"], len(printed["predictions"])) == (top1, 12)


def test_frames_go_in_as_they_are_and_take_no_preprocessing_flags(tmp_path, capsys):
    images, classes = colour_samples(6)
    path = tmp_path / "frames.npz"
    np.savez(path, x=np.float32(images[:, :4, :4].transpose(0, 3, 1, 2)), y=classes)
    assert evaluated(tmp_path, colour_network(), path) == 0
    assert "top-1       100.00%" in capsys.readouterr().out
    assert evaluated(tmp_path, colour_network(), path, "--scale", "2") == 1
    assert "apply to uint8 images" in capsys.readouterr().err


def test_a_detectors_figures(tmp_path, capsys):
    path, bare = write_coco(tmp_path), dataclasses.replace(detector(), postprocessing=None)
    assert evaluated(tmp_path, bare, path, "--boxes", "xyxy") == 0
    assert capsys.readouterr().out.splitlines() == [
        "samples     3",
        "mAP         50.00%",
        "mAP50       75.00%",
        "mAP75       25.00%",
        "mAP medium  50.00%",
    ]
    assert evaluated(tmp_path, detector(), path, "--threshold", "0.5", "--json") == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["top1"], printed["per_class"]["1"]) == (None, 0)


def test_agreement_needs_no_labels(tmp_path, capsys):
    colour_folders(tmp_path)
    tidl.save(colour_network(), tmp_path / "exact.tidl")
    swapped = tidl.Preprocessing(channel_order="BGR")
    network = dataclasses.replace(colour_network(), preprocessing=swapped)
    assert evaluated(tmp_path, network, tmp_path, "--reference", str(tmp_path / "exact.tidl")) == 0
    assert "agreement   33.33% (top class)" in capsys.readouterr().out
    assert evaluated(tmp_path, network, tmp_path / "red") == 1
    assert "--reference" in capsys.readouterr().err
