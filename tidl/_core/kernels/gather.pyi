from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from tidl._core.exec.kernel import Kernel

class Locate(Kernel):
    def __init__(
        self, count: int, axes: NDArray[Any], explain: Callable[[int, int, int], BaseException]
    ) -> None: ...

class Pick(Kernel):
    def __init__(
        self,
        outer: tuple[int, int],
        count: int,
        inner: tuple[int, int],
        item_bytes: int,
        parts: int,
    ) -> None: ...
