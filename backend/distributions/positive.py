"""Scalar distributions with a least value."""

import math
from typing import Any

import numpy as np

from dsl.backend.distributions.base import Condition, may_be_any_value
from dsl.backend.distributions.conjugacy import (
    ConjugateLikelihood,
    ConjugatePrior,
    Gaussian,
    Quantity,
    no_rest,
    pair,
    two_tallies,
)
from dsl.backend.distributions.family import (
    DEGREES,
    PRECISION,
    RATE,
    REAL,
    SCALE,
    SHAPE,
    family,
    from_zero,
    positive,
    variant,
)
from dsl.backend.distributions.real import normal_density, normal_draw, normal_inverse, normal_tails
from dsl.backend.distributions.terms import log_beta
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.symbolic import exp, log, log1m, log_gamma, sqrt
from dsl.backend.numerics.elementary import TINY, hazard_tails, log_complement
from dsl.backend.numerics.incomplete import beta_tails, gamma_tails


def above_zero(x: Cells, *parameters: Cells) -> list[Condition]:
    """For densities that have no value at zero."""
    return [Condition(0, x, "a positive value", strict=True)] if may_be_any_value(x) else []


LOGNORMAL = family(
    "dlnorm",
    {"mu": REAL, "tau": PRECISION},
    lambda x, mu, tau: normal_density(log(x), mu, tau) - log(x),
    lambda *args: np.maximum(np.exp(normal_draw(*args)), TINY),
    support=from_zero,
    conditions=above_zero,
    tails=lambda xp, x, mu, tau: normal_tails(xp, xp.log(x), mu, tau),
    inverse=lambda xp, *args: xp.exp(normal_inverse(xp, *args)),
    gaussian=Gaussian(on_log_scale=True),
    has_precision=True,
    standard=lambda mu, tau: (mu, tau),
)


def gamma_density(x: Cells, r: Cells, lam: Cells) -> Cells:
    return (r - 1).times(log(x)) - lam * x + r * log(lam) - log_gamma(r)


def gamma_draw(rng: Any, shape: Any, r: Any, lam: Any) -> Any:
    """Tiny shapes underflow, and a precision of exactly zero would be invalid further down."""
    return np.maximum(rng.standard_gamma(r, shape) / lam, TINY)


def log_gamma_draw(rng: Any, shape: Any, r: Any) -> Any:
    """The log of a gamma draw, which does not underflow however small the shape."""
    return np.log(rng.standard_gamma(r + 1, shape)) - rng.standard_exponential(shape) / r


def gamma_inverse(xp: Any, lower: Any, upper: Any, r: Any, lam: Any) -> Any:
    lower, upper, r = np.broadcast_arrays(lower, upper, r)
    x, low = np.empty(r.shape), lower < upper
    x[low], x[~low] = (
        xp.gammaincinv(r[low], np.exp(lower[low])),
        xp.gammainccinv(r[~low], np.exp(upper[~low])),
    )
    return x / lam


GAMMA = family(
    "dgamma",
    {"r": SHAPE, "lambda": RATE},
    gamma_density,
    gamma_draw,
    support=from_zero,
    tails=lambda xp, x, r, lam: gamma_tails(xp, r, xp.log(x) + xp.log(lam)),
    scipy_inverse=gamma_inverse,
    end_shapes=lambda r, lam: (r,),
    conjugate_prior=ConjugatePrior(Quantity.RATE, pair),
    standard=lambda r, lam: (log(r) - log(lam), r),  # the mode of log x, and the curvature there
)

CHI_SQUARED = variant(GAMMA, "dchisqr", {"k": DEGREES}, lambda k: (0.5 * k, 0.5))

EXPONENTIAL = family(
    "dexp",
    {"lambda": RATE},
    lambda x, lam: log(lam) - lam * x,
    lambda rng, shape, lam: rng.standard_exponential(shape) / lam,
    support=from_zero,
    tails=lambda xp, x, lam: (log_complement(xp, -lam * x), -lam * x),
    inverse=lambda xp, lower, upper, lam: -upper / lam,
    end_shapes=lambda lam: (1,),
    standard=lambda lam: (-log(lam), lam.lift(1)),
    conjugate_prior=ConjugatePrior(Quantity.RATE, lambda lam: pair(1, lam)),
    conjugate_likelihood=ConjugateLikelihood(Quantity.RATE, lambda x: two_tallies(1, x), no_rest),
)


def weibull_density(x: Cells, v: Cells, lam: Cells) -> Cells:
    return (v - 1).times(log(x)) + log(v) + log(lam) - exp(log(lam) + v.times(log(x)))


def weibull_tails(xp: Any, x: Any, v: Any, lam: Any) -> tuple[Any, Any]:
    return hazard_tails(xp, xp.log(lam) + v * xp.log(x))


