"""Each page's code runs, top to bottom, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from urllib.parse import unquote, urlsplit

import pytest

import tidl
from tests import sample_files, tflite_models
from tests.docs.following import FENCED, ROOT, program_of, program_of_page
from tests.formats.test_metadata import write_yolo
from tidl import demo

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
LINK = re.compile(r'\]\(([^)\s]+)|\b(?:src|href)="([^"]+)"|^\[[^\]]+\]: +(\S+)', re.MULTILINE)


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
    shutil.copytree(folder / "photos", folder / "unseen")
    (folder / "labels.txt").write_text("\n".join(sample_files.LABELS))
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
    if "model.tflite" in program:
        tflite_models.classifier(size=32).write(folder / "model.tflite")


def follow(page, folder, *flags, python=sys.executable):
    """What it prints. A process of its own, since pages set process-wide state."""
    done = subprocess.run(
        [python, "-m", "tests.docs.following", page, *flags],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [x for x in PAGES if program_of_page(x).strip()], ids=name_of)
def test_the_code_runs(page, tmp_path):
    write_files(tmp_path, program_of_page(page))
    follow(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_resolve(page):
    assert broken_links(page) == []


def test_code_is_found_in_lists_and_keeps_its_line_numbers():
    text = "```python\na = 1\n```\n```text\nno\n```\n1. Do\n   ```python\n   b = a\n   ```\n"
    text += '```sh\npip x\ntidl y\n```\n```ini title="c"\nd\n```\n```python\nimport torch\n```\n'
    found = {n: line for n, line in enumerate(program_of(text, ["tidl"]).split("\n"), 1) if line}
    assert found == {2: "a = 1", 9: "b = a", 13: "command('tidl y')", 16: "write('c', 'd\\n')"}
    assert "import torch" in program_of(text, with_torch=True)


def test_a_command_that_fails_fails_its_tutorial(tmp_path):
    page = tmp_path / "tutorials/page.md"
    page.parent.mkdir()
    page.write_text("# Title\n```sh\ntidl inspect absent.onnx\n```\n")
    with pytest.raises(AssertionError, match=r'page.md", line 3'):
        follow(page, tmp_path)


def test_missing_pages_images_and_headings_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## The `run` command\n[a](#the-run-command) [b](page.md#gone) [c](gone.md) ![d](no.png)\n"
        '[e](https://example.com/x) <img src="gone.svg"> `table[f](code)`\n'
    )
    assert broken_links(page) == ["page.md#gone", "gone.md", "no.png", "gone.svg"]
