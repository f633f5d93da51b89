from typing import Any

from numpy.typing import NDArray

from tidl._core.exec.kernel import Kernel

class Ssd(Kernel):
    def __init__(
        self,
        planes: NDArray[Any],
        tables: NDArray[Any],
        exponentials: NDArray[Any],
        *,
        reach: int,
        classes: int,
        background: int,
        top_k: int,
        keep: int,
        score_threshold: float,
        overlap_threshold: float,
        eta: float,
    ) -> None: ...
