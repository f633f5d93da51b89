from typing import Any

import numpy as np
from numpy.typing import NDArray

def pack_steps(
    weights: NDArray[np.int16],
    largest_pair: int,
    widens: bool,
    repeats: NDArray[np.int32],
    target: NDArray[Any] | None = None,
) -> None: ...
def can_couple(steps: NDArray[np.uint8], largest: int) -> bool: ...
