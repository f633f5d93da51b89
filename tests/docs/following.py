"""Follows a page as its reader would, in the working directory.

    python -m tests.docs.following PAGE [--with-tools]

Its Python blocks are one program, and a block with a `title=` is a file to write. In the README and
the tutorials, tidl's commands run too, in their place. Blocks that import torch, and Vela's
command, run only `--with-tools`. Every camera is a mock that shows photo.jpg.
"""

import pkgutil
import re
import shlex
import subprocess
import sys
import time
import tomllib
from pathlib import Path
from unittest import mock

import cv2

ROOT = Path(__file__).resolve().parents[2]
FENCED = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["scripts"]


def program_of(text, commands=(), with_torch=False):
    """A page as one program, with each line at its number on the page."""
    lines = [""] * (text.count("\n") + 1)
    for block in FENCED.finditer(text):
        indent, language, attributes, body = block.groups()
        first = text.count("\n", 0, block.start(4))
        if title := re.search(r'title="(.+)"', attributes):
            lines[first] = f"write({title[1]!r}, {body!r})"
        for number, line in enumerate(body.split("\n"), first):
            if language == "python" and (with_torch or "import torch" not in body):
                lines[number] = line.removeprefix(indent)
            elif language == "sh" and line.strip().partition(" ")[0] in commands:
                lines[number] = f"command({line.strip()!r})"
    return "\n".join(lines)


def program_of_page(page, with_tools=False):
    """Commands on other pages are mere forms, with names that stand for the reader's own."""
    is_followed = page == ROOT / "README.md" or page.parent.name == "tutorials"
    commands = [*SCRIPTS, *["vela"] * with_tools] if is_followed else []
    return program_of(page.read_text("utf-8"), commands, with_tools)


def write(name, text):
    Path(name).write_text(text, "utf-8")


def command(line):
    """tidl's own run in this process, where they see the mock camera."""
    name, *arguments = shlex.split(line, comments=True)
    print("$", line, flush=True)
    if arguments[:1] == ["bench"]:
        arguments += ["--seconds", "0.1"]
    if name in SCRIPTS:
        status = pkgutil.resolve_name(SCRIPTS[name])(arguments)
    else:
        status = subprocess.call([name, *arguments])
    assert status == 0


class Camera:
    def isOpened(self):
        return True

    def get(self, _):
        return -1.0

    def read(self):
        time.sleep(0.005)
        return True, cv2.imread("photo.jpg")

    def release(self):
        pass


def main(page, *flags):
    program = compile(program_of_page(Path(page), "--with-tools" in flags), page, "exec")
    open_video = cv2.VideoCapture

    def capture(source, *rest):
        return Camera() if isinstance(source, int) else open_video(source, *rest)

    with mock.patch.object(cv2, "VideoCapture", capture):
        exec(program, {"__name__": "__main__", "command": command, "write": write})


if __name__ == "__main__":
    main(*sys.argv[1:])
