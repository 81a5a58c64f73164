"""Add to some draws the nodes that are drawn from their parents."""

from functools import partial

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import BoundModel, Factor
from dsl.backend.estimators.likelihood import some_draws
from dsl.backend.graph import ops
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.simplify import has_mask, simplify, zero_cells
from dsl.backend.graph.store import Floats, Ids, joined
from dsl.backend.sampling.draws import Draws
from dsl.grammar.errors import Error
from dsl.grammar.limits import ELEMENTS

MOST_ROUNDS = 5000  # of redrawing what breaks a constraint: enough where one draw in 500 meets it


def end_series_at_resets(model: BoundModel) -> None:
    """Follow the data's switches in a recurrence, such as `ifelse(first[i], 0.5, q[i])` in a long table.

    One series of all the trials then falls into one for each person, and those are drawn side by side.
    """
    graph, parents = model.graph, [cells for factor in model.factors for cells in factor.parents]
    cone = Cone(graph, parents)
    parts = [part for stage in cone.stages if stage.edges for part in stage.parts if has_mask(graph, part)]
    if parts:
        cone = Cone(graph, parents, [model.unknowns])  # what is drawn must not be computed
        counts = [factor.x for factor in model.factors if factor.distribution.discrete]
        zero, masked = zero_cells(cone, counts), graph.mask(*(part.ids for part in parts))
        choices = graph.mask(*(part.ids for part in parts if part.node.op is ops.WHERE))
        simplify(cone, zero, choices | (masked & zero))
        model.follow_links()


def add_forward_draws(draws: Draws, factors: list[Factor], seed: np.random.SeedSequence) -> None:
    """In three groups, each of which is drawn when it is first asked for.

    The groups are the parameters, the series that feed back on themselves, and the childless nodes. The last
    two are the many, and the first can be looked at without them.
    """
    graph = draws.model.graph
    parents = [cells for factor in factors for cells in factor.parents]
    cone = Cone(graph, parents, [source.cells for source in draws.sources])
    in_series = graph.mask(*(part.ids for stage in cone.stages if stage.edges for part in stage.parts))
    after_series, groups = cone.descendants(in_series), list[list[Factor]]([[], [], []])
    for factor in factors:
        is_parent, is_late = (factor.rows_with(marked, factor.x) for marked in (cone.reached, after_series))
        for group, rows in zip(groups, (is_parent & ~is_late, is_parent & is_late, ~is_parent), strict=True):
            group += factor.where(rows)
    for group, own_seed in zip(groups, seed.spawn(len(groups)), strict=True):
        draws.add_forward(Roles(forward=group), own_seed)


def add_constrained_draws(
    draws: Draws, walls: Ids, factors: list[Factor], seed: np.random.SeedSequence
) -> list[Factor]:
    """Draw the rows of these factors that the walls depend on, until no wall is minus infinity.

    Returns the other rows. The existing draws are conditioned on, and never redrawn.
    """
    graph = draws.model.graph
    cone = Cone(graph, [walls], [source.cells for source in draws.sources])
    walled = [part.x for factor in factors for part in factor.where(factor.rows_with(cone.reached, factor.x))]
    walls = walls[cone.descendants(graph.mask(*walled))[walls]]
    draws.add(
        joined(walled), partial(_redrawn_until_met, draws.for_fork(draws.model), cone, walled, walls), seed
    )
    return [part for factor in factors for part in factor.where(~factor.rows_with(cone.reached, factor.x))]


def _redrawn_until_met(
    given: Draws, cone: Cone, rows: list[Ids], walls: Ids, rng: np.random.Generator
) -> Floats:
    """Unknowns that share no wall, such as two people's, are accepted apart. Together they seldom would."""
    from scipy.sparse import csgraph, csr_array

    size, cells = len(cone.computed), joined(rows)
    groups = np.zeros(size, np.intp)
    if (pairs := cone.influence(cells, ELEMENTS.value)) is not None:
        firsts_of_rows = joined([x.reshape(len(x), -1)[:, :1].repeat(x[0].size, axis=1) for x in rows])
        ends = joined([pairs[0], firsts_of_rows]), joined([cells[pairs[1]], cells])
        edges = csr_array((np.ones(len(ends[0]), bool), ends), (size, size))
        groups = csgraph.connected_components(edges, directed=False)[1]
    shares_group = csr_array(groups[walls][:, None] == groups[cells])

    values, pending = np.full((given.count, len(cells)), np.nan), np.arange(given.count)
    for _ in range(MOST_ROUNDS):
        tried = some_draws(given, pending[None]).simulate(joined([cells, walls]), rng)[0]
        is_broken = (~(tried[:, len(cells) :] > -np.inf)).astype(float) @ shares_group > 0
        values[pending] = np.where(
            np.isnan(values[pending]) & ~is_broken, tried[:, : len(cells)], values[pending]
        )
        if not (pending := pending[np.isnan(values[pending]).any(axis=1)]).size:
            return values
    raise Error(f"no draws of {given.model.listed(cells)} were found that meet the constraints on them")
