"""Split a model with `cut` into levels: what lies above the cuts, then the rest given that."""

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.cycles import refuse_one_way_bound
from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph import ops
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Ids, Mask
from dsl.grammar.errors import Error


def split_at_cuts(model: BoundModel, roles: Roles) -> list[tuple[Roles, Ids]]:
    """Each level's factors, and the unknowns of earlier levels that it takes as given."""
    graph, unknowns = model.graph, roles.unknowns(model.graph)
    if not any(node.op is ops.CUT for node in graph.nodes):
        return [(roles, np.empty(0, np.intp))]
    cone = Cone(graph, roles.roots, [unknowns])
    cuts = [part for part in cone.parts if part.node.op is ops.CUT]
    severed = Cone(graph, roles.roots, [unknowns, *(part.ids for part in cuts)])
    left, levels = graph.mask(unknowns), []
    while True:
        behind = cone.descendants(left)
        pending = graph.mask(*(part.ids[part.reads_any(behind)] for part in cuts))
        below = _below(roles, severed, pending, left)
        if pending.any() and not (left & ~below).any():
            refuse_one_way_bound(model, pending)
            cut_off = severed.descendants(pending)
            raise Error(
                "a node is used both through cut() and directly, so the cut defines no distribution",
                next(
                    (each.span for each in model.factors if each.rows_with(cut_off, *each.parents).any()),
                    None,
                ),
                "Use the node through cut() everywhere below the cut, or nowhere.",
            )
        levels.append((roles.having(below, False), np.sort(unknowns[~left[unknowns]])))
        if not pending.any():
            return levels
        left, roles = left & below, roles.having(below, True)


def _below(roles: Roles, severed: Cone, cuts: Mask, unknown: Mask) -> Mask:
    """The cuts' outputs, the unknowns that are joined to them by factors, and all that depends on either."""
    reached = cuts
    while True:
        below = severed.descendants(reached)
        joined = roles.having(below, True)
        read = severed.ancestors(severed.graph.mask(*joined.roots, *(each.x for each in joined.sampled)))
        if ((grown := cuts | (read & unknown)) == reached).all():
            return below
        reached = grown
