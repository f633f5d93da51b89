"""A frame's results: a tuple that also answers to names."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, ClassVar, SupportsIndex, overload

from tidl.graph.errors import TidlError
from tidl.graph.tensor import Array


class Outputs(tuple[Array, ...]):
    """A tuple with an array for each of a network's outputs, which also takes their names."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]  # No array has one, and _core sets up no cache.
    names: ClassVar[tuple[str, ...]] = ()
    """In order, so `dict(zip(outputs.names, outputs))` gives a dict."""

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> Array: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[Array, ...]: ...
    def __getitem__(self, key: Any) -> Any:
        if type(key) is not int and isinstance(key, str):
            if key not in self.names:
                raise TidlError(f"the network has no output {key!r}, only {list(self.names)}")
            key = self.names.index(key)
        return tuple.__getitem__(self, key)

    def __contains__(self, key: object) -> bool:
        return key in self.names if isinstance(key, str) else super().__contains__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.names, tuple(self))


@lru_cache
def outputs_named(names: tuple[str, ...]) -> type[Outputs]:
    """A class holds the names, so that no frame pays for them."""
    return type("Outputs", (Outputs,), {"__slots__": (), "names": names})


def _rebuilt(names: tuple[str, ...], arrays: Iterable[Array]) -> Outputs:
    return outputs_named(names)(arrays)
