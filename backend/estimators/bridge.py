"""A density's integral from its own draws, by warped bridge sampling (Meng and Schilling, 2002)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsl.backend.adaptation.diagnostics import mean_ess
from dsl.backend.graph.program import BATCH_VALUES
from dsl.backend.graph.store import Floats
from dsl.backend.lowering.target import Target
from dsl.backend.sampling.run import Run
from dsl.grammar.errors import Error

FOLDS = 3  # each fits the next one's proposal; with only two, their errors would be correlated
LEAST_DRAWS = 30
MOST_ITERATIONS, TOLERANCE = 1000, 1e-9
PROPOSALS_PER_DRAW = 4
# A costly density is first tried with few of the draws, which settles it if the error is small.
QUICK_WORK, QUICK_DRAWS, SMALL_ERROR = 1e8, 1000, 0.005


class Integral(NamedTuple):
    log: float
    error: float  # the Monte Carlo standard error of the log


def log_mean_exp(values: Floats, axis: int = 0) -> Floats:
    top = np.nan_to_num(values.max(axis=axis, keepdims=True), neginf=0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).mean(axis=axis)) + top.squeeze(axis)


def log_density(target: Target, positions: Floats, settings: Floats) -> Floats:
    """With every constant and Jacobian."""
    pieces = min(len(positions), 1 + len(positions) * len(target.density.cells) // BATCH_VALUES)
    with np.errstate(all="ignore"):
        values = np.concatenate(
            [
                target.density.evaluate(target.arguments(each, settings)).sum(axis=1)
                for each in np.array_split(positions, pieces)
            ]
        )
    return np.where(np.isfinite(values), values + target.density.constant, -np.inf)


def fitted_normal(points: Floats) -> tuple[Floats, Floats]:
    """A mean and a Cholesky factor, with the correlations shrunk by as much as they are noise."""
    mean, scale = points.mean(axis=0), points.std(axis=0)
    if not (scale > 0).all():
        raise Error("some unknown never moved, so these draws say nothing about the evidence")
    z, identity = (points - mean) / scale, np.eye(len(mean))
    correlation = z.T @ z / len(z)
    noise = (np.square(z).T @ np.square(z) / len(z) - correlation**2)[identity == 0].sum() / len(z)
    share = np.clip(noise / (np.square(correlation - identity).sum() + 1e-300), 1e-9, 1)
    return mean, scale[:, None] * np.linalg.cholesky((1 - share) * correlation + share * identity)


def bridge(run: Run, rng: np.random.Generator) -> Integral:
    """The integral of the density that a run sampled."""

    def density(positions: Floats) -> Floats:
        return log_density(run.target, positions, run.settings)

    if not run.positions.shape[2]:
        return Integral(float(density(np.empty((1, 0)))[0]), 0.0)
    if run.positions.shape[1] < LEAST_DRAWS:
        raise Error(f"the evidence needs at least {LEAST_DRAWS} draws a chain", hint="Leave `draws` out.")
    folds = np.array_split(run.positions, FOLDS, axis=1)
    count = len(run.flat_positions)
    work = 2.0 * (1 + PROPOSALS_PER_DRAW) * count * run.target.density.program.values_per_run
    thinning = int(min(work / QUICK_WORK, count / QUICK_DRAWS, run.positions.shape[1] / LEAST_DRAWS))
    for step in (thinning, 1) if thinning > 2 else (1,):
        results = [_fold(density, folds[i - 1], folds[i][:, ::step], rng) for i in range(FOLDS)]
        logs, errors = np.transpose(results)
        # Where the folds disagree by more than their own errors allow, believe their spread.
        error = max(np.sqrt(np.square(errors).sum()) / FOLDS, logs.std(ddof=1) / math.sqrt(FOLDS))
        if error < SMALL_ERROR:
            break
    return Integral(float(logs.mean()), float(error))


def _fold(
    density: Callable[[Floats], Floats], training: Floats, draws: Floats, rng: np.random.Generator
) -> Integral:
    size = draws.shape[2]
    mean, factor = fitted_normal(training.reshape(-1, size))
    constant = np.log(np.diag(factor)).sum() + size / 2 * math.log(2 * math.pi) - math.log(2)

    def log_ratios(z: np.ndarray) -> Floats:
        """Of the density, whitened and made symmetric, to a standard normal."""
        offsets = z @ factor.T
        both = np.logaddexp(density(mean + offsets), density(mean - offsets))
        return both + np.square(z).sum(axis=1) / 2 + constant

    sampled = log_ratios(np.linalg.solve(factor, (draws.reshape(-1, size) - mean).T).T)
    proposed = log_ratios(rng.standard_normal((PROPOSALS_PER_DRAW * len(sampled), size)))
    if not np.isfinite(proposed).any():
        raise Error(
            "bridge sampling failed: none of its proposals has a positive density",
            hint="Walls or discrete unknowns hem the posterior in. Try dsl.loo or dsl.cross_validate.",
        )
    odds = math.log(len(proposed) / _effective(sampled, draws.shape[:2]))
    estimate = float(np.median(sampled))
    for _ in range(MOST_ITERATIONS):
        above = proposed - estimate - np.logaddexp(proposed - estimate, odds)
        below = -np.logaddexp(sampled - estimate, odds)
        estimate += (change := float(log_mean_exp(above) - log_mean_exp(below)))
        if abs(change) < TOLERANCE:
            break
    above, below = (np.exp(each - log_mean_exp(each)) for each in (above, below))
    # Frühwirth-Schnatter's (2004) relative error, allowing for autocorrelation.
    variance = above.var() / len(above) + below.var() / _effective(below, draws.shape[:2])
    return Integral(estimate, math.sqrt(variance))


def _effective(values: Floats, shape: tuple[int, ...]) -> float:
    return float(np.fmin(mean_ess(values.reshape(*shape, 1))[0], values.size))
