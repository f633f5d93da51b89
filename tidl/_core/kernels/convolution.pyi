from typing import Any

from numpy.typing import NDArray

from tidl._core.kernels.isa import Geometry, InstructionSet, PackedStage, TiledKernel

class BandedConvolution(TiledKernel):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        stage: PackedStage,
        weights: NDArray[Any],
        offsets: NDArray[Any],
        passes: NDArray[Any],
        band_rows: int,
        chunks: int,
        padded_width: int,
        words: bool,
    ) -> None: ...

class DenseConvolution(BandedConvolution): ...

class DepthwiseConvolution(BandedConvolution):
    def __init__(
        self,
        isa: InstructionSet,
        shape: Geometry,
        stage: PackedStage,
        weights: NDArray[Any],
        offsets: NDArray[Any],
        passes: NDArray[Any],
        band_rows: int,
        chunks: int,
        padded_width: int,
        words: bool,
        /,
        *,
        origins: NDArray[Any],
        blank_row: NDArray[Any],
        slab_channels: int,
    ) -> None: ...
