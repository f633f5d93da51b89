from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import Geometry, InstructionSet, PackedRequantization, VectorKernel

class SparseConvolution(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        requant: PackedRequantization,
        tiling: dict[str, int],
        copies: NDArray[Any],
        masks: NDArray[Any],
        offsets: NDArray[Any],
        taps: NDArray[Any],
        factors: NDArray[Any],
        counts: NDArray[Any],
        starts: NDArray[Any],
        quads: NDArray[Any],
    ) -> None: ...
