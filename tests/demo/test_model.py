import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import tidl
from tidl import demo
from tidl.demo.drawing import draw_digits

TRAINING_SCRIPT = Path(__file__).parents[2] / "tools" / "train_demo.py"


def accuracy(network, images, digits):
    with tidl.Session(network) as session:
        answers = [session.run(image[None])[0].argmax() for image in images]
    return np.mean(answers == digits)


def test_no_two_drawings_are_alike():
    assert len(np.unique(draw_digits(200)[0], axis=0)) == 200


def test_the_model_reads_real_digits(data):
    with np.load(data / "samples/mnist_2000.npz") as samples:
        assert accuracy(tidl.load(demo.CONFIG_PATH), samples["x"][::8], samples["y"][::8]) > 0.97


@pytest.mark.slow
def test_the_training_script_learns(tmp_path, monkeypatch):
    images, digits = draw_digits(200, seed=1)
    np.savez(tmp_path / "digits.npz", x=images, y=digits)
    arguments = [str(tmp_path / "digits.npz"), "--epochs", "10", "--out", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["train_demo.py", *arguments])
    runpy.run_path(str(TRAINING_SCRIPT), run_name="__main__")
    network = tidl.load(tmp_path / demo.NET_PATH.name, tmp_path / demo.PARAM_PATH.name)
    assert accuracy(network, *draw_digits(50, seed=2)) > 0.8
