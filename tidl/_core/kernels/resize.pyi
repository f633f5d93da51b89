from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import InstructionSet, VectorKernel

class Bilinear(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        sizes: tuple[int, int, int, int],
        rows: NDArray[Any],
        columns: NDArray[Any],
        zero: int,
        in_floats: bool,
        parts: int,
    ) -> None: ...

class FloatBilinear(Bilinear): ...
