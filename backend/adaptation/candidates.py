"""From one region of the posterior, find the places where others may lie.

Three kinds of start are climbed, all in one batch:

- *Pushes.* One landmark is held far out while the other coordinates follow it, and is then let go. Take
  y ~ dnorm(mu, tau) with data near 12,000, and chains near mu's prior mean of 0, with a tiny tau. Holding tau
  high drags mu to the data, and there it stays. Where a landmark is held is itself a candidate, since a
  plateau can hold much mass and has no peak.
- *Scans.* One landmark runs across its prior's range with all else fixed, and each peak is a start. That
  finds the narrow ones, such as a period's.
- *Fresh starts*: draws from the prior, and the sign flips and swaps under which models are nearly symmetric.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from dsl.backend.adaptation.climbing import Climbs, climb
from dsl.backend.adaptation.landmarks import Landmarks
from dsl.backend.adaptation.regions import Region
from dsl.backend.graph.store import Floats, Ids, Mask
from dsl.backend.kernels.tuning import Metric
from dsl.backend.runtime.chains import Runner

PUSHES = (
    5.0,
    30.0,
)  # in standard deviations: just past what chains reach, and far. The prior's end is a third
HELD_ROUNDS, FREE_ROUNDS = 20, 50  # a held climb only has to enter another basin
FRESH_STARTS = 8  # of each kind
LEAST_CLIMBS, MOST_CLIMBS = 12, 128
LEAST_SCAN, MOST_SCAN, PEAKS_PER_SCAN = 16, 1024, 5
PROBES, PROBE_ROUNDS, MOST_RESCALING = 4, 3, 100.0


class Candidates(NamedTuple):
    points: Floats
    scales: Floats  # of the smooth coordinates
    log_masses: Floats  # very rough, and relative to the region that the search began from
    peaks: Mask  # the others are where a landmark was held
    probes: Floats  # a few points around each, at its scales
    gradients: Floats  # at those


def find_candidates(
    runner: Runner,
    base: Region,
    known: list[Region],
    landmarks: Landmarks,
    work: float,
    rng: np.random.Generator,
) -> Candidates:
    """Points that no known region covers. The search costs about `work`."""
    evaluations = work / runner.gradient_work
    most = int(np.clip(evaluations / (HELD_ROUNDS + FREE_ROUNDS), LEAST_CLIMBS, MOST_CLIMBS))

    def evaluate(points: Floats) -> tuple[Floats, Floats]:
        return runner.evaluate(points, base.tuning)

    def started(points: Floats) -> Climbs:
        return Climbs(points, *evaluate(points))

    def nowhere(points: Floats) -> Mask:
        return np.zeros(len(points), bool)

    def at_a_known_peak(points: Floats) -> Mask:
        return np.any([region.is_near_peak(points) for region in known], axis=0)

    # The first of the held climbs holds nothing. It finds the peak that the others are compared with.
    scale = base.tuning.metric.scale
    # A climb learns the curvature of a few coordinates in as many steps, and far out it is not the region's.
    guess = base.tuning.metric if runner.smooth > HELD_ROUNDS else Metric(scale)
    pushed, held = _pushes(base, landmarks, runner.target.count_limits)
    chosen = rng.permutation(len(held))[: 2 * most // 3]
    pushed, held = np.vstack([base.centre, pushed[chosen]]), held[chosen]
    following = np.where(np.arange(runner.smooth) == np.append(-1, held)[:, None], 0.0, scale)
    holds = climb(evaluate, started(pushed), following, guess, HELD_ROUNDS, nowhere)
    base.peak, base_height = holds.points[0], holds.heights[0]

    scanned = _scans(runner, base, landmarks, evaluations / 3, rng)[: most // 2]
    fresh = rng.permutation(_fresh_starts(base, landmarks, runner.smooth, rng))[: most // 3]
    starts = np.vstack([holds.points[1:], scanned, fresh])
    tops = climb(
        evaluate, started(starts), np.tile(scale, (len(starts), 1)), guess, FREE_ROUNDS, at_a_known_peak
    )
    elsewhere = np.isfinite(tops.heights) & ~at_a_known_peak(tops.points)

    # Were the density to stay level from the region out to where it was held, it would have this mass.
    reach = np.abs(holds.points[1:] - base.centre)[np.arange(len(held)), held] / base.spread[held]
    possible = np.append(
        True, holds.heights[1:] + np.log(reach + 1) > base_height - _volume_allowance(runner)
    )
    points = np.vstack([holds.points[possible], tops.points[elsewhere]])
    heights = np.append(holds.heights[possible], tops.heights[elsewhere])
    is_peak = np.arange(len(points)) >= possible.sum()

    scales, probes, gradients = _probe(runner, base, points, rng)
    log_masses = heights + np.log(scales).sum(axis=1)
    new = np.all([region.lacks(probes, gradients) for region in known], axis=0)
    new[0] = False
    return Candidates(
        points[new], scales[new], (log_masses - log_masses[0])[new], is_peak[new], probes[new], gradients[new]
    )


def _volume_allowance(runner: Runner) -> float:
    """How much lower a place may lie and still matter, as other coordinates may have more room there."""
    return 10 + 2 * float(np.sqrt(runner.size))


def _pushes(base: Region, landmarks: Landmarks, limits: tuple[Floats, Floats]) -> tuple[Floats, Ids]:
    """Points with one landmark pushed out, and which one that is."""
    places, values = [], []
    for place, prior in zip(landmarks.places, landmarks.ranges, strict=True):
        centre, spread = base.centre[place], base.spread[place]
        offsets = [sign * distance * spread for distance in PUSHES for sign in (-1, 1)]
        ends = prior[[len(prior) // 50, -1 - len(prior) // 50]] - centre
        # The prior's end is worth a push of its own where no other comes near it.
        distances = np.abs(ends) / spread
        between = (distances > 1.5 * PUSHES[0]) & (distances < PUSHES[1] / 1.5)
        offsets += ends[between | (distances > 2 * PUSHES[1])].tolist()
        own = centre + np.array(offsets)
        if np.isfinite(limits[0][place]):  # a count: the next values count too, however sure the region is
            own = np.floor(np.clip([*own, centre - 1, centre + 1], limits[0][place], limits[1][place] - 1))
            own = np.setdiff1d(own, np.floor(centre)) + 0.5
        places += [place] * len(own)
        values += own.tolist()
    points = np.tile(base.centre, (len(places), 1))
    points[np.arange(len(places)), places] = values
    return points, np.array(places, np.intp)


def _scans(
    runner: Runner, base: Region, landmarks: Landmarks, evaluations: float, rng: np.random.Generator
) -> Floats:
    """The peaks of each landmark's conditional density that lie outside the region, the highest first."""
    count = int(np.clip(evaluations / len(landmarks.places), LEAST_SCAN, MOST_SCAN))
    grids = []
    for place, prior in zip(landmarks.places, landmarks.ranges, strict=True):
        # Half the points follow the prior. The rest are ever sparser, outwards from the region and from zero.
        quantiles = prior[((np.arange(count // 2) + rng.random()) / (count // 2) * len(prior)).astype(int)]
        reach = max(np.abs(prior[[0, -1]] - base.centre[place]).max(), PUSHES[-1] * base.spread[place])
        steps = (2 * (np.arange(count // 4) + rng.random()) / (count // 4)) - 1
        around = base.centre[place] + base.spread[place] * np.sinh(
            steps * np.arcsinh(reach / base.spread[place])
        )
        grids.append(np.sort(np.concatenate([quantiles, around, np.sinh(steps * np.arcsinh(reach))])))
    grid = np.array(grids)
    points = np.tile(base.centre, (*grid.shape, 1))
    points[np.arange(len(grid)), :, landmarks.places] = grid
    heights = runner.evaluate(points.reshape(-1, runner.size), base.tuning)[0].reshape(grid.shape)
    padded = np.pad(heights, ((0, 0), (1, 1)), constant_values=-np.inf)
    away = np.abs(grid - base.centre[landmarks.places, None]) > 2 * base.spread[landmarks.places, None]
    standing = np.where((heights > padded[:, :-2]) & (heights >= padded[:, 2:]) & away, heights, -np.inf)
    rows, best = np.arange(len(grid))[:, None], np.argsort(-standing, axis=1)[:, :PEAKS_PER_SCAN]
    points, standing = points[rows, best].reshape(-1, runner.size), standing[rows, best].ravel()
    order = np.argsort(-standing)
    return points[order[np.isfinite(standing[order])]]


def _fresh_starts(base: Region, landmarks: Landmarks, smooth: int, rng: np.random.Generator) -> Floats:
    from_prior, plain = np.tile(base.centre, (2, FRESH_STARTS, 1))
    for place, prior in zip(landmarks.places, landmarks.ranges, strict=True):
        from_prior[:, place] = rng.choice(prior, FRESH_STARTS)
    plain[:, :smooth] = rng.standard_normal((FRESH_STARTS, smooth))
    starts = [*from_prior, *plain]
    for group in landmarks.groups:
        starts.append(flipped := base.centre.copy())
        flipped[group[group < smooth]] *= -1
    for length in {len(group) for group in landmarks.groups}:
        alike = np.array([group for group in landmarks.groups if len(group) == length])
        pairs = [alike[:, [first, second]] for first, second in combinations(range(length), 2)]
        if length == 1:  # components may have a statement each
            pairs = [np.array([pair]) for pair in combinations(alike[:LEAST_CLIMBS, 0], 2)]
        for choice in rng.permutation(len(pairs))[:FRESH_STARTS]:
            starts.append(swapped := base.centre.copy())
            swapped[pairs[choice]] = base.centre[pairs[choice][:, ::-1]]
    return np.array(starts)


def _probe(
    runner: Runner, base: Region, points: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """Each point's own scales, at which the slope is about 1, and the last probes with their gradients.

    All points share the random directions, so that most of the noise cancels when their volumes are compared.
    """
    smooth, scales = runner.smooth, np.tile(base.tuning.metric.scale, (len(points), 1))
    for _ in range(PROBE_ROUNDS):
        signs = rng.choice([-1.0, 1.0], (PROBES // 2, smooth))
        probes = np.repeat(points[:, None], PROBES, axis=1)
        probes[..., :smooth] += np.vstack([signs, -signs]) * scales[:, None]
        gradients = runner.evaluate(probes.reshape(-1, runner.size), base.tuning)[1]
        gradients = gradients.reshape(len(points), PROBES, smooth)
        with np.errstate(all="ignore"):
            slope = np.sqrt(np.square(gradients).mean(axis=1)) * scales
            scales = scales * np.clip(slope**-0.5, 1 / MOST_RESCALING, MOST_RESCALING)
    return scales, probes, gradients
