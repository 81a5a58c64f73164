"""WAIC's and PSIS-LOO's statistics of each unit's log likelihood, from one batch of draws at a time.

Leaving a unit out reweights the draws by one over its likelihood. Pareto smoothing (Vehtari, Simpson, Gelman,
Yao and Gabry, 2024) replaces only the few largest weights, by the quantiles of a generalised Pareto
distribution fitted to them. So it is enough to keep each unit's lowest log likelihoods, and the total weight
of all the others. ArviZ does the same for one unit at a time, from all its draws; the tests compare the two.
"""

import math
from typing import NamedTuple

import numpy as np

from dsl.backend.graph.store import Floats

UNITS_AT_ONCE = 256  # so that the work stays in the processor's cache
PRIOR_SHAPE, PRIOR_WEIGHT = 0.5, 10  # the paper's weak prior on Pareto's k, as so many draws


class Moments:
    """Of each column: the log of the mean likelihood, and the variance of the log likelihood."""

    def __init__(self, units: int) -> None:
        self.count, self._log_total = 0, np.full(units, -np.inf)
        self._mean, self._squares = np.zeros(units), np.zeros(units)

    def add(self, batch: Floats) -> None:
        with np.errstate(all="ignore"):
            top, mean = np.nan_to_num(batch.max(axis=0), neginf=0), batch.mean(axis=0)
            work = batch - mean
            squares = np.einsum("du,du->u", work, work)
            np.exp(np.subtract(batch, top, out=work), out=work)
            self._log_total = np.logaddexp(self._log_total, np.log(work.sum(axis=0)) + top)
            # Chan's update, which loses no digits where the mean is large.
            share, gap = len(batch) / (self.count + len(batch)), mean - self._mean
            self._squares += squares + np.square(gap) * self.count * share
            self._mean += gap * share
        self.count += len(batch)

    @property
    def log_mean(self) -> Floats:
        return self._log_total - math.log(self.count)

    @property
    def variance(self) -> Floats:
        return self._squares / (self.count - 1)


class Smoothed(NamedTuple):
    elpd: Floats
    pareto_k: Floats  # NaN where ties leave no tail to fit, and the plain weights stand
    largest_share: Floats  # that any one draw has of the plain weights


def tail_length(draws: int) -> int:
    return int(min(draws / 5, 3 * math.sqrt(draws)))


class Tails:
    """Keeps the lowest values of each column: the tail, and the cut-off just above it."""

    def __init__(self, units: int, draws: int) -> None:
        self.draws, self.kept = draws, tail_length(draws) + 1
        self._buffer, self._filled = np.empty((2 * self.kept, units)), 0
        self._log_weight_of_rest = np.full(units, -np.inf)

    def add(self, batch: Floats) -> None:
        while len(batch):
            room = len(self._buffer) - self._filled
            taken, batch = batch[:room], batch[room:]
            self._buffer[self._filled : self._filled + len(taken)] = taken
            self._filled += len(taken)
            if self._filled == len(self._buffer):
                self._drop_highest()

    def _blocks(self) -> list[slice]:
        return [
            slice(start, start + UNITS_AT_ONCE) for start in range(0, self._buffer.shape[1], UNITS_AT_ONCE)
        ]

    def _drop_highest(self) -> None:
        for block in self._blocks() if self._filled > self.kept else ():
            values = np.ascontiguousarray(self._buffer[: self._filled, block].T)
            values.partition(self.kept, axis=1)
            self._buffer[: self.kept, block] = values[:, : self.kept].T
            least = values[:, self.kept]
            with np.errstate(all="ignore"):
                log_weight = np.log(np.exp(least[:, None] - values[:, self.kept :]).sum(axis=1)) - least
                self._log_weight_of_rest[block] = np.logaddexp(self._log_weight_of_rest[block], log_weight)
        self._filled = self.kept

    def smoothed(self) -> Smoothed:
        self._drop_highest()
        with np.errstate(all="ignore"):
            parts = [self._smoothed(block) for block in self._blocks()]
        return Smoothed(*map(np.concatenate, zip(*parts, strict=True)))

    def _smoothed(self, block: slice) -> Smoothed:
        lowest = np.sort(self._buffer[: self.kept, block].T, axis=1)[:, ::-1]
        least = lowest[:, -1]
        weights = np.exp(least[:, None] - lowest)  # ascending, and relative to the largest
        cutoff, tail = weights[:, :1], weights[:, 1:]
        body = np.exp(self._log_weight_of_rest[block] + least) + cutoff[:, 0]

        shape, scale = _pareto_fit(tail - cutoff)
        levels = (np.arange(tail.shape[1]) + 0.5) / tail.shape[1]
        quantiles = scale[:, None] * np.expm1(-shape[:, None] * np.log1p(-levels)) / shape[:, None]
        is_tied = (tail[:, -1] == tail[:, -1 - self.draws // 500]) | (tail[:, 0] == tail[:, len(levels) // 4])
        is_fitted = np.isfinite(quantiles).all(axis=1) & ~is_tied
        smoothed = np.where(is_fitted[:, None], np.minimum(quantiles + cutoff, 1), tail)

        # A plain weight times its likelihood is the same for every draw, which makes the body's sum a count.
        ratios = np.where(smoothed == tail, 1.0, smoothed / tail)
        weighted_likelihood = self.draws - tail.shape[1] + ratios.sum(axis=1)
        elpd = least + np.log(weighted_likelihood) - np.log(body + smoothed.sum(axis=1))
        plain = least + math.log(self.draws) - np.log(body + tail.sum(axis=1))
        is_fitted &= np.isfinite(elpd)
        largest_share = 1 / (body + tail.sum(axis=1))
        return Smoothed(np.where(is_fitted, elpd, plain), np.where(is_fitted, shape, np.nan), largest_share)


def _pareto_fit(excess: Floats) -> tuple[Floats, Floats]:
    """The shape and scale for each ascending row, by Zhang and Stephens' (2009) mean over a grid."""
    count = excess.shape[1]
    points = 30 + int(math.sqrt(count))
    quartile = excess[:, int(count / 4 + 0.5) - 1, None]
    grid = (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile) + 1 / excess[:, -1:]
    shapes = np.column_stack([_mean_log1p(-rate[:, None] * excess) for rate in grid.T])
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    posterior = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (posterior * grid).sum(axis=1) / posterior.sum(axis=1)
    shape = _mean_log1p(-rate[:, None] * excess)
    return (count * shape + PRIOR_WEIGHT * PRIOR_SHAPE) / (count + PRIOR_WEIGHT), -shape / rate


def _mean_log1p(values: Floats) -> Floats:
    """Along the rows. Logs are most of LOO's cost, and one of a product serves for all its factors."""
    with np.errstate(all="ignore"):
        found = np.log((1 + values).prod(axis=1))
    if (overflowed := ~(np.abs(found) < 600)).any():
        found[overflowed] = np.log1p(values[overflowed]).sum(axis=1)
    return np.asarray(found / values.shape[1])
