"""The gamma function's relatives."""

from typing import Any

from dsl.backend.numerics.elementary import polynomial

STIRLING_FROM = 1e4  # above this, a difference of log gammas loses digits and Stirling's series does not
DIGAMMA_SERIES = (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12)


def digamma(xp: Any, x: Any) -> Any:
    """For positive x, and finite elsewhere: eight steps of the recurrence, then the asymptotic series."""
    x = xp.where(x > 1e-300, x, 1.0)
    near = xp.minimum(x, 1e30)
    # The steps pair up, as 1/(x+k) + 1/(x+7-k) = (2x+7) / (u + k(7-k)).
    u = near * (near + 7)
    outer, inner = u * (u + 6), (u + 10) * (u + 12)
    steps = (2 * near + 7) * ((2 * u + 6) * inner + (2 * u + 22) * outer) / (outer * inner)
    r = 1 / (x + 8)
    return xp.log(x + 8) - r * (0.5 + r * polynomial(DIGAMMA_SERIES, r * r)) - steps


def log_rising(xp: Any, a: Any, n: Any) -> Any:
    """log Gamma(a + n) - log Gamma(a), however large a is. It is 0 at n = 0, even for a = 0."""
    large = (a + n - 0.5) * xp.log1p(n / a) + n * (xp.log(a) - 1) - n / (12 * a * (a + n))
    return xp.where(n == 0, 0.0, xp.where(a > STIRLING_FROM, large, xp.gammaln(a + n) - xp.gammaln(a)))


def log_rising_slopes(xp: Any, a: Any, n: Any) -> tuple[Any, Any]:
    top = digamma(xp, a + n)
    ratio = n / (a * (a + n))
    large = xp.log1p(n / a) + ratio * (0.5 + 1 / (6 * a))
    return xp.where(a > STIRLING_FROM, large, top - digamma(xp, a)), top
