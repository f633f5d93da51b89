"""Checks that a TI network's layer group could fit a board's heaps.

Both counts are the least that any board needs, so nothing that runs on one is refused.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from tidl.graph.errors import TidlError, require
from tidl.graph.network import Network
from tidl.ti.configuration import Configuration
from tidl.ti.groups import board_tensors
from tidl.ti.soc import DeviceType


def check_heaps(
    group: Network, configuration: Configuration, device_type: DeviceType, ids: Sequence[int]
) -> None:
    if group.board is None:
        return
    records = {layer.index for layer in group.layers if layer.index is not None}
    parameters = sum(group.board.layers[index].parameter_bytes for index in records)
    activations = _activation_bytes(group, reuses=not configuration.enable_layer_dump)
    heaps = [("PARAM", ids[0], configuration.param_heap_size, parameters)]
    heaps += [("NETWORK", id, configuration.network_heap_size, activations) for id in ids]
    for heap, id, configured, needed in heaps:
        variable = f"TIDL_{heap}_HEAP_SIZE_{device_type.name}"
        text = os.environ.get(variable, "").strip()
        require(
            not text or (text.isdecimal() and len(text) < 20),
            f"{variable} is {text!r}, but must be a number of bytes, such as 9437184",
        )
        size = int(text) if text else configured
        if configuration.show_heap_stats or size < needed:
            print(
                f"[{device_type.name.lower()} {id}]         TIDL Device Trace: {heap} heap: "
                f"Size {size}, Free {max(0, size - needed)}, Total requested {needed}"
            )
        if size < needed:
            setting = variable if text else f"{heap.lower()}_heap_size"
            raise TidlError(
                f"Memory allocation failed on device {device_type.name}{id}: the {heap} heap "
                f"has {size} bytes; set {setting} to {needed} or more"
            )


def _activation_bytes(group: Network, reuses: bool) -> int:
    """The most that is alive at once, of the tensors that a board would store."""
    stored = board_tensors(group)
    sizes = {name: tensor.nbytes if name in stored else 0 for name, tensor in group.tensors.items()}
    if not reuses:
        return sum(sizes.values())
    alive = peak = sum(sizes[name] for name in group.input_names)
    for layer in group.layers:
        alive += sum(sizes[name] for name in layer.outputs)
        peak = max(peak, alive)
        for name in set(layer.inputs).difference(group.output_names):
            if group.consumers[name][-1] is layer:
                alive -= sizes[name]
    return peak
