import copy
import io
import warnings
from pathlib import Path

import pytest

import tidl
from tests.runtime.rigs import rotations

SIZES = "inWidth = 4\ninHeight = 3\ninNumChannels = 1\n"
BINARIES = "netBinFile = net.bin\nparamsBinFile = param.bin\n"
LISTS = "".join(
    f"{side}{key} = 1\n"
    for side in ("in", "out")
    for key in ("ConvType", "IsSigned", "ScaleF2Q", "IsNCHW")
)


@pytest.fixture
def read(tmp_path, monkeypatch, capsys):
    """Gives the result, stdout's lines and stderr's."""
    monkeypatch.chdir(tmp_path)
    Path("net.bin").touch()
    Path("param.bin").touch()

    def read(text, configuration=None):
        Path("config.txt").write_text(text)
        result = (configuration or tidl.Configuration()).read_from_file("config.txt")
        return result, *(printed.splitlines() for printed in capsys.readouterr())

    return read


def test_defaults():
    c = tidl.Configuration()
    assert (c.num_frames, c.width, c.height, c.channels, c.pre_proc_type) == (0,) * 5
    assert (c.in_data, c.out_data, c.network_binary, c.parameter_binary) == ("",) * 4
    assert (c.param_heap_size, c.network_heap_size) == (9 * 2**20, 64 * 2**20)
    assert (c.quant_history_param1, c.quant_history_param2, c.quant_margin) == (20, 5, 0)
    assert not any((c.enable_layer_dump, c.run_full_net, c.enable_api_trace, c.show_heap_stats))
    assert (c.in_conv_type, c.out_scale_f2q, c.is_subgraph_cfg) == ([], [], False)


def test_the_map_is_edited_in_place_and_not_shared():
    configuration = tidl.Configuration()
    configuration.layer_index_to_layer_group_id[12] = 2
    copy.copy(configuration).layer_index_to_layer_group_id[13] = 2
    assert configuration.layer_index_to_layer_group_id == {12: 2}
    assert tidl.Configuration().layer_index_to_layer_group_id == {}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("width", "224"),
        ("param_heap_size", 3.5),
        ("in_data", None),
        ("run_full_net", "false"),
        ("network", "model.onnx"),
        ("layer_index_to_layer_group_id", [(1, 2)]),
        ("in_scale_f2q", "128"),
        ("in_is_nchw", 1),
    ],
)
def test_wrong_types(name, value):
    with pytest.raises(TypeError, match=f"{name} must be"):
        setattr(tidl.Configuration(), name, value)


def test_a_misspelt_attribute():
    with pytest.raises(AttributeError, match="enable_layer_dumps"):
        tidl.Configuration().enable_layer_dumps = True


def test_a_good_file_updates_in_place(read):
    configuration = tidl.Configuration(num_frames=9, width=1)
    assert read(SIZES + BINARIES, configuration) == (True, [], [])
    assert (configuration.num_frames, configuration.width) == (9, 4)
    assert configuration.network_binary == "net.bin"


def test_reading_stops_at_a_bad_line(read):
    configuration = tidl.Configuration()
    result, out, err = read(SIZES + BINARIES + "inHieght = 8\nnumFrames = 2\n", configuration)
    assert (result, out) == (False, ["cfg: parsing failed on line 6: inHieght = 8"])
    assert err == ["cfg: config.txt, line 6: unknown key 'inHieght'; did you mean inHeight?"]
    assert (configuration.height, configuration.num_frames) == (3, 0)


def test_a_bad_line_prints_on_an_ascii_terminal(tmp_path, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii", newline="\n", write_through=True)
    monkeypatch.setattr("sys.stdout", terminal)
    (tmp_path / "config.txt").write_text("inWidth = é", encoding="utf-8")
    assert tidl.Configuration().read_from_file(tmp_path / "config.txt") is False
    assert terminal.buffer.getvalue() == b"cfg: parsing failed on line 1: inWidth = \\xe9\n"


@pytest.mark.parametrize("name", ["absent.txt", ".", "nul\0"])
def test_an_unreadable_file(capsys, name):
    assert tidl.Configuration().read_from_file(name) is False
    assert capsys.readouterr().err == f"cfg: cannot read file: {name}\n"


def test_every_problem_is_printed(read):
    assert read("inWidth = 4\ninData = a.y\nnetBinFile = b.bin\nparamsBinFile = c.bin") == (
        False,
        [],
        [
            "cfg: inHeight, inWidth must be > 0",
            "cfg: inNumChannels must be > 1",
            "cfg: inData not found: a.y",
            "cfg: netBinFile not found: b.bin",
            "cfg: paramsBinFile not found: c.bin",
        ],
    )


@pytest.mark.parametrize(
    ("text", "problems"),
    [
        (LISTS, []),
        (LISTS.replace("outIsSigned", "#"), ["cfg: subgraph data info not found"]),
        (LISTS + "inIsNCHW = 1 0", ["cfg: Mismatching subgraph data info"]),
    ],
)
def test_subgraph_configurations(read, text, problems):
    configuration = tidl.Configuration(is_subgraph_cfg=True)
    assert read(BINARIES + text, configuration) == (not problems, [], problems)


def test_other_formats_need_no_parameter_file(read):
    Path("model.onnx").touch()
    assert read(SIZES + "netBinFile = model.onnx")[0]
    assert read(SIZES, tidl.Configuration(network=rotations()))[0]


def test_range_tracking_is_kept_and_warns(read):
    configuration = tidl.Configuration()
    with warnings.catch_warnings(action="error"):
        read("quantHistoryParam1 = 0\nquantHistoryParam2 = 5\nquantMargin = 0", configuration)
    with pytest.warns(tidl.TidlWarning, match="quant_margin = 20 has no effect"):
        read("quantMargin = 20", configuration)
    assert (configuration.quant_history_param1, configuration.quant_margin) == (0, 20)


def test_print(capsys):
    tidl.Configuration(
        num_frames=5, width=4, height=3, channels=2, in_data="in.y", param_heap_size=3 << 20
    ).print()
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Frame #5 4x3x2", "Input File in.y", "Parameter Heap Size (MiB) 3"} < set(lines)
