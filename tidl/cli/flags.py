"""How a command declares its flags, one by one or in groups that commands share."""

import inspect
from collections.abc import Callable
from typing import Any

import typer

from tidl.vision.spelling import spelled_as_flags


def flag(usage: str, text: str, default: object = None, **details: Any) -> Any:
    """`usage` is the flag's names, then what it takes: "--output -o FILE"."""
    names = [word for word in usage.split() if word.startswith("-")]
    metavar = " ".join(usage.split()[len(names) :]) or None
    return typer.Option(default, *names, help=text, metavar=metavar, **details)


class Flags:
    """A group. A command's parameter of such a type stands for all its annotated attributes."""

    panel: str

    def __init__(self, values: dict[str, Any], typed: Callable[[str], bool]) -> None:
        self.given = {name: x for name, x in values.items() if typed(name)}
        """Those on the command line, even at their defaults: a model's own may differ."""
        vars(self).update(values)


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer needs it: each group gives way to its flags."""
    parameters = [
        inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    ]
    groups: dict[str, type[Flags]] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        parameter, kind = parameter.replace(kind=parameter.KEYWORD_ONLY), parameter.annotation
        if kind not in Flags.__subclasses__():
            parameters.append(parameter)
            continue
        groups[name] = kind
        for field, hint in kind.__annotations__.items():
            option = getattr(kind, field)
            option.rich_help_panel = kind.panel
            parameters.append(parameter.replace(name=field, annotation=hint, default=option))

    def spread(context: typer.Context, **values: Any) -> None:
        def typed(name: str) -> bool:
            return getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"

        for name, kind in groups.items():
            values[name] = kind({field: values.pop(field) for field in kind.__annotations__}, typed)
        with spelled_as_flags():
            command(**values)

    spread.__doc__ = command.__doc__
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return spread
