from collections.abc import Callable, Sequence
from typing import Any, Protocol, type_check_only

from numpy.typing import NDArray

from tidl._core.exec.device import Devices
from tidl._core.exec.device_job import Job
from tidl._core.exec.workspace import Workspace

_Arrays = tuple[NDArray[Any], ...]

@type_check_only
class _Bound(Protocol):
    workspace: Workspace
    def close(self) -> None: ...

class Port:
    def __init__(self, tensor: object) -> None: ...

class Ports:
    def __init__(
        self,
        inputs: Sequence[object],
        outputs: Sequence[object],
        mend_inputs: Callable[[object], _Arrays],
        mend_outputs: Callable[[object], _Arrays],
        result_type: type[_Arrays],
    ) -> None: ...

class Runner:
    def __init__(
        self,
        ports: Ports,
        first: _Bound,
        spare: Callable[[], _Bound],
        refusal: Callable[[str], BaseException],
    ) -> None: ...
    @property
    def closed(self) -> bool: ...
    def run(self, frame: object, out: object) -> Any: ...
    def close(self) -> None: ...

class ArraysJob(Job):
    def __init__(self, devices: Devices, ports: Ports) -> None: ...
    def start(self, frame: object) -> None: ...
    def wait(self) -> Any: ...
