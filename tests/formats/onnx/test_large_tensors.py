"""Large initializers are read apart from the rest of the file. Protobuf is the judge."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tidl import TidlError
from tidl.formats.onnx.large_tensors import split_model
from tidl.formats.onnx.parsing import parse_model


def model_of(*sizes, seed=0):
    rng = np.random.default_rng(seed)
    tensors = [
        numpy_helper.from_array(rng.random(size, np.float32), f"w{seed}_{at}")
        for at, size in enumerate(sizes)
    ]
    return helper.make_model(helper.make_graph([], "odd", [], [], tensors))


def field(number, content):
    length = [len(content) >> shift & 127 | 128 for shift in (0, 7, 14)]
    return bytes([number << 3 | 2, *length, 0]) + content


def two_values_of_raw_data():
    first, second = (model_of(9000, seed=seed).graph.initializer[0] for seed in (1, 2))
    return field(7, field(5, first.SerializeToString() + field(9, second.raw_data)))


@pytest.mark.parametrize(
    ("more", "apart"),
    [
        (b"", [1, 3]),
        # A second graph is merged into the first.
        (model_of(5, 9000, seed=1).SerializeToString(), [1, 3, 5]),
        (two_values_of_raw_data(), [1, 3, 4]),
        # Unknown fields: of each fixed width, and a group.
        (b"\x79" + bytes(8) + b"\x7d" + bytes(4), [1, 3]),
        (b"\x7b\x7c", []),
    ],
    ids=["plain", "merged", "repeated", "fixed", "group"],
)
def test_initializers_are_protobufs_and_outlive_the_file(tmp_path, more, apart):
    content = model_of(3, 9001, 100, 20_000).SerializeToString() + more
    (path := tmp_path / "model.onnx").write_bytes(content)
    assert list(split_model(path)[1]) == apart
    found = [parse_model(source).graph.initializers for source in (path, content)]
    path.write_bytes(bytes(len(content)))
    wanted = onnx.load_from_string(content).graph.initializer
    for arrays in found:
        np.testing.assert_equal(arrays, {x.name: numpy_helper.to_array(x) for x in wanted})
        assert all(x.flags.aligned and not x.flags.writeable for x in arrays.values())


@pytest.mark.parametrize("kept", [3, 30, 20_000, -9])
def test_a_file_that_is_cut_short_is_refused(kept):
    with pytest.raises(TidlError, match="cut short"):
        parse_model(model_of(9000).SerializeToString()[:kept])
