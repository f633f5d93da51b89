"""Gives a quantized tensor another scale, and adapts the layers that read it."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from tidl.graph import ops
from tidl.graph.errors import TidlWarning
from tidl.graph.fixed_point import Requantization
from tidl.graph.network import Layer, Network, unused_name
from tidl.graph.ops.base import Tensors
from tidl.graph.tensor import Tensor

# The largest gain of a sum's terms: exact enough, and within a vector unit's 16 bits.
_FULL_GAIN = 1 << 14


def rescale_tensor(network: Network, wanted: Tensor) -> Network:
    """The tensor's producer must work on real values. Every reader keeps its meaning."""
    changed = {wanted.name: wanted}
    layers: list[Layer] = []
    names = {*network.tensors, *(layer.name for layer in network.layers)}
    added: list[Tensor] = []
    for layer in network.layers:
        old, outputs = network.inputs_of(layer), network.outputs_of(layer)
        new = [changed.get(tensor.name, tensor) for tensor in old]
        if old == new:
            layers.append(layer)
        elif old[1:] == new[1:] and _copies_bytes(layer.op, old[0], outputs):
            changed.update({x.name: replace(new[0], name=x.name, shape=x.shape) for x in outputs})
            layers.append(replace(layer, op=_with_new_fill(layer.op, old[0], new[0])))
        elif op := _adapted(layer.op, old, new, outputs[0]):
            layers.append(replace(layer, op=op))
        else:
            warnings.warn(
                f"layer {layer.name!r} ({layer.kind}) is bound to its input's old range, "
                "and gets values clipped to it; insert before quantizing to avoid that",
                TidlWarning,
                stacklevel=3,
            )
            restored = {
                x.name: replace(x, name=unused_name(f"{x.name}/old_range", names))
                for x in old
                if x.name in changed
            }
            added += restored.values()
            layers += [
                Layer(x.name, ops.Pointwise("identity"), (name,), (x.name,), layer.index)
                for name, x in restored.items()
            ]
            inputs = tuple(restored.get(x.name, x).name for x in old)
            layers.append(replace(layer, inputs=inputs))
    return network.rebuilt(layers, [*changed.values(), *added])


def _copies_bytes(op: ops.Operation, source: Tensor, outputs: Tensors) -> bool:
    on_stored = isinstance(op, ops.Movement | ops.MaxPool | ops.Resize) or (
        isinstance(op, ops.AveragePool) and op.averaging is not ops.Averaging.RESCALED
    )
    meaning = (source.scale, source.zero_point)
    return on_stored and all((x.scale, x.zero_point) == meaning for x in outputs)


def _with_new_fill(op: ops.Operation, old: Tensor, new: Tensor) -> ops.Operation:
    if not isinstance(op, ops.Pad):
        return op
    return replace(op, value=int(new.quantize(old.dequantize(op.value))))


def _adapted(op: ops.Operation, old: Tensors, new: Tensors, output: Tensor) -> ops.Operation | None:
    """`op` for the new inputs, or None if it has the old scales built in."""
    ratios = np.array([(b.scale or 1) / (a.scale or 1) for a, b in zip(old, new, strict=True)])
    if isinstance(op, ops.Elementwise) and op.requantization:
        # Its table would go before the new rule.
        op = replace(op, table=None)
    if isinstance(op, ops.Weighted) and op.requantization:
        bias = np.rint(op.bias / ratios[0]).astype(np.int64)
        return replace(op, bias=bias, requantization=_in_larger_steps(op.requantization, ratios[0]))
    if isinstance(op, ops.Elementwise) and op.requantization and op.function != "multiply":
        terms = ratios * op.gains
        unit = np.abs(terms).max() / _FULL_GAIN
        gains = tuple(round(term / unit) for term in terms)
        return replace(op, gains=gains, requantization=_in_larger_steps(op.requantization, unit))
    if isinstance(op, ops.Elementwise | ops.MatrixProduct | ops.Reduce) and op.requantization:
        return replace(op, requantization=_in_larger_steps(op.requantization, ratios.prod()))
    if isinstance(op, ops.Concat) and op.tables:
        tables = tuple(
            table if before == after else ops.Pointwise("identity").tabulate(after, output)
            for table, before, after in zip(op.tables, old, new, strict=True)
        )
        return replace(op, tables=tables)
    return op if _reads_real_values(op) else None


def _reads_real_values(op: ops.Operation) -> bool:
    if isinstance(op, ops.Pointwise | ops.Elementwise):
        return op.table is None
    if isinstance(op, ops.AveragePool):
        return op.averaging is ops.Averaging.RESCALED
    reducing = ops.ArgMax | ops.Reduce | ops.Softmax | ops.MatrixProduct | ops.Weighted
    return isinstance(op, reducing | ops.Concat | ops.Select | ops.UserDefined)


def _in_larger_steps(rule: Requantization, ratio: float) -> Requantization:
    """The same requantization for an accumulator whose steps are `ratio` times as large."""
    low, high = (
        None if bound is None else round(bound / ratio)
        for bound in (rule.accumulator_minimum, rule.accumulator_maximum)
    )
    rescaled = Requantization.float32(rule.gains * ratio, rule.clamp)
    return replace(rescaled, accumulator_minimum=low, accumulator_maximum=high, slopes=rule.slopes)
