"""Start chains on a target and draw from them: a given number of times, or until they have converged."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dsl.backend.adaptation.modes import LARGEST_SIZE, Hops, other_modes
from dsl.backend.adaptation.warmup import MOST_CAUTION, warm_up
from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import Statistic
from dsl.backend.runtime.chains import Chain, Runner, retune
from dsl.backend.sampling.run import FIRST_DRAWS, Interrupted, Request, Run, Tuning
from dsl.backend.sampling.windows import check_window
from dsl.grammar.limits import STORED_VALUES

# Work counts the values that the program computes. Unlike time, it is the same whenever a seed is.
MOST_WORK, MOST_DRAWS, MOST_ITERATIONS = 3e10, 8000, 256_000  # the budget when the number of draws is open
NEARLY, GRACE = 4.0, 4.0  # a run that is this near may spend twice that, or this many times its first draws
HOPELESS = 10.0  # it stops early if it needs this many times the draws that it can afford
CHEAP_WORK, MOST_FIRST_DRAWS = 6e8, 4000  # where they cost this little, more draws help to show rare regions
DIAGNOSIS_WORK = 400  # for each stored value
CAREFUL_WORK = 4e9  # this much may go on smaller steps, though all else looks well
TOLERATED_DIVERGENCES = 0.001
MOST_RETUNINGS, WORTH_RETUNING, SEPARATED_R_HAT = 2, 3.0, 1.05
ITERATIONS_PER_HOP, SETTLING_HOPS = 20, 20


@dataclass
class Drawing:
    runner: Runner
    chains: list[Chain]
    request: Request
    thin: int
    hops: Hops | None = None
    parts: list[Sequence[Floats]] = field(default_factory=list)  # positions, statistics and leapfrog counts
    judged: Run | None = None

    @classmethod
    def after(cls, run: Run, request: Request, rng: np.random.Generator) -> "Drawing":
        """Go on from a run's last draws, as it was tuned."""
        assert run.tuning
        tuned, thin, hops = run.tuning
        with request.timed("compile"):
            runner = Runner(run.target, len(run.positions), request.executor, request.checkpoint)
        ends = run.positions[:, -1], rng.spawn(len(run.positions)), run.statistics[:, -1, Statistic.LOG_STEP]
        chains = [Chain(at, own, tuned, step) for at, own, step in zip(*ends, strict=True)]
        drawn = run.positions, run.statistics, run.leapfrogs
        return cls(runner, chains, request, thin, Hops(*hops) if hops else None, [drawn])

    def finish(self, rng: np.random.Generator) -> Run:
        try:
            if not self.request.draws:
                return self._until_converged(rng)
            self._draw(self.request.draws)
            return self._run()
        except KeyboardInterrupt:
            count = sum(each[0].shape[1] for each in self.parts)
            best = (
                self._run() if count > (self.judged.leapfrogs.shape[1] if self.judged else 0) else self.judged
            )
            if not best:
                raise
            raise Interrupted(best) from None

    def cost(self, count: int) -> float:
        return count * self.thin * len(self.chains) * self.runner.iteration_cost(self.chains[0])

    def _draw(self, count: int) -> None:
        leg = self.runner.leg_length(self.chains, self.thin)
        size = max(1, ITERATIONS_PER_HOP // self.thin) if self.hops else leg
        with self.request.timed("sampling"):
            for done in range(0, count, size):
                self.request.report("sampling", done, count)
                if self.hops:
                    self.hops.apply(self.runner, self.chains)
                trace = self.runner.advance(
                    self.chains, min(size, count - done), thin=self.thin, with_gradients=False
                )
                self.parts.append((trace.positions, trace.statistics, trace.leapfrogs))

    def _run(self) -> Run:
        self.parts = [[np.concatenate(each, axis=1) for each in zip(*self.parts, strict=True)]]
        tuned, hops = self.chains[0].tuned, (self.hops.means, self.hops.roots) if self.hops else ()
        positions, statistics, leapfrogs = self.parts[0]
        tuning = Tuning(tuned, self.thin, hops)
        self.judged = Run(self.runner.target, tuned.settings, positions, statistics, leapfrogs, tuning)
        return self.judged

    def _until_converged(self, rng: np.random.Generator) -> Run:
        """Draws made before a change of tuning are dropped."""
        runner, chains, retunings, searched = self.runner, self.chains, 0, False
        cheap = CHEAP_WORK / (self.cost(1) + DIAGNOSIS_WORK * len(chains) * runner.size)
        count = 500 * int(np.clip(cheap, FIRST_DRAWS, MOST_FIRST_DRAWS) // 500)
        room = min(STORED_VALUES.value / 4, MOST_WORK / 10 / DIAGNOSIS_WORK)
        most = int(np.clip(room / (len(chains) * runner.size), 2 * FIRST_DRAWS, MOST_DRAWS))
        first_work = 0.0
        while True:
            self._draw(count)
            run, self.parts = self._run(), []
            count, shortfall = len(run.positions[0]), float(run.diagnostics.shortfall.max(initial=0))
            if self._take_more_care(run):
                continue
            first_work = first_work or runner.work
            budget = max(2 * MOST_WORK, GRACE * first_work) if shortfall < NEARLY else MOST_WORK
            affordable = (budget - runner.work) / self.cost(count)
            if affordable < 0.25 or count * self.thin >= MOST_ITERATIONS:
                return run
            check_window(run.target, run.flat_positions, run.settings, rng)
            if not searched and runner.size <= LARGEST_SIZE and affordable > 1:
                searched = True
                if self._start_hopping(run, rng):
                    continue
            if run.converged:
                return run
            poor = shortfall > WORTH_RETUNING * 3**retunings or run.stuck
            if poor and retunings < MOST_RETUNINGS and affordable > 5:
                retunings, self.hops, searched = retunings + 1, None, False
                with self.request.timed("warmup"):
                    self.request.report("warming up again", 0, 0)
                    warm_up(runner, chains, count * self.thin * 2, 0, lambda count: None)
                continue
            if shortfall > HOPELESS * (1 + affordable):
                return run
            kept = [run.positions, run.statistics, run.leapfrogs]
            count = int(count * min(np.clip(1.3 * shortfall - 1, 0.5, 2), affordable))
            while len(kept[0][0]) + count > most:
                kept, self.thin, count = [each[:, 1::2] for each in kept], 2 * self.thin, count // 2 + 1
            self.parts = [kept]

    def _start_hopping(self, run: Run, rng: np.random.Generator) -> bool:
        with self.request.timed("warmup"):
            others = other_modes(self.runner, self.chains, run.positions, rng)
            if not others and not (run.diagnostics.r_hat > SEPARATED_R_HAT).any():
                return False
            self.hops = Hops.between([*run.positions, *others])
            for _ in range(SETTLING_HOPS):
                self.hops.apply(self.runner, self.chains)
                self.runner.advance(self.chains, ITERATIONS_PER_HOP)
        return True

    def _take_more_care(self, run: Run) -> bool:
        """Mix in smaller steps while the smallest diverge: R-hat cannot see a region that no chain enters."""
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
