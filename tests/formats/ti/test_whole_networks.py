"""TI's published networks against TI's data, and CpuAcc against CpuRef on every tensor."""

import math
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pytest

import tidl
from tests import ti_networks
from tidl.backends.plan.program import Program
from tidl.backends.settings import Settings
from tidl.formats.ti.parsing import parameter_blocks
from tidl.formats.ti.ranges import measure_ranges
from tidl.formats.ti.reader import read_model, read_net, read_ti, to_network
from tidl.formats.ti.records import LayerRecord, LayerType, TiModel
from tidl.formats.ti.scaling import concat_gains
from tidl.formats.ti.writer import write_ti
from tidl.graph.evaluate import walk

# The configuration's name -> the binaries' name, and the frame.
PUBLISHED = {
    "j11_v2": ("imagenet_jacintonet11v2", "preproc_0_224x224.y"),
    "j11_prelu": ("imagenet_jacintonet11v2_prelu", "preproc_0_224x224.y"),
    "j11_cifar": ("cifar_jacintonet11v2", "preproc_3_32x32.y"),
    "j11_controlLayers": ("jacintonet_cntrllayers", "preproc_3_32x32.y"),
    "squeeze1_1": ("squeezeNet1.1", "preproc_1_227x227.y"),
    "jdetnet": ("jdetNet_ssd", "preproc_0_768x320.y"),
    "mnist_lenet": ("mnist_lenet", "digits10_images_28x28.y"),
    "smallRoi": ("dense_varibale_block_size", "preproc_1_227x227.y"),
    "jseg21_tiscapes": ("jsegnet21v2", "roads/pexels-photo-972355.jpeg"),
}
each_instruction_set = pytest.mark.parametrize("instruction_set", tidl.instruction_sets())


@dataclass
class Case:
    network: tidl.Network
    inputs: list

    def __post_init__(self):
        self.values = dict(walk(self.network, self.inputs))


class Published:
    """Each network is loaded, and run by the reference arithmetic, once."""

    def __init__(self, folder):
        self.folder, self.cases = folder, {}

    def binary(self, kind, stem):
        (path,) = self.folder.glob(f"config/**/tidl_{kind}_{stem}.bin")
        return path

    def binaries(self, name):
        return [self.binary(kind, PUBLISHED[name][0]) for kind in ("net", "param")]

    def reference(self, name):
        return np.fromfile(self.folder / f"reference/{name}_ref.bin", np.uint8)

    def photo(self, path):
        return pytest.importorskip("cv2").imread(str(self.folder / "input" / path))

    def __getitem__(self, name):
        if name not in self.cases:
            network = read_ti(*self.binaries(name))
            (tensor,), source = network.inputs, PUBLISHED[name][1]
            if source.endswith(".y"):
                frame = np.fromfile(self.folder / "input" / source, tensor.dtype, tensor.size)
            else:
                frame = resized(self.photo(source), tensor.shape[3], tensor.shape[2])
            self.cases[name] = Case(network, [frame.reshape(tensor.shape)])
        return self.cases[name]


@pytest.fixture(scope="module")
def published(data):
    return Published(data / "ti/test/testvecs")


def resized(image, width, height):
    cv2 = pytest.importorskip("cv2")
    return (
        cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA).transpose(2, 0, 1).copy()
    )


def run(network, frames, instruction_set):
    group = tidl.BackendOptions("CpuAcc")
    group.AddOption(tidl.BackendOption("InstructionSet", instruction_set))
    (tensor,) = network.inputs
    with tidl.Session(network, options=[group], backends=["CpuAcc"]) as session:
        return [session.run(frame.reshape(tensor.shape))[0].squeeze() for frame in frames]


def assert_every_tensor_matches(case, instruction_set):
    network = case.network
    for keep_tensors in (True, False):
        settings = Settings(("CpuAcc",), instruction_set=instruction_set, keep_tensors=keep_tensors)
        program = Program(network, settings)
        outputs = [np.empty(tensor.shape, tensor.dtype) for tensor in network.outputs]
        with closing(program.workspace()) as workspace:
            workspace.run([*case.inputs, *outputs])
            for name in network.producers if keep_tensors else ():
                assert np.array_equal(program.read(workspace, name), case.values[name]), name
        for name, output in zip(network.output_names, outputs, strict=True):
            assert np.array_equal(output, case.values[name]), name


def extremes(case, indices):
    """The accumulators' ranges by layer name: those found, and those that TI stored."""
    network = case.network
    found, stored = {}, {}
    for layer in (layer for layer in network.layers if layer.index in indices):
        values = [case.values[name] for name in layer.inputs]
        sums = layer.op.accumulate(values, network.inputs_of(layer), network.outputs_of(layer))
        if sums is not None:
            (record,) = network.board.layers[layer.index].outputs
            found[layer.name] = (sums.min(), sums.max())
            stored[layer.name] = (record.minimum, record.maximum)
    return found, stored


