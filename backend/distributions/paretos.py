"""The heavy-tailed priors of the runjags module, in its parameters."""

import math
from dataclasses import replace
from typing import Any

from dsl.backend.distributions import extremes, positive
from dsl.backend.distributions.base import Condition
from dsl.backend.distributions.family import REAL, SCALE, SHAPE, family, from_zero, variant
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.symbolic import log, softplus
from dsl.backend.numerics.elementary import LOG_HALF, both_tails, log_complement


def _fourth_density(x: Cells, alpha: Cells, sigma: Cells, mu: Cells, gamma: Cells) -> Cells:
    log_z = log(x - mu) - log(sigma)
    constant = log(alpha) - log(gamma) - log(sigma)
    return (1 / gamma - 1).times(log_z) - (alpha + 1) * softplus(log_z / gamma) + constant


def _fourth_tails(xp: Any, x: Any, alpha: Any, sigma: Any, mu: Any, gamma: Any) -> tuple[Any, Any]:
    upper = -alpha * xp.logaddexp(0.0, xp.log((x - mu) / sigma) / gamma)
    return log_complement(xp, upper), upper


FOURTH = family(
    "dpar4",
    {"alpha": SHAPE, "sigma": SCALE, "mu": REAL, "gamma": SHAPE},
    _fourth_density,
    support=lambda alpha, sigma, mu, gamma: (mu, math.inf),
    conditions=lambda x, alpha, sigma, mu, gamma: (
        [Condition(mu, x, "a value no less than its location")] if x.known.any() else []
    ),
    tails=_fourth_tails,
    inverse=lambda xp, lower, upper, alpha, sigma, mu, gamma: mu + sigma * xp.expm1(-upper / alpha) ** gamma,
)


def _half_cauchy_tails(xp: Any, x: Any, sigma: Any) -> tuple[Any, Any]:
    smaller = xp.log(xp.arctan(xp.where(x > sigma, sigma, x) / xp.where(x > sigma, x, sigma)) * (2 / math.pi))
    return both_tails(xp, smaller, x > sigma)


def _half_cauchy_inverse(xp: Any, lower: Any, upper: Any, sigma: Any) -> Any:
    ratio = xp.tan(math.pi / 2 * xp.exp(xp.where(lower < upper, lower, upper)))
    return sigma * xp.where(lower < upper, ratio, 1 / ratio)


HALF_CAUCHY = family(
    "dhalfcauchy",
    {"sigma": SCALE},
    lambda x, sigma: -softplus(2 * (log(x) - log(sigma))) - log(sigma) - (LOG_HALF + math.log(math.pi)),
    support=from_zero,
    tails=_half_cauchy_tails,
    inverse=_half_cauchy_inverse,
)

TABLE = [
    replace(positive.PARETO, name="dpar1"),
    variant(FOURTH, "dpar2", {"alpha": SHAPE, "sigma": SCALE, "mu": REAL}, lambda *given: (*given, 1.0)),
    variant(FOURTH, "dpar3", {"sigma": SCALE, "mu": REAL, "gamma": SHAPE}, lambda *given: (1.0, *given)),
    FOURTH,
    variant(FOURTH, "dlomax", {"alpha": SHAPE, "sigma": SCALE}, lambda *given: (*given, 0.0, 1.0)),
    variant(FOURTH, "dmouch", {"sigma": SCALE}, lambda sigma: (1.0, sigma, 0.0, 1.0)),
    variant(
        extremes.PARETO,
        "dgenpar",
        {"sigma": SCALE, "mu": REAL, "xi": REAL},
        lambda sigma, mu, xi: (mu, sigma, xi),
    ),
    HALF_CAUCHY,
]
