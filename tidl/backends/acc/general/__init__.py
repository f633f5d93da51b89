"""Kernels for any element type, behind the vector kernels for bytes and floats."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tidl.graph import ops

if TYPE_CHECKING:
    from tidl.backends.acc.lowering import Lowering

LOWERINGS: dict[type[ops.Operation], Lowering] = {}
