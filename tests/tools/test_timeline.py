import itertools
import json
import os
import subprocess
import sys
import time

import pytest

import tidl
from tests.ti_networks import classifier, detector
from tests.user_layers import chain, registry_of
from tidl._core.platform import clock
from tidl.formats.ti import timestamp_log

EPOCH = 1_700_000_000_000_000


def pipeline_frame(index, began, eve_done, dsp_done):
    """A frame on EVE1 and DSP0, as a board logs it."""
    spans = {
        "EOP:PFSA": (began, began + 10),
        "EOP:PFW": (began + 50, dsp_done + 5),
        "EOP:RAN": (dsp_done - 2, dsp_done + 1),
        "EO1:PFSA": (began + 1, began + 9),
        "EO1:PFW": (eve_done - 1, eve_done),
        "EO2:PFSA": (eve_done + 2, eve_done + 4),
        "EO2:PFW": (dsp_done - 1, dsp_done),
    }
    devices = {"EO1:PFSA": ",1,1", "EO2:PFSA": ",0,0"}
    return "".join(
        f"{index},{name}:Start,{EPOCH + start}{devices.get(name, '')}\n"
        f"{index},{name}:End,{EPOCH + end}\n"
        for name, (start, end) in spans.items()
    )


# In slot order. Frame 8 is queued behind frame 7.
LOG = pipeline_frame(8, 20, 2000, 2300) + pipeline_frame(7, 0, 1000, 1300)


def read(folder, text, encoding="utf-8"):
    (folder / "timestamp.log").write_bytes(text.encode(encoding))
    return tidl.read_timeline(folder / "timestamp.log")


def of_kind(timeline, kind):
    return [span for span in timeline.spans if span.kind == kind]


def rows(spans):
    return [(span.frame, span.name, span.device, span.start, span.end) for span in spans]


def test_a_boards_log_gives_frames_stages_and_calls(tmp_path):
    timeline = read(tmp_path, LOG)
    assert rows(timeline.frames) == [
        (7, "frame 7", "EVE1+DSP0", 0, 1305),
        (8, "frame 8", "EVE1+DSP0", 20, 2305),
    ]
    assert rows(of_kind(timeline, "stage")) == [
        (7, "group 1", "EVE1", 1, 1000),
        (8, "group 1", "EVE1", 1000, 2000),
        (7, "group 2", "DSP0", 1002, 1300),
        (8, "group 2", "DSP0", 2002, 2300),
    ]
    assert len(of_kind(timeline, "call")) == 14
    assert (7, "hand-over", "", 1298, 1301) in rows(timeline.spans)
    assert (timeline.latency_us, timeline.period_us) == ((1305 + 2285) / 2, 2305 / 2)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LOG,
        LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.lower().rstrip(),
        "\n" + LOG.replace(",", " ,\t").replace("\n", " \n\n"),
    ],
)
def test_a_log_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, LOG)


def test_an_unfinished_frame_with_an_older_ones_events_is_left_out(tmp_path):
    stale = pipeline_frame(9, -5000, -4000, -3000).split("\n", 1)[1]
    assert read(tmp_path, f"{LOG}9,EOP:PFSA:Start,{EPOCH + 3000}\n{stale}") == read(tmp_path, LOG)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no timestamps"),
        ("0,EO1:PFSA:Start,5,1,0\n", "both started and waited for"),
        ("\n0,EO3:PFSA:Start,5\n", "line 2: '0,EO3.*not a timestamp"),
        ("0,EO1:PFSA:Start,5,7,0\n", "line 1"),
        ("0,EO1:PFSA:Start,1.7E+15\n", "line 1"),
        (LOG + LOG, "line 29: frame 8 has this event twice"),
    ],
)
def test_bad_logs(tmp_path, text, message):
    with pytest.raises(tidl.TidlError, match=f"timestamp.log.*{message}"):
        read(tmp_path, text)


def test_files_that_are_not_logs(tmp_path, monkeypatch):
    with pytest.raises(tidl.TidlError, match="UTF-8"):
        read(tmp_path, LOG, "utf-16")
    with pytest.raises(tidl.TidlError, match="cannot read"):
        tidl.read_timeline(tmp_path / "absent.log")
    monkeypatch.setattr(timestamp_log, "MAX_LOG_BYTES", 100)
    with pytest.raises(tidl.TidlError, match="limit"):
        read(tmp_path, LOG)


LOGGING = """
import sys, tidl
from tests.user_layers import executor_of
tidl.enable_time_stamps(sys.argv[2], 4)
network = tidl.load(sys.argv[1])
eve, dsp = executor_of(network).at(0), executor_of(network, "DSP", 2, 2).at(1)
runners = [tidl.ExecutionObjectPipeline([eve, dsp]), eve, dsp]
tidl.allocate_memory(runners)
for index in range(6):
    runner = runners[index % 3]
    runner.set_frame_index(index)
    runner.process_frame_start_async()
    runner.process_frame_wait()
"""


