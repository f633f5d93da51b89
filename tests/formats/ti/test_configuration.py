from pathlib import Path

import pytest

import tidl
from tidl.formats.ti.configuration import binaries_of, read_assignments
from tidl.graph.limits import MAX_CONFIGURATION_BYTES

MAP = "layer_index_to_layer_group_id"


@pytest.fixture
def read(tmp_path):
    def read(text):
        path = tmp_path / "config.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return dict(read_assignments(path))

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("inWidth=12", {"width": 12}),
        ("\t inWidth \t= \u00a0+012 pixels", {"width": 12}),
        ("INWIDTH = -3;", {"width": -3}),
        ("inWidth = 1\n\n  # inWidth = 5\ninwidth = 2# last", {"width": 2}),
        (
            "\ufeffinWidth = 1\r\ninHeight = 2\rnumFrames = 3",
            {"width": 1, "height": 2, "num_frames": 3},
        ),
        (b"# caf\xe9\ninWidth = 1", {"width": 1}),
        ("enableTrace = true", {"enable_layer_dump": True}),
        ("enableTrace = FALSE # for now", {"enable_layer_dump": False}),
        ("inIsNCHW = 0  1\t1 # three", {"in_is_nchw": [0, 1, 1]}),
        ("outScaleF2Q = 128.0 .5 2 1e2", {"out_scale_f2q": [128, 0.5, 2, 100]}),
        ("layerIndex2LayerGroupId = { {12, 2},{ 13,3 } } # cut", {MAP: {12: 2, 13: 3}}),
        ('outData = "my #1 café.bin" ignored', {"out_data": "my #1 café.bin"}),
        ("outData = my take#1.bin \t # comment \r\n", {"out_data": "my take#1.bin"}),
        ("outData = \u201ca b\u201d", {"out_data": "a b"}),
        ("outData = ..\\results\\new=1.bin", {"out_data": "../results/new=1.bin"}),
    ],
)
def test_lines_as_people_write_them(read, text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *((f"inWidth = {x}", "inWidth needs a whole number") for x in ("12x", "1.5", "1,024", "")),
        ("inWidth = 1 024", "whole number"),
        ("inWidth = " + "9" * 5000, "whole number"),
        ("inWidth 12", "expected key = value"),
        ("inWitdh = 12", "did you mean inWidth"),
        ("colour = 12", "unknown key 'colour'; use numFrames"),
        ("enableTrace = 1", "true or false"),
        ("inScaleF2Q = 127,5", "such as 127.5"),
        ("inScaleF2Q = 1e999", "finite"),
        ("inConvType = 0 1x", "whole numbers"),
        ("inConvType = 0, 1", "whole numbers"),
        ("layerIndex2LayerGroupId = { }", "a map such as"),
        ("layerIndex2LayerGroupId = { {1, 2} }, {3, 2} }", "a map such as"),
        ("layerIndex2LayerGroupId = { {-1, 2} }", "0 or more"),
        ('inData = "open', "closing"),
        ('inData = ""', "needs a path"),
        ("inData = # none", "needs a path"),
    ],
)
def test_a_bad_line_is_named(read, line, cause):
    with pytest.raises(tidl.TidlError, match=rf"config\.txt, line 2: .*{cause}"):
        read(f"numFrames = 1\n{line}\n")


def test_files_that_are_not_configurations(read):
    with pytest.raises(tidl.TidlError, match="save the configuration as UTF-8"):
        read("# comment\ninWidth = 1\n".encode("utf-16"))
    with pytest.raises(tidl.TidlError, match="is over"):
        read("#" * (MAX_CONFIGURATION_BYTES + 1))


def test_the_simulators_keys_warn(read):
    with pytest.warns(tidl.TidlWarning, match="rawImage is for TI's simulator"):
        assert read("rawimage = 1\ninWidth = 2") == {"width": 2}


def test_paths_are_sought_here_then_beside_the_file_then_above_it(tmp_path, monkeypatch):
    here, beside = tmp_path / "here", tmp_path / "mes modèles" / "config"
    places = [here, beside, beside.parent, tmp_path]
    for folder in places:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "net.bin").touch()
    (tmp_path / "param.bin").touch()
    path = beside / "config.txt"
    path.write_text("netBinFile = net.bin\nparamsBinFile = param.bin\npreProcType = 2\ninData = no")
    monkeypatch.chdir(here)
    for folder in places:
        net, param, kind = binaries_of(Path("..") / path.relative_to(tmp_path))
        assert (net.resolve(), param, kind) == (folder / "net.bin", tmp_path / "param.bin", 2)
        net.unlink()
    with pytest.raises(tidl.TidlError, match=r"netBinFile not found: net\.bin"):
        binaries_of(path)
    path.write_text("netBinFile = param.bin")
    with pytest.raises(tidl.TidlError, match="has no paramsBinFile line"):
        binaries_of(path)


def test_tis_own_files(data):
    paths = sorted((data / "ti/test/testvecs/config/infer").glob("*.txt"))
    assert len(paths) == 10
    assert {binaries_of(path)[0].stat().st_size for path in paths} == {484384}
    subgraph = dict(read_assignments(data / "ti/subgraph/subgraph0.cfg"))
    assert (subgraph["in_scale_f2q"], subgraph["out_is_nchw"]) == ([128], [1])
