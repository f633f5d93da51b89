"""TI's Q values: a stored value v stands for `v * 255 / Q`. All of this is in exact integers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tidl.formats.ti.records import ElementwiseKind, LayerRecord, LayerType, PoolKind
from tidl.graph.errors import require

UNIT_Q = 255
"""The Q of a tensor whose bytes are its real values."""
PROBABILITY_Q = 255 * 255
SHIFT = 16
AVERAGE_UNIT = 4096

_WEIGHTED = (
    LayerType.CONVOLUTION,
    LayerType.DECONVOLUTION,
    LayerType.INNER_PRODUCT,
    LayerType.BATCH_NORM,
)


@dataclass(frozen=True)
class Rescaling:
    """A requantization, which maps an accumulator of `span` to the byte `top`."""

    accumulator_q: int
    top: int
    span: int

    @property
    def multiplier(self) -> int:
        return self._scaled(1 << SHIFT)

    @property
    def output_q(self) -> int:
        return self._scaled(self.accumulator_q)

    @property
    def gain_error(self) -> float:
        """How far rounding the multiplier moves the gain, as a fraction of it."""
        return abs(self.multiplier * self.span / (self.top << SHIFT) - 1)

    def _scaled(self, value: int) -> int:
        return max((2 * value * self.top + self.span) // (2 * self.span), 1)


def uses_stored_range(record: LayerRecord) -> bool:
    return (
        record.type in _WEIGHTED
        or record.type is LayerType.ELEMENTWISE
        or (record.is_global_pooling and record["pool_kind"] == PoolKind.AVERAGE)
    )


def rescaling(record: LayerRecord, input_qs: Sequence[int]) -> Rescaling:
    """For a concatenation, or a layer that uses its stored range."""
    output = record.outputs[0]
    top = 127 if output.signed else 255
    if record.type is LayerType.CONCAT:
        return Rescaling(255 * min(input_qs), top, top * max(concat_gains(input_qs)))
    remedy = "calibrate the network with TI's import tool, on a frame that excites this layer"
    require(output.minimum <= output.maximum, f"its range was never measured; {remedy}")
    span = max(-output.minimum, output.maximum)
    require(span > 0, f"its stored range is 0 to 0; {remedy}")
    return Rescaling(_accumulator_q(record, input_qs), top, span)


def _accumulator_q(record: LayerRecord, input_qs: Sequence[int]) -> int:
    if record.type in _WEIGHTED:
        return positive(record, "weight_q") * input_qs[0] // 256
    if record.type is LayerType.POOLING:
        return AVERAGE_UNIT * input_qs[0]
    if record["kind"] == ElementwiseKind.PRODUCT:
        return math.prod(input_qs)
    return 256 * max(input_qs)


def output_qs(record: LayerRecord, input_qs: Sequence[int]) -> list[int]:
    if record.type is LayerType.DATA:
        for output in record.outputs:
            require(output.q > 0, f"the input's Q is {output.q}; it must be positive, such as 255")
        return [output.q for output in record.outputs]
    if uses_stored_range(record) or record.type is LayerType.CONCAT:
        q = rescaling(record, input_qs).output_q
        require(q < 2**128, "its Q passes 128 bits, so the stored ranges cannot be right")
    elif record.type is LayerType.SOFTMAX:
        q = PROBABILITY_Q
    elif record.type in (LayerType.ARGMAX, LayerType.DETECTION_OUTPUT):
        q = UNIT_Q
    else:
        q = input_qs[0]
    return [q] * len(record.outputs)


def concat_gains(input_qs: Sequence[int]) -> list[int]:
    """`floor(255 / ((Q - 1) / lowest Q + 0.001))` for each input."""
    low = min(input_qs)
    return [255_000 * low // (1000 * (q - 1) + low) for q in input_qs]


def relu6_limit(q: int) -> int:
    return -(-6 * q // 256)


def positive(record: LayerRecord, name: str) -> int:
    require(record[name] > 0, f"its {name.replace('_q', ' Q')} is {record[name]}, not positive")
    return record[name]
