"""The time at which Brownian motion, started at w between 0 and 1, leaves through 0.

Of the two series in Navarro and Fuss (2009), five images serve early times and three modes late ones, with
a relative error near 1e-12. Every term is a product of two exponentials, which are all that is computed.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dsl.backend.numerics import normal
from dsl.backend.numerics.elementary import LOG_HALF, LOG_SQRT_2PI, TINY, log_difference
from dsl.backend.numerics.quadrature import on_first_axis

SWITCH = 0.4
DECAY = math.pi**2 / 2
TAILS_SWITCH, TAIL_IMAGES, TAIL_MODES = 0.06, 4, 10  # the same choice for the integrals of those series
LEAST_BATCH = 4096  # the last few draws get many proposals each


class Series(NamedTuple):
    """The density over its leading exponential, with its derivatives in time and in w."""

    value: Any
    by_time: Any
    by_start: Any


def _images(w: Any, rate: Any, a: Any, b: Any) -> Series:
    """The sum of (w + 2k) exp(-2k (w + k) / u), where a and b are exp(-2 (1 - w) / u) and exp(-2 w / u)."""
    q = a * b
    weights = {-1: a, 1: b * q, -2: (a * q) ** 2, 2: (b * q * q) ** 2}
    terms = {k: (w + 2 * k) * each for k, each in weights.items()}
    first = terms[1] - terms[-1] + 2 * (terms[2] - terms[-2])
    second = terms[1] + terms[-1] + 4 * (terms[2] + terms[-2])
    return Series(
        sum(terms.values(), w),
        2 * rate * rate * (w * first + second),
        sum(weights.values(), 1 - 2 * rate * first),
    )


def _modes(sin: Any, cos: Any, e: Any) -> Series:
    """The sum of k e^(k^2 - 1) sin(k pi w), where e is exp(-pi^2 u / 2)."""
    square, cos2 = e * e, cos * cos
    two, three = square * e, (square * square) ** 2
    second, third = 4 * cos * two, (12 * cos2 - 3) * three
    by_start = cos + (8 * cos2 - 4) * two + cos * (36 * cos2 - 27) * three
    return Series(sin * (1 + second + third), -DECAY * sin * (3 * second + 8 * third), math.pi * by_start)


def _series(xp: Any, u: Any, w: Any, sin: Any, cos: Any) -> tuple[Any, Any, Series]:
    early, rate = u < SWITCH, 1 / u
    first = xp.exp(xp.where(early, 2 * (w - 1) * rate, -DECAY * u))
    both = zip(_images(w, rate, first, xp.exp(-2 * w * rate)), _modes(sin, cos, first), strict=True)
    return early, rate, Series(*(xp.where(early, *pair) for pair in both))


def log_density(xp: Any, u: Any, w: Any, sin: Any, cos: Any) -> Any:
    """At time u, without drift. `sin` and `cos` are those of pi w."""
    early, rate, series = _series(xp, u, w, sin, cos)
    leading = xp.where(early, -0.5 * w * w * rate - LOG_SQRT_2PI, math.log(math.pi) - DECAY * u)
    value = xp.log(series.value * xp.where(early, rate * xp.sqrt(rate), 1.0)) + leading
    return xp.where((u > 1e-150) & (series.value > 0), value, -math.inf)


def slopes(xp: Any, u: Any, w: Any, sin: Any, cos: Any) -> tuple[Any, Any]:
    """The log density's derivatives in u and in w."""
    early, rate, series = _series(xp, u, w, sin, cos)
    valid, scale = (u > 1e-150) & (series.value > 0), 1 / series.value
    by_time = series.by_time * scale + xp.where(early, (0.5 * w * w * rate - 1.5) * rate, -DECAY)
    by_start = series.by_start * scale - xp.where(early, w * rate, 0.0)
    return xp.where(valid, by_time, 0.0), xp.where(valid, by_start, 0.0)


def _log_sinh_ratio(xp: Any, z: Any) -> Any:
    """log(sinh(z) / z), smooth through 0."""
    small = xp.abs(z) < 1e-3
    size = xp.where(small, 1.0, xp.abs(z))
    return xp.where(small, z * z / 6, size + xp.log(-xp.expm1(-2 * size) / (2 * size)))


