from collections.abc import Callable, Sequence
from typing import Any, TypedDict, type_check_only

from tidl._core.exec.workspace import Workspace

@type_check_only
class Times(TypedDict):
    queued: int
    began: int
    ended: int
    left: int

def on_device_thread() -> bool: ...

class Devices:
    def __init__(
        self,
        workspaces: Sequence[Workspace],
        contexts: int,
        name: str,
        refusal: Callable[[str], BaseException],
    ) -> None: ...
    @property
    def closed(self) -> bool: ...
    @property
    def times(self) -> Times: ...
    @property
    def observation(self) -> Any: ...
    def observe(self, observer: Callable[[], object]) -> None: ...
    def close(self) -> None: ...
