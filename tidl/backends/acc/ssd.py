"""Prepares the kernel of a detection output layer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.ssd import Ssd
from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.views import model_order
from tidl.graph.ops.ssd import DetectionOutput
from tidl.graph.tensor import Tensor

# The kernel's struct of the same name.
_PLANE = np.dtype(
    [
        *((name, np.float64, 2) for name in ("image", "steps", "size")),
        ("offset", np.float64),
        *((name, np.int32) for name in ("head", "columns", "cells", "first_prior")),
    ]
)


def ssd_kernel(op: DetectionOutput, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Kernel:
    """Its operands are the inputs as dense unsigned bytes (int8 plus 128), then the output."""
    planes = []
    first_prior = 0
    for number, head in enumerate(op.heads):
        for size in head.sizes:
            geometry = (head.image, head.steps, size, head.offset)
            planes.append((*geometry, number, head.grid[0], head.cells, first_prior))
            first_prior += head.cells
    exponentials = op.exponentials(inputs[1])
    # A score is its exponential over a sum of at least 1, so the exponential bounds it exactly.
    reach = np.flatnonzero(exponentials > op.score_threshold).max(initial=0)
    return Ssd(
        np.array(planes, _PLANE),
        np.stack([head.tables(inputs[0]) for head in op.heads]),
        exponentials,
        reach=int(reach),
        classes=op.classes,
        background=op.background,
        top_k=min(op.top_k or op.priors, op.priors),
        keep=outputs[0].shape[0],
        score_threshold=op.score_threshold,
        overlap_threshold=op.overlap_threshold,
        eta=op.eta,
    )


def lower_detection_output(
    builder: PlanBuilder, op: DetectionOutput, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> str:
    operands = [builder.read(tensor, model_order(tensor)) for tensor in inputs]
    records = builder.write(outputs[0], model_order(outputs[0]))
    builder.emit(ssd_kernel(op, inputs, outputs), operands, [records])
    return "detection output"
