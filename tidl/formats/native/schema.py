"""What a file can hold. The graph's dataclasses are the schema, field by field."""

from __future__ import annotations

from dataclasses import fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints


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
