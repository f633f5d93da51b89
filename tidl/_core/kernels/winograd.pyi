from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import Geometry, InstructionSet, PackedStage, TiledKernel

class WinogradConvolution(TiledKernel):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        stage: PackedStage,
        weights: NDArray[Any],
        corners: NDArray[Any],
        blank_pixel: NDArray[Any],
        outputs: int,
        batches: int,
        chunks: int,
    ) -> None: ...
