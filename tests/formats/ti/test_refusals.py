"""Files that are damaged, mixed up or impossible."""

from dataclasses import replace

import numpy as np
import pytest

from tests import ti_networks
from tests.systems import NO_SUCH_FILE
from tidl import TidlError
from tidl.formats.ti.reader import read_board, read_model, read_ti, to_network
from tidl.formats.ti.records import LayerType
from tidl.graph.evaluate import evaluate

OUTPUT = 261


@pytest.fixture
def pair(tmp_path):
    return ti_networks.classifier(tmp_path)


def poke(path, layer, word, value):
    """A layer of None is the header."""
    with path.open("r+b") as file:
        file.seek(4 * (word if layer is None else 8 + 473 * layer + word))
        file.write(np.array(value, "<i4").tobytes())


@pytest.mark.parametrize("end", [0, 100, -1])
@pytest.mark.parametrize(("which", "message"), [("net", "484,384"), ("param", "need 1,029")])
def test_truncated(pair, which, message, end):
    path = getattr(pair, which)
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(TidlError, match=f"{path.name}: has [0-9,]+ bytes.*{message}"):
        pair.load()


def test_parameters_with_bytes_to_spare(pair):
    pair.param.write_bytes(pair.param.read_bytes() + b"\0")
    with pytest.raises(TidlError, match="has 1,030 bytes"):
        pair.load()


def test_swapped(pair):
    with pytest.raises(TidlError, match="seem swapped"):
        read_ti(pair.param, pair.net)


def test_parameters_of_another_network(pair, tmp_path):
    with pytest.raises(TidlError, match=r"segmenter_param\.bin: has .* of .*classifier_net\.bin"):
        read_ti(pair.net, ti_networks.segmenter(tmp_path).param)


def test_missing(pair, tmp_path):
    with pytest.raises(TidlError, match=f"absent: cannot be read: {NO_SUCH_FILE}"):
        read_ti(pair.net, tmp_path / "absent")
    with pytest.raises(TidlError, match=f"absent: cannot be read: {NO_SUCH_FILE}"):
        read_board(tmp_path / "absent")


def test_folder(pair, tmp_path):
    with pytest.raises(TidlError, match="is not a file"):
        read_ti(pair.net, tmp_path)


@pytest.mark.parametrize(
    ("layer", "word", "value", "message"),
    [
        (None, 0, 0, "counts 0 layers"),
        (None, 0, 257, "counts 257 layers"),
        (None, 0, 7, "no outputs"),
        (None, 0, 9, "layer 8: a data layer needs a count of -1"),
        (None, 1, 4, "4 bytes per weight, not 1 or 2"),
        (None, 3, 4, "4 bytes per bias"),
        (None, 4, 2, "2 bytes per activation"),
        (None, 6, 0, "quantization style is 0"),
        (0, OUTPUT + 3, 0, "input's Q is 0"),
        (0, OUTPUT + 10, 4, r"layer 1 \(BatchNorm\): 3 groups do not divide 4"),
        (0, OUTPUT + 11, -16, "1x3x-16x16; every side must be at least 1"),
        (0, OUTPUT + 11, [2**30, 2**30], "at most 268,435,456 elements"),
        (1, OUTPUT + 1, 2, "element type 2"),
        (1, OUTPUT + 9, 2, "reads 1 regions of interest, but writes 2"),
        (1, 9, 0, "bias Q is 0"),
        (1, 12, -5, "weight Q is -5"),
        (1, 13, 2**31 - 1, "zero point of its weights"),
        (1, 13, 70000, "must fit 16 bits"),
        (2, 11, 0, "0 groups do not divide"),
        (2, 12, -3, "weights would have shape"),
        (2, 14, 0, "needs sides from 1"),
        (2, 16, 100, "leaves nothing"),
        (2, 31, 5, r"pool kind is 5, not 0 \(max\), 1 \(average\)"),
        (2, 49, 1, "only a batch norm stores slopes"),
        (2, 49, 3, "relu kind is 3"),
        (2, 50, 20, "layer 2: type 20 is none of TI's"),
        (2, 51, 17, "17 inputs"),
        (2, 53, 3, "reads tensor 3, which no earlier layer writes"),
        (2, 472, 2, "stride offset method is 2"),
        (2, OUTPUT, 1, "writes tensor 1, which is already written"),
        (2, OUTPUT + 11, 9, "leaves the 16x16 image"),
        (3, OUTPUT + 4, [0, 0], r"layer 3 \(Convolution\): its stored range is 0 to 0"),
        (3, OUTPUT + 4, [2**31 - 1, -(2**31)], "never measured"),
        (3, OUTPUT + 12, 5, r"must have \(1, 16, 4, 4\)"),
        (4, OUTPUT + 12, 15, r"cannot reshape \(1, 16\) to \[1, 1, 1, 15\]"),
        (5, 9, [34, 5], "takes 34 values"),
        (6, 50, 4, r"layer 6 \(PReLU\): tidl does not run this type"),
        (6, 50, 9, r"\(Bias\)"),
        (6, 50, 10, r"\(Scale\)"),
    ],
)
def test_impossible_values(pair, layer, word, value, message):
    poke(pair.net, layer, word, value)
    with pytest.raises(TidlError, match=rf"classifier_net\.bin: .*{message}"):
        pair.load()


