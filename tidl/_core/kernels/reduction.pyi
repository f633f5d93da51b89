from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import InstructionSet, PackedStage, TiledKernel

class Reduction(TiledKernel):
    def __init__(
        self,
        isa: InstructionSet,
        sizes: tuple[int, int, int],
        parts: int,
        stage: PackedStage | None = None,
    ) -> None: ...

class Sum(Reduction):
    def __init__(
        self,
        isa: InstructionSet,
        sizes: tuple[int, int, int],
        parts: int,
        stage: PackedStage,
        /,
        *,
        gain: int,
    ) -> None: ...

class ArgMax(Reduction):
    def __init__(
        self, isa: InstructionSet, sizes: tuple[int, int, int], parts: int, /, *, index_bytes: int
    ) -> None: ...

class Softmax(Reduction):
    def __init__(
        self,
        isa: InstructionSet,
        sizes: tuple[int, int, int],
        parts: int,
        /,
        *,
        exponentials: NDArray[Any],
        steps_per_unit: float,
        zero_point: int,
        rounds_down: bool,
    ) -> None: ...
