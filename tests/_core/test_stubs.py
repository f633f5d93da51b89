"""Each stub has its extension's parameters. `make lint` compares the other names, by stubtest."""

import ast
from pathlib import Path

import pytest
from Cython.Compiler import Nodes
from Cython.Compiler.TreeFragment import parse_from_strings

SOURCES = sorted((Path(__file__).parents[2] / "tidl" / "_core").rglob("*.pyx"))


def parameter_name(argument):
    # The parser takes a parameter without a type for a type without a name.
    return argument.declarator.declared_name() or argument.base_type.name


def defined(node, prefix=""):
    if isinstance(node, Nodes.StatListNode):
        for statement in node.stats:
            yield from defined(statement, prefix)
    elif isinstance(node, Nodes.CClassDefNode):
        yield from defined(node.body, f"{node.class_name}.")
    elif isinstance(node, Nodes.DefNode):
        parameters = [(parameter_name(each), each.default is not None) for each in node.args]
        yield prefix + node.name.replace("__cinit__", "__init__"), parameters


def stubbed(node, prefix=""):
    for child in node.body:
        if isinstance(child, ast.ClassDef):
            yield from stubbed(child, f"{child.name}.")
        elif isinstance(child, ast.FunctionDef):
            positional = [*child.args.posonlyargs, *child.args.args]
            required = len(positional) - len(child.args.defaults)
            parameters = [(each.arg, index >= required) for index, each in enumerate(positional)]
            if child.args.posonlyargs and child.args.kwonlyargs:
                # These spell out the `*arguments` that the source hands to its base class.
                del parameters[1:]
            keywords = zip(child.args.kwonlyargs, child.args.kw_defaults, strict=True)
            yield prefix + child.name, parameters + [(k.arg, d is not None) for k, d in keywords]


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_a_stub_has_the_parameters_of_its_source(source):
    code = dict(defined(parse_from_strings(source.stem, source.read_text("utf-8")).body))
    stub = dict(stubbed(ast.parse(source.with_suffix(".pyi").read_text("utf-8"))))
    wanted = {
        name: parameters
        for name, parameters in code.items()
        if name in stub or (name.endswith("__init__") and len(parameters) > 1)
    }
    assert {name: stub.get(name) for name in wanted} == wanted
