"""From the file's protobuf messages to a Model. Nothing keeps the messages alive."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from tidl.formats.arguments import Source, name_of
from tidl.formats.onnx.large_tensors import Blocks, split_model
from tidl.formats.onnx.model import (
    ELEMENT_TYPES,
    Declaration,
    Function,
    Graph,
    Model,
    Node,
    Reference,
    Unreadable,
)
from tidl.formats.onnx.schema import AttributeProto, ModelProto, TensorProto
from tidl.graph.errors import TidlError, require, require_memory
from tidl.graph.limits import MAX_FILE_BYTES, MAX_LOAD_BYTES, MAX_NODES, MAX_RANK
from tidl.graph.tensor import Array, Shape

OLDEST_OPSET = 7

_TYPE_NAMES: dict[int, str] = {x: name.lower() for name, x in TensorProto.DataType.items()}
_LIST_FIELDS = {
    TensorProto.FLOAT: "float_data",
    TensorProto.DOUBLE: "double_data",
    TensorProto.INT64: "int64_data",
    TensorProto.UINT32: "uint64_data",
    TensorProto.UINT64: "uint64_data",
}


def parse_model(source: Source) -> Model:
    path = name_of(source)
    content, large = split_model(source)
    try:
        proto = ModelProto.FromString(content)
    except DecodeError:
        # Protobuf raises this too when it runs out of memory.
        require_memory(2 * len(content))
        raise TidlError(f"{path} is not an ONNX model, or it is cut short or damaged") from None
    require(proto.HasField("graph"), f"{path} holds no ONNX graph; it may be cut short")
    # A model whose standard operators all lie in functions need state their opset only there.
    importers = (*proto.functions, proto)
    opsets = {_domain(x.domain): x.version for each in importers for x in each.opset_import}
    require(bool(opsets), f"{path} states no opset; it may be cut short")
    opset = opsets.get("", OLDEST_OPSET)
    require(
        opset >= OLDEST_OPSET,
        f"{path} uses opset {opset}; export it with opset {OLDEST_OPSET} or later, "
        "or convert it with onnx.version_converter",
    )
    parser = _Parser(None if isinstance(source, bytes) else Path(source))
    functions = {
        (_domain(f.domain), _text(f.name), _text(f.overload)): parser.function(f)
        for f in proto.functions
    }
    metadata = {_text(entry.key): _text(entry.value) for entry in proto.metadata_props}
    return Model(parser.graph(proto.graph, large), opset, functions, metadata)


def _text(value: str | bytes) -> str:
    """Protobuf hands over a damaged string as bytes."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def _names(values: Any) -> tuple[str, ...]:
    return tuple(map(_text, values))


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else _text(name)


def _type_name(number: int) -> str:
    return _TYPE_NAMES.get(number, f"type {number}")


def _declaration(proto: Any) -> Declaration:
    if not proto.HasField("tensor_type"):
        return Declaration(proto.WhichOneof("value") or "untyped", None, None)
    number = proto.tensor_type.elem_type
    sides = tuple(
        _text(side.dim_param) or None
        if side.dim_value < 0 or not side.HasField("dim_value")
        else side.dim_value
        for side in proto.tensor_type.shape.dim
    )
    shape = sides if proto.tensor_type.HasField("shape") else None
    return Declaration(_type_name(number), ELEMENT_TYPES.get(number), shape)


def _checked_size(what: str, shape: Shape) -> int:
    require(
        len(shape) <= MAX_RANK
        and min(shape, default=0) >= 0
        and math.prod(side or 1 for side in shape) <= MAX_FILE_BYTES,
        f"{what} has the impossible shape {shape[: MAX_RANK + 1]}",
    )
    return math.prod(shape)


