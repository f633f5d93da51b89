"""The frames that calibration and comparison are given."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.ops.base import Arrays
from tidl.runtime.frames import contiguous_inputs, open_inputs

_MOST_HELD_FRAMES, _MOST_HELD_BYTES = 64, 384 << 20


class HeldOut:
    """Keeps an even sample of the frames, to judge by. It never passes half of them."""

    def __init__(self, network: Network) -> None:
        inputs, outputs = (
            sum(x.nbytes for x in side) for side in (network.inputs, network.outputs)
        )
        self._most_bytes = _MOST_HELD_BYTES * inputs // (inputs + outputs)
        self.frames: list[Arrays] = []
        self.first: Arrays = ()

    def others(self, frames: Iterable[Arrays]) -> Iterator[Arrays]:
        """The frames to calibrate on, with each held one that is let go to make room."""
        period = 2
        for count, frame in enumerate(frames, 1):
            if count == 1:
                self.first = [array.copy() for array in frame]
            if count % period:
                yield frame
                continue
            self.frames.append([array.copy() for array in frame])
            size = sum(array.nbytes for held in self.frames for array in held)
            if len(self.frames) > (_MOST_HELD_FRAMES if size <= self._most_bytes else 3):
                yield from self.frames[::2]
                self.frames, period = self.frames[1::2], 2 * period


def checked_frames(
    network: Network, frames: Iterable[object], any_size: bool = False
) -> Iterator[Arrays]:
    """Each frame as one array per input, with all its axes. `any_size` frees the open ones."""
    is_open = any_size and bool(network.open_axes)
    require(
        isinstance(frames, Iterable) and not isinstance(frames, str | bytes | os.PathLike),
        f"frames must be an iterable of arrays, not {type(frames).__name__}; "
        "tidl.preprocess turns a photo into one",
    )
    for index, frame in enumerate(frames):
        try:
            arrays = (open_inputs if is_open else contiguous_inputs)(network.inputs, frame)
        except TidlError as error:
            raise TidlError(f"frame {index}: {error}") from None
        pairs = list(zip(arrays, network.inputs, strict=True))
        for array, tensor in pairs:
            require(
                bool(np.isfinite(array).all()),
                f"frame {index}: input {tensor.name!r} holds infinity or NaN",
            )
        yield arrays if is_open else [array.reshape(tensor.shape) for array, tensor in pairs]
