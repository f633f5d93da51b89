from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import Geometry, InstructionSet, VectorKernel

class PackedPool(VectorKernel):
    def __init__(
        self, isa: InstructionSet, shape: Geometry, columns: NDArray[Any], parts: int
    ) -> None: ...

class FloatPool(PackedPool):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        columns: NDArray[Any],
        parts: int,
        /,
        *,
        divisors: NDArray[Any] | None = None,
    ) -> None: ...

class PackedAverage(PackedPool):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        columns: NDArray[Any],
        parts: int,
        /,
        *,
        divisors: NDArray[Any],
        input_zero: int,
        output_zero: int,
        gain: float,
        ties: str,
    ) -> None: ...

class PlanarHalving(VectorKernel):
    def __init__(self, isa: InstructionSet, shape: Geometry, parts: int) -> None: ...
