from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import Geometry, InstructionSet, PackedRequantization, VectorKernel

class SlidingDepthwise(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        requant: PackedRequantization,
        weights: NDArray[Any],
        blank_row: NDArray[Any],
        together: int,
        parts: int,
    ) -> None: ...
