from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tidl._core.exec.kernel import Kernel

CODES: tuple[str, ...]
RUN_LENGTH: int

class Formula(Kernel):
    def __init__(
        self,
        instructions: NDArray[Any],
        constants: NDArray[Any],
        registers: int,
        shape: Sequence[int],
        strides: NDArray[Any],
        fold: tuple[int, int, int],
        parts: int,
    ) -> None: ...