@pytest.mark.parametrize(
    ("name", "last_layer", "count"),
    [
        ("j11_v2", 15, 13),
        ("j11_prelu", 29, 23),
        ("j11_cifar", 17, 13),
        ("jdetnet", 44, 26),
        ("squeeze1_1", 40, 27),
        ("j11_controlLayers", 14, 10),
    ],
)
def test_accumulator_extremes_are_the_stored_ones(published, name, last_layer, count):
    case = published[name]
    if name == "squeeze1_1":
        # TI measured this one on bytes that had not had 128 taken off.
        case = Case(case.network, [(case.inputs[0].view(np.uint8) ^ 0x80).view(np.int8)])
    found, stored = extremes(case, range(last_layer + 1))
    assert found == stored
    assert len(found) == count


@each_instruction_set
@pytest.mark.parametrize("name", PUBLISHED)
def test_every_tensor_of_a_published_network(published, name, instruction_set):
    assert_every_tensor_matches(published[name], instruction_set)


@pytest.mark.filterwarnings("ignore::tidl.TidlWarning")
@each_instruction_set
@pytest.mark.parametrize(
    ("build", "options"),
    [
        (ti_networks.classifier, {}),
        (ti_networks.segmenter, {}),
        (ti_networks.detector, {}),
        (ti_networks.every_layer, {}),
        (ti_networks.every_layer, {"weight_bits": 12}),
    ],
)
def test_every_tensor_of_a_generated_network(tmp_path, build, options, instruction_set):
    pair = build(tmp_path, **options)
    assert_every_tensor_matches(Case(pair.load(), pair.inputs), instruction_set)


@each_instruction_set
@pytest.mark.parametrize("name", ["j11_v2", "j11_prelu", "j11_cifar"])
def test_the_boards_bytes(published, name, instruction_set):
    case = published[name]
    (found,) = run(case.network, case.inputs, instruction_set)
    np.testing.assert_array_equal(found, published.reference(name))


@each_instruction_set
def test_the_boards_bytes_from_the_old_version(data, published, instruction_set):
    net, param = published.binaries("j11_v2")
    network = read_ti(data / "ti/format-1.2" / net.name, param)
    (found,) = run(network, published["j11_v2"].inputs, instruction_set)
    np.testing.assert_array_equal(found, published.reference("j11_v2"))


@each_instruction_set
def test_the_cat_of_tis_manual(published, instruction_set):
    photo = published.photo("objects/cat-pet-animal-domestic-104827.jpeg")
    frame = resized(photo, 256, 256)[:, 16:240, 16:240].copy()
    (found,) = run(published["j11_v2"].network, [frame], instruction_set)
    best = np.argsort(found)[:-4:-1]
    assert (best.tolist(), found[best].tolist()) == ([281, 285, 282], [134, 54, 45])


@each_instruction_set
def test_digits(published, instruction_set):
    digits = np.fromfile(published.folder / "input/digits10_images_28x28.y", np.uint8)
    frames = np.pad(digits.reshape(10, 784), ((0, 0), (0, 784)))
    found = run(published["mnist_lenet"].network, frames, instruction_set)
    assert np.argmax(found, 1).tolist() == list(range(10))


@each_instruction_set
def test_detections(published, instruction_set):
    case = published["jdetnet"]
    (found,) = run(case.network, case.inputs, instruction_set)
    assert found.shape == (20, 7)
    assert found[:5, 1].tolist() == [2, 2, 3, 3, 1]
    np.testing.assert_allclose(found[:5, 2], [0.945, 0.744, 0.743, 0.609, 0.544], atol=5e-4)
    assert np.rint(found[:5, 3:] * [768, 320, 768, 320]).tolist() == [
        [231, 187, 252, 203],
        [455, 139, 470, 157],
        [251, 183, 272, 193],
        [673, 178, 767, 265],
        [639, 163, 693, 282],
    ]


def test_segmentation(published):
    case = published["jseg21_tiscapes"]
    classes = case.values[case.network.output_names[0]]
    background, road, people, _, cars = np.bincount(classes.ravel()) / classes.size
    np.testing.assert_allclose(
        [background, road, people, cars], [0.74, 0.08, 0.05, 0.13], atol=0.01
    )


def test_open_squeezenet_differs_from_the_board_in_one_byte(published):
    case, reference = published["squeeze1_1"], published.reference("squeeze1_1")
    found = case.values[case.network.output_names[0]].ravel()
    assert np.flatnonzero(found != reference).tolist() == [403]
    assert (found[403], reference[403]) == (49, 48)


