"""A region of the posterior as some draws show it: what it covers, its chart, and its weight."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dsl.backend.adaptation.diagnostics import mean_ess
from dsl.backend.graph.store import Floats, Ids, Mask
from dsl.backend.kernels.protocol import Statistic
from dsl.backend.kernels.tuning import LEADING, Charts, Tuning
from dsl.backend.runtime.chains import Runner, Trace

MOST_VALUES, LEAST_DRAWS = 2_000_000, 100  # a region keeps only so many draws, since they are all scored
USUAL_SHARE, MARGIN = 0.99, 1.2  # a point is outside if it is this much further out than so many of the draws
STEEPER = 3.0  # or if its gradient is this much steeper than theirs: gradients have far longer tails
EVIDENT_HOLE = 10  # draws that are missing from a range, so many that chance does not explain it
REAL_DIFFERENCE = 3.5  # standard errors, which chance reaches in one of some thousand coordinates
LEAST_ACCEPTANCE = 0.1  # far below what walls alone cause
TEST_JUMPS = 100  # each way, to compare two regions' masses


@dataclass(eq=False)
class Region:
    trace: Trace  # of the chains that were in it
    tuning: Tuning  # what suits it
    log_step: float
    landmarks: Ids  # the coordinates whose correlations count in what it covers
    log_weight: float = 0.0

    def __post_init__(self) -> None:
        chains, count, size = self.trace.positions.shape
        step = max(1, chains * count // max(LEAST_DRAWS, MOST_VALUES // size))
        self.trace = self.trace.select(np.s_[:, ::step])
        self.draws = self.trace.positions.reshape(-1, size)
        self.gradients = self.trace.gradients.reshape(len(self.draws), -1)
        self.heights = self.trace.column(Statistic.LOG_DENSITY).ravel()
        self.mean = self.draws.mean(axis=0)
        self.spread = np.maximum(self.draws.std(axis=0), 1e-12 * np.abs(self.mean) + 1e-100)
        self.centre = self.draws[self.heights.argmax()]  # a mean may lie beyond a wall, or off a curved ridge
        self.peak: Floats | None = None  # where a climb from the centre ends, once one has been made

    @property
    def is_mobile(self) -> bool:
        """Chains that stand still show neither a shape nor a mass."""
        return bool(
            self.trace.column(Statistic.ACCEPTANCE).mean() > LEAST_ACCEPTANCE
            and np.ptp(self.draws, axis=0).any()
        )

    @cached_property
    def _whitener(self) -> Floats:
        return np.linalg.inv(correlation_root(self.draws[:, self.landmarks])).astype(float)

    @cached_property
    def _usual_slopes(self) -> Floats:
        return np.sqrt(np.square(self.gradients).mean(axis=0)) + 1e-100

    @cached_property
    def quantiles(self) -> Floats:
        """Of each coordinate: 5%, 50% and 95%. Unlike a mean and a spread, they follow a skewed margin."""
        return np.quantile(self.draws, [0.05, 0.5, 0.95], axis=0)

    @cached_property
    def _usual_scores(self) -> Floats:
        return np.quantile(self._scores(self.draws, self.gradients), USUAL_SHARE, axis=1)

    def _scores(self, points: Floats, gradients: Floats) -> Floats:
        """How far out each point is: in its furthest coordinate, in the landmarks together, and in slope."""
        low, median, high = self.quantiles
        with np.errstate(all="ignore"):
            offsets = points - median
            reach = np.maximum(np.where(offsets > 0, high - median, median - low), self.spread / 10)
            standard = ((points - self.mean) / self.spread)[:, self.landmarks]
            together = np.linalg.norm(standard @ self._whitener, axis=1)
            slope = np.abs(gradients / self._usual_slopes).max(axis=1, initial=0)
        return np.array([np.abs(offsets / reach).max(axis=1), together, slope])

    def outside(self, points: Floats, gradients: Floats) -> Mask:
        """For each point of (sets, points, size). A spike in a broad region is outside, by its gradients."""
        count = points.shape[0] * points.shape[1]
        scores = self._scores(points.reshape(count, -1), gradients.reshape(count, -1))
        limits = self._usual_scores * [MARGIN, MARGIN, STEEPER]
        return np.asarray((scores > limits[:, None]).any(axis=0)).reshape(points.shape[:2])

    def lacks(self, points: Floats, gradients: Floats) -> Mask:
        """For each set of points: whether most lie outside the region, or all in a hole between its draws."""
        return np.asarray(self.outside(points, gradients).mean(axis=1) > 0.5) | self._in_a_hole(points)

    def _in_a_hole(self, points: Floats) -> Mask:
        """Whether hardly a draw lies in some landmark's range, where an even spread would put many."""
        low, high = points[..., self.landmarks].min(axis=1), points[..., self.landmarks].max(axis=1)
        own = self.draws[:, self.landmarks]
        inside = ((own >= low[:, None]) & (own <= high[:, None])).sum(axis=1)
        even = len(own) * (high - low) / (np.ptp(own, axis=0) + 1e-300)
        return np.asarray(((even > EVIDENT_HOLE) & (inside == 0)).any(axis=1))

    def is_near_peak(self, points: Floats) -> Mask:
        """Whether climbing on from these points would only find this region's peak."""
        smooth = self.gradients.shape[1]
        units = np.append(
            np.minimum(self.tuning.metric.scale, self.spread[:smooth]), self.spread[smooth:] * 2
        )
        return np.asarray(
            (np.abs(points - (self.centre if self.peak is None else self.peak)) < units).all(axis=1)
        )

    @cached_property
    def effective_draws(self) -> Floats:
        return np.clip(np.nan_to_num(mean_ess(self.trace.positions), nan=1), 1, len(self.draws))


