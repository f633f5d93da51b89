"""A layer whose computation the user supplies when the network is run."""

from __future__ import annotations

from dataclasses import dataclass

from tidl.graph.errors import TidlError
from tidl.graph.ops.base import Arrays, Operation, Shapes, Tensors
from tidl.graph.tensor import Shape


@dataclass(frozen=True, eq=False)
class UserDefined(Operation):
    """It sees float32 real values, whatever the types of its tensors."""

    kind = "user_defined"
    is_variadic = True
    type: str
    blob: bytes = b""
    shapes: tuple[Shape, ...] = ()
    """Without any, its one output has the first input's shape."""

    def infer(self, inputs: Tensors) -> Shapes:
        return self.shapes or [inputs[0].shape]

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        raise TidlError(f"nothing implements the user-defined type {self.type!r}; pass udl=")
