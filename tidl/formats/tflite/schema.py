"""The flatbuffer as plain records. Constants stay views of the file's bytes."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from flatbuffers.number_types import Int32Flags

from tidl.formats.builder import NO_RECURRENCE
from tidl.formats.tflite.generated import generated, module_of
from tidl.graph.errors import TidlError, require
from tidl.graph.limits import MAX_NODES, MAX_OPERANDS, MAX_RANK, MAX_TENSOR_ELEMENTS, MAX_TENSORS
from tidl.graph.network import unused_name
from tidl.graph.tensor import Array, Shape


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


_OPERATOR_NAMES = _names(generated("BuiltinOperator"))
_OPTION_TABLES = _names(generated("BuiltinOptions"))
_TYPE_NAMES = _names(generated("TensorType"))
_NUMPY_TYPES = ("FLOAT32", "FLOAT16", "INT8", "UINT8", "INT16", "UINT16", "INT32", "INT64", "BOOL")
# Options tables that are not named after their operator.
_SHARED_TABLES = {
    "L2NormOptions": ("L2_NORMALIZATION",),
    "Pool2DOptions": ("AVERAGE_POOL_2D", "MAX_POOL_2D"),
    "ReducerOptions": ("MEAN", "REDUCE_", "SUM"),
}
_CODE_SLOT = 10
_LONGEST_NAME = 2048
_MOST_NEWER_FIELDS = 16
# An empty table at offset 4, after its vtable. Its accessors give the schema's defaults.
_EMPTY_TABLE = struct.pack("<HHi", 4, 4, 4)


@dataclass(frozen=True, eq=False)
class TensorRecord:
    name: str
    shape: Shape
    open_axes: tuple[int, ...]
    type_number: int
    scales: Array
    zero_points: Array
    channel_axis: int
    data: Array
    """The bytes of a constant; empty otherwise."""
    sparsity: Any
    obstacle: str
    """Why the tensor cannot be used, if it cannot."""

    @property
    def dtype(self) -> np.dtype[Any]:
        require(not self.obstacle, f"tensor {self.name!r} {self.obstacle}")
        return np.dtype(_TYPE_NAMES[self.type_number].lower())

    @property
    def is_constant(self) -> bool:
        return self.data.size > 0 or 0 in self.shape or self.sparsity is not None

    def stored(self, shape: Shape) -> Array:
        count = math.prod(shape)
        require(
            min(shape, default=0) >= 0
            and math.prod(side or 1 for side in shape) <= MAX_TENSOR_ELEMENTS
            and count * self.dtype.itemsize == self.data.size,
            f"constant {self.name!r} has {self.data.size} bytes, not {self.dtype} {shape}",
        )
        if self.dtype == np.bool_:
            return np.asarray(self.data.reshape(shape) != 0)
        return np.require(self.data.view(self.dtype), requirements="A").reshape(shape)


@dataclass(frozen=True)
class OperatorRecord:
    kind: str
    """The builtin's name, or "CUSTOM"."""
    inputs: tuple[int, ...]
    """Tensor numbers, with -1 for an optional input that is left out."""
    outputs: tuple[int, ...]
    options: dict[str, Any]
    """Those that differ from the schema's defaults, by accessor name."""
    custom_type: str
    custom_options: bytes


