"""Lists whose length depends on the frame, held at their longest.

Every tensor that derives from such a list has a mask of its shape, true where an element is real.
Each operation on the tensor is repeated on the mask, so it follows any slicing and sorting.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tidl.formats.empty import NEUTRAL, nearest
from tidl.formats.onnx.site import Site
from tidl.graph.errors import TidlError
from tidl.graph.ops import (
    ArgMax,
    Broadcast,
    Cast,
    Concat,
    Elementwise,
    Gather,
    GatherND,
    Movement,
    NonMaxSuppression,
    Operation,
    Pad,
    Pointwise,
    Reduce,
    Select,
    TopK,
    UserDefined,
)
from tidl.graph.ops.base import Tensors
from tidl.graph.shapes import with_side
from tidl.graph.sizes.tracing import same
from tidl.graph.tensor import BOOLEANS, FLOATS, INDICES, Encoding, Shape, Tensor


class PaddingSite(Site):
    def is_constant(self, position: int) -> bool:
        """A list made from sizes alone has no padding, though that holds them to what they are."""
        is_listed = self.node.operator == "NonZero" and self.follows_size(position)
        return is_listed or super().is_constant(position)

    def mark(self, tensor: Tensor, mask: Tensor) -> Tensor:
        """Declare a tensor real only where `mask`, which broadcasts to it, is true."""
        self._reading.masks[tensor.name] = self._spread(mask, tensor.shape)
        return tensor

    def filled(self, tensor: Tensor, fill: float) -> Tensor:
        """The tensor with `fill`, or the nearest that its type has, as padding, and no mask."""
        mask = self._reading.masks.get(tensor.name)
        if mask is None:
            return tensor
        blank = self.literal(nearest(fill, tensor.encoding if tensor.scale is None else FLOATS))
        return super().emit_several(Select(), [mask, tensor, blank], [tensor.encoding])[0]

    def emit_several(
        self, op: Operation, inputs: Tensors, encodings: Sequence[Encoding], may_fold: bool = True
    ) -> list[Tensor]:
        if not any(tensor.name in self._reading.masks for tensor in inputs):
            return super().emit_several(op, inputs, encodings, may_fold)
        op, guarded = self._guard(op, inputs)
        results = super().emit_several(op, guarded, encodings)
        masks = self._masks(op, inputs, guarded, [result.shape for result in results])
        for result, mask in zip(results, masks, strict=False):
            self.mark(result, mask)
        return results

    def _published(self, name: str, result: Tensor) -> Tensor:
        mask = self._reading.masks.get(result.name)
        if mask is None:
            return result
        self._reading.masks[name] = mask
        return self._blanked(result) if name in self._reading.outputs else result

    def _blanked(self, tensor: Tensor) -> Tensor:
        return self.filled(tensor, -1 if tensor.dtype.kind == "i" and not tensor.scale else 0)

    def _guard(self, op: Operation, inputs: Sequence[Tensor]) -> tuple[Operation, list[Tensor]]:
        """Keep the padding from having any effect on the real elements."""
        first, *rest = inputs
        if isinstance(op, Gather | GatherND):
            return op, [first, self.filled(rest[0], 0)]
        if isinstance(op, TopK | ArgMax):
            return op, [self.filled(first, math.inf if op.smallest else -math.inf)]
        if isinstance(op, Reduce) and op.function in NEUTRAL:
            return op, [self.filled(first, NEUTRAL[op.function])]
        if isinstance(op, NonMaxSuppression):
            floor = -math.inf if op.score_threshold is None else op.score_threshold
            return replace(op, score_threshold=floor), [first, self.filled(rest[0], -math.inf)]
        if isinstance(op, UserDefined):
            return op, [self._blanked(tensor) for tensor in inputs]
        if isinstance(op, Pad) and not any(before for before, _ in op.pads):
            return op, [first]
        if isinstance(op, Pad) or not isinstance(
            op, Movement | Concat | Cast | Pointwise | Elementwise | Select
        ):
            raise TidlError("would mix the padding of a list of detections into its real rows")
        return op, [first, *rest]

    def _masks(
        self, op: Operation, inputs: Sequence[Tensor], guarded: list[Tensor], shapes: list[Shape]
    ) -> list[Tensor]:
        if isinstance(op, NonMaxSuppression | UserDefined):
            return []
        if isinstance(op, Gather | GatherND):
            return [self._gathered_mask(op, inputs, guarded[1], shapes[0])]
        if isinstance(op, TopK):
            largest = replace(op, smallest=False)
            return self.emit_several(largest, [self._mask(inputs[0])], [BOOLEANS, INDICES])[:1] * 2
        if isinstance(op, Reduce | ArgMax):
            axes = op.axes if isinstance(op, Reduce) else (op.axis,)
            any_real = Reduce("maximum", axes, keep_axes=op.keep_axes)
            return [self.emit(any_real, [self._mask(inputs[0])])]
        if isinstance(op, Movement | Concat):
            moving = replace(op, value=1) if isinstance(op, Pad) else op
            return self.emit_several(
                moving, list(map(self._mask, inputs)), [BOOLEANS] * len(shapes)
            )
        return [self._all([self._reading.masks.get(tensor.name) for tensor in inputs])]

    def _gathered_mask(
        self, op: Gather | GatherND, inputs: Sequence[Tensor], indices: Tensor, shape: Shape
    ) -> Tensor:
        moved, chosen = (self._reading.masks.get(tensor.name) for tensor in inputs)
        if moved is not None:
            moved = self.emit(op, [moved, indices])
        if chosen is not None and isinstance(op, Gather):
            ones = (1,) * len(inputs[0].shape)
            chosen = self.reshape(chosen, with_side(ones, op.axis, *chosen.shape))
        elif chosen is not None:
            last = len(chosen.shape) - 1
            rows = (*chosen.shape[:last], *[1] * (len(shape) - last))
            chosen = self.emit(Reduce("minimum", (last,), shape=rows), [chosen])
        return self._all([moved, chosen])

    def _mask(self, tensor: Tensor) -> Tensor:
        return self._reading.masks.get(tensor.name) or self._spread(
            self.literal(True), tensor.shape
        )

    def _all(self, masks: Sequence[Tensor | None]) -> Tensor:
        distinct = list(dict.fromkeys(filter(None, masks)))
        return self.combine("and", *distinct) if len(distinct) > 1 else distinct[0]

    def _spread(self, mask: Tensor, shape: Shape) -> Tensor:
        return mask if same(mask.shape, shape) else self.emit(Broadcast(shape), [mask])
