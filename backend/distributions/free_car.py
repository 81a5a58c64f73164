"""NIMBLE's intrinsic CAR prior. Unlike `car.normal`, it sums to zero only if asked, and fixes no area."""

import math

import numpy as np

from dsl.backend.distributions import intrinsic
from dsl.backend.distributions.adjacency import Map
from dsl.backend.distributions.base import Condition, Embedding, Fresh
from dsl.backend.distributions.family import PRECISION, REAL, family
from dsl.backend.graph.cells import Cells, concatenate
from dsl.backend.graph.store import Ids
from dsl.backend.graph.symbolic import log, square


class _WholeMap(Map):
    """A map on which an area with no neighbour has a coordinate too."""

    @property
    def linked(self) -> Ids:
        return np.arange(self.size)


def _with_level(basis: intrinsic.Basis, size: int) -> intrinsic.Basis:
    """One more coordinate, with a flat prior, which moves all areas together."""
    precisions, forward, back = basis

    def to_coordinates(x: Cells) -> Cells:
        level = (x.sum() / math.sqrt(size))[..., None]
        return concatenate([back(x - level / math.sqrt(size)), level])

    return (
        np.append(precisions, 0),
        lambda z: forward(z[..., :-1]) + z[..., -1:] / math.sqrt(size),
        to_coordinates,
    )


def _embed(fresh: Fresh, rows: int, adj: Cells, w: Cells, num: Cells, *rest: Cells) -> Embedding:
    tau, _, zero_mean = rest
    pairs, weights = intrinsic.weighted_map(adj, w, num)
    pairs = _WholeMap(pairs.size, pairs.area, pairs.neighbour)
    basis = intrinsic.centred_basis(pairs, weights)
    basis = basis if zero_mean.value.all() else _with_level(basis, pairs.size)
    return intrinsic.embed_by(basis, fresh, (rows,), pairs, tau)


def _density(x: Cells, adj: Cells, w: Cells, num: Cells, tau: Cells, c: Cells, zero_mean: Cells) -> Cells:
    gaps, weights, _ = intrinsic.differences(x, adj, w, num)
    return 0.5 * (x.shape[-1] - c) * (log(tau) - math.log(math.tau)) - 0.5 * (
        tau * (weights * square(gaps)).sum()
    )


def _conditions(x: Cells, *parameters: Cells) -> list[Condition]:
    zero_mean = parameters[-1].value
    if not (zero_mean == zero_mean[0]).all():
        return [Condition(1, 0, "one fixed value of zero_mean")]
    return intrinsic.map_conditions(x, *parameters)


TABLE = [
    family(
        "dcar_normal",
        intrinsic.MAP | {"tau": PRECISION, "c": REAL, "zero_mean": REAL},
        _density,
        conditions=_conditions,
        event=intrinsic.NORMAL.event,
        embed=_embed,
    )
]
