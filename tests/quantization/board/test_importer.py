"""`tidl.model_import` and `tidl_model_import`: the keys, the samples and the files."""

import cv2
import numpy as np
import pytest

import tidl
from tests.onnx_models import Model
from tests.quantization.board.importing import (
    assert_follows,
    draw,
    float_outputs,
    imported,
    keys_for,
    real_outputs,
)
from tidl.cli.model_import import main
from tidl.formats.ti import records
from tidl.formats.ti.ranges import measure_ranges
from tidl.formats.ti.reader import read_model, read_net

pytestmark = pytest.mark.filterwarnings("error")
SHAPE = (1, 3, 8, 6)
FRAMES = draw(*SHAPE)
CONFIGURATION = """\
# A comment
modelType = 2
inputNetFile     = "model.onnx"
inputParamsFile  = "model.onnx"
outputNetFile    = "net.bin"
outputParamsFile = "param.bin"
inWidth = 6
inHeight = 8
inNumChannels = 3
inQuantFactor = 16320
sampleInData = frames.y
rawSampleInData = 1
numSampleInData = 4
layersGroupId    = 0 1 1 2 2 0
Conv2dKernelType = 0 1 0 0 0 0
"""


def write_model(folder, shape=SHAPE):
    m = Model()
    x = m.Relu(m.conv(m.input(shape), 3, 8), name="features")
    x = m.Flatten(m.GlobalAveragePool(m.Relu(m.conv(x, 8, 8))))
    return m.save(folder, m.Gemm(x, m.normal(8, 4)))


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path)


@pytest.fixture
def keys(model, tmp_path):
    return keys_for(model, tmp_path, FRAMES)


def written(folder):
    return [(folder / name).read_bytes() for name in ("net.bin", "param.bin")]


@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.lower().replace(" = ", "\t=\t").replace("= 6", "= 6  # wide"),
    ],
)
def test_the_command_writes_what_python_does(keys, tmp_path, monkeypatch, capsys, saved):
    monkeypatch.chdir(tmp_path)
    tidl.model_import(**keys, layersGroupId=[0, 1, 1, 2, 2, 0], conv2dKernelType="0 1 0 0 0 0")
    expected = written(tmp_path)
    (tmp_path / "net.bin").unlink()
    (tmp_path / "import.txt").write_bytes(saved(CONFIGURATION).encode())
    assert main(["import.txt"]) == 0
    assert written(tmp_path) == expected
    assert "Input data_0: int8 (1, 3, 8, 6), in steps of 0.015625" in capsys.readouterr().out
    rows = np.frombuffer(expected[0], "<i4")[8:].reshape(256, 473)[:6]
    assert rows[:, records.GROUP_WORD].tolist() == [0, 1, 1, 2, 2, 0]
    assert rows[:, 469].tolist() == [0, 1, 1, 2, 2, 255]
    assert rows[1:3, 29].tolist() == [1, 0]


def test_the_command_names_a_bad_line(tmp_path, capsys):
    (tmp_path / "import.txt").write_text("modelType = 2\nnumParamBit = 8\n")
    assert main([str(tmp_path / "import.txt")]) == 1
    assert "line 2: unknown key 'numParamBit'; did you mean numParamBits" in capsys.readouterr().err


def test_the_ranges_are_the_accumulators_extremes(keys, tmp_path):
    tidl.model_import(**keys)
    model = read_model(tmp_path / "net.bin", tmp_path / "param.bin")
    frames = [[x] for x in np.fromfile(keys["sampleInData"], np.int8).reshape(FRAMES.shape)]
    assert measure_ranges(model, frames).net.layers[:3] == model.net.layers[:3]


@pytest.mark.filterwarnings("ignore:on the calibration frames")
@pytest.mark.parametrize("bits", [4, 8, 9])
def test_weights_fill_their_bits(keys, tmp_path, bits):
    tidl.model_import(**keys, numParamBits=bits)
    weights = read_model(tmp_path / "net.bin", tmp_path / "param.bin").parameters[1]["weights"]
    assert weights.itemsize == (1 if bits <= 8 else 2)
    assert 0.9 * 2**bits <= np.ptp(weights) < 2**bits


