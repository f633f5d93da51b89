"""Lowers the suppression of boxes. Formulas find their corners first."""

from __future__ import annotations

from tidl._core.kernels.suppression import Detections, PerClass
from tidl.backends.acc.general.formulas import Operand, dense_as, emit_formula, operand_of
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.views import View, model_order
from tidl.graph import ops
from tidl.graph.ops.base import Tensors
from tidl.graph.sizes.tape import per_size
from tidl.graph.tensor import FLOATS


def lower_non_max_suppression(
    builder: PlanBuilder, op: ops.NonMaxSuppression, inputs: Tensors, outputs: Tensors
) -> str:
    (boxes, scores), (output,) = inputs, outputs
    images, classes, count = scores.shape
    given = operand_of(builder, boxes)
    corners = Operand(View.dense(boxes.shape, 4, model_order(boxes)), FLOATS)
    for end in (0, 1):
        pairs = [_columns(given, 0, 2), _columns(given, 2, 2)]
        emit_formula(builder, op.corner, pairs, _columns(corners, 2 * end, 2), end)
    kernel = per_size(PerClass)(
        count,
        classes,
        op.per_class,
        op.overlap_threshold,
        op.score_threshold or 0.0,
        images=images,
        rows=output.shape[0],
        has_floor=op.score_threshold is not None,
        is_wide=output.dtype.itemsize == 8,
    )
    operands = [corners.view, dense_as(builder, scores, FLOATS)]
    builder.emit(kernel, operands, [builder.write(output, model_order(output))])
    return "suppression"


def lower_detection_postprocess(
    builder: PlanBuilder, op: ops.DetectionPostProcess, inputs: Tensors, outputs: Tensors
) -> str:
    _, count, columns = inputs[1].shape
    codes, anchors = operand_of(builder, inputs[0]), operand_of(builder, inputs[2])
    corners = Operand(View.dense((1, count, 4), 4, range(3)), FLOATS)
    for column in range(4):
        parts = [_columns(x, column % 2 + start, 1) for x in (codes, anchors) for start in (0, 2)]
        emit_formula(builder, op.corner, parts, _columns(corners, column, 1), column)
    kernel = per_size(Detections)(
        count,
        op.classes,
        min(op.detections_per_class or op.detections, op.detections),
        op.overlap_threshold,
        op.score_threshold,
        columns=columns,
        detections=op.detections,
        per_box=op.classes_per_detection,
        by_class=op.detections_per_class is not None,
    )
    operands = [corners.view, dense_as(builder, inputs[1], FLOATS)]
    builder.emit(kernel, operands, [builder.write(t, model_order(t)) for t in outputs])
    return "suppression"


def _columns(operand: Operand, first: int, count: int) -> Operand:
    view = operand.view
    return operand._replace(view=view.sliced(len(view.shape) - 1, first, count))
