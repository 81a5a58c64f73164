"""Find the regions that hold the posterior's mass, and tune the chains to move between them.

Every run does this, after its first warm-up:

1. The chains' own draws make the first regions: one, unless they ended in different places.
2. From each region that matters, `candidates.py` looks for places that no region covers.
3. A scout visits each promising one. Most run back into a known region. One that stays is warmed up where it
   is, which makes a new region, and trial jumps then weigh that against the best.
4. If one region holds nearly all the mass, the chains go there. Otherwise the jump kernel joins the loop, and
   its Metropolis test gives each region its exact share, whatever the estimates were.
"""

from dataclasses import replace

import numpy as np

from dsl.backend.adaptation.approach import competitive, log_masses, scout
from dsl.backend.adaptation.candidates import find_candidates
from dsl.backend.adaptation.landmarks import find_landmarks
from dsl.backend.adaptation.metric import estimate_metric
from dsl.backend.adaptation.regions import Region, compare_masses, fit_charts
from dsl.backend.adaptation.start import find_starts
from dsl.backend.adaptation.warmup import share_step_sizes, step_gains, warm_up
from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import Statistic
from dsl.backend.kernels.tuning import LEADING, Tuning
from dsl.backend.runtime.chains import Chain, Runner, Trace, retune

# A search's work is this share of the work so far, within what takes no time to speak of and two seconds.
SEARCH_SHARE, LEAST_SEARCH_WORK, MOST_SEARCH_WORK = 0.05, 3e7, 2e9
LIMIT_SHARE, LEAST_LIMIT = 3.0, 3e10  # of the work so far, and half a minute: all of exploration ends there
MOST_REGIONS = 16  # each costs every iteration a distance, and every run a warm-up
MOST_SEARCHES = 10
VISITORS, VISIT = 6, 40  # scouts for each search, and the iterations that show where one has settled
GLIMPSE = 10  # iterations that show whether a chain is inside a region
SETTLERS, SETTLING = 2, 400  # chains and iterations that tune a new region
NEGLIGIBLE = np.log(1e-4)  # less than one draw of a usual run
WORTH_A_SEARCH = np.log(0.05)  # modes near a lighter region are within reach of a heavier one's search
WORTH_REPEATING = np.log(0.002)  # where so light a region was still to be found, heavier ones may be too
# Below these rough log masses a candidate is not visited. A held point resembles the region that it came
# from, so its mass is good to a few units. A peak's may miss a correlation, and be far too low.
LEAST_HELD_MASS, LEAST_PEAK_MASS = -6.0, -25.0
# Two chains are in different regions if their means are this many spreads apart, if their spreads differ by
# this factor, or if their ranges are disjoint though each has crossed its own so many times.
WIDE_GAP, OTHER_SCALE, CROSSINGS = 2.5, 30.0, 8
LARGEST_TERM = 1e10  # far out, huge terms cancel, and what rounding leaves of them can look like a mode
REFITS, REFIT_ITERATIONS, LEAST_FOR_REFIT, LEAST_ENTRIES = 2, 250, 100, 10


