from typing import Any

from numpy.typing import NDArray

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.isa import InstructionSet, VectorKernel
from tidl._core.kernels.reduction import Softmax

class Stage(VectorKernel):
    def __init__(
        self, isa: InstructionSet, following: Stage | None, mask_stride: int = 0
    ) -> None: ...

class Convert(Stage):
    def __init__(self, *arguments: Any, scale: float, zero_point: int, quantizes: bool) -> None: ...

class Scale(Stage):
    def __init__(self, *arguments: Any, gain: float) -> None: ...

class LookUp(Stage):
    def __init__(self, *arguments: Any, table: NDArray[Any]) -> None: ...

class CombineFloats(Stage):
    def __init__(self, *arguments: Any, function: int, place: int) -> None: ...

class CombineBytes(Stage):
    def __init__(self, *arguments: Any, kernel: Kernel, place: int) -> None: ...

class Fill(Stage):
    def __init__(self, *arguments: Any, value: float, where: bool, of_bytes: bool) -> None: ...

class SoftmaxOfFloats(Stage):
    def __init__(self, *arguments: Any, beta: float, zeroes_nan: bool) -> None: ...

class SoftmaxOfBytes(Stage):
    def __init__(self, *arguments: Any, kernel: Softmax) -> None: ...
