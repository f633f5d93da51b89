"""Converts between a subgraph caller's tensors and the bytes in a pipeline's buffers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.tensor import FLOAT32, INT8, UINT8, Array
from tidl.ti.configuration import Configuration
from tidl.ti.groups import board_tensors

_QUANTIZED, _FLOATS, _BYTES = range(3)


@dataclass(frozen=True)
class Conversion:
    """For one input or output of a subgraph."""

    what: str
    kind: int
    is_signed: bool
    scale: float
    is_nchw: bool
    shape: tuple[int, ...]
    """NCHW, in the caller's elements."""
    place: slice
    """In the pipeline's buffer."""

    def checked(self, given: object, to_write: bool) -> Array:
        """The caller's memory as an NCHW array."""
        try:
            array = given if isinstance(given, np.ndarray) else np.asarray(memoryview(given))  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(f"{self.what} must be an array, not {type(given).__name__}") from None
        types = (UINT8, INT8) if self.kind == _BYTES else (FLOAT32,)
        batch, channels, height, width = self.shape
        shape = self.shape if self.is_nchw else (batch, height, width, channels)
        if array.dtype not in types or not _fits(array.shape, shape):
            raise TidlError(
                f"{self.what} must be {types[0]} of shape {shape}, or flat, "
                f"not {array.dtype} of shape {array.shape}"
            )
        require(
            not to_write or (array.flags.writeable and array.flags.c_contiguous),
            f"{self.what} must be C-contiguous and writable",
        )
        array = array.view(types[0]).reshape(shape)
        return array if self.is_nchw else array.transpose(0, 3, 1, 2)

    def put(self, array: Array, buffer: Array) -> None:
        stored = self._stored(buffer)
        if self.kind == _QUANTIZED:
            limits = np.iinfo(stored.dtype)
            with np.errstate(over="ignore"):
                array = np.nan_to_num(array * np.float32(self.scale), copy=False)
            array = np.clip(array, limits.min, limits.max)
        # Casting truncates toward zero, as the board's host does.
        np.copyto(stored, array, casting="unsafe")

    def take(self, buffer: Array, array: Array) -> None:
        stored = self._stored(buffer)
        array[...] = stored * np.float32(1 / self.scale) if self.kind == _QUANTIZED else stored

    def _stored(self, buffer: Array) -> Array:
        quantized = INT8 if self.is_signed else UINT8
        return buffer[self.place].view((quantized, FLOAT32, UINT8)[self.kind]).reshape(self.shape)


def _fits(given: Sequence[int], wanted: Sequence[int]) -> bool:
    """The same but for sides of 1, or of one size with either of them flat."""
    one, other = ([side for side in shape if side > 1] for shape in (given, wanted))
    is_flat = min(len(one), len(other)) <= 1
    return math.prod(given) == math.prod(wanted) and (is_flat or one == other)


def conversions(
    side: str, configuration: Configuration, network: Network, buffer_order: Sequence[str]
) -> list[Conversion]:
    """For "in" or "out", one for each of the network's inputs or outputs."""
    names = network.input_names if side == "in" else network.output_names
    lists = [
        getattr(configuration, f"{side}_{setting}")
        for setting in ("conv_type", "is_signed", "scale_f2q", "is_nchw")
    ]
    require(
        all(len(values) == len(names) for values in lists),
        f"{side}ConvType, {side}IsSigned, {side}ScaleF2Q and {side}IsNCHW need {len(names)} "
        f"entries each, one for each {side}put, not {[len(values) for values in lists]}",
    )
    dims = {name: _dims(network, name, side) for name in buffer_order}
    places, used = {}, 0
    for name in buffer_order:
        places[name] = slice(used, used := used + math.prod(dims[name]))
    found = []
    for index, (name, kind, is_signed, scale, is_nchw) in enumerate(
        zip(names, *lists, strict=True)
    ):
        what = f"{side}put {index}"
        require(name in places, f"{what} ({name!r}) does not cross the subgraph's edge")
        require(
            kind in (_QUANTIZED, _FLOATS, _BYTES), f"{what}'s ConvType is {kind}; use 0, 1 or 2"
        )
        require(
            kind != _QUANTIZED or 1e-30 < scale < 1e30,
            f"{what}'s ScaleF2Q is {scale}, but must be a positive float32",
        )
        require(
            kind != _QUANTIZED or network.tensors[name].is_byte,
            f"{what} is {network.tensors[name].dtype}, not quantized; use ConvType 1 or 2",
        )
        *outer, width = dims[name]
        if kind == _FLOATS:
            require(width % 4 == 0, f"{what}'s rows have {width} bytes, so they are not float32")
            width //= 4
        shape = (*outer, width)
        found.append(
            Conversion(what, kind, bool(is_signed), scale, bool(is_nchw), shape, places[name])
        )
    return found


def _dims(network: Network, name: str, side: str) -> tuple[int, ...]:
    """N, C, H and W, where W counts bytes."""
    if recorded := board_tensors(network).get(name):
        return recorded.dims if side == "in" else (1, *recorded.dims[1:])
    tensor = network.tensors[name]
    *outer, channels, height, width = (1, 1, 1, *tensor.shape)
    return math.prod(outer), channels, height, width * tensor.dtype.itemsize
