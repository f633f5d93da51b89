"""Gives all of a network's scaled bytes one type. Runtimes have no kernels that mix the two."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from tidl.formats.writing.draft import Draft
from tidl.graph import ops
from tidl.graph.network import Network
from tidl.graph.passes.copies import drop_copies, is_conversion
from tidl.graph.tensor import FLOAT32, Array, Tensor

_CONVERSION = ops.Pointwise("identity")


def retyped(tensor: Tensor, byte: np.dtype[Any]) -> Tensor:
    """The same real values."""
    if tensor.scale is None or not tensor.is_byte:
        return tensor
    shift = int(np.iinfo(byte).min) - tensor.limits[0]
    return replace(tensor, dtype=byte, zero_point=tensor.zero_point + shift)


def with_bytes(network: Network, byte: np.dtype[Any], kept: Collection[str] = ()) -> Network:
    """The tensors that are `kept` hold their type, and conversions join them to the rest."""
    draft = Draft(network)
    casts = [layer for layer in network.layers if isinstance(layer.op, ops.Cast)]
    kept = {*kept, *network.recipes}.union(*(layer.inputs + layer.outputs for layer in casts))
    old = network.tensors
    new = {name: retyped(tensor, byte) for name, tensor in old.items()}
    twins = {x: draft.twin(new[x], str(byte)) for x in old if x in kept and new[x] != old[x]}
    draft.tensors.update(new | {name: old[name] for name in twins})
    new |= twins
    for name in (*network.input_names, *network.constants):
        if name in twins:
            draft.link(_CONVERSION, old[name], new[name])
        elif name in network.constants:
            draft.constants[name] = _shifted(network.constants[name], old[name], new[name])
    for layer in network.layers:
        is_cast, first = isinstance(layer.op, ops.Cast), layer.outputs[0]
        own, other = (old, new) if is_cast else (new, old)
        op = _shifted_operation(layer.op, old[first], new[first])
        draft.put(layer.name, op, [own[x] for x in layer.inputs], [own[x] for x in layer.outputs])
        for name in filter(twins.__contains__, layer.outputs):
            draft.link(_CONVERSION, own[name], other[name])
    return draft.finished()


def _shifted(values: Array, old: Tensor, new: Tensor) -> Array:
    shift = new.zero_point - old.zero_point
    return np.asarray(values.astype(np.int16) + shift, new.dtype) if shift else values


def _shifted_operation(op: Any, old: Tensor, new: Tensor) -> Any:
    """Its fields that hold stored values of its output."""
    shift = new.zero_point - old.zero_point
    if not shift:
        return op
    if (rule := getattr(op, "requantization", None)) and rule.clamp:
        clamp = (rule.clamp[0] + shift, rule.clamp[1] + shift)
        op = replace(op, requantization=replace(rule, clamp=clamp))
    if getattr(op, "table", None) is not None:
        op = replace(op, table=_shifted(op.table, old, new))
    if isinstance(op, ops.Concat):
        return replace(op, tables=tuple(_shifted(table, old, new) for table in op.tables))
    if isinstance(op, ops.Pad):
        return replace(op, value=op.value + shift if op.mode == "constant" else 0)
    return op


def with_integer_edges(network: Network) -> Network:
    """A float input that is only quantized becomes those bytes, and an output likewise."""
    edges = []
    for tensor in network.inputs:
        readers = network.consumers[tensor.name]
        wanted = {network.outputs_of(layer)[0].encoding for layer in readers}
        is_converted = len(wanted) == 1 and all(map(is_conversion, readers))
        if is_converted and tensor.name not in network.output_set:
            edges.append((tensor, wanted.pop()))
    for tensor in network.outputs:
        layer = network.producers.get(tensor.name)
        if layer and is_conversion(layer) and not network.consumers[tensor.name]:
            edges.append((tensor, network.inputs_of(layer)[0].encoding))
    tensors = [Tensor(x.name, x.shape, *to) for x, to in edges if x.dtype == FLOAT32 and to.scale]
    return drop_copies(network.rebuilt(network.layers, tensors))
