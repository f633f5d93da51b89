"""What stays wide: bytes go only where they buy speed, or where portability needs them."""

from __future__ import annotations

import math
from collections.abc import Set

from tidl.backends.acc.floats.functions import activation_of
from tidl.graph.network import Layer, Network
from tidl.graph.ops import (
    ArgMax,
    Convolution,
    Dense,
    Elementwise,
    MatrixProduct,
    Pointwise,
    Reduce,
    Resize,
    Softmax,
    UserDefined,
    Weighted,
)
from tidl.graph.passes.copies import is_conversion
from tidl.graph.sizes.formula import is_open
from tidl.quantization.structure import activation_bounds, groups_of, keeps_scale, score_logits

# With fewer channels to a group, converting a value costs more than bytes save on its products.
_WORTH_CONVERTING = 8
# Gated features on so small a map fire rarely, and then far past any calibrated range.
_FEW_PIXELS = 64
# A stem or a depthwise layer with no more products for each output is cheap in float.
_FEW_PRODUCTS = 64


def beside_norms(network: Network, norms: Set[str]) -> set[str]:
    """What stays in float even in a portable network, which leaves its bytes at each norm anyway.

    A norm magnifies the rounding of faint tokens, so its input comes in float from as far back as
    that is cheap. Attention, which lies one layer with weights after a norm, stays in float too.
    """
    found, wanted, near, reached = set(), set[str](), set[str](), set[str]()
    for layer in reversed(network.layers):
        op = layer.op
        is_cheap = not isinstance(op, Weighted) or (
            op.weights.shape[1] < _WORTH_CONVERTING and op.weights[0].size <= _FEW_PRODUCTS
        )
        if layer.name in norms or (is_cheap and not wanted.isdisjoint(layer.outputs)):
            wanted.update(layer.inputs)
            found.add(layer)
    for layer in network.layers:
        is_weighted = isinstance(layer.op, Weighted)
        if layer.name in norms or (not is_weighted and not near.isdisjoint(layer.inputs)):
            near.update(layer.outputs)
        if any(x in near or (x in reached and not is_weighted) for x in layer.inputs):
            reached.update(layer.outputs)
            if isinstance(layer.op, MatrixProduct | Softmax):
                found.add(layer)
    return {layer.name for layer in found if not keeps_scale(layer)}


class WideRules:
    def __init__(self, network: Network, tail: Set[str], float_tail: bool) -> None:
        self._network, self._float_tail = network, float_tail
        self._spared = set() if float_tail else tail
        self._logits = score_logits(network) if float_tail else set()
        self._activated: set[str] = set()
        for layer in network.layers:
            is_activation = isinstance(layer.op, Pointwise) and not is_conversion(layer)
            carries = keeps_scale(layer) and layer.inputs[0] in self._activated
            if is_activation or carries or self._sums_activations(layer):
                self._activated.update(layer.outputs)

    def prefers_float(self, layer: Layer, follows: bool) -> bool:
        """`follows` says that an input comes as floats."""
        op = layer.op
        if layer.name in self._spared:
            return False
        if isinstance(op, Weighted):
            source = self._network.producers.get(layer.inputs[0])
            weighs_probabilities = source is not None and isinstance(source.op, Softmax)
            return follows and (_is_narrow(op) or weighs_probabilities)
        if isinstance(op, Pointwise):
            # The others have no vector kernel, and are far quicker as tables.
            return not keeps_scale(layer) and activation_of(op) is not None
        if isinstance(op, Elementwise):
            return not self._sums_activations(layer)
        return isinstance(op, Reduce | Softmax | MatrixProduct)

    def _sums_activations(self, layer: Layer) -> bool:
        """Unlike a linear residual stream, such a sum is as large as any map, and as tame."""
        if not isinstance(layer.op, Elementwise) or layer.op.function != "add":
            return False
        inputs, reader = (
            self._network.inputs_of(layer),
            self._network.only_consumer(layer.outputs[0]),
        )
        if len(inputs) > 2 or inputs[0].shape != inputs[1].shape:
            return False
        return self._activated.issuperset(layer.inputs) or bool(
            reader and activation_bounds(reader)
        )

    def goes_by_token(self, layer: Layer) -> bool:
        """Tokens and pooled vectors differ too much from each other for one range to suit all."""
        op, source = layer.op, self._network.inputs_of(layer)[0]
        before = self._network.producers.get(source.name)
        if before and is_conversion(before) and self._network.inputs_of(before)[0].scale:
            return False
        if not isinstance(op, Convolution):
            return isinstance(op, Dense)
        size = source.shape[1:3] if op.channels_last else source.shape[2:]
        pixels = math.inf if is_open(size) else math.prod(size)
        is_gated = before is not None and _is_gating(before)
        # The features behind a high score are rare, and a calibrated range would clip them.
        gives_scores = layer.outputs[0] in self._logits
        return op.is_by_rows and (pixels <= (_FEW_PIXELS if is_gated else 1) or gives_scores)

    def spare_roundings(self, chosen: set[str], by_token: Set[str]) -> set[str]:
        """Adds to `chosen` what only feeds floats. Gives the layers with weights that do so."""
        network, giving = self._network, set[str]()
        for layer in reversed(network.layers):
            if layer.name in chosen or layer.name in by_token or layer.name in self._spared:
                continue
            wishes = [
                reader.name in chosen or reader.name in by_token
                for name in layer.outputs
                for reader in network.consumers[name]
            ]
            wishes += [self._float_tail for name in layer.outputs if name in network.output_names]
            if isinstance(layer.op, Weighted) and any(wishes):
                (chosen if _is_narrow(layer.op) else giving).add(layer.name)
            # A resize is cheaper before its image grows and widens.
            elif wishes and all(wishes) and not isinstance(layer.op, Resize | ArgMax | UserDefined):
                chosen.add(layer.name)
        return giving


def _is_narrow(op: Weighted) -> bool:
    return groups_of(op) > 1 and max(op.weights.shape[1], len(op.weights) // groups_of(op)) < (
        _WORTH_CONVERTING
    )


def _is_gating(layer: Layer) -> bool:
    """As SiLU and squeeze-and-excite are."""
    if isinstance(layer.op, Elementwise):
        return layer.op.function == "multiply"
    return isinstance(layer.op, Pointwise) and not keeps_scale(layer)
