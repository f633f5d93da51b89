"""Each type of layer on a few bytes, with results worked out by hand.

The files are packed here word by word, so that no mistake can be shared with the writer.
"""

import math
import struct

import numpy as np
import pytest

import tidl
from tidl.formats.ti.reader import read_ti

BUFFER = [0, 0, 0, 0]
UNMEASURED = (2**31 - 1, -(2**31))
RELU, PRELU, RELU6 = range(3)
PRODUCT, SUM, MAX = range(3)


def pool_words(kind, kernel, stride=(1, 1), pad=(0, 0)):
    """Pairs are (W, H), as in the file."""
    return [0, kind, *kernel, *stride, *pad, 0, 0]


def relu_words(kind, slope_q=0, slope_zero=0):
    return [*BUFFER, 0, 0, 0, slope_q, slope_zero, kind or 0]


def convolution_words(
    kernel, *, channels=(1, 1), groups=1, stride=(1, 1), dilation=(1, 1), pad=(0, 0),
    weight=(256, 0), bias_q=None, pool=None, relu=None,
):  # fmt: skip
    flags = [bias_q is not None, pool is not None, relu is not None, 0]
    geometry = [*channels, groups, *kernel, *stride, *dilation, *pad]
    head = [*BUFFER, *BUFFER, 0, *geometry, *weight, bias_q or 0, 0, 0, 0, *flags]
    return head + (pool or [0] * 10) + relu_words(relu)


def elementwise_words(kind, relu=None):
    return [*BUFFER, 1, kind, 2, 0, *[0] * 17, relu is not None, *relu_words(relu)]


def tensor_words(data_id, dtype, dims, q=0, extremes=UNMEASURED):
    return [data_id, dtype == "i1", 4, q, *extremes, 0, 0, 0, *(1, 1, 1, *dims)[-4:]]


def record(layer_type, words, inputs, outputs, method):
    row = np.zeros(473, "<i4")
    row[: len(words)] = words
    row[50:53] = layer_type, len(inputs) or -1, len(outputs) or -1
    for start, tensors in ((53, inputs), (261, outputs)):
        row[start : start + 13 * len(tensors)] = np.ravel(tensors)
    row[470], row[472] = layer_type != 0, method
    return row


def u8(values):
    return np.array(values, np.uint8)


def i8(values):
    return np.array(values, np.int8)


@pytest.fixture(params=["CpuRef", *tidl.instruction_sets()])
def run(request, tmp_path):
    """Runs one layer. Inputs are (array, Q); outputs (dtype, dims[, range]). Gives (list, Q)s."""
    group = tidl.BackendOptions("CpuAcc")
    if request.param != "CpuRef":
        group.AddOption(tidl.BackendOption("InstructionSet", request.param))
    backends = ["CpuRef" if request.param == "CpuRef" else "CpuAcc"]

    def run(layer_type, words, inputs, outputs, parameters=b"", method=0, size=1, old=False):
        sources = [
            tensor_words(30 + at, x.dtype.str[1:], x.shape, q) for at, (x, q) in enumerate(inputs)
        ]
        results = [tensor_words(at, *x[:2], 0, *x[2:]) for at, x in enumerate(outputs)]
        rows = np.zeros((256, 473), "<i4")
        rows[0] = record(0, [], [], sources, method)
        rows[1] = record(layer_type, words, sources, results, method)
        rows[2] = record(0, [], results, [], method)
        header = [3, size, size, 2, 1, 4, 1, *([method, 0] if old else [0])]
        net, param = tmp_path / "net.bin", tmp_path / "param.bin"
        net.write_bytes(np.array(header, "<i4").tobytes() + rows[:, : 473 - old].tobytes())
        param.write_bytes(parameters)
        network = read_ti(net, param)
        frame = [x.reshape(t.shape) for (x, _), t in zip(inputs, network.inputs, strict=True)]
        with tidl.Session(network, options=[group], backends=backends) as session:
            values = [value.ravel().tolist() for value in session.run(tuple(frame))]
        return list(zip(values, [x.q for x in network.board.layers[1].outputs], strict=True))

    return run


