"""Masses, quantiles and bounded draws of a scalar distribution, all from the logs of its two tails."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.namespace import NUMPY
from dsl.backend.graph.store import Op
from dsl.backend.numerics.elementary import LOG_HALF, log_complement, log_difference

SCIPY_REACH = -600.0  # the least log tail at which SciPy's inverse functions are accurate
HALVINGS = 64  # enough to find any float
SEARCH_WIDTH = 709.0  # a search runs over log(x - low), or asinh(x), out to this
COUNT_WIDTH = 37.0  # and for a count, to the last whole float
SLIVER = 1e-10  # so small a share of a tail is too fine to invert, and has a level density
COUNT_FUZZ = 1e-13  # so that the quantile of a count's own cdf is that count


@dataclass(frozen=True, eq=False)
class Tails:
    name: str
    # (xp, x, *parameters) -> log P(X <= x) and log P(X > x), for x strictly inside the support
    inside: Callable[..., tuple[Any, Any]]
    support: Callable[..., tuple[Any, Any]]  # as the distribution's, here on arrays
    discrete: bool = False
    # (xp, log lower tail, log upper tail, *parameters) -> x, in closed form
    inverse: Callable[..., Any] | None = None
    # The same through SciPy, which is for NumPy only and need not reach the far tails.
    scipy_inverse: Callable[..., Any] | None = None
    ranks: tuple[int, ...] = ()
    builtin: bool = True

    def at(self, xp: Any, x: Any, *parameters: Any) -> tuple[Any, Any]:
        """The log tails at any x."""
        low, high = self.support(*parameters)
        x = xp.floor(x) if self.discrete else x
        under, over = (x < low if self.discrete else x <= low), x >= high
        harmless = self._from_line(xp, -0.1, low, high)
        lower, upper = self.inside(xp, xp.where(under | over, harmless, x), *parameters)
        return (
            xp.where(under, -math.inf, xp.where(over, 0.0, lower)),
            xp.where(under, 0.0, xp.where(over, -math.inf, upper)),
        )

    def _below(self, xp: Any, bound: Any, *parameters: Any) -> tuple[Any, Any]:
        """The tails just under a lower bound, which is itself included."""
        return self.at(xp, xp.ceil(bound) - 1 if self.discrete else bound, *parameters)

    def _between(self, xp: Any, lower: Any, upper: Any, *parameters: Any) -> Any:
        left, right = self._below(xp, lower, *parameters), self.at(xp, upper, *parameters)
        high = left[0] > LOG_HALF
        return log_difference(xp, xp.where(high, left[1], right[0]), xp.where(high, right[1], left[0]))

    def _op(self, kind: str, function: Callable[..., Any], ends: int = 1, jumps: bool = False) -> Op:
        return Op(
            f"{self.name}.{kind}",
            function,
            self.ranks and (0,) * ends + self.ranks,
            jumps=jumps,
            builtin=self.builtin,
        )

    @cached_property
    def _mass_ops(self) -> tuple[Op, Op, Op]:
        return (
            self._op("log_cdf", lambda *args: self.at(*args)[0]),
            self._op("log_survival", lambda *args: self._below(*args)[1]),
            self._op("log_between", self._between, ends=2),
        )

    def log_mass(self, lower: Any, upper: Any, *parameters: Cells) -> Cells:
        cdf, survival, between = self._mass_ops
        if lower is None:
            return apply(cdf, math.inf if upper is None else upper, *parameters)
        if upper is None:
            return apply(survival, lower, *parameters)
        return apply(between, lower, upper, *parameters)

    def _from_line(self, xp: Any, t: Any, low: Any, high: Any) -> Any:
        """An increasing map from the real line onto the support."""
        open_below, open_above = (isinstance(end, float) and math.isinf(end) for end in (low, high))
        if open_below:
            x = xp.sinh(t) if open_above else high - xp.exp(-t)
            return xp.round(x) if self.discrete else x
        if self.discrete:
            return xp.minimum(low + xp.floor(xp.exp(t)), high)
        return low + (xp.exp(t) if open_above else (high - low) / (1 + xp.exp(-t)))

    def _search(self, xp: Any, lower: Any, upper: Any, *parameters: Any) -> Any:
        """The least x with these log tails, by bisection."""
        low, high = self.support(*parameters)
        use_upper, fuzz = upper < lower, COUNT_FUZZ * self.discrete

        def point(t: Any) -> Any:
            return self._from_line(xp, t, low, high)

        def halve(step: Any, ends: Any) -> Any:
            if (
                self.discrete
                and not xp.traced
                and step > 1
                and not (point(ends[1]) - point(ends[0]) > 1).any()
            ):
                return ends
            middle = (ends[0] + ends[1]) / 2
            tails = self.at(xp, point(middle), *parameters)
            reached = xp.where(use_upper, tails[1] <= upper + fuzz, tails[0] >= lower - fuzz)
            middle = xp.where(xp.isnan(tails[0]), math.nan, middle)
            return xp.where(reached, ends[0], middle), xp.where(reached | xp.isnan(middle), middle, ends[1])

        leading = (np.shape(each)[: np.ndim(each) - rank] for each, rank in self._ranked(parameters))
        shape = np.broadcast_shapes(np.shape(lower), *leading)
        least, most = (-COUNT_WIDTH, COUNT_WIDTH) if self.discrete else (-SEARCH_WIDTH, SEARCH_WIDTH)
        ends = xp.repeat_steps(HALVINGS, halve, (xp.full(shape, least), xp.full(shape, most)))
        return point(ends[1])

    def _ranked(self, parameters: Any) -> Any:
        return zip(parameters, self.ranks or (0,) * len(parameters), strict=True)

    def pick(self, chosen: Any, parameters: Any) -> list[Any]:
        """The parameters of the chosen elements."""
        return [
            np.broadcast_to(each, chosen.shape + np.shape(each)[np.ndim(each) - rank :])[chosen]
            for each, rank in self._ranked(parameters)
        ]

    def invert(self, xp: Any, lower: Any, upper: Any, *parameters: Any) -> Any:
        if self.inverse:
            return self.inverse(xp, lower, upper, *parameters)
        if xp.traced:
            return self._differentiable_search(xp, lower, upper, *parameters)
        if not self.scipy_inverse:
            return self._search(xp, lower, upper, *parameters)
        x = np.array(self.scipy_inverse(xp, lower, upper, *parameters))
        if (far := np.broadcast_to(np.minimum(lower, upper) < SCIPY_REACH, x.shape)).any():
            tails = (np.broadcast_to(each, x.shape)[far] for each in (lower, upper))
            x[far] = self._search(xp, *tails, *self.pick(far, parameters))
        return x

    def _differentiable_search(self, xp: Any, lower: Any, upper: Any, *parameters: Any) -> Any:
        """A Newton step of length zero gives the root its implicit derivatives."""
        from jax import jvp
        from jax.lax import stop_gradient

        given = (lower, upper, *parameters)
        x = self._search(xp, *stop_gradient(given))
        if self.discrete:
            return x

        def miss(x: Any, lower: Any, upper: Any, *parameters: Any) -> Any:
            tails = self.at(xp, x, *parameters)
            return xp.where(upper < lower, tails[1] - upper, tails[0] - lower)

        _, slope = jvp(lambda x: miss(x, *stop_gradient(given)), (x,), (xp.ones_like(x),))
        gap = miss(x, *given)
        step = xp.where(xp.isfinite(gap), gap, 0.0) / xp.where(slope != 0, slope, 1.0)
        return x - (step - stop_gradient(step))

    def _quantile(self, xp: Any, p: Any, *parameters: Any) -> Any:
        low, high = self.support(*parameters)
        inner = xp.where((p > 0) & (p < 1), p, 0.5)
        x = self.invert(xp, xp.log(inner), xp.log1p(-inner), *parameters)
        return xp.where(p == inner, x, xp.where(p == 0, low, xp.where(p == 1, high, math.nan)))

    @cached_property
    def _quantile_op(self) -> Op:
        return self._op("quantile", self._quantile, jumps=self.discrete)

    def quantile(self, p: Cells, *parameters: Cells) -> Cells:
        return apply(self._quantile_op, p, *parameters)

    def draw(self, rng: Any, shape: Any, *parameters: Any) -> Any:
        return self.draw_between(rng, shape, -np.inf, np.inf, *parameters)

    def draw_between(self, rng: Any, shape: Any, lower: Any, upper: Any, *parameters: Any) -> Any:
        """By inversion, from whichever tail the bounds lie in."""
        left, right = self._below(NUMPY, lower, *parameters), self.at(NUMPY, upper, *parameters)
        high = left[0] > LOG_HALF
        larger, smaller = np.where(high, left[1], right[0]), np.where(high, right[1], left[0])
        share = rng.random(shape)
        near = larger + np.log1p(share * np.expm1(smaller - larger))
        far = log_complement(NUMPY, near)
        x = self.invert(NUMPY, np.where(high, far, near), np.where(high, near, far), *parameters)
        if self.discrete:
            lower, upper = np.ceil(lower), np.floor(upper)
        elif (sliver := (larger - smaller < SLIVER) & np.isfinite(upper - lower)).any():
            x = np.where(sliver, lower + share * (upper - lower), x)
        return np.where((larger > -np.inf) & (lower <= upper), np.clip(x, lower, upper), np.nan)
