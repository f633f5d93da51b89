"""Prints each dependency, pinned to the lowest version that pyproject.toml allows."""

import tomllib
from itertools import chain
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
    for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
        name, floor = requirement.split(">=")
        print(f"{name}=={floor}")