@pytest.mark.parametrize(("added", "steps"), [(50, [3, -3, 2]), (25, [2, -2, 2]), (75, [3, -3, 3])])
def test_quant_round_add(tmp_path, added, steps):
    m = Model()
    weights = np.float32([-100, 155, 2.6, -2.6, 2.3]).reshape(5, 1, 1, 1) / 256
    path = m.save(tmp_path, m.Conv(m.input((1, 1, 4, 4)), weights))
    imported(path, tmp_path, draw(1, 4, 4), quantRoundAdd=added)
    stored = read_model(tmp_path / "net.bin", tmp_path / "param.bin").parameters[1]["weights"]
    assert (stored.ravel()[2:].astype(int) - 100).tolist() == steps


def test_open_sides_take_the_configurations_size(tmp_path):
    path = write_model(tmp_path, ("batch", 3, "height", "width"))
    with pytest.raises(tidl.TidlError, match="inHeight is missing"):
        imported(path, tmp_path, FRAMES)
    network = imported(path, tmp_path, FRAMES, inHeight=8, inWidth=6)
    assert_follows(real_outputs(network, FRAMES[0]), float_outputs(path, FRAMES[0]))


def test_a_model_can_end_early(keys):
    assert tidl.model_import(**keys, outDataNamesList="features:0").outputs[0].shape == (1, 8, 8, 6)


def test_random_weights_need_no_samples(keys, tmp_path):
    tidl.model_import(**keys)
    real = written(tmp_path)[1]
    tidl.model_import(**{key: keys[key] for key in keys if "ample" not in key}, randParams=True)
    assert len(written(tmp_path)[1]) == len(real) and written(tmp_path)[1] != real


@pytest.mark.parametrize(("signed", "q"), [(0, 255), (1, 32640)])
def test_the_usual_q(keys, tmp_path, signed, q):
    tidl.model_import(**keys | {"inQuantFactor": -1, "inElementType": signed})
    (tensor,) = read_net(tmp_path / "net.bin").layers[0].outputs
    assert (tensor.signed, tensor.q) == (signed, q)


OWN = {"preProcType": 256, "inMean": [120, 100, 140], "inScale": [0.02, 0.01, 0.015]}


@pytest.mark.parametrize(
    ("given", "real", "dtype"),
    [
        ({"preProcType": 4}, lambda rgb: rgb[..., ::-1], np.uint8),
        ({"preProcType": 5}, lambda rgb: (rgb - 128) / 128, np.int8),
        (OWN, lambda rgb: (rgb - OWN["inMean"]) * OWN["inScale"], np.int8),
        (OWN | {"inElementType": 0}, lambda rgb: (rgb - OWN["inMean"]) * OWN["inScale"], np.uint8),
        ({"preProcType": 256, "inScale": 1 / 255, "inElementType": 0}, lambda x: x / 255, np.uint8),
    ],
)
def test_photos(model, keys, tmp_path, given, real, dtype):
    photo = np.random.default_rng(0).integers(0, 256, (8, 6, 3), np.uint8)
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos/a.png"), photo)
    files = {key: value for key, value in keys.items() if key.endswith("File")}
    network = tidl.model_import(**files, sampleInData=tmp_path / "photos", **given)
    frame = tidl.preprocess(photo, network)
    assert frame.dtype == dtype
    if "inElementType" in given:
        np.testing.assert_array_equal(frame[0], photo.transpose(2, 0, 1)[::-1])
    expected = float_outputs(
        model, real(photo[..., ::-1] * 1.0).transpose(2, 0, 1)[None].astype("f")
    )
    assert_follows(real_outputs(network, network.inputs[0].dequantize(frame)), expected)


