import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tidl
from tests import ti_networks
from tests.runtime.rigs import eventually, random_frames, reference_bytes, rotations, thread_ids
from tidl.graph.evaluate import evaluate
from tidl.ti import subgraph, tracing

PLAIN = {"ConvType": "2", "IsSigned": "0", "ScaleF2Q": "1", "IsNCHW": "1"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDL_SUBGRAPH_DIR", str(tmp_path))
    monkeypatch.setattr(tracing, "enabled", False)
    yield tmp_path
    subgraph._runtime.forget()


def configure(folder, net, param=None, id=0, **keys):
    """Without keys, one input and one output pass as bytes."""
    lines = {side + key: value for side in ("in", "out") for key, value in PLAIN.items()}
    lines |= {"netBinFile": net} | ({"paramsBinFile": param} if param else {}) | keys
    text = "".join(f"{key} = {value}\n" for key, value in lines.items())
    (folder / f"subgraph{id}.cfg").write_text(text)


def test_preferred_batch_sizes(monkeypatch):
    def size(total, soc="", cap=""):
        monkeypatch.setenv("TIDL_SOC", soc)
        monkeypatch.setenv("TIDL_SUBGRAPH_NUM_EVES", cap)
        subgraph._runtime.forget()
        return tidl.get_preferred_batch_size(total)

    assert [size(total) for total in (1, 2, 3, 4)] == [4, 2, 1, 1]
    assert [size(1, cap="3"), size(1, cap="0"), size(1, cap="9")] == [3, 4, 4]
    assert [size(1, "AM5728"), size(1, "AM5728", "1")] == [2, 1]
    with pytest.raises(tidl.TidlError, match="fixed it at 1"):
        tidl.get_preferred_batch_size(2)
    for arguments in [(5,), (0,), (3, "AM5728"), (1, "", "two")]:
        with pytest.raises(tidl.TidlError, match="must be"):
            size(*arguments)


def test_floats_are_truncated_saturated_and_reordered(folder):
    network = rotations(4, shape=(1, 2, 1, 3))
    tidl.save(network, folder / "same.tidl")
    floats = {"inConvType": 0, "outConvType": 0, "inScaleF2Q": 10, "outScaleF2Q": 4}
    pixels = np.array([[0.19, -0.19], [99, -99], [np.nan, np.inf]], np.float32).reshape(1, 1, 3, 2)
    result = np.empty(6, np.float32)
    for signed, out_nchw, expected in [
        (1, 1, [1, 127, 0, -1, -128, 127]),
        (0, 0, [1, 0, 255, 0, 0, 255]),
    ]:
        keys = {"inIsSigned": signed, "outIsSigned": signed, "inIsNCHW": 0, "outIsNCHW": out_nchw}
        configure(folder, "same.tidl", **floats, **keys)
        tidl.run_subgraph(1, 0, 1, 1, 1, [pixels], [result])
        tidl.free_subgraph(1, 0)
        assert (result * 4).tolist() == expected


def test_float_outputs_pass_unchanged(folder):
    pair = ti_networks.detector(folder)
    configure(folder, pair.net, pair.param, outConvType=1)
    records = np.empty((10, 7), np.float32)
    tidl.run_subgraph(1, 0, 1, 1, 1, [pair.frame.tobytes()], [records])
    assert records.tobytes() == reference_bytes(pair.load(), pair.frame)


def test_lists_are_sample_major_with_their_own_counts(folder):
    pair = ti_networks.every_layer(folder)
    network = pair.load()
    keys = {
        side + key: " ".join([value] * count)
        for side, count in (("in", 2), ("out", 3))
        for key, value in PLAIN.items()
    }
    configure(folder, pair.net, pair.param, **keys, layerIndex2LayerGroupId="{ {3, 1} }")
    samples = [[x + n for x in pair.inputs] for n in range(3)]
    outputs = [np.empty(x.shape, x.dtype) for _ in samples for x in network.outputs]
    tidl.run_subgraph(1, 0, 3, 2, 3, [x for sample in samples for x in sample], outputs)
    expected = [output for sample in samples for output in evaluate(network, sample)]
    assert [x.tobytes() for x in outputs] == [x.tobytes() for x in expected]


def test_concurrent_batches_larger_than_the_pool(folder):
    pair = ti_networks.classifier(folder)
    network = pair.load()
    for id in (0, 1):
        configure(folder, pair.net, pair.param, id)

    def call(seed):
        frames, outputs = random_frames(network, 9, seed), [bytearray(10) for _ in range(9)]
        tidl.run_subgraph(2, seed % 2, 9, 1, 1, frames, outputs)
        return outputs == [reference_bytes(network, frame) for frame in frames]

    with ThreadPoolExecutor(6) as callers:
        assert list(callers.map(call, range(12))) == [True] * 12


def test_devices_are_shared_out_and_given_back(folder, monkeypatch, capsys):
    monkeypatch.setenv("TIDL_SUBGRAPH_TRACE", "")
    pair = ti_networks.classifier(folder)
    for id in range(4):
        configure(folder, pair.net, pair.param, id)
    configure(folder, pair.net, pair.param, 1, layerIndex2LayerGroupId="{ {6, 2} }")

    def placed(total, id):
        """The number of layers on each new device."""
        tidl.init_subgraph(total, id)
        found = re.findall(r"(\d+) layers, is on (\w+)", capsys.readouterr().out)
        return {device: int(count) for count, device in found}

    def layers(first, last):
        return sum(first <= layer.index <= last for layer in pair.load().layers)

    before = thread_ids()
    eves = {f"EVE{id}": layers(1, 3) for id in range(4)}
    assert placed(1, 0) == eves | {"DSP0": layers(4, 6), "DSP1": layers(4, 6)}
    assert placed(1, 0) == {}
    tidl.free_subgraph(1, 0)
    eventually(lambda: thread_ids() <= before)
    assert placed(4, 2) == {"EVE2": layers(1, 3), "DSP0": layers(4, 6)}
    assert placed(4, 1) == {"EVE1": layers(1, 5), "DSP1": layers(6, 6)}
    assert placed(4, 0) == {"EVE0": layers(1, 6)}
    tidl.free_subgraph(4, 2)
    assert placed(4, 3) == {"EVE3": layers(1, 3), "DSP0": layers(4, 6)}
    subgraph._runtime.forget()
    monkeypatch.setenv("TIDL_SOC", "AM5728")
    assert placed(2, 1) == {"DSP1": layers(1, 6)}


def test_the_first_layer_stays_on_the_eve(folder, monkeypatch, capsys):
    monkeypatch.setenv("TIDL_SUBGRAPH_TRACE", "1")
    builder = ti_networks.RandomNetwork()
    builder.output(builder.softmax(builder.dense(builder.input((1, 1, 1, 8)), 4)))
    pair = builder.write(folder)
    configure(folder, pair.net, pair.param)
    output = bytearray(4)
    tidl.run_subgraph(4, 0, 1, 1, 1, [pair.frame], [output])
    assert output == reference_bytes(pair.load(), pair.frame)
    assert "dispatch frame 0 to EVE0+DSP0" in capsys.readouterr().out


def test_refusals(folder):
    pair = ti_networks.classifier(folder)
    frame, output = pair.frame, np.zeros(10, np.uint8)
    with pytest.raises(tidl.TidlError, match="set TIDL_SUBGRAPH_DIR"):
        tidl.init_subgraph(4, 0)
    for keys, message in [
        ({"inConvType": "x"}, "not a valid subgraph configuration"),
        ({"inConvType": 3}, "ConvType is 3"),
        ({"inIsSigned": "0 0"}, "need 1 entries each"),
        ({"outConvType": 0, "outScaleF2Q": 0}, "positive"),
        ({"outConvType": 1}, "not float32"),
    ]:
        configure(folder, pair.net, pair.param, **keys)
        with pytest.raises(tidl.TidlError, match=message):
            tidl.init_subgraph(4, 0)
    configure(folder, pair.net, pair.param)
    for arguments, message in [
        ((4, 1, 1, 1, [frame], [output]), "no subgraph 4"),
        ((0, 1, 2, 1, [frame] * 2, [output]), "num_inputs is 2"),
        ((0, 2, 1, 1, [frame] * 2, [output]), "outputs has 1 tensors"),
        ((0, 1, 1, 1, [frame.astype(np.float32)], [output]), "input 0 must be uint8"),
        ((0, 1, 1, 1, [frame.transpose(0, 2, 3, 1)], [output]), r"shape \(1, 3, 16, 16\)"),
        ((0, 1, 1, 1, [frame], [output[1:]]), "output 0 must be"),
        ((0, 1, 1, 1, [frame], [bytes(10)]), "writable"),
    ]:
        with pytest.raises(tidl.TidlError, match=message):
            tidl.run_subgraph(4, *arguments)
    assert not output.any()
