"""Draw from a prior and measure its mass, which bounds and constraints leave short of 1.

Most of a prior is drawn forwards. A node with bounds is drawn within them, so each forward draw has a
weight: the mass that lay within the bounds, times 0 or 1 for each constraint. The mean weight is the prior's
mass, and keeping each draw with that probability gives exact draws. Where too few would be kept, or a node
cannot be drawn forwards, a Markov chain takes over.
"""

import math
from collections.abc import Callable

import numpy as np

from dsl.backend.adaptation.diagnostics import diagnose
from dsl.backend.analysis.cuts import split_at_cuts
from dsl.backend.analysis.joint import log_densities
from dsl.backend.analysis.prior import forked
from dsl.backend.analysis.roles import Roles, assign_roles
from dsl.backend.binding.factors import BoundModel, Factor
from dsl.backend.estimators.bridge import Integral, log_mean_exp
from dsl.backend.estimators.integrals import Estimator, by_bridge
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.program import BATCH_VALUES, Program
from dsl.backend.graph.store import Floats, Graph, Ids, joined
from dsl.backend.lowering.target import compile_target
from dsl.backend.sampling.draws import Draws
from dsl.backend.sampling.posterior import sample_posterior
from dsl.backend.sampling.run import Request, Run

Seed = np.random.SeedSequence
Inspect = Callable[[Run], None]  # is shown each Markov chain that a result rests on

PILOT = 20_000  # forward draws that show how many more are needed
MOST_VALUES = 2e8  # computed in forward draws; past this, compiling a Markov chain is the quicker way
WANTED_ERROR, TOLERATED_ERROR = 0.002, 0.01  # of the log mass
GOOD_SHARE = 0.1  # if so many forward draws are kept, a thinned chain would cost more, whatever the size
CHAINS, PILOT_DRAWS, MOST_CHAIN_DRAWS, MOST_THINNING = 4, 1000, 25_000, 100


def _log_mass_within_bounds(graph: Graph, factor: Factor) -> Ids:
    return factor.log_mass(graph, factor.censoring).broadcast_to((len(factor),)).ids


def left_out_log_mass(model: BoundModel, roles: Roles) -> float:
    """Of the bounded nodes with fixed parents that nothing reads. The sampled density lacks them."""
    bounded = [factor for factor in roles.forward if factor.censoring.ends]
    varying = ~model.graph.known
    fixed = [part for factor in bounded for part in factor.where(~factor.rows_with(varying, *factor.parents))]
    if not fixed:
        return 0.0
    graph = model.graph.fork()
    return float(Cells(graph, joined([_log_mass_within_bounds(graph, part) for part in fixed])).value.sum())


def sample_chains(model: BoundModel, roles: Roles, request: Request, seed: Seed) -> tuple[Draws, list[Run]]:
    stages = split_at_cuts(model, roles)
    targets = [compile_target(model, stage, specialise=True, given=given) for stage, given in stages]
    return sample_posterior(targets, roles, request, seed)


def integral_by_chains(
    model: BoundModel, seed: Seed, inspect: Inspect, estimator: Estimator = by_bridge
) -> Integral:
    """The log integral of a model's whole density over all its unknowns, by sampling it and bridging."""
    roles, (for_chains, for_bridge) = assign_roles(model), seed.spawn(2)
    _, (run,) = sample_chains(model, roles, Request(), for_chains)
    inspect(run)
    found = estimator(run, np.random.default_rng(for_bridge))
    return found._replace(log=found.log + left_out_log_mass(model, roles))