def test_convolution_bias_and_requantization(run):
    # The weights are 185 and -70. The bias term is (-3 * floor(1000 * 255 / 700) + 128) >> 8 = -4.
    # mul = round(127 * 65536 / 20000) = 416.
    words = convolution_words((2, 1), weight=(1000, 70), bias_q=700)
    parameters = struct.pack("<BBh", 255, 0, -3)
    frame = u8([[10, 20], [0, 255], [255, 255]])
    # acc: 1850 - 1400 - 4 = 446; -17850 - 4 = -17854; 115 * 255 - 4 = 29321.
    # accQ = floor(1000 * 255 / 256) = 996, and Q = round(996 * 127 / 20000) = 6.
    found = run(1, words, [(frame, 255)], [("i1", (3, 1), (-20000, 5000))], parameters)
    assert found == [([3, -113, 127], 6)]


def test_requantization_rounds_halves_up(run):
    frame = i8([-3, -1, 1, 3])
    found = run(1, convolution_words((1, 1)), [(frame, 255)], [("i1", (4,), (0, 254))], b"\1")
    assert found == [([-1, 0, 1, 2], 128)]


def test_multiplier_and_q_are_at_least_one(run):
    words = convolution_words((1, 1), bias_q=1)
    with pytest.warns(tidl.TidlWarning, match="multiplier shifts the gain.*layer 1"):
        # The bias term is 1000 * 255, which a multiplier of 1 makes 4.
        outputs = [("u1", (1,), (0, 2**30))]
        assert run(1, words, [(u8([0]), 255)], outputs, struct.pack("<Bh", 1, 1000)) == [([4], 1)]


def test_twelve_bit_weights(run):
    # The weights are 4095 and -4000, and mul = 255 * 65536 / 522240 = 32.
    words = convolution_words((1, 1), channels=(2, 1), weight=(2**20, 4000))
    frame, parameters = u8([[[100, 255]], [[10, 255]]]), struct.pack("<HH", 8095, 0)
    found = run(1, words, [(frame, 255)], [("u1", (2,), (0, 522240))], parameters, size=2)
    assert found == [([round(369500 / 2048), round(24225 / 2048)], 510)]


def test_groups_dilation_and_unequal_sides(run):
    words = convolution_words((2, 1), channels=(2, 2), groups=2, dilation=(2, 1), stride=(1, 2))
    frame = u8([[[1, 2, 3], [9, 9, 9], [4, 5, 6]], [[7, 8, 9], [9, 9, 9], [1, 0, 2]]])
    found = run(1, words, [(frame, 255)], [("u1", (2, 2, 1), (0, 255))], bytes([1, 10, 2, 20]))
    assert found == [([31, 64, 194, 42], 255)]


@pytest.mark.parametrize(("kind", "expected"), [(RELU, [0, 23, 24, 90]), (RELU6, [0, 23, 24, 24])])
def test_activations(run, kind, expected):
    # ceil(6 * 1000 / 256) = 24
    inputs, outputs = [(i8([-5, 23, 24, 90]), 1000)], [("i1", (4,), (0, 127))]
    found = run(1, convolution_words((1, 1), relu=kind), inputs, outputs, b"\1")
    assert found == [(expected, 1000)]


@pytest.mark.parametrize(("kind", "expected"), [(0, [10, 14]), (1, [6, 12])])
def test_fused_pooling(run, kind, expected):
    words = convolution_words((1, 1), pool=pool_words(kind, (2, 2), (2, 2)))
    frame = u8([[1, 2, 7], [3, 5, 5]])
    assert run(1, words, [(frame, 255)], [("u1", (2,), (0, 255))], b"\2") == [(expected, 255)]


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize(
    ("method", "frame", "expected"),
    [(0, [1, 2, 4, 8], [3, 14]), (1, [1, 2, 4, 8], [7, 12]), (1, [1, 2, 4], [3, 6])],
)
def test_stride_offset_of_a_convolution(run, old, method, frame, expected):
    words = convolution_words((3, 1), stride=(2, 1), pad=(1, 0))
    outputs = [("u1", (2,), (0, 255))]
    found = run(1, words, [(u8(frame), 255)], outputs, b"\1\1\1", method=method, old=old)
    assert found == [(expected, 255)]


@pytest.mark.parametrize(
    ("method", "pad", "expected"), [(0, 1, [-7, -2]), (1, 1, [-2, -2]), (1, 0, [-2, -2])]
)
def test_max_pooling_ignores_what_lies_outside(run, method, pad, expected):
    words = pool_words(0, (1, 3), (1, 2), (0, pad))
    found = run(2, words, [(i8([[-9], [-7], [-2], [-5]]), 77)], [("i1", (2, 1))], method=method)
    assert found == [(expected, 77)]


