from tidl._core.exec.kernel import Kernel

class CompiledKernel(Kernel):
    def __init__(self, calls: int, layer: int, cookie: int, instance: object) -> None: ...
