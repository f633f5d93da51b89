"""Files that tidl 0.1.0 wrote still open whole, and give the outputs that it gave.

Beside each file, an .npz holds an input and 0.1.0's outputs, by tensor name.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tidl

pytestmark = pytest.mark.filterwarnings("ignore::tidl.TidlWarning")

FOLDER = Path(__file__).parent / "version_1"
NAMES = sorted(path.stem for path in FOLDER.glob("*.npz"))
KINDS = """
    argmax average_pool broadcast cast concat convolution dense detection_output
    detection_postprocess elementwise gather gather_nd matrix_product max_pool non_max_suppression
    pad pointwise reduce reshape resize select slice softmax split top_k transpose user_defined
"""
# Their float outputs pass through exp or BLAS, whose last bit depends on the CPU. CpuAcc's floats
# are computed in float32, so those of any file may differ in their last bits.
INEXACT = ("floats", "quantized", "tflite_detector", "ti_detector")
UDL = tidl.UDLRegistry()


@UDL.register("Repeat")
def repeat(x, context):
    shapes = [(7, 5), (3,)] if context.blob[1] else [x.shape]
    return [np.resize(x, shape) * context.blob[0] for shape in shapes]


def contents(name):
    """A file's description and arrays, read without tidl."""
    arrays = safetensors.numpy.load_file(FOLDER / f"{name}.tidl")
    return json.loads(arrays.pop("network").tobytes()), arrays


def recorded(name, side):
    with np.load(FOLDER / f"{name}.npz") as arrays:
        return [arrays[tensor] for tensor in contents(name)[0][f"{side}_names"]]


def assert_outputs(name, results, is_reference=False):
    for number, (result, expected) in enumerate(
        zip(results, recorded(name, "output"), strict=True)
    ):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), number
        if (name in INEXACT or not is_reference) and expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, 1e-6, 1e-7, err_msg=f"output {number}")
        else:
            np.testing.assert_array_equal(result, expected, err_msg=f"output {number}")


def assert_holds(found, stored, arrays, where):
    """Every stored field has its value in the attribute of the same name."""
    if isinstance(stored, dict):
        for field, value in stored.items():
            assert_holds(getattr(found, field), value, arrays, f"{where}.{field}")
    elif isinstance(stored, list):
        for number, pair in enumerate(zip(found, stored, strict=True)):
            assert_holds(*pair, arrays, f"{where}[{number}]")
    elif isinstance(found, np.ndarray):
        np.testing.assert_array_equal(found, arrays[stored], err_msg=where, strict=True)
    else:
        assert found == stored, where


@pytest.fixture(params=["as released", "saved again"])
def path(request, name, tmp_path):
    released = FOLDER / f"{name}.tidl"
    if request.param == "as released":
        return released
    tidl.save(tidl.load(released), tmp_path / released.name)
    return tmp_path / released.name


def test_the_files_hold_all_that_version_1_can():
    networks = [contents(name)[0] for name in NAMES]
    operations = [layer["op"] for network in networks for layer in network["layers"]]

    def values(field, records=operations):
        return {record[field] for record in records if field in record}

    assert values("kind") == set(KINDS.split())
    assert values("averaging") == {"rescaled", "half_up", "half_away"}
    assert values("blending") == {"fixed", "float32"}
    stages = [op["stage"] for op in operations if op.get("stage")]
    assert values("rounding", stages) == {"half_up", "twice", "float32", "float64"}
    for part in ("board", "calibration", "constants", "labels", "preprocessing"):
        assert any(network[part] for network in networks), part


@pytest.mark.parametrize("name", NAMES)
def test_a_file_opens_whole(name, path):
    network, (stored, arrays) = tidl.load(path), contents(name)
    for layer in stored["layers"]:
        layer["kind"] = layer.pop("op")["kind"]
    for side in ("input", "output"):
        stored[f"{side}s"] = [stored["tensors"][tensor] for tensor in stored[f"{side}_names"]]
    for part in ("inputs", "outputs", "layers", "labels", "preprocessing", "calibration"):
        assert_holds(getattr(network, part), stored[part], arrays, part)
    assert set(network.tensors) == set(stored["tensors"])
    for tensor, fields in stored["tensors"].items():
        assert_holds(network.tensors[tensor], fields, arrays, tensor)


@pytest.mark.parametrize("backends", [("CpuAcc", "CpuRef"), ("CpuRef",)], ids="+".join)
@pytest.mark.parametrize("name", NAMES)
def test_a_file_gives_the_released_outputs(name, path, backends):
    with tidl.Session(tidl.load(path), udl=UDL, backends=backends) as session:
        assert_outputs(name, session.run(recorded(name, "input")), backends == ("CpuRef",))


@pytest.mark.parametrize("name", ["ti_classifier", "ti_detector"])
def test_a_board_s_layer_groups_run_on_two_devices(name, path):
    records = contents(name)[0]["board"]["layers"]
    layers = tidl.inspect(tidl.load(path)).layers
    assert [layer.group for layer in layers] == [records[layer.index]["group"] for layer in layers]
    configuration = tidl.Configuration(network_binary=path)
    with (
        tidl.Executor(tidl.DeviceType.EVE, {tidl.DeviceId.ID0}, configuration, 1) as first,
        tidl.Executor(tidl.DeviceType.DSP, {tidl.DeviceId.ID0}, configuration, 2) as second,
    ):
        pipeline = tidl.ExecutionObjectPipeline([first[0], second[0]])
        tidl.allocate_memory([pipeline])
        (frame,), (expected,) = recorded(name, "input"), recorded(name, "output")
        np.frombuffer(pipeline.get_input_buffer(), frame.dtype)[:] = frame.ravel()
        pipeline.process_frame_start_async()
        assert pipeline.process_frame_wait()
        result = np.frombuffer(pipeline.get_output_buffer(), expected.dtype)
        assert_outputs(name, [result.reshape(expected.shape)])


def test_a_quantized_file_still_agrees_with_litert():
    """`expected` is the float model's answer from LiteRT; `stored` is what version 1 computed."""
    network = tidl.load(FOLDER / "litert_classifier.tidl")
    case = json.loads((FOLDER / "litert_classifier.json").read_text())
    frame = (np.arange(16 * 16 * 3, dtype=np.float32) % 23 / 4 - 2.75).reshape(1, 16, 16, 3)
    with tidl.Session(network) as session:
        (result,) = session.run(frame)
    np.testing.assert_allclose(result, case["stored"], rtol=1e-6)
    np.testing.assert_allclose(result, case["expected"], atol=0.03)
    assert network.labels == tuple("abcdefghij")
    assert network.preprocessing == tidl.Preprocessing("letterbox", mean=(127.5,))
    assert network.calibration.frames == 8
