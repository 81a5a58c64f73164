"""The pass that chooses the discrete unknowns to sum out."""

from dataclasses import replace

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Graph, Ids, joined
from dsl.backend.passes.pieces import pieces_of
from dsl.backend.passes.state import State, found
from dsl.backend.passes.summing.summation import Summation


def choose_what_to_sum(state: State) -> State:
    """Every discrete unknown whose tables stay small is summed out, and drawn afterwards."""
    graph, roles = state.graph, state.roles
    in_sums = state.solved
    if state.solved.size:
        in_sums = np.flatnonzero(Cone(graph, [state.solved], [roles.unknowns(graph)]).reached)
    barred = {
        "it is a term of an observed sum that is solved for another term": in_sums,
        "each of its values would need its own integral over the normal effects": state.unsummable,
        "it only chooses the prior of a continuous unknown, which it moves along with it": _choosing_priors(
            graph, roles
        ),
    }
    return _summing_all_but(state, barred)


def with_summation(state: State) -> State:
    """The state with a summation, which is an empty one if summing out was switched off."""
    if state.summation:
        return state
    return _summing_all_but(state, {"summing out is switched off": state.roles.unknowns(state.graph)})


def _summing_all_but(state: State, barred: dict[str, Ids]) -> State:
    options = state.options
    pieces = pieces_of(state.roles, options.specialise)
    summation = Summation(
        state.graph,
        state.roles,
        found(state.order),
        pieces,
        joined([]),
        options.window,
        options.least_tops,
        options.specialise,
        barred,
    )
    return replace(state, summation=summation)


def _choosing_priors(graph: Graph, roles: Roles) -> Ids:
    """The labels that do nothing but choose the priors of nodes that can be standardised.

    Summed out, such a label would leave those nodes with several modes. Sampled, it takes them along.
    """
    labels, varying = roles.unknowns(graph, discrete=True), ~graph.known[: graph.size]
    led = [
        each
        for each in roles.sampled
        if labels.size
        and each.distribution.standard
        and not each.conditional
        and any(varying[ids].any() for ids in each.parameters[1:])
    ]
    if not led:
        return joined([])
    cone = Cone(graph, roles.roots, [roles.unknowns(graph)])
    others = replace(roles, sampled=[each for each in roles.sampled if each not in led])
    elsewhere = cone.ancestors(graph.mask(*others.roots))
    return labels[cone.reached[labels] & ~elsewhere[labels]]
