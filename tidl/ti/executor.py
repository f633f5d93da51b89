"""TI's `Executor`."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Self

from tidl.backends.options import BACKENDS, Backends, Options, resolve_settings
from tidl.backends.plan.placement import Placement
from tidl.backends.plan.program import Program
from tidl.backends.udl.interface import UDLBundle
from tidl.backends.udl.tables import tabulate_layers
from tidl.graph.errors import allocating, require
from tidl.ti import tracing
from tidl.ti.configuration import Configuration, configured_network
from tidl.ti.execution_object import ExecutionObject
from tidl.ti.groups import group_network, layer_groups
from tidl.ti.heaps import check_heaps
from tidl.ti.indexing import checked_index
from tidl.ti.layer_output import LayerDumps
from tidl.ti.soc import DeviceId, DeviceType, device_count, soc_name
from tidl.ti.stage import Stage

_API_VERSION = "01.05.01.00"


class Executor:
    """Compiles one layer group, and makes an ExecutionObject for each device id, ascending."""

    def __init__(
        self,
        device_type: DeviceType,
        ids: Iterable[DeviceId],
        configuration: Configuration,
        layers_group_id: int = 1,
        *,
        options: Options = (),
        backends: Backends = BACKENDS,
        udl: UDLBundle | None = None,
    ) -> None:
        if not isinstance(configuration, Configuration):
            raise TypeError(f"an Executor takes a Configuration, not {configuration!r}")
        indices = _device_indices(device_type, ids)
        group = operator.index(layers_group_id)
        has_dumps = configuration.enable_layer_dump
        settings = resolve_settings(
            options, backends, device_type=device_type.name, keep_tensors=has_dumps
        )
        tracing.enabled = configuration.enable_api_trace
        with tracing.traced("Executor::Executor()"), ExitStack() as cleanup:
            whole = configured_network(configuration)
            if configuration.run_full_net:
                groups = {layer.name: group for layer in whole.layers}
            else:
                groups = layer_groups(whole, configuration.layer_index_to_layer_group_id)
            part = group_network(whole, group, groups)
            check_heaps(part, configuration, device_type, indices)
            with allocating("this network"):
                program = Program(tabulate_layers(part, udl), settings)
            dumps = LayerDumps(whole, program.network) if has_dumps else None
            self._placement = program.placement
            self._eos: list[ExecutionObject] = []
            for index in indices:
                stage = Stage(program, udl, dumps, group, (device_type, index))
                cleanup.callback(stage.pool.close)
                self._eos.append(ExecutionObject(stage))
                tracing.trace(f"\tgroup {group}, {len(part.layers)} layers, is on {stage.name}")
            cleanup.pop_all()

    @staticmethod
    def get_num_devices(device_type: DeviceType) -> int:
        """On the emulated chip: an AM5729, unless TIDL_SOC names another."""
        return device_count(device_type)

    @staticmethod
    def get_api_version() -> str:
        return _API_VERSION

    @property
    def placement(self) -> tuple[Placement, ...]:
        """Each of the group's layers' backend and kernel, with the reason for any fallback."""
        return self._placement

    def at(self, index: int) -> ExecutionObject:
        return self._eos[checked_index(index, len(self._eos), "ExecutionObject")]

    __getitem__ = at

    def get_num_execution_objects(self) -> int:
        return len(self._eos)

    def get_execution_objects(self) -> list[ExecutionObject]:
        return list(self._eos)

    def close(self) -> None:
        """Finish the queued frames, join the threads and close the user-defined layers."""
        with tracing.traced("Executor::~Executor()"):
            for eo in self._eos:
                eo._stage.pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _device_indices(device_type: DeviceType, ids: Iterable[DeviceId]) -> list[int]:
    count = device_count(device_type)
    chosen = set(ids) if isinstance(ids, Iterable) else None
    if chosen is None or not all(isinstance(id, DeviceId) for id in chosen):
        raise TypeError(f"ids is a set of DeviceId, such as {{DeviceId.ID0}}, not {ids!r}")
    require(bool(chosen), "ids is empty; name at least one device, such as DeviceId.ID0")
    indices = sorted(map(int, chosen))
    require(
        indices[-1] < count,
        f"there is no {device_type.name}{indices[-1]}: the emulated {soc_name()} has {count} "
        f"{device_type.name} devices; ask Executor.get_num_devices, or set TIDL_SOC",
    )
    return indices
