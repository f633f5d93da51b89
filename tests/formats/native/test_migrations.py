"""What migrations do beyond opening the released files, which tests/release covers."""

from pathlib import Path

import pytest

import tidl
from tidl.formats.native import container

RELEASED = Path(__file__).parents[2] / "release"


def test_every_older_version_has_files_that_hold_it():
    stated = {container.unpack(path.read_bytes())[0] for path in RELEASED.glob("*/*.tidl")}
    assert stated >= set(range(1, container.VERSION))


@pytest.mark.parametrize(
    "damage",
    [
        lambda network: network.pop("tensors"),
        lambda network: network["layers"][0].update(inputs=[]),
        lambda network: network["layers"][0].update(op=7),
        lambda network: network["layers"][0]["op"]["window"].update(strides=[0, 0]),
        lambda network: network["layers"][0]["op"]["window"].update(dilations=["many"] * 2),
    ],
)
def test_a_damaged_old_file_is_refused(damage, monkeypatch):
    version, description, arrays = container.unpack(
        (RELEASED / "version_1/pools.tidl").read_bytes()
    )
    damage(description)
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", version)
        content = container.pack(description, arrays)
    with pytest.raises(tidl.TidlError, match="damaged: it is no file of version 1"):
        tidl.load(content)
