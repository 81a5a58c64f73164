"""The intrinsic CAR priors. They sum to zero over the map, and an area with no neighbour is fixed at zero."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dsl.backend.distributions.adjacency import Map, fixed, map_fault
from dsl.backend.distributions.base import Condition, Embedding, Fresh
from dsl.backend.distributions.family import MATRIX, PRECISION, RATE, VECTOR, family
from dsl.backend.distributions.matrices import diagonal, logdet, matvec, positive_definite, quadratic
from dsl.backend.distributions.shapes import same_length, square_side
from dsl.backend.graph.cells import Cells, concatenate
from dsl.backend.graph.store import Floats, Shape
from dsl.backend.graph.symbolic import absolute, log, square

DENSE_UP_TO = 1500  # areas; on larger maps a product with the eigenvectors would cost more than it saves

# The coordinates' prior precisions at tau = 1, the map from them to the areas, and the map back.
Basis = tuple[Floats, Callable[[Cells], Cells], Callable[[Cells], Cells]]


def weighted_map(adj: Cells, w: Cells, num: Cells) -> tuple[Map, Floats]:
    pairs, weights = Map.of(adj, num), fixed(w, "the weights")
    if (wrong := ~np.isclose(weights, weights[pairs.reverse], rtol=1e-4)).any():
        first, second = pairs.area[wrong][0] + 1, pairs.neighbour[wrong][0] + 1
        raise ValueError(f"the weight from area {first} to area {second} differs from the weight back")
    return pairs, weights


def map_conditions(x: Cells, adj: Cells, w: Cells, num: Cells, *others: Cells) -> list[Condition]:
    try:
        weighted_map(adj, w, num)
    except ValueError as fault:
        return map_fault(fault)
    return []


def differences(x: Cells, adj: Cells, w: Cells, num: Cells) -> tuple[Cells, Cells, int]:
    """The difference between each pair of neighbours, the pair's weight, and the prior's rank."""
    pairs, _ = weighted_map(adj, w, num)
    once = pairs.area < pairs.neighbour
    return x[..., pairs.area[once]] - x[..., pairs.neighbour[once]], w[:1, once], pairs.rank


def _eigenbasis(pairs: Map, weights: Floats) -> Basis:
    """The Laplacian's eigenvectors, in which a normal prior is independent."""
    compact = Map(len(pairs.linked), *np.searchsorted(pairs.linked, (pairs.area, pairs.neighbour)))
    links = compact.dense(weights)
    # Adding a constant moves the constant vector's eigenvalue above all the others.
    lift = 4 * np.abs(links).sum(axis=1).max() / compact.size
    values, vectors = np.linalg.eigh(np.diag(links.sum(axis=1)) - links + lift)
    basis = vectors[:, :-1]
    return values[:-1], lambda z: matvec(basis, z), lambda x: matvec(basis.T, x)


def _reflection(pairs: Map, weights: Floats) -> Basis:
    """The reflection that takes the last axis to the constant vector: one coordinate an area, less one."""
    root = math.sqrt(len(pairs.linked))

    def forward(z: Cells) -> Cells:
        last = (z.sum() / -root)[..., None]
        return concatenate([z + last / (root + 1), last])

    degrees = np.bincount(pairs.area, weights, pairs.size).astype(float)[pairs.linked]
    return degrees[:-1], forward, lambda x: x[..., :-1] - x[..., -1:] / (root + 1)


def centred_basis(pairs: Map, weights: Floats) -> Basis:
    """For values of the linked areas that sum to zero."""
    return (_eigenbasis if len(pairs.linked) <= DENSE_UP_TO else _reflection)(pairs, weights)


def _embed(fresh: Fresh, leading: Shape, adj: Cells, w: Cells, num: Cells, tau: Cells) -> Embedding:
    pairs, weights = weighted_map(adj, w, num)
    return embed_by(centred_basis(pairs, weights), fresh, leading, pairs, tau)


def embed_by(basis: Basis, fresh: Fresh, leading: Shape, pairs: Map, tau: Cells) -> Embedding:
    (values, forward, back), linked = basis, pairs.linked
    flat = values < 1e-10 * values.max()  # directions that the prior leaves free, whatever tau is
    precision = np.where(flat, tau.lift(1).ids, (tau[..., None] * values).ids)
    coordinates = fresh((*leading, len(values)), tau.lift(0), Cells(tau.graph, precision))
    ids = np.full((*leading, pairs.size), tau.lift(0).ids)
    ids[..., linked] = forward(coordinates).ids
    return Embedding(Cells(tau.graph, ids), tau.lift(0), lambda x: back(x[..., linked]))


def _event(adj: Shape, w: Shape, num: Shape, *others: Any) -> Shape:
    same_length(adj=adj, weights=w)
    return num


def _normal_density(x: Cells, adj: Cells, w: Cells, num: Cells, tau: Cells) -> Cells:
    gaps, weights, rank = differences(x, adj, w, num)
    return -0.5 * (tau * (weights * square(gaps)).sum()) + rank / 2 * log(tau)


def _laplace_density(x: Cells, adj: Cells, w: Cells, num: Cells, tau: Cells) -> Cells:
    gaps, weights, rank = differences(x, adj, w, num)
    return rank * log(tau) - tau * (weights * absolute(gaps)).sum()


def _multivariate_density(x: Cells, adj: Cells, w: Cells, num: Cells, omega: Cells) -> Cells:
    gaps, weights, rank = differences(x, adj, w, num)
    return -0.5 * (weights * quadratic(omega[:, None], gaps.swapaxes(1, 2))).sum() + rank / 2 * logdet(omega)


MAP = {"adj": VECTOR, "weights": VECTOR, "num": VECTOR}

NORMAL = family(
    "car.normal",
    MAP | {"tau": PRECISION},
    _normal_density,
    conditions=map_conditions,
    event=_event,
    embed=lambda fresh, rows, *parameters: _embed(fresh, (rows,), *parameters),
)

LAPLACE = family(
    "car.l1",
    MAP | {"tau": RATE},
    _laplace_density,
    conditions=map_conditions,
    event=_event,
    embed=lambda fresh, rows, adj, w, num, tau: _embed(fresh, (rows,), adj, w, num, square(tau)),
)

MULTIVARIATE = family(
    "mv.car",
    MAP | {"Omega": MATRIX},
    _multivariate_density,
    conditions=lambda *given: map_conditions(*given) + positive_definite(given[-1], "a precision matrix"),
    event=lambda adj, w, num, omega: (square_side(omega), *_event(adj, w, num)),
    embed=lambda fresh, rows, adj, w, num, omega: _embed(
        fresh, (rows, omega.shape[-1]), adj, w, num, diagonal(omega)
    ),
)

TABLE = [NORMAL, LAPLACE, MULTIVARIATE]
