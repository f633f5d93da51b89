from typing import Any, TypeAlias, final

from numpy.typing import NDArray

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.isa import InstructionSet, VectorKernel
from tidl._core.kernels.scores import Stage

_Matrix: TypeAlias = tuple[int, ...]

@final
class Multiplier(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        finish: Kernel | None,
        left: _Matrix,
        right: _Matrix,
        result_stride: int,
    ) -> None: ...

class Product(VectorKernel):
    def __init__(
        self, isa: InstructionSet, first: Multiplier, starts: NDArray[Any], chunks: int, parts: int
    ) -> None: ...

class Attention(Product):
    def __init__(self, *arguments: Any, stages: Stage, second: Multiplier, pitch: int) -> None: ...
