"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al., 2021), for many nodes at once.

They agree with ArviZ's, which take longer to import than most models take to sample.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dsl.backend.graph.store import Floats, Mask

HIGHEST_R_HAT, LEAST_ESS = 1.01, 400
BATCH_VALUES = 100_000  # so that a batch and its ranks stay in the processor's cache
LEAST_DRAWS = 4
FIRST_LAGS = 24  # computed directly, in a sixth of the time of a Fourier transform

Outcome = TypeVar("Outcome")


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
    if draws.shape[1] < LEAST_DRAWS:
        return Diagnostics(np.full(draws.shape[2], np.nan), *np.zeros((2, draws.shape[2])))
    return Diagnostics(*np.concatenate(in_batches(_diagnose_batch, draws), axis=1))


def mean_ess(draws: Floats) -> Floats:
    """The effective sample size of each node's mean."""
    if draws.shape[1] < LEAST_DRAWS:
        return np.full(draws.shape[2], np.nan)
    return np.concatenate(in_batches(lambda batch: _ess(_halves(batch)), draws))


def in_batches(work: Callable[[Floats], Outcome], draws: Floats) -> list[Outcome]:
    """Call `work` on a few nodes at a time, on all the cores. There is always at least one batch."""
    size = max(1, BATCH_VALUES // (draws.shape[0] * draws.shape[1]))

    def work_from(start: int) -> Outcome:
        # Each node's draws are put side by side in memory, and the axes stay as they were.
        by_node = np.ascontiguousarray(draws[..., start : start + size].transpose(2, 0, 1))
        with np.errstate(all="ignore"):
            return work(by_node.transpose(1, 2, 0))

    if draws.shape[2] <= size:
        return [work_from(0)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(work_from, range(0, draws.shape[2], size)))


def _halves(draws: Floats) -> Floats:
    """As (nodes, half chains, draws). A chain of odd length loses its middle draw."""
    chains, count, nodes = draws.shape
    by_node = draws.transpose(2, 0, 1)
    even = np.delete(by_node, count // 2, axis=2) if count % 2 else by_node
    return even.reshape(nodes, 2 * chains, count // 2)


def _diagnose_batch(draws: Floats) -> Floats:
    x = _halves(draws)
    scores, ordered = _normal_scores(x)
    low, median, high = (sorted_quantile(ordered, share)[:, None, None] for share in (0.05, 0.5, 0.95))
    folded_scores, _ = _normal_scores(np.abs(x - median))
    tails = [_ess((x <= limit).astype(np.float32)) for limit in (low, high)]
    found = np.fmax(_r_hat(scores), _r_hat(folded_scores)), _ess(scores), np.fmin(*tails)
    return np.where(ordered[:, 0] < ordered[:, -1], found, np.nan)


def sorted_quantile(ordered: Floats, share: float) -> Floats:
    """Of each sorted row, interpolated as NumPy and R do."""
    position = share * (ordered.shape[1] - 1)
    low, high = ordered[:, math.floor(position)], ordered[:, math.ceil(position)]
    return np.where(low == high, low, low + (position % 1) * (high - low))


@lru_cache(maxsize=2)
def _score_table(count: int) -> Floats:
    """The normal score of each rank and half rank."""
    lower = np.array(
        list(map(NormalDist().inv_cdf, ((np.arange(count) / 2 + 0.625) / (count + 0.25)).tolist()))
    )
    return np.append(lower, -lower[-2::-1]).astype(np.float32)


def _normal_scores(x: Floats) -> tuple[np.ndarray, Floats]:
    """Each draw's score, in which equal draws share their mean rank, and each node's draws in order."""
    nodes, count = len(x), x.shape[1] * x.shape[2]
    order = np.argsort(x.reshape(nodes, count), axis=1)
    order += np.arange(nodes)[:, None] * count
    ordered = x.take(order)
    ranks = np.arange(count, dtype=np.int32)
    rises = ordered[:, 1:] != ordered[:, :-1]
    # The first and last rank among each draw's equals, the last counted from the end.
    first, from_end = np.zeros((2, nodes, count), np.int32)
    np.maximum.accumulate(rises * ranks[1:], axis=1, out=first[:, 1:])
    np.maximum.accumulate(rises[:, ::-1] * ranks[1:], axis=1, out=from_end[:, 1:])
    scores = np.empty(x.size, np.float32)
    scores[order] = _score_table(count).take(first + (count - 1 - from_end[:, ::-1]))
    return scores.reshape(x.shape), ordered


def _r_hat(x: Floats) -> Floats:
    count, means = x.shape[2], x.mean(axis=2)
    deviations = x - means[..., None]
    within = np.vecdot(deviations, deviations).mean(axis=1) / (count - 1)
    return np.sqrt(means.var(axis=1, ddof=1) / within + (count - 1) / count)


def _ess(x: Floats) -> Floats:
    """By Geyer's initial monotone sequence, which for chains that mix well ends within a few lags."""
    _, chains, count = x.shape
    means = x.mean(axis=2, keepdims=True)
    deviations, between = x - means, means.var(axis=1, ddof=1)
    time, unfinished = np.empty(len(x)), np.ones(len(x), bool)
    if count > 2 * FIRST_LAGS:
        time, unfinished = _correlation_time(_first_autocovariances(deviations), between, count)
    if unfinished.any():
        covariances = _all_autocovariances(deviations[unfinished])
        time[unfinished], _ = _correlation_time(covariances, between[unfinished], count)
    return chains * count / np.maximum(time, 1 / np.log10(chains * count))


def _first_autocovariances(deviations: Floats) -> Floats:
    """With zeros between the chains, each lag is one dot product."""
    nodes, chains, count = deviations.shape
    padded = np.zeros((nodes, chains, count + FIRST_LAGS), deviations.dtype)
    padded[..., :count] = deviations
    length = chains * (count + FIRST_LAGS)
    shifted = sliding_window_view(padded.reshape(nodes, length), length - FIRST_LAGS + 1, axis=1)
    return np.vecdot(shifted[:, :1], shifted) / (chains * count)


def _all_autocovariances(deviations: Floats) -> Floats:
    count = deviations.shape[2]
    size = 2 ** (2 * count - 1).bit_length()
    spectrum = np.fft.rfft(deviations, size)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    return np.fft.irfft(power, size)[:, : max(1, (count - 1) // 2) * 2] / count


def _correlation_time(covariances: Floats, between: Floats, count: int) -> tuple[Floats, Mask]:
    """From an even number of lags. The mask tells where the sequence had not ended by the last."""
    within = covariances[:, :1] * count / (count - 1)
    correlation = 1 - (within - covariances) / (covariances[:, :1] + between)
    correlation[:, 0] = 1
    even = correlation[:, ::2]
    pairs = even + correlation[:, 1::2]
    unfinished = np.asarray((pairs > 0).all(axis=1))
    stop = np.where(unfinished, pairs.shape[1] - 1, (pairs > 0).argmin(axis=1))
    monotone = np.where(np.arange(pairs.shape[1]) < stop[:, None], np.minimum.accumulate(pairs, axis=1), 0)
    time = 2 * monotone.sum(axis=1, dtype=float) - 1 + np.maximum(even[np.arange(len(even)), stop], 0)
    return time, unfinished
