from typing import Any, Final, TypedDict, type_check_only

from numpy.typing import NDArray

from tidl._core.exec.kernel import Kernel

@type_check_only
class Geometry(TypedDict):
    channels: int
    height: int
    width: int
    pixel_stride: int
    output_height: int
    output_width: int
    output_pixel_stride: int
    kernel_height: int
    kernel_width: int
    stride_height: int
    stride_width: int
    dilation_height: int
    dilation_width: int
    top: int
    left: int
    fill: int

DESCRIPTORS: dict[str, int]
"""The address of each IsaDescriptor that this CPU can run, best first."""
IN_ORDER: bool
"""Whether kernels that are made from now on suit their loops to an in-order core."""

class InstructionSet:
    vector_bytes: Final[int]
    block_vectors: Final[int]
    pixel_vectors: Final[int]
    input_offset: Final[int]
    clips_pairs: Final[bool]
    depths: Final[tuple[int, int]]
    """Of bytes, and of int16."""
    byte_cycles: Final[float]
    int16_cycles: Final[float]
    dense_cycles: Final[tuple[float, float]]
    """For a step of each of those depths."""
    far_bytes_per_cycle: Final[float]
    shuffling: Final[float]
    byte_run: Final[int]
    widens: Final[bool]
    gathers: Final[bool]
    def __init__(self, name: str) -> None: ...
    def peak_macs_per_second(self) -> float: ...

class PackedRequantization(Kernel):
    def __init__(
        self,
        method: int,
        zero_point: int,
        low: int,
        high: int,
        initial: NDArray[Any],
        *,
        scales: NDArray[Any] | None = None,
        offset: float = 0,
        multipliers: NDArray[Any] | None = None,
        shifts: NDArray[Any] | None = None,
        even_nudges: NDArray[Any] | None = None,
        odd_nudges: NDArray[Any] | None = None,
        channels: NDArray[Any] | None = None,
        rounding: int = 0,
        minimum: int = 0,
        maximum: int = 0,
        is_linear: bool = False,
        fine_scales: NDArray[Any] | None = None,
        fine_offsets: NDArray[Any] | None = None,
    ) -> None: ...
    @property
    def is_scalar(self) -> bool: ...

def has_whole_step(channels: NDArray[Any]) -> bool: ...

class PackedEpilogue(Kernel):
    def __init__(
        self,
        bias: NDArray[Any] | None,
        activation: tuple[int, float, float],
        bounds: tuple[float, float],
        strides: tuple[int, int, int],
        to_bytes: NDArray[Any] | None = None,
        totals: NDArray[Any] | None = None,
    ) -> None: ...

class VectorKernel(Kernel):
    def finish_with(self, epilogue: PackedEpilogue) -> None: ...
