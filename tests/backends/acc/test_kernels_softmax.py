"""The fixed-point softmax where TFLite's own tests cannot take it: down columns, and very long."""

import numpy as np
import pytest

from tests.backends.layers import assert_exact, network_of
from tidl import TidlError, instruction_sets
from tidl.graph.ops import Softmax
from tidl.graph.tensor import Tensor


def softmax(shape, scale=1 / 256):
    source, output = Tensor("x", shape, np.uint8, 0.2, 7), Tensor("y", shape, np.int8, scale, -128)
    return network_of((Softmax((1,), fixed_point=True), [source], [output]))


@pytest.mark.parametrize("name", instruction_sets())
@pytest.mark.parametrize("shape", [(3, 16, 70), (900, 16), (3, 512), (3, 4096), (3, 9000)])
def test_any_axis_and_any_total(name, shape):
    rng = np.random.default_rng(0)
    frame = rng.integers(0, 256, shape, np.uint8)
    frame[0], frame[1, 1:] = 9, 0
    assert_exact(softmax(shape), rng, name, [frame])


def test_its_result_must_be_in_256ths():
    with pytest.raises(TidlError, match="256th"):
        softmax((1, 4), 1 / 255)
