"""The emulated chip's devices."""

from __future__ import annotations

import os
from enum import Enum

from tidl.graph.errors import require

_DEFAULT_SOC = "AM5729"
_EVES_AND_DSPS = {
    "AM5729": (4, 2),
    "AM5749": (2, 2),
    "AM5728": (0, 2),
    "AM5748": (0, 2),
    "AM571X": (0, 1),
    "AM5716": (0, 1),
    "AM5718": (0, 1),
}


class _Numbered(Enum):
    def __index__(self) -> int:
        return int(self.value)


class DeviceType(_Numbered):
    """A kind of core on the emulated chip. As an integer, DSP is 0 and EVE is 1."""

    DSP = 0
    EVE = 1


class DeviceId(_Numbered):
    """One core of a kind."""

    ID0 = 0
    ID1 = 1
    ID2 = 2
    ID3 = 3


def soc_name() -> str:
    name = os.environ.get("TIDL_SOC", "").strip().upper() or _DEFAULT_SOC
    require(name in _EVES_AND_DSPS, f"TIDL_SOC is {name!r}; use one of {', '.join(_EVES_AND_DSPS)}")
    return name


def device_count(device_type: DeviceType) -> int:
    if not isinstance(device_type, DeviceType):
        raise TypeError(f"a device type is DeviceType.EVE or DeviceType.DSP, not {device_type!r}")
    eves, dsps = _EVES_AND_DSPS[soc_name()]
    return eves if device_type is DeviceType.EVE else dsps
