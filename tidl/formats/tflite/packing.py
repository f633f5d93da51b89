"""Packs tensors and operators into a .tflite file, through the schema's generated functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from tidl.formats.tflite.generated import generated, module_of
from tidl.graph.errors import require
from tidl.graph.limits import MAX_FILE_BYTES
from tidl.graph.ops.base import Tensors
from tidl.graph.tensor import Array, Tensor

# Microcontrollers read weights in place.
_ALIGNMENT = 16
_LAST_OLD_CODE = 127
# LiteRT has dropped the first version of these.
_VERSIONS = {"BROADCAST_TO": 2}


class Packer:
    """A tensor is declared when an operator first names it."""

    def __init__(self, constants: Mapping[str, Array]) -> None:
        self._builder = flatbuffers.Builder(1 << 16)
        self._constants = constants
        self._buffers = [self._table("Buffer")]
        self._tensors: list[int] = []
        self._numbers: dict[str, int] = {}
        self._operators: list[int] = []
        self._codes: dict[str, int] = {}
        self.channel_scales: dict[str, tuple[Array, int]] = {}
        """For weights and biases: their scales, and the axis that those lie along."""

    def _table(self, kind: str, **fields: Any) -> int:
        """Fields have the schema's names. A list holds tables, and an array numbers."""
        builder, functions = self._builder, vars(module_of(kind))
        for name, value in fields.items():
            if isinstance(value, str):
                fields[name] = builder.CreateString(value)
            elif isinstance(value, np.ndarray):
                fields[name] = builder.CreateNumpyVector(value)
            elif isinstance(value, list):
                builder.StartVector(4, len(value), 4)
                for table in reversed(value):
                    builder.PrependUOffsetTRelative(table)
                fields[name] = builder.EndVector()
        functions[f"{kind}Start"](builder)
        for name, value in fields.items():
            functions[f"{kind}Add{name}"](builder, value)
        return int(functions[f"{kind}End"](builder))

    def _buffer(self, content: bytes) -> int:
        size = self._builder.Offset() + len(content)
        require(size <= MAX_FILE_BYTES, f"the file would pass {MAX_FILE_BYTES:,} bytes")
        self._builder.Prep(_ALIGNMENT, len(content))
        self._buffers.append(self._table("Buffer", Data=self._builder.CreateByteVector(content)))
        return len(self._buffers) - 1

    def _declare(self, tensor: Tensor) -> int:
        fields: dict[str, Any] = {}
        if tensor.name in self._constants:
            fields["Buffer"] = self._buffer(self._constants[tensor.name].tobytes())
        scales, axis = self.channel_scales.get(tensor.name, ([tensor.scale], 0))
        if scales[0] is not None:
            fields["Quantization"] = self._table(
                "QuantizationParameters",
                Scale=np.array(scales, np.float32),
                ZeroPoint=np.full(len(scales), tensor.zero_point, np.int64),
                QuantizedDimension=axis,
            )
        shape, element = np.array(tensor.shape, np.int32), type_number(tensor)
        return self._table("Tensor", Name=tensor.name, Shape=shape, Type=element, **fields)

    def _numbered(self, tensors: Tensors) -> Array:
        for tensor in tensors:
            if tensor.name not in self._numbers:
                self._numbers[tensor.name] = len(self._tensors)
                self._tensors.append(self._declare(tensor))
        return np.array([self._numbers[tensor.name] for tensor in tensors], np.int32)

    def operator(
        self, name: str, inputs: Tensors, outputs: Tensors, options: str | bytes = "", **fields: Any
    ) -> None:
        """`options` names the table that has these fields, or is a custom operator's bytes."""
        if isinstance(options, bytes):
            fields = {"CustomOptions": np.frombuffer(options, np.uint8)}
        elif options:
            fields = {
                "BuiltinOptionsType": getattr(generated("BuiltinOptions"), f"{options}Options"),
                "BuiltinOptions": self._table(f"{options}Options", **fields),
            }
        code = self._codes.setdefault(name, len(self._codes))
        sides = {"Inputs": self._numbered(inputs), "Outputs": self._numbered(outputs)}
        self._operators.append(self._table("Operator", OpcodeIndex=code, **sides, **fields))

    def _code(self, name: str) -> int:
        builtins = generated("BuiltinOperator")
        code = getattr(builtins, name, builtins.CUSTOM)
        return self._table(
            "OperatorCode",
            BuiltinCode=code,
            DeprecatedBuiltinCode=min(code, _LAST_OLD_CODE),
            Version=_VERSIONS.get(name, 1),
            **({"CustomCode": name} if code == builtins.CUSTOM else {}),
        )

    def content(self, inputs: Tensors, outputs: Tensors, metadata: Mapping[str, str]) -> bytes:
        sides = {"Inputs": self._numbered(inputs), "Outputs": self._numbered(outputs)}
        graph = self._table("SubGraph", Tensors=self._tensors, Operators=self._operators, **sides)
        entries: Sequence[int] = [
            self._table("Metadata", Name=name, Buffer=self._buffer(text.encode()))
            for name, text in metadata.items()
        ]
        model = self._table(
            "Model",
            Version=3,
            Description="tidl",
            OperatorCodes=list(map(self._code, self._codes)),
            Subgraphs=[graph],
            Buffers=self._buffers,
            Metadata=entries,
        )
        self._builder.Finish(model, file_identifier=b"TFL3")
        return bytes(self._builder.Output())


def type_number(tensor: Tensor) -> int:
    return int(getattr(generated("TensorType"), tensor.dtype.name.upper()))
