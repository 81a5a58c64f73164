"""Each unit's likelihood given all the other data, with the discrete unknowns summed out.

A draw of an observation's own class has seen that observation. Where classes are well apart it never
varies, so importance weights that are conditional on it look sound and leave out the class's probability.
"""

import math
from dataclasses import replace

import numpy as np

from dsl.backend.analysis.observations import Observations, unit_totals
from dsl.backend.binding.factors import Factor, Interval
from dsl.backend.estimators.variants import Variant, reweighted
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import BATCH_VALUES
from dsl.backend.graph.store import Floats, Ids, joined
from dsl.backend.lowering.sweeps import plan_sweep
from dsl.backend.lowering.target import Target, compile_target
from dsl.backend.sampling.draws import Draws
from dsl.grammar.errors import Error
from dsl.grammar.limits import ELEMENTS

WANTED_WORK, MOST_WORK = 3e8, 2e10  # values computed; past the first, draws are thinned
LEAST_DRAWS = 1000
WIDELY_SEEN = 50  # a node that so many units read hardly depends on any one, and need not be summed out
COUNT_MARGIN = 20


def held_out(observations: Observations, units: Ids, draws: Draws) -> tuple[Floats, Ids]:
    """Log likelihoods as (chains, draws, units), and the discrete unknowns that could not be summed out."""
    graph, roles = observations.model.graph, observations.roles
    values = unit_totals(draws[observations.log_likelihoods], units)
    cone = Cone(graph, [observations.log_likelihoods], [roles.unknowns(graph)])
    discrete = roles.unknowns(graph, discrete=True)
    if not (read := discrete[cone.reached[discrete]]).size:
        return values, read
    sums = _Sums(observations, units, draws, discrete)
    if sums.work * LEAST_DRAWS > 10 * WANTED_WORK and (pairs := cone.influence(read, ELEMENTS.value)):
        readers = np.bincount(pairs[1][graph.mask(observations.log_likelihoods)[pairs[0]]])
        if (common := read[np.flatnonzero(readers > WIDELY_SEEN * len(units) / values.shape[2])]).size:
            read = np.setdiff1d(read, common)
            sums = _Sums(observations, units, draws, np.setdiff1d(discrete, common))
    if sums.work * LEAST_DRAWS > MOST_WORK:
        raise Error(
            f"{observations.model.listed(read, 2)} link too many observations to leave each out",
            hint="Leave out larger units with `by`, or use dsl.cross_validate.",
        )
    if sums.work:
        step = max(1, min(math.ceil(sums.work * draws.count / WANTED_WORK), draws.count // LEAST_DRAWS))
        values, given = values[:, ::step], draws[sums.given][:, ::step]
        found = sums.evaluate(given.reshape(values.shape[0] * values.shape[1], -1))
        values[..., sums.units] = found.reshape(*values.shape[:2], -1)
    return values, np.intersect1d(read, sums.given)


class _Sums:
    """The terms that read some discrete unknowns, summed over them, with and without each unit."""

    def __init__(self, observations: Observations, units: Ids, draws: Draws, summed: Ids) -> None:
        variant, self.work = reweighted(observations, units), 0.0
        unknowns = variant.roles.unknowns(variant.model.graph)
        while True:
            self.given = np.setdiff1d(unknowns, summed)
            if not summed.size:
                return
            target, self.units = _target(variant, draws, summed, self.given)
            if not target.position.size:
                break
            left = np.intersect1d(summed, target.summation.cells)
            summed = left if len(left) < len(summed) else left[:0]
        self.switches = len(self.units)
        settings = target.inputs[1]
        self.sweep = plan_sweep(target.graph, target.terms, settings[: self.switches], [], settings)
        self.work = (len(self.sweep.owners) + 1.0) * self.sweep.density.program.values_per_run

    def evaluate(self, given: Floats) -> Floats:
        """Units of one colour share no term, so one evaluation leaves them all out."""
        from scipy.sparse import csr_array

        sweep, found = self.sweep, np.zeros((len(given), self.switches))
        size = max(1, BATCH_VALUES // (len(sweep.density.cells) + self.switches + given.shape[1]))
        for rows in (slice(start, start + size) for start in range(0, len(given), size)):
            settings = np.column_stack([np.ones_like(found[rows]), given[rows]])
            whole = sweep.density.evaluate([settings[:, :0], settings])
            for colour, owners in enumerate(sweep.owners):
                settings[:, : self.switches] = sweep.colours != colour
                gains = whole - sweep.density.evaluate([settings[:, :0], settings])
                terms = np.flatnonzero(owners < self.switches)
                shape = len(owners), self.switches
                found[rows] += gains @ csr_array((np.ones(len(terms)), (terms, owners[terms])), shape)
        return found


def _target(variant: Variant, draws: Draws, summed: Ids, given: Ids) -> tuple[Target, Ids]:
    """Its settings are the weights of the units that read a summed unknown, and then the given unknowns."""
    graph, roles = variant.model.graph, variant.roles
    free = graph.mask(summed)
    below = Cone(graph, roles.roots, [summed, given]).descendants(free)
    touched = graph.mask(*(each.x for each in roles.having(below, True).observed))
    units = np.flatnonzero(touched[variant.given])
    roles = roles.having(below | graph.mask(variant.given[units]), True)
    rows_of = [(each, each.rows_with(free, each.x)) for each in roles.sampled]
    roles.sampled = [_bounded(variant, part, draws) for each, rows in rows_of for part in each.where(rows)]
    roles.observed += [part for each, rows in rows_of for part in each.where(~rows)]
    return compile_target(variant.model, roles, False, given=joined([variant.given[units], given])), units


def _bounded(variant: Variant, factor: Factor, draws: Draws) -> Factor:
    """A count with no fixed upper limit gets one, far above all its statement's draws."""
    graph = variant.model.graph
    if any(np.isfinite(end.value).all() for end in factor.bounds(graph)[1]):
        return factor
    top = graph.literals(np.array([2 * draws[factor.x].max() + COUNT_MARGIN]))
    return replace(factor, censoring=factor.censoring.within(Interval(None, top), graph))
