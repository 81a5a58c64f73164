"""The linear ballistic accumulator (Brown and Heathcote, 2008). x is positive if the first accumulator wins.

Each accumulator starts uniformly between 0 and A, and climbs to b at a normal rate, truncated to be positive
so that every trial has a response. To arrive at time t, its rate lies between (b - A) / t and b / t. The
usual formulas subtract nearly equal terms in both tails. Here they are written with that window's mass, which
is known accurately, and the mean rate within it:

    density  = mass * mean / A
    survival = P(rate below the window) + mass * (b - mean * t) / A
"""

import math
from functools import reduce
from typing import Any

import numpy as np

from dsl.backend.distributions.base import Condition
from dsl.backend.distributions.family import VECTOR, positive
from dsl.backend.distributions.signed_times import NON_DECISION_TIME, interval_op, signed_family
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.namespace import NUMPY
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import absolute
from dsl.backend.numerics import normal
from dsl.backend.numerics.elementary import TINY, log_sum
from dsl.backend.numerics.quadrature import gauss_legendre

RANKS = (0, 0, 0, 1, 1)
MASS_NODES = 128  # enough while no rate's mean is over about 20 times its standard deviation
VALUES_PER_RACE = 80  # of two accumulators, for the sampler's reckoning of its work
LEAST_RATE = 1e-12  # in standard deviations; at b = A, an empty window below would have no gradient


def _accumulators(xp: Any, t: Any, start_range: Any, b: Any, v: Any, s: Any) -> tuple[Any, Any]:
    """Each one's log density of arriving at t, and its log chance of arriving later."""
    slowest, fastest = xp.maximum((b - start_range) / t, LEAST_RATE * s), b / t
    zero, low, high = -v / s, (slowest - v) / s, (fastest - v) / s
    log_mass = normal.log_between(xp, low, high)
    edges = xp.exp(normal.log_density(low) - log_mass) - xp.exp(normal.log_density(high) - log_mass)
    mean = xp.clip(v + s * edges, slowest, fastest)
    log_positive = normal.log_phi(xp, -zero)
    short_of_threshold = xp.log(xp.maximum((b - mean * t) / start_range, TINY))
    later = xp.logaddexp(normal.log_between(xp, zero, low), log_mass + short_of_threshold)
    return log_mass + xp.log(mean / start_range) - log_positive, later - log_positive


def _log_race(xp: Any, first_wins: Any, t: Any, start_range: Any, b: Any, v: Any, s: Any) -> Any:
    """The log density that the first accumulator wins at decision time t, or else that any other does."""
    # The accumulators go on a first axis, which leaves the trials' long axis last, where XLA vectorises.
    rank = max(np.ndim(t), np.ndim(start_range), np.ndim(b), np.ndim(v) - 1, np.ndim(s) - 1)
    v, s = (xp.moveaxis(value[(None,) * (rank + 1 - value.ndim)], -1, 0) for value in (v, s))
    arrives, later = _accumulators(xp, t, start_range, b, v, s)
    wins = [
        sum((later[loser] for loser in range(len(v)) if loser != winner), arrives[winner])
        for winner in range(len(v))
    ]
    return xp.where(first_wins, wins[0], reduce(xp.logaddexp, wins[1:]))


def _log_density(xp: Any, x: Any, start_range: Any, b: Any, t0: Any, v: Any, s: Any) -> Any:
    t = xp.abs(x) - t0
    return xp.where(t > 0, _log_race(xp, x > 0, xp.where(t > 0, t, 1.0), start_range, b, v, s), -math.inf)


def _side_mass(xp: Any, first_wins: Any, early: Any, late: Any, *parameters: Any) -> Any:
    """By quadrature in y = 1 / (1 + t / typical), in which the tail, which falls like 1 / t^2, is level."""
    start_range, b, t0, v, s = parameters
    typical = (b - start_range / 2) / xp.sqrt(((xp.maximum(v, 0.0) + s) ** 2).sum(axis=-1))
    top, bottom = (1 / (1 + xp.maximum(end - t0, 0.0) / typical) for end in (early, late))
    possible = top > bottom
    nodes, weights = gauss_legendre(MASS_NODES, np.ndim(early))
    width = xp.where(possible, top - bottom, 1.0)
    y = xp.where(possible, bottom, 0.0) + nodes * width
    terms = _log_race(xp, first_wins, typical * (1 - y) / y, start_range, b, v, s) - 2 * xp.log(y) + weights
    return xp.where(possible, log_sum(xp, terms, axis=0) + xp.log(typical * width), -math.inf)


def _draw(rng: Any, shape: Any, start_range: Any, b: Any, t0: Any, v: Any, s: Any) -> Any:
    racers = (*shape, v.shape[-1])
    rates = v - s * NUMPY.ndtri_exp(NUMPY.log_ndtr(v / s) - rng.standard_exponential(racers))
    times = (b[..., None] - start_range[..., None] * rng.random(racers)) / np.maximum(rates, TINY)
    sign = np.where(times.argmin(axis=-1) == 0, 1, -1)
    return np.where(start_range <= b, sign * (t0 + times.min(axis=-1)), np.nan)


def _conditions(x: Cells, start_range: Cells, b: Cells, t0: Cells, v: Cells, s: Cells) -> list[Condition]:
    if v.shape[-1] < 2 or s.shape[-1] not in (1, v.shape[-1]):
        return [Condition(1, 0, "two or more drift rates, and one standard deviation or one for each rate")]
    return [
        Condition(start_range, b, "a threshold b no lower than the greatest starting point A"),
        Condition(t0, absolute(x), "a response time above the non-decision time", strict=True),
    ]


DENSITY = Op("dlba", _log_density, (0, *RANKS), inner_values=VALUES_PER_RACE)

BALLISTIC = signed_family(
    "dlba",
    {
        "A": positive("range of starting points"),
        "b": positive("threshold"),
        "t0": NON_DECISION_TIME,
        "v": VECTOR,
        "s": positive("standard deviations", rank=1),
    },
    lambda *given: apply(DENSITY, *given),
    _draw,
    between=interval_op("dlba", _side_mass, VALUES_PER_RACE * MASS_NODES, RANKS),
    conditions=_conditions,
)

TABLE = [BALLISTIC]
