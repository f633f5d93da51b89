import dataclasses
import json

import numpy as np

import tidl
from tests.colour_data import colour_folders, colour_network, colour_samples
from tidl.cli.main import main


def evaluated(folder, network, data, *flags):
    tidl.save(network, folder / "model.tidl")
    return main(["eval", str(folder / "model.tidl"), str(data), *flags])


def test_it_prints_the_figures_and_names_unreadable_images(tmp_path, capsys):
    colour_folders(tmp_path)
    (tmp_path / "red/0.png").rename(tmp_path / "blue/misfiled.png")
    (tmp_path / "red/[b]ad\x1b.png").touch()
    assert evaluated(tmp_path, colour_network(), tmp_path, "--option", "NumberOfThreads=2") == 0
    assert capsys.readouterr().out.splitlines() == [
        "samples     12",
        "top-1       91.67%",
        "top-5       100.00%",
        "unreadable  1, left out of the figures:",
        f"  {tmp_path}/red/[b]ad\\x1b.png",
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
