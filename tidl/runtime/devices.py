"""Owns device threads and their workspaces, and ends them in the right order."""

from __future__ import annotations

import atexit
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack

from tidl._core.exec.device import Devices, on_device_thread
from tidl._core.exec.device_job import release_finished_jobs
from tidl.backends.udl.binding import BoundWorkspace
from tidl.graph.errors import TidlError, allocating


def refusal(problem: str) -> BaseException:
    """Exit closes sessions under the daemon threads that use them. Those end without a word."""
    is_doomed = threading.current_thread().daemon and not threading.main_thread().is_alive()
    return SystemExit() if is_doomed else TidlError(problem)


class DevicePool:
    """`count` threads on one queue. They end on `close`, when this is dropped, or at exit."""

    def __init__(
        self, bind: Callable[[], BoundWorkspace], count: int, contexts: int, name: str
    ) -> None:
        with ExitStack() as layers, allocating(name):
            self.workspaces = []
            for _ in range(count):
                bound = bind()
                layers.callback(bound.close)
                self.workspaces.append(bound.workspace)
            self.devices = Devices(self.workspaces, contexts, name, refusal)
            self._finalizer = weakref.finalize(self, _shut_down, self.devices, layers.pop_all())

    def close(self) -> None:
        self._finalizer()
        self.workspaces.clear()


def _shut_down(devices: Devices, layers: ExitStack) -> None:
    if on_device_thread():
        # A Python layer, or the collector running inside one, let go. No thread can join itself.
        threading.Thread(target=_shut_down, args=(devices, layers), daemon=False).start()
        return
    try:
        devices.close()
    except BaseException:
        # Ctrl-C, with a frame still running: the layers must outlive it.
        atexit.register(_shut_down, devices, layers)
        raise
    release_finished_jobs()
    layers.close()
