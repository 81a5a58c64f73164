"""The passes that give the unknowns their coordinates, and write the density in them."""

from dataclasses import replace

import numpy as np

from dsl.backend.graph.cone import Cone, flood
from dsl.backend.graph.store import joined
from dsl.backend.passes.coordinates import reparameterise
from dsl.backend.passes.discrete import with_summation
from dsl.backend.passes.order import EITHER, NEITHER, collect_order
from dsl.backend.passes.state import State, found
from dsl.backend.passes.terms import weighted_terms


def collect_inequalities(state: State) -> State:
    """Supports, bounds, constraints and the limits that data imply, with all that follows from them."""
    return replace(state, order=collect_order(state.model, state.graph, state.roles))


def find_jumps(state: State) -> State:
    """Where the density is discontinuous, a gradient says nothing about the unknowns behind the jump.

    Slice updates do best between plain walls, so whatever bounds such an unknown joins it.
    """
    state = with_summation(state)
    graph, roles, order = state.graph, state.roles, found(state.order)
    unknowns, continuous = roles.unknowns(graph), roles.unknowns(graph, discrete=False)
    parts = Cone(graph, roles.roots, [unknowns]).parts
    jumps = [argument for part in parts if part.node.op.jumps for argument in part.args]
    behind = Cone(graph, jumps, [unknowns]).reached & graph.mask(continuous)
    if behind.any():
        behind = flood(behind, np.append(order.low, order.high), np.append(order.high, order.low))
    jumping = continuous[behind[continuous]]
    return replace(state, jumps=(*jumps, jumping), jumping=jumping)


def leave_walls_to_slices(state: State) -> State:
    """Through a bijection, an update of one ordered node would move all that lie above it."""
    order = found(state.order)
    walled = order.walling(state.jumping)
    return replace(state, order=walled, sliced_walls=bool((walled.keeper != order.keeper).any()))


def choose_what_to_standardise(state: State) -> State:
    """All but the unknowns behind a jump, and those whose prior depends on a summed-out one."""
    graph = state.graph
    tainted = found(state.summation).tainted(graph)
    rows = [factor.x[~factor.rows_with(tainted, *factor.parents)] for factor in state.roles.sampled]
    return replace(state, standardisable=np.setdiff1d(joined(rows), state.jumping))


def give_coordinates(state: State) -> State:
    """Express each unknown that is still sampled through unconstrained coordinates."""
    graph, order, summation = state.graph, found(state.order), found(state.summation)
    centred = graph.mask(*(factor.x for factor in state.roles.sampled)) & ~graph.mask(state.standardisable)
    summed, tainted = graph.mask(summation.cells), summation.tainted(graph)
    coordinates, keeper = reparameterise(graph, state.roles, order, summed, tainted, centred)
    walls, mutual = keeper == NEITHER, (order.keeper == EITHER) & (keeper != NEITHER)
    return replace(
        state,
        graph=coordinates.graph,
        coordinates=coordinates,
        walled=joined([order.low[walls], order.high[walls]]),
        ordered=joined([order.low[mutual], order.high[mutual]]),
    )


def build_terms(state: State) -> State:
    """The log density as few weighted terms, with the sums over discrete unknowns and the Jacobians."""
    graph, coordinates = state.graph, found(state.coordinates)
    within_bounds = np.zeros(graph.size, bool)  # by construction, so that the density need not test them
    for block in coordinates.blocks:
        within_bounds[block.cells] = block.kind not in ("count", "embedded")
    within_bounds[state.walled] = False
    cells, conditionals = found(state.summation).terms(graph, within_bounds)
    jacobians = [log_jacobian.ids for log_jacobian in coordinates.log_jacobians]
    terms = weighted_terms(graph, [*cells, *jacobians], state.options.specialise)
    terms = replace(terms, constant=terms.constant + state.mirrors.log_copies)
    return replace(state, terms=terms, conditionals=tuple(conditionals))
