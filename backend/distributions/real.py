"""Scalar distributions on the real line, or on an interval of it."""

import math
from typing import Any

import numpy as np

from dsl.backend.distributions.base import Condition, Distribution
from dsl.backend.distributions.conjugacy import ConjugatePrior, Gaussian, Quantity, pair
from dsl.backend.distributions.family import DEGREES, PRECISION, RATE, REAL, SHAPE, family, unit
from dsl.backend.distributions.terms import log_beta, log_rising
from dsl.backend.graph.cells import Cells, apply, broadcast
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import absolute, log, log1m, log_phi, softplus, sqrt, square
from dsl.backend.numerics import normal
from dsl.backend.numerics.elementary import LOG_HALF, LOG_SQRT_2PI, TINY, both_tails
from dsl.backend.numerics.incomplete import beta_tails

NORMAL_BETWEEN = Op("normal_between", normal.log_between, partials=normal.log_between_slopes)


def normal_density(x: Cells, mu: Cells, tau: Cells) -> Cells:
    return -0.5 * (tau * square(x - mu)) + 0.5 * log(tau) - LOG_SQRT_2PI


def _standardised(bound: Any, mu: Cells, tau: Cells) -> Cells:
    return sqrt(tau).times(bound - mu)  # unlike `*`, this has a finite gradient at an infinite bound


def normal_mass(lower: Any, upper: Any, mu: Cells, tau: Cells) -> Cells:
    if lower is None:
        return log_phi(_standardised(math.inf if upper is None else upper, mu, tau))
    if upper is None:
        return log_phi(-_standardised(lower, mu, tau))
    return apply(NORMAL_BETWEEN, _standardised(lower, mu, tau), _standardised(upper, mu, tau))


def normal_tails(xp: Any, x: Any, mu: Any, tau: Any) -> tuple[Any, Any]:
    z = (x - mu) * xp.sqrt(tau)
    return normal.log_phi(xp, z), normal.log_phi(xp, -z)


def normal_inverse(xp: Any, lower: Any, upper: Any, mu: Any, tau: Any) -> Any:
    return mu + normal.inverse(xp, lower, upper) / xp.sqrt(tau)


def normal_draw(rng: Any, shape: Any, mu: Any, tau: Any) -> Any:
    return mu + rng.standard_normal(shape) / np.sqrt(tau)


NORMAL = family(
    "dnorm",
    {"mu": REAL, "tau": PRECISION},
    normal_density,
    normal_draw,
    tails=normal_tails,
    inverse=normal_inverse,
    log_mass=normal_mass,
    gaussian=Gaussian(),
    symmetric=True,
    has_precision=True,
    standard=lambda mu, tau: (mu, tau),
)


def student_kernel(distance: Cells, k: Cells, dimension: int) -> Cells:
    """The log density of a t with unit precision, at a squared distance from its centre."""
    constant = log_rising(0.5 * k, dimension / 2) - dimension / 2 * log(math.pi * k)
    return constant - 0.5 * (k + dimension) * log1m(distance * (-1 / k))


def _student_tails(xp: Any, x: Any, mu: Any, tau: Any, k: Any) -> tuple[Any, Any]:
    z = (x - mu) * xp.sqrt(tau)
    central = xp.abs(z) < 1e-8  # where the cdf is a line, and the beta's form has no derivative
    ratio = xp.minimum(xp.abs(xp.where(central, 1.0, z)), 1e150) ** 2 / k
    outside = beta_tails(xp, k / 2, 0.5, 1 / (1 + ratio), ratio / (1 + ratio))[0] + LOG_HALF
    peak = xp.exp(xp.gammaln((k + 1) / 2) - xp.gammaln(k / 2)) / xp.sqrt(math.pi * k)
    return both_tails(xp, xp.where(central, LOG_HALF + 2 * peak * z, outside), ~central & (z > 0))


def _student_inverse(xp: Any, lower: Any, upper: Any, mu: Any, tau: Any, k: Any) -> Any:
    both = 2 * np.exp(np.minimum(lower, upper))
    share = xp.betaincinv(k / 2, 0.5, both)
    rest = np.where(share < 0.999, 1 - share, xp.betainccinv(0.5, k / 2, both))
    return mu + np.sign(lower - upper) * np.sqrt(k * rest / share / tau)


