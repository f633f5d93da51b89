"""Operators of 16x8 models. Their int16 tensors hold whole steps, in float32."""

from __future__ import annotations

import numpy as np

from tidl.formats.tflite.node import Node, Reading, stated_encoding
from tidl.formats.tflite.operators import blocks, images, movement
from tidl.formats.tflite.schema import OperatorRecord, TensorRecord
from tidl.graph.errors import require
from tidl.graph.ops import Operation, Pointwise, Reshape
from tidl.graph.ops.base import Tensors
from tidl.graph.tensor import INT16, Tensor

# These give whole steps from whole steps, and LiteRT reads no scale for them.
_EXACT = {
    *blocks.CONVERTERS,
    *movement.CONVERTERS,
    *("CAST", "FILL", "MAXIMUM", "MINIMUM", "REDUCE_MAX", "REDUCE_MIN", "RESIZE_NEAREST_NEIGHBOR"),
    *("SELECT", "SELECT_V2", "TOPK_V2", "ZEROS_LIKE"),
}
_ON_STEPS = _EXACT | images.CONVERTERS.keys()


def has_steps(reading: Reading, operator: OperatorRecord) -> bool:
    records = (reading.records[at] for at in (*operator.inputs, *operator.outputs) if at >= 0)
    return any(not record.obstacle and record.dtype == INT16 for record in records)


def _grid(record: TensorRecord) -> tuple[float, int] | None:
    """The scale and the zero point of a quantized int16 tensor."""
    if record.dtype != INT16:
        return None
    tensor = Tensor(record.name, (), *stated_encoding(record))
    return None if tensor.scale is None else (tensor.scale, tensor.zero_point)


class StepsNode(Node):
    """Gives a converter real values, and turns its results into steps again."""

    def input(self, position: int = 0, rank: int | None = None) -> Tensor:
        tensor, grid = super().input(position, rank), _grid(self.record(position))
        if grid is None:
            return tensor
        scale, zero_point = grid
        if self.kind in _ON_STEPS:
            require(not zero_point, f"{tensor.name!r} is int16, so its zero point must be 0")
            return tensor
        steps = self.combine("subtract", tensor, float(zero_point)) if zero_point else tensor
        return self.combine("multiply", steps, scale)

    def finish(self, op: Operation, inputs: Tensors, *outputs: Tensor, name: str = "") -> None:
        if self._is_plain():
            super().finish(op, inputs, *outputs, name=name)
            return
        outputs = tuple(map(self.output, range(len(self.operator.outputs))))
        inner = [(self.builder.fresh_name(f"{x.name}/unrounded"), x.encoding) for x in outputs]
        for at, result in enumerate(self.builder.add(self.name, op, inputs, inner)):
            last: Operation = Reshape()
            if grid := _grid(self.output_record(at)):
                result, last = self._unrounded(result, *grid), Pointwise("round_away", (1.0,))
            name = self.builder.fresh_name(f"{outputs[at].name}/round")
            super().finish(last, [result], outputs[at], name=name)

    def _unrounded(self, result: Tensor, scale: float, zero_point: int) -> Tensor:
        steps = result if self.kind in _ON_STEPS else self.combine("divide", result, scale)
        steps = self.combine("add", steps, float(zero_point)) if zero_point else steps
        bounds = np.divide(self.fused_bounds(), scale) + zero_point
        return self.apply("clip", steps, *np.clip(bounds, -(2**15), 2**15 - 1).tolist())

    def finish_activated(self, op: Operation, inputs: Tensors) -> None:
        (super().finish_activated if self._is_plain() else self.finish)(op, inputs)

    def _is_plain(self) -> bool:
        records = map(self.output_record, range(len(self.operator.outputs)))
        is_exact = self.kind in _EXACT and "FusedActivationFunction" not in self.operator.options
        return is_exact or not any(map(_grid, records))
