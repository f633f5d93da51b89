"""Operators that take indices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tidl.formats.onnx.operators.shaping import concatenate
from tidl.formats.onnx.registry import operator
from tidl.formats.onnx.site import Site
from tidl.graph.errors import require
from tidl.graph.ops import Broadcast, Gather, GatherND, Slice
from tidl.graph.ops.movement import require_index_type, require_indices
from tidl.graph.shapes import axis_of, with_side
from tidl.graph.tensor import Array, Tensor


@operator("Gather", inputs=2)
def _gather(site: Site, *, axis: int = 0) -> Tensor:
    source = site.stored(0)
    axis = axis_of(axis, len(source.shape))
    indices = _indices(site)
    if not site.is_constant(1) or not site.constant(1).size:
        return site.emit(Gather(axis), [source, indices])
    positions = site.constant(1).ravel().astype(np.int64)
    require_indices(positions, source.shape[axis])
    start, last = int(positions[0]), int(positions[-1])
    if np.any(np.diff(positions) != 1) or start < 0 <= last:
        return site.emit(Gather(axis), [source, indices])
    cuts = (*[(None, None, 1)] * axis, (start, last + 1 or None, 1))
    run = site.emit(Slice(cuts), [source])
    return site.reshape(run, with_side(source.shape, axis, *indices.shape))


@operator("GatherND", inputs=2)
def _gather_nd(site: Site, *, batch_dims: int = 0) -> Tensor:
    source, indices = site.stored(0), _indices(site)
    require(
        0 <= batch_dims < len(indices.shape)
        and source.shape[:batch_dims] == indices.shape[:batch_dims],
        f"{batch_dims} batch axes do not fit {source.shape} and {indices.shape}",
    )
    grid = indices.shape[:-1]
    batches = [_coordinates(site, grid, axis, indices) for axis in range(batch_dims)]
    return site.emit(GatherND(), [source, concatenate(site, [*batches, indices], -1)])


@operator("GatherElements", inputs=2)
def _gather_elements(site: Site, *, axis: int = 0) -> Tensor:
    source, indices = site.stored(0), _indices(site)
    rank, grid = len(source.shape), indices.shape
    require(len(grid) == rank, f"indices of shape {grid} do not fit {source.shape}")
    columns = [
        site.reshape(indices, (*grid, 1))
        if along == axis_of(axis, rank)
        else _coordinates(site, grid, along, indices)
        for along in range(rank)
    ]
    return site.emit(GatherND(), [source, concatenate(site, columns, -1)])


@operator("ScatterND", inputs=3)
def _scatter_nd(site: Site, *, reduction: Literal["none"] = "none") -> Tensor:
    """Exporters write assignment to a slice this way."""
    source, updates, indices = site.tensor(0), site.tensor(2), site.constant(1)
    depth = indices.shape[-1]
    require(
        indices.dtype.kind == "i" and updates.shape == (*indices.shape[:-1], *source.shape[depth:]),
        f"updates {updates.shape} do not fit {source.shape} and indices {indices.shape}",
    )
    return _scattered(site, source, list(indices.reshape(-1, depth).T), updates)


@operator("ScatterElements", inputs=3)
def _scatter_elements(site: Site, *, axis: int = 0, reduction: Literal["none"] = "none") -> Tensor:
    source, updates, indices = site.tensor(0), site.tensor(2), site.constant(1)
    require(
        indices.dtype.kind == "i"
        and updates.shape == indices.shape
        and indices.ndim == len(source.shape),
        f"updates {updates.shape} do not fit {source.shape} and indices {indices.shape}",
    )
    site.builder.reserve(8 * indices.size * indices.ndim)
    positions = np.indices(indices.shape).reshape(indices.ndim, -1)
    positions[axis_of(axis, indices.ndim)] = indices.ravel()
    return _scattered(site, source, list(positions), updates)


def _scattered(site: Site, source: Tensor, positions: list[Array], updates: Tensor) -> Tensor:
    """Gathers from the old values and the new, which go to `positions` along the leading axes."""
    if not positions[0].size:
        return source
    for along, side in zip(positions, source.shape, strict=False):
        require_indices(along, side)
    depth = len(positions)
    count, length = math.prod(source.shape[:depth]), math.prod(source.shape[depth:])
    site.builder.reserve(4 * count)
    rows = np.arange(count, dtype=np.int32).reshape(source.shape[:depth])
    rows[tuple(positions)] = count + np.arange(updates.size // length)
    pieces = [site.reshape(piece, (piece.size // length, length)) for piece in (source, updates)]
    inputs = [concatenate(site, pieces, 0), site.literal(rows.ravel())]
    return site.reshape(site.emit(Gather(0), inputs), source.shape)


def _indices(site: Site) -> Tensor:
    indices = site.tensor(1)
    require_index_type(indices)
    return indices


def _coordinates(site: Site, grid: tuple[int, ...], axis: int, like: Tensor) -> Tensor:
    shape = (*grid, 1)
    return site.emit(Broadcast(shape), [positions_along(site, shape, axis, like.dtype)])


def positions_along(site: Site, grid: Sequence[int], axis: int, dtype: np.dtype[Any]) -> Tensor:
    """0, 1, 2 and so on, shaped to broadcast. They follow the size, where that is open."""
    builder, name = site.builder, f"{site.name}/coordinates"
    bounds = [
        builder.define_sides(Tensor(builder.fresh_name(name), (), dtype), [bound])
        for bound in (0, grid[axis], 1)
    ]
    along = builder.define_range(builder.fresh_name(name), bounds)
    return site.reshape(along, with_side((1,) * len(grid), axis, grid[axis]))
