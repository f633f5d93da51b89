from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import InstructionSet, VectorKernel

class FloatMap(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        axes: NDArray[Any],
        pair: int,
        activation: tuple[int, float, float],
        divided: int,
        parts: int,
    ) -> None: ...
