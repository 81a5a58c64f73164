"""Start chains on a target and draw from them: a given number of times, or until they have converged."""

from dataclasses import dataclass

import numpy as np

from dsl.backend.graph.store import Floats
from dsl.backend.sampling.chains import Chain, Runner, retune
from dsl.backend.sampling.modes import LARGEST_SIZE, Hops, other_modes
from dsl.backend.sampling.run import FIRST_DRAWS, Request, Run, check_window
from dsl.backend.sampling.warmup import MOST_CAUTION, warm_up
from dsl.grammar.limits import STORED_VALUES

# Work counts the values that the program computes. Unlike time, it is the same whenever a seed is.
MOST_WORK, MOST_DRAWS, MOST_ITERATIONS = 3e10, 8000, 256_000  # the budget when the number of draws is open
CHEAP_WORK, MOST_FIRST_DRAWS = 6e8, 4000  # where they cost this little, more draws help to show rare regions
DIAGNOSIS_WORK = 400  # for each stored value
CAREFUL_WORK, TOLERATED_DIVERGENCES = (
    4e9,
    0.001,
)  # this much may go on smaller steps, though all else looks well
REPORTED_WORK = 5e8  # progress is reported about this often
MOST_RETUNINGS, WORTH_RETUNING, SEPARATED_R_HAT = 2, 3.0, 1.05
ITERATIONS_PER_HOP, SETTLING_HOPS = 20, 20


@dataclass
class Drawing:
    runner: Runner
    chains: list[Chain]
    request: Request
    thin: int
    hops: Hops | None = None

    def cost(self, count: int) -> float:
        return count * self.thin * len(self.chains) * self.runner.iteration_cost(self.chains[0])

    def draw(self, count: int) -> list[Floats]:
        """Positions, statistics and leapfrog counts."""
        size = ITERATIONS_PER_HOP // self.thin if self.hops else int(REPORTED_WORK / self.cost(1))
        traces = []
        with self.request.timed("sampling"):
            for done in range(0, count, size := max(size, 1)):
                self.request.report("sampling", done, count)
                if self.hops:
                    self.hops.apply(self.runner, self.chains)
                trace = self.runner.advance(self.chains, min(size, count - done), thin=self.thin)
                traces.append((trace.positions.copy(), trace.statistics.copy(), trace.leapfrogs))
        return [np.concatenate(each, axis=1) for each in zip(*traces, strict=True)]

    def run(self, parts: list[Floats]) -> Run:
        return Run(self.runner.target, self.chains[0].tuned.settings, *parts)

    def until_converged(self, rng: np.random.Generator) -> Run:
        """Draws made before a change of tuning are dropped."""
        runner, chains, retunings, searched = self.runner, self.chains, 0, False
        cheap = CHEAP_WORK / (self.cost(1) + DIAGNOSIS_WORK * len(chains) * runner.size)
        parts = self.draw(500 * int(np.clip(cheap, FIRST_DRAWS, MOST_FIRST_DRAWS) // 500))
        room = min(STORED_VALUES.value / 4, MOST_WORK / 10 / DIAGNOSIS_WORK)
        most = int(np.clip(room / (len(chains) * runner.size), 2 * FIRST_DRAWS, MOST_DRAWS))
        while True:
            run = self.run(parts)
            count, shortfall = len(run.positions[0]), float(run.diagnostics.shortfall.max(initial=0))
            if self._take_more_care(run):
                parts = self.draw(count)
                continue
            affordable = (MOST_WORK - runner.work) / self.cost(count)
            if affordable < 0.25 or count * self.thin >= MOST_ITERATIONS:
                return run
            check_window(run.target, run.flat_positions, run.settings, rng)
            if not searched and runner.size <= LARGEST_SIZE and affordable > 1:
                searched = True
                with self.request.timed("warmup"):
                    others = other_modes(runner, chains, run.positions, rng)
                if others or (run.diagnostics.r_hat > SEPARATED_R_HAT).any():
                    self.hops = Hops([*run.positions, *others])
                    self.draw(SETTLING_HOPS * ITERATIONS_PER_HOP // self.thin + 1)
                    parts = self.draw(count)
                    continue
            if run.converged:
                return run
            if (
                (shortfall > WORTH_RETUNING * 3**retunings or run.stuck)
                and retunings < MOST_RETUNINGS
                and affordable > 5
            ):
                retunings, self.hops, searched = retunings + 1, None, False
                with self.request.timed("warmup"):
                    self.request.report("warming up again", 0, 0)
                    warm_up(runner, chains, count * self.thin * 2, 0, lambda count: None)
                parts = self.draw(count)
            else:
                more = int(count * min(np.clip(1.3 * shortfall - 1, 0.5, 2), affordable))
                while len(parts[0][0]) + more > most:
                    parts, self.thin, more = [each[:, 1::2] for each in parts], 2 * self.thin, more // 2 + 1
                parts = [np.concatenate(pair, axis=1) for pair in zip(parts, self.draw(more), strict=True)]

    def _take_more_care(self, run: Run) -> bool:
        """Mix in smaller steps while even the smallest diverge: R-hat cannot see a region that no chain enters."""
        caution = self.chains[0].tuned.caution
        spent = self.runner.work + 3 * self.cost(len(run.positions[0]))
        if (
            run.divergent.mean() <= TOLERATED_DIVERGENCES
            or caution >= MOST_CAUTION
            or spent > (CAREFUL_WORK if run.converged else MOST_WORK / 3)
        ):
            return False
        retune(self.chains, caution=min(caution + 2, MOST_CAUTION))
        return True
