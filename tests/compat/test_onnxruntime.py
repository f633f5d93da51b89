"""Each program runs on onnxruntime and on its stand-in, and must see the same."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest

import tidl
from tests.onnx_models import Model, declare
from tests.runtime.rigs import PATIENCE, run_script
from tidl.compat import onnxruntime as stand_in

BOTH = (onnxruntime, stand_in)
X = np.random.default_rng(0).normal(size=(2, 3, 9, 12)).astype(np.float32)


def two_outputs():
    m = Model()
    features = m.conv(m.input(["batch", 3, None, "width"]), 3, 4, name="conv")
    proto = m.proto(features, m.GlobalAveragePool(features, name="pool"))
    proto.graph.output[0].CopyFrom(declare(features, ["batch", 4, "rows", "width"]))
    proto.graph.output[1].CopyFrom(declare("pool:0", ["batch", 4, 1, 1]))
    proto.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    proto.producer_name, proto.doc_string, proto.graph.doc_string = "me", "model", "graph"
    onnx.helper.set_model_props(proto, {"character": "a\n字\n", "stride": "32"})
    return proto.SerializeToString()


MODEL = two_outputs()


def assert_same(program):
    expected, found = map(program, BOTH)
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, strict=True)


def described(session):
    metadata = session.get_modelmeta()
    return (
        [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())],
        {name: getattr(metadata, name) for name in dir(metadata) if not name.startswith("_")},
        session.get_providers(),
        session.get_provider_options(),
    )


def test_a_path_of_any_name_or_bytes_is_described_alike(tmp_path):
    path = tmp_path / "weights.bin"
    path.write_bytes(MODEL)
    expected = described(onnxruntime.InferenceSession(MODEL, providers=["CPUExecutionProvider"]))
    for source in (path, str(path), MODEL):
        assert described(stand_in.InferenceSession(source)) == expected


def test_outputs_by_name_at_any_size():
    def program(ort):
        session = ort.InferenceSession(MODEL)
        results = session.run(None, {"x": X})
        assert type(results) is list
        results += session.run(["pool:0", "conv:0"], {"x": X[:1, :, ::2]})
        return results + session.run([], {"x": X[:1].tolist()})

    assert_same(program)


@pytest.mark.parametrize("shape", [None, ["a", "b"]], ids=["no shape", "no usual size"])
def test_sizes_that_need_another_reading(shape):
    m = Model()
    content = m.proto(m.Softmax(m.Reshape(m.input(shape), [-1, 11]))).SerializeToString()

    def program(ort):
        session = ort.InferenceSession(content)
        frames = [X.ravel()[: 22 * n].reshape(n, 22) for n in (1, 3, 1)]
        return [session.run(None, {"x": frame})[0] for frame in frames]

    assert_same(program)


@pytest.mark.parametrize("threshold", [0.0, 0.6, 2.0])
def test_detections_come_without_padding(threshold):
    m = Model()
    boxes, scores = m.input([1, 20, 4], name="boxes"), m.input([1, 2, 20], name="scores")
    chosen = m.NonMaxSuppression(boxes, scores, [10], [0.3], [threshold])
    kept = m.Gather(boxes, m.Gather(chosen, np.int64(2), axis=1), axis=1)
    content = m.proto(chosen, kept).SerializeToString()
    feed = {"boxes": m.normal(1, 20, 4), "scores": m.random.random((1, 2, 20), np.float32)}
    assert_same(lambda ort: ort.InferenceSession(content).run(None, feed))


def test_bindings_and_values():
    def program(ort):
        session, frame = ort.InferenceSession(MODEL), X.copy()
        binding, pooled = session.io_binding(), np.zeros((2, 4, 1, 1), np.float32)
        value = ort.OrtValue.ortvalue_from_numpy(frame)
        assert (value.shape(), value.data_type()) == ([2, 3, 9, 12], "tensor(float)")
        binding.bind_input("x", "cpu", 0, np.float32, value.shape(), value.data_ptr())
        binding.bind_output("pool:0", "cpu", 0, np.float32, pooled.shape, pooled.ctypes.data)
        binding.bind_output("conv:0")
        value.update_inplace(-X)
        session.run_with_iobinding(binding)
        wrapped = session.run_with_ort_values(["conv:0"], {"x": value})
        return [pooled, *binding.copy_outputs_to_cpu(), wrapped[0].numpy()]

    assert_same(program)


def test_run_async():
    def program(ort):
        options, calls, feed = ort.SessionOptions(), queue.SimpleQueue(), {"x": X}
        options.intra_op_num_threads = 2
        session = ort.InferenceSession(MODEL, options)
        session.run_async(["pool:0"], feed, lambda *given: calls.put(given), "mine")
        outputs, *rest = calls.get(timeout=PATIENCE)
        assert rest == ["mine", ""]
        # onnxruntime cannot end a session while its callback runs.
        kept.append(session)
        return outputs

    kept = []
    assert_same(program)


def test_options_have_the_same_defaults_and_fix_open_sizes():
    for kind in ("SessionOptions", "RunOptions"):
        theirs, ours = (getattr(ort, kind)() for ort in BOTH)
        for name in (name for name in ours.__dataclass_fields__ if not name.startswith("_")):
            expected = getattr(theirs, name)
            assert getattr(ours, name) == getattr(expected, "value", expected)
        with pytest.raises(AttributeError, match="threds"):
            ours.threds = 1

    def shapes(ort):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_free_dimension_override_by_name("width", 12)
        options.add_free_dimension_override_by_denotation("DATA_BATCH", 2)
        return described(ort.InferenceSession(MODEL, options))[0]

    assert shapes(stand_in) == shapes(onnxruntime)


def test_the_thread_count_applies():
    script = """
        from tests.compat.test_onnxruntime import MODEL, stand_in
        options, before = stand_in.SessionOptions(), thread_ids()
        options.intra_op_num_threads = 1
        session = stand_in.InferenceSession(MODEL, options)
        assert thread_ids() == before
        stand_in.install()
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail
        print(InferenceSession is type(session), issubclass(Fail, tidl.TidlError))
    """
    assert run_script(script) == "True True\n"


def test_a_missing_provider_warns():
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    for ort in BOTH:
        with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
            session = ort.InferenceSession(MODEL, providers=providers)
        assert session.get_providers() == ["CPUExecutionProvider"]


def test_settings_that_would_be_missed_are_refused_by_name():
    for name, value in [("enable_profiling", True), ("optimized_model_filepath", "out.onnx")]:
        options = stand_in.SessionOptions()
        setattr(options, name, value)
        with pytest.raises(tidl.TidlError, match=name):
            stand_in.InferenceSession(MODEL, options)
    for name, call in {
        "register_custom_ops_library": lambda: options.register_custom_ops_library("ops.so"),
        "ep.context_enable": lambda: options.add_session_config_entry("ep.context_enable", "1"),
        "'cuda'": lambda: stand_in.OrtValue.ortvalue_from_numpy(X, "cuda"),
        "device_id=": lambda: stand_in.InferenceSession(MODEL, device_id=1),
    }.items():
        with pytest.raises(tidl.TidlError, match=name):
            call()


def stopped(ort):
    options = ort.RunOptions()
    options.terminate = True
    ort.InferenceSession(MODEL).run(None, {"x": X}, options)


def unknown_operator(ort):
    m = Model()
    ort.InferenceSession(m.proto(m.Odd(m.input(["n", "c"]), domain="my")).SerializeToString())


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda ort: ort.InferenceSession("absent.onnx"), "absent.onnx"),
        (lambda ort: ort.InferenceSession(MODEL[:99]), "cut short"),
        (lambda ort: ort.InferenceSession(MODEL).run(None, {"y": X}), r"\['x'\] are missing"),
        (lambda ort: ort.InferenceSession(MODEL).run(None, {"x": X, "y": X}), "'y'"),
        (lambda ort: ort.InferenceSession(MODEL).run(["z"], {"x": X}), "'z'"),
        (lambda ort: ort.InferenceSession(MODEL).run(None, {"x": X[0]}), "must have shape"),
        (lambda ort: ort.InferenceSession(MODEL).run(None, {"x": X[:, :2]}), "must have shape"),
        (lambda ort: ort.InferenceSession(MODEL).run(None, {"x": X.astype(float)}), "float64"),
        (stopped, "terminate"),
        (unknown_operator, "Odd"),
    ],
)
def test_a_mistake_raises_the_same_class(mistake, words):
    with pytest.raises(Exception) as theirs:
        mistake(onnxruntime)
    kind = getattr(stand_in.capi.onnxruntime_pybind11_state, theirs.typename, theirs.type)
    with pytest.raises(kind, match=words) as ours:
        mistake(stand_in)
    assert isinstance(ours.value, tidl.TidlError)
