"""The standard normal's tails, in few operations: all come from one rational function, Mills's ratio."""

import math
from typing import Any

from dsl.backend.numerics.elementary import LOG_SQRT_2PI, polynomial

# A minimax fit to Phi(-t) / phi(t) over t >= 0, with a relative error of 4e-16.
# fmt: off
NUMERATOR = (
    1.0, 25.371379702695105, 318.4031756630379, 2546.575685109504, 14169.337346806753, 56614.88187655941,
    162303.95622079252, 322920.37337366707, 408035.68810964446, 254090.56594937146,
)
DENOMINATOR = (
    1.0, 25.37137970269444, 319.40317566336876, 2571.947064755879, 14485.740527270511, 59110.71455860306,
    175846.49537228467, 374695.62501715444, 545114.3684675774, 487324.4540546824, 202734.93961666583,
)
# fmt: on
FAR = 1e9  # beyond this, the ratio is lost in rounding beside t^2 / 2
NARROW = 3e-5  # an interval over which the trapezium rule is better than a difference of tails


def _mills(xp: Any, x: Any) -> Any:
    t = xp.minimum(xp.where(x < 0, -x, x), FAR)
    return polynomial(NUMERATOR, t) / polynomial(DENOMINATOR, t)


def log_mills(xp: Any, t: Any) -> Any:
    """log(Phi(-t) / phi(t)) for t >= 0."""
    return xp.log(_mills(xp, t) * (FAR / xp.maximum(t, FAR)))


def log_density(x: Any) -> Any:
    return -0.5 * x * x - LOG_SQRT_2PI


def phi(xp: Any, x: Any) -> Any:
    if not xp.traced:
        return xp.ndtr(x)
    tail = xp.exp(log_density(x)) * _mills(xp, x)
    return xp.where(x < 0, tail, 1 - tail)


def log_phi(xp: Any, x: Any) -> Any:
    if not xp.traced:
        return xp.log_ndtr(x)
    ratio, height = _mills(xp, x), log_density(x)
    return xp.log1p(xp.where(x < 0, ratio - 1, -xp.exp(height) * ratio)) + xp.where(x < 0, height, 0.0)


def log_phi_slope(xp: Any, x: Any) -> tuple[Any]:
    ratio, density = _mills(xp, x), xp.exp(log_density(x))
    return (xp.where(x < 0, 1.0, density) / xp.where(x < 0, ratio, 1 - density * ratio),)


def _between(xp: Any, low: Any, high: Any) -> tuple[Any, Any, Any, Any]:
    """The mass, measured by the density at the end nearer to zero if the interval lies in a tail.

    Also that nearer end (mirrored to be the upper), the other end's relative density, and which is measured.
    """
    flip = low > -high
    far, near = xp.where(flip, -high, low), xp.where(flip, -low, high)
    fall = xp.where(far > -math.inf, xp.exp(0.5 * (near - far) * (near + far)), 0.0)
    inner, outer = _mills(xp, near), fall * _mills(xp, far)
    narrow = (near - far) * (1 - far) < NARROW
    relative = xp.where(narrow, 0.5 * (near - far) * (1 + fall), inner - outer)
    measured = narrow | (near < 0)
    mass = xp.where(measured, relative, 1 - xp.exp(log_density(near)) * (inner + outer))
    return mass, near, fall, measured


def log_between(xp: Any, low: Any, high: Any) -> Any:
    """log(Phi(high) - Phi(low))."""
    mass, near, _, measured = _between(xp, low, high)
    return xp.where(low >= high, -math.inf, xp.log(mass) + xp.where(measured, log_density(near), 0.0))


def log_between_slopes(xp: Any, low: Any, high: Any) -> tuple[Any, Any]:
    mass, near, fall, measured = _between(xp, low, high)
    slope, valid = xp.where(measured, 1.0, xp.exp(log_density(near))) / mass, (low < high) & (mass > 0)
    steep, shallow = xp.where(valid, slope, 0.0), xp.where(valid, slope * fall, 0.0)
    return -xp.where(low > -high, steep, shallow), xp.where(low > -high, shallow, steep)


def inverse(xp: Any, lower: Any, upper: Any) -> Any:
    """z from the logs of its two tails."""
    smaller = xp.where(lower < upper, lower, upper)
    z = xp.ndtri(xp.exp(smaller)) if xp.traced else xp.ndtri_exp(smaller)
    return xp.where(lower < upper, z, -z)
