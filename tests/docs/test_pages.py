"""Each page's Python runs, top to bottom, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import tidl
from tests import sample_files, tflite_models
from tests.formats.test_metadata import write_yolo
from tidl import demo

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r'\]\(([^)\s]+)|\b(?:src|href)="([^"]+)"|^\[[^\]]+\]: +(\S+)', re.MULTILINE)


def python_of(text):
    """The Python blocks as one program, with each line at its number on the page."""
    lines = [""] * (text.count("\n") + 1)
    for block in FENCED.finditer(text):
        if block[2] == "python":
            first = text.count("\n", 0, block.start(3))
            for number, line in enumerate(block[3].split("\n"), first):
                lines[number] = line.removeprefix(block[1])
    return "\n".join(lines)


def anchors_of(page):
    headings = re.findall(r"^#+ +(.+)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    prose = re.sub(r"`[^`]*`", "", FENCED.sub("", page.read_text("utf-8")))
    broken = []
    for link in map("".join, LINK.findall(prose)):
        parts = urlsplit(link)
        target = page.parent / unquote(parts.path) if parts.path else page
        has_anchor = parts.fragment and target.suffix == ".md"
        if not parts.scheme and (
            not target.exists() or (has_anchor and parts.fragment not in anchors_of(target))
        ):
            broken.append(link)
    return broken


def write_files(folder, program):
    """The files that the manual takes for granted. Models are made only if they are named."""
    photos = sample_files.write_photos(folder / "photos")
    shutil.copy(photos[0], folder / "photo.jpg")
    shutil.copy(demo.NET_PATH, folder / "net.bin")
    shutil.copy(demo.PARAM_PATH, folder / "param.bin")
    configuration = demo.CONFIG_PATH.read_text().replace(demo.NET_PATH.name, "net.bin")
    (folder / "config.txt").write_text(configuration.replace(demo.PARAM_PATH.name, "param.bin"))
    model = sample_files.write_classifier(folder / "model.onnx")
    if "model.tidl" in program:
        recipe = tidl.Preprocessing(scale=1 / 255)
        network = replace(tidl.load(model), labels=sample_files.LABELS, preprocessing=recipe)
        frames = (tidl.preprocess(path, network) for path in photos)
        tidl.save(tidl.quantize(network, frames), folder / "model.tidl")
    if "yolov8n.onnx" in program:
        write_yolo(folder / "yolov8n.onnx")
    if "detector.tidl" in program:
        tidl.save(tidl.load(write_yolo(folder / "detector.onnx")), folder / "detector.tidl")
    if "model.tflite" in program:
        tflite_models.classifier(size=32).write(folder / "model.tflite")


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if python_of(page.read_text("utf-8")).strip()],
    ids=lambda page: page.stem,
)
def test_the_python_runs(page, tmp_path):
    program = python_of(page.read_text("utf-8"))
    write_files(tmp_path, program)
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(program, "utf-8")
    # A process of its own, since pages set process-wide state such as the timestamp log.
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, f"line numbers are those of {page.name}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_relative_links_resolve(page):
    assert broken_links(page) == []


def test_python_is_found_in_lists_and_keeps_its_line_numbers():
    text = "```python\na = 1\n```\n```text\nno\n```\n1. Do\n   ```python\n   b = a\n   ```\n"
    numbered = {number: line for number, line in enumerate(python_of(text).split("\n"), 1) if line}
    assert numbered == {2: "a = 1", 9: "b = a"}


def test_missing_pages_images_and_headings_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## The `run` command\n[a](#the-run-command) [b](page.md#gone) [c](gone.md) ![d](no.png)\n"
        '[e](https://example.com/x) <img src="gone.svg"> `table[f](code)`\n'
    )
    assert broken_links(page) == ["page.md#gone", "gone.md", "no.png", "gone.svg"]
