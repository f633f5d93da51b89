"""The .tidl file: round trips, the pinned schema, and refusals."""

import pickle
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tidl
from tests import tflite_models, ti_networks
from tidl.formats.native import container
from tidl.formats.native.schema import KINDS, RECORDS, analyse
from tidl.graph import ops
from tidl.graph.network import Layer
from tidl.graph.ops import Pad, Pointwise, UserDefined
from tidl.graph.tensor import Tensor

HERE = Path(__file__).parent


def from_tflite(build, dtype):
    def make(folder):
        model = build(dtype)
        return tidl.load(model.write(folder / "model.tflite")), model.frame()

    return make


def from_ti(build):
    def make(folder):
        pair = build(folder)
        return tidl.load(pair.config), pair.inputs

    return make


def quantized(folder):
    model = tflite_models.classifier(np.float32)
    network = tidl.load(model.write(folder / "model.tflite"))
    return tidl.quantize(network, (model.frame()[0] for _ in range(4))), model.frame()


def assert_same(first, second):
    if is_dataclass(first):
        assert type(first) is type(second)
        for field in fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    elif hasattr(first, "items"):
        assert_same(tuple(first.items()), tuple(second.items()))
    elif isinstance(first, np.ndarray):
        np.testing.assert_array_equal(first, second, strict=True)
        assert not first.flags.writeable and not second.flags.writeable
    else:
        assert first == second


def run(network, frame):
    with tidl.Session(network) as session:
        return session.run(tuple(frame))


@pytest.mark.parametrize(
    "make",
    [
        from_tflite(tflite_models.classifier, np.int8),
        from_tflite(tflite_models.detector, np.uint8),
        from_tflite(tflite_models.decoder, np.float32),
        from_ti(ti_networks.every_layer),
        from_ti(ti_networks.detector),
        quantized,
    ],
)
def test_a_saved_or_pickled_network_is_the_same(tmp_path, make):
    network, frame = make(tmp_path)
    tidl.save(network, tmp_path / "first.tidl")
    loaded = tidl.load(tmp_path / "first.tidl")
    for copy in (loaded, pickle.loads(pickle.dumps(network))):
        assert_same(network, copy)
        np.testing.assert_equal(run(copy, frame), run(network, frame))
    tidl.save(loaded, tmp_path / "second.tidl")
    assert (tmp_path / "first.tidl").read_bytes() == (tmp_path / "second.tidl").read_bytes()


def test_awkward_values_survive(tmp_path):
    tensors = [Tensor(name, (1,), np.float32) for name in ("é <b>", "a/\n", "", "d")]
    tensors += [Tensor("e", (1,), np.int64), Tensor("f", (2,), np.int64)]
    layers = (
        Layer("clip", Pointwise("clip", (-np.inf, np.float32(0.1))), ("é <b>",), ("a/\n",)),
        Layer("empty", UserDefined("mine"), ("a/\n",), ("",)),
        Layer("full", UserDefined("mine", bytes(range(256))), ("",), ("d",)),
        Layer("pad", Pad(((np.int64(1), 0),), value=2**62 + 1), ("e",), ("f",)),
    )
    network = tidl.Network({x.name: x for x in tensors}, layers, ("é <b>", "e"), ("d", "f"))
    tidl.save(network, tmp_path / "mödel one.TIDL")
    assert_same(network, tidl.load(tmp_path / "mödel one.TIDL"))


@pytest.fixture
def network(tmp_path):
    return tidl.load(tflite_models.classifier().write(tmp_path / "model.tflite"))


@pytest.fixture
def saved(network, tmp_path):
    tidl.save(network, tmp_path / "model.tidl")
    return tmp_path / "model.tidl"


def test_labels_and_preprocessing_are_kept_until_replaced(network, saved):
    recipe = tidl.Preprocessing("crop", 0.875, mean=(1, 2, 3), scale=(0.5,))
    tidl.save(network, saved, labels=["cat", "chèvre"], preprocessing=recipe)
    tidl.save(tidl.load(saved), saved)
    assert (tidl.load(saved).labels, tidl.load(saved).preprocessing) == (("cat", "chèvre"), recipe)
    tidl.save(tidl.load(saved), saved, labels=[])
    assert (tidl.load(saved).labels, tidl.load(saved).preprocessing) == ((), recipe)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model.onnx", {}, "suffix must be .tidl"),
        ("absent/model.tidl", {}, "cannot write"),
        ("model.tidl", {"labels": "labels.txt"}, "list of class names"),
        ("model.tidl", {"labels": [1, 2]}, "list of class names"),
        ("model.tidl", {"preprocessing": {"fit": "crop"}}, "takes a Preprocessing"),
        ("model.tidl", {"labels": ["x" * (1 << 25)]}, "description takes .* the limit"),
    ],
)
def test_a_refused_save_leaves_the_folder_as_it_was(network, saved, name, options, message):
    before = {path: path.read_bytes() for path in saved.parent.iterdir()}
    with pytest.raises(tidl.TidlError, match=message):
        tidl.save(network, saved.parent / name, **options)
    assert {path: path.read_bytes() for path in saved.parent.iterdir()} == before


