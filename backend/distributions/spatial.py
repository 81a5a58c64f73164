"""Proper spatial priors: the proper CAR, and normals whose correlation falls with distance."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dsl.backend.distributions.adjacency import Map, map_fault
from dsl.backend.distributions.base import Condition, Distribution
from dsl.backend.distributions.family import PRECISION, REAL, VECTOR, Domain, family, positive
from dsl.backend.distributions.gaussian import covariance_density, covariance_draw
from dsl.backend.distributions.matrices import eigenvalues, mirrored
from dsl.backend.distributions.shapes import same_length
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.namespace import NUMPY
from dsl.backend.graph.store import Op, Shape
from dsl.backend.graph.symbolic import log, log1m, sqrt, square
from dsl.backend.numerics import linalg
from dsl.backend.numerics.elementary import LOG_SQRT_2PI


def describes_map(adj: Any, num: Any) -> bool:
    """Whether these values could be `adj` and `num`, which tells the two orders of arguments apart."""
    try:
        Map.read(_first_row(adj), _first_row(num))
    except ValueError:
        return False
    return True


def _first_row(values: Any) -> Any:
    return np.reshape(values, (-1, values.shape[-1]))[0]


def _in_order(first: Any, second: Any, third: Any, fourth: Any) -> tuple[Any, Any, Any, Any]:
    """mu, C, adj and num, as WinBUGS has them. MultiBUGS has adj, C, num and mu."""
    values = [each.value if isinstance(each, Cells) else each for each in (first, third, fourth)]
    if first.shape[-1] == second.shape[-1] and (
        third.shape[-1] != second.shape[-1] or (describes_map(*values[:2]) and not describes_map(*values[1:]))
    ):
        return fourth, second, first, third
    return first, second, third, fourth


def _event(first: Shape, c: Shape, third: Shape, fourth: Shape, m: Shape, *scalars: Shape) -> Shape:
    mu, adj, num = (fourth, first, third) if first == c != third else (first, third, fourth)
    same_length(C=c, adj=adj)
    return same_length(mu=mu, num=num, M=m)


def spectrum(c: Cells, adj: Cells, num: Cells, m: Cells) -> Cells:
    """The ascending eigenvalues of M^(-1/2) C M^(1/2)."""
    pairs = Map.of(adj, num)
    scaled = c * sqrt(m[:, pairs.neighbour] / m[:, pairs.area])
    values = eigenvalues(Cells(c.graph, pairs.dense(scaled.ids, c.lift(0).ids)))
    if (np.isnan(values.value) & values.known).any():
        raise ValueError("M must be positive, and C[i, j] M[j] must equal C[j, i] M[i] for all neighbours")
    return values


def _car_density(x: Cells, *parameters: Cells) -> Cells:
    (mu, c, adj, num), (m, tau, gamma) = _in_order(*parameters[:4]), parameters[4:]
    pairs, gap = Map.of(adj, num), x - mu
    shared = (c / m[:, pairs.area] * (gap[:, pairs.area] * gap[:, pairs.neighbour])).sum()
    logdet = log1m(gamma[:, None] * spectrum(c, adj, num, m)).sum() - log(m).sum()
    constant = pairs.size * (0.5 * log(tau) - LOG_SQRT_2PI) + 0.5 * logdet
    return -0.5 * (tau * ((square(gap) / m).sum() - gamma * shared)) + constant


def _car_conditions(x: Cells, *parameters: Cells) -> list[Condition]:
    try:
        values, gamma = spectrum(*_in_order(*parameters[:4])[1:], parameters[4]), parameters[6]
    except ValueError as fault:
        return map_fault(fault)
    text = "gamma between min.bound and max.bound"
    return [Condition(1 / values[:, 0], gamma, text), Condition(gamma, 1 / values[:, -1], text)]


def _car_draw(rng: Any, shape: Any, *arrays: Any) -> Any:
    (mu, c, adj, num), (m, tau, gamma) = _in_order(*arrays[:4]), arrays[4:]
    pairs = Map.read(_first_row(adj), _first_row(num))
    values, vectors = linalg.eigen(
        NUMPY, pairs.dense(c * np.sqrt(m[..., pairs.neighbour] / m[..., pairs.area]))
    )
    modes = rng.standard_normal(shape) / np.sqrt(tau[..., None] * (1 - gamma[..., None] * values))
    return mu + np.sqrt(m) * linalg.matvec(NUMPY, vectors, modes)


PROPER_CAR = family(
    "car.proper",
    {"mu": VECTOR, "C": VECTOR, "adj": VECTOR, "num": VECTOR}
    | {"M": positive("conditional variances", rank=1), "tau": PRECISION, "gamma": REAL},
    _car_density,
    _car_draw,
    conditions=_car_conditions,
    event=_event,
    event_rank=1,
    standard=lambda *given: (_in_order(*given[:4])[0], given[5][:, None] / given[4]),
)


def _kriging(name: str, parameters: dict[str, Domain], correlation: Callable[..., Any]) -> Distribution:
    def covariance(xp: Any, x: Any, y: Any, *scalars: Any) -> Any:
        tau, *others = (each[..., None, None] for each in scalars)
        squared = (x[..., :, None] - x[..., None, :]) ** 2 + (y[..., :, None] - y[..., None, :]) ** 2
        distance = xp.sqrt(xp.where(squared == 0, 1.0, squared))
        return xp.where(squared == 0, 1.0, correlation(xp, distance, *others)) / tau

    op = Op(name, covariance, (1, 1, 0, *(0,) * len(parameters)), lambda x, *others: x * 2)

    def conditions(value: Cells, mu: Cells, x: Cells, y: Cells, *scalars: Cells) -> list[Condition]:
        places = np.sort(x.value + 1j * y.value, axis=-1)
        repeats = (places[:, 1:] == places[:, :-1]).sum(axis=-1)
        return [Condition(x.lift(repeats), 0, "locations that are all different")]

    return family(
        name,
        {"mu": VECTOR, "x": VECTOR, "y": VECTOR, "tau": PRECISION} | parameters,
        lambda value, mu, *others: covariance_density(value, mu, mirrored(apply(op, *others))),
        lambda rng, shape, mu, *others: covariance_draw(rng, shape, mu, covariance(NUMPY, *others)),
        conditions=conditions,
        event=lambda mu, x, y, *scalars: same_length(mu=mu, x=x, y=y),
        event_rank=1,
        standard=lambda mu, x, y, tau, *others: (mu, tau[:, None]),
    )


def _disc(xp: Any, distance: Any, radius: Any) -> Any:
    u = xp.where(distance < radius, distance / radius, 0.0)
    return xp.where(distance < radius, 2 / math.pi * (xp.arccos(u) - u * xp.sqrt(1 - u * u)), 0.0)


EXPONENTIAL = _kriging(
    "spatial.exp",
    {"phi": positive("rate of decay"), "kappa": Domain("a power above 0 and at most 2", 0, 2, strict=True)},
    lambda xp, distance, phi, kappa: xp.exp(-xp.exp(kappa * (xp.log(phi) + xp.log(distance)))),
)
DISC = _kriging("spatial.disc", {"a": positive("radius")}, _disc)

TABLE = [PROPER_CAR, EXPONENTIAL, DISC]
