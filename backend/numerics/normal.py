"""The standard normal's tails, in few operations."""

import math
from typing import Any

from dsl.backend.numerics.elementary import LOG_SQRT_2PI, log_difference


def log_phi(xp: Any, x: Any) -> Any:
    return xp.log_ndtr(x)


def log_between(xp: Any, low: Any, high: Any) -> Any:
    flip = low > 0
    return log_difference(
        xp, log_phi(xp, xp.where(flip, -low, high)), log_phi(xp, xp.where(flip, -high, low))
    )


def log_between_slopes(xp: Any, low: Any, high: Any) -> tuple[Any, Any]:
    mass = log_between(xp, low, high)
    slopes = [
        xp.where(mass > -math.inf, xp.exp(-0.5 * z * z - LOG_SQRT_2PI - mass), 0.0) for z in (low, high)
    ]
    return -slopes[0], slopes[1]


def inverse(xp: Any, lower: Any, upper: Any) -> Any:
    """z from the logs of its two tails."""
    smaller = xp.minimum(lower, upper) if not xp.traced else xp.where(lower < upper, lower, upper)
    z = xp.ndtri(xp.exp(smaller)) if xp.traced else xp.ndtri_exp(smaller)
    return xp.where(lower < upper, z, -z)