def test_no_damaged_or_truncated_file_is_misread(network, saved):
    content = saved.read_bytes()
    header = 8 + len(content[8 : 8 + int.from_bytes(content[:8], "little")].rstrip())
    for at in [*range(0, header, 19), *range(header + 8, len(content), 499)]:
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]):
            saved.write_bytes(damaged)
            with pytest.raises(tidl.TidlError, match=r"model\.tidl"):
                tidl.load(saved)


def test_newer_and_foreign_files_are_named_as_such(network, saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", container.VERSION + 1)
        tidl.save(network, saved)
    with pytest.raises(
        tidl.TidlError, match=rf"format version {container.VERSION + 1}.*upgrade tidl"
    ):
        tidl.load(saved)
    safetensors.numpy.save_file({"weight": np.ones(3)}, saved)
    with pytest.raises(tidl.TidlError, match=r"tidl\.save did not write it"):
        tidl.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "lstm"}, "unknown kind 'lstm'.*upgrade"),
        ({"colour": 1}, "unknown field 'colour'.*upgrade"),
        ({"groups": True}, r"layers\[0\].op.groups is True, which is no valid int"),
        ({"groups": 1.0}, "no valid int"),
        ({"groups": 2**70}, "no valid int"),
        ({"groups": 5}, "5 groups do not divide"),
        ({"weights": None}, "no valid ndarray"),
        ({"bias": "0"}, "no valid ndarray"),
        ({"window": {"kernel": [3]}}, r"kernel is \[3\], which is no valid tuple"),
        ({"window": {}}, "lacks its kernel"),
        ({"requantization": {"rounding": "up", "multipliers": "2"}}, "no valid Rounding"),
    ],
)
def test_fields_are_held_to_their_types(saved, change, message):
    _, description, arrays = container.unpack(saved.read_bytes())
    description["layers"][0]["op"].update(change)
    saved.write_bytes(container.pack(description, arrays))
    with pytest.raises(tidl.TidlError, match=message):
        tidl.load(saved)


def test_defaults_are_left_out(saved):
    _, description, _ = container.unpack(saved.read_bytes())
    assert description.keys() == {"tensors", "layers", "input_names", "output_names"}
    op = description["layers"][0]["op"]
    assert op["kind"] == "convolution" and not op.keys() & {"groups", "transposed", "extra"}


def test_the_schema_holds_every_field_of_every_operation():
    """A field that the table lacked would be lost in a save, without a word."""
    for built, known in RECORDS.items():
        assert known.keys() == set(
            getattr(built, "_fields", None) or (x.name for x in fields(built))
        )
    exported = (getattr(ops, name) for name in ops.__all__)
    assert set(KINDS.values()) == {x for x in exported if "kind" in vars(x)}


def current_schema():
    """A line for each field and enumeration member that a file can hold."""
    lines = {f"kind = {kind}" for kind in KINDS}

    def spelled(hint):
        if hint is Ellipsis:
            return "..."
        kind, arguments, optional = analyse(hint)
        if issubclass(kind, Enum):
            lines.update(f"{kind.__name__} = {member.value}" for member in kind)
        inner = f"[{', '.join(map(spelled, arguments))}]" if arguments else ""
        return kind.__name__ + inner + " | None" * optional

    for built, known in RECORDS.items():
        record = built.kind if built in KINDS.values() else built.__name__
        for name, (hint, default) in known.items():
            stated = "" if default is MISSING else f" = {getattr(default, 'value', default)!r}"
            lines.add(f"{record}.{name}: {spelled(hint)}{stated}")
    return sorted(lines)


def test_the_schema_is_pinned():
    """Add a line for a new kind or defaulted field. To change one, write a migration."""
    assert current_schema() == (HERE / "schema.txt").read_text().splitlines()
