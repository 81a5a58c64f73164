"""Refits in batches. A batch carries its own recipe and seed, so any executor gives the serial result."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsl.backend.analysis.observations import Observations, unit_totals
from dsl.backend.estimators.bridge import log_mean_exp
from dsl.backend.estimators.integrals import by_bridge
from dsl.backend.estimators.optimum import Maximiser
from dsl.backend.estimators.variants import OpenModel, Recipe, distinct, reweighted
from dsl.backend.graph.program import BATCH_VALUES
from dsl.backend.graph.store import Floats, Ids, Mask
from dsl.backend.lowering.target import compile_target
from dsl.backend.runtime.workers import spread
from dsl.backend.sampling.draws import Draws
from dsl.backend.sampling.run import Request, Run
from dsl.backend.sampling.targets import sample_target

Seed = np.random.SeedSequence
OPTIMISED_BATCH, SAMPLED_BATCH = 1000, 4
STARTS = 4
LATENT_DRAWS = 4000  # of the summed-out unknowns, to predict from one point estimate
NO_INFORMATION_SHIFTS = 50


class Scoring(NamedTuple):
    estimate: str  # "bayes", "ml" or "map"
    loss: str  # "log" or "squared"
    units: Ids  # of each observation


class Losses(NamedTuple):
    """Of the distinct refits. `places` has the refit for each set of weights that was asked for."""

    losses: Floats  # (refits, units)
    effective: Floats  # (refits, units): how many draws a log loss rests on
    converged: Mask
    places: Ids


def _in_batches(
    job: Callable[[Recipe, Floats, Seed], tuple[Any, ...]],
    observations: Observations,
    rows: Floats,
    size: int,
    seed: Seed,
    executor: Executor | None,
) -> list[Any]:
    batches = [rows[start : start + size] for start in range(0, len(rows), size)]
    recipe = Recipe.of(observations.model)
    results = spread(executor, recipe.program, partial(job, recipe), batches, seed.spawn(len(batches)))
    return [np.concatenate(column) for column in zip(*results, strict=True)]


def maximised_likelihoods(
    model: OpenModel, data_sets: Floats, seed: Seed, executor: Executor | None
) -> tuple[Floats, Mask]:
    """The greatest log likelihood of each data set, and whether its search converged."""
    rows, places = distinct(data_sets, model.kinds)
    values, converged = _in_batches(_maximise, model.closed, rows, OPTIMISED_BATCH, seed, executor)
    return values[places], converged[places]


def _maximise(recipe: Recipe, rows: Floats, seed: Seed) -> tuple[Floats, Mask]:
    maximiser = Maximiser(OpenModel(recipe.observations()).variant)
    return maximiser.maximise(rows, False, STARTS, np.random.default_rng(seed))[2:]


def log_evidences(
    observations: Observations, weights: Floats, seed: Seed, executor: Executor | None
) -> tuple[Floats, Floats, Mask]:
    """Under each set of weights: the log integral of prior times likelihood, its error, and convergence."""
    rows, places = distinct(weights, observations.kinds(with_values=True))
    logs, errors, converged = _in_batches(_integrate, observations, rows, SAMPLED_BATCH, seed, executor)
    return logs[places], errors[places], converged[places]


def _integrate(recipe: Recipe, rows: Floats, seed: Seed) -> tuple[Any, ...]:
    rng = np.random.default_rng(seed)
    results = [(*by_bridge(run, rng), run.converged) for run in _runs(recipe.observations(), rows, rng)]
    return tuple(zip(*results, strict=True))


def _runs(observations: Observations, rows: Floats, rng: np.random.Generator) -> Iterator[Run]:
    variant = reweighted(observations)
    target = compile_target(variant.model, variant.roles, False, given=variant.given)
    return (sample_target(target, Request(given=row), rng) for row in rows)


def predictive_losses(
    observations: Observations, weights: Floats, scoring: Scoring, seed: Seed, executor: Executor | None
) -> Losses:
    """Fit under each set of weights, and score every unit."""
    rows, places = distinct(weights, observations.kinds(with_values=True))
    size = SAMPLED_BATCH if scoring.estimate == "bayes" else OPTIMISED_BATCH
    job = partial(_score, scoring)
    losses, effective, converged = _in_batches(job, observations, rows, size, seed, executor)
    return Losses(losses, effective, converged, places)


def _refits(
    observations: Observations, estimate: str, rows: Floats, size: int, seed: Seed
) -> Iterator[tuple[Draws, Any]]:
    """Some refits at a time, as draws of shape (refits, draws), and whether each converged."""
    model, rng = observations.model, np.random.default_rng(seed)
    if estimate == "bayes":
        for run in _runs(observations, rows, rng):
            draws = Draws(model, (1, len(run.flat_positions)))
            draws.add_run(run, seed.spawn(1)[0])
            yield draws, [run.converged]
        return
    maximiser = Maximiser(reweighted(observations))
    found, target = maximiser.maximise(rows, estimate == "map", STARTS, rng, settle=True), maximiser.target
    copies = LATENT_DRAWS if target.summation.cells.size else size
    step = max(1, BATCH_VALUES // (copies * len(observations)))
    for part in (slice(start, start + step) for start in range(0, len(rows), step)):
        positions, settings = (array[part].repeat(copies, axis=0) for array in found[:2])
        draws = Draws(model, (len(rows[part]), copies))
        draws.add_positions(
            target, positions, settings, target.values(positions, settings)[0], seed.spawn(1)[0]
        )
        yield draws, found.converged[part]


class _Scorer:
    def __init__(self, observations: Observations, scoring: Scoring, seed: Seed) -> None:
        self.observations, self.scoring, self.rng = observations, scoring, np.random.default_rng(seed)
        self.copies = 1  # of a point estimate
        if scoring.loss == "squared":
            self.values = observations.values
            self.cells = observations.arranged(list(map(observations.prediction, observations.factors)))
            graph = observations.model.graph
            if any(
                graph.nodes[owner].op.random
                for owner in graph.owners(np.setdiff1d(self.cells, observations.model.unknowns))
            ):
                self.copies = LATENT_DRAWS

    def __call__(self, draws: Draws, share: float = 0.0) -> tuple[Floats, Floats]:
        """With a share, each prediction is scored against another observation's value."""
        observations, units = self.observations, self.scoring.units
        if self.scoring.loss == "squared":
            moved = [
                np.roll(values, int(share * len(values))) for values in observations.by_factor(self.values)
            ]
            errors = draws.simulate(self.cells, self.rng).mean(axis=1) - observations.arranged(moved)
            return (losses := unit_totals(np.square(errors), units)), np.full(losses.shape, np.inf)
        cells = observations.shifted_log_likelihoods(share) if share else observations.log_likelihoods
        values = unit_totals(np.fmax(draws[cells], -np.inf), units)
        means = log_mean_exp(values, 1)
        with np.errstate(invalid="ignore"):
            effective = np.nan_to_num(draws.shape[1] * np.exp(2 * means - log_mean_exp(2 * values, 1)))
        return -means, effective if draws.shape[1] > 1 else np.full(means.shape, np.inf)


def _score(scoring: Scoring, recipe: Recipe, rows: Floats, seed: Seed) -> tuple[Any, ...]:
    observations = recipe.observations()
    scorer = _Scorer(observations, scoring, seed.spawn(1)[0])
    parts = [
        (*scorer(draws), good)
        for draws, good in _refits(observations, scoring.estimate, rows, scorer.copies, seed)
    ]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def apparent_losses(observations: Observations, scoring: Scoring, seed: Seed) -> tuple[float, float]:
    """The total loss of the fit to all data on those data, and on the same values in other places."""
    scorer = _Scorer(observations, scoring, seed.spawn(1)[0])
    draws, _ = next(
        _refits(observations, scoring.estimate, np.ones((1, len(observations))), scorer.copies, seed)
    )
    count = min(max(map(len, observations.factors)), NO_INFORMATION_SHIFTS)
    shifted = [scorer(draws, (shift + 0.5) / count)[0].sum() for shift in range(count)]
    return float(scorer(draws)[0].sum()), float(np.mean(shifted))
