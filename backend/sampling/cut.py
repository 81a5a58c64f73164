"""Sample a model with `cut` in stages: what lies above the cuts, then the rest given each such draw."""

from dataclasses import replace

import numpy as np

from dsl.backend.adaptation.diagnostics import mean_ess
from dsl.backend.adaptation.start import first_settings, repair
from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.cycles import refuse_one_way_bound
from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph import ops
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Floats, Ids, Mask
from dsl.backend.kernels.protocol import Statistic
from dsl.backend.lowering.target import Target
from dsl.backend.sampling.run import Request, Run, start_chains
from dsl.grammar.errors import Error

LEAST_INNER, MOST_INNER, INNER_TIMES = 20, 400, 10  # iterations after each change, in correlation times
PILOT = 500  # iterations from which the correlation time is estimated
ADAPTATION_GAIN = 0.3  # of the step size, in the first half of the iterations after each change


def split_at_cuts(model: BoundModel, roles: Roles) -> list[tuple[Roles, Ids]]:
    """Each stage's factors, and the unknowns of earlier stages that it takes as given."""
    graph, unknowns = model.graph, roles.unknowns(model.graph)
    if not any(node.op is ops.CUT for node in graph.nodes):
        return [(roles, np.empty(0, np.intp))]
    cone = Cone(graph, roles.roots, [unknowns])
    cuts = [part for part in cone.parts if part.node.op is ops.CUT]
    severed = Cone(graph, roles.roots, [unknowns, *(part.ids for part in cuts)])
    left, stages = graph.mask(unknowns), []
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
        stages.append((roles.having(below, False), np.sort(unknowns[~left[unknowns]])))
        if not pending.any():
            return stages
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


def sample_given(target: Target, request: Request, given: Floats, rng: np.random.Generator) -> Run:
    """One draw for each set of given values (chains, draws, values), once the last set is forgotten."""
    shape = given.shape[:2]
    if target.summation.open.any():  # no one window is known to serve all the given values
        target = target.with_window(0)
    if not target.position.size:
        return Run.independent(target, given.reshape(-1, given.shape[2]), shape)
    runner, chains = start_chains(target, replace(request, inits=[]), rng, given[0, 0])
    own = chains[0].tuned.settings[: len(first_settings(target))]
    settings = np.concatenate([np.broadcast_to(own, (*shape, len(own))), given], axis=-1)
    with request.timed("sampling"):
        least_ess = np.nanmin(mean_ess(runner.advance(chains, PILOT).positions), initial=PILOT * len(chains))
        inner = int(np.clip(INNER_TIMES * PILOT * len(chains) / least_ess, LEAST_INNER, MOST_INNER))
        gains, traces = np.where(np.arange(inner) < inner // 2, ADAPTATION_GAIN, 0), []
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
            kept = trace.positions, trace.statistics, trace.leapfrogs
            traces.append([each[:, -1].copy() for each in kept])
    return _run_of(target, settings, *(np.stack(each, axis=1) for each in zip(*traces, strict=True)))


def extend_given(run: Run, request: Request, given: Floats, rng: np.random.Generator) -> Run:
    """The run with a draw for each further set of given values."""
    more = sample_given(run.target, request, given, rng)
    both = (
        (each.settings.reshape(*each.leapfrogs.shape, -1), each.positions, each.statistics, each.leapfrogs)
        for each in (run, more)
    )
    return _run_of(run.target, *(np.concatenate(pair, axis=1) for pair in zip(*both, strict=True)))


def _run_of(
    target: Target, settings: Floats, positions: Floats, statistics: Floats, leapfrogs: Floats
) -> Run:
    return Run(target, settings.reshape(leapfrogs.size, -1), positions, statistics, leapfrogs)
