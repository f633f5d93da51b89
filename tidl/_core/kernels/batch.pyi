from collections.abc import Sequence

from tidl._core.exec.kernel import Kernel

class Batch(Kernel):
    def __init__(self, kernel: Kernel, images: int, strides: Sequence[int]) -> None: ...
