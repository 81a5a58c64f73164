"""Terms that several densities share."""

from functools import partial
from typing import Any

from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import log_gamma, where
from dsl.backend.numerics import gamma

log_rising = partial(apply, Op("log_rising", gamma.log_rising, partials=gamma.log_rising_slopes))


def log_choose(n: Cells, k: Cells) -> Cells:
    return log_gamma(n + 1) - log_gamma(k + 1) - log_gamma(n - k + 1)


def log_beta(a: Cells, b: Cells) -> Cells:
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def choose(test: Cells, yes: Any, no: Any) -> Cells:
    """A `where` that shapes the program only if its test is a literal, never by the data."""
    return (
        where(test, yes, no) if test.graph.literal[test.resolved].all() else apply(ops.WHERE, test, yes, no)
    )
