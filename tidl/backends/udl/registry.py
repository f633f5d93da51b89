"""Layer types by name: NumPy functions, IUDL classes and compiled layers."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from tidl.backends.udl.compiled import CompiledLayer, load_calls
from tidl.backends.udl.interface import IUDL, UDLBundle, UDLContext
from tidl.graph.errors import require
from tidl.graph.tensor import Array, Shape

_Implementation = TypeVar("_Implementation", bound=Callable[..., Any])
_Factory = Callable[[UDLContext], IUDL]


class UDLRegistry(UDLBundle):
    """A bundle that finds each layer's implementation by its type. The latest registration wins."""

    def __init__(self, cookie: Any = None) -> None:
        self._factories: dict[str, _Factory] = {}
        super().__init__(partial(_create, self._factories), cookie)

    def register(
        self, type: str, *, pointwise: bool = False
    ) -> Callable[[_Implementation], _Implementation]:
        """Decorate an IUDL class, or a function from input arrays to an array or a tuple of them.

        A class's constructor gets the UDLContext if it takes an argument; a function gets it if
        it has a parameter named `context`.
        """
        if not isinstance(type, str):
            raise TypeError('register takes the name of a type, as in @registry.register("Swish")')

        def decorate(implementation: _Implementation) -> _Implementation:
            self._add(type, _factory(implementation), pointwise)
            return implementation

        return decorate

    def register_compiled(
        self, type: str, library: str | os.PathLike[str], symbol: str, *, pointwise: bool = False
    ) -> None:
        """Implement a type by the `tidl_udl` that a shared library exports as `symbol`."""
        load_calls(library, symbol)
        self._add(type, partial(CompiledLayer, os.path.abspath(library), symbol), pointwise)

    def _add(self, type: str, factory: _Factory, pointwise: bool) -> None:
        """The latest registration wins, so that a notebook's cell can be run again."""
        self._factories[type] = factory
        self.pointwise = self.pointwise | {type} if pointwise else self.pointwise - {type}


def _create(factories: dict[str, _Factory], cookie: Any, context: UDLContext) -> IUDL | None:
    factory = factories.get(context.type)
    return factory(context) if factory else None


def _factory(implementation: Callable[..., Any]) -> _Factory:
    if not callable(implementation):
        raise TypeError(f"a layer type is a function or an IUDL class, not {implementation!r}")
    if not inspect.isclass(implementation):
        return partial(_FunctionLayer, implementation)
    if not issubclass(implementation, IUDL):
        raise TypeError(f"{implementation.__name__} must derive from tidl.IUDL")
    return partial(_construct, implementation)


def _construct(layer_class: Callable[..., IUDL], context: UDLContext) -> IUDL:
    return layer_class(context) if inspect.signature(layer_class).parameters else layer_class()


class _FunctionLayer(IUDL):
    def __init__(self, function: Callable[..., Any], context: UDLContext) -> None:
        # NumPy's ufuncs have no signature to inspect.
        inspectable = not isinstance(function, np.ufunc)
        wants_context = inspectable and "context" in inspect.signature(function).parameters
        self._function = partial(function, context=context) if wants_context else function

    def setup(self, cookie: Any, in_dims: Sequence[Shape], out_dims: Sequence[Shape]) -> bool:
        return True

    def execute(self, cookie: Any, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        returned = self._function(*inputs)
        if returned is False:
            return False
        require(returned is not None, "the function returned None instead of its result")
        results = returned if isinstance(returned, tuple | list) else (returned,)
        shapes, wanted = [np.shape(result) for result in results], [x.shape for x in outputs]
        require(shapes == wanted, f"the function returned shapes {shapes}, but must give {wanted}")
        for output, result in zip(outputs, results, strict=True):
            np.copyto(output, result)
        return True

    def close(self, cookie: Any) -> None:
        """A function holds no resources."""
