"""Damage for each format. Most of it keeps the container valid, so that it reaches the layers.

Each function takes a `random.Random`, an original and a folder, and gives `tidl.load`'s paths.
"""

import copy
import functools
import math
from unittest import mock

import numpy as np
from flatbuffers import number_types, table

from tests.fuzz.damage import change_elements, damaged, fitted, integer, real, times
from tidl.formats.native import container
from tidl.formats.native.schema import KINDS
from tidl.formats.tflite.schema import parse_model
from tidl.formats.ti import records
from tidl.graph.fixed_point import Rounding
from tidl.graph.ops import Averaging, Blending, Stepping, elementwise, pointwise, reduction
from tidl.graph.tensor import ELEMENT_TYPES

WORDS = [
    "0",
    "-1",
    "1e999",
    "nan",
    "0x10",
    "99999999999999999999",
    "true",
    "=",
    "{",
    "}",
    ",",
    ";",
    "#",
    '"',
    "'",
    "\\",
    ".",
    "\r",
    "\n",
    "\t",
    "\x00",
]
CHOICES = {
    "kind": sorted(KINDS),
    "dtype": [dtype.name for dtype in ELEMENT_TYPES],
    "mode": ["constant", "edge", "reflect", "symmetric", "wrap"],
    **{
        kind.__name__.lower(): [x.value for x in kind]
        for kind in (Rounding, Averaging, Blending, Stepping)
    },
}
OPTIONAL_NUMBERS = ("clamp", "accumulator_minimum", "accumulator_maximum", "detections_per_class")
RAW_SHARE = 0.15


def written(path, content):
    path.write_bytes(content)
    return path


def ti(rng, original, folder):
    net, parameters = original
    version = records.CURRENT if len(net) == records.CURRENT.file_bytes else records.OLD
    words = np.frombuffer(net, "<i4").copy()
    used = words[: version.header_words + words[0] * version.record_words]
    choice = rng.random()
    if choice < 0.1:
        parameters = damaged(rng, parameters)
    elif choice < 0.2:
        at = rng.randrange(len(parameters))
        fill = bytes([rng.choice([0, 127, 128, 255])]) * len(parameters[at:][:400])
        parameters = parameters[:at] + fill + parameters[at + len(fill) :]
    elif choice < 0.25:
        words = np.frombuffer(damaged(rng, used.tobytes()) + net[used.nbytes :], np.uint8)
    else:
        for _ in times(rng):
            live = np.flatnonzero(used)
            at = min(rng.choice(live) + rng.choice([0, 0, 0, 1, 2]), used.size - 1)
            # A size that changes everywhere at once still adds up.
            everywhere = used[at] > 4 and rng.random() < 0.3
            used[used == used[at] if everywhere else at] = fitted(integer(rng, int(used[at])), 32)
    return written(folder / "net.bin", words.tobytes()), written(folder / "param.bin", parameters)


def configuration(rng, original, folder):
    text, binaries = original
    for name, content in binaries.items():
        if not (folder / name).exists():
            written(folder / name, content)
    lines = text.decode().split("\n")
    for _ in times(rng):
        at, other = rng.randrange(len(lines)), rng.choice(lines)
        line, cut = lines[at], rng.randrange(len(lines[at]) + 1)
        word = rng.choice([*WORDS, "\ufeff", "é", str(integer(rng, 4))])
        word *= rng.choice([1, 1, 1, 2, 5000])
        key, value = line.partition("=")[0], other.partition("=")[2]
        inserted = line[:cut] + word + line[cut:]
        changes = [inserted, line[:cut], line.swapcase(), other, f"{key}={word}", f"{key}={value}"]
        lines[at] = rng.choice(changes)
    text = "\n".join(lines).encode(rng.choice(["utf-8"] * 20 + ["utf-16", "utf-8-sig"]))
    return (written(folder / "config.txt", damaged(rng, text) if rng.random() < 0.3 else text),)


