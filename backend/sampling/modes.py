"""Look for modes that the chains have missed, and let chains hop so that each mode gets its true share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dsl.backend.graph.store import Floats
from dsl.backend.sampling.approach import competitive, log_masses, scout
from dsl.backend.sampling.chains import Chain, Runner
from dsl.backend.sampling.start import find_starts

DEGREES, PROPOSALS = 5, 24
LARGEST_SIZE = 40  # with more coordinates, a fitted proposal is hardly ever accepted
HOP_WORK = 1e6
SEARCH_WORK, GRADIENTS_PER_SCOUT, MOST_SCOUTS = 5e8, 2000, 32
VISIT = 160  # iterations that show a mode's shape
ELSEWHERE = 5.0  # standard deviations beyond the usual distance from the mean


def other_modes(
    runner: Runner, chains: list[Chain], positions: Floats, rng: np.random.Generator
) -> list[Floats]:
    """Draws from each scout that ends, with mass to speak of, far from all the chains' positions."""
    count = min(MOST_SCOUTS, int(SEARCH_WORK / (GRADIENTS_PER_SCOUT * (runner.cost + runner.sweep_cost / 8))))
    if count < 2:
        return []
    tuned, known = chains[0].tuned, Hops.between(list(positions))
    scouts, _ = scout(
        runner,
        tuned.settings,
        find_starts(runner.target, tuned.settings, count, rng, list(positions[:, -1])),
        -np.inf,
        rng,
    )
    far = runner.size**0.5 + ELSEWHERE
    scouts = [each for each in scouts if known.distances(each.position[None]).min() > far**2]
    if not scouts:
        return []
    trace = runner.advance([*scouts, replace(chains[0], rng=rng)], VISIT, gains=0.3)
    good = competitive(log_masses(trace, tuned.metric.scale), runner.size)
    visits = trace.positions[:-1][good[:-1], VISIT // 4 :]
    return [each for each in visits if np.median(known.distances(each).min(axis=0)) > far**2]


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

    def _log_density(self, points: Floats) -> Floats:
        distances = self.distances(points)
        volumes = np.log(np.einsum("cii->ci", self.roots)).sum(axis=1, keepdims=True)
        return np.logaddexp.reduce(
            -0.5 * (DEGREES + points.shape[1]) * np.log1p(distances / DEGREES) - volumes
        )

    def _candidates(self, chain: Chain) -> Floats:
        rng = chain.rng
        parts = rng.integers(len(self.means), size=PROPOSALS)
        noise = rng.standard_normal((PROPOSALS, len(chain.position), 1)) / np.sqrt(
            rng.chisquare(DEGREES, (PROPOSALS, 1, 1)) / DEGREES
        )
        return np.vstack([chain.position, self.means[parts] + (self.roots[parts] @ noise)[..., 0]])

    def apply(self, runner: Runner, chains: list[Chain]) -> None:
        points = np.array([self._candidates(chain) for chain in chains])
        flat = points.reshape(-1, runner.size)
        ratios = (runner.gradients(flat, chains[0].tuned)[0] - self._log_density(flat)).reshape(
            len(chains), -1
        )
        runner.work += HOP_WORK
        for chain, own, ratio in zip(chains, points, ratios, strict=True):
            current = 0
            for offer, threshold in enumerate(np.log1p(-chain.rng.random(PROPOSALS)), 1):
                if ratio[offer] > ratio[current] + threshold:
                    current = offer
            chain.position = own[current]
