"""A model's prior: its mass, which bounds and constraints leave short of 1, and draws from it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dsl.backend.analysis.observations import is_data, name_of
from dsl.backend.analysis.roles import Roles, assign_roles
from dsl.backend.binding.factors import BoundModel, Factor
from dsl.backend.distributions.catalogue import REGISTERED
from dsl.backend.estimators.bridge import Integral, bridge, log_mean_exp
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.program import BATCH_VALUES, Program
from dsl.backend.graph.store import Floats, Ids, joined
from dsl.backend.lowering.target import compile_target
from dsl.backend.sampling.draws import Draws
from dsl.backend.sampling.posterior import sample_posterior
from dsl.backend.sampling.run import Request, Run
from dsl.grammar.errors import Error

PILOT = 20_000
MOST_VALUES = 200_000_000  # computed in forward simulation, before MCMC takes its place
WANTED_ERROR, TOLERATED_ERROR = 0.002, 0.01
MOST_CHAIN_DRAWS = 5000


def is_improper(factor: Factor) -> bool:
    own = factor.distribution
    boxed = own.name == "dflat" and len(factor.censoring.ends) == 2
    return not (factor.observed or own.draw is not None or boxed or own.name in REGISTERED)


class Prior:
    """`fixed` has the cells of parameters that were set to a value, which are not data for that."""

    def __init__(self, model: BoundModel, roles: Roles, fixed: Ids | None = None) -> None:
        graph, marked = model.graph.fork(), model.graph.mask(joined([] if fixed is None else [fixed]))
        factors: list[Factor] = []
        for each in model.factors:
            factors += each.where(each.rows_with(marked, each.x)) if is_data(model, roles, each) else [each]
        spans = {each.span for each in factors}
        implied = [each for each in model.implied if each.span in spans]
        self.model = replace(model, graph=graph, factors=factors, implied=implied)
        self.sampled = roles.unknowns(graph)
        self._refuse_improper()
        # Forward draws keep within their bounds, so each is weighted by the mass that lies there.
        terms = [each.log_density(graph).ids for each in model.constraints]
        self.drawable = True
        for factor in factors:
            if factor.observed:
                terms.append(factor.log_density(graph).ids)
            elif factor.conditional or not factor.drawable:
                self.drawable = False
            elif factor.censoring.ends:
                terms += self._log_masses([factor])
        self.log_weight = Cells(graph, joined(terms)).sum().resolved

    def _refuse_improper(self) -> None:
        hint = "Give it a proper prior that says what you expect: the result depends on that choice."
        for _, span in self.model.potentials:
            raise Error(
                "the prior that these mutually conditional nodes define is not normalised", span, hint
            )
        for each in self.model.factors:
            if is_improper(each):
                raise Error(f"{name_of(each)} has an improper prior", each.span, hint)

    def _log_masses(self, factors: Sequence[Factor]) -> list[Ids]:
        """Of the bounded rows in the posterior's density, which lacks unused ones with fixed parents."""
        graph, terms = self.model.graph, []
        sampled = graph.mask(self.sampled)
        for factor in factors:
            counted = factor.rows_with(sampled, factor.x)
            counted |= factor.rows_with(~graph.known[: graph.size], *factor.parents)
            for each in factor.where(counted):
                terms.append(each.log_mass(graph, each.censoring).broadcast_to((len(each),)).ids)
                if each.truncation.ends:
                    raise Error(f"the prior mass of {name_of(each)} under two bounds is not known", each.span)
        return terms

    def log_mass(self, seed: np.random.SeedSequence, inspect: Callable[[Run], None]) -> Integral:
        """By forward simulation where that is precise enough, and otherwise by bridge sampling."""
        graph, rng = self.model.graph, np.random.default_rng(seed)
        if self.drawable and graph.known[self.log_weight]:
            return Integral(float(graph.value[self.log_weight]), 0.0)
        if self.drawable:
            program = Program(graph, [self.log_weight])
            pilot = _mean_weight(program.evaluate(PILOT, [], rng)[0])
            most = max(PILOT, min(MOST_VALUES // program.values_per_run, BATCH_VALUES))
            if pilot.error * math.sqrt(PILOT / most) < TOLERATED_ERROR:
                count = int(np.clip(PILOT * (pilot.error / WANTED_ERROR) ** 2, PILOT, most))
                return _mean_weight(program.evaluate(count, [], rng)[0])
        roles, _, run = self._sample(None, seed, inspect)
        free = [
            part
            for each in roles.forward
            if each.censoring.ends
            for part in each.where(~each.rows_with(~graph.known[: graph.size], *each.parents))
        ]
        found = bridge(run, rng)
        return found._replace(log=found.log + Cells(graph, joined(self._log_masses(free))).value.sum())

    def draws(
        self, cells: Ids, count: int, seed: np.random.SeedSequence, inspect: Callable[[Run], None]
    ) -> Floats:
        """As (count, cells). Where only MCMC can draw them, a large count repeats its draws."""
        graph, rng = self.model.graph, np.random.default_rng(seed)
        if self.drawable:
            program, fixed = Program(graph, [cells, self.log_weight]), graph.known[self.log_weight]
            kept, tried, size = [], 0, min(count, PILOT)
            while (tried + size) * program.values_per_run < MOST_VALUES or fixed or not tried:
                values, log_weights = program.evaluate(size, [], rng)
                kept.append(values[fixed | (np.log1p(-rng.random(size)) <= log_weights)])
                tried, found = tried + size, sum(map(len, kept))
                if found >= count:
                    return np.concatenate(kept)[:count]
                size = min(int(1.1 * (count - found) * tried / (found + 1)) + 100, BATCH_VALUES)
        draws = self._sample(int(np.clip(count, 1000, MOST_CHAIN_DRAWS)), seed, inspect)[1]
        values = draws[cells].reshape(draws.count, -1)
        return values[np.resize(rng.permutation(draws.count), count)]

    def _sample(
        self, count: int | None, seed: np.random.SeedSequence, inspect: Callable[[Run], None]
    ) -> tuple[Roles, Draws, Run]:
        roles = assign_roles(self.model)
        draws, (run,) = sample_posterior(
            [compile_target(self.model, roles, False)], roles, Request(draws=count), seed
        )
        inspect(run)
        return roles, draws, run


def _mean_weight(log_weights: Floats) -> Integral:
    log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)
    if not np.isfinite(log := float(log_mean_exp(log_weights))):
        return Integral(log, math.inf)
    return Integral(log, float(np.exp(log_weights - log).std() / math.sqrt(len(log_weights))))
