from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import Geometry, InstructionSet, PackedStage, TiledKernel

class SparseConvolution(TiledKernel):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        stage: PackedStage,
        tiling: dict[str, int],
        copies: NDArray[Any],
        masks: NDArray[Any],
        quads: NDArray[Any],
        counts: NDArray[Any],
        starts: NDArray[Any],
    ) -> None: ...
