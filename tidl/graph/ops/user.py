"""A layer whose computation the user supplies when the network is run."""

from __future__ import annotations

from dataclasses import dataclass

from tidl.graph.errors import TidlError, require
from tidl.graph.ops.base import Arrays, Operation, Tensors


@dataclass(frozen=True, eq=False)
class UserDefined(Operation):
    """It sees float32 real values, whatever the types of its tensors."""

    kind = "user_defined"
    type: str
    blob: bytes = b""

    def check(self, inputs: Tensors, outputs: Tensors) -> None:
        require(len(inputs) > 0 and len(outputs) > 0, "needs at least one input and one output")

    def compute(self, values: Arrays, inputs: Tensors, outputs: Tensors) -> Arrays:
        raise TidlError(f"nothing implements the user-defined type {self.type!r}; pass udl=")