@dataclass(frozen=True)
class ModelRecord:
    tensors: list[TensorRecord]
    operators: list[OperatorRecord]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Signature(NamedTuple):
    """A way into the model. Its own names stand for the numbers of a subgraph's tensors."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


def parse_model(content: bytes, subgraph: int = 0) -> ModelRecord:
    """Later subgraphs serve other signatures, and control flow, whose operators are refused."""
    with _parsing(content) as parser:
        return parser.model(subgraph)


def parse_signatures(content: bytes) -> dict[str, Signature]:
    with _parsing(content) as parser:
        return parser.signatures()


@contextmanager
def _parsing(content: bytes) -> Iterator[_Parser]:
    require(content[4:8] == b"TFL3", "it is not a TFLite model: the signature TFL3 is missing")
    try:
        yield _Parser(content)
    # These are how the generated accessors meet an offset that leaves the file.
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        raise TidlError("it is truncated or damaged: an offset points outside it") from None


class _Parser:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._root = generated("Model").GetRootAs(content, 0)
        self._taken: set[str] = set()
        self._copied = 0

    def signatures(self) -> dict[str, Signature]:
        def named(entry: Callable[[int], Any], count: int) -> dict[str, int]:
            self._copy(4 * count + 4)
            return {self._text(x.Name()): x.TensorIndex() for x in map(entry, range(count))}

        tables = map(self._root.SignatureDefs, range(self._root.SignatureDefsLength()))
        return {
            self._text(x.SignatureKey()): Signature(
                x.SubgraphIndex(),
                named(x.Inputs, x.InputsLength()),
                named(x.Outputs, x.OutputsLength()),
            )
            for x in tables
        }

    def model(self, subgraph: int) -> ModelRecord:
        root = self._root
        require(root.Version() == 3, f"it has schema version {root.Version()}; tidl reads 3")
        require(root.SubgraphsLength() > 0, "it holds no graph")
        require(0 <= subgraph < root.SubgraphsLength(), f"it has no subgraph {subgraph}")
        graph = root.Subgraphs(subgraph)
        for count, what, limit in (
            (graph.OperatorsLength(), "operators", MAX_NODES),
            (graph.TensorsLength(), "tensors", MAX_TENSORS),
        ):
            require(count <= limit, f"it has {count:,} {what}; the limit is {limit:,}")
        count = graph.TensorsLength()
        return ModelRecord(
            [self._tensor(graph.Tensors(at), at) for at in range(count)],
            [self._operator(graph.Operators(at), count) for at in range(graph.OperatorsLength())],
            self._operands(graph.InputsAsNumpy(), 0, count),
            self._operands(graph.OutputsAsNumpy(), 0, count),
        )

    def _copy(self, size: int) -> None:
        # Tables may share their parts, so that a small file can describe a huge graph.
        self._copied += size
        require(
            self._copied <= 4 * len(self._content) + (1 << 20),
            "it is damaged: its names and lists are larger than the file",
        )

    def _text(self, raw: bytes | None) -> str:
        self._copy(len(raw or b""))
        return (raw or b"")[:_LONGEST_NAME].decode(errors="replace")

    def _operands(self, vector: Any, lowest: int, count: int) -> tuple[int, ...]:
        size = len(_array(vector))
        require(size <= MAX_OPERANDS, f"it lists {size:,} operands; the limit is {MAX_OPERANDS:,}")
        self._copy(size)
        numbers = tuple(_array(vector).tolist())
        require(
            all(lowest <= number < count for number in numbers),
            f"it is damaged: {numbers[:8]} are not among its {count} tensors",
        )
        return numbers

    def _span(self, offset: int, size: int) -> Array:
        """Large models keep their data after the flatbuffer."""
        return np.frombuffer(self._content, np.uint8, size, offset)

    def _buffer(self, number: int) -> Array:
        if number == 0:
            return np.empty(0, np.uint8)
        require(number < self._root.BuffersLength(), f"it is damaged: it has no buffer {number}")
        buffer = self._root.Buffers(number)
        offset = buffer.Offset()
        return self._span(offset, buffer.Size()) if offset > 1 else _array(buffer.DataAsNumpy())

    def _tensor(self, table: Any, number: int) -> TensorRecord:
        name = self._text(table.Name()) or f"tensor_{number}"
        name = unused_name(f"{name}_{number}" if name in self._taken else name, self._taken)
        shape, signature = _array(table.ShapeAsNumpy()), _array(table.ShapeSignatureAsNumpy())
        rank = max(len(shape), len(signature))
        require(rank <= MAX_RANK, f"tensor {name!r} has {rank} axes; the limit is {MAX_RANK}")
        type_name = _TYPE_NAMES.get(table.Type()) or f"number {table.Type()}"
        quantization = table.Quantization() or _empty(generated("QuantizationParameters"))
        obstacle = ""
        if type_name not in _NUMPY_TYPES:
            obstacle = f"has type {type_name}; convert the model to 8 or 16 bits, or to float32"
        elif table.IsVariable():
            obstacle = f"is a variable: {NO_RECURRENCE}"
        elif quantization.DetailsType():
            obstacle = "has block-wise or custom quantization; use per-tensor or per-channel"
        elif _has_newer_fields(table):
            obstacle = "keeps its data in another file; export the model as one file"
        return TensorRecord(
            name,
            tuple(shape.tolist()),
            tuple(axis for axis, side in enumerate(signature.tolist()[: len(shape)]) if side < 0),
            table.Type(),
            _array(quantization.ScaleAsNumpy()),
            _array(quantization.ZeroPointAsNumpy()),
            quantization.QuantizedDimension(),
            self._buffer(table.Buffer()),
            table.Sparsity(),
            obstacle,
        )

    def _operator(self, table: Any, count: int) -> OperatorRecord:
        at = table.OpcodeIndex()
        require(at < self._root.OperatorCodesLength(), f"it is damaged: no operator code {at}")
        code = self._root.OperatorCodes(at)
        # The package's BuiltinCode() gives the old field for low codes, even if that is unset.
        number = max(code._tab.GetSlot(_CODE_SLOT, 0, Int32Flags), code.DeprecatedBuiltinCode())
        blob = _array(table.CustomOptionsAsNumpy())
        if table.LargeCustomOptionsOffset() > 1:
            blob = self._span(table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize())
        self._copy(blob.size)
        kind = _OPERATOR_NAMES.get(number, f"operator {number}")
        return OperatorRecord(
            kind,
            self._operands(table.InputsAsNumpy(), -1, count),
            self._operands(table.OutputsAsNumpy(), 0, count),
            _options(table, kind),
            self._text(code.CustomCode()),
            blob.tobytes(),
        )


def _array(vector: Any) -> Array:
    """The accessors give 0 for a vector that is absent."""
    return np.empty(0, np.uint8) if isinstance(vector, int) else np.asarray(vector)


def _empty(kind: type) -> Any:
    table = kind()
    table.Init(_EMPTY_TABLE, 4)
    return table


@cache
def _field_count(kind: type) -> int:
    builder = flatbuffers.Builder(0)
    module_of(kind.__name__).Start(builder)
    return len(builder.current_vtable)


def _has_newer_fields(table: Any) -> bool:
    """Whether a table sets fields that are later than the schema that we read with."""
    content, position = table._tab.Bytes, table._tab.Pos
    vtable = position - struct.unpack_from("<i", content, position)[0]
    (size,) = struct.unpack_from("<H", content, vtable)
    kind: type = type(table)
    slots = range(vtable + 4 + 2 * _field_count(kind), vtable + size - 1, 2)
    if len(slots) > _MOST_NEWER_FIELDS:
        return True
    offsets = [struct.unpack_from("<H", content, slot)[0] for slot in slots]
    # Some writers spell out every default, which is 0.
    return any(
        offset and any(content[position + offset : position + offset + 4]) for offset in offsets
    )


def _option(table: Any, name: str) -> Any:
    if hasattr(table, f"{name}AsNumpy"):
        return _array(getattr(table, f"{name}AsNumpy")())[: MAX_RANK + 1].tolist()
    return getattr(table, name)()


@cache
def _defaults(kind: type) -> dict[str, Any]:
    adders = (name for name in vars(module_of(kind.__name__)) if name.startswith("Add"))
    names = (name.removeprefix("Add") for name in adders)
    return {name: _option(_empty(kind), name) for name in names if hasattr(kind, name)}


def _options(operator: Any, operator_kind: str) -> dict[str, Any]:
    union, number = operator.BuiltinOptions(), operator.BuiltinOptionsType()
    if union is None or number == 0:
        return {}
    if number not in _OPTION_TABLES:
        return {"a newer options table": number}
    kind: type = generated(_OPTION_TABLES[number])
    table = kind()
    table.Init(union.Bytes, union.Pos)
    defaults = _defaults(kind)
    values = {name: _option(table, name) for name in defaults}
    changed = {name: value for name, value in values.items() if value != defaults[name]}
    # LiteRT passes over another operator's table, so no converter may find its fields.
    is_own = kind.__name__.upper() == f"{operator_kind.replace('_', '')}OPTIONS"
    if not (is_own or operator_kind.startswith(_SHARED_TABLES.get(kind.__name__, ()))):
        changed = {f"{name} of {kind.__name__}": value for name, value in changed.items()}
    return changed | ({"a newer option": True} if _has_newer_fields(table) else {})