def weibull_inverse(xp: Any, lower: Any, upper: Any, v: Any, lam: Any) -> Any:
    return xp.exp((xp.where(lower < -40, lower, xp.log(-upper)) - xp.log(lam)) / v)


WEIBULL = family(
    "dweib",
    {"v": SHAPE, "lambda": RATE},
    weibull_density,
    lambda rng, shape, v, lam: np.maximum((rng.standard_exponential(shape) / lam) ** (1 / v), TINY),
    support=from_zero,
    tails=weibull_tails,
    inverse=weibull_inverse,
    end_shapes=lambda v, lam: (v,),
)


def _pareto_tails(xp: Any, x: Any, alpha: Any, c: Any) -> tuple[Any, Any]:
    upper = alpha * xp.log(c / x)
    return log_complement(xp, upper), upper


PARETO = family(
    "dpar",
    {"alpha": SHAPE, "c": SCALE},
    lambda x, alpha, c: log(alpha) + alpha * log(c) - (alpha + 1) * log(x),
    support=lambda alpha, c: (c, math.inf),
    tails=_pareto_tails,
    inverse=lambda xp, lower, upper, alpha, c: c * xp.exp(-upper / alpha),
)

SHIFTED_WEIBULL = family(
    "dweib3",
    {"v": SHAPE, "lambda": RATE, "x0": REAL},
    lambda x, v, lam, x0: weibull_density(x - x0, v, lam),
    support=lambda v, lam, x0: (x0, math.inf),
    tails=lambda xp, x, v, lam, x0: weibull_tails(xp, x - x0, v, lam),
    inverse=lambda xp, lower, upper, v, lam, x0: x0 + weibull_inverse(xp, lower, upper, v, lam),
)


def _generalised_gamma_density(x: Cells, r: Cells, lam: Cells, b: Cells) -> Cells:
    return (
        (b * r - 1).times(log(x))
        - exp(b.times(log(lam) + log(x)))
        + (log(b) + b * r * log(lam) - log_gamma(r))
    )


GENERALISED_GAMMA = family(
    "dggamma",
    {"r": SHAPE, "lambda": RATE, "b": positive("power")},
    _generalised_gamma_density,
    lambda rng, shape, r, lam, b: np.maximum(np.exp(log_gamma_draw(rng, shape, r) / b) / lam, TINY),
    support=from_zero,
    tails=lambda xp, x, r, lam, b: gamma_tails(xp, r, b * (xp.log(x) + xp.log(lam))),
    scipy_inverse=lambda xp, lower, upper, r, lam, b: gamma_inverse(xp, lower, upper, r, 1) ** (1 / b) / lam,
)


def _f_density(x: Cells, n: Cells, m: Cells, mu: Cells, tau: Cells) -> Cells:
    rate, a, b = sqrt(tau) * n / m, 0.5 * n, 0.5 * m
    return (a - 1).times(log(x - mu)) - (a + b) * log1m(-rate * (x - mu)) + (a * log(rate) - log_beta(a, b))


def _f_draw(rng: Any, shape: Any, n: Any, m: Any, mu: Any, tau: Any) -> Any:
    odds = np.exp(log_gamma_draw(rng, shape, n / 2) - log_gamma_draw(rng, shape, m / 2))
    return mu + np.clip(odds * m / (n * np.sqrt(tau)), TINY, 1 / TINY)


def _f_tails(xp: Any, x: Any, n: Any, m: Any, mu: Any, tau: Any) -> tuple[Any, Any]:
    odds = xp.minimum((x - mu) * xp.sqrt(tau) * n / m, 1 / TINY)
    return beta_tails(xp, n / 2, m / 2, odds / (1 + odds), 1 / (1 + odds))


SHIFTED_F = family(
    "df",
    {"n": DEGREES, "m": DEGREES, "mu": REAL, "tau": PRECISION},
    _f_density,
    _f_draw,
    support=lambda n, m, mu, tau: (mu, math.inf),
    tails=_f_tails,
)
F = variant(SHIFTED_F, "df", {"n": DEGREES, "m": DEGREES}, lambda n, m: (n, m, 0.0, 1.0))
# If x^(-1/2) / s is a half t, then s^2 x is an F.
SCALED_GAMMA = variant(
    SHIFTED_F, "dscaled.gamma", {"s": SCALE, "df": DEGREES}, lambda s, df: (df, 1.0, 0.0, (s * s) * (s * s))
)

TABLE = [LOGNORMAL, GAMMA, CHI_SQUARED, EXPONENTIAL, WEIBULL, PARETO]
TABLE += [SHIFTED_WEIBULL, GENERALISED_GAMMA, F, SCALED_GAMMA]
