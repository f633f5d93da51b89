"""Other formats state scales, and leave the integer arithmetic to the runtime.

In a network the rules and tables decide, and scales may only be labels. This makes the two agree.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tidl.formats.writing.draft import Draft
from tidl.graph import ops
from tidl.graph.fixed_point import Requantization
from tidl.graph.ops.base import Tensors, steps_from_zero
from tidl.graph.ops.pointwise import FUNCTIONS
from tidl.graph.shapes import along
from tidl.graph.tensor import INT8, Array, Tensor

# LiteRT's hard swish and TI's rules stray this far from the function that they stand for.
_TABLE_STEPS = 2
_LARGEST_WEIGHT, _LARGEST_BIAS = 127, 2**31 - 2**28
# Output steps per accumulator step. A channel with less gives one value, but still needs a scale.
_SMALLEST_GAIN = 2.0**-32
_HUGE = 1 << 60
# TI rounds its gains to whole numbers, which moves a mean or a sum by up to this share.
_SAME_SCALE = 0.01


def on_real_values(
    draft: Draft, op: ops.Operation, inputs: Tensors, output: Tensor
) -> tuple[ops.Operation, list[Tensor]]:
    """An operation and inputs whose scales tell what it computes, apart from its clamp.

    Integer weights are int8, and have their scales. A table stays only if nothing else says it.
    """
    rule: Requantization | None = getattr(op, "requantization", None)
    if isinstance(op, ops.Weighted) and rule is not None:
        op = _with_int8_weights(op, rule, inputs[0], output)
    elif isinstance(op, ops.Pointwise) and op.table is not None:
        op = _without_table(op, inputs[0], output)
    elif isinstance(op, ops.Pointwise) and op.function == "round_away":
        # TFLite's QUANTIZE, which differs from ONNX's only in its ties.
        op = ops.Pointwise("identity") if op.parameters == (output.scale,) else op
    elif isinstance(op, ops.Concat) and op.tables:
        pieces = [_piece(draft, op.conversion(at), x, output) for at, x in enumerate(inputs)]
        return ops.Concat(op.axis), pieces
    elif isinstance(op, ops.Elementwise) and op.table is not None:
        plain = replace(op, table=None)
        values = [inputs[0].every_value()[:, None], inputs[1].every_value()]
        real = ops.Elementwise(op.function).compute(values, inputs, [output])[0]
        op = plain if _is_near(real.clip(*stored_bounds(op, output)), op.table) else op
    elif rule is not None:
        pairs = zip(inputs, _true_scales(op, rule, inputs, output), strict=True)
        inputs = [_relabelled(draft, tensor, scale) for tensor, scale in pairs]
    return op, list(inputs)


def _piece(draft: Draft, conversion: ops.Pointwise, source: Tensor, joined: Tensor) -> Tensor:
    op = _without_table(conversion, source, joined)
    if op.table is None:
        return source
    # TI's tables are conversions too, by a gain that it has rounded.
    inner = (op.table > joined.limits[0]) & (op.table < joined.limits[1])
    before, after = (
        np.abs(steps_from_zero(values[inner], tensor)).sum()
        for values, tensor in ((source.every_value(), source), (op.table, joined))
    )
    if before and after and joined.scale:
        scaled = replace(source, scale=joined.scale * after / before)
        if _is_near(ops.Pointwise("identity").tabulate(scaled, joined), op.table):
            return _relabelled(draft, source, scaled.scale or 0)
    return draft.link(
        op, source, Tensor(draft.twin(source, "piece").name, source.shape, *joined.encoding)
    )


def _true_scales(
    op: ops.Operation, rule: Requantization, inputs: Tensors, output: Tensor
) -> list[float]:
    """With these scales on its inputs, real arithmetic gives what the layer's rule does."""
    unit = float(rule.gains[0]) * (output.scale or 1)
    if isinstance(op, ops.Reduce):
        return [unit * op.gain * (op.count(inputs[0]) if op.function == "mean" else 1)]
    gains = op.gains if isinstance(op, ops.Elementwise) else ()
    if isinstance(op, ops.Elementwise) and op.function != "multiply":
        return [unit * gain for gain in gains]
    others = [tensor.scale or 1 for tensor in inputs[1:]]
    return [unit * math.prod(gains) / math.prod(others), *others]


def _relabelled(draft: Draft, tensor: Tensor, scale: float) -> Tensor:
    # A gain rounds to 0 only where its input is too faint to count.
    if scale <= 0 or math.isclose(scale, tensor.scale or 0, rel_tol=_SAME_SCALE):
        return tensor
    return draft.link(ops.Reshape(), tensor, replace(draft.twin(tensor, "scaled"), scale=scale))


