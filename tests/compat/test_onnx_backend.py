import warnings

import numpy as np
import pytest
from onnx import helper

import tidl
from tests.onnx_models import Model
from tidl.compat import onnx_backend

X = np.arange(12, dtype=np.float32).reshape(3, 4)
# Just past the suite's tolerance, as docs/drop-ins.md says. The node cases' test bounds them.
INEXACT = (
    "test_logsoftmax_small_log_probability_float32",
    "test_attention_4d_causal_fp16_expanded",
)


def test_an_input_that_must_be_constant_may_change():
    m = Model()
    shaped = m.Reshape(m.input([3, 4]), m.input([2], np.int64, "shape"), name="shaped")
    prepared, shape = onnx_backend.prepare(m.proto(shaped)), np.array([2, 6])
    np.testing.assert_array_equal(prepared.run([X, shape])[0], X.reshape(2, 6))
    np.testing.assert_array_equal(prepared.run([-X, shape])[0], -X.reshape(2, 6))
    shape[:] = 4, 3
    np.testing.assert_array_equal(prepared.run({"x": X, "shape": shape})[shaped], X.reshape(4, 3))
    with pytest.raises(tidl.TidlError, match="but 1 values came"):
        prepared.run(X)


def test_one_node():
    node = helper.make_node("Clip", ["x", "", "most"], ["y"])
    (result,) = onnx_backend.run_node(node, [X, np.float32(5)])
    np.testing.assert_array_equal(result, np.minimum(X, 5), strict=True)
    with pytest.raises(tidl.TidlError, match="'CUDA'"):
        onnx_backend.run_node(node, [X, np.float32(5)], "CUDA")


@pytest.mark.slow
def test_onnxs_own_suite_passes_or_is_refused():
    pytest.importorskip("onnx", "1.24", "older releases expect wrong results in some cases")
    from onnx.backend.test import BackendTest

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = BackendTest(onnx_backend, __name__).test_cases
    # These would be downloaded.
    cases.pop("OnnxBackendRealModelTest", None)
    passed, refused, wrong = [], [], []
    for kind in cases.values():
        for name in (name for name in dir(kind) if name.endswith("_cpu")):
            try:
                kind(name).debug()
                passed.append(name)
            except tidl.TidlError:
                refused.append(name)
            except AssertionError:
                wrong.append(name)
    print(f"{len(passed)} pass, {len(refused)} are refused")
    assert [name for name in wrong if not name.startswith(INEXACT)] == []
    assert len(passed) > 1000
