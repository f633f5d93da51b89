"""A network compiled once, to be run by any number of workspaces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tidl._core.buffer import Buffer
from tidl._core.kernel import Kernel, PythonKernel
from tidl._core.workspace import Workspace
from tidl.backends.settings import CPU_REF, Settings
from tidl.graph.evaluate import compute_layer
from tidl.graph.network import Layer, Network
from tidl.graph.ops import UserDefined
from tidl.graph.tensor import Array

UserBinder = Callable[[Layer, Sequence[Array], Sequence[Array]], Kernel]
"""Gives a user-defined layer's kernel for one workspace.

The arrays are its inputs and outputs in that workspace's arena: float32, C-contiguous, in the
model's axis order. The kernel's operands point at the same memory.
"""


@dataclass(frozen=True)
class Placement:
    """Where one layer runs."""

    layer: str
    backend: str
    kernel: str
    reason: str = ""
    """Why each backend that was preferred declined it."""


class Program:
    """Raises TidlError, naming every such layer, if no listed backend accepts some layers."""

    network: Network
    """The network as compiled: with FastMathEnabled its rounding rules are the cheaper ones."""
    placement: tuple[Placement, ...]
    """One for each layer, in order."""
    step_layers: tuple[str, ...]
    """For each step, the layer that it works for. A layer has any number of steps."""
    arena_bytes: int

    def __init__(self, network: Network, settings: Settings) -> None:
        raise NotImplementedError

    def workspace(self, bind: UserBinder | None = None) -> Workspace:
        """A new arena and helper threads. `bind` is called for each user-defined layer in turn."""
        raise NotImplementedError

    def read(self, workspace: Workspace, name: str) -> Array:
        """A copy of any tensor of the workspace's last frame. Needs `keep_tensors`."""
        raise NotImplementedError
