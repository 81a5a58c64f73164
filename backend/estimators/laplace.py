"""Laplace's approximation to a density's integral, on the unconstrained scale that it was sampled on."""

import math

import numpy as np

from dsl.backend.estimators.bfgs import minimise
from dsl.backend.estimators.bridge import Integral
from dsl.backend.estimators.objective import Objective
from dsl.backend.estimators.optimum import TOLERANCE
from dsl.backend.graph.store import Floats, Ids
from dsl.backend.sampling.run import Run
from dsl.grammar.errors import Error

STEP = 1e-3  # in posterior standard deviations
AGREEMENT = 0.1  # of the log determinants from two step sizes, which differ at a kink


def laplace(run: Run, positions: Floats) -> tuple[Floats, Integral]:
    """The peak that is climbed to from (chains, draws, coordinates) of one mode, and its integral."""
    objective, scale = Objective(run.target), positions.std(axis=(0, 1))

    def negated(_: Ids | None, points: Floats) -> tuple[Floats, Floats]:
        values, gradients = objective(points * scale, np.tile(run.settings, (len(points), 1)), True)
        return -values, -gradients * scale

    found = minimise(negated, positions.mean(axis=1) / scale, TOLERANCE)
    mode, log_volumes = found.points[found.values.argmin()], []
    for step in (STEP, 4 * STEP):
        above, below = (negated(None, mode + sign * step * np.eye(len(mode)))[1] for sign in (1, -1))
        curvatures = np.linalg.eigvalsh((above - below + (above - below).T) / (4 * step))
        log_volumes.append(np.log(2 * math.pi / curvatures).sum() / 2 if curvatures[0] > 0 else math.nan)
    if not (found.converged[found.values.argmin()] and abs(log_volumes[0] - log_volumes[1]) < AGREEMENT):
        raise Error("the posterior has no smooth peak for Laplace's method", hint="Use method='bridge'.")
    return mode * scale, Integral(float(log_volumes[0] + np.log(scale).sum() - found.values.min()), math.nan)
