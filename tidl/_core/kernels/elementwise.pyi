from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import InstructionSet, PackedStage, TiledKernel

class Pair(TiledKernel):
    def __init__(
        self,
        isa: InstructionSet,
        stage: PackedStage,
        count: int,
        first: int,
        second: int,
        multiplies: bool,
        parts: int,
    ) -> None: ...

class FittedSum(TiledKernel):
    def __init__(
        self, isa: InstructionSet, fit: dict[str, int], count: int, parts: int
    ) -> None: ...

class PairTable(TiledKernel):
    def __init__(
        self, isa: InstructionSet, table: NDArray[Any], count: int, parts: int
    ) -> None: ...

class Fold(TiledKernel):
    def __init__(
        self,
        isa: InstructionSet,
        stage: PackedStage,
        function: str,
        terms: NDArray[Any],
        count: int,
        parts: int,
    ) -> None: ...
