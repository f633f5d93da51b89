"""Decides which layers stay in float."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from tidl.graph.calibration import QuantizerSettings
from tidl.graph.errors import require_name
from tidl.graph.network import Layer, Network
from tidl.graph.ops import (
    ArgMax,
    AveragePool,
    Broadcast,
    Concat,
    Elementwise,
    MatrixProduct,
    Pointwise,
    Reduce,
    Reshape,
    Softmax,
    Transpose,
    UserDefined,
    Weighted,
)
from tidl.graph.passes.tables import pointwise_sources
from tidl.graph.sizes.formula import Formula, is_open
from tidl.graph.tensor import FLOAT32
from tidl.quantization.statistics import Seen
from tidl.quantization.structure import activation_bounds, keeps_scale, tail_layers
from tidl.quantization.weights import mean_inputs, response
from tidl.quantization.wide import WideRules

UNLIKE = 4.0
"""Joined tensors whose sizes differ by more would cost the smaller one over two bits."""
# One layer's channels differ far more than whole tensors do, without being unlike quantities.
_UNLIKE_CHANNELS = 64.0
# Formats give a softmax steps of 1/256, which would leave such results three bits or fewer.
_FAINT_SOFTMAX = 1 / 32
_BYTE_ARITHMETIC = ("add", "subtract", "multiply", "maximum", "minimum", "prelu")
# Their results span many octaves, or jump.
_FLOAT_FUNCTIONS = ("ceil", "exp", "floor", "log", "reciprocal", "round", "rsqrt", "sign", "square")


@dataclass(frozen=True)
class Precision:
    float_layers: Set[str]
    """They read and write what they do in the float network."""
    inner_tensors: Set[str]
    """Steps inside a function of one value. They are not rounded, and vanish into its table."""
    by_token: Set[str] = frozenset()
    """Layers with weights that read floats, and quantize each row as they run."""
    giving_floats: Set[str] = frozenset()
    """Layers with integer weights whose results are not rounded. They include those by token."""
    rescaling: Set[str] | None = None
    """The float layers beside which a conversion may scale each channel, unless all of them."""

    def may_rescale(self, layer: Layer) -> bool:
        return self.rescaling is None or layer.name in self.rescaling

    def reads_floats(self, layer: Layer) -> bool:
        return layer.name in self.float_layers or layer.name in self.by_token

    def gives_floats(self, layer: Layer) -> bool:
        return layer.name in self.float_layers or layer.name in self.giving_floats


def check_layer_names(network: Network, names: Sequence[str]) -> None:
    known = [layer.name for layer in network.layers]
    for name in names:
        problem = f"there is no layer named {name!r} to keep in float"
        if name in network.producers:
            problem += f": that is a tensor, computed by layer {network.producers[name].name!r}"
        require_name(name, known, problem)


def choose_precision(
    network: Network, seen: Seen, settings: QuantizerSettings, norms: Set[str]
) -> Precision:
    """`norms` has their layers, and in a portable network those that stay in float with them."""
    inner, tail = _inner_tensors(network), tail_layers(network)
    wide = None if settings.portable else WideRules(network, tail, settings.float_tail)
    tail = tail if settings.float_tail else set()
    results = _results(network) if settings.float_tail and not wide else set()
    requested, chosen = {*settings.keep_float, *norms}, set[str]()
    requested |= set() if wide else _mask_layers(network, seen)
    floats: set[str] = set()
    by_token = set()
    for layer in network.layers:
        follows = not floats.isdisjoint(layer.inputs)
        if (
            layer.name in requested
            or not (layer.outputs[0] in inner or _has_byte_form(network, layer))
            or (follows and (layer.name in tail or activation_bounds(layer)))
            or (layer.name in tail and _mixes_scales(network, layer, seen))
            or (layer.outputs[0] in results and _gives_unlike_results(network, layer, seen))
            or _needs_finer_steps(network, layer, seen, follows)
            or (wide and wide.prefers_float(layer, follows))
        ):
            chosen.add(layer.name)
        elif wide and wide.goes_by_token(layer):
            by_token.add(layer.name)
        elif not (wide and follows and isinstance(layer.op, Reshape | Transpose)):
            continue
        floats.update(name for name in layer.outputs if name in seen)
    for layer in reversed(network.layers):
        readers = [reader.name for name in layer.outputs for reader in network.consumers[name]]
        arithmetic = isinstance(layer.op, Pointwise | Elementwise) and not keeps_scale(layer)
        # Rounding such a result would serve nobody: only float layers read it.
        if layer.name in tail and arithmetic and readers and chosen.issuperset(readers):
            chosen.add(layer.name)
    giving_floats = by_token | wide.spare_roundings(chosen, by_token) if wide else set()
    precision = Precision(chosen, inner, by_token, giving_floats)
    moves = _moves_between_floats(network, precision)
    rescaling = None if wide else {*norms, *(moves if norms else ())}
    return replace(precision, float_layers=chosen | moves, rescaling=rescaling)


def _inner_tensors(network: Network) -> set[str]:
    roots: dict[str, str] = {}
    for layer in network.layers:
        sources = {roots.get(name, name) for name in pointwise_sources(network, layer)}
        tensors = (*network.inputs_of(layer), *network.outputs_of(layer))
        fusable = activation_bounds(layer) and layer.inputs[0] not in roots
        if (
            len(sources) == 1
            and isinstance(layer.op, Pointwise | Elementwise)
            and all(tensor.dtype == FLOAT32 for tensor in tensors)
            and not (fusable and network.only_consumer(layer.inputs[0]))
        ):
            roots[layer.outputs[0]] = sources.pop()
    return {
        name
        for name, root in roots.items()
        if name not in network.output_names
        and all(roots.get(reader.outputs[0]) == root for reader in network.consumers[name])
    }


def _has_byte_form(network: Network, layer: Layer) -> bool:
    op, inputs = layer.op, network.inputs_of(layer)
    if _grows_with_size(network, layer) or (isinstance(op, Weighted) and op.is_integer):
        return False
    if keeps_scale(layer) or isinstance(op, ArgMax):
        return inputs[0].dtype == FLOAT32 and not network.outputs_of(layer)[0].is_byte
    if any(tensor.dtype != FLOAT32 for tensor in (*inputs, *network.outputs_of(layer))):
        return False
    if isinstance(op, Pointwise):
        return op.function not in _FLOAT_FUNCTIONS
    if isinstance(op, Elementwise):
        constants = [network.constants[name] for name in layer.inputs if name in network.constants]
        return all(np.isfinite(x).all() for x in constants) and (
            op.function in _BYTE_ARITHMETIC
            or (op.function == "divide" and pointwise_sources(network, layer) == [layer.inputs[0]])
        )
    if isinstance(op, Reduce):
        return op.function != "product"
    if isinstance(op, Softmax):
        return not op.logarithm
    return isinstance(op, Weighted | AveragePool | Concat | MatrixProduct | UserDefined)


def _needs_finer_steps(network: Network, layer: Layer, seen: Seen, follows: bool) -> bool:
    """As a mask of huge numbers does, and a softmax whose results are all small."""
    op, sources = layer.op, [seen[name] for name in layer.inputs if name in seen]
    if isinstance(op, Softmax):
        return follows or seen[layer.outputs[0]].maxima.max() < _FAINT_SOFTMAX
    if not (sources and isinstance(op, Elementwise) and op.function in ("add", "subtract")):
        return follows and isinstance(op, MatrixProduct)
    size = max(float(source.magnitudes.max()) for source in sources)
    constants = (network.constants[name] for name in layer.inputs if name in network.constants)
    return any(float(np.ptp(value.astype(np.float64))) > UNLIKE * size for value in constants)


def _mask_layers(network: Network, seen: Seen) -> set[str]:
    """Those that compute an attention mask, and apply it.

    It is known by its two values and not by its size, since the frames may have barred nothing.
    """
    either_or = {name for name, x in seen.items() if x.levels is not None and len(x.levels) <= 2}
    found, masks = set(), set[str]()
    for layer in reversed(network.layers):
        sources = either_or.intersection(layer.inputs)
        reader = network.only_consumer(layer.outputs[0])
        is_barring = reader is not None and isinstance(reader.op, Softmax)
        applies = any(is_barring or not seen[name].finite for name in sources)
        computes = not masks.isdisjoint(layer.outputs) and not isinstance(layer.op, Weighted)
        if computes or (applies and isinstance(layer.op, Elementwise)):
            found.add(layer.name)
            masks |= sources
    return found


def _grows_with_size(network: Network, layer: Layer) -> bool:
    """Whether it reads a grid of positions, say, or sums an image. No one range would do."""
    op, inputs = layer.op, network.inputs_of(layer)
    if isinstance(op, Reduce) and op.function == "sum":
        return is_open(tuple(inputs[0].shape[axis] for axis in op.axes))
    recipes = (network.recipes.get(tensor.name) for tensor in inputs if tensor.dtype == FLOAT32)
    return not all(map(_repeats_fixed_values, filter(None, recipes)))


def _repeats_fixed_values(recipe: Formula) -> bool:
    """As a class token does, once for each image."""
    while isinstance(recipe.op, Broadcast | Reshape | Transpose):
        recipe = recipe.operands[0]
    return recipe.function == "array"


def _mixes_scales(network: Network, layer: Layer, seen: Seen) -> bool:
    constants = [network.constants[name] for name in layer.inputs if name in network.constants]
    if isinstance(layer.op, Concat):
        sizes = [float(seen[name].magnitudes.max()) for name in layer.inputs if name in seen]
        sizes += [float(np.abs(value).max()) for value in constants]
        return max(sizes) > UNLIKE * min(sizes)
    if isinstance(layer.op, Elementwise):
        # Anchors, grids and strides: they give each element a scale of its own.
        return layer.op.function != "prelu" and any(x.min() != x.max() for x in constants)
    if isinstance(layer.op, UserDefined):
        tensors = (*network.inputs_of(layer), *network.outputs_of(layer))
        return len(tensors) > 2 or tensors[0].shape != tensors[1].shape
    return False


def _gives_unlike_results(network: Network, layer: Layer, seen: Seen) -> bool:
    """Whether one last layer computes, say, both boxes and scores."""
    op, (output, *_) = layer.op, network.outputs_of(layer)
    if not isinstance(op, Weighted) or layer.inputs[0] not in seen:
        return False
    sizes = seen[output.name].magnitudes
    if len(sizes) != len(op.weights):
        return False
    # A class can score near zero on a few frames by chance, but then its terms are not small.
    means = mean_inputs(op, network.inputs_of(layer)[0], seen[layer.inputs[0]])
    sizes = np.maximum(sizes, np.sqrt(response(op, np.square(op.weights), np.square(means))))
    return bool(((sizes > 0) & (_UNLIKE_CHANNELS * sizes < sizes.max())).any())


def _results(network: Network) -> set[str]:
    """The tensors whose values reach an output unchanged."""
    results = set(network.output_names)
    for layer in reversed(network.layers):
        carries = keeps_scale(layer) or isinstance(layer.op, Concat)
        if carries and results.intersection(layer.outputs):
            results.update(layer.inputs)
    return results


def _moves_between_floats(network: Network, precision: Precision) -> set[str]:
    """Layers that only carry values from a float source to a reader that wants floats."""
    fed_floats = {*network.input_names, *network.constants}
    for layer in network.layers:
        if precision.gives_floats(layer) or (keeps_scale(layer) and layer.inputs[0] in fed_floats):
            fed_floats.update(layer.outputs)
    wanted, moves = set(network.output_names), set()
    for layer in reversed(network.layers):
        if precision.reads_floats(layer):
            wanted.update(layer.inputs)
        elif keeps_scale(layer) and fed_floats.intersection(layer.outputs) & wanted:
            moves.add(layer.name)
            wanted.update(layer.inputs)
    return moves
