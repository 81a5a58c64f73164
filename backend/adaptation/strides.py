"""Learn the strides of the random walk in `kernels/walking.py`, from the covariance of the draws.

A stride must change counts by whole numbers. Rounding each alone would break the sums that tie them: the
errors of ninety counts add up to several individuals. So they are rounded in turn, and each later coordinate
makes up for the earlier errors as the covariance says it should (Babai's nearest plane).
"""

import numpy as np

from dsl.backend.graph.store import Floats, Ids, Mask
from dsl.backend.kernels.walking import STRIDES
from dsl.backend.runtime.chains import Chain, Runner, retune

ROUNDS, ROUND_ITERATIONS = 6, 25  # each round is half as long again, and sees further with better strides
ADAPTING = 0.1  # the gain of the step size meanwhile
SLOW_DIRECTIONS = 4  # half of the strides go far along these, which the other kernels hardly move in
BEST_STEP = 2.4  # a random walk on a normal does best at this many standard deviations, over all directions


def learn_strides(runner: Runner, chains: list[Chain], rng: np.random.Generator) -> None:
    draws = runner.advance(chains, ROUND_ITERATIONS, gains=ADAPTING).positions
    for number in range(1, ROUNDS + 1):
        retune(chains, strides=draw_strides(draws, runner.target.is_count, rng))
        more = runner.advance(chains, round(ROUND_ITERATIONS * 1.5**number), gains=ADAPTING).positions
        draws = np.concatenate([draws[:, -more.shape[1] // 2 :], more], axis=1)
    retune(chains, strides=draw_strides(draws, runner.target.is_count, rng))


def draw_strides(draws: Floats, is_count: Mask, rng: np.random.Generator) -> Floats:
    size = draws.shape[-1]
    points = np.where(is_count, np.floor(draws), draws).reshape(-1, size)
    scale = points.std(axis=0)
    moving = np.flatnonzero(scale > 0)
    strides = np.zeros((STRIDES, size))
    if not moving.size:
        return strides
    standard = (points - points.mean(axis=0))[:, moving] / scale[moving]
    correlation = standard.T @ standard / len(points) + 1e-9 * np.eye(len(moving))
    variances, directions = np.linalg.eigh(correlation)

    noise = rng.standard_normal((STRIDES, len(moving)))
    noise[::2] *= BEST_STEP / np.sqrt(len(moving))
    noise[1::2, :-SLOW_DIRECTIONS] = 0
    noise *= np.exp(rng.uniform(-1, 0, (STRIDES, 1)))  # shorter ones too, since ridges bend
    wanted = (noise * np.sqrt(np.maximum(variances, 0))) @ directions.T * scale[moving]
    covariance = correlation * np.outer(scale[moving], scale[moving])
    strides[:, moving] = _rounded(wanted, covariance, np.flatnonzero(is_count[moving]))
    return strides


def _rounded(strides: Floats, covariance: Floats, counts: Ids) -> Floats:
    """The tightest count goes first, which leaves the later ones the most room to make up for it."""
    left = counts.tolist()
    while left:
        count = left.pop(int(np.argmin(covariance[left, left])))
        slopes = covariance[count] / covariance[count, count]
        strides = strides + np.outer(np.round(strides[:, count]) - strides[:, count], slopes)
        covariance = covariance - np.outer(covariance[count], slopes)
    strides[:, counts] = np.round(strides[:, counts])
    return strides