@pytest.mark.filterwarnings("ignore:on the calibration frames")
@pytest.mark.parametrize(
    ("given", "doubt"),
    [({"inMean": 0.5}, "inMean is below 1"), ({"inQuantFactor": 32640}, "holds only -1 to 0.992")],
)
def test_a_doubtful_normalisation(keys, tmp_path, given, doubt):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((8, 6, 3), 100, np.uint8))
    photo = {"sampleInData": tmp_path / "a.png", "rawSampleInData": 0, "numSampleInData": 1}
    with pytest.warns(tidl.TidlWarning, match=doubt):
        tidl.model_import(**keys | photo | OWN | {"inQuantFactor": -1} | given)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"inputNetFile": "deploy.prototxt"}, "Caffe model; convert"),
        ({"inputNetFile": "frozen.pb"}, "TensorFlow model; convert"),
        ({"inputNetFile": "saved_model", "modelType": 1}, "TensorFlow model; convert"),
        ({"inputNetFile": "gone.onnx"}, "inputNetFile not found"),
        ({"inWidth": 8, "inHeight": 6}, "give 3x6x8, but the model takes 3x8x6"),
        ({"numParamBits": 13}, "numParamBits is 13; use 4 to 12"),
        ({"quantizationStyle": 0}, "quantizationStyle is 0"),
        ({"inQuantFactor": 0}, "inQuantFactor is 0"),
        ({"preProcType": 7}, "0 to 6, or 256"),
        ({"numSampleInData": 5}, "holds 4 frames of 3x8x6 bytes"),
        ({"rawSampleInData": 0, "numSampleInData": 1}, "set rawSampleInData = 1"),
        ({"rawSampleInData": 0, "inElementType": 1}, "makes unsigned bytes"),
        ({"rawSampleInData": 0, "preProcType": 256, "inMean": [1, 2]}, "inMean has 2 values"),
        ({"layersGroupId": [0, 1, 0]}, "each of the 6 layers: 0 Data, 1 Convolution"),
        ({"layersGroupId": [1] * 6}, r"layer 0 \(Data\) group 1"),
        ({"outputNetFile": "no/such/net.bin"}, "no folder no/such"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(keys, tmp_path, given, cause):
    with pytest.raises(tidl.TidlError, match=cause):
        tidl.model_import(**keys | given)
    assert not list(tmp_path.glob("*.bin"))


def test_a_partial_frame_is_refused(keys):
    keys["sampleInData"].write_bytes(bytes(1000))
    with pytest.raises(tidl.TidlError, match="1,000 bytes, not whole frames"):
        tidl.model_import(**keys)


@pytest.mark.parametrize("other", ["inputNetFile", "sampleInData", "outputNetFile"])
def test_no_file_in_use_is_overwritten(keys, other):
    with pytest.raises(tidl.TidlError, match=f"would overwrite {other}"):
        tidl.model_import(**keys | {"outputParamsFile": keys[other]})


@pytest.mark.parametrize(
    ("given", "doubt"),
    [
        ({"tidlStatsTool": "eve_test_dl_algo.out"}, "measures the ranges itself"),
        ({"foldBnInConv2D": 0}, "foldBnInConv2D = 0 has no effect"),
        ({"inMean": 128}, "inMean and inScale have no effect"),
    ],
)
def test_doubts(keys, given, doubt):
    with pytest.warns(tidl.TidlWarning, match=doubt):
        tidl.model_import(**keys | given)


def test_a_result_far_from_float_is_warned_of(tmp_path):
    """The large channel takes all the steps, and only the small one is read."""
    m = Model()
    x = m.Conv(m.input((1, 1, 4, 4)), np.float32([1000, 1]).reshape(2, 1, 1, 1))
    path = m.save(tmp_path, m.Slice(x, *np.array([[1], [2], [1]])))
    with pytest.warns(tidl.TidlWarning, match="'Slice1:0' is off by 1..% of its spread"):
        imported(path, tmp_path, draw(1, 4, 4))


def test_parameters_past_the_usual_heap_are_warned_of(tmp_path):
    m = Model()
    path = m.save(tmp_path, m.MatMul(m.input((1, 2048)), np.ones((2048, 2400), "f") / 64))
    with pytest.warns(tidl.TidlWarning, match=f"param_heap_size to {2 * 2049 * 2400} or more"):
        imported(path, tmp_path, draw(2048, count=1), numParamBits=9)
