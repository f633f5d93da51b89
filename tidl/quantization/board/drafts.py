"""A board's layers while their weights are still real numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tidl.formats.ti.builder import Dims, both_ways
from tidl.formats.ti.records import LayerType
from tidl.graph.tensor import Array, Shape

# A global average's gain is a little off, which alone is not worth a layer.
_NEGLIGIBLE_GAIN = 0.01


@dataclass(eq=False)
class Blob:
    """A tensor of the board. An unsigned one is never negative."""

    dims: Dims
    signed: bool
    producer: Draft = field(init=False, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.dims)

    @property
    def is_flat(self) -> bool:
        return self.dims[1:3] == (1, 1)

    def places(self) -> Array:
        return np.arange(self.size, dtype=np.int32).reshape(self.dims)


@dataclass(eq=False)
class Draft:
    name: str
    """The model's layer that it comes from."""
    type: LayerType
    inputs: Sequence[Blob]
    outputs: Sequence[Blob]
    fields: dict[str, int]
    weights: Array = field(default_factory=lambda: np.empty(0))
    bias: Array = field(default_factory=lambda: np.empty(0))
    slopes: Array | None = None
    stride_offset_method: int = 0

    @property
    def is_linear(self) -> bool:
        """Whether it has weights, and nothing after them."""
        is_bent = self.fields.get("has_relu") or self.fields.get("has_pooling")
        return bool(self.weights.size) and self.slopes is None and not is_bent

    def grouped(self) -> Array:
        """A view of the weights as (group, output, input, tap)."""
        groups = self.fields.get("groups", self.fields.get("channels", 1))
        return self.weights.reshape(groups, len(self.weights) // groups, self.weights.shape[1], -1)

    def response(self, weights: Array, inputs: Array) -> Array:
        """Each output's sum with these weights, where each input channel has one value."""
        grouped = weights.reshape(self.grouped().shape)
        return np.asarray((grouped.sum(3) * inputs.reshape(len(grouped), 1, -1)).sum(2).ravel())

    def scale_inputs(self, gains: Array) -> None:
        grouped = self.grouped()
        grouped *= gains.reshape(len(grouped), 1, -1, 1)

    def scale_outputs(self, gains: Array) -> None:
        self.weights *= gains.reshape(-1, *[1] * (self.weights.ndim - 1))
        self.bias *= gains


@dataclass(frozen=True, eq=False)
class Value:
    """Where a tensor of the model lies on the board, and what is still to be done to it.

    The model's tensor is `(blob * gains + offsets).flat[places]`. So reshapes, transposes and
    batch norms need no layer until a reader cannot take them into its weights.
    """

    blob: Blob
    places: Array
    gains: Array = field(default_factory=lambda: np.ones(1))
    offsets: Array = field(default_factory=lambda: np.zeros(1))
    """One each, or one for each channel. Each element of a flat blob is a channel."""
    is_alone: bool = True
    """Nothing else reads the blob, so its producer may take on more work."""
    mover: str = ""
    """The layer that last changed the elements' order."""

    @classmethod
    def of(cls, blob: Blob, shape: Shape) -> Value:
        return cls(blob, blob.places().reshape(shape))

    @property
    def channels(self) -> int:
        return self.blob.dims[3 if self.blob.is_flat else 1]

    @property
    def is_settled(self) -> bool:
        return not self.offsets.any() and bool((abs(self.gains - 1) < _NEGLIGIBLE_GAIN).all())

    def affine(self) -> tuple[Array, Array]:
        """A gain and an offset for each channel."""
        return np.resize(self.gains, self.channels), np.resize(self.offsets, self.channels)

    def moved_to(self, blob: Blob) -> Value:
        """The same places in a new blob, with nothing left to do."""
        return Value(blob, self.places, mover=self.mover)


class Sketch:
    """The drafts so far. `name` is that of the model's layer at hand."""

    def __init__(self) -> None:
        self.drafts: list[Draft] = []
        self.name = ""

    def add(
        self, kind: LayerType, inputs: Sequence[Blob], outputs: Sequence[Blob], /, **fields: int
    ) -> Draft:
        draft = Draft(self.name, kind, inputs, outputs, fields)
        for blob in outputs:
            blob.producer = draft
        self.drafts.append(draft)
        return draft

    def weighted(
        self,
        kind: LayerType,
        source: Blob,
        dims: Dims,
        weights: Array,
        bias: Array,
        /,
        **fields: int,
    ) -> Draft:
        draft = self.add(kind, [source], [Blob(dims, signed=True)], **fields)
        draft.weights, draft.bias = np.array(weights, float, order="C"), np.array(bias, float)
        return draft

    def inner_product(self, source: Blob, weights: Array, bias: Array) -> Draft:
        outputs, inputs = weights.shape
        # The board derives the three Qs. TI's tool starts them at 1.
        fields = {"inputs": inputs, "outputs": outputs}
        fields |= {"input_q": 1, "accumulator_q": 1, "output_q": 1}
        dims = (1, 1, 1, outputs)
        return self.weighted(LayerType.INNER_PRODUCT, source, dims, weights, bias, **fields)

    def batch_norm(self, value: Value) -> Value:
        """A layer that does what is left to do, even if that is nothing."""
        source, (gains, offsets) = value.blob, value.affine()
        if source.is_flat and (np.ptp(gains) or np.ptp(offsets)):
            return value.moved_to(self.inner_product(source, np.diag(gains), offsets).outputs[0])
        count = source.dims[1]
        weights, bias = gains[:count].reshape(-1, 1, 1, 1), offsets[:count]
        kind = LayerType.BATCH_NORM
        draft = self.weighted(kind, source, source.dims, weights, bias, channels=count)
        return value.moved_to(draft.outputs[0])

    def settled(self, value: Value) -> Value:
        return value if value.is_settled else self.batch_norm(value)

    def flat(self, value: Value) -> Value:
        source = value.blob
        if source.is_flat:
            return value
        blob = Blob((1, 1, 1, source.size), source.signed)
        self.add(LayerType.FLATTEN, [source], [blob])
        gains, offsets = (np.repeat(x, source.size // value.channels) for x in value.affine())
        return replace(value, blob=blob, gains=gains, offsets=offsets, is_alone=True)

    def selection(self, value: Value, channels: Array) -> Value:
        """A 1x1 convolution that picks these channels of an image, and zeros for -1."""
        _, count, height, width = value.blob.dims
        gains, offsets = value.affine()
        picks = (channels[:, None] == np.arange(count)).astype(float)
        fields = {"inputs": count, "outputs": len(picks), "groups": 1, "has_bias": 1}
        fields |= both_ways(kernel=1, stride=1, dilation=1)
        weights, bias = (picks * gains)[..., None, None], (picks * offsets).sum(1)
        dims = (1, len(picks), height, width)
        draft = self.weighted(LayerType.CONVOLUTION, value.blob, dims, weights, bias, **fields)
        return Value.of(draft.outputs[0], dims)
