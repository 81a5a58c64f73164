"""Response times with no choice, in the parameters of the JAGS modules jags-wald and jags-exgauss."""

import math
from typing import Any

from dsl.backend.distributions.base import Condition, may_be_any_value
from dsl.backend.distributions.family import RATE, REAL, Domain, family, positive
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import log, square
from dsl.backend.numerics import first_passage, normal
from dsl.backend.numerics.elementary import LOG_SQRT_2PI, log_difference


def _wald_density(x: Cells, alpha: Cells, theta: Cells, nu: Cells) -> Cells:
    t = x - theta
    return log(alpha) - 1.5 * log(t) - 0.5 * square(alpha - nu * t) / t - LOG_SQRT_2PI


def _wald_tails(xp: Any, x: Any, alpha: Any, theta: Any, nu: Any) -> tuple[Any, Any]:
    root = xp.sqrt(x - theta)
    beyond = nu * root - alpha / root
    # Paths that have reached the threshold, and fallen back below it.
    returned = normal.log_density(beyond) + normal.log_mills(xp, nu * root + alpha / root)
    return (
        xp.logaddexp(normal.log_phi(xp, beyond), returned),
        log_difference(xp, normal.log_phi(xp, -beyond), returned),
    )


SHIFTED_WALD = family(
    "dswald",
    {"alpha": positive("threshold"), "theta": REAL, "nu": Domain("a drift rate that is not negative", 0)},
    _wald_density,
    lambda rng, shape, alpha, theta, nu: theta + first_passage.one_barrier_time(rng, shape, alpha, nu),
    support=lambda alpha, theta, nu: (theta, math.inf),
    conditions=lambda x, alpha, theta, nu: (
        [Condition(theta, x, "a response time above the shift theta", strict=True)]
        if may_be_any_value(x)
        else []
    ),
    tails=_wald_tails,
)


def _log_waiting(xp: Any, z: Any, rate: Any) -> Any:
    """log P(Z <= z < Z + E), for a standard normal Z and an exponential E.

    This is exp(rate^2 / 2 - rate z) Phi(z - rate). Where the two factors would cancel, as they do when the
    distribution is nearly normal, it is written with Mills's ratio.
    """
    ahead = z > rate
    direct = rate * (rate / 2 - z) + normal.log_phi(xp, xp.where(ahead, z - rate, 0.0))
    return xp.where(ahead, direct, normal.log_density(z) + normal.log_mills(xp, rate - z))


def _ex_gaussian_tails(xp: Any, x: Any, mu: Any, sigma: Any, lam: Any) -> tuple[Any, Any]:
    z = (x - mu) / sigma
    waiting = _log_waiting(xp, z, lam * sigma)
    return log_difference(xp, normal.log_phi(xp, z), waiting), xp.logaddexp(normal.log_phi(xp, -z), waiting)


WAITING = Op("ex_gaussian_waiting", _log_waiting)

EX_GAUSSIAN = family(
    "dexgauss",
    {"mu": REAL, "sigma": positive("standard deviation"), "lambda": RATE},
    lambda x, mu, sigma, lam: log(lam) + apply(WAITING, (x - mu) / sigma, lam * sigma),
    lambda rng, shape, mu, sigma, lam: rng.normal(mu, sigma, shape) + rng.standard_exponential(shape) / lam,
    tails=_ex_gaussian_tails,
    standard=lambda mu, sigma, lam: (mu + 1 / lam, 1 / (square(sigma) + 1 / square(lam))),
)

TABLE = [SHIFTED_WALD, EX_GAUSSIAN]
