from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tidl._core.exec.kernel import Kernel

class GridSample(Kernel):
    def __init__(
        self,
        shape: Sequence[int],
        strides: Sequence[int],
        points: int,
        taps: int,
        padding: int,
        align_corners: bool,
        parts: int,
    ) -> None: ...

class Interpolate(Kernel):
    def __init__(
        self,
        sizes: tuple[int, int, int],
        positions: NDArray[Any],
        weights: NDArray[Any],
        parts: int,
    ) -> None: ...