def test_open_control_layers_saturate_on_their_stored_ranges(published):
    case = published["j11_controlLayers"]
    assert published.reference("j11_controlLayers").tolist() == [255] + [0] * 9
    assert case.values[case.network.output_names[0]].ravel().tolist() == [25] * 10


def test_open_control_layers_match_the_board_once_layer_16_is_forced(published):
    """This is the evidence for the element-wise rules and for fused average pooling."""
    case, model = (
        published["j11_controlLayers"],
        read_model(*published.binaries("j11_controlLayers")),
    )
    records = list(model.net.layers)
    records[16] = LayerRecord(LayerType.DATA, (), (replace(records[16].outputs[0], q=1),))
    network = to_network(replace(model, net=replace(model.net, layers=tuple(records))))
    forced = np.hstack([case.values["data_17"] * 0, case.values["data_16"] >= 129])
    case = Case(network, [*case.inputs, forced])
    found, stored = extremes(case, range(18, 22))
    assert (found, len(found)) == (stored, 4)
    qs = [network.board.layers[index].outputs[0].q for index in (20, 21)]
    assert 255 * max(concat_gains(qs)) == records[22].outputs[0].maximum
    found = case.values[network.output_names[0]].ravel()
    np.testing.assert_array_equal(found, published.reference("j11_controlLayers"))


def test_measuring_gives_the_ranges_that_ti_stored(published):
    model = read_model(*published.binaries("j11_cifar"))
    assert measure_ranges(model, [published["j11_cifar"].inputs]).net == model.net


def generated_priors(net, record):
    """One head for each flattened input of the offsets' concatenation."""
    producers = {x.data_id: layer for layer in net.layers for x in layer.outputs}
    flattened = producers[record.input_ids[0]].input_ids
    _, _, height, width = net.layers[0].outputs[0].dims
    priors = [len(flattened)]
    for data_id in flattened:
        _, channels, rows, columns = producers[producers[data_id].input_ids[0]].outputs[0].dims
        sizes = [(width / columns * (1 + k), height / rows * 2) for k in range(channels // 4)]
        priors += ti_networks.head_priors(columns, rows, (width, height), sizes)
    return np.array(priors, np.float32)


def generated_parameters(net, record, rng):
    if record.type is LayerType.DETECTION_OUTPUT:
        return {"priors": generated_priors(net, record)}
    arrays = {}
    for block in parameter_blocks(net, record):
        arrays[block.name] = rng.integers(-100, 100, block.shape)
        if block.name == "weights":
            # A real spread of about sqrt(2 / inputs) keeps the layers alive.
            spread = math.sqrt(2 / math.prod(block.shape[1:])) * record["weight_q"] / 256
            drawn = record["weight_zero"] + np.rint(rng.normal(0, spread, block.shape)).astype(int)
            arrays[block.name] = drawn.clip(0, 255 if net.weight_bytes == 1 else 4095)
    return arrays


@pytest.mark.parametrize(
    ("stem", "shape", "warning"),
    [
        ("inceptionv1_224", (1, 1, 1, 1001), None),
        ("mobilenet_1_224", (1, 1, 1, 1001), "17%"),
        ("mobilenet_2_224", (1, 1, 1, 1001), "29%"),
        ("jdetnet_voc_dense", (20, 7), "11%"),
    ],
)
@pytest.mark.slow
def test_networks_published_without_parameters(published, tmp_path, stem, shape, warning):
    rng = np.random.default_rng(0)
    net_path, param_path = published.binary("net", stem), tmp_path / "param.bin"
    net = read_net(net_path)
    model = TiModel(net, [generated_parameters(net, record, rng) for record in net.layers])
    write_ti(model, tmp_path / "unused.bin", param_path)
    with pytest.warns(tidl.TidlWarning, match=warning) if warning else nullcontext():
        network = read_ti(net_path, param_path)
    (source,) = network.inputs
    case = Case(network, [ti_networks.random_bytes(rng, source.shape, source.dtype)])
    assert case.values[network.output_names[0]].shape == shape
    assert len(np.unique(case.values[network.layers[-1].inputs[0]])) > 5
    for instruction_set in tidl.instruction_sets():
        assert_every_tensor_matches(case, instruction_set)


def test_mobilenets_stored_maxima_fit_the_relu6_rule(published):
    net = read_net(published.binary("net", "mobilenet_1_224"))
    rng = np.random.default_rng(0)
    with pytest.warns(tidl.TidlWarning):
        network = to_network(TiModel(net, [generated_parameters(net, x, rng) for x in net.layers]))
    limits = [layer.op.requantization.accumulator_maximum for layer in network.layers[:27]]
    stored = [record.outputs[0].maximum for record in net.layers[1:28]]
    assert limits == stored
