"""A program written against any release keeps working: public_api.txt may only grow."""

import pytest

import tidl
from tests.release.surface import PROMISED, signature_lines, surface


def broken():
    offered = surface()
    return [line for line in PROMISED if line not in offered]


def unlisted():
    return [line for line, is_public in surface().items() if is_public and line not in PROMISED]


def test_every_listed_line_still_holds():
    lines = broken()
    assert not lines, "\n".join(["released programs rely on these:", *lines])


def test_everything_public_is_listed():
    lines = unlisted()
    assert not lines, "\n".join(["make these private, or add them to public_api.txt:", *lines])


def test_every_record_that_a_program_can_reach_has_a_public_name():
    reached = {line.partition(" is a ")[2] for line in surface() if " is a " in line}
    assert {"Tensor", "LayerTime", "TensorRecord"} <= reached <= set(tidl.__all__)


def test_a_removed_member_is_noticed(monkeypatch):
    monkeypatch.delattr(tidl.Session, "close")
    assert broken() == ["Session.close", "Session.close()"]


def test_an_added_member_is_noticed(monkeypatch):
    monkeypatch.setattr(tidl.Session, "pause", lambda self: None, raising=False)
    assert unlisted() == ["Session.pause", "Session.pause()"]


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda file="timestamp.log", num_frames=32: None, True),
        (lambda file="timestamp.log", num_frames=32, added=0, *, other=0: None, True),
        (lambda num_frames=32, file="timestamp.log": None, False),
        (lambda file="timestamp.log", added=0, num_frames=32: None, False),
        (lambda file="timestamp.log", num_frames=32, *, added: None, False),
        (lambda file="timestamp.log", *, num_frames=32: None, False),
        (lambda file="timestamp.log", num_frames=16: None, False),
        (lambda path="timestamp.log", num_frames=32: None, False),
        (lambda file="timestamp.log": None, False),
    ],
)
def test_only_a_later_optional_parameter_is_compatible(changed, is_compatible):
    released = {
        "enable_time_stamps()",
        "enable_time_stamps(file='timestamp.log') at 0",
        "enable_time_stamps(num_frames=32) at 1",
    }
    assert released <= set(PROMISED)
    assert (released <= set(signature_lines("enable_time_stamps", changed))) == is_compatible