class Exploration:
    def __init__(self, runner: Runner, chains: list[Chain], trace: Trace, rng: np.random.Generator) -> None:
        """`trace` has the chains' last draws, under their present tuning."""
        self.runner, self.chains, self.rng = runner, chains, rng
        self.settings = chains[0].tuning.settings
        self.landmarks = find_landmarks(runner.target, chains[0].position, self.settings, rng)
        self.work = float(np.clip(SEARCH_SHARE * runner.work, LEAST_SEARCH_WORK, MOST_SEARCH_WORK))
        self.limit = runner.work + max(LIMIT_SHARE * runner.work, LEAST_LIMIT)
        self.known: list[Region] = []  # negligible ones too, so that they are not found again
        groups = self._groups(trace)
        self.home = self._region(trace, chains[0]) if len(groups) == 1 else None
        for region in [self.home] if self.home else (self._settle(chains[group[0]]) for group in groups):
            self._add(region)

    def search(self) -> tuple[list[Region], float]:
        """The regions that matter, heaviest first, and the share of the known mass that they leave out."""
        searched: list[Region] = []
        fruitful = False
        while len(searched) < MOST_SEARCHES and len(self._heavy(WORTH_A_SEARCH)) <= MOST_REGIONS:
            heavy = self._heavy(WORTH_A_SEARCH)
            waiting = [region for region in heavy if region not in searched]
            if not waiting and not fruitful:
                break
            # Each search has its own random starts, so one that found something is worth repeating.
            searched.append((waiting or heavy)[0])
            before = list(self.known)
            for visitor, trace in self._visitors(searched[-1], first=len(searched) == 1):
                if not self._is_new(trace) or self._is_within_reach(visitor, searched[-1]):
                    continue
                if self.runner.work > self.limit:  # a mode that cannot be weighed may hold half of the mass
                    return self._heavy(NEGLIGIBLE)[:MOST_REGIONS], 0.5
                self._add(self._settle(visitor))
            fruitful = any(region not in before for region in self._heavy(WORTH_REPEATING))
        regions = self._heavy(NEGLIGIBLE)
        weights = np.exp([region.log_weight - regions[0].log_weight for region in regions])
        return regions[:MOST_REGIONS], float(weights[MOST_REGIONS:].sum() / weights.sum())

    def _heavy(self, least: float) -> list[Region]:
        ordered = sorted(self.known, key=lambda region: -region.log_weight)
        return [region for region in ordered if region.log_weight >= ordered[0].log_weight + least]

    def _region(self, trace: Trace, chain: Chain) -> Region:
        return Region(trace, chain.tuning, float(chain.log_steps[0]), self.landmarks.places[:LEADING])

    def _groups(self, trace: Trace) -> list[list[int]]:
        """The chains, grouped by where they are. A chain that hardly reaches another's draws is elsewhere."""
        alone = [self._region(trace.select([place]), chain) for place, chain in enumerate(self.chains)]
        groups: list[list[int]] = []
        for place, region in enumerate(alone):
            for group in groups:
                if any(_overlap(region, alone[other]) for other in group):
                    group.append(place)
                    break
            else:
                groups.append([place])
        return groups

    def _is_new(self, trace: Trace) -> bool:
        positions, gradients = (array.reshape(1, trace.statistics[..., 0].size, -1) for array in trace[:2])
        return all(region.lacks(positions, gradients)[0] for region in self.known)

    def _is_within_reach(self, visitor: Chain, base: Region) -> bool:
        """Whether chains that are tuned for the region soon get there from the visitor's place.

        If so, the region's chains get to that place as often as its mass deserves, since kernels are
        reversible.
        """
        log_steps = np.array([base.log_step])
        chains = [Chain(visitor.position, own, base.tuning, log_steps) for own in self.rng.spawn(SETTLERS)]
        for _ in range(2 * VISIT // GLIMPSE):
            trace = self.runner.advance(chains, GLIMPSE)
            if not base.lacks(trace.positions, trace.gradients).any():
                return True
        return False

    def _add(self, region: Region) -> None:
        if not self.known:
            self.known.append(region)
        elif self._is_new(region.trace):
            best = self._heavy(NEGLIGIBLE)[0]
            log_ratio, error = compare_masses(self.runner, best, region)
            if np.isnan(log_ratio):
                log_ratio, error = _rough_mass(region) - _rough_mass(best), np.sqrt(self.runner.size)
            # In doubt, neither is dropped: the run then shows whether chains can move between them.
            region.log_weight = best.log_weight + np.sign(log_ratio) * max(0, abs(log_ratio) - error / 2)
            self.known.append(region)

    def _settle(self, visitor: Chain) -> Region:
        tuning = replace(visitor.tuning, acceptance=Tuning.acceptance, lengths=(2.0,), caution=0)
        settlers = [replace(visitor, rng=own, tuning=tuning) for own in self.rng.spawn(SETTLERS)]
        trace = warm_up(self.runner, settlers, SETTLING, recentring=False)
        if self.runner.iteration_work(settlers[0]) * SETTLING < self.work:  # more draws make a better chart
            trace = self.runner.advance(settlers, SETTLING // 2)
        return self._region(trace, settlers[0])

    def _visitors(self, base: Region, first: bool) -> list[tuple[Chain, Trace]]:
        """Scouts that have settled where there may be mass, with their last draws; the heaviest first."""
        runner, best = self.runner, self._heavy(NEGLIGIBLE)[0]
        found = find_candidates(runner, base, self.known, self.landmarks, self.work, self.rng)
        least = np.where(found.peaks, LEAST_PEAK_MASS - np.sqrt(runner.size), LEAST_HELD_MASS)
        masses = found.log_masses + base.log_weight - best.log_weight
        chosen: list[int] = []
        for place in np.argsort(-masses):
            if masses[place] > least[place] and len(chosen) < VISITORS:
                units = np.append(found.scales[place], base.spread[runner.smooth :])
                distances = (np.abs(found.points[chosen] - found.points[place]) / units).max(axis=1)
                if (distances > 3).all() and self._is_precise(found.points[place]):
                    chosen.append(place)
        scouts = []
        if chosen:
            scouts = scout(
                runner, base.tuning, found.points[chosen], -np.inf, self.rng, found.scales[chosen]
            )[0]
        if first:
            scouts += self._fresh_scouts(base)
        if not scouts:
            return []
        trace = runner.advance(scouts, VISIT, gains=0.3)
        masses = log_masses(trace, np.array([chain.tuning.metric.scale for chain in scouts]))
        good = competitive(masses, runner.size, max(masses.max(), _rough_mass(best)))
        return [
            (scouts[place], trace.select([place]))
            for place in np.argsort(-masses)
            if good[place]
            and self._is_new(trace.select([place]))
            and self._is_precise(scouts[place].position)
        ]

    def _fresh_scouts(self, base: Region) -> list[Chain]:
        """No climb moves a coordinate without a gradient, so there, scouts from random starts do."""
        runner = self.runner
        scout_work = 2 * VISIT * runner.iteration_work(self.chains[0])
        if runner.smooth == runner.size or not (count := min(2 * VISITORS, int(self.work / scout_work))):
            return []
        starts = find_starts(runner.target, self.settings, count, self.rng, known=[base.centre])
        return scout(runner, base.tuning, starts, _rough_mass(base), self.rng)[0]

    def _is_precise(self, point: Floats) -> bool:
        target, points = self.runner.target, np.array([point, self.known[0].centre])
        there, here = np.abs(target.density.evaluate(target.arguments(points, self.settings))).max(
            axis=1, initial=0
        )
        return bool(there < max(LARGEST_TERM, 1000 * here))


def _overlap(first: Region, second: Region) -> bool:
    """Whether two chains are in one region. Slow ones may lie apart in one, so they need a wider gap."""
    gaps = np.abs(first.mean - second.mean) / (first.spread + second.spread)
    ratios = np.abs(np.log(first.spread / second.spread))
    if gaps.max() > WIDE_GAP or ratios.max() > np.log(OTHER_SCALE):
        return False
    apart = (first.quantiles[0] > second.quantiles[2]) | (second.quantiles[0] > first.quantiles[2])
    return not (
        apart.any() and (np.minimum(first.effective_draws, second.effective_draws)[apart] > CROSSINGS).any()
    )


def _rough_mass(region: Region) -> float:
    """Of stretches as short as a visit, so that the bias is the same."""
    trace = region.trace.select(np.s_[:, -VISIT:])
    return float(log_masses(trace, region.tuning.metric.scale).mean())


def occupy(runner: Runner, chains: list[Chain], regions: list[Region], rng: np.random.Generator) -> None:
    """Spread the chains over several regions, and tune them to jump between those."""
    tuning = replace(
        regions[0].tuning,
        metrics=tuple(region.tuning.metric for region in regions),
        lengths=tuple(region.tuning.length for region in regions),
        widths=np.max([region.tuning.widths for region in regions], axis=0),
        caution=max(region.tuning.caution for region in regions),
        charts=fit_charts(regions),
    )
    # Chains start apart, so that R-hat shows it if they cannot change places.
    heavy = [region for region in regions if region.log_weight > regions[0].log_weight + WORTH_A_SEARCH]
    for place, chain in enumerate(chains):
        chain.position = rng.choice(heavy[place % len(heavy)].draws)
        chain.tuning, chain.log_steps = tuning, np.array([region.log_step for region in regions])
    for _ in range(REFITS):
        refit(runner, chains, regions, -(-4 * REFIT_ITERATIONS // len(chains)))


def refit(runner: Runner, chains: list[Chain], regions: list[Region], iterations: int) -> None:
    """Fit each region to the draws that fell in it. Regions that touch thereby agree on a border."""
    trace = runner.advance(chains, iterations, step_gains(iterations))
    share_step_sizes(chains, trace)
    labels, tuning = trace.column(Statistic.REGION), chains[0].tuning
    entries = np.bincount(labels[:, 1:][np.diff(labels) != 0].astype(int), minlength=len(regions))
    metrics, total = list(tuning.metrics), np.logaddexp.reduce([region.log_weight for region in regions])
    for label, region in enumerate(regions):
        here = labels == label
        if here.sum() >= LEAST_FOR_REFIT and entries[label] >= LEAST_ENTRIES:
            own = Trace(*(array[here][None] for array in trace))
            regions[label] = replace(region, trace=own, log_weight=total + np.log(here.mean()))
            if runner.smooth:
                positions = own.positions[..., : runner.smooth]
                metrics[label] = estimate_metric(positions, own.gradients, metrics[label].scale)
    retune(chains, metrics=tuple(metrics), charts=fit_charts(regions))
