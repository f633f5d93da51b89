"""How a network looks on a TI board: what TI's API, dumps and viewer speak of."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class BoardTensor:
    name: str
    """The graph's tensor."""
    data_id: int
    dims: tuple[int, int, int, int]
    """N, C, H and W as recorded. W counts bytes."""
    q: int
    minimum: int
    maximum: int
    """The recorded accumulator range."""


@dataclass(frozen=True)
class BoardLayer:
    """One record of the network file. Graph layers point at it by `Layer.index`."""

    type: str
    """Such as "Data", "Convolution", "Pooling", "InnerProduct" or "SoftMax"."""
    group: int
    input_ids: tuple[int, ...]
    outputs: tuple[BoardTensor, ...]
    details: str = ""
    """Kernel size and fused pooling, ReLU and bias, in words."""
    parameter_bytes: int = 0


@dataclass(frozen=True)
class Board:
    layers: tuple[BoardLayer, ...]
    """In file order, data layers included."""