@functools.cache
def _flatbuffer_fields(content):
    """The position, type and count of every number that parsing reads."""
    found = set()
    get, get_vector = table.Table.Get, table.Table.GetVectorAsNumpy

    def scalar(self, flags, position):
        if flags not in (number_types.SOffsetTFlags, number_types.VOffsetTFlags):
            found.add((position, flags.name.replace("bool", "uint8"), 1))
        return get(self, flags, position)

    def vector(self, flags, offset):
        array = get_vector(self, flags, offset)
        # Short buffers are mostly sizes, axes and pads.
        wide = array.dtype == np.uint8 and array.size % 4 == 0 and array.size <= 64
        typed = array.view(np.int32) if wide else array
        found.add((self.Vector(offset), typed.dtype.name, typed.size))
        return array

    with mock.patch.multiple(table.Table, Get=scalar, GetVectorAsNumpy=vector):
        parse_model(content)
    # Vectors hold the shapes, scales and wiring.
    return sorted(found) + 3 * sorted(field for field in found if field[2] > 1)


def tflite(rng, original, folder):
    if rng.random() < RAW_SHARE:
        return (written(folder / "case.tflite", damaged(rng, original)),)
    content = bytearray(original)
    for _ in times(rng):
        position, dtype, count = rng.choice(_flatbuffer_fields(original))
        change_elements(rng, np.frombuffer(content, dtype, count, position))
    return (written(folder / "case.tflite", content),)


