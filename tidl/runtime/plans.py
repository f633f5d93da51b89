"""A session's plans: one for the network's first size, and a few for other sizes of late."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from tidl._core.exec.device_arrays import Ports, Runner
from tidl.backends.plan.program import Program
from tidl.backends.plan.sizes import Programs
from tidl.backends.settings import Settings
from tidl.backends.udl.binding import BoundWorkspace
from tidl.backends.udl.interface import UDLBundle
from tidl.graph.errors import allocating
from tidl.graph.network import Network
from tidl.graph.tensor import Array, Shape, Tensor
from tidl.runtime.devices import DevicePool, refusal
from tidl.runtime.frames import contiguous_inputs, fillable_outputs, open_inputs
from tidl.runtime.outputs import outputs_named

MOST_PLANS = 16
"""Beside the first."""
MOST_ARENA_BYTES = 1 << 29
"""One arena of each of those plans. The latest plan stays, however large."""
# Each stream bounds its own frames, so the queue need not.
_UNLIMITED_CONTEXTS = 1 << 30


class OtherSize(Exception):
    """A frame is in order, but for another plan."""

    def __init__(self, arrays: tuple[Array, ...]) -> None:
        self.arrays = arrays


class Plan:
    """A network compiled at one size. It is closed once nothing holds it, so never in use."""

    def __init__(self, program: Program, udl: UDLBundle | None, device_threads: int) -> None:
        self.program, network, schedule = program, program.network, program.schedule
        self.mend_inputs = (
            partial(_inputs_of_its_size, network.inputs, schedule.inputs)
            if network.open_axes
            else partial(contiguous_inputs, network.inputs)
        )
        self.ports = Ports(
            schedule.inputs,
            schedule.outputs,
            self.mend_inputs,
            partial(fillable_outputs, schedule.outputs),
            outputs_named(network.output_names),
        )
        self._bind = partial(_bind_beside_others, program, udl, device_threads)
        self._pools: list[DevicePool] = []
        self.runner = Runner(self.ports, BoundWorkspace(program, udl), self._bind, refusal)
        self._finalizer = weakref.finalize(self, self.runner.close)

    def pool(self, devices: int) -> DevicePool:
        if not self._pools:
            pool = DevicePool(self._bind, devices, _UNLIMITED_CONTEXTS, "the session")
            self._pools.append(pool)
            # Another thread may have started devices too, or closed the session, meanwhile.
            if self._pools[0] is not pool or self.runner.closed:
                pool.close()
        return self._pools[0]

    def close(self) -> None:
        self._finalizer()
        for pool in self._pools:
            pool.close()


class Plans:
    """It takes no lock, so that no frame waits for another's planning, and a fork is harmless.

    Two threads that meet a new size together may both plan it.
    """

    def __init__(
        self, network: Network, settings: Settings, udl: UDLBundle | None, device_threads: int
    ) -> None:
        self._udl, self._device_threads = udl, device_threads
        with allocating("this network"):
            self._programs = Programs(network, settings) if network.open_axes else None
            first = self._programs.first if self._programs else Program(network, settings)
            self.first = Plan(first, udl, device_threads)
        self._first_shapes = tuple(tensor.shape for tensor in network.inputs)
        self._recent: OrderedDict[tuple[Shape, ...], Plan] = OrderedDict()
        # Also those that were dropped, but that a frame or a stream still holds.
        self._living: list[weakref.ref[Plan]] = []

    def fitting(self, arrays: Sequence[Array]) -> Plan:
        require_open(self.first)
        shapes = tuple([array.shape for array in arrays])
        if shapes == self._first_shapes:
            return self.first
        plan = self._recent.get(shapes) or self._add(shapes)
        with suppress(KeyError):
            self._recent.move_to_end(shapes)
        return plan

    def close(self) -> None:
        self.first.close()
        for reference in list(self._living):
            if plan := reference():
                plan.close()
        self._recent.clear()

    def _add(self, shapes: tuple[Shape, ...]) -> Plan:
        assert self._programs
        with allocating("this network"):
            plan = Plan(self._programs.at(shapes), self._udl, self._device_threads)
        self._living.append(weakref.ref(plan, self._living.remove))
        if self.first.runner.closed:
            plan.close()
        self._recent[shapes] = plan
        kept = self._recent.copy()
        size = sum(each.program.arena_bytes for each in kept.values())
        while len(kept) > MOST_PLANS or (len(kept) > 1 and size > MOST_ARENA_BYTES):
            old_shapes, old = kept.popitem(last=False)
            size -= old.program.arena_bytes
            self._recent.pop(old_shapes, None)
        return plan


def require_open(plan: Plan) -> None:
    if plan.runner.closed:
        raise refusal("the session is closed, and takes no more frames")


def _inputs_of_its_size(
    declared: Sequence[Tensor], tensors: Sequence[Tensor], frame: object
) -> tuple[Array, ...]:
    arrays = open_inputs(declared, frame)
    if any(array.shape != tensor.shape for array, tensor in zip(arrays, tensors, strict=True)):
        raise OtherSize(arrays)
    return arrays


def _bind_beside_others(program: Program, udl: UDLBundle | None, threads: int) -> BoundWorkspace:
    with allocating("another frame of this network"):
        bound = BoundWorkspace(program, udl)
    if threads == 1:
        # The program may be planned for more, for `run`. Without helpers it runs all the same.
        bound.workspace.close()
    return bound
