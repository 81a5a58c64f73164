"""Maximum likelihood and posterior modes, for many data sets or weightings at once."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dsl.backend.adaptation.start import NoStart, find_starts, first_settings, repair
from dsl.backend.analysis.readings import Readings
from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import Factor
from dsl.backend.estimators.bfgs import Minima, minimise
from dsl.backend.estimators.bridge import log_density
from dsl.backend.estimators.variants import Variant
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import BATCH_VALUES
from dsl.backend.graph.store import Floats, Graph, Ids, Mask
from dsl.backend.lowering.target import compile_target
from dsl.grammar.errors import Error

TOLERANCE, ROUGH_TOLERANCE, TIE = 1e-10, 1e-3, 1e-6
CANDIDATES, MOST_FAILED_REPAIRS = 12, 3
HOP_TRIES, HOP_SPREAD, IDLE_HOPS, MOST_HOPS = 6, 3.5, 2, 12
MOST_PARAMETERS = 2000
NEAR_EDGE, EDGE = 8.0, 800.0  # on the log or logit scale; at the second, a value equals its bound


class Maxima(NamedTuple):
    positions: Floats
    settings: Floats
    values: Floats
    converged: Mask


def hierarchical(graph: Graph, roles: Roles) -> list[Factor]:
    """The continuous unknowns whose prior has unknown parameters. Unknown bounds are only an order."""
    return [
        each
        for each in roles.sampled
        if not each.distribution.discrete
        and each.distribution.name != "dunif"
        and each.rows_with(~graph.known[: graph.size], *each.parameters).any()
    ]


def _switched(factor: Factor, switch: Ids) -> Factor:
    """The factor with its density raised to the power of a cell. Its support stays."""

    def scaled(formula: Callable[..., Cells]) -> Callable[..., Cells]:
        def times(*arguments: Any) -> Cells:
            value = formula(*arguments)
            return Cells(value.graph, switch).times(value)

        return times

    own = factor.distribution
    log_mass = own.log_mass and scaled(own.log_mass)
    return replace(
        factor,
        distribution=replace(own, log_density=scaled(own.log_density), log_mass=log_mass, standard=None),
    )


class Maximiser:
    """The continuous unknowns range over their priors' support. The discrete ones are summed out."""

    def __init__(self, variant: Variant, window: int = 0) -> None:
        """A window also sums out counts that have no upper limit. The caller must check its width."""
        model, roles = replace(variant.model, graph=variant.model.graph.fork()), variant.roles
        graph, continuous = model.graph, roles.unknowns(model.graph, discrete=False)
        latent = [each for each in roles.sampled if each.distribution.discrete]
        data = list(filter(Readings(model).is_observation, roles.censored)) if roles.censored else []
        roots = [ids for each in (*roles.observed, *latent, *data) for ids in (each.x, *each.parents)]
        self.parameters = continuous[Cone(graph, roots, [continuous, variant.given]).reached[continuous]]
        switch = graph.leaves(())
        roles = replace(
            roles,
            sampled=[each if each in latent else _switched(each, switch) for each in roles.sampled],
            censored=[each if each in data else _switched(each, switch) for each in roles.censored],
            potentials=[
                (Cells(graph, switch).times(Cells(graph, ids)).ids, at) for ids, at in roles.potentials
            ],
        )
        self.target = target = compile_target(
            model, roles, False, window=window, given=np.append(variant.given, switch)
        )
        self.reference, self.size = variant.reference, len(target.position)
        if self.size > MOST_PARAMETERS:
            raise Error(
                f"maximising takes at most {MOST_PARAMETERS:,} parameters, and this has {self.size:,}"
            )
        self.kinds = np.empty(self.size, object)
        for block in target.coordinates.blocks:
            self.kinds[target.place[block.coordinates]] = block.kind
        if self.size:
            from dsl.backend.estimators.objective import Objective

            self.objective = Objective(target)

    def settings(self, given: Floats, with_prior: bool) -> Floats:
        own, count = first_settings(self.target), len(given)
        return np.column_stack([np.tile(own, (count, 1)), given, np.full(count, float(with_prior))])

    def log_likelihood(self, positions: Floats, given: Floats) -> tuple[Floats, Floats]:
        """With its gradient."""
        values, gradients = self.objective(positions, self.settings(given, False), False)
        return values - self.target.mirrors.log_copies, gradients

    def log_likelihoods(self, positions: Floats, given: Floats) -> Floats:
        """Of each row of given values at each position."""
        return self.objective.table(positions, self.settings(given, False)) - self.target.mirrors.log_copies

    def maximise(
        self, given: Floats, with_prior: bool, starts: int, rng: np.random.Generator, settle: bool = False
    ) -> Maxima:
        """The best of some starts for each row of given values.

        Every other start first goes to the posterior mode on the unconstrained scale, which is clear of
        the bounds. With `settle` all do, so that a parameter which no data reach ends at its prior's centre.
        """
        settings = self.settings(given, with_prior)
        if not self.size:
            nowhere = np.empty((len(given), 0))
            return Maxima(
                nowhere, settings, log_density(self.target, nowhere, settings), np.ones(len(given), bool)
            )
        reference = self.settings(self.reference[None], True)
        pool = find_starts(self.target, reference[0], max(CANDIDATES, starts), rng)
        pool[0] = self._best(self._climb(pool, reference.repeat(len(pool), 0), True), len(pool)).points[0]
        size, parts = max(1, BATCH_VALUES // (starts * self.size**2 + len(pool) * settings.shape[1])), []
        for first in range(0, len(given), size):
            rows = slice(first, first + size)
            smoothed = self.settings(given[rows], True)
            points = self._starts(pool, smoothed, starts, rng)
            staged = np.tile(settle | (np.arange(starts) % 2 == 0), len(smoothed))
            points[staged] = self._climb(points[staged], smoothed.repeat(starts, 0)[staged], True).points
            best = self._best(self._climb(points, settings[rows].repeat(starts, 0), False), starts)
            parts.append(self._onto_bounds(self._hop(best, settings[rows], starts, rng), settings[rows]))
        positions, values, converged = map(np.concatenate, zip(*parts, strict=True))
        return Maxima(positions, settings, -values - self.target.mirrors.log_copies, converged)

    def _starts(self, pool: Floats, settings: Floats, count: int, rng: np.random.Generator) -> Floats:
        """For each row of settings, the best of the pool; repaired, if none of them is possible."""
        values = self.objective(np.tile(pool, (len(settings), 1)), settings.repeat(len(pool), 0), True)[0]
        values, failures = values.reshape(len(settings), -1), 0
        points = pool[np.argsort(-values, axis=1, kind="stable")[:, :count]]
        for row in np.flatnonzero(np.isinf(values).all(axis=1)):
            if failures < MOST_FAILED_REPAIRS:
                try:
                    points[row, 0] = repair(self.target, settings[row], points[row, 0], rng)
                except NoStart:
                    failures += 1
        return points.reshape(-1, self.size)

    def _hop(self, found: Minima, settings: Floats, count: int, rng: np.random.Generator) -> Minima:
        """Look for a higher peak from points with some coordinates redrawn, until that stops paying."""
        informed = self.objective(found.points, settings, False)[1] != 0
        idle, bounded = np.where(np.isfinite(found.values), 0, IDLE_HOPS), self.kinds == "logit"
        for _ in range(MOST_HOPS):
            if not (rows := np.flatnonzero(idle < IDLE_HOPS)).size:
                break
            each = rows.repeat(count)
            points, pending = found.points[each], np.arange(len(each))
            for _ in range(HOP_TRIES):
                old = points[pending]
                fresh = np.where(bounded, 0, old) + HOP_SPREAD * rng.standard_normal(old.shape)
                redrawn = rng.random(old.shape) < rng.uniform(1 / self.size, 1, (len(old), 1))
                tried = np.where(redrawn & informed[each[pending]], fresh, old)
                possible = np.isfinite(self.objective(tried, settings[each[pending]], False)[0])
                points[pending[possible]] = tried[possible]
                if not (pending := pending[~possible]).size:
                    break
            best = self._best(self._climb(points, settings[each], False), count)
            better = best.values < found.values[rows] - TIE
            for kept, new in zip(found, best, strict=True):
                kept[rows[better]] = new[better]
            idle[rows] = np.where(better, 0, idle[rows] + 1)
        return found

    def _climb(self, points: Floats, settings: Floats, rough: bool) -> Minima:
        def negated(problems: Ids, at: Floats) -> tuple[Floats, Floats]:
            values, gradients = self.objective(at, settings[problems], rough)
            return -values, -gradients

        return minimise(negated, points, ROUGH_TOLERANCE if rough else TOLERANCE)

    @staticmethod
    def _best(found: Minima, starts: int) -> Minima:
        values = found.values.reshape(-1, starts)
        tied = values <= values.min(axis=1, keepdims=True) + TIE
        places = np.arange(len(values)) * starts + values.argmin(axis=1)
        converged = (tied & found.converged.reshape(-1, starts)).any(axis=1)
        return Minima(found.points[places], found.values[places], converged)

    def _onto_bounds(self, found: Minima, settings: Floats) -> Minima:
        """A search only approaches a maximum that is on a bound, and 1e-12 predicts otherwise than 0."""
        points, logit = found.points, self.kinds == "logit"
        near = ((points < -NEAR_EDGE) & (logit | (self.kinds == "log"))) | ((points > NEAR_EDGE) & logit)
        if (rows := np.flatnonzero(near.any(axis=1))).size:
            moved = np.where(near, EDGE * np.sign(points), points)[rows]
            values = -self.objective(moved, settings[rows], False)[0]
            better = values <= found.values[rows] + TOLERANCE
            points[rows[better]], found.values[rows[better]] = moved[better], values[better]
        return found
