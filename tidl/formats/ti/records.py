"""What a TI network file holds, and where each value lies in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from tidl.graph.tensor import INT8, UINT8, Array

RECORD_COUNT = 256
TENSOR_SLOTS = 16
TENSOR_WORDS = 13
DYNAMIC_QUANTIZATION = 1
CENTRE_AND_SIZE = 2

# Positions within a layer record. The layer's own fields start at 0.
TYPE_WORD = 50
INPUT_COUNT_WORD = 51
OUTPUT_COUNT_WORD = 52
INPUTS_WORD = 53
OUTPUTS_WORD = 261
CORE_WORD = 469
GROUP_WORD = 470
WEIGHT_BITS_WORD = 471
STRIDE_OFFSET_WORD = 472
OLD_STRIDE_OFFSET_HEADER_WORD = 7


@dataclass(frozen=True)
class Version:
    header_words: int
    record_words: int

    @property
    def file_bytes(self) -> int:
        return 4 * (self.header_words + RECORD_COUNT * self.record_words)


CURRENT = Version(8, 473)
"""TIDL API 1.3 and later."""
OLD = Version(9, 472)


class LayerType(IntEnum):
    DATA = 0
    CONVOLUTION = 1
    POOLING = 2
    RELU = 3
    PRELU = 4
    ELEMENTWISE = 5
    INNER_PRODUCT = 6
    SOFTMAX = 7
    BATCH_NORM = 8
    BIAS = 9
    SCALE = 10
    DECONVOLUTION = 11
    CONCAT = 12
    SPLIT = 13
    SLICE = 14
    CROP = 15
    FLATTEN = 16
    DROPOUT = 17
    ARGMAX = 18
    DETECTION_OUTPUT = 19

    @property
    def label(self) -> str:
        """As TI's tools spell it."""
        return _LABELS.get(self.name, self.name.title().replace("_", ""))


_LABELS = {
    "RELU": "ReLU",
    "PRELU": "PReLU",
    "ELEMENTWISE": "EltWise",
    "SOFTMAX": "SoftMax",
    "DROPOUT": "DropOut",
    "ARGMAX": "ArgMax",
}


class PoolKind(IntEnum):
    MAX = 0
    AVERAGE = 1


class ReluKind(IntEnum):
    RELU = 0
    PRELU = 1
    RELU6 = 2


class ElementwiseKind(IntEnum):
    PRODUCT = 0
    SUM = 1
    MAX = 2


def _positions(words: str) -> dict[str, int]:
    return {name: position for position, name in enumerate(words.split()) if name != "-"}


_BUFFER = "- - - -"
_POOL = (
    "pool_channels pool_kind pool_kernel_w pool_kernel_h pool_stride_w pool_stride_h "
    "pool_pad_w pool_pad_h - -"
)
_RELU = f"{_BUFFER} - - - slope_q slope_zero relu_kind"
_CONVOLUTION = _positions(
    f"{_BUFFER} {_BUFFER} - inputs outputs groups kernel_w kernel_h stride_w stride_h "
    "dilation_w dilation_h pad_w pad_h weight_q weight_zero bias_q - - - "
    f"has_bias has_pooling has_relu is_dense {_POOL} {_RELU}"
)
FIELDS: dict[LayerType, dict[str, int]] = {
    LayerType.CONVOLUTION: _CONVOLUTION,
    LayerType.DECONVOLUTION: _CONVOLUTION,
    LayerType.POOLING: _positions(_POOL),
    LayerType.RELU: _positions(_RELU),
    LayerType.ELEMENTWISE: _positions(
        f"{_BUFFER} channels kind input_count bias_q {'- ' * 17} has_relu {_RELU}"
    ),
    LayerType.INNER_PRODUCT: _positions(
        f"{_BUFFER} {_BUFFER} - inputs outputs weight_q weight_zero bias_q "
        f"input_q accumulator_q output_q has_relu {_RELU}"
    ),
    LayerType.BATCH_NORM: _positions(
        f"{_BUFFER} {_BUFFER} channels bias_q - - weight_q weight_zero has_relu {_RELU}"
    ),
    LayerType.CONCAT: _positions("axis"),
    LayerType.ARGMAX: _positions("channels"),
    LayerType.CROP: _positions("channels - - offset_w offset_h"),
    LayerType.DETECTION_OUTPUT: _positions(
        f"{_BUFFER} prior_count classes background box_coding score_threshold overlap_threshold "
        "eta top_k keep_top_k shared_locations variance_encoded"
    ),
}
"""For each type of layer, the word that holds each of its fields."""


@dataclass(frozen=True)
class TensorRecord:
    data_id: int
    dims: tuple[int, int, int, int]
    signed: bool = False
    q: int = 0
    """Set only on the network's inputs."""
    minimum: int = 2**31 - 1
    maximum: int = -(2**31)
    """The accumulators' range. The defaults are what TI leaves when it has measured nothing."""
    rank: int = 4

    @property
    def dtype(self) -> np.dtype[np.int8] | np.dtype[np.uint8]:
        return INT8 if self.signed else UINT8


@dataclass(frozen=True)
class LayerRecord:
    type: LayerType
    input_ids: tuple[int, ...]
    outputs: tuple[TensorRecord, ...]
    fields: Mapping[str, int] = field(default_factory=dict)
    """Words by their names in FIELDS. Those left out are 0."""
    group: int = 1
    weight_bits: int = 0
    stride_offset_method: int = 0
    core: int | None = None
    """By default the group, or 255 on the data layer of the outputs."""
    input_ranges: tuple[tuple[int, int], ...] = field(default=(), compare=False)
    """What the input slots say of a range. Only the producer's counts, so by default 0 to 0."""

    def __getitem__(self, name: str) -> int:
        return self.fields.get(name, 0)

    def pair(self, name: str) -> tuple[int, int]:
        """A field's height and width."""
        return self[f"{name}_h"], self[f"{name}_w"]

    def real(self, name: str) -> float:
        """A field whose word holds a float32."""
        return float(np.int32(self[name]).view(np.float32))

    @property
    def has_bias(self) -> bool:
        return self.type in (LayerType.INNER_PRODUCT, LayerType.BATCH_NORM) or self["has_bias"] != 0

    @property
    def has_slopes(self) -> bool:
        return self.type is LayerType.BATCH_NORM and self["relu_kind"] == ReluKind.PRELU

    @property
    def is_global_pooling(self) -> bool:
        return self.type is LayerType.POOLING and self.pair("pool_kernel") == (0, 0)


@dataclass(frozen=True)
class NetFile:
    layers: tuple[LayerRecord, ...]
    weight_bytes: int = 1
    slope_bytes: int = 1
    intermediate_bytes: int = 4


Parameters = Mapping[str, Array]
"""One layer's part of the parameter file, as stored: "weights", "bias", "slopes" or "priors"."""


@dataclass(frozen=True)
class TiModel:
    net: NetFile
    parameters: Sequence[Parameters]
    """One for each layer."""
