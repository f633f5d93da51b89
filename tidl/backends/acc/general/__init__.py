"""Kernels for any element type, behind the vector kernels for bytes and floats."""

from __future__ import annotations

from tidl.backends.acc.general import formulas, gathers, interpolation, ranking, suppression
from tidl.backends.plan.builder import Lowering
from tidl.graph import ops

LOWERINGS: dict[type[ops.Operation], Lowering] = {
    ops.ArgMax: ranking.lower_argmax,
    ops.Cast: formulas.lower_cast,
    ops.Concat: formulas.lower_concat,
    ops.DetectionPostProcess: suppression.lower_detection_postprocess,
    ops.Elementwise: formulas.lower_elementwise,
    ops.Gather: gathers.lower_gather,
    ops.GatherND: gathers.lower_gather,
    ops.GridSample: interpolation.lower_grid_sample,
    ops.Interpolate: interpolation.lower_interpolate,
    ops.NonMaxSuppression: suppression.lower_non_max_suppression,
    ops.Pointwise: formulas.lower_pointwise,
    ops.Reduce: formulas.lower_reduce,
    ops.Select: formulas.lower_select,
    ops.TopK: ranking.lower_top_k,
}
