import json

import pytest

from tidl import TidlError, TidlWarning
from tidl.vision.labels import read_labels

NAMES = ("café", "tabby, tabby cat", "30 km/h")
LINES = "\n".join(NAMES)
TI_JSON = """{"network": "n", "objects": [
    {"label": "café", "color_bgr": [255, 0, 1]}, {"label": "tabby, tabby cat"}, {"label": "30 km/h"}
]}"""


def read(tmp_path, content, name="labels.txt"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_labels(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        LINES + "\n\n \n",
        "\ufeff" + LINES,
        LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        LINES.replace("\n", " \t\n  "),
        LINES.replace(" ", "\xa0"),
        "0 café\n1  tabby, tabby cat\n\n2\t30 km/h\n",
        "2: 30 km/h\n0:café\n1 : tabby, tabby cat\n",
        LINES.replace("\n", "\r\n").encode("utf-16"),
        '0,café\n1,"tabby, tabby cat"\n2,30 km/h',
        "0. café\n1. tabby, tabby cat\n2. 30 km/h",
        str(list(NAMES)),
        str(dict(enumerate(NAMES))),
        json.dumps({"id2label": dict(enumerate(NAMES)), "model_type": "detr"}),
        json.dumps({at: ["n01", name] for at, name in enumerate(NAMES)}),
        f"nc: 3\nnames: {list(NAMES)}  # all\ntrain: a",
        "names:\r\n  0: café # one\r\n\r\n  1: 'tabby, tabby cat'\r\n  2: 30 km/h\r\nval: b",
        "names:\n- café\n- tabby, tabby cat\n- 30 km/h\n",
        "".join(
            f'item {{\n name: "/m"\n id: {at}\n display_name: "{x}"\n}}\n'
            for at, x in enumerate(NAMES)
        ),
        TI_JSON,
        "\ufeff\r\n" + TI_JSON,
    ],
)
def test_ways_to_save_the_same_labels(tmp_path, text):
    assert read(tmp_path, text).names == NAMES


def test_json_gives_colours_or_is_a_plain_list(tmp_path):
    assert read(tmp_path, TI_JSON, "a.json").colours == {0: (255, 0, 1)}
    assert read(tmp_path, '["a", "b"]', "A.JSON").names == ("a", "b")


def test_yaml_keeps_empty_names_and_quoted_number_signs(tmp_path):
    text = "names: ['', 'shirt #1', 'car',]  # it's all"
    assert read(tmp_path, text).names == ("", "shirt #1", "car")
    text = "names:\n- men's shoe # or boy's\n- \"shirt #1\" # red"
    assert read(tmp_path, text).names == ("men's shoe", "shirt #1")


def test_numbering_may_skip_classes(tmp_path):
    assert read(tmp_path, "1 person\n3 car\n").names == ("", "person", "", "car")


@pytest.mark.parametrize(
    "text", ["1 a\n2 b\n3 c", "???\na\nb\nc", "0 __background__\n1 a\n2 b\n3 c"]
)
def test_an_entry_before_the_first_class_is_dropped_with_a_word(tmp_path, text):
    labels = read(tmp_path, text)
    with pytest.warns(TidlWarning, match="'a' names class 0"):
        assert labels.fitted(3).names == ("a", "b", "c")
    assert labels.fitted(4).names[1:] == ("a", "b", "c")


def test_numbers_that_cannot_be_the_classes_are_part_of_the_names(tmp_path):
    coins = ("1 euro", "2 euros", "5 euros")
    assert read(tmp_path, "\n".join(coins)).fitted(3).names == coins


@pytest.mark.parametrize("names", [("0", "1", "2"), ("30 km/h", "50 km/h"), ("[pad]", "a")])
def test_names_that_only_look_like_numbering_or_json(tmp_path, names):
    assert read(tmp_path, "\n".join(names)).names == names


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no labels"),
        ("a\n\nb", "line 2 is blank"),
        ("\na\nb", "line 1 is blank"),
        ("0 a\n0 b", "same class number"),
        ("0 a\n9999999 b", "must be below"),
        ("names:\n  cat: 0", '"0: person"'),
        ("item { id: 1 }", "item 1 needs"),
        ('{"0": 1}', "needs a name"),
        pytest.param(b"a" * (2**24 + 1), "the limit is", id="huge"),
        ("a\nb".encode("utf-16-le"), "UTF-8"),
        (LINES.encode("cp1252"), "UTF-8"),
        ('{"objects": [{"label": "a"}}', "not valid JSON.*line 1"),
        pytest.param('{"a":' * 100_000, "not valid JSON", id="nested"),
        ('{"classes": []}', '"objects"'),
        ('{"objects": [{"label": "a"}, {"name": "b"}]}', "class 1 has no text"),
        ('{"objects": [{"label": "a", "color_bgr": [0, 0, 256]}]}', "class 0.*0 to 255"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(TidlError, match=f"labels.txt: .*{cause}"):
        read(tmp_path, content)


def test_a_missing_file(tmp_path):
    with pytest.raises(TidlError, match=r"gone\.txt: No such file"):
        read_labels(tmp_path / "gone.txt")


def test_published_label_files(data):
    ti = read_labels(data / "ti/labels/imagenet_objects.json").names
    assert ti[281] == "tabby"
    assert read_labels(data / "labels/imagenet_1001.txt").names[282] == "tabby, tabby cat"
    assert read_labels(data / "ti/labels/jseg21_objects.json").colours[1] == (0, 255, 0)
