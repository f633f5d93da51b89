"""Describes the package's surface as lines, each one promise, without naming an internal module.

load(path)                          a callable, with the arguments that it needs
load(param_path=None) at 1          one parameter: its default, and its position or kind
inspect().layers[].macs             a member, by the way that a program reaches it
$ tidl run --top takes 1 ...        a command, argument or flag
tidl_udl.h: tidl_shape[0] ...       a declaration, with its place in its struct
"""

import inspect
import pkgutil
import re
import sys
import tomllib
from collections.abc import Collection
from dataclasses import is_dataclass
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import get_args, get_origin
from unittest import mock

import typer.core

import tidl

ROOT = Path(__file__).resolve().parents[2]
DROP_INS = ("tidl.compat.litert", "tidl.compat.onnx_backend", "tidl.compat.onnxruntime")
PROTOCOLS = ("__enter__", "__exit__", "__getitem__", "__iter__", "__len__")
LISTING = Path(__file__).with_name("public_api.txt").read_text("utf-8").splitlines()
PROMISED = [line for line in LISTING if line and not line.startswith("#")]
# These also have internal members without an underscore. Like constructors, their members are
# public once they are listed.
PARTLY_PUBLIC = ("Network", "Layer", "Tensor")


def surface():
    """Each line that the package offers, and whether it is public."""
    objects = {name: getattr(tidl, name) for name in tidl.__all__}
    objects |= {f"imgutil.{name}": getattr(tidl.imgutil, name) for name in tidl.imgutil.__all__}
    for module in map(import_module, DROP_INS):
        prefix = module.__name__.removeprefix("tidl.")
        objects |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    lines = dict.fromkeys(["__version__"] * hasattr(tidl, "__version__"), True)
    for name, value in objects.items():
        lines[name] = True
        if inspect.isclass(value):
            lines |= class_lines(name, value, any(x.startswith(f"{name}(") for x in PROMISED))
        elif callable(value):
            lines |= dict.fromkeys(signature_lines(name, value), True)
            lines |= record_lines(f"{name}()", annotation(value, "return"))
    return lines | dict.fromkeys([*command_lines(), *header_lines()], True)


def signature_lines(name, function):
    parameters = [x for x in inspect.signature(function).parameters.values() if x.name != "self"]
    yield f"{name}({', '.join(x.name for x in parameters if x.default is x.empty)})"
    for position, x in enumerate(parameters):
        place = f"at {position}" if x.kind is x.POSITIONAL_OR_KEYWORD else x.kind.description
        default = "" if x.default is x.empty else f"={x.default!r}"
        yield f"{name}({x.name}{default}) {place}"


def class_lines(name, kind, has_public_constructor):
    bases = [x.__name__ for x in kind.__mro__[1:] if x in (getattr(tidl, x.__name__, None), tuple)]
    if issubclass(kind, Exception):
        bases += [x.__name__ for x in kind.__mro__[1:-2] if x.__module__ == "builtins"]
    lines = {f"{name} derives from {base}": True for base in bases}
    if issubclass(kind, Enum):
        return lines | {f"{name}.{member.name} = {member.value}": True for member in kind}
    if issubclass(kind, Exception):
        return lines
    if kind.__init__ is not object.__init__:
        lines |= dict.fromkeys(signature_lines(name, kind.__init__), has_public_constructor)
    return lines | member_lines(name, kind)


def member_lines(path, kind):
    lines = {}
    inherited = dir(tuple) if issubclass(kind, tuple) else ()
    for name in sorted({*dir(kind), *getattr(kind, "__dataclass_fields__", ())} - {*inherited}):
        member, here = getattr(kind, name, None), f"{path}.{name}"
        if name.startswith("_"):
            lines |= {here: True} if name in PROTOCOLS else {}
        elif not is_public(kind, name):
            lines[here] = False
            lines |= dict.fromkeys(signature_lines(here, member) if callable(member) else (), False)
        elif inspect.isroutine(member) and callable(member):
            lines |= dict.fromkeys([here, *signature_lines(here, member)], True)
        else:
            getter = getattr(member, "fget", None) or getattr(member, "func", None)
            hint = annotation(getter, "return") if getter else annotation(kind, name)
            lines |= {here: True} | record_lines(here, hint)
    return lines


def is_public(kind, name):
    return kind.__name__ not in PARTLY_PUBLIC or f"{kind.__name__}.{name}" in PROMISED


def annotation(owner, name):
    """One annotation alone, since others may name what only a type checker imports."""
    for source in getattr(owner, "__mro__", [owner]):
        if hint := inspect.get_annotations(source).get(name):
            return eval(hint, vars(sys.modules[source.__module__])) if type(hint) is str else hint
    return None


def record_lines(path, hint):
    """The records in a type. Each has its members listed under its own name.

    The first release named few of them, and so promised members by the way to reach them.
    """
    if is_dataclass(hint):
        members = {} if hint in (tidl.Network, tidl.Preprocessing) else member_lines(path, hint)
        return {f"{path} is a {hint.__name__}": True} | dict.fromkeys(members, False)
    origin = get_origin(hint)
    path += "[]" if inspect.isclass(origin) and issubclass(origin, Collection) else ""
    return {line: x for part in get_args(hint) for line, x in record_lines(path, part).items()}


def command_lines():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["scripts"]
    for script, target in scripts.items():
        yield from lines_of_command(pkgutil.resolve_name(target), [script])


def lines_of_command(main, words):
    """Asks for help as a user does, and reads the command that would have printed it."""
    with (
        mock.patch.object(sys, "argv", [*words, "--help"]),
        mock.patch.object(typer.core.TyperCommand, "format_help", autospec=True) as of_command,
        mock.patch.object(typer.core.TyperGroup, "format_help", autospec=True) as of_group,
    ):
        assert main() == 0
    command, context, _ = (of_command.call_args or of_group.call_args).args
    prefix, parameters = f"$ {' '.join(words)}", command.get_params(context)
    arguments = [x for x in parameters if x.param_type_name == "argument"]
    needed = [
        x.name.upper() if x in arguments else spellings(x)[0] for x in parameters if x.required
    ]
    yield " ".join([prefix, *needed])
    for x in parameters:
        names = [f"argument {arguments.index(x)}"] if x in arguments else spellings(x)
        count = "nothing" if getattr(x, "is_flag", False) else {-1: "any"}.get(x.nargs, x.nargs)
        default = getattr(x.default, "value", x.default) if x.expose_value else None
        for name in names:
            alias = "" if name == names[0] else f"as {names[0]}, "
            yield f"{prefix} {name}: {alias}takes {count}{', repeats' * x.multiple}"
        if not x.required and x.expose_value:
            yield f"{prefix} {names[0]} defaults to {default}"
        usage = (x.get_help_record(context) or [""])[0]
        for choice in re.findall(r"(?<=\|)[\w-]+|[\w-]+(?=\|)", usage):
            yield f"{prefix} {names[0]} may be {choice}"
    for name in getattr(command, "commands", ()):
        yield from lines_of_command(main, [*words, name])


def spellings(flag):
    """The long form, the short one, then the negation."""
    return sorted(flag.opts) + flag.secondary_opts


def header_lines():
    text = Path(tidl.get_include(), "tidl_udl.h").read_text("utf-8")
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    for name in dict.fromkeys(re.findall(r"#define (TIDL_UDL_\w+) ", text)):
        yield f"tidl_udl.h: #define {name}"
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", text, re.DOTALL):
        for position, member in enumerate(body.split(";")[:-1]):
            yield f"tidl_udl.h: {name}[{position}] {' '.join(member.split())}"
