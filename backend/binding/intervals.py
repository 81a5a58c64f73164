"""An observed `dinterval` or `dround` around a plain unknown is censoring of that unknown."""

from dataclasses import replace

import numpy as np

from dsl.backend.binding.factors import BoundModel, Constraint, Factor, Interval
from dsl.backend.binding.observable import DINTERVAL, OBSERVABLES
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells, broadcast
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Ids, Mask

WITH_INTERVALS = {
    observable.distribution: observable for observable in OBSERVABLES.values() if observable.ends
}


def absorb_intervals(model: BoundModel) -> None:
    intervals = [factor for factor in model.factors if factor.distribution in WITH_INTERVALS]
    if not intervals:
        return
    graph = model.graph
    model.factors = [factor for factor in model.factors if factor not in intervals]
    sides = [_sides(model, factor) for factor in intervals]
    t, low, high = (Cells(graph, np.concatenate([own[side] for own in sides])) for side in range(3))
    scalar_unknowns = [factor.x for factor in model.factors if not factor.observed and factor.x.ndim == 1]
    plain = graph.mask(*scalar_unknowns)[t.ids]
    fixed = plain & low.known & high.known
    # A node can take one pair of unknown bounds, if they do not depend on it.
    once = np.bincount(t.ids[~fixed], minlength=graph.size)[t.ids] == 1
    moving = plain & ~fixed & once & ~Cone(graph, [low.ids, high.ids]).reached[t.ids]

    cells, place = np.unique(t.ids[fixed], return_inverse=True)
    floors, ceilings = np.full(len(cells), -np.inf), np.full(len(cells), np.inf)
    np.maximum.at(floors, place, low.value[fixed])
    np.minimum.at(ceilings, place, high.value[fixed])
    offsets = np.cumsum([len(factor) for factor in intervals])[:-1]
    for factor, own, rows in zip(intervals, sides, np.split(fixed | moving, offsets), strict=True):
        model.factors += factor.where(~rows)
        model.absorbed += factor.where(rows)
        _imply_order(model, factor, own, ~rows)
    _censor(model, cells, graph.constants(floors), graph.constants(ceilings))
    _censor(model, t.ids[moving], low.ids[moving], high.ids[moving])


def _sides(model: BoundModel, factor: Factor) -> list[Ids]:
    """Each row's subject t, and the ends of the interval that holds it, both included."""
    graph, observable = model.graph, WITH_INTERVALS[factor.distribution]
    assert observable.ends
    t, other = factor.arguments(graph)
    t, low, high = broadcast(t, *observable.ends(Cells(graph, factor.x), t, other))
    counts = graph.mask(*(factor.x for factor in model.factors if factor.distribution.discrete))[t.resolved]
    if counts.any():
        whole = sym.floor(low) + 1 if observable.open_below else -sym.floor(-low), sym.floor(high)
        low, high = (sym.where(t.lift(counts), *pair) for pair in zip(whole, (low, high), strict=True))
    return [side.resolved for side in (t, low, high)]


def _imply_order(model: BoundModel, factor: Factor, sides: list[Ids], left: Mask) -> None:
    """Unknown cutpoints must ascend, and a subject that is not censored must lie between two of them."""
    graph, (t, low, high) = model.graph, (side[left] for side in sides)
    unknown = graph.mask(model.unknowns)
    pairs = [(low, t, False), (t, high, False)]
    if factor.distribution is DINTERVAL.distribution:
        cuts = factor.parameters[1]
        pairs.append((cuts[:, :-1].ravel(), cuts[:, 1:].ravel(), True))
    for below, above, strict in pairs:
        wanted = ~(graph.known[below] & graph.known[above]) if strict else unknown[below] & unknown[above]
        if wanted.any():
            model.implied.append(Constraint(below[wanted], above[wanted], factor.span, strict))


def _censor(model: BoundModel, cells: Ids, lows: Ids, highs: Ids) -> None:
    graph, factors = model.graph, model.factors
    place = np.full(graph.size, -1)
    place[graph.resolve(cells)] = np.arange(len(cells))
    model.factors = []
    for factor in factors:
        rows = factor.rows_with(place >= 0, factor.x)
        model.factors += factor.where(~rows)
        for own in factor.where(rows):
            ends = (end[place[own.x]] for end in (lows, highs))
            bounds = Interval(*(None if np.isinf(graph.value[end]).all() else end for end in ends))
            model.add_unknown(replace(own, censoring=own.censoring.within(bounds, graph)))
    model.follow_links()
