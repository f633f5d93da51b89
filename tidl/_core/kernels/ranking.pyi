from typing import Any

import numpy as np

from tidl._core.exec.kernel import Kernel

class Ranking(Kernel):
    def __init__(
        self,
        sizes: tuple[int, int, int],
        dtype: np.dtype[Any],
        index_bytes: int,
        smallest: bool,
        parts: int,
    ) -> None: ...

class TopK(Ranking):
    def __init__(
        self,
        sizes: tuple[int, int, int],
        dtype: np.dtype[Any],
        index_bytes: int,
        smallest: bool,
        parts: int,
        /,
        *,
        keep: int,
    ) -> None: ...

class ArgExtreme(Ranking):
    def __init__(
        self,
        sizes: tuple[int, int, int],
        dtype: np.dtype[Any],
        index_bytes: int,
        smallest: bool,
        parts: int,
        /,
        *,
        last_on_ties: bool,
    ) -> None: ...
