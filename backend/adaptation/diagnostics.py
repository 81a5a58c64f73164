"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al., 2021), for many nodes at once.

They agree with ArviZ's, which take longer to import than most models take to sample.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from dsl.backend.graph.store import Floats, Mask

HIGHEST_R_HAT, LEAST_ESS = 1.01, 400
BATCH_VALUES = 200_000
LEAST_DRAWS = 4


class Diagnostics(NamedTuple):
    """One value a node. A node that never varies has NaN in each."""

    r_hat: Floats
    ess_bulk: Floats
    ess_tail: Floats

    @property
    def failing(self) -> Mask:
        return (self.r_hat > HIGHEST_R_HAT) | (self.ess_bulk < LEAST_ESS) | (self.ess_tail < LEAST_ESS)

    @property
    def shortfall(self) -> Floats:
        """Roughly how many times more draws each node needs."""
        ess = np.maximum(np.fmin(self.ess_bulk, self.ess_tail), 1e-3)
        return np.nan_to_num(np.fmax((self.r_hat - 1) / (HIGHEST_R_HAT - 1), LEAST_ESS / ess), posinf=1e9)


def diagnose(draws: Floats) -> Diagnostics:
    """Of an array of (chains, draws, nodes)."""
    results = np.full((3, draws.shape[2]), np.nan)
    if draws.shape[1] < LEAST_DRAWS:
        return Diagnostics(results[0], *np.zeros_like(results[1:]))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(_diagnose_batch, (x for _, x in _batches(draws)))
        return Diagnostics(*np.concatenate([results[:, :0], *found], axis=1))


def _diagnose_batch(x: Floats) -> Floats:
    with np.errstate(all="ignore"):
        scores, ordered = _normal_scores(x)
        quantiles = np.quantile(ordered, [0.05, 0.5, 0.95], axis=1)[..., None, None]
        folded = _normal_scores(np.abs(x - quantiles[1]))[0]
        tails = [_ess((x <= each).astype(np.float32)) for each in quantiles[::2]]
        found = np.fmax(_r_hat(scores), _r_hat(folded)), _ess(scores), np.fmin(*tails)
    return np.where(ordered[:, 0] < ordered[:, -1], found, np.nan)


def mean_ess(draws: Floats) -> Floats:
    results = np.full(draws.shape[2], np.nan)
    with np.errstate(all="ignore"):
        for nodes, x in _batches(draws) if draws.shape[1] >= LEAST_DRAWS else ():
            results[nodes] = _ess(x)
    return results


def _batches(draws: Floats) -> list[tuple[slice, Floats]]:
    """Some nodes at a time, as (nodes, half chains, draws)."""
    half, size = draws.shape[1] // 2, max(1, BATCH_VALUES // (draws.shape[0] * draws.shape[1]))
    split = np.concatenate([draws[:, :half], draws[:, -half:]]).transpose(2, 0, 1)
    return [(slice(start, start + size), split[start : start + size]) for start in range(0, len(split), size)]


@lru_cache(maxsize=2)
def _score_table(count: int) -> Floats:
    """The normal score of each rank and half rank."""
    lower = np.array(
        list(map(NormalDist().inv_cdf, ((np.arange(count) / 2 + 0.625) / (count + 0.25)).tolist()))
    )
    return np.append(lower, -lower[-2::-1]).astype(np.float32)


def _normal_scores(x: Floats) -> tuple[np.ndarray, Floats]:
    flat = np.ascontiguousarray(x).reshape(len(x), -1)
    order = np.argsort(flat, axis=1)
    order += np.arange(len(flat))[:, None] * flat.shape[1]
    ordered = flat.ravel()[order]
    starts = np.ones(flat.shape, bool)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.flatnonzero(starts)
    ties = np.diff(first, append=flat.size)
    scores = np.empty(flat.size, np.float32)
    scores[order.ravel()] = _score_table(flat.shape[1])[2 * (first % flat.shape[1]) + ties - 1].repeat(ties)
    return scores.reshape(x.shape), ordered


def _r_hat(x: Floats) -> Floats:
    count = x.shape[2]
    return np.sqrt(
        x.mean(axis=2).var(axis=1, ddof=1) / x.var(axis=2, ddof=1).mean(axis=1) + (count - 1) / count
    )


def _ess(x: Floats) -> Floats:
    """By Geyer's initial monotone sequence."""
    _, chains, count = x.shape
    means = x.mean(axis=2, keepdims=True)
    size = 2 ** (2 * count - 1).bit_length()
    spectrum = np.fft.rfft(x - means, size)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), size)[:, :count] / count
    within = covariance[:, :1] * count / (count - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    correlation[:, 0] = 1
    used = max(1, (count - 1) // 2) * 2
    even, pairs = correlation[:, :used:2], correlation[:, :used:2] + correlation[:, 1:used:2]
    stop = np.where((pairs > 0).all(axis=1), pairs.shape[1] - 1, (pairs > 0).argmin(axis=1))
    monotone = np.where(np.arange(pairs.shape[1]) < stop[:, None], np.minimum.accumulate(pairs, axis=1), 0)
    time = 2 * monotone.sum(axis=1, dtype=float) - 1 + np.maximum(even[np.arange(len(x)), stop], 0)
    return chains * count / np.maximum(time, 1 / np.log10(chains * count))
