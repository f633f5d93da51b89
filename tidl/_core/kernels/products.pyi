from typing import Any, TypeAlias

from numpy.typing import NDArray

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.isa import InstructionSet, VectorKernel

_Matrix: TypeAlias = tuple[int, ...]

class Product(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        finish: Kernel,
        left: _Matrix,
        right: _Matrix,
        starts: NDArray[Any],
        result_stride: int,
        chunks: int,
        parts: int,
    ) -> None: ...

class Attention(Product):
    def __init__(
        self,
        isa: InstructionSet,
        finish: Kernel,
        left: _Matrix,
        right: _Matrix,
        starts: NDArray[Any],
        result_stride: int,
        chunks: int,
        parts: int,
        /,
        *,
        values: _Matrix,
        beta: float,
        zeroes_nan: bool,
    ) -> None: ...
