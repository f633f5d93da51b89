from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import Geometry, InstructionSet, PackedStage, TiledKernel

class SlidingConvolution(TiledKernel):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        stage: PackedStage,
        weights: NDArray[Any],
        blank_row: NDArray[Any],
        parts: int,
    ) -> None: ...