def _with_int8_weights(
    op: ops.Weighted, rule: Requantization, source: Tensor, output: Tensor
) -> ops.Weighted:
    """A channel whose weights or bias pass their types is scaled down to fit."""
    ratio, channels = (output.scale or 1) / (source.scale or 1), len(op.weights)
    scales = np.broadcast_to(np.maximum(rule.gains, _SMALLEST_GAIN) * ratio, channels)
    # The multipliers decide. Older files have no scales, and TI's are rounded apart from them.
    if op.scales is not None and np.allclose(op.scales, scales, rtol=1e-6, atol=0):
        scales = np.broadcast_to(op.scales, channels)
    weights, shrink = op.weights, np.maximum(np.abs(op.bias * 1.0) / _LARGEST_BIAS, 1)
    if weights.dtype != INT8 or shrink.max() > 1:
        largest = np.abs(weights.reshape(channels, -1) * 1.0).max(1)
        shrink = np.maximum(shrink, largest / _LARGEST_WEIGHT)
        weights = np.rint(weights / along(shrink, 0, weights.ndim)).astype(INT8)
    plain = Requantization.float32(scales * shrink / ratio, stored_bounds(op, output))
    ends = _ends(rule, output)[:, rule.gains > 0]
    return replace(
        op,
        weights=weights,
        bias=np.rint(op.bias / shrink).astype(np.int32),
        scales=(scales * shrink).astype(np.float32),
        requantization=rule if (ends != ends[:, :1]).any() else replace(plain, slopes=rule.slopes),
    )


def stored_bounds(op: ops.Operation, output: Tensor) -> tuple[int, int]:
    """What a layer's activation holds its bytes to."""
    rule: Requantization | None = getattr(op, "requantization", None)
    ends = np.array(output.limits) if rule is None else _ends(rule, output)
    return int(ends.min()), int(ends.max())


def _ends(rule: Requantization, output: Tensor) -> Array:
    """A row of least results, and a row of greatest, with a column for each gain."""
    return replace(rule, slopes=None).apply(np.array([[-_HUGE], [_HUGE]]), output)


def is_on_real_values(op: ops.Operation, inputs: Tensors, outputs: Tensors) -> bool:
    """Whether `on_real_values` has succeeded."""
    rule: Requantization | None = getattr(op, "requantization", None)
    if isinstance(op, ops.Elementwise) and op.table is not None:
        return False
    if rule is None:
        return True
    # Bounds on the accumulators remain where they give each channel a clamp of its own.
    bounds = (rule.accumulator_minimum, rule.accumulator_maximum)
    is_plain = bounds == (None, None) if isinstance(op, ops.Weighted) else rule.slopes is None
    return is_plain and all(tensor.scale for tensor in (*inputs, *outputs))


def _without_table(op: ops.Pointwise, source: Tensor, output: Tensor) -> ops.Pointwise:
    """The table decides, so a name or a formula is believed only if it gives the same bytes."""
    named = [(term.function, term.parameters) for term in op.formula if len(op.formula) == 1]
    for function, parameters in (*named, (op.function, op.parameters)):
        if function in FUNCTIONS and FUNCTIONS[function][0] == len(parameters):
            plain = ops.Pointwise(function, parameters)
            if _is_near(plain.tabulate(source, output), op.table):
                return plain
    return op if _is_near(_by_formula(op, source), op.table) else replace(op, formula=())


def _is_near(values: Array | None, table: Array | None) -> bool:
    if values is None or table is None:
        return False
    errors = np.abs(values - table.astype(np.float64))
    return bool(errors.max() <= _TABLE_STEPS and errors.mean() < 1)


def term_operation(term: ops.Term) -> ops.Operation:
    if term.function in ("cast", "select"):
        return ops.Cast() if term.function == "cast" else ops.Select()
    if len(term.operands) == 1:
        return ops.Pointwise(term.function, term.parameters)
    return ops.Elementwise(term.function)


def _by_formula(op: ops.Pointwise, source: Tensor) -> Array | None:
    values, tensors = [source.every_value()], [source]
    for term in op.formula:
        result = Tensor("", (256,), *term.encoding)
        operands = [values[at] for at in term.operands]
        inputs = [tensors[at] for at in term.operands]
        try:
            with np.errstate(all="ignore"):
                if term.function == "constant":
                    values.append(result.quantize(term.parameters[:1]))
                else:
                    values += term_operation(term).compute(operands, inputs, [result])
        # A network does not check the formulas that its file gave it.
        except (LookupError, TypeError, ValueError):
            return None
        tensors.append(result)
    return values[-1] if op.formula and values[-1].shape == (256,) else None
