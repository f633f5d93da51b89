"""What a user implements and hands over, after SNPE's user-defined layers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from tidl.graph.tensor import Array, Shape


class IUDL(ABC):
    """One layer on one device. Its methods are never entered concurrently."""

    @abstractmethod
    def setup(self, cookie: Any, in_dims: Sequence[Shape], out_dims: Sequence[Shape]) -> bool:
        """Check the shapes and allocate, before any frame. False refuses the network."""

    @abstractmethod
    def execute(self, cookie: Any, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        """Fill the float32 outputs in place. False fails the frame. Keep none of the arrays."""

    @abstractmethod
    def close(self, cookie: Any) -> None:
        """Release resources. Called exactly once if `setup` succeeded."""


@dataclass(frozen=True)
class UDLContext:
    """The layer that an implementation is wanted for."""

    name: str = ""
    type: str = ""
    id: int = -1
    """The layer's index."""
    blob: bytes = b""

    def __post_init__(self) -> None:
        object.__setattr__(self, "blob", bytes(memoryview(self.blob)))

    def getName(self) -> str:
        return self.name

    def getType(self) -> str:
        return self.type

    def getId(self) -> int:
        return self.id

    def getBlob(self) -> bytes:
        return self.blob

    def getSize(self) -> int:
        return len(self.blob)


class UDLBundle:
    """`func(cookie, context)` gives a new IUDL for a layer, or None if it knows no such type.

    The types named in `pointwise` compute each value from that value alone, and become tables.
    """

    def __init__(
        self,
        func: Callable[[Any, UDLContext], IUDL | None],
        cookie: Any = None,
        *,
        pointwise: Collection[str] = (),
    ) -> None:
        if not callable(func):
            raise TypeError(f"func must be callable as func(cookie, context), but is {func!r}")
        self.func, self.cookie = func, cookie
        self.pointwise = frozenset([pointwise] if isinstance(pointwise, str) else pointwise)