STUDENT = family(
    "dt",
    {"mu": REAL, "tau": PRECISION, "k": DEGREES},
    lambda x, mu, tau, k: student_kernel(tau * square(x - mu), k, 1) + 0.5 * log(tau),
    lambda rng, shape, mu, tau, k: mu + rng.standard_t(k, shape) / np.sqrt(tau),
    tails=_student_tails,
    scipy_inverse=_student_inverse,
    symmetric=True,
    has_precision=True,
    standard=lambda mu, tau, k: (mu, tau),
)


def logistic_tails(xp: Any, x: Any, mu: Any, tau: Any) -> tuple[Any, Any]:
    return -xp.logaddexp(0.0, tau * (mu - x)), -xp.logaddexp(0.0, tau * (x - mu))


LOGISTIC = family(
    "dlogis",
    {"mu": REAL, "tau": RATE},
    lambda x, mu, tau: log(tau) + tau * (x - mu) - 2 * softplus(tau * (x - mu)),
    lambda rng, shape, mu, tau: mu + rng.logistic(size=shape) / tau,
    tails=logistic_tails,
    inverse=lambda xp, lower, upper, mu, tau: mu + (lower - upper) / tau,
    standard=lambda mu, tau: (mu, square(tau) * (3 / math.pi**2)),
    symmetric=True,
)

LAPLACE = family(
    "ddexp",
    {"mu": REAL, "tau": RATE},
    lambda x, mu, tau: log(tau) - tau * absolute(x - mu) + LOG_HALF,
    lambda rng, shape, mu, tau: mu + rng.laplace(size=shape) / tau,
    tails=lambda xp, x, mu, tau: both_tails(xp, LOG_HALF - tau * xp.where(x > mu, x - mu, mu - x), x > mu),
    inverse=lambda xp, lower, upper, mu, tau: (
        mu + xp.where(lower < upper, lower - LOG_HALF, LOG_HALF - upper) / tau
    ),
    standard=lambda mu, tau: (mu, 0.5 * square(tau)),
    symmetric=True,
)


def _for_each(x: Cells, term: Any) -> Cells:
    """A term that does not depend on x still counts once for each x."""
    return broadcast(x, term)[1]


def _uniform_as_beta(a: Cells, b: Cells) -> Cells | None:
    return pair(b, b) if (a.value == 0).all() and (b.value == 1).all() else None


UNIFORM = family(
    "dunif",
    {"a": REAL, "b": REAL},
    lambda x, a, b: _for_each(x, -log(b - a)),
    lambda rng, shape, a, b: np.where(a < b, a + (b - a) * rng.random(shape), np.nan),
    support=lambda a, b: (a, b),
    flat=True,
    conditions=lambda x, a, b: [Condition(a, b, "a lower limit below its upper limit", strict=True)],
    tails=lambda xp, x, a, b: (xp.log((x - a) / (b - a)), xp.log((b - x) / (b - a))),
    inverse=lambda xp, lower, upper, a, b: xp.where(a < b, a + (b - a) * xp.exp(lower), math.nan),
    conjugate_prior=ConjugatePrior(Quantity.CHANCE, _uniform_as_beta),
)

BETA = family(
    "dbeta",
    {"a": SHAPE, "b": SHAPE},
    lambda x, a, b: (a - 1).times(log(x)) + (b - 1).times(log1m(x)) - log_beta(a, b),
    lambda rng, shape, a, b: np.clip(rng.beta(a, b, shape), TINY, 1 - 2.0**-53),
    support=unit,
    end_shapes=lambda a, b: (a, b),
    tails=lambda xp, x, a, b: beta_tails(xp, a, b, x, 1 - x),
    scipy_inverse=lambda xp, lower, upper, a, b: np.where(
        lower < upper, xp.betaincinv(a, b, np.exp(lower)), xp.betainccinv(a, b, np.exp(upper))
    ),
    standard=lambda a, b: (log(a) - log(b), a * b / (a + b)),
    conjugate_prior=ConjugatePrior(Quantity.CHANCE, pair),
)

FLAT = Distribution("dflat", (), lambda x: _for_each(x, 0), None, flat=True)
LOG_LIKELIHOOD = Distribution("dloglik", ("l",), _for_each, None)

TABLE = [NORMAL, STUDENT, LOGISTIC, LAPLACE, UNIFORM, BETA, FLAT, LOG_LIKELIHOOD]
