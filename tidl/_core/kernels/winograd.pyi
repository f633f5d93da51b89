from typing import Any

from numpy.typing import NDArray

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.isa import Geometry, InstructionSet, VectorKernel

class WinogradConvolution(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        finish: Kernel,
        weights: NDArray[Any],
        corners: NDArray[Any],
        blank_pixel: NDArray[Any],
        outputs: int,
        batches: int,
        chunks: int,
    ) -> None: ...
