"""Mixtures: of normals, and the noncentral t and chi-squared, whose mixing is summed or integrated here."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dsl.backend.distributions.categorical import categorical_draw, some_weight
from dsl.backend.distributions.counts import poisson_draw
from dsl.backend.distributions.family import (
    DEGREES,
    PRECISION,
    REAL,
    VECTOR,
    WEIGHTS,
    Domain,
    family,
    from_zero,
    positive,
)
from dsl.backend.distributions.positive import above_zero, gamma_draw
from dsl.backend.distributions.real import normal_density, normal_draw, normal_tails
from dsl.backend.distributions.shapes import same_length
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.namespace import NUMPY
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import log, logsumexp
from dsl.backend.numerics.elementary import LOG_SQRT_2PI, TINY, both_tails, log_sum
from dsl.backend.numerics.incomplete import gamma_tails
from dsl.backend.numerics.normal import log_phi

WINDOW = np.arange(80.0)
STEP = 1 / 24
NODES = np.arange(-8, 6, STEP)


def _mixture_density(x: Cells, mu: Cells, tau: Cells, w: Cells) -> Cells:
    return logsumexp(log(w) + normal_density(x[:, None], mu, tau)) - log(w.sum())


def _mixture_draw(rng: Any, shape: Any, mu: Any, tau: Any, w: Any) -> Any:
    component = categorical_draw(rng, shape, w) - 1
    return normal_draw(rng, shape, *(ops.SELECT.apply(NUMPY, component, each) for each in (mu, tau)))


def _mixture_tails(xp: Any, x: Any, mu: Any, tau: Any, w: Any) -> tuple[Any, Any]:
    shares = xp.log(xp.where(w > 0, w, 1.0) / w.sum(axis=-1, keepdims=True)) + xp.where(w > 0, 0.0, -math.inf)
    lower, upper = (log_sum(xp, shares + each) for each in normal_tails(xp, x[..., None], mu, tau))
    return both_tails(xp, xp.where(upper < lower, upper, lower), upper < lower)


NORMAL_MIXTURE = family(
    "dnormmix",
    {"mu": VECTOR, "tau": positive("precisions", rank=1), "w": WEIGHTS},
    _mixture_density,
    _mixture_draw,
    conditions=lambda x, mu, tau, w: some_weight(w),
    tails=_mixture_tails,
    event=lambda mu, tau, w: same_length(mu=mu, tau=tau, w=w)[:0],
)


def _over_counts(xp: Any, term: Callable[..., Any], x: Any, k: Any, delta: Any) -> Any:
    """The log of a Poisson average of exp(term(shape, log(x / 2))), over the counts that matter at x.

    The terms vary smoothly, so where there are many, every few of them give the sum to full precision.
    """
    x, k, delta = (xp.asarray(each)[..., None] for each in (x, k, xp.maximum(delta, TINY)))
    peak = (xp.sqrt(k * k / 4 + delta * x) - k / 2) / 2
    stride = xp.maximum(1.0, xp.floor(xp.sqrt(peak * (peak + k / 2) / (2 * peak + k / 2)) / 1.5))
    counts = xp.maximum(0.0, xp.floor(peak) - stride * (len(WINDOW) // 2)) + stride * WINDOW
    weights = counts * xp.log(delta / 2) - delta / 2 - xp.gammaln(counts + 1) + xp.log(stride)
    return log_sum(xp, weights + term(k / 2 + counts, xp.log(x / 2)))


def _chi_squared_density(xp: Any, x: Any, k: Any, delta: Any) -> Any:
    return _over_counts(xp, lambda a, y: (a - 1) * y - xp.gammaln(a), x, k, delta) - x / 2 - math.log(2)


def _chi_squared_tails(xp: Any, x: Any, k: Any, delta: Any) -> tuple[Any, Any]:
    upper = xp.asarray(x > k + delta)
    smaller = _over_counts(
        xp, lambda a, y: xp.where(upper[..., None], *gamma_tails(xp, a, y)[::-1]), x, k, delta
    )
    return both_tails(xp, smaller, upper)


NONCENTRAL_CHI_SQUARED = family(
    "dnchisqr",
    {"k": DEGREES, "delta": Domain("a noncentrality that is not negative", 0)},
    partial(apply, Op("dnchisqr", _chi_squared_density)),
    lambda rng, shape, k, delta: gamma_draw(rng, shape, k / 2 + poisson_draw(rng, shape, delta / 2), 0.5),
    support=from_zero,
    conditions=above_zero,
    tails=_chi_squared_tails,
)


def _over_scales(xp: Any, term: Callable[..., Any], z: Any, delta: Any, k: Any) -> Any:
    """The log of the mean of exp(term(s z - delta, log s)), where k s^2 is chi-squared on k.

    It uses the trapezium rule in log s, with nodes that spread out from the integrand's peak.
    """
    z, delta, k = (xp.asarray(each)[..., None] for each in (z, delta, k))
    spread = k + z * z
    peak = (z * delta + xp.sqrt((z * delta) ** 2 + 4 * (k + 1) * spread)) / (2 * spread)
    width = 1 / xp.sqrt(k + 1 + spread * peak * peak)
    y = xp.minimum(xp.log(peak) + width * np.sinh(NODES), 20.0)
    prior = k * y - k / 2 * xp.exp(2 * y) + k / 2 * xp.log(k / 2) - xp.gammaln(k / 2) + math.log(2)
    return log_sum(xp, prior + xp.log(width * STEP * np.cosh(NODES)) + term(xp.exp(y) * z - delta, y))


def _student_density(xp: Any, x: Any, mu: Any, tau: Any, k: Any) -> Any:
    root = xp.sqrt(tau)
    return (
        _over_scales(xp, lambda gap, y: y - gap * gap / 2, x * root, mu * root, k)
        + xp.log(root)
        - LOG_SQRT_2PI
    )


def _student_tails(xp: Any, x: Any, mu: Any, tau: Any, k: Any) -> tuple[Any, Any]:
    root, upper = xp.sqrt(tau), xp.asarray(x > mu)
    sign, z = xp.where(upper, -1.0, 1.0)[..., None], xp.clip(x * root, -1e100, 1e100)
    return both_tails(xp, _over_scales(xp, lambda gap, y: log_phi(xp, sign * gap), z, mu * root, k), upper)


NONCENTRAL_STUDENT = family(
    "dnt",
    {"mu": REAL, "tau": PRECISION, "k": DEGREES},
    partial(apply, Op("dnt", _student_density)),
    lambda rng, shape, mu, tau, k: (
        normal_draw(rng, shape, mu, tau) / np.sqrt(gamma_draw(rng, shape, k / 2, k / 2))
    ),
    tails=_student_tails,
)

TABLE = [NORMAL_MIXTURE, NONCENTRAL_CHI_SQUARED, NONCENTRAL_STUDENT]
