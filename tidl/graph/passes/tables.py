"""Turns any pointwise computation from one byte tensor to another into a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tidl.graph.evaluate import compute_layer
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Cast, Elementwise, Pointwise, Reshape, Select, Term
from tidl.graph.passes.pruning import pruned
from tidl.graph.sizes.formula import form
from tidl.graph.tensor import Array, Tensor

# Past this many layers a table goes without its formula, which would take quadratic time.
_LONGEST_FORMULA = 64


class _Trace(NamedTuple):
    """A tensor's stored value for each stored value of the byte tensor `root`."""

    root: str
    values: Array
    label: str = ""
    layers: tuple[Layer, ...] = ()


def pointwise_sources(network: Network, layer: Layer) -> list[str]:
    """The tensors that a layer maps value by value, with one function for all. Else none."""
    if not isinstance(layer.op, Pointwise | Elementwise | Select | Cast | Reshape):
        return []
    sources = [name for name in layer.inputs if name not in network.constants]
    shape = form(network.outputs_of(layer)[0].shape)
    fits = all(
        form(tensor.shape) == shape
        if tensor.name in sources
        else tensor.size == 1 and tensor.name not in network.recipes
        for tensor in network.inputs_of(layer)
    )
    return sources if fits and shape else []


def probe(network: Network, layer: Layer, samples: Mapping[str, Array]) -> Array:
    """A pointwise layer's results for a row of sample values of each of its sources."""
    if isinstance(layer.op, Reshape):
        return samples[layer.inputs[0]]
    values = [
        network.constants[name].reshape(1) if name in network.constants else samples[name]
        for name in layer.inputs
    ]
    return compute_layer(network, layer, values)[0]


def fold_pointwise_into_tables(network: Network) -> Network:
    """Exact: a table holds what the layers that it replaces would have computed."""
    traces: dict[str, _Trace] = {}
    layers = []
    for layer in network.layers:
        trace = _extend(network, layer, traces)
        if trace is not None:
            (output,) = network.outputs_of(layer)
            traces[output.name] = trace
            is_plain = isinstance(layer.op, Pointwise | Reshape) and layer.inputs == (trace.root,)
            if output.is_byte and output.scale is not None and not is_plain:
                formula = _formula(network, trace) if len(trace.layers) <= _LONGEST_FORMULA else ()
                op = Pointwise(trace.label or "identity", table=trace.values, formula=formula)
                layer = Layer(layer.name, op, (trace.root,), layer.outputs, layer.index)
        layers.append(layer)
    return pruned(network, layers)


def _extend(network: Network, layer: Layer, traces: Mapping[str, _Trace]) -> _Trace | None:
    sources = {}
    for name in pointwise_sources(network, layer):
        tensor = network.tensors[name]
        if name not in traces and not tensor.is_byte:
            return None
        sources[name] = traces.get(name) or _Trace(name, tensor.every_value())
    roots = {trace.root for trace in sources.values()}
    if len(roots) != 1:
        return None
    values = probe(network, layer, {name: trace.values for name, trace in sources.items()})
    labels = {trace.label for trace in sources.values()}
    if isinstance(layer.op, Pointwise | Elementwise):
        labels.add(layer.op.function)
    labels -= {"", "identity"}
    label = "composed" if len(labels) > 1 else "".join(labels)
    before = dict.fromkeys(earlier for trace in sources.values() for earlier in trace.layers)
    layers = (*before, layer)[: _LONGEST_FORMULA + 1]
    return _Trace(roots.pop(), np.ascontiguousarray(values), label, layers)


def _formula(network: Network, trace: _Trace) -> tuple[Term, ...]:
    terms: list[Term] = []
    numbers = {trace.root: 0}
    for layer in trace.layers:
        for tensor in network.inputs_of(layer):
            if tensor.name not in numbers:
                value = float(tensor.dequantize(network.constants[tensor.name]).item())
                terms.append(Term("constant", (), tensor.encoding, (value,)))
                numbers[tensor.name] = len(terms)
        own = _terms(layer, *network.outputs_of(layer))
        if not own:
            return ()
        known = [numbers[name] for name in layer.inputs]
        for term in own:
            terms.append(replace(term, operands=tuple(known[at] for at in term.operands)))
            known.append(len(terms))
        numbers[layer.outputs[0]] = len(terms)
    return tuple(terms)


def _terms(layer: Layer, output: Tensor) -> tuple[Term, ...]:
    """One layer's formula, whose operands count its inputs and then its terms."""
    op, inputs = layer.op, tuple(range(len(layer.inputs)))
    if isinstance(op, Pointwise):
        return op.terms(output)
    if not isinstance(op, Elementwise):
        return (Term("select" if isinstance(op, Select) else "cast", inputs, output.encoding),)
    term = Term(op.function, inputs, output.encoding)
    if op.requantization is None or op.requantization.clamp is None:
        # A sum's table can hide a clamp.
        is_opaque = (
            op.requantization is None
            and op.table is not None
            and op.function in ("add", "subtract")
        )
        return () if is_opaque else (term,)
    bounds = tuple(output.dequantize(op.requantization.clamp).tolist())
    return term, Term("clip", (len(inputs),), output.encoding, bounds)
