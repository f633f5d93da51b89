"""Runs the part of a YOLO's head that gives boxes only around the anchors whose scores pass.

That part takes a seventh of YOLOv8n's time. A small window of a grid's features gives the same
columns as the whole grid, but for those that the window's edges reach.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tidl.graph.errors import require
from tidl.graph.network import Network
from tidl.graph.tensor import FLOAT32, Array, Shape
from tidl.runtime.outputs import Outputs, outputs_named
from tidl.runtime.session import Session
from tidl.vision.branches import Branch, cut_at_branches

Planner = Callable[[Network], Session]

# Below this, so many anchors pass that whole grids would run, and on one thread.
_LOWEST_THRESHOLD = 0.05
# The side of what a window is sure to give: one of Winograd's tiles.
_CORE = 4
# An estimate of a window's time, over that of as many anchors of the whole grid.
_WINDOW_COST = 2


class SparseHead:
    """Raises TidlError if the network cannot be cut so, or if that would save nothing."""

    def __init__(self, network: Network, table: str, classes: int, threshold: float) -> None:
        require(threshold >= _LOWEST_THRESHOLD, "too many anchors would pass")
        self._table, self._names = table, network.output_names
        self._others = [name for name in network.output_names if name != table]
        cut = cut_at_branches(network, table, classes)
        self._handed, self._constants = cut.handed, cut.constants
        self._grids = list(map(_Grid, cut.branches))
        # A little lower, since a sigmoid may round upward. The decoder applies the true one.
        lower = min(threshold, 1) * (1 - 1e-4)
        self._threshold = math.log(lower / (1 - lower)) if cut.are_logits else threshold
        self.trunk = cut.trunk
        """What runs on every frame. The methods take its outputs, and give the network's."""

    def passing(self, outputs: Outputs, plan: Planner) -> Outputs:
        """The table keeps only the anchors that pass and their neighbours, in order."""
        scores, values = outputs[len(self._others)], self._values(outputs)
        anchors = np.flatnonzero(scores >= self._threshold) // scores.shape[-1]
        return self._named(outputs, [x.around(values, anchors, plan) for x in self._grids])

    def whole(self, outputs: Outputs, plan: Planner) -> Outputs:
        values = self._values(outputs)
        return self._named(outputs, [x.whole(values, plan) for x in self._grids])

    def _values(self, outputs: Outputs) -> dict[str, Array]:
        handed = (np.moveaxis(x, -1, 1) for x in outputs[len(self._others) :])
        return {**self._constants, **dict(zip(self._handed, handed, strict=True))}

    def _named(self, outputs: Outputs, pieces: list[Array]) -> Outputs:
        values = dict(zip(self._others, outputs, strict=False))
        values[self._table] = np.concatenate(pieces, -1)
        return outputs_named(self._names)(map(values.__getitem__, self._names))


class _Grid:
    """Runs a branch, in windows or whole."""

    def __init__(self, branch: Branch) -> None:
        self._branch = branch
        self._anchors, self._size, self._reach = branch.anchors, branch.size, branch.reach
        self._window = tuple(min(side, _CORE + 2 * self._reach) for side in self._size)
        # Built now, since a constant that fits only the whole grid is refused here.
        self._networks = {size: branch.at_size(size) for size in (self._window, self._size)}
        self._sessions: dict[Shape, Session] = {}

    def around(self, values: Mapping[str, Array], anchors: Array, plan: Planner) -> Array:
        anchors = anchors[(self._anchors.start <= anchors) & (anchors < self._anchors.stop)]
        if not len(anchors):
            return np.zeros((*self._branch.table.shape[:-1], 0), FLOAT32)
        wanted = np.zeros(self._size, bool)
        wanted.flat[anchors - self._anchors.start] = True
        places, pieces, windows = [], [], list(self._windows(wanted))
        if len(windows) * self._window[0] * self._window[1] * _WINDOW_COST > wanted.size:
            return self.whole(values, plan)
        for corner, is_right in windows:
            own, columns = self._run(values, corner, self._window, plan)
            places.append(own[is_right])
            pieces.append(columns[..., is_right])
        firsts = np.unique(np.concatenate(places), return_index=True)[1]
        return np.concatenate(pieces, -1)[..., firsts]

    def whole(self, values: Mapping[str, Array], plan: Planner) -> Array:
        return self._run(values, (0, 0), self._size, plan)[1]

    def _windows(self, wanted: Array) -> Iterator[tuple[Sequence[int], Array]]:
        """Covers `wanted`. Gives each window's corner, and which of its anchors come out right."""
        while wanted.any():
            y, x = divmod(int(wanted.argmax()), wanted.shape[1])
            left = max(x + 1 - _CORE, 0)
            left += int(wanted[y : y + _CORE, left : x + 1].any(0).argmax())
            (top, rows), (left, columns) = self._placed(0, y), self._placed(1, left)
            is_right = np.outer(rows, columns)
            wanted[top : top + len(rows), left : left + len(columns)] &= ~is_right
            yield (top, left), is_right.ravel()

    def _placed(self, axis: int, first: int) -> tuple[int, Array]:
        """Where a window's edge is the grid's, its padding is the true one."""
        side, last_start = self._window[axis], self._size[axis] - self._window[axis]
        start = min(max(first - self._reach, 0), last_start)
        is_right = np.zeros(side, bool)
        is_right[self._reach * (start > 0) : side - self._reach * (start < last_start)] = True
        return start, is_right

    def _run(
        self, values: Mapping[str, Array], corner: Sequence[int], size: Shape, plan: Planner
    ) -> tuple[Array, Array]:
        """A window's anchors, and their columns."""
        rows, columns = (slice(at, at + side) for at, side in zip(corner, size, strict=True))
        starts = np.array(self._anchors[:: self._size[1]][rows]) + corner[1]
        anchors = (starts[:, None] + np.arange(size[1])).ravel()
        features, *others = (values[name] for name in self._branch.inputs)
        frame = features[..., rows, columns], *(x[..., anchors] for x in others)
        if size not in self._sessions:
            self._sessions[size] = plan(self._networks[size])
        return anchors, self._sessions[size].run(tuple(map(np.ascontiguousarray, frame)))[0]
