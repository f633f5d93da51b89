from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tidl._core.exec.kernel import Kernel
from tidl._core.kernels.isa import Geometry, InstructionSet, VectorKernel

_Table = tuple[Kernel, NDArray[Any], NDArray[Any], NDArray[Any]]
_PixelList = tuple[Sequence[int], Sequence[int], int, int, int, int]

class BandedConvolution(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        table: _Table,
        row_bytes: int,
        pixel_lists: Sequence[_PixelList],
        band_rows: int,
        chunks: int,
        padded_width: int,
        int16: bool,
    ) -> None: ...

class DenseConvolution(BandedConvolution): ...

class DepthwiseConvolution(BandedConvolution):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        table: _Table,
        row_bytes: int,
        pixel_lists: Sequence[_PixelList],
        band_rows: int,
        chunks: int,
        padded_width: int,
        int16: bool,
        /,
        *,
        origins: NDArray[Any],
        blank_row: NDArray[Any],
        slab_channels: int,
    ) -> None: ...

class FloatDepthwise(VectorKernel):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        epilogue: Kernel,
        weights: NDArray[Any],
        taps: int,
        parts: int,
    ) -> None: ...