def test_a_network_that_cannot_run_can_be_viewed(pair):
    poke(pair.net, 3, OUTPUT + 4, [0, 0])
    qs = [x.q for layer in read_board(pair.net).layers for x in layer.outputs]
    assert [q > 0 for q in qs] == [True] * 3 + [False] * 4


def test_global_average_of_too_many_pixels(tmp_path):
    network = ti_networks.RandomNetwork()
    network.output(network.global_average(network.input((1, 1, 17, 241))))
    with pytest.raises(TidlError, match="17x241 pixels; the limit is 4096"):
        network.write(tmp_path)


@pytest.mark.parametrize(
    ("fields", "priors", "message"),
    [
        ({"box_coding": 1}, {}, "box coding is 1"),
        ({"shared_locations": 0}, {}, "share their box locations"),
        ({"keep_top_k": 11}, {}, "keeps 11 detections"),
        ({"top_k": 0}, {}, "top k is 0"),
        ({"classes": 4}, {}, "priors need 4 values each"),
        ({"background": 3}, {}, "background is class 3"),
        ({"score_threshold": ti_networks.float_word(np.nan)}, {}, "score threshold is nan"),
        ({}, {0: 3}, "end in the middle of a head"),
        ({}, {0: 1}, "priors need 4 values each"),
        ({}, {1: 1e30}, "end in the middle of a head"),
        ({}, {2: 2.5}, "2.5 grid columns"),
        ({}, {4: 0}, "image size, steps and prior sizes positive"),
        ({}, {9: np.inf}, "not all finite"),
    ],
)
def test_impossible_detection_output(tmp_path, fields, priors, message):
    pair = ti_networks.detector(tmp_path)
    model = read_model(pair.net, pair.param)
    *before, record, sink = model.net.layers
    layers = (*before, replace(record, fields={**record.fields, **fields}), sink)
    stored = model.parameters[-2]["priors"].copy()
    stored[list(priors)] = list(priors.values())
    model.parameters[-2] = {"priors": stored}
    with pytest.raises(TidlError, match=rf"\(DetectionOutput\): .*{message}"):
        to_network(replace(model, net=replace(model.net, layers=layers)))


@pytest.mark.filterwarnings("ignore::tidl.TidlWarning")
@pytest.mark.parametrize("build", [ti_networks.every_layer, ti_networks.detector])
def test_any_one_wrong_word_is_refused_or_runs(tmp_path, build):
    pair, rng = build(tmp_path), np.random.default_rng(0)
    original, refused = pair.net.read_bytes(), 0
    words = np.frombuffer(original, "<i4")
    for word in rng.choice(np.flatnonzero(words), 120):
        poke(pair.net, None, word, rng.choice([0, -1, 1, 2, len(LayerType), 2**31 - 1, -(2**31)]))
        try:
            network = pair.load()
        except TidlError:
            refused += 1
        else:
            found = evaluate(network, [np.ones(x.shape, x.dtype) for x in network.inputs])
            assert [x.shape for x in found] == [x.shape for x in network.outputs]
        poke(pair.net, None, word, words[word])
    assert 0 < refused < 120