def correlation_root(draws: Floats) -> Floats:
    """The symmetric square root of the correlation matrix, kept invertible."""
    standard = (draws - draws.mean(axis=0)) / (draws.std(axis=0) + 1e-300)
    correlation = standard.T @ standard / len(standard)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    return np.asarray((vectors * np.sqrt(np.maximum(values, 1e-12))) @ vectors.T)


def fit_charts(regions: list[Region]) -> Charts:
    """Where the regions differ by no more than chance, the charts agree, and a jump changes nothing."""
    means, spreads, sizes = (
        np.array([getattr(region, name) for region in regions])
        for name in ("mean", "spread", "effective_draws")
    )
    shares = sizes / sizes.sum(axis=0)
    common_mean, common_spread = (shares * means).sum(axis=0), np.exp((shares * np.log(spreads)).sum(axis=0))
    errors = np.sqrt((1 - shares) / sizes + 1e-300)
    shifts = (np.abs(means - common_mean) / spreads / errors).max(axis=0)
    stretches = (np.abs(np.log(spreads / common_spread)) / errors).max(axis=0)
    difference = np.maximum(shifts, stretches)
    leading = np.argsort(-difference)[:LEADING]
    # In a small model all coordinates are mapped, since correlations may differ where nothing else does.
    differs = (difference > REAL_DIFFERENCE) | (len(difference) <= LEADING)
    dense = np.flatnonzero(differs[leading])
    roots = np.tile(np.eye(len(leading)), (len(regions), 1, 1))
    for root, region in zip(roots, regions, strict=True):
        root[np.ix_(dense, dense)] = correlation_root(region.draws[:, leading[dense]])
    log_weights = np.array([region.log_weight for region in regions])
    return Charts(
        means=np.where(differs, means, common_mean),
        scales=np.where(differs, spreads, common_spread),
        leading=leading,
        roots=roots,
        log_weights=log_weights - np.logaddexp.reduce(log_weights),
    )


def compare_masses(runner: Runner, first: Region, second: Region) -> tuple[float, float]:
    """The log of the second's mass over the first's, and roughly its error, from trial jumps both ways.

    Bennett's (1976) estimate is the shift at which as many jumps would be accepted in one direction as in the
    other. Where all jumps land beyond walls, it is NaN.
    """
    charts, gains = fit_charts([first, second]), []
    for origin, region in enumerate((first, second)):
        chosen = np.linspace(0, len(region.draws) - 1, TEST_JUMPS).astype(int)
        landed = charts.points(1 - origin, charts.standard(origin, region.draws[chosen]))
        stretch = charts.log_volumes[1 - origin] - charts.log_volumes[origin]
        gains.append(runner.evaluate(landed, region.tuning)[0] - region.heights[chosen] + stretch)
    there, back = gains
    if not (np.isfinite(there).any() and np.isfinite(back).any()):
        return np.nan, np.inf

    def log_flow(gains: Floats) -> float:
        return float(np.logaddexp.reduce(-np.logaddexp(0, -gains)) - np.log(len(gains)))

    low, high = sorted([there.max(), -back.max()])
    low, high = low - 50, high + 50
    for _ in range(60):
        shift = (low + high) / 2
        low, high = (shift, high) if log_flow(there - shift) > log_flow(back + shift) else (low, shift)
    # If few jumps are accepted even so, the two directions say different things, and either may be nearer.
    return shift, max(0.0, -log_flow(there - shift) - np.log(TEST_JUMPS) / 2)