class Prior:
    """Of a model with no observations but those to condition on, as `analysis.prior.prior_of` gives."""

    def __init__(self, model: BoundModel) -> None:
        self.model = forked(model)
        self.roles = assign_roles(self.model)
        self.restricted = self.roles.unknowns(self.model.graph)  # all other unknowns are drawn forwards
        self._is_drawable = all(map(self._can_be_weighted, model.factors)) and not self._is_cut()
        if self._is_drawable:
            self._weigh()

    def _is_cut(self) -> bool:
        """Weights would let what lies below a cut inform what lies above it."""
        return bool(self.restricted.size) and len(split_at_cuts(self.model, self.roles)) > 1

    def _can_be_weighted(self, factor: Factor) -> bool:
        if factor.observed:
            return factor.distribution.name != "dsum"  # which no forward draw would ever meet
        has_mass = factor.distribution.log_mass is not None or not factor.censoring.ends
        is_partly_observed = self.model.graph.known[factor.x].any()
        return factor.drawable and has_mass and not factor.conditional and not is_partly_observed

    def _weigh(self) -> None:
        """A forward draw's log weight, as a part that is the same for all draws and a part that varies."""
        graph, factors = self.model.graph, self.model.factors
        observed = [factor for factor in factors if factor.observed]
        bounded = [factor for factor in factors if not factor.observed and factor.censoring.ends]
        # A one-way bound, which is cut, says nothing about the node that it is.
        is_cut = graph.mask(*(node.ids for node in graph.nodes if node.op is ops.CUT))
        bounded = [
            part for rows in bounded for part in rows.where(~rows.rows_with(is_cut, *rows.censoring.ends))
        ]
        parts = log_densities(graph, *self.model.constraints, *observed)
        parts += [cells for cells, _ in self.model.potentials]
        terms = Cells(graph, joined([*parts, *(_log_mass_within_bounds(graph, part) for part in bounded)]))
        self._fixed_log_weight = float(terms.value[terms.known].sum())
        self._log_weight = terms[~terms.known].sum().resolved
        self._weights_are_chances = not self.model.potentials and all(
            factor.distribution.discrete for factor in observed
        )

    def log_mass(self, seed: Seed, inspect: Inspect) -> Integral:
        """By forward draws where they are precise enough, and otherwise by bridge sampling."""
        graph, rng = self.model.graph, np.random.default_rng(seed)
        if self._is_drawable and graph.known[self._log_weight]:
            return Integral(self._fixed_log_weight, 0.0)
        if self._is_drawable:
            program = Program(graph, [self._log_weight])
            most = max(PILOT, min(int(MOST_VALUES / program.values_per_run), BATCH_VALUES))
            found = _mean_weight(program.evaluate(PILOT, [], rng)[0])
            if found.error * math.sqrt(PILOT / most) < TOLERATED_ERROR:
                count = int(np.clip(PILOT * (found.error / WANTED_ERROR) ** 2, PILOT, most))
                found = _mean_weight(program.evaluate(count, [], rng)[0])
                if found.error < 2 * TOLERATED_ERROR:  # a pilot can miss the rare, heavy weights
                    return found._replace(log=found.log + self._fixed_log_weight)
        return integral_by_chains(self.model, seed, inspect)

    def draws(self, cells: Ids, count: int, seed: Seed, inspect: Inspect) -> Floats:
        """As (count, cells). Where only a Markov chain can make them, a very large count repeats some."""
        values = self.independent_draws(cells, count, seed, inspect)
        return values if len(values) == count else values[np.resize(np.arange(len(values)), count)]

    def independent_draws(self, cells: Ids, count: int, seed: Seed, inspect: Inspect) -> Floats:
        """The same without repeats, so there may be fewer."""
        rng = np.random.default_rng(seed)
        if not self.restricted.size:
            return Program(self.model.graph, [cells]).evaluate(count, [], rng)[0]
        by_rejection = self._by_rejection(cells, count, rng)
        return self._by_chains(cells, count, seed, inspect) if by_rejection is None else by_rejection

    def _by_rejection(self, cells: Ids, count: int, rng: np.random.Generator) -> Floats | None:
        if not (self._is_drawable and self._weights_are_chances):
            return None
        program = Program(self.model.graph, [cells, self._log_weight])
        size, tried, found = max(1, BATCH_VALUES // (2 * program.values_per_run)), 0, 0
        kept = []
        while found < count:
            expected_work = tried * program.values_per_run * count / (found + 1)
            if expected_work > MOST_VALUES and found < GOOD_SHARE * tried:
                return None
            values, log_weights = program.evaluate(size, [], rng)
            kept.append(values[log_weights > -rng.exponential(size=size)])
            tried, found = tried + size, found + len(kept[-1])
        return np.concatenate(kept)[:count]

    def _by_chains(self, cells: Ids, count: int, seed: Seed, inspect: Inspect) -> Floats:
        """A first run shows how far apart draws must be to be nearly independent."""
        for_pilot, for_run, for_order = seed.spawn(3)
        pilot, _ = sample_chains(self.model, self.roles, Request(CHAINS, draws=PILOT_DRAWS), for_pilot)
        least_ess = np.nan_to_num(diagnose(pilot[self.restricted]).ess_bulk, nan=math.inf).min()
        thin = int(np.clip(2 * pilot.count / least_ess, 2, MOST_THINNING))
        length = int(np.clip(math.ceil(count / CHAINS), PILOT_DRAWS, MOST_CHAIN_DRAWS))
        draws, runs = sample_chains(self.model, self.roles, Request(CHAINS, draws=length, thin=thin), for_run)
        for run in runs:
            inspect(run)
        values = draws[cells].reshape(draws.count, *cells.shape)
        return values[np.random.default_rng(for_order).permutation(draws.count)[:count]]


def _mean_weight(log_weights: Floats) -> Integral:
    log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)
    if not np.isfinite(log := float(log_mean_exp(log_weights))):
        return Integral(log, math.inf)
    return Integral(log, float(np.exp(log_weights - log).std() / math.sqrt(len(log_weights))))