def _change_message(rng, message, words):
    from onnx import TensorProto, helper

    present = [field for field, _ in message.ListFields() if field.name != "name"]
    fields = present if present and rng.random() < 0.93 else message.DESCRIPTOR.fields
    field = rng.choice(list(fields))
    value = getattr(message, field.name)
    repeated = hasattr(value, "append")
    if rng.random() < 0.04:
        message.ClearField(field.name)
    elif repeated and value and rng.random() < 0.15:
        at = rng.randrange(len(value))
        value.append(value[at]) if rng.random() < 0.5 else value.pop(at)
    elif field.message_type:
        inner = value if not repeated else rng.choice(value) if value else value.add()
        _change_message(rng, inner, words)
    elif field.name == "raw_data" and message.data_type in range(1, TensorProto.STRING):
        dtype = helper.tensor_dtype_to_np_dtype(message.data_type)
        array = np.frombuffer(bytearray(value), dtype, len(value) // dtype.itemsize)
        change_elements(rng, array)
        message.raw_data = array.tobytes()
    elif repeated and value:
        at = rng.randrange(len(value))
        value[at] = _changed_scalar(rng, field, value[at], words)
    elif repeated:
        value.append(_changed_scalar(rng, field, 1, words))
    else:
        setattr(message, field.name, _changed_scalar(rng, field, value, words))


def _changed_scalar(rng, field, old, words):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.type == field.TYPE_STRING:
        return rng.choice(words.get(field.name, words["input"]))
    if field.type == field.TYPE_BYTES:
        return rng.choice(words["s"]).encode()
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return real(rng, old)
    new = fitted(integer(rng, old), 32 if field.type == field.TYPE_INT32 else 64)
    return abs(new) if field.type == field.TYPE_UINT64 else new


def onnx(rng, original, folder):
    from onnx import ModelProto

    from tidl.formats.onnx.operators import CONVERTERS

    if rng.random() < RAW_SHARE:
        return (written(folder / "case.onnx", damaged(rng, original)),)
    model = ModelProto.FromString(original)
    graph = model.graph
    words = {
        "input": ["", *(x.name for x in graph.initializer), *(x.output[0] for x in graph.node)],
        "op_type": sorted(name for _, name in CONVERTERS),
        "name": [
            "axis",
            "axes",
            "pads",
            "strides",
            "dilations",
            "group",
            "mode",
            "alpha",
            "perm",
            "to",
            "keepdims",
        ],
        "s": [
            "SAME_UPPER",
            "VALID",
            "linear",
            "nearest",
            "edge",
            "reflect",
            "wrap",
            "CRD",
            "align_corners",
            "floor",
        ],
    }
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    shapes = [value.type.tensor_type.shape for value in graph.input]
    parts = [graph.node, graph.initializer, graph.initializer, attributes, attributes, shapes]
    parts = [list(part) for part in (*parts, [model, graph, *model.opset_import]) if part]
    if rng.random() < 0.5:
        # Recorded shapes would refuse most changes before a kernel sees them.
        del graph.value_info[:]
        for output in graph.output:
            output.type.tensor_type.ClearField("shape")
    for _ in times(rng):
        _change_message(rng, rng.choice(rng.choice(parts)), words)
    return (written(folder / "case.onnx", model.SerializeToString()),)


_PLAIN_KEYS = {*CHOICES, *OPTIONAL_NUMBERS, "function"}


def _slots(value, found):
    """Adds every (container, key) in a JSON tree. Generators took a third of a case's time."""
    for key, item in value.items() if type(value) is dict else enumerate(value):
        found.append((value, key))
        if type(item) in (dict, list):
            _slots(item, found)
    return found


def _is_plain(parent, key):
    return type(parent[key]) in (int, bool, float) or key in _PLAIN_KEYS


def _changed_array(rng, array):
    array = array.copy()
    choice = rng.random()
    if choice < 0.7:
        change_elements(rng, array)
        return array
    if choice < 0.85:
        with np.errstate(all="ignore"):
            return array.astype(
                rng.choice(["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
            )
    flat = array.reshape(-1)
    return rng.choice([array.T, flat, flat[1:], flat[:1], array[None], flat[:1].sum()])


def _change_description(rng, description, arrays):
    slots = _slots(description, [])
    choice = rng.random()
    if choice < 0.25 and arrays:
        name = rng.choice(sorted(arrays))
        arrays[name] = _changed_array(rng, np.asarray(arrays[name]))
        return
    operations = [value[key] for value, key in slots if key == "op"]
    if choice < 0.6:
        # Only this format can give a kernel every combination of an operation's fields.
        chosen = [slot for slot in _slots(operations, []) if _is_plain(*slot)]
    else:
        chosen = [slot for slot in slots if _is_plain(*slot) or choice > 0.85]
    slots, everything = chosen or slots, slots
    parent, key = rng.choice(slots)
    old = parent[key]
    if choice > 0.95:
        other, other_key = rng.choice(slots)
        parent[key] = copy.deepcopy(rng.choice([other[other_key], None, [], {}, 0, "", [old]]))
    elif old is None:
        number = integer(rng, 100)
        parent[key] = sorted([number, rng.randrange(128)]) if key == "clamp" else number
    elif isinstance(old, bool):
        parent[key] = not old
    elif isinstance(old, int):
        new, everywhere = integer(rng, old), old > 1 and rng.random() < 0.4
        for other, other_key in everything if everywhere else [(parent, key)]:
            if other[other_key] == old:
                other[other_key] = new
    elif isinstance(old, float):
        new = real(rng, old)
        parent[key] = new if math.isfinite(new) else str(new)
    elif isinstance(old, str):
        alike = [other[at] for other, at in slots if at == key]
        for family in (elementwise, pointwise, reduction):
            alike += list(family.FUNCTIONS) if old in family.FUNCTIONS else []
        parent[key] = copy.deepcopy(rng.choice(CHOICES.get(key, alike)))
    elif isinstance(parent, list) and rng.random() < 0.5:
        parent.insert(key, copy.deepcopy(old))
    else:
        del parent[key]


def native(rng, original, folder):
    if rng.random() < RAW_SHARE:
        return (written(folder / "case.tidl", damaged(rng, original)),)
    version, description, arrays = container.unpack(original)
    for _ in times(rng):
        _change_description(rng, description, arrays)
    with mock.patch.object(container, "VERSION", version):
        return (written(folder / "case.tidl", container.pack(description, arrays)),)
