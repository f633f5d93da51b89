"""The detection kernel against the reference arithmetic, bit for bit."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidl._core.exec.buffer import Buffer
from tidl._core.exec.workspace import Workspace
from tidl.backends.acc.ssd import ssd_kernel
from tidl.graph.ops.ssd import DetectionOutput, Head
from tidl.graph.tensor import Tensor

GUARD = 16


def run_kernel(op, values, inputs, output):
    edges = [
        (x.astype(int) - t.limits[0]).astype("u1") for x, t in zip(values, inputs, strict=True)
    ]
    guarded = np.full(output.size + 2 * GUARD, 77, np.float32)
    edges.append(guarded[GUARD:-GUARD])
    step = (ssd_kernel(op, inputs, [output]), [(0, 0), (1, 0), (2, 0)])
    workspace = Workspace([step], Buffer(0), [edge.nbytes for edge in edges], 2, 1)
    # The second frame finds the first one's scratch.
    workspace.run([np.flip(edges[0]).copy(), ~edges[1], edges[2]])
    workspace.run(edges)
    assert (guarded[:GUARD] == 77).all() and (guarded[-GUARD:] == 77).all()
    return edges[2].reshape(output.shape)


def assert_same_bits(op, values, inputs):
    output = Tensor("detections", (op.detections, 7), np.float32)
    op.check(inputs, [output])
    with np.errstate(all="ignore"):
        (expected,) = op.compute(values, inputs, [output])
    found = run_kernel(op, values, inputs, output)
    np.testing.assert_array_equal(found, expected)
    assert found.tobytes() == expected.tobytes()
    return found


@st.composite
def heads(draw):
    # 255, 256 and 257 cells lie around the kernel's screening run.
    grid = draw(st.sampled_from([(1, 1), (3, 2), (7, 1), (3, 3), (15, 17), (16, 16), (1, 257)]))
    sizes = draw(st.lists(st.tuples(*[st.floats(2, 60)] * 2), min_size=1, max_size=3))
    variances = draw(st.sampled_from([(0.1, 0.1, 0.2, 0.2), (1.0, 0.3, 0.5, 0.05), (0.0,) * 4]))
    return Head(grid, (100.0, 75.0), (100 / grid[0], 75 / grid[1]), 0.5, variances, tuple(sizes))


@st.composite
def operations(draw):
    classes = draw(st.integers(1, 6))
    return DetectionOutput(
        heads=tuple(draw(st.lists(heads(), min_size=1, max_size=3))),
        classes=classes,
        background=draw(st.integers(-1, classes - 1)),
        score_threshold=draw(st.sampled_from([0.15, 0.0, 0.01, 0.25, 0.5, 0.9, 1.0])),
        overlap_threshold=draw(st.sampled_from([0.45, 0.0, 0.1, 0.9, 1.0])),
        detections=draw(st.sampled_from([20, 1, 3, 100])),
        eta=draw(st.sampled_from([1.0, 0.9, 0.5])),
        top_k=draw(st.sampled_from([40, 1, 2, 7, 10**9, None])),
    )


@settings(max_examples=120)
@given(
    operations(),
    st.sampled_from([np.int8, np.uint8]),
    st.sampled_from([0.05, 1e-4, 0.3, 50.0]),
    st.sampled_from([range(256), range(120, 123), [0, 255]]),
    st.integers(0, 2**32 - 1),
)
def test_random_layers(op, dtype, scale, pool, seed):
    rng = np.random.default_rng(seed)
    inputs = [
        Tensor("offsets", (op.priors * 4,), dtype, scale, int(rng.integers(100))),
        Tensor("scores", (op.priors * op.classes,), dtype, scale),
    ]
    values = [tensor.every_value()[rng.choice(pool, tensor.size)] for tensor in inputs]
    assert_same_bits(op, values, inputs)


@pytest.mark.parametrize("scale", [0.03, 0.25])
def test_screening_loses_no_class_at_the_threshold(scale):
    """One cell for every gap below the background; those that pass are counted in closed form."""
    head = Head((256, 1), (256.0, 1.0), (1.0, 1.0), 0.5, (0.0,) * 4, ((0.5, 0.5),))
    op = DetectionOutput((head,), 2, 0, score_threshold=0.01, overlap_threshold=0.5, detections=256)
    inputs = [Tensor("offsets", (1024,), np.uint8, 1), Tensor("scores", (512,), np.uint8, scale)]
    scores = np.concatenate([np.full(256, 255), np.arange(256)]).astype(np.uint8)
    found = assert_same_bits(op, [np.zeros(1024, np.uint8), scores], inputs)
    assert (found[:, 0] == 0).sum() == int(np.log(99) / scale) + 1
