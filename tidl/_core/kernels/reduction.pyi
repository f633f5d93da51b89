from typing import Any, final

from numpy.typing import NDArray

from tidl._core.kernels.isa import InstructionSet, PackedRequantization, VectorKernel

class Reduction(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        sizes: tuple[int, int, int],
        parts: int,
        requant: PackedRequantization | None = None,
    ) -> None: ...

class Sum(Reduction):
    def __init__(
        self,
        isa: InstructionSet,
        sizes: tuple[int, int, int],
        parts: int,
        requant: PackedRequantization,
        /,
        *,
        gain: int,
    ) -> None: ...

class ArgMax(Reduction):
    def __init__(
        self, isa: InstructionSet, sizes: tuple[int, int, int], parts: int, /, *, index_bytes: int
    ) -> None: ...

@final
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
        step: float,
    ) -> None: ...
