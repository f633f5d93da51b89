from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import InstructionSet, VectorKernel

class Copy(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        axes: NDArray[Any],
        tables: NDArray[Any] | None,
        flip: int,
        divided: int,
        parts: int,
    ) -> None: ...

class Conversion(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        count: int,
        scale: float,
        zero_point: int,
        quantizes: bool,
        ties_away: bool,
        parts: int,
    ) -> None: ...

class RowConversion(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        sizes: tuple[int, int],
        strides: tuple[int, int],
        scaling: NDArray[Any] | None,
        quantizes: bool,
        parts: int,
    ) -> None: ...

class GatedConversion(RowConversion): ...

class Take(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        rows: int,
        size: int,
        item_bytes: int,
        indices: NDArray[Any],
        pieces: NDArray[Any] | None,
        parts: int,
    ) -> None: ...
