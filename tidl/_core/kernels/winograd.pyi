from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import Geometry, InstructionSet, PackedRequantization, VectorKernel

class WinogradConvolution(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        requant: PackedRequantization,
        weights: NDArray[Any],
        corners: NDArray[Any],
        blank_pixel: NDArray[Any],
        outputs: int,
        batches: int,
        chunks: int,
    ) -> None: ...
