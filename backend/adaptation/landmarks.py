"""The few coordinates in which modes are likely to differ, and the values that their priors allow.

However many latent values a model has, its modes nearly always differ in the nodes of which it has few: a
mean, a scale, a period, a loading. The latent values then follow.
"""

from dataclasses import dataclass

import numpy as np

from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats, Ids, joined
from dsl.backend.lowering.target import Target

MOST_LANDMARKS = 24  # beyond these, a random choice stands for the rest
LARGEST_GROUP = 12  # elements of a statement that may be a mixture's components or a factor's loadings
MOST_SIMULATED = 500  # cells, so that drawing them takes milliseconds
PRIOR_DRAWS = 4096  # enough for a scan's finest grid to be evenly spread


@dataclass(frozen=True)
class Landmarks:
    places: Ids  # in the position
    ranges: list[Floats]  # for each, sorted values that span its prior
    groups: list[Ids]  # the places of each statement that has few elements


def find_landmarks(target: Target, point: Floats, settings: Floats, rng: np.random.Generator) -> Landmarks:
    blocks = sorted(target.coordinates.blocks, key=lambda block: block.coordinates.size)
    groups = [target.place[block.coordinates].ravel() for block in blocks]
    small = [group for group in groups if len(group) <= LARGEST_GROUP]
    places = rng.permutation(joined(small))[:MOST_LANDMARKS]
    # A model may have no small statement, or a mode for each person. Two elements of each other one would
    # show that.
    others = joined([rng.permutation(group)[:2] for group in groups[len(small) :]])
    places = np.append(places, others[: MOST_LANDMARKS - len(places)])
    drawn = _prior_draws(target, places, point, settings, rng)
    low, high = target.count_limits
    ranges = []
    for place in places.tolist():
        values = drawn.get(place, np.empty(0))
        if np.isfinite(values).sum() < PRIOR_DRAWS // 100:
            # A standardised or logit coordinate has this range, and a bounded count has its own.
            bounded = np.isfinite(high[place] - low[place])
            values = (
                rng.uniform(low[place], high[place], PRIOR_DRAWS)
                if bounded
                else rng.logistic(size=PRIOR_DRAWS)
            )
        ranges.append(np.sort(values[np.isfinite(values)]))
    return Landmarks(places, ranges, small)


def _prior_draws(
    target: Target, places: Ids, point: Floats, settings: Floats, rng: np.random.Generator
) -> dict[int, Floats]:
    """By place, for the coordinates whose nodes can be drawn forwards at little cost."""
    graph, factors = target.model.graph, target.model.factors
    undrawable = graph.mask(*(f.x for f in factors if not f.observed and (f.conditional or not f.drawable)))
    blocks = [
        block
        for block in target.coordinates.blocks
        if block.cells.size <= MOST_LANDMARKS
        and np.isin(own := target.place[block.coordinates], places).any()
        and not np.isin(own, target.standardised).any()
        and not undrawable[block.cells].any()
    ]
    cone = Cone(graph, [block.cells for block in blocks], [np.flatnonzero(undrawable)])
    barred = cone.descendants(undrawable)
    if cone.reached.sum() > MOST_SIMULATED:  # then only the nodes with fixed parents
        varying = ~graph.known[: graph.size]
        barred |= graph.mask(*(f.x[f.rows_with(varying, *f.parents)] for f in factors if not f.observed))
    blocks = [block for block in blocks if not barred[block.cells].any()]
    if not blocks:
        return {}
    (values,) = Program(graph, [joined([block.cells for block in blocks])]).evaluate(PRIOR_DRAWS, [], rng)
    points = np.broadcast_to(point, (PRIOR_DRAWS, len(point)))
    (free,) = target.inverse(blocks).evaluate(PRIOR_DRAWS, [*target.arguments(points, settings), values])
    own_places = target.place[joined([block.coordinates for block in blocks])]
    return dict(zip(own_places.tolist(), free.T, strict=True))
