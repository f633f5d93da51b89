"""What a file can hold. The graph's dataclasses are the schema, field by field."""

from __future__ import annotations

from dataclasses import fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from tidl.graph.ops import OPERATIONS, postprocess, ssd, suppression

# Importing a module registers its kinds. A backend's own operations are not among these.
_DETECTION_MODULES = (postprocess, ssd, suppression)
KINDS = {kind: op for kind, op in OPERATIONS.items() if op.__module__.startswith("tidl.graph.ops.")}


@cache
def field_types(record: type) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {field.name: hints[field.name] for field in fields(record)}


@cache
def analyse(hint: Any) -> tuple[Any, tuple[Any, ...], bool]:
    """A hint's class and its arguments, and whether it also allows None."""
    optional = get_origin(hint) is UnionType
    if optional:
        (hint,) = set(get_args(hint)) - {NoneType}
    # NDArray may be a `type` statement's alias.
    hint = getattr(hint, "__value__", hint)
    return get_origin(hint) or hint, get_args(hint), optional


def item_types(arguments: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    """The hints of a tuple's items."""
    return arguments[:1] * count if arguments[-1] is Ellipsis else arguments
