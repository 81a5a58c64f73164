"""JAGS's observable functions: a condition on the parents if observed, and a plain function if not."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dsl.backend.distributions import Condition, Distribution
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells, apply, concatenate
from dsl.backend.graph.store import Op
from dsl.grammar import ir
from dsl.grammar.errors import Error


class Observable(NamedTuple):
    distribution: Distribution
    function: Callable[..., Cells]
    ends: Callable[..., tuple[Cells, Cells]] | None = None  # the interval that holds the first parameter
    open_below: bool = False  # whether that interval leaves out its lower end


def _interval_ends(y: Cells, t: Cells, cuts: Cells) -> tuple[Cells, Cells]:
    edge = cuts.lift(math.inf).broadcast_to((len(cuts), 1))
    edges = concatenate([-edge, cuts, edge]).broadcast_to((len(y), cuts.shape[1] + 2))
    place = np.clip(np.nan_to_num(y.value), 0, cuts.shape[1]).astype(np.intp)
    return edges[np.arange(len(y)), place], edges[np.arange(len(y)), place + 1]


def _rounded(xp: Any, x: Any, digits: Any) -> Any:
    """As in JAGS, a tie goes to the even digit, and only the fraction is scaled."""
    digits = xp.floor(digits + 0.5)
    scale, whole = 10.0 ** xp.abs(digits), xp.trunc(x)
    return xp.where(digits > 0, whole + xp.rint((x - whole) * scale) / scale, xp.rint(x / scale) * scale)


def _rounding_end(xp: Any, y: Any, digits: Any, side: Any) -> Any:
    """The last number on one side of y that still rounds to it. Which that is depends on how ties fall."""
    unit = 10.0 ** -xp.floor(digits + 0.5)
    halfway = y + side * unit / 2
    step = side * xp.abs(xp.nextafter(halfway, math.inf) - halfway)
    end = halfway
    for offset in range(-TIE_SEARCH, TIE_SEARCH + 1):
        tried = halfway + offset * step
        end = xp.where(xp.abs(_rounded(xp, tried, digits) - y) < unit / 2, tried, end)
    return end


TIE_SEARCH = 4  # floating-point numbers on each side of a halfway point, which is off by no more
ROUNDED = Op("rounded", _rounded, jumps=True)
ROUNDING_END = Op("rounding_end", _rounding_end, jumps=True)


def _round_ends(y: Cells, t: Cells, digits: Cells) -> tuple[Cells, Cells]:
    return apply(ROUNDING_END, y, digits, -1), apply(ROUNDING_END, y, digits, 1)


def _between(ends: Callable[..., tuple[Cells, Cells]], open_below: bool) -> Callable[..., list[Condition]]:
    def conditions(y: Cells, t: Cells, other: Cells) -> list[Condition]:
        lower, upper = ends(y, t, other)
        text = "its first argument to lie in the interval that its value names"
        return [Condition(lower, t, text, open_below), Condition(t, upper, text)]

    return conditions


def _interval_conditions(y: Cells, t: Cells, cuts: Cells) -> list[Condition]:
    ascending = [Condition(cuts[:, :-1], cuts[:, 1:], "cutpoints in ascending order")]
    return ascending * (cuts.shape[1] > 1) + _between(_interval_ends, open_below=True)(y, t, cuts)


def _certain(y: Cells, *parameters: Cells) -> Cells:
    return y.lift(0)


DINTERVAL = Observable(
    Distribution(
        "dinterval",
        ("t", "c"),
        _certain,
        None,
        support=lambda t, c: (0, c.shape[1]),
        conditions=_interval_conditions,
        discrete=True,
        ranks=(0, 1),
    ),
    lambda t, cuts: (cuts < t[:, None]).sum(),
    _interval_ends,
    open_below=True,
)
DROUND = Observable(
    Distribution("dround", ("t", "d"), _certain, None, conditions=_between(_round_ends, open_below=False)),
    lambda t, digits: apply(ROUNDED, t, digits),
    _round_ends,
)
SUM_TOLERANCE = 1e-8
DSUM = Observable(
    Distribution(
        "dsum",
        ("terms",),
        _certain,
        None,
        conditions=lambda y, terms: [
            Condition(sym.absolute(terms.sum() - y), SUM_TOLERANCE, "terms that sum to its value")
        ],
        ranks=(1,),
    ),
    Cells.sum,
)
OBSERVABLES = {"dinterval": DINTERVAL, "dround": DROUND, "dsum": DSUM, "sum": DSUM}


def lookup(call: ir.Call) -> Observable | None:
    found = OBSERVABLES.get(call.function)
    if found and found is not DSUM and len(call.arguments) != 2:
        raise Error(f"{call.function} takes 2 arguments, not {len(call.arguments)}", call.span)
    if found and not call.arguments:
        raise Error(f"{call.function} takes at least 1 argument", call.span)
    return found
