"""Makes one copy of a run of reshapes and transposes, such as cuts an image into patches.

Until that copy, each axis is a list of factors: sizes and strides, the outermost first.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import chain

from tidl.backends.plan.builder import PlanBuilder
from tidl.backends.plan.views import View
from tidl.graph.ops import Reshape, Transpose
from tidl.graph.sizes.tape import is_one, surely_equal, typical
from tidl.graph.tensor import Shape, Tensor

_Factors = list[tuple[int, int]]
# Shorter runs are no quicker to copy than to transpose.
_LONG_RUN = 16
_MOST_FACTORS = 10


def copy_once(builder: PlanBuilder, source: View, output: Tensor) -> bool:
    """For a reshape that strides cannot express. Only if the copy transposes nothing."""
    axes = _regrouped(list(zip(source.shape, source.strides, strict=True)), output.shape)
    layers = []
    while axes and (layer := builder.only_reader(output)):
        if not isinstance(layer.op, Reshape | Transpose):
            break
        layers.append(layer)
        (output,) = builder.network.outputs_of(layer)
        if isinstance(layer.op, Transpose):
            axes = [axes[axis] for axis in layer.op.order]
        else:
            axes = _regrouped([*chain(*axes)], output.shape)
    if not (layers and axes) or len(factors := [*chain(*axes)]) > _MOST_FACTORS:
        return False
    for innermost, own in enumerate(typical(axes)):
        if own and own[-1][0] >= _LONG_RUN and own[-1][1] == source.item_bytes:
            order = sorted(range(len(axes)), key=lambda axis: axis == innermost)
            sizes, strides = zip(*factors, strict=True)
            target = builder.write(output, order).reshaped(sizes)
            assert target is not None
            builder.copy(replace(source, shape=sizes, strides=strides), target)
            builder.fused.update(layer.name for layer in layers)
            return True
    return False


def _regrouped(factors: _Factors, shape: Shape) -> list[_Factors] | None:
    """None if an axis would end part of the way through a factor that it does not divide."""
    factors = [factor for factor in factors if not is_one(factor[0])]
    axes: list[_Factors] = [[] for _ in shape]
    for side, own in zip(shape[::-1], axes[::-1], strict=True):
        while factors and not is_one(side):
            size, stride = factors.pop()
            if not surely_equal(side % size, 0):
                if not surely_equal(size % side, 0):
                    return None
                factors.append((size // side, stride * side))
                size = side
            own.insert(0, (size, stride))
            side //= size
    return None if factors else axes