def test_deconvolution(run):
    words = convolution_words((4, 1), stride=(2, 1), pad=(1, 0))
    # 10 * (1, 3, 3, 1) and, two further on, 20 * (1, 3, 3, 1); the pad drops one at each end.
    found = run(11, words, [(u8([10, 20]), 255)], [("u1", (4,), (0, 255))], bytes([1, 3, 3, 1]))
    assert found == [([30, 50, 70, 60], 255)]


def test_inner_product_reads_channel_by_channel(run):
    words = [*BUFFER, *BUFFER, 0, 4, 2, 512, 10, 510, 0, 0, 0, 1, *relu_words(RELU)]
    # The bias factor is 512 * 255 / 510 = 256, so each bias is its own term.
    parameters = struct.pack("<8B2h", 11, 12, 13, 14, 9, 9, 9, 9, 7, 5)
    found = run(6, words, [(u8([[[1, 2]], [[3, 4]]]), 255)], [("i1", (2,), (0, 127))], parameters)
    assert found == [([37, 0], 510)]


def test_batch_norm_with_prelu(run):
    # Slopes: trunc(50 * 256 / 195) = 65 and trunc(-50 * 256 / 195) = -65. "Has ReLU" is 0.
    words = [*BUFFER, *BUFFER, 2, 255, 0, 0, 256, -1, 0, *relu_words(PRELU, 195, 100)]
    parameters = struct.pack("<2B2h2B", 0, 1, -1, 0, 150, 50)
    # acc is x - 1, then 2x. -101 * 65 >> 8 = -26; -256 * -65 >> 8 = 65.
    frame = i8([[[-100, 50]], [[-128, 30]]])
    found = run(8, words, [(frame, 255)], [("i1", (2, 1, 2), (-127, 0))], parameters)
    assert found == [([-26, 49, 65, 60], 255)]


def test_global_average(run):
    # floor(4096 / 3) = 1365, so acc is 819000 and 9555. mul = round(255 * 65536 / 819000) = 20.
    frame = u8([[[100, 250, 250]], [[1, 2, 4]]])
    found = run(2, pool_words(1, (0, 0)), [(frame, 1000)], [("u1", (2,), (0, 819000))])
    assert found == [([250, 3], 1275)]


def test_global_maximum(run):
    frame = i8([[[-3, -1]], [[4, 2]]])
    assert run(2, pool_words(0, (0, 0)), [(frame, 9)], [("i1", (2,))]) == [([-1, 4], 9)]


def test_windowed_average_rounds_halves_up(run):
    found = run(2, pool_words(1, (2, 1), (2, 1)), [(i8([1, 2, -1, -2, 9]), 9)], [("i1", (3,))])
    assert found == [([2, -1, 9], 9)]


@pytest.mark.parametrize(("kind", "expected"), [(RELU, [0, 5, 100]), (RELU6, [0, 5, 6])])
def test_relu_layer(run, kind, expected):
    assert run(3, relu_words(kind), [(i8([-9, 5, 100]), 255)], [("u1", (3,))]) == [(expected, 255)]


@pytest.mark.parametrize(
    ("kind", "relu", "expected"),
    [(SUM, None, [59, -17]), (SUM, RELU, [59, 0]), (MAX, None, [50, 33])],
)
def test_sum_and_maximum(run, kind, relu, expected):
    # The gains are floor(256 * 1000 / 300) = 853 and 256; the span makes mul 128, or 1 / 512.
    inputs = [(u8([30, 20]), 300), (i8([19, -100]), 1000)]
    found = run(5, elementwise_words(kind, relu), inputs, [("i1", (2,), (0, 127 * 512))])
    assert found == [(expected, 500)]


def test_product(run):
    inputs = [(u8([200, 3]), 300), (i8([-2, 5]), 10)]
    found = run(5, elementwise_words(PRODUCT), inputs, [("i1", (2,), (-508, 15))])
    assert found == [([-100, 4], 750)]


@pytest.mark.parametrize(("shape", "dims"), [((1, 2, 1), (2, 2, 1)), ((2,), (4,))])
def test_concat_ignores_its_stored_range(run, shape, dims):
    # Gains: floor(255 / 0.991) = 257 and floor(255 / 2.991) = 85. mul = round(65536 / 257) = 255.
    inputs = [(u8([255, 100]).reshape(shape), 100), (u8([255, 100]).reshape(shape), 300)]
    assert run(12, [], inputs, [("u1", dims, (0, 1))]) == [([255, 100, 84, 33], 99)]


