"""A Griffe extension that keeps the API reference to what public_api.txt promises."""

import re
from pathlib import Path

import griffe

LISTING = (Path(__file__).parents[1] / "tests/release/public_api.txt").read_text("utf-8")


class PublicOnly(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for name in map(str, pkg.exports):
            exported = pkg[name].final_target if pkg[name].is_alias else pkg[name]
            if exported.is_class:
                for member in list(exported.members):
                    if not is_public(name, member):
                        exported.del_member(member)
            if exported.is_class or exported.is_function:
                spell_out_defaults(name, exported.parameters)


def is_public(kind, member):
    if member == "__init__":
        return f"\n{kind}(" in LISTING
    return member == "__call__" or any(f"\n{kind}.{member}{end}" in LISTING for end in "\n ")


def spell_out_defaults(name, parameters):
    """The source often gives a default by an internal name."""
    for parameter in parameters:
        if listed := re.search(rf"^{name}\({parameter.name}=(.+)\) [\w -]+$", LISTING, re.M):
            parameter.default = listed[1]
