"""Logs of both tails of the gamma and beta distributions, differentiable in every argument.

The smaller tail is a continued fraction times the density's kernel (DLMF 8.9.1, 8.9.2 and 8.17.22), so it
never underflows. Under NumPy, SciPy's faster functions serve wherever they do not underflow.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dsl.backend.numerics.elementary import both_tails

MOST_TERMS = 20_000  # near the centre, convergence takes about the square root of the shapes
TOLERANCE = 1e-15
UNDERFLOW = 1e-250
GAMMA_SWITCH = 0.9  # the lower tail's fraction divides by zero at x = a + 1

# (xp, n, *arguments) -> (a_n, b_n) of b_0 + a_1 / (b_1 + a_2 / (b_2 + ...))
Terms = Callable[..., tuple[Any, Any]]


def _lentz_start(xp: Any, terms: Terms, args: Any) -> tuple[Any, Any, Any]:
    first = terms(xp, 0.0, *args)[1] + 0 * args[0]
    return first, first, 0 * first


def _lentz_step(xp: Any, terms: Terms, n: Any, state: Any, args: Any) -> tuple[Any, Any]:
    value, c, d = state
    a, b = terms(xp, n, *args)
    c, d = b + a / c, 1 / (b + a * d)
    return (value * c * d, c, d), c * d - 1


@cache
def _traced_fraction(xp: Any, terms: Terms) -> Any:
    """The fraction with forward derivatives, since a loop of unknown length cannot be reversed."""
    import jax

    def converge(args: Any, direction: Any) -> Any:
        def step(loop: Any) -> Any:
            n, state, slope, _ = loop
            (state, change), (slope, slope_change) = jax.jvp(
                lambda *both: _lentz_step(xp, terms, n, *both), (state, args), (slope, direction)
            )
            # At whole shapes the fraction ends early, but its derivative goes on.
            return n + 1, state, slope, (xp.abs(change) + 1e-3 * xp.abs(slope_change) > TOLERANCE).any()

        start = jax.jvp(lambda args: _lentz_start(xp, terms, args), (args,), (direction,))
        loop: Any = (1.0, *start, True)
        _, state, slope, _ = jax.lax.while_loop(lambda loop: loop[3] & (loop[0] < MOST_TERMS), step, loop)
        return state[0], slope[0]

    def along(args: Any, index: int) -> Any:
        return converge(args, tuple(xp.full_like(arg, i == index) for i, arg in enumerate(args)))

    def derivative(args: Any, tangents: Any) -> Any:
        moving = [
            i for i, each in enumerate(tangents) if type(each) is not jax.custom_derivatives.SymbolicZero
        ]
        results = {i: along(tuple(args), i) for i in moving}
        return results[moving[0]][0], sum(results[i][1] * tangents[i] for i in moving)

    fraction = jax.custom_jvp(lambda *args: along(args, -1)[0])
    fraction.defjvp(derivative, symbolic_zeros=True)
    return fraction


def _fraction(xp: Any, terms: Terms, *args: Any) -> Any:
    args = tuple(xp.broadcast_arrays(*(xp.asarray(each, dtype=float) for each in args)))
    if xp.traced:
        return _traced_fraction(xp, terms)(*args)
    state = _lentz_start(xp, terms, args)
    for n in range(1, MOST_TERMS):
        state, change = _lentz_step(xp, terms, float(n), state, args)
        if not (np.abs(change) > TOLERANCE).any():
            break
    return state[0]


def _mend_underflow(
    xp: Any, lower: Any, upper: Any, exact: Callable[..., Any], *args: Any
) -> tuple[Any, Any]:
    smaller = np.minimum(lower, upper)
    tails = both_tails(xp, np.log(smaller), upper < lower)
    if (far := smaller < UNDERFLOW).any():
        mended = exact(xp, *(np.broadcast_to(each, far.shape)[far] for each in args))
        tails[0][far], tails[1][far] = mended
    return tails


def _gamma_terms(xp: Any, n: Any, a: Any, x: Any) -> tuple[Any, Any]:
    upper = x > a + GAMMA_SWITCH
    below = xp.where(n % 2 == 1, -(a + (n - 1) / 2), n / 2) * x
    return xp.where(upper, n * (a - n), below), xp.where(upper, x + 2 * n + 1 - a, a + n)


def _gamma_tails(xp: Any, a: Any, log_x: Any) -> tuple[Any, Any]:
    x = xp.exp(log_x)
    near = a * log_x - x - xp.gammaln(a) - xp.log(_fraction(xp, _gamma_terms, a, x))
    return both_tails(xp, near, x > a + GAMMA_SWITCH)


def gamma_tails(xp: Any, a: Any, log_x: Any) -> tuple[Any, Any]:
    """log P(X <= x) and log P(X > x) for a gamma of shape a and rate 1."""
    if xp.traced:
        return _gamma_tails(xp, a, log_x)
    x = np.exp(log_x)
    return _mend_underflow(xp, xp.gammainc(a, x), xp.gammaincc(a, x), _gamma_tails, a, log_x)


def _beta_terms(xp: Any, n: Any, a: Any, b: Any, x: Any) -> tuple[Any, Any]:
    m = n // 2
    top = xp.where(n % 2 == 1, -(a + m) * (a + b + m), m * (b - m))
    return top * x / ((a + (n - 1)) * (a + n)), 1.0


def _beta_tails(xp: Any, a: Any, b: Any, x: Any, y: Any) -> tuple[Any, Any]:
    upper = x * (b + 1) > y * (a + 1)
    kernel = a * xp.log(x) + b * xp.log(y) + xp.gammaln(a + b) - xp.gammaln(a) - xp.gammaln(b)
    a, b, x = xp.where(upper, b, a), xp.where(upper, a, b), xp.where(upper, y, x)
    return both_tails(xp, kernel - xp.log(a * _fraction(xp, _beta_terms, a, b, x)), upper)


def beta_tails(xp: Any, a: Any, b: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """log P(X <= x) and log P(X > x) for a beta. y is 1 - x, which the caller may know more accurately."""
    if xp.traced:
        return _beta_tails(xp, a, b, x, y)
    flip = x > y
    first, second, near = np.where(flip, b, a), np.where(flip, a, b), np.minimum(x, y)
    inner = xp.betainc(first, second, near)
    outer = np.array(1 - inner)
    if (lossy := outer < 1e-3).any():  # the complement is a much slower function
        outer[lossy] = xp.betaincc(*(each[lossy] for each in np.broadcast_arrays(first, second, near)))
    lower, upper = np.where(flip, outer, inner), np.where(flip, inner, outer)
    return _mend_underflow(xp, lower, upper, _beta_tails, a, b, x, y)
