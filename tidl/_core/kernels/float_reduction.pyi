from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import InstructionSet, VectorKernel

class FloatReduction(VectorKernel):
    def __init__(self, isa: InstructionSet, sizes: tuple[int, int, int], parts: int) -> None: ...

class FloatFold(FloatReduction):
    def __init__(
        self,
        isa: InstructionSet,
        sizes: tuple[int, int, int],
        parts: int,
        /,
        *,
        function: int,
        divisor: float,
    ) -> None: ...

class FloatSoftmax(FloatReduction):
    def __init__(
        self,
        isa: InstructionSet,
        sizes: tuple[int, int, int],
        parts: int,
        /,
        *,
        beta: float,
        logarithm: bool,
    ) -> None: ...

class FloatNorm(FloatReduction):
    def __init__(
        self,
        isa: InstructionSet,
        sizes: tuple[int, int, int],
        parts: int,
        /,
        *,
        gains: NDArray[Any] | None,
        offsets: NDArray[Any] | None,
        epsilon: float,
        centres: bool,
    ) -> None: ...
