"""One implementation of one layer, held to the contract from `setup` to `close`."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tidl.backends.udl.interface import IUDL, UDLBundle, UDLContext
from tidl.graph.errors import TidlError, TidlWarning
from tidl.graph.network import Layer, Network
from tidl.graph.ops import UserDefined
from tidl.graph.tensor import Array, Shape


class Instance:
    """Whatever goes wrong in the user's code leaves here as a TidlError that names the layer."""

    def __init__(self, implementation: IUDL, context: UDLContext, cookie: Any) -> None:
        self.implementation, self.cookie = implementation, cookie
        self._title = _title(context)
        self._closer: weakref.finalize[..., Instance] | None = None

    def setup(self, in_dims: Sequence[Shape], out_dims: Sequence[Shape]) -> None:
        result = self._call("setup", list(in_dims), list(out_dims))
        if not result:
            shapes = f"inputs {list(in_dims)} and outputs {list(out_dims)}"
            raise self.failure(f"setup returned {result!r}, not True, for {shapes}")
        # Kernels hold this object, so a dropped layer is closed only once nothing can run it.
        self._closer = weakref.finalize(
            self, _close, self.implementation, self.cookie, self._title, os.getpid()
        )
        # A daemon thread may be running it at exit. Its workspace's owner knows, and closes it.
        self._closer.atexit = False

    def execute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """Run the layer on float32 arrays, and refuse NaN."""
        self.fill(inputs, outputs)
        for index, output in enumerate(outputs):
            if np.isnan(output.min()):
                raise self.nan_failure(index)

    def fill(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        # New views each time, so that a layer which reshapes one cannot affect the next frame.
        sources, targets = [x.view() for x in inputs], [x.view() for x in outputs]
        for source in sources:
            source.setflags(write=False)
        for target in targets:
            target.fill(0)
        lent = list(targets)
        result = self._call("execute", sources, lent)
        if not result:
            raise self.failure(f"execute returned {result!r}, not True")
        if list(map(id, lent)) != list(map(id, targets)):
            raise self.failure("execute replaced an output; fill it, as in outputs[0][...] = x")

    def close(self) -> None:
        if self._closer:
            self._closer()

    def failure(self, problem: str) -> TidlError:
        return TidlError(f"{self._title}: {problem}")

    def nan_failure(self, output: int) -> TidlError:
        return self.failure(f"execute wrote NaN to output {output}")

    def _call(self, method: str, inputs: object, outputs: object) -> object:
        try:
            result = getattr(self.implementation, method)(self.cookie, inputs, outputs)
            return result and True
        # sys.exit() on a device's thread must fail its frame, not end whoever waits for it.
        except (Exception, SystemExit) as error:
            raise self.failure(f"{method} raised {type(error).__name__}: {error}") from error


def _title(context: UDLContext) -> str:
    return f"layer {context.name!r} (user-defined type {context.type!r})"


def _close(implementation: IUDL, cookie: Any, title: str, owner: int) -> None:
    # A forked child holds a copy of the layer, whose resources are still the parent's.
    if os.getpid() != owner:
        return
    try:
        implementation.close(cookie)
    except Exception as error:
        warnings.warn(f"{title}: close raised {error!r}", TidlWarning, stacklevel=1)


def user_layers(network: Network) -> dict[Layer, UDLContext]:
    """The id is the layer's index in a TI network, and otherwise its position."""
    return {
        layer: UDLContext(
            layer.name,
            layer.op.type,
            position if layer.index is None else layer.index,
            layer.op.blob,
        )
        for position, layer in enumerate(network.layers)
        if isinstance(layer.op, UserDefined)
    }


def check_bundle(udl: object) -> None:
    if udl is not None and not isinstance(udl, UDLBundle):
        raise TypeError(f"udl must be a UDLRegistry or a UDLBundle, not {type(udl).__name__}")


def create_instances(contexts: Iterable[UDLContext], udl: UDLBundle | None) -> dict[str, Instance]:
    """By layer name, not yet set up. Every layer that nothing implements is named in one error."""
    check_bundle(udl)
    instances, missing = {}, []
    for context in contexts:
        try:
            made = None if udl is None else udl.func(udl.cookie, context)
        except Exception as error:
            raise TidlError(f"{_title(context)}: creating it raised {error!r}") from error
        if udl is None or made is None:
            missing.append(f"{context.name!r} (type {context.type!r})")
        elif isinstance(made, IUDL):
            instances[context.name] = Instance(made, context, udl.cookie)
        else:
            raise TidlError(f"{_title(context)}: creating it gave {made!r}, not an IUDL instance")
    if missing:
        raise TidlError(
            f"nothing implements these user-defined layers: {', '.join(missing)}; "
            "register each type in a tidl.UDLRegistry and pass that as udl="
        )
    return instances
