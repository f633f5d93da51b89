"""A damaged file with open axes gives a network at another size, or a TidlError."""

import random
from collections import Counter

import pytest

import tidl
from tests.formats.onnx import open_graphs as graphs
from tests.fuzz import mutations

STEPS = (graphs.positions, graphs.scaling_through_floats, graphs.padding_to_blocks, graphs.pool)


@pytest.mark.parametrize("reader", ["onnx", "native"])
def test_damaged_files(tmp_path, reader):
    path = graphs.open_graph(tmp_path, 0, STEPS)
    if reader == "native":
        tidl.save(tidl.load(path), path := tmp_path / "saved.tidl")
    original, outcomes = path.read_bytes(), Counter()
    for number in range(60):
        (damaged,) = getattr(mutations, reader)(random.Random(number), original, tmp_path)
        try:
            resized = tidl.load(damaged).resized({"x": (2, 3, 5, 8)})
        except tidl.TidlError:
            outcomes["refused"] += 1
        else:
            outcomes["resized"] += 1
            assert resized.tensors["x"].shape == (2, 3, 5, 8)
    assert outcomes.keys() == {"refused", "resized"}
