import numpy as np
import pytest

import tidl
from tests.quantization.graphs import (
    Graph,
    four_convolutions,
    quantized,
)

FRAME = np.ones((1, 3, 16, 16), np.float32)


@pytest.mark.parametrize(
    ("frames", "keywords", "message"),
    [
        ([], {}, "no frames"),
        ("photos", {}, "iterable of arrays, not str"),
        (None, {}, "iterable of arrays, not NoneType"),
        ([FRAME, FRAME[:, :2]], {}, r"frame 1: .*must have shape \(1, 3, 16, 16\)"),
        ([FRAME.astype(np.float64)], {}, "must be float32, not float64"),
        ([FRAME * np.nan], {}, "frame 0: input 'input' holds infinity or NaN"),
        ([FRAME * 3e38], {}, "holds infinity or NaN, so it has no range"),
        ([FRAME], {"ranges": "entropy"}, "mse, minmax, percentile"),
        ([FRAME], {"percentile": 0.9999}, "above 50"),
        ([FRAME], {"min_agreement": 99}, "a share from 0 to 1"),
        ([FRAME], {"metric": "top1"}, "give a function"),
        ([FRAME], {"metric": lambda exact, given: None}, "the metric gave None"),
        ([FRAME], {"keep_float": "conv5"}, "no layer named 'conv5'.*nearest names"),
        ([FRAME], {"keep_float": ["relu1.out"]}, "a tensor, computed by layer 'relu1'"),
    ],
)
@pytest.mark.filterwarnings("ignore::tidl.TidlWarning")
def test_bad_arguments_are_refused(frames, keywords, message):
    with pytest.raises(tidl.TidlError, match=message):
        tidl.quantize(four_convolutions(), frames, **keywords)


def test_weights_that_are_not_numbers_are_refused():
    graph = Graph()
    output = graph.conv(graph.conv(graph.image()))
    graph.op("conv2").weights[0, 0] = np.nan
    with pytest.raises(tidl.TidlError, match="layer 'conv2' has infinity or NaN"):
        quantized(graph.build(output))


def test_only_float_networks_are_taken():
    with pytest.raises(tidl.TidlError, match="already quantized"):
        quantized(quantized(four_convolutions()))
    with pytest.raises(TypeError, match=r"tidl\.load"):
        tidl.quantize("model.onnx", [FRAME])
