"""GridSample, and cubic and antialiased resizing, against onnxruntime."""

from itertools import product

import numpy as np
import pytest

import tidl
from tests.onnx_models import Model, assert_close, oracle


def assert_agrees(path, *frames):
    """Also after saving."""
    saved = path.with_suffix(".tidl")
    tidl.save(tidl.load(path), saved)
    with tidl.Session(tidl.load(saved)) as session:
        results = session.run(frames if len(frames) > 1 else frames[0])
    assert_close(results, oracle(path, *frames).values(), 1e-5)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("opset", "mode"),
    [(16, "bilinear"), (16, "bicubic"), (20, "nearest"), (20, "linear"), (20, "cubic")],
)
def test_grid_sample(tmp_path, opset, mode, padding):
    model = Model(opset)
    image, grid = model.normal(2, 3, 5, 8), model.normal(2, 9, 20, 2, deviation=1.5)
    grid[:, 0] = np.rint(grid[:, 0] * 8) / 8  # Ties, and the edges themselves.
    inputs = model.input(image.shape), model.input(grid.shape, name="grid")
    outputs = [
        model.GridSample(*inputs, mode=mode, padding_mode=padding, align_corners=corners)
        for corners in (0, 1)
    ]
    assert_agrees(model.save(tmp_path, *outputs), image, grid)


@pytest.mark.parametrize(
    "convention", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize(("mode", "antialias"), [("cubic", 0), ("cubic", 1), ("linear", 1)])
def test_resize(tmp_path, mode, antialias, convention):
    model = Model(19)
    source, outputs = model.input((2, 3, 12, 17)), []
    targets = [("", [2, 3, 30, 20]), ("", [2, 3, 5, 7]), ("", [2, 3, 12, 4]), ([1, 1, 0.6, 1.7],)]
    for target, (coefficient, excludes) in product(targets, [(-0.75, 0), (-0.5, 1)]):
        options = {"cubic_coeff_a": coefficient, "exclude_outside": excludes}
        options |= {"antialias": antialias, "coordinate_transformation_mode": convention}
        outputs.append(model.Resize(source, "", *target, mode=mode, **options))
    assert_agrees(model.save(tmp_path, *outputs), model.normal(2, 3, 12, 17))


def test_they_follow_open_axes(tmp_path):
    model = Model(19)
    x = model.input(["batch", 2, "height", "width"])
    sizes = model.Concat(model.Shape(x, end=2), [6, 6], axis=0)
    fixed = model.Resize(x, "", "", sizes, mode="linear", antialias=1)
    grown = model.Resize(x, "", [1, 1, 1.5, 2], mode="cubic")
    sampled = model.GridSample(fixed, model.Transpose(grown, perm=[0, 2, 3, 1]))
    best = model.GatherElements(sampled, model.TopK(grown, [2], axis=2, outputs=2)[1], axis=2)
    path = model.save(tmp_path, sampled, best)
    with tidl.Session(tidl.load(path, input_shapes={"x": (1, 2, 6, 6)})) as session:
        for frame in (model.normal(3, 2, 9, 14), model.normal(2, 2, 4, 5)):
            assert_close(session.run(frame), oracle(path, frame).values())


def test_a_volume_is_refused(tmp_path):
    model = Model(20)
    sampled = model.GridSample(model.input((1, 1, 2, 2, 2)), model.normal(1, 2, 2, 2, 3))
    with pytest.raises(tidl.TidlError, match="needs 4 axes"):
        tidl.load(model.save(tmp_path, sampled))
