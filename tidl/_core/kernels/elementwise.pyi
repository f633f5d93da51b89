from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import InstructionSet, PackedRequantization, VectorKernel

class Pair(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        requant: PackedRequantization,
        count: int,
        first: int,
        second: int,
        multiplies: bool,
        parts: int,
    ) -> None: ...

class FittedSum(VectorKernel):
    def __init__(
        self, isa: InstructionSet, fit: dict[str, int], count: int, parts: int
    ) -> None: ...

class PairTable(VectorKernel):
    def __init__(
        self, isa: InstructionSet, table: NDArray[Any], count: int, parts: int
    ) -> None: ...

class Fold(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        requant: PackedRequantization,
        function: str,
        terms: NDArray[Any],
        count: int,
        parts: int,
    ) -> None: ...
