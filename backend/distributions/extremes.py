"""The generalised extreme value and Pareto distributions."""

import math
from typing import Any

from dsl.backend.distributions.base import Condition
from dsl.backend.distributions.family import REAL, SCALE, family
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import exp, log, minimum
from dsl.backend.numerics.elementary import LOG_HUGE, hazard_tails, log_complement

SERIES_BELOW = 1e-5
PARAMETERS = {"mu": REAL, "sigma": SCALE, "eta": REAL}


def _reduced(xp: Any, z: Any, eta: Any) -> Any:
    """log(1 + eta z) / eta, smooth through eta = 0. It is finite even outside the support."""
    y = eta * z
    small = xp.abs(y) < SERIES_BELOW
    exact = xp.log1p(xp.where(y > -1, y, 0.0)) / xp.where(small, 1.0, eta)
    return xp.where(small, z * (1 - y / 2 + y * y / 3), exact)


def _expanded(xp: Any, t: Any, mu: Any, sigma: Any, eta: Any) -> Any:
    y = eta * t
    small = xp.abs(y) < SERIES_BELOW
    return mu + sigma * xp.where(small, t * (1 + y / 2 + y * y / 6), xp.expm1(y) / xp.where(small, 1.0, eta))


REDUCED = Op("reduced_variate", _reduced)


def _in_range(x: Cells, mu: Cells, sigma: Cells, eta: Cells) -> list[Condition]:
    return [Condition(eta * (mu - x), sigma, "1 + eta (x - mu) / sigma to be positive", strict=True)]


def _within_range(xp: Any, tails: tuple[Any, Any], z: Any, eta: Any) -> tuple[Any, Any]:
    outside = eta * z <= -1
    return (
        xp.where(outside, xp.where(z > 0, 0.0, -math.inf), tails[0]),
        xp.where(outside, xp.where(z > 0, -math.inf, 0.0), tails[1]),
    )


def _pareto_density(x: Cells, mu: Cells, sigma: Cells, eta: Cells) -> Cells:
    return -(1 + eta) * apply(REDUCED, (x - mu) / sigma, eta) - log(sigma)


def _pareto_tails(xp: Any, x: Any, mu: Any, sigma: Any, eta: Any) -> tuple[Any, Any]:
    upper = -_reduced(xp, z := (x - mu) / sigma, eta)
    return _within_range(xp, (log_complement(xp, upper), upper), z, eta)


def _extreme_density(x: Cells, mu: Cells, sigma: Cells, eta: Cells) -> Cells:
    t = apply(REDUCED, (x - mu) / sigma, eta)
    return _pareto_density(x, mu, sigma, eta) - exp(minimum(-t, LOG_HUGE))


def _extreme_tails(xp: Any, x: Any, mu: Any, sigma: Any, eta: Any) -> tuple[Any, Any]:
    upper, lower = hazard_tails(xp, -_reduced(xp, z := (x - mu) / sigma, eta))
    return _within_range(xp, (lower, upper), z, eta)


EXTREME_VALUE = family(
    "dgev",
    PARAMETERS,
    _extreme_density,
    conditions=_in_range,
    tails=_extreme_tails,
    inverse=lambda xp, lower, upper, *rest: _expanded(
        xp, -xp.where(upper < -40, upper, xp.log(-lower)), *rest
    ),
)

PARETO = family(
    "dgpar",
    PARAMETERS,
    _pareto_density,
    support=lambda mu, sigma, eta: (mu, math.inf),
    conditions=_in_range,
    tails=_pareto_tails,
    inverse=lambda xp, lower, upper, *rest: _expanded(xp, -upper, *rest),
)

TABLE = [EXTREME_VALUE, PARETO]
