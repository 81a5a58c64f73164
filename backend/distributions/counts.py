"""Scalar distributions of counts."""

from typing import Any

import numpy as np

from dsl.backend.distributions.conjugacy import ConjugateLikelihood, Quantity, no_rest, two_tallies
from dsl.backend.distributions.family import (
    PROBABILITY,
    ROUNDING,
    TRIALS,
    Domain,
    family,
    from_zero,
    unit,
    variant,
    whole,
)
from dsl.backend.distributions.terms import log_choose, log_rising
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.symbolic import log, log1m, log_gamma
from dsl.backend.numerics.incomplete import beta_tails, gamma_tails

LARGEST_MEAN = 1e18  # NumPy's generators stop here, where a count is its mean to nine digits
MEAN = Domain("a mean that is not negative", 0, slack=ROUNDING)
SUCCESS = Domain("a probability above 0 and at most 1", 0, 1, strict=True)


def _or_certain(xp: Any, tails: tuple[Any, Any], below: Any, above: Any = False) -> tuple[Any, Any]:
    """The tails, except where a point mass is known to lie at or below x, or above it."""
    lower, upper = xp.where(below, 0.0, tails[0]), xp.where(below, -np.inf, tails[1])
    return xp.where(above, -np.inf, lower), xp.where(above, 0.0, upper)


def binomial_tails(xp: Any, x: Any, p: Any, n: Any) -> tuple[Any, Any]:
    inner = xp.where((p == 0) | (p == 1), 0.5, p)
    tails = beta_tails(xp, xp.where(n > x, n - x, 1.0), x + 1, 1 - inner, inner)
    return _or_certain(xp, tails, p == 0, p == 1)


def binomial_draw(rng: Any, shape: Any, p: Any, n: Any) -> Any:
    counted = rng.binomial(np.minimum(n, LARGEST_MEAN).astype(np.int64), p, shape)
    return np.where(n > LARGEST_MEAN, np.round(n * p), counted)


BERNOULLI = family(
    "dbern",
    {"p": PROBABILITY},
    lambda x, p: x.times(log(p)) + (1 - x).times(log1m(p)),
    lambda rng, shape, p: rng.random(shape) < p,
    support=unit,
    conditions=whole,
    discrete=True,
    tails=lambda xp, x, p: binomial_tails(xp, x, p, 1.0),
    conjugate_likelihood=ConjugateLikelihood(Quantity.CHANCE, lambda x: two_tallies(x, 1 - x), no_rest),
)

BINOMIAL = family(
    "dbin",
    {"p": PROBABILITY, "n": TRIALS},
    lambda x, p, n: x.times(log(p)) + (n - x).times(log1m(p)) + log_choose(n, x),
    binomial_draw,
    support=lambda p, n: (0.0, n),
    discrete=True,
    tails=binomial_tails,
    conjugate_likelihood=ConjugateLikelihood(
        Quantity.CHANCE, lambda x, n: two_tallies(x, n - x), lambda x, n: log_choose(n, x)
    ),
)


def poisson_density(x: Cells, lam: Cells) -> Cells:
    return x.times(log(lam)) - lam - log_gamma(x + 1)


def poisson_draw(rng: Any, shape: Any, lam: Any) -> Any:
    return np.where(lam < LARGEST_MEAN, rng.poisson(np.fmin(lam, LARGEST_MEAN), shape), lam)


def poisson_tails(xp: Any, x: Any, lam: Any) -> tuple[Any, Any]:
    upper, lower = gamma_tails(xp, x + 1, xp.log(xp.where(lam == 0, 1.0, lam)))
    return _or_certain(xp, (lower, upper), lam == 0)


POISSON = family(
    "dpois",
    {"lambda": MEAN},
    poisson_density,
    poisson_draw,
    support=from_zero,
    discrete=True,
    tails=poisson_tails,
    conjugate_likelihood=ConjugateLikelihood(
        Quantity.RATE, lambda x: two_tallies(x, 1), lambda x: -log_gamma(x + 1)
    ),
)


def _negative_binomial_tails(xp: Any, x: Any, p: Any, r: Any) -> tuple[Any, Any]:
    zero = (p == 1) | (r == 0)
    p, r = xp.where(zero, 0.5, p), xp.where(zero, 1.0, r)
    return _or_certain(xp, beta_tails(xp, r, x + 1, p, 1 - p), zero)


NEGATIVE_BINOMIAL = family(
    "dnegbin",
    {"p": SUCCESS, "r": Domain("a size that is not negative", 0)},
    lambda x, p, r: r.times(log(p)) + x.times(log1m(p)) + log_rising(r, x) - log_gamma(x + 1),
    lambda rng, shape, p, r: poisson_draw(rng, shape, rng.standard_gamma(r, shape) * (1 - p) / p),
    support=from_zero,
    conditions=whole,
    discrete=True,
    tails=_negative_binomial_tails,
)


def _sum(x: Any) -> Any:
    return x.sum() if isinstance(x, Cells) else x.sum(axis=-1)


POISSON_OF_SUM = variant(POISSON, "dpois.conv", {"mu": MEAN._replace(rank=1)}, lambda mu: (_sum(mu),))
FAILURES = variant(NEGATIVE_BINOMIAL, "dgeom0", {"p": SUCCESS}, lambda p: (p, 1.0))

TRIALS_TO_SUCCESS = family(
    "dgeom1",
    {"p": SUCCESS},
    lambda x, p: log(p) + (x - 1).times(log1m(p)),
    lambda rng, shape, p: 1 + np.floor(rng.standard_exponential(shape) / -np.log1p(-p)),
    support=lambda p: (1.0, np.inf),
    conditions=whole,
    discrete=True,
    tails=lambda xp, x, p: _negative_binomial_tails(xp, x - 1, p, 1.0),
)

TABLE = [BERNOULLI, BINOMIAL, POISSON, NEGATIVE_BINOMIAL, POISSON_OF_SUM, FAILURES, TRIALS_TO_SUCCESS]