class _Parser:
    def __init__(self, path: Path | None) -> None:
        self._path, self._blocks = path, Blocks()
        self._files: dict[str, tuple[str, int]] = {}
        """The path and the size of each file of external weights, by the model's name for it."""
        self._external_bytes = self._dense_bytes = 0
        self._node_count = 0
        self._node_names: set[str] = set()

    def graph(self, proto: Any, large: dict[int, memoryview]) -> Graph:
        nodes = self._nodes(proto.node)
        initializers = {
            _text(tensor.name): self._tensor(tensor, large.get(at))
            for at, tensor in enumerate(proto.initializer)
        }
        for sparse in proto.sparse_initializer:
            initializers[_text(sparse.values.name)] = self._densified(sparse)
        bare = [value for value in proto.output if not value.type.tensor_type.HasField("shape")]
        shaped = [value for value in proto.output if value.type.tensor_type.HasField("shape")]
        declared = (*bare, *proto.value_info, *shaped, *proto.input)
        return Graph(
            nodes,
            [name for name in _names(v.name for v in proto.input) if name not in initializers],
            _names(value.name for value in proto.output),
            initializers,
            {_text(value.name): _declaration(value.type) for value in declared},
        )

    def function(self, proto: Any) -> Function:
        body = Graph(self._nodes(proto.node), _names(proto.input), _names(proto.output), {}, {})
        defaults = dict.fromkeys(_names(proto.attribute))
        return Function(body, defaults | self._attributes(proto.attribute_proto))

    def _nodes(self, protos: Any) -> list[Node]:
        self._node_count += len(protos)
        require(self._node_count <= MAX_NODES, f"the model has over {MAX_NODES:,} nodes, the limit")
        return [
            Node(
                self._node_name(proto),
                _text(proto.op_type),
                _domain(proto.domain),
                _names(proto.input),
                _names(proto.output),
                self._attributes(proto.attribute),
                _text(proto.overload),
            )
            for proto in protos
        ]

    def _node_name(self, proto: Any) -> str:
        """Its first output's, if it has no name of its own."""
        is_own = proto.name and proto.name not in self._node_names
        self._node_names.add(proto.name)
        return _text(proto.name if is_own else next(filter(None, proto.output), proto.op_type))

    def _attributes(self, protos: Any) -> dict[str, Any]:
        return {_text(proto.name): self._attribute(proto) for proto in protos}

    def _attribute(self, proto: Any) -> Any:
        if proto.ref_attr_name:
            return Reference(_text(proto.ref_attr_name))
        match proto.type:
            case AttributeProto.INT:
                return proto.i
            case AttributeProto.INTS:
                return tuple(proto.ints)
            case AttributeProto.FLOAT:
                return proto.f
            case AttributeProto.FLOATS:
                return tuple(proto.floats)
            case AttributeProto.STRING:
                return proto.s.decode(errors="surrogateescape")
            case AttributeProto.STRINGS:
                return tuple(text.decode(errors="surrogateescape") for text in proto.strings)
            case AttributeProto.TENSOR:
                return self._tensor(proto.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._densified(proto.sparse_tensor)
            case AttributeProto.GRAPH:
                return self.graph(proto.g, {})
        return Unreadable("holds something other than numbers, text or one tensor")

    def _tensor(self, proto: Any, raw: memoryview | None = None) -> Array | Unreadable:
        dtype, shape = ELEMENT_TYPES.get(proto.data_type), tuple(proto.dims)
        if dtype is None:
            kind = _type_name(proto.data_type)
            return Unreadable(f"is {kind}; export the model in float32, int8 or uint8")
        what = f"tensor {_text(proto.name)!r}"
        size = _checked_size(what, shape) * dtype.itemsize
        if proto.data_location == TensorProto.EXTERNAL:
            data = self._external(what, {_text(e.key): e.value for e in proto.external_data}, size)
        elif proto.HasField("raw_data"):
            data = raw or proto.raw_data
        else:
            listed = np.array(getattr(proto, _LIST_FIELDS.get(proto.data_type, "int32_data")))
            data = listed.astype(np.uint16 if dtype == np.float16 else dtype).tobytes()
        require(len(data) == size, f"{what} holds {len(data)} bytes, but its shape needs {size}")
        if dtype == np.bool_:
            return np.asarray(np.frombuffer(data, np.uint8).reshape(shape) != 0)
        return np.frombuffer(data, dtype).reshape(shape)

    def _densified(self, proto: Any) -> Array | Unreadable:
        """Its indices are places in the flat tensor, or rows of coordinates."""
        values, shape = self._tensor(proto.values), tuple(proto.dims)
        if isinstance(values, Unreadable):
            return values
        what = f"sparse tensor {_text(proto.values.name)!r}"
        size = _checked_size(what, shape)
        self._dense_bytes += size * values.itemsize
        require(
            self._dense_bytes <= MAX_LOAD_BYTES,
            f"made dense, the sparse tensors pass the limit of {MAX_LOAD_BYTES:,} bytes",
        )
        dense = np.zeros(shape, values.dtype)
        if values.size:
            indices = np.asarray(self._tensor(proto.indices))
            target = dense if indices.ndim == 2 else dense.reshape(size)
            require(
                indices.dtype.kind == "i"
                and indices.shape in ((values.size,), (values.size, max(target.ndim, 1)))
                and bool(np.all((indices >= 0) & (indices < (target.shape or 0)))),
                f"{what} needs an index inside {shape} for each of its {values.size} values",
            )
            target[tuple(indices.reshape(values.size, -1).T)] = values.ravel()
        return dense

    def _external(self, what: str, entries: dict[str, str], size: int) -> bytes | memoryview:
        location = _text(entries.get("location", ""))
        what = f"{what} is stored in {location!r}"
        numbers = [_text(entries.get("offset", "0")), _text(entries.get("length", str(size)))]
        require(
            "\0" not in location and all(n.isdecimal() and len(n) < 20 for n in numbers),
            f"{what} at an unreadable position",
        )
        offset, length = map(int, numbers)
        if location not in self._files:
            self._files[location] = self._find(what, location)
        path, file_size = self._files[location]
        require(length == size, f"{what} as {length} bytes, but its shape needs {size}")
        require(offset + size <= file_size, f"{what}, which is cut short")
        self._external_bytes += size
        require(
            self._external_bytes <= MAX_FILE_BYTES,
            f"the external weights pass the limit of {MAX_FILE_BYTES:,} bytes",
        )
        with open(path, "rb") as file:
            return self._blocks.read(file, offset, size)

    def _find(self, what: str, location: str) -> tuple[str, int]:
        if self._path is None:
            raise TidlError(f"{what}; load a model with external weights by its path")
        # Download caches link a model and its weights to neighbouring files in one store.
        folder, store = self._path.parent.resolve(), self._path.resolve().parent
        link = folder / location.replace("\\", "/")
        path = link.resolve()
        require(
            path.is_relative_to(folder) or (link.parent == folder and path.parent == store),
            f"{what}, which leads outside the model's folder; copy the file beside the model",
        )
        require(path.is_file(), f"{what}, which is missing; put that file in {folder}")
        return str(path), path.stat().st_size
