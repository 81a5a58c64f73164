"""Counts whose tails have no closed form, and are summed term by term."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from dsl.backend.distributions.base import Condition
from dsl.backend.distributions.categorical import categorical_draw
from dsl.backend.distributions.counts import binomial_draw
from dsl.backend.distributions.family import SHAPE, TRIALS, Domain, family, guarded, positive, variant, whole
from dsl.backend.distributions.tails import Tails
from dsl.backend.distributions.terms import log_choose, log_rising
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.namespace import NUMPY
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import log
from dsl.backend.numerics.elementary import both_tails, log_sum
from dsl.grammar.errors import Error
from dsl.grammar.limits import ELEMENTS


@dataclass(frozen=True, eq=False)
class Table:
    """A count by the unnormalised log weights of 0, 1, 2 and so on."""

    name: str
    weight: Callable[..., Any]  # (xp, j, *parameters), for j in the support
    support: Callable[..., tuple[Any, Any]]
    most: Callable[..., Any]  # (*values) -> a bound on the count, ignoring values that are NaN

    def length(self, *values: Any) -> int:
        """A power of two, so that other data seldom change the program."""
        if np.isnan(most := np.max(self.most(*values))):
            raise Error(f"here {self.name} needs the data to fix its greatest possible count")
        ELEMENTS.check(most * np.broadcast(*values).size, f"the table of {self.name}'s probabilities")
        return 1 << int(max(most, 1)).bit_length()

    def weights(self, xp: Any, length: int, *parameters: Any) -> Any:
        parameters = tuple(xp.asarray(each)[..., None] for each in parameters)
        (low, high), j = self.support(*parameters), np.arange(float(length))
        return self.weight(xp, xp.clip(j, low, high), *parameters) + xp.where(
            (j < low) | (j > high), -math.inf, 0.0
        )

    def log_total(self, *parameters: Cells) -> Cells:
        return apply(_operations(self, self.length(*(each.value for each in parameters)))[0], *parameters)

    def tails(self, parameters: Any) -> Tails:
        return _operations(self, self.length(*(each.value for each in parameters)))[1]

    def draw_between(self, rng: Any, shape: Any, lower: Any, upper: Any, *arrays: Any) -> Any:
        j = np.arange(self.length(*arrays))
        inside = (j >= np.asarray(lower)[..., None]) & (j <= np.asarray(upper)[..., None])
        weights = np.where(inside, self.weights(NUMPY, len(j), *arrays), -np.inf)
        return categorical_draw(rng, shape, np.exp(weights - weights.max(axis=-1, keepdims=True))) - 1

    def fields(self, domains: dict[str, Domain]) -> dict[str, Any]:
        def draw_between(rng: Any, shape: Any, lower: Any, upper: Any, *arrays: Any) -> Any:
            draw = guarded(
                lambda rng, shape, *safe: self.draw_between(rng, shape, lower, upper, *safe),
                [*domains.values()],
                0,
            )
            return draw(rng, shape, *arrays)

        return {
            "support": self.support,
            "discrete": True,
            "log_mass": lambda lower, upper, *given: self.tails(given).log_mass(lower, upper, *given),
            "quantile": lambda p, *given: self.tails(given).quantile(p, *given),
            "draw_between": draw_between,
        }


@cache
def _operations(table: Table, length: int) -> tuple[Op, Tails]:
    def tails(xp: Any, x: Any, *parameters: Any) -> tuple[Any, Any]:
        weights, reached = table.weights(xp, length, *parameters), np.arange(length) <= x[..., None]
        lower, upper = (log_sum(xp, xp.where(side, weights, -math.inf)) for side in (reached, ~reached))
        return both_tails(xp, xp.where(upper < lower, upper, lower) - log_sum(xp, weights), upper < lower)

    name = f"{table.name}{length}"
    total = Op(f"{name}.log_total", lambda xp, *given: log_sum(xp, table.weights(xp, length, *given)))
    return total, Tails(name, tails, table.support, discrete=True)


def _log_choose(xp: Any, n: Any, k: Any) -> Any:
    return xp.gammaln(n + 1) - xp.gammaln(k + 1) - xp.gammaln(n - k + 1)


def _positive_part(x: Any) -> Any:
    return (x > 0) * x  # for cells and for arrays


_HYPERGEOMETRIC = Table(
    "dhyper",
    lambda xp, j, n1, n2, m1, psi: _log_choose(xp, n1, j) + _log_choose(xp, n2, m1 - j) + j * xp.log(psi),
    lambda n1, n2, m1, psi: (_positive_part(m1 - n2), n1 - _positive_part(n1 - m1)),
    lambda n1, n2, m1, psi: np.fmin(n1, m1),
)


def _hypergeometric_density(x: Cells, n1: Cells, n2: Cells, m1: Cells, psi: Cells) -> Cells:
    total = log_choose(n1 + n2, m1) if psi.is_literal(1).all() else _HYPERGEOMETRIC.log_total(n1, n2, m1, psi)
    return x * log(psi) + log_choose(n1, x) + log_choose(n2, m1 - x) - total


SIZE, ODDS = Domain("sizes that are not negative", 0), positive("odds ratio")
_GROUPS = {"n1": SIZE, "n2": SIZE, "m1": SIZE, "psi": ODDS}
HYPERGEOMETRIC = family(
    "dhyper",
    _GROUPS,
    _hypergeometric_density,
    lambda rng, shape, *arrays: _HYPERGEOMETRIC.draw_between(rng, shape, 0, np.inf, *arrays),
    conditions=lambda x, n1, n2, m1, psi: [Condition(m1, n1 + n2, "no more drawn than there are"), *whole(x)],
    **_HYPERGEOMETRIC.fields(_GROUPS),
)
WINBUGS_HYPERGEOMETRIC = variant(
    HYPERGEOMETRIC,
    "dhyper",
    {"n": SIZE, "m": SIZE, "N": SIZE, "psi": ODDS},
    lambda n, m, total, psi: (n, total - n, m, psi),
)

_BETA_BINOMIAL = Table(
    "dbetabin",
    lambda xp, j, a, b, n: _log_choose(xp, n, j) + xp.gammaln(a + j) + xp.gammaln(b + n - j),
    lambda a, b, n: (0.0, n),
    lambda a, b, n: n,
)
_TRIALS = {"a": SHAPE, "b": SHAPE, "n": TRIALS}
BETA_BINOMIAL = family(
    "dbetabin",
    _TRIALS,
    lambda x, a, b, n: log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n) + log_choose(n, x),
    lambda rng, shape, a, b, n: binomial_draw(rng, shape, rng.beta(a, b, shape), n),
    conditions=whole,
    **_BETA_BINOMIAL.fields(_TRIALS),
)

TABLE = [HYPERGEOMETRIC, BETA_BINOMIAL]
