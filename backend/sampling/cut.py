"""Sample a model with `cut` in stages: first what lies above the cuts, then the rest given each such draw."""

from dataclasses import replace

import numpy as np

from dsl.backend.binding.factors import BoundModel, Factor
from dsl.backend.graph import ops
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Floats, Ids, Mask
from dsl.backend.posterior.roles import Roles
from dsl.backend.posterior.target import Target, joined
from dsl.backend.sampling.diagnostics import mean_ess
from dsl.backend.sampling.protocol import Statistic
from dsl.backend.sampling.run import Request, Run, start_chains
from dsl.backend.sampling.start import first_settings, repair
from dsl.grammar.errors import Error

LEAST_INNER, MOST_INNER, INNER_TIMES = 20, 400, 10  # iterations after each change, in correlation times


def split_at_cuts(model: BoundModel, roles: Roles) -> list[tuple[Roles, Ids]]:
    """Each stage's factors, and the unknowns of earlier stages that it takes as given."""
    graph, unknowns = model.graph, roles.unknowns(model.graph)
    if not any(node.op is ops.CUT for node in graph.nodes):
        return [(roles, joined([]))]
    cone = Cone(graph, roles.roots, [unknowns])
    cuts = [part for part in cone.parts if part.node.op is ops.CUT]
    severed = Cone(graph, roles.roots, [unknowns, *(part.ids for part in cuts)])
    is_unknown, stages = graph.mask(unknowns), []
    given = np.zeros(graph.size, bool)
    while True:
        behind = cone.descendants(is_unknown & ~given)
        pending = graph.mask(*(part.ids[part.reads_any(behind)] for part in cuts))
        later, roles_later, roles_now = _connected(roles, severed, pending, is_unknown & ~given)
        if pending.any() and not (is_unknown & ~given & ~later).any():
            span = next(
                each.span
                for each in model.factors
                if each.rows_with(severed.descendants(pending), *each.parents).any()
            )
            hint = "Use the node through cut() everywhere below the cut, or nowhere."
            raise Error(
                "a node is used both through cut() and directly, so the cut defines no distribution",
                span,
                hint,
            )
        stages.append((roles_now, np.flatnonzero(given)))
        if not pending.any():
            return stages
        given, roles = is_unknown & ~later, roles_later


def _connected(roles: Roles, severed: Cone, cuts: Mask, unknown: Mask) -> tuple[Mask, Roles, Roles]:
    """The unknowns that share factors with these cuts' outputs; then their factors, and all the others."""
    reached, kinds = cuts, ("observed", "sampled", "censored")
    while True:
        below = severed.descendants(reached)
        parts = []
        for inside in (True, False):

            def chosen(factors: list[Factor], below: Mask = below, inside: bool = inside) -> list[Factor]:
                return [
                    part
                    for each in factors
                    for part in each.where(each.rows_with(below, each.x, *each.parents) == inside)
                ]

            constraints = [
                each.map(lambda ids, rows=(below[each.low] | below[each.high]) == inside: ids[rows])
                for each in roles.constraints
            ]  # type: ignore[misc]
            potentials = [each for each in roles.potentials if below[each[0]].any() == inside]
            factors = {kind: chosen(getattr(roles, kind)) for kind in kinds}
            parts.append(
                replace(
                    roles,
                    constraints=[each for each in constraints if each.low.size],
                    potentials=potentials,
                    **factors,
                )
            )
        grown = cuts | (
            severed.ancestors(severed.graph.mask(*parts[0].roots, *(each.x for each in parts[0].sampled)))
            & unknown
        )
        if (grown == reached).all():
            return reached & unknown, parts[0], parts[1]
        reached = grown


def sample_given(target: Target, request: Request, given: Floats, rng: np.random.Generator) -> Run:
    """One draw for each set of given values (chains, draws, values), after the chain has forgotten the last."""
    shape = given.shape[:2]
    if not target.position.size:
        flat = given.reshape(-1, given.shape[2])
        return Run(target, flat, np.empty((*shape, 0)), np.zeros((*shape, len(Statistic))), np.zeros(shape))
    runner, chains = start_chains(target, replace(request, inits=[]), rng, given[0, 0])
    with request.timed("sampling"):
        times = (
            500
            * len(chains)
            / np.nanmin(mean_ess(runner.advance(chains, 500).positions), initial=500 * len(chains))
        )
        inner = int(np.clip(INNER_TIMES * times, LEAST_INNER, MOST_INNER))
        own = chains[0].tuned.settings[: len(first_settings(target))]
        settings = np.concatenate([np.broadcast_to(own, (*shape, len(own))), given], axis=-1)
        gains, traces = np.where(np.arange(inner) < inner // 2, 0.3, 0), []
        for draw in range(shape[1]):
            request.report("sampling below the cut", draw, shape[1])
            for chain, each in zip(chains, settings[:, draw], strict=True):
                chain.tuned = replace(chain.tuned, settings=each)
            trace = runner.advance(chains, inner, gains)
            for chain, statistics in zip(chains, trace.statistics, strict=True):
                if statistics[-1, Statistic.LOG_DENSITY] == -np.inf:  # the new values rule out where it was
                    chain.position = repair(target, chain.tuned.settings, chain.position, rng)
            if not np.isfinite(trace.statistics[:, 0, Statistic.LOG_DENSITY]).all():
                trace = runner.advance(chains, inner, gains)
            traces.append(
                [each[:, -1].copy() for each in (trace.positions, trace.statistics, trace.leapfrogs)]
            )
    return Run(
        target,
        settings.reshape(-1, settings.shape[-1]),
        *(np.stack(each, axis=1) for each in zip(*traces, strict=True)),
    )
