"""A script that reads any release's --json keeps working: json_keys.txt may only grow."""

import json
from pathlib import Path

import numpy as np

from tests import sample_files, ti_networks
from tests.cli.invocation import invoke
from tests.cli.test_decoding import giving

LISTING = Path(__file__).with_name("json_keys.txt")


def command_lines(folder):
    photos = sample_files.write_photos(folder / "photos")[0].parent
    model, small = sample_files.write_classifier(folder / "m.onnx"), folder / "m.tidl"
    # Ranges this narrow leave `compare` something to find and to advise.
    clipping = ["--ranges", "percentile", "--percentile", 60, "--min-agreement", 0]
    invoke("import", model, "-o", small, "--calibration", photos, "--scale", "1/255", *clipping)
    np.savez(folder / "data.npz", x=np.zeros((2, 32, 32, 3), np.uint8), y=[0, 1])
    row, prototypes = [8, 8, 8, 8, 1, 1, 8, 8, 1], np.ones((1, 1, 4, 4))
    yolo = giving(folder / "yolo.onnx", y=np.transpose([21 * [row]], (0, 2, 1)), masks=prototypes)
    return [
        ["run", yolo, photos, "--scale", 1, "--head", "yolov8", "--keypoints", 1],
        ["run", small, photos],
        ["run", small, photos, "--task", "summary"],
        ["run", ti_networks.detector(folder).config, photos, "--threshold", 0],
        ["run", ti_networks.segmenter(folder).config, photos],
        ["demo", "--frames", 2],
        ["inspect", small],
        ["compare", model, small, "--inputs", photos, "-o", folder / "report.html"],
        ["eval", small, folder / "data.npz"],
        ["bench", small, "--seconds", 0.01],
        ["timeline", small, "--frames", 2],
    ]


def paths(value, path):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from paths(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from paths(inner, f"{path}[]")


def printed_keys(folder):
    keys = set()
    for words in command_lines(folder):
        outcome = invoke(*words, "--json")
        assert outcome.status == 0, outcome.err
        for text in outcome.out.splitlines() if words[0] == "run" else [outcome.out]:
            keys.update(paths(json.loads(text), words[0]))
    return keys


def test_the_keys_are_those_listed(tmp_path):
    listed = {line for line in LISTING.read_text("utf-8").splitlines() if line[:1].isalpha()}
    printed = printed_keys(tmp_path)
    assert not listed - printed, "released scripts rely on these"
    assert not printed - listed, "add these to json_keys.txt"