def test_the_runtimes_own_log_is_read(tmp_path, pytestconfig):
    command = [
        sys.executable,
        "-c",
        LOGGING,
        classifier(tmp_path, split=True).config,
        tmp_path / "t",
    ]
    environment = {**os.environ, "PYTHONPATH": str(pytestconfig.rootpath)}
    subprocess.run(command, env=environment, check=True, timeout=60)
    timeline = tidl.read_timeline(tmp_path / "t")
    routes = [(frame.frame, frame.device) for frame in timeline.frames]
    assert routes == [(2, "DSP1"), (3, "EVE0+DSP1"), (4, "EVE0"), (5, "DSP1")]
    assert len(of_kind(timeline, "stage")) == 5


def inside(inner, outer):
    return outer.start <= inner.start <= inner.end <= outer.end


def test_a_run_nests_layers_in_stages_in_frames(tmp_path):
    network = detector(tmp_path).load()
    timeline = tidl.record_timeline(network, 7, eves=2, dsps=1)
    assert [(x.frame, x.device) for x in timeline.frames] == [
        (n, f"EVE{n % 2}+DSP0") for n in range(7)
    ]
    stages = {(stage.frame, stage.device): stage for stage in of_kind(timeline, "stage")}
    assert len(stages) == 14
    assert all(inside(stage, timeline.frames[stage.frame]) for stage in stages.values())
    for frame in range(7):
        layers = [x for x in of_kind(timeline, "layer") if x.frame == frame]
        assert all(inside(layer, stages[frame, layer.device]) for layer in layers)
        assert all(a.end <= b.start for a, b in itertools.pairwise(layers))
        named = {layer.name for layer in layers}
        assert {x.name for x in network.layers if x.kind != "reshape"} <= named


def test_a_layers_span_is_the_time_that_it_ran():
    seen = []

    def slow(x):
        began = clock()
        time.sleep(0.002 * (len(seen) % 3))
        seen.append((clock() - began) / 1000)
        return x

    udl = registry_of(Slow=slow, Quick=lambda x: x)
    timeline = tidl.record_timeline(chain("Quick", "Slow", "Quick"), 6, eves=1, udl=udl)
    spans = [span for span in timeline.spans if span.name == "layer1"]
    assert all(span.duration >= own for span, own in zip(spans, seen[-6:], strict=True))


@pytest.mark.parametrize(
    ("arguments", "routes"),
    [
        ({"eves": 1, "dsps": 1}, ["EVE0", "DSP0", "EVE0"]),
        ({"eves": 0}, ["DSP0"] * 3),
        ({"eves": 2, "dsps": 0, "groups": {6: 2}}, ["EVE0", "EVE1", "EVE0"]),
        ({"eves": 1, "dsps": 2, "groups": {6: 2}}, ["EVE0+DSP0", "EVE0+DSP1", "EVE0+DSP0"]),
        ({"eves": 1, "groups": {5: 2, 6: 3}}, ["EVE0+DSP0+DSP0"] * 3),
    ],
)
def test_devices_and_groups_can_be_chosen(tmp_path, arguments, routes):
    timeline = tidl.record_timeline(classifier(tmp_path).load(), 3, **arguments)
    assert [frame.device for frame in timeline.frames] == routes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frames": 0}, "1 or more"),
        ({"eves": 5}, "up to 4 EVEs"),
        ({"eves": 0, "dsps": 0}, "one device"),
    ],
)
def test_impossible_runs(tmp_path, arguments, message):
    with pytest.raises(tidl.TidlError, match=message):
        tidl.record_timeline(classifier(tmp_path).load(), **arguments)


def test_a_trace_has_every_span_once_on_tracks_where_they_nest(tmp_path):
    name = '<b>"a/b\\</b>'
    network = tidl.insert_layer(classifier(tmp_path).load(), 3, "Same", name=name)
    udl = registry_of(Same=lambda x: x)
    timeline = tidl.record_timeline(network, 6, groups={5: 2, 6: 3}, eves=2, udl=udl)
    timeline.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    titles = {x["tid"]: x["args"]["name"] for x in events if x["ph"] == "M"}
    spans = [x for x in events if x["ph"] == "X"]
    assert len(spans) == len(timeline.spans)
    assert (
        sorted(titles[x["tid"]] for x in spans if x["name"] == name) == ["EVE0"] * 3 + ["EVE1"] * 3
    )
    for a, b in itertools.permutations(spans, 2):
        if a["tid"] == b["tid"] and a["ts"] < b["ts"] < a["ts"] + a["dur"] - 1e-6:
            assert b["ts"] + b["dur"] <= a["ts"] + a["dur"] + 1e-6
