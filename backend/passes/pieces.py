"""The log density as a list of pieces, each of which can be built for any choice of its rows and inputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import Constraint, Factor, wall
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Graph, Ids, Mask

FEW_STATES = 16  # with more, a regular grid of them is worth more than ruling some out
Change = Callable[[Ids], Ids]


@dataclass(eq=False)
class Piece:
    source: Factor | Constraint | None
    inputs: list[Ids]  # each with one row a term, or one shared row
    build: Callable[[Graph, Change, Mask], Cells]  # the mask has the cells whose bounds need no test

    def __len__(self) -> int:
        return len(self.inputs[0])


def pieces_of(roles: Roles, specialise: bool) -> list[Piece]:
    return [
        *(
            Piece(factor, [factor.x, *factor.parents], partial(_density, factor, specialise))
            for factor in (*roles.observed, *roles.sampled)
        ),
        *(Piece(factor, [factor.x, *factor.parents], partial(_mass, factor)) for factor in roles.censored),
        *(
            Piece(constraint, [constraint.low, constraint.high], partial(_constraint, constraint))
            for constraint in roles.constraints
        ),
        *(Piece(None, [ids], partial(_potential, ids)) for ids, _ in roles.potentials),
    ]


def _density(factor: Factor, specialise: bool, graph: Graph, change: Change, inside: Mask) -> Cells:
    with_bounds = not inside[factor.x].all()
    stated, factor = len(factor), factor.map(change)
    few_states = graph.sparse and len(factor) <= FEW_STATES * stated
    if specialise and few_states and factor.observed and factor.distribution.discrete:
        factor = replace(factor, x=graph.literals(graph.value[factor.x]))  # rules out states at once
    rows = max(map(len, (factor.x, *factor.parents)))
    return replace(factor, x=np.broadcast_to(factor.x, (rows, *factor.x.shape[1:]))).log_density(
        graph, with_bounds
    )


def _mass(factor: Factor, graph: Graph, change: Change, inside: Mask) -> Cells:
    factor = factor.map(change)
    x = Cells(graph, factor.x)
    about_parameters = [
        condition
        for condition in factor.conditions(graph, with_bounds=False)
        if not _reads(graph, condition, x)
    ]
    return sym.total(
        [factor.log_mass(graph, factor.censoring), *(wall(x, condition) for condition in about_parameters)]
    )


def _reads(graph: Graph, condition: tuple[object, ...], x: Cells) -> bool:
    sides = [side.ids for side in condition if isinstance(side, Cells)]
    return bool(Cone(graph, sides, [x.ids]).reached[x.resolved].any())


def _constraint(constraint: Constraint, graph: Graph, change: Change, inside: Mask) -> Cells:
    """What a bijection keeps is not tested again: two values that differ may round to the same number."""
    low, high = constraint.low, constraint.high
    if (
        (inside[low] | graph.known[low]) & (inside[high] | graph.known[high]) & (inside[low] | inside[high])
    ).all():
        return Cells(graph, graph.literals(0))
    changed = constraint.map(change)
    return replace(changed, low=np.broadcast_arrays(changed.low, changed.high)[0]).log_density(graph)


def _potential(ids: Ids, graph: Graph, change: Change, inside: Mask) -> Cells:
    return Cells(graph, change(ids))