def test_concat_reads_each_input_by_its_own_type(run):
    inputs = [(u8([200, 7]), 1000), (i8([-56, 7]), 1000)]
    assert run(12, [], inputs, [("i1", (4,))]) == [([127, 7, -56, 7], 1000)]


def test_copying_layers(run):
    frame = [(np.arange(12, dtype=np.uint8).reshape(3, 2, 2), 42)]
    whole = (list(range(12)), 42)
    assert run(16, [], frame, [("u1", (12,))]) == [whole]
    assert run(17, [], frame, [("u1", (3, 2, 2))]) == [whole]
    assert run(13, [], frame, [("u1", (3, 2, 2))] * 2) == [whole, whole]
    pieces = [("u1", (1, 2, 2)), ("u1", (2, 2, 2))]
    assert run(14, [], frame, pieces) == [([0, 1, 2, 3], 42), (list(range(4, 12)), 42)]


def test_crop_reads_its_first_input(run):
    inputs = [(np.arange(12, dtype=np.uint8).reshape(3, 4), 42), (u8([[99, 99]]), 7)]
    assert run(15, [1, 0, 0, 1, 2], inputs, [("u1", (1, 2))]) == [([9, 10], 42)]


def test_softmax_rounds_down_over_the_whole_tensor(run):
    # 255 * softmax(0, 1, 2, -1) = 22.2, 60.4, 164.2, 8.2
    found = run(7, [], [(i8([[[0, 2]], [[4, -2]]]), 510)], [("u1", (2, 1, 2))])
    assert found == [([22, 60, 164, 8], 65025)]
    assert run(7, [], [(i8([9, 9]), 255)], [("u1", (2,))])[0][0] == [127, 127]
    assert run(7, [], [(i8([100, -100]), 255)], [("u1", (2,))])[0][0] == [255, 0]


def test_argmax_takes_the_first_on_ties(run):
    frame = i8([[[-1, 5, 0]], [[1, 5, 0]], [[1, -5, 3]]])
    assert run(18, [], [(frame, 255)], [("u1", (3,))])[0][0] == [1, 0, 2]


def test_regions_of_interest_are_independent(run):
    frame = i8([[0, 0], [0, 100]]).reshape(2, 1, 1, 2)
    assert run(7, [], [(frame, 255)], [("u1", (2, 1, 1, 2))])[0][0] == [127, 127, 0, 255]


@pytest.mark.parametrize(
    ("overlap", "top_k", "keeps_both"), [(0.85, 9, False), (0.87, -1, True), (0.87, 1, False)]
)
def test_detection_output(run, overlap, top_k, keeps_both):
    """Two 40x20 priors at (25, 25) and (75, 25) in a 100x50 image; both move towards the middle."""
    priors = [1, 1, 2, 1, 100, 50, 50, 50, 0.5, 0.125, 0.25, 0.5, 1, 40, 20]
    floats = struct.unpack("<3i", struct.pack("<3f", 0.3, overlap, 1))
    words = [*BUFFER, len(priors), 3, 0, 2, *floats, top_k, 4, 1, 0]
    offsets = i8([[5, -4], [1, 1], [1, 1], [0, 0]]).ravel()
    scores = i8([[0, 0], [2, 1], [-100, 1]]).ravel()
    inputs, outputs = [(offsets, 255), (scores, 255)], [("i1", (4 * 28,))]
    ((found, _),) = run(19, words, inputs, outputs, struct.pack("<15f", *priors))

    half = 20 * math.exp(0.5)
    left, right = ([(x - half) / 100, 0.4, (x + half) / 100, 0.8] for x in (50, 55))
    strong, weak = 1 / (1 + math.exp(-2)), math.e / (1 + 2 * math.e)
    # They overlap by (2 * half - 5) / (2 * half + 5) = 0.859.
    expected = [[0, 1, strong, *left], *[[0, 1, weak, *right]] * keeps_both, [0, 2, weak, *right]]
    expected += [[-1, 0, 0, 0, 0, 0, 0]] * (4 - len(expected))
    np.testing.assert_allclose(np.reshape(found, (4, 7)), expected, rtol=1e-6)