def _log_left_by(xp: Any, u: Any, w: Any, drift: Any) -> Any:
    """The log chance of having left through 0 by an early time (Gondan, Blurton and Kesselmeier, 2014)."""
    image = on_first_axis(np.arange(TAIL_IMAGES), np.ndim(u))
    distance, root = image + xp.where(image % 2 == 0, w, 1 - w), xp.sqrt(u)
    both_ways = xp.stack([drift, -drift])[:, None]
    logs = both_ways * distance + normal.log_phi(xp, -(distance + both_ways * u) / root)
    terms = xp.logaddexp(logs[0], logs[1])
    relative = ((-1.0) ** image * xp.exp(terms - terms[0])).sum(axis=0)
    return terms[0] + xp.log(xp.maximum(relative, TINY)) - drift * w


def _log_leaves_after(xp: Any, u: Any, w: Any, drift: Any) -> Any:
    """The log chance of leaving through 0 after a late time. Each mode decays at a rate of its own."""
    mode = on_first_axis(np.arange(1.0, TAIL_MODES + 1), np.ndim(u))
    heights = math.pi * mode * xp.sin(math.pi * mode * w) / (DECAY * mode**2 + drift**2 / 2)
    relative = (heights * xp.exp(-DECAY * (mode**2 - 1) * u)).sum(axis=0)
    return xp.log(xp.maximum(relative, TINY)) - drift * w - (DECAY + drift**2 / 2) * u


def log_mass(xp: Any, early: Any, late: Any, w: Any, drift: Any) -> Any:
    """The log chance of leaving through 0 between two finite times, under a drift away from 0."""
    u = xp.stack([early, late])
    drift = xp.reshape(drift, (1,) * (np.ndim(u) - np.ndim(drift)) + np.shape(drift))
    ever = xp.log1p(-w) - drift * w + _log_sinh_ratio(xp, drift * (1 - w)) - _log_sinh_ratio(xp, drift)
    begun, soon = u > 1e-100, u < TAILS_SWITCH
    by = xp.where(begun, _log_left_by(xp, xp.where(begun & soon, u, TAILS_SWITCH), w, drift), -math.inf)
    after = _log_leaves_after(xp, xp.where(soon, TAILS_SWITCH, u), w, drift)
    rest = log_difference(xp, ever, xp.where(soon, by, after))
    by, after = xp.where(soon, by, rest), xp.where(soon, rest, after)
    mostly_over = by[0] > ever[0] + LOG_HALF
    return log_difference(xp, xp.where(mostly_over, after[0], by[1]), xp.where(mostly_over, after[1], by[0]))


def one_barrier_time(rng: Any, shape: Any, w: Any, speed: Any) -> Any:
    """An inverse Gaussian draw (Michael, Schucany and Haas), in a form that holds at zero drift."""
    y, pull = rng.standard_normal(shape) ** 2, w * speed
    u = 2 * w * w / (2 * pull + y + np.sqrt(y * (y + 4 * pull)))
    return np.where(rng.random(shape) * (w + speed * u) <= w, u, (w / speed) ** 2 / u)


def draw_time(rng: Any, w: Any, speed: Any) -> Any:
    """Times of leaving through 0, given that exit, for flat arrays. The drift's sign does not matter.

    Proposals ignore the barrier at 1, and are kept with the chance that their path missed it.
    """
    times, left = np.empty(len(w)), np.arange(len(w))
    while len(left):
        shape, start = (max(1, LEAST_BATCH // len(left)), len(left)), w[left]
        u = one_barrier_time(rng, shape, start, speed[left])
        alone = np.log(start) - 1.5 * np.log(u) - start**2 / (2 * u) - LOG_SQRT_2PI
        missed = log_density(np, u, start, np.sin(math.pi * start), np.cos(math.pi * start)) - alone
        kept = (-rng.standard_exponential(shape) < missed) | (u < 1e-100)
        times[left] = u[kept.argmax(axis=0), np.arange(len(left))]
        left = left[~kept.any(axis=0)]
    return times
