"""Sorting, ranking and interpolation.

Short vectors are ordered by comparing all pairs: a sort would stop XLA from fusing the sampler.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsl.backend.functions.base import Function, as_scalar, as_vector
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import select

SHORT, FEW_TURNS = 16, 4


def _pairwise(xp: Any, v: Any) -> bool:
    return bool(xp.traced and v.shape[-1] <= SHORT)


def _places(xp: Any, v: Any) -> Any:
    """Where each element goes, from 0. Ties keep their order."""
    if not _pairwise(xp, v):
        return xp.argsort(xp.argsort(v, axis=-1, stable=True), axis=-1)
    # No element is compared with itself, as XLA may round two copies of one value differently.
    mine, other, earlier = v[..., :, None], v[..., None, :], np.tri(v.shape[-1], k=-1, dtype=bool)
    return ((earlier & (other <= mine)) | (earlier.T & (other < mine))).sum(axis=-1)


def _arranged(xp: Any, v: Any, values: Any) -> Any:
    """The values in the order that sorts v."""
    if not _pairwise(xp, v):
        return xp.take_along_axis(
            xp.broadcast_to(values, v.shape), xp.argsort(v, axis=-1, stable=True), axis=-1
        )
    goes_here = _places(xp, v)[..., None, :] == np.arange(v.shape[-1])[:, None]
    return xp.where(goes_here, values[..., None, :], 0.0).sum(axis=-1)


def _vector_op(name: str, function: Any, jumps: bool = False) -> Op:
    def checked(xp: Any, v: Any) -> Any:
        return xp.where(xp.isnan(v).any(axis=-1, keepdims=True), math.nan, function(xp, v))

    return Op(name, checked, ranks=(1,), event=lambda shape: shape, jumps=jumps)


def _top_rank(xp: Any, position: Any, v: Any) -> Any:
    value = ops.SELECT.apply(xp, position, v)
    count = ((v <= value[..., None]) | (position[..., None] == np.arange(v.shape[-1]))).sum(axis=-1)
    return xp.where(xp.isnan(value) | xp.isnan(v).any(axis=-1), math.nan, count)


SORT = _vector_op("sort", lambda xp, v: _arranged(xp, v, v))
RANK = _vector_op("rank", lambda xp, v: _places(xp, v) + 1.0, jumps=True)
ORDER = _vector_op("order", lambda xp, v: _arranged(xp, v, np.arange(1.0, v.shape[-1] + 1)), jumps=True)
TOP_RANK = Op("top_rank", _top_rank, ranks=(0, 1), jumps=True)


def _rank(v: Cells, position: Cells | None = None) -> Cells:
    v = as_vector(v)
    if position is None:
        return apply(RANK, v)
    return apply(TOP_RANK, as_scalar(position) - 1, v)


def _interpolate(xp: Any, x: Any, xs: Any, ys: Any, extend: bool) -> Any:
    shared = xs.size == xs.shape[-1] > SHORT
    passed = xp.searchsorted(xs.ravel(), x, side="right") if shared else (xs <= x[..., None]).sum(axis=-1)
    segment = xp.clip(passed - 1.0, 0, max(xs.shape[-1] - 2, 0))
    after = xp.minimum(segment + 1, xs.shape[-1] - 1)
    x0, x1, y0, y1 = (ops.SELECT.apply(xp, at, each) for each in (xs, ys) for at in (segment, after))
    share = xp.where(x >= x1, 1.0, (x - x0) / xp.where(x1 > x0, x1 - x0, math.inf))
    value = y0 + (share if extend else xp.where(x < x0, 0.0, share)) * (y1 - y0)
    return xp.where((xs[..., 1:] >= xs[..., :-1]).all(axis=-1), value, math.nan)


def _interpolation(name: str, extend: bool) -> Function:
    op = Op(name, partial(_interpolate, extend=extend), ranks=(0, 1, 1))
    rough = replace(op, name=f"rough_{name}", jumps=True, rough=True)  # a gradient leads to the next wiggle

    def build(x: Cells, xs: Cells, ys: Cells) -> Cells:
        xs, ys = as_vector(xs), as_vector(ys)
        if xs.shape[1] != ys.shape[1]:
            raise ValueError(f"the grid has {xs.shape[1]} points, but there are {ys.shape[1]} values")
        if (np.diff(xs.value) < 0).any():
            raise ValueError("the grid must be in ascending order")
        slopes = np.diff(ys.value)
        turns = (slopes[:, 1:] * slopes[:, :-1] < 0).sum(axis=1).max()
        return apply(rough if turns > FEW_TURNS else op, as_scalar(x), xs, ys)

    return Function(build, 3, 3)


# Below the grid, JAGS holds the first value and BUGS extends the first segment.
WINBUGS_INTERPOLATION = _interpolation("interpolate_and_extend", extend=True)

TABLE = {
    "sort": Function(lambda v: apply(SORT, as_vector(v))),
    "order": Function(lambda v: apply(ORDER, as_vector(v))),
    "rank": Function(_rank, 1, 2),
    "ranked": Function(lambda v, i: select(as_scalar(i) - 1, apply(SORT, as_vector(v))), 2, 2),
    "interp.lin": _interpolation("interpolate", extend=False),
}
