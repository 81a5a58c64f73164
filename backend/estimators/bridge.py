"""A density's integral from its own draws, by warped bridge sampling (Meng and Schilling, 2002)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dsl.backend.adaptation.diagnostics import mean_ess
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.compiled import cost_of, in_batches
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats
from dsl.backend.lowering.target import Target
from dsl.grammar.errors import Error

FOLDS = 3  # each fits the next one's proposal; with only two, their errors would be correlated
LEAST_DRAWS = 30
MOST_ITERATIONS, TOLERANCE = 1000, 1e-9
PROPOSALS_PER_DRAW = 4  # they are independent and cheap beside a draw of a chain
EVALUATIONS_PER_DRAW = 2 * (1 + PROPOSALS_PER_DRAW)  # the warp needs each point's mirror image too
# A costly density is first tried with few of the draws, which settles it if the error is small.
QUICK_WORK, QUICK_DRAWS, SMALL_ERROR = 1e8, 1000, 0.005
DEAR_WORK, FAIR_ERROR = 5e8, 0.25  # where all the draws would take seconds, this error will do


class Integral(NamedTuple):
    log: float
    error: float  # the Monte Carlo standard error of the log


def log_mean_exp(values: Floats, axis: int = 0) -> Floats:
    top = np.nan_to_num(values.max(axis=axis, keepdims=True), neginf=0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - top).mean(axis=axis)) + top.squeeze(axis)


class LogDensity:
    """A target's density at many positions, with every constant and Jacobian.

    `planned` is about how many positions all calls will bring, which tells whether compiling would pay.
    """

    def __init__(self, target: Target, settings: Floats, planned: int = 1) -> None:
        graph, density = target.graph.fork(), target.density
        total = Cells(graph, graph.constants(density.weights)).times(Cells(graph, density.cells)).sum()
        self.program = Program(graph, [total.ids], target.inputs)
        self.target, self.settings, self.planned = target, settings, EVALUATIONS_PER_DRAW * planned
        self.cost = cost_of(self.program)

    def __call__(self, positions: Floats) -> Floats:
        inputs = self.target.arguments(positions, self.settings)
        batches = in_batches(self.program, len(positions), inputs, self.planned)
        values = np.concatenate([np.empty(0), *(batch for (batch,) in batches)])
        return np.where(np.isfinite(values), values + self.target.density.constant, -np.inf)


def fitted_normal(points: Floats) -> tuple[Floats, Floats]:
    """A mean and a Cholesky factor, with the correlations shrunk by as much as they are noise.

    The noise is judged by how far two halves of the draws differ, which allows for their autocorrelation.
    """
    mean, scale = points.mean(axis=0), points.std(axis=0)
    if not (scale > 0).all():
        raise Error("some unknown never moved, so these draws say nothing about the evidence")
    halves, identity = np.array_split((points - mean) / scale, 2), np.eye(len(mean))
    first, second = (half.T @ half / len(half) for half in halves)
    correlation, off_diagonal = (
        (len(halves[0]) * first + len(halves[1]) * second) / len(points),
        identity == 0,
    )
    noise = np.square(first - second)[off_diagonal].sum() / 4
    share = np.clip(noise / (np.square(correlation[off_diagonal]).sum() + 1e-300), 1e-9, 1)
    return mean, scale[:, None] * np.linalg.cholesky((1 - share) * correlation + share * identity)


def bridge(
    density: Callable[[Floats], Floats], positions: Floats, cost: float, rng: np.random.Generator
) -> Integral:
    """From (chains, draws, coordinates) of that density. `cost` is the values computed for each position."""
    chains, draws = positions.shape[:2]
    if draws < LEAST_DRAWS:
        raise Error(f"the evidence needs at least {LEAST_DRAWS} draws a chain", hint="Sample more `draws`.")
    folds, count = np.array_split(positions, FOLDS, axis=1), chains * draws
    work = EVALUATIONS_PER_DRAW * count * cost
    thinning = int(min(work / QUICK_WORK, count / QUICK_DRAWS, draws / LEAST_DRAWS))
    proposals, enough = (PROPOSALS_PER_DRAW, SMALL_ERROR) if work < DEAR_WORK else (1, FAIR_ERROR)
    for step in (thinning, 1) if thinning > 2 else (1,):
        results = [_fold(density, folds[i - 1], folds[i][:, ::step], proposals, rng) for i in range(FOLDS)]
        logs, errors = np.transpose(results)
        # Where the folds disagree by more than their own errors allow, believe their spread.
        error = max(np.sqrt(np.square(errors).sum()) / FOLDS, logs.std(ddof=1) / math.sqrt(FOLDS))
        if error < enough:
            break
    return Integral(float(logs.mean()), float(error))


def _fold(
    density: Callable[[Floats], Floats],
    training: Floats,
    draws: Floats,
    proposals: int,
    rng: np.random.Generator,
) -> Integral:
    from scipy.linalg import solve_triangular

    size = draws.shape[2]
    mean, factor = fitted_normal(training.reshape(-1, size))
    constant = np.log(np.diag(factor)).sum() + size / 2 * math.log(2 * math.pi) - math.log(2)

    def log_ratios(z: np.ndarray) -> Floats:
        """Of the density, whitened and made symmetric, to a standard normal."""
        offsets = z @ factor.T
        both = np.logaddexp(density(mean + offsets), density(mean - offsets))
        return both + np.square(z).sum(axis=1) / 2 + constant

    sampled = log_ratios(solve_triangular(factor, (draws.reshape(-1, size) - mean).T, lower=True).T)
    proposed = log_ratios(rng.standard_normal((proposals * len(sampled), size)))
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
    above, below = (np.exp(terms - log_mean_exp(terms)) for terms in (above, below))
    # Frühwirth-Schnatter's (2004) relative error, allowing for autocorrelation.
    variance = above.var() / len(above) + below.var() / _effective(below, draws.shape[:2])
    return Integral(estimate, math.sqrt(variance))


def _effective(values: Floats, shape: tuple[int, ...]) -> float:
    return float(np.fmin(mean_ess(values.reshape(*shape, 1))[0], values.size))
