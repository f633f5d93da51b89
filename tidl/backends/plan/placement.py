"""Which backend took each layer, and what the user must hear about it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Set
from dataclasses import dataclass

from tidl.backends.settings import CPU_ACC, CPU_REF
from tidl.graph.errors import TidlError, TidlWarning
from tidl.graph.network import Layer, Network
from tidl.graph.ops import Movement
from tidl.graph.sizes.tape import at_first

# Estimates of NumPy's costs, to tell a decoding tail from a fallback that takes real time.
_SECONDS_PER_ELEMENT, _SECONDS_PER_MAC, _NATIVE_SPEEDUP = 5e-9, 1e-10, 30
_NOTICEABLE_SECONDS, _NOTICEABLE_SHARE = 1e-3, 0.5


@dataclass(frozen=True)
class Placement:
    """Where one layer runs. `Session.placement` and `Executor.placement` have one for each."""

    layer: str
    backend: str
    """"CpuAcc" or "CpuRef"."""
    kernel: str
    """The method, in words that may change."""
    reason: str = ""
    """Why each backend that was preferred declined it."""


def owner(name: str, layers: Set[str]) -> str:
    """The user's layer that a planned one works for. Rewrites only ever extend its name."""
    while name and name not in layers:
        name = name.rpartition("/")[0]
    return name


def as_the_user_sees(planned: Iterable[Placement], network: Network) -> tuple[Placement, ...]:
    """One for each of the user's layers. Those that a rewrite took away cost nothing."""
    found = {place.layer: place for place in planned}
    return tuple(
        found.get(layer.name)
        or Placement(layer.name, CPU_ACC, "view" if isinstance(layer.op, Movement) else "fused")
        for layer in network.layers
    )


def refuse_unplaced(placement: tuple[Placement, ...], backends: tuple[str, ...]) -> None:
    refused = [f"\n  {place.layer!r} ({place.reason})" for place in placement if not place.backend]
    if refused:
        raise TidlError(
            f"none of the backends {', '.join(backends)} runs these layers; "
            f"add {CPU_REF} to backends=:{''.join(refused)}"
        )


def warn_of_slow_fallbacks(network: Network, placement: tuple[Placement, ...]) -> None:
    if not (fallen := [place for place in placement if place.reason]):
        return
    pairs = zip(placement, network.layers, strict=True)
    seconds = {place: _numpy_seconds(network, layer) for place, layer in pairs}
    lost = sum(seconds[place] for place in fallen)
    native = (sum(seconds.values()) - lost) / _NATIVE_SPEEDUP
    if lost < max(_NOTICEABLE_SECONDS, _NOTICEABLE_SHARE * native):
        return
    worst = max(fallen, key=lambda place: seconds[place])
    message = (
        f"{len(fallen)} of {len(placement)} layers fall back to {CPU_REF}, which is far "
        f"slower. The costliest is {worst.layer!r} ({worst.reason})"
    )
    warnings.warn(message, TidlWarning, stacklevel=2)


def _numpy_seconds(network: Network, layer: Layer) -> float:
    op, inputs, outputs = at_first((layer.op, network.inputs_of(layer), network.outputs_of(layer)))
    elements = max(tensor.size for tensor in (*inputs, *outputs))
    return elements * _SECONDS_PER_ELEMENT + op.macs(inputs, outputs) * _SECONDS_PER_MAC
