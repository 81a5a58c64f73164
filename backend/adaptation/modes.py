"""Look for modes that the chains have missed, and let chains hop so that each mode gets its true share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dsl.backend.adaptation.approach import competitive, log_masses, scout
from dsl.backend.adaptation.start import find_starts
from dsl.backend.graph.store import Floats
from dsl.backend.runtime.chains import Chain, Runner
from dsl.backend.runtime.legs import Tuned

DEGREES, PROPOSALS = 5, 24
LARGEST_SIZE = 40  # with more coordinates, a fitted proposal is hardly ever accepted
HOP_WORK = 1e6
SEARCH_WORK, GRADIENTS_PER_SCOUT, MOST_SCOUTS = 5e8, 2000, 32
MOST_SEARCHES, NEIGHBOUR_CANDIDATES, UNACCOUNTED = 4, 256, 2.5
LARGEST_TERM = 1e10
VISIT = 160  # iterations that show a mode's shape
ELSEWHERE = 5.0  # standard deviations beyond the usual distance from the mean


def other_modes(
    runner: Runner, chains: list[Chain], positions: Floats, rng: np.random.Generator
) -> list[Floats]:
    """Draws from each scout that ends, with mass to speak of, where no chain or earlier scout has been.

    Scouts set out from random points and from around the known modes, for as long as they find new ones.
    """
    count = min(MOST_SCOUTS, int(SEARCH_WORK / (GRADIENTS_PER_SCOUT * (runner.cost + runner.sweep_cost / 8))))
    if count < 2:
        return []
    tuned, draws = chains[0].tuned, list(positions)
    starts = list(find_starts(runner.target, tuned.settings, count, rng, list(positions[:, -1])))
    for search in range(MOST_SEARCHES):
        known = _Known(runner, tuned, draws)
        starts += known.neighbours(count if search else count // 4, rng)
        scouts = scout(runner, tuned.settings, np.array(starts), -np.inf, rng)[0] if starts else []
        scouts, starts = [each for each in scouts if known.lacks(each.position[None])], []
        if not scouts:
            break
        trace = runner.advance([*scouts, replace(chains[0], rng=rng)], VISIT, gains=0.3)
        good = competitive(log_masses(trace, tuned.metric.scale), runner.size)
        visits = [each for each in trace.positions[:-1][good[:-1], VISIT // 4 :] if known.lacks(each)]
        draws += visits
        if search and not visits:
            break
    return draws[len(positions) :]


class _Known:
    """The regions that some sets of draws cover."""

    def __init__(self, runner: Runner, tuned: Tuned, draws: list[Floats]) -> None:
        self.runner, self.tuned, self.hops = runner, tuned, Hops.between(draws)
        some = np.vstack([each[:: 1 + len(each) // 100] for each in draws])
        self.usual_ratio = np.quantile(self.hops.log_ratios(runner, tuned, some), 0.95)

    def lacks(self, points: Floats) -> bool:
        """Whether most of the points are far away, or have far more density than the draws account for."""
        far = self.hops.distances(points).min(axis=0) > (self.runner.size**0.5 + ELSEWHERE) ** 2
        dense = self.hops.log_ratios(self.runner, self.tuned, points) > self.usual_ratio + UNACCOUNTED
        return bool((far | dense).mean() > 0.5) and self._precise(points[-1])

    def _precise(self, point: Floats) -> bool:
        """Far out, huge terms cancel, and what rounding leaves of them can look like a mode."""
        target = self.runner.target
        terms = target.density.evaluate(target.arguments(point[None], self.tuned.settings))
        return bool(np.abs(terms).max(initial=0) < LARGEST_TERM)

    def neighbours(self, count: int, rng: np.random.Generator) -> list[Floats]:
        """Points around the draws, each the least accounted for of some that are a similar distance out."""
        reaches, found = np.exp(rng.uniform(0.5, 3, count)), []
        for reach in reaches:
            points = self.hops.proposals(NEIGHBOUR_CANDIDATES, rng, reach)
            found.append(points[self.hops.log_ratios(self.runner, self.tuned, points).argmax()])
        return list(filter(self._precise, found))


@dataclass
class Hops:
    """Independence Metropolis, proposing from a mixture of multivariate t distributions."""

    means: Floats
    roots: Floats  # of the covariances

    @classmethod
    def between(cls, draws: list[Floats]) -> "Hops":
        """With one part for each set of draws."""
        covariances = np.array([np.atleast_2d(np.cov(each.T)) for each in draws])
        ridges = 1e-6 * np.einsum("cii->ci", covariances) + 1e-30
        roots = np.linalg.cholesky(covariances + ridges[..., None] * np.eye(ridges.shape[1]))
        return cls(np.array([each.mean(axis=0) for each in draws]), roots)

    @cached_property
    def inverse_roots(self) -> Floats:
        return np.linalg.inv(self.roots).astype(float)

    def distances(self, points: Floats) -> Floats:
        """Squared and standardised, as (parts, points)."""
        return np.square((points - self.means[:, None]) @ self.inverse_roots.transpose(0, 2, 1)).sum(axis=2)

    def log_ratios(self, runner: Runner, tuned: Tuned, points: Floats) -> Floats:
        """Of the posterior's density to the proposal's, up to a constant."""
        volumes = np.log(np.einsum("cii->ci", self.roots)).sum(axis=1, keepdims=True)
        parts = -0.5 * (DEGREES + points.shape[1]) * np.log1p(self.distances(points) / DEGREES) - volumes
        return runner.gradients(points, tuned)[0] - np.logaddexp.reduce(parts)

    def proposals(self, count: int, rng: np.random.Generator, reach: float = 1) -> Floats:
        parts, noise = (
            rng.integers(len(self.means), size=count),
            rng.standard_normal((count, self.means.shape[1], 1)),
        )
        noise *= reach / np.sqrt(rng.chisquare(DEGREES, (count, 1, 1)) / DEGREES)
        return self.means[parts] + (self.roots[parts] @ noise)[..., 0]

    def apply(self, runner: Runner, chains: list[Chain]) -> None:
        points = np.array(
            [np.vstack([each.position, self.proposals(PROPOSALS, each.rng)]) for each in chains]
        )
        ratios = self.log_ratios(runner, chains[0].tuned, points.reshape(-1, runner.size)).reshape(
            len(chains), -1
        )
        runner.work += HOP_WORK
        for chain, own, ratio in zip(chains, points, ratios, strict=True):
            current = 0
            for offer, threshold in enumerate(np.log1p(-chain.rng.random(PROPOSALS)), 1):
                if ratio[offer] > ratio[current] + threshold:
                    current = offer
            chain.position = own[current]
