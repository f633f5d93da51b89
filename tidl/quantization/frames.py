"""The frames that calibration and comparison are given."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

import numpy as np

from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.graph.ops.base import Arrays
from tidl.runtime.frames import contiguous_inputs, open_inputs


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
