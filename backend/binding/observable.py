"""JAGS's observable functions: a condition on the parents if observed, and a plain function if not."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsl.backend.binding.factors import BoundModel, Factor, Interval
from dsl.backend.distributions import Condition, Distribution
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells, concatenate
from dsl.grammar import ir
from dsl.grammar.errors import Error


class Observable(NamedTuple):
    distribution: Distribution
    function: Callable[..., Cells]
    ends: Callable[..., tuple[Cells, Cells]] | None = None  # the interval that holds the first parameter


def _interval_ends(y: Cells, t: Cells, cuts: Cells) -> tuple[Cells, Cells]:
    edge = cuts.lift(math.inf).broadcast_to((len(cuts), 1))
    edges = concatenate([-edge, cuts, edge]).broadcast_to((len(y), cuts.shape[1] + 2))
    place = np.clip(np.nan_to_num(y.value), 0, cuts.shape[1]).astype(np.intp)
    return edges[np.arange(len(y)), place], edges[np.arange(len(y)), place + 1]


def _round_ends(y: Cells, t: Cells, digits: Cells) -> tuple[Cells, Cells]:
    half = 0.5 * sym.power(10, -digits)
    return y - half, y + half


def _between(
    name: str, parameters: tuple[str, ...], ends: Callable[..., tuple[Cells, Cells]], **more: object
) -> Distribution:
    def conditions(y: Cells, t: Cells, other: Cells) -> list[Condition]:
        lower, upper = ends(y, t, other)
        text = "its first argument to lie in the interval that its value names"
        return [Condition(lower, t, text, strict=name == "dinterval"), Condition(t, upper, text)]

    return replace(
        Distribution(name, parameters, lambda y, *_: y.lift(0), None, conditions=conditions), **more
    )  # type: ignore[arg-type]


DINTERVAL = Observable(
    _between(
        "dinterval",
        ("t", "c"),
        _interval_ends,
        ranks=(0, 1),
        discrete=True,
        support=lambda t, c: (0, c.shape[1]),
    ),
    lambda t, cuts: (cuts < t[:, None]).sum(),
    _interval_ends,
)
DROUND = Observable(
    _between("dround", ("t", "d"), _round_ends),
    lambda t, digits: sym.floor(t * sym.power(10, digits) + 0.5) / sym.power(10, digits),
    _round_ends,
)
SUM_TOLERANCE = 1e-8
DSUM = Observable(
    Distribution(
        "dsum",
        ("terms",),
        lambda y, terms: y.lift(0),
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
    return found


def absorb_intervals(model: BoundModel) -> None:
    """Turn each observed, fixed interval around a plain unknown into censoring of that unknown."""
    graph = model.graph
    lower, upper = np.full(graph.size, -np.inf), np.full(graph.size, np.inf)
    plain = graph.mask(*(each.x for each in model.factors if not each.observed and each.x.ndim == 1))
    kept = []
    for factor in model.factors:
        observable = OBSERVABLES.get(factor.statement.distribution.function)
        if not observable or not observable.ends:
            kept.append(factor)
            continue
        t = np.broadcast_to(factor.parameters[0], len(factor))
        low, high = observable.ends(Cells(graph, factor.x), *factor.arguments(graph))
        rows = plain[t] & low.known & high.known
        open_end = np.nextafter(low.value, np.inf) if observable is DINTERVAL else low.value
        np.maximum.at(lower, t[rows], np.where(np.isfinite(low.value), open_end, -np.inf)[rows])
        np.minimum.at(upper, t[rows], high.value[rows])
        kept += factor.where(~rows)
    model.factors = []
    bounded = np.isfinite(lower) | np.isfinite(upper)
    for factor in kept:
        rows = factor.rows_with(bounded, factor.x)
        model.factors += factor.where(~rows)
        for censored in factor.where(rows):
            ends = []
            given = lower[censored.x], upper[censored.x]
            if censored.distribution.discrete:
                given = np.ceil(given[0]), np.floor(given[1])
            for new, old, tighter in zip(
                given, censored.censoring.cells(graph), (sym.maximum, sym.minimum), strict=True
            ):
                end = old if np.isinf(new).all() else Cells(graph, graph.constants(new))
                ends.append(
                    None
                    if end is None
                    else (end if old is None or end is old else tighter(old, end)).resolved
                )
            model.add_unknown(replace(censored, censoring=Interval(*ends)))
    model.follow_links()
