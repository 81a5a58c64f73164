"""Run chains through the compiled program, one thread for each core."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from dsl.backend.graph.store import Floats
from dsl.backend.posterior.target import Target
from dsl.backend.sampling.executables import executable
from dsl.backend.sampling.metric import Metric, most_directions
from dsl.backend.sampling.protocol import BLOCK, Control, Kernel, Packing, Plan, Statistic

Item, Result = TypeVar("Item"), TypeVar("Result")
CHUNK_VALUES, LEAST_ROWS, MOST_ROWS = 200_000, 8, 257
SMALL_STEP_SHARE = 0.04  # these iterations get a much smaller step, which frees a chain from a narrow place


@dataclass(frozen=True)
class Tuned:
    """All that warm-up chooses for a chain, but for its step size."""

    metric: Metric
    widths: Floats
    settings: Floats
    length: float = 1.9  # the mean duration of a trajectory
    acceptance: float = 0.85
    most_leapfrogs: int = 256
    caution: int = (
        0  # steps range down to 2^-caution of the usual size, with more of them, to enter narrow places
    )
    sweeping: bool = True


@dataclass
class Chain:
    position: Floats
    rng: np.random.Generator
    tuned: Tuned
    log_step: float


class Trace(NamedTuple):
    """Arrays of (chains, iterations, ...)."""

    positions: Floats
    gradients: Floats
    statistics: Floats
    leapfrogs: Floats
    durations: Floats


class Runner:
    def __init__(self, target: Target) -> None:
        self.target, self.size, self.smooth = target, len(target.position), target.smooth
        self.rows = int(np.clip(CHUNK_VALUES // self.size, LEAST_ROWS, MOST_ROWS))
        self.work = 0.0  # values computed so far: a measure of cost that does not vary from run to run
        self.cost = target.density.program.values_per_run + 10 * self.size + 300
        arrays, self.sweep_cost = list(target.density.arrays), 0.0
        if sweep := target.sweep:
            low, high = (each[self.smooth :] for each in target.count_limits)
            arrays += [
                sweep.colours.astype(np.int32),
                sweep.owners.astype(np.int32),
                low,
                high,
                *sweep.density.arrays,
            ]
            self.sweep_cost = (
                4.0 * len(sweep.owners) * (sweep.density.program.values_per_run + 30 * len(low) + 300)
            )
        example = Tuned(
            Metric(np.ones(self.smooth)), np.ones(self.size - self.smooth), np.ones(len(target.inputs[1]))
        )
        codes = target.density.code, sweep.density.code if sweep else None
        packings = Packing.of(self._control(example)), Packing.of(arrays)
        with jax.enable_x64():
            self.data = jax.device_put(Packing.pack(arrays))
            kernel = Kernel(*codes, self.rows, self.size, self.smooth, *packings, len(target.density.arrays))
            self.program = executable(
                kernel, (self._blank(), Packing.pack(self._control(example)), self.data)
            )
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.pool = ThreadPoolExecutor(cores, "dsl")
        self.stopping = False

    def iteration_cost(self, chain: Chain) -> float:
        leapfrogs = min(chain.tuned.length / math.exp(chain.log_step), chain.tuned.most_leapfrogs)
        if caution := chain.tuned.caution:
            leapfrogs = min(
                leapfrogs * (2**caution - 1) / (caution * math.log(2)), 2 * chain.tuned.most_leapfrogs
            )
        return (leapfrogs + 1) * self.cost + self.sweep_cost

    def _blank(self) -> Floats:
        return np.zeros((self.rows, self.size + len(Plan)))

    def _control(self, tuned: Tuned) -> Control:
        metric, most = tuned.metric, most_directions(self.smooth)
        directions, stretch = np.zeros((most, self.smooth)), np.zeros(most)
        if used := len(metric.variances):
            directions[:used], stretch[:used] = metric.directions, metric.variances - 1
        blocked = (
            directions.reshape(most // BLOCK, BLOCK, -1),
            stretch.reshape(-1, BLOCK),
            np.int32(-(-used // BLOCK)),
        )
        steps = 0.0, math.log(tuned.length), tuned.acceptance
        return Control(
            np.int32(0),
            *steps,
            np.uint32(0),
            tuned.sweeping,
            metric.scale,
            *blocked,
            tuned.widths,
            tuned.settings,
        )

    def _call(self, rows: Floats, control: Control) -> Floats:
        return np.asarray(self.program(rows, Packing.pack(control), self.data))[: control.rows]

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        def precise(item: Item) -> Result:
            with jax.enable_x64():
                return task(item)

        try:
            return list(self.pool.map(precise, items))
        except BaseException:
            self.stopping = True
            raise

    def gradients(self, positions: Floats, tuned: Tuned) -> tuple[Floats, Floats]:
        """The log density and its gradient at each position."""
        control = self._control(tuned)

        def chunk(points: Floats) -> Floats:
            rows = self._blank()
            rows[: len(points), : self.size] = points
            return self._call(rows, control._replace(rows=len(points)))

        output = np.concatenate(self.map(chunk, np.array_split(positions, -(-len(positions) // self.rows))))
        return output[:, self.size + self.smooth + Statistic.LOG_DENSITY], output[
            :, self.size : self.size + self.smooth
        ]

    def advance(
        self,
        chains: Sequence[Chain],
        count: int,
        gains: Any = 0.0,
        spread: float = 0.5,
        share: float = 1,
        thin: int = 1,
    ) -> Trace:
        """Move each chain on by `count * thin` iterations, of ±spread around a share of the tuned length."""
        gains = np.broadcast_to(gains, count * thin)
        results = self.map(lambda chain: self._advance(chain, gains, spread, share, thin), chains)
        output, leapfrogs, durations = (np.stack(each) for each in zip(*results, strict=True))
        self.work += thin * (
            float(leapfrogs.sum() + leapfrogs.size) * self.cost + leapfrogs.size * self.sweep_cost
        )
        return Trace(*np.split(output, [self.size, self.size + self.smooth], axis=-1), leapfrogs, durations)

    def _advance(
        self, chain: Chain, gains: Floats, spread: float, share: float, thin: int
    ) -> tuple[Floats, Floats, Floats]:
        tuned, rng, size = chain.tuned, chain.rng, self.size
        control, kept = self._control(tuned), []
        chain.log_step = min(chain.log_step, control.longest_log_step)
        for start in range(0, len(gains), self.rows - 1):
            if self.stopping:
                raise KeyboardInterrupt
            count, rows = min(self.rows - 1, len(gains) - start), self._blank()
            rows[0, :size], plan = chain.position, rows[1 : count + 1, size:]
            rows[1 : count + 1, : self.smooth] = tuned.metric.momenta(
                rng.standard_normal((count, self.smooth))
            )
            plan[:] = _plan(tuned, math.exp(chain.log_step), spread, share, gains[start : start + count], rng)
            output = self._call(
                rows, control._replace(rows=count + 1, log_step=chain.log_step, seed=rng.integers(2**32))
            )
            log_steps = output[:, size + self.smooth + Statistic.LOG_STEP]
            chain.position, chain.log_step = output[-1, :size], float(log_steps[-1])
            leapfrogs = plan[:, Plan.LEAPFROGS]
            if tuned.caution:  # only the failures of the smallest steps count, since the others are expected
                output = output.copy()
                output[1:, size + self.smooth + Statistic.OUTCOME] *= plan[:, Plan.JITTER] < 2 ** (
                    -2 / 3 * tuned.caution
                )
            durations = leapfrogs * plan[:, Plan.JITTER] * np.exp(log_steps[:-1])
            kept.append([each[(-1 - start) % thin :: thin] for each in (output[1:], leapfrogs, durations)])
        output, leapfrogs, durations = (np.concatenate(each) for each in zip(*kept, strict=True))
        return output, leapfrogs, durations


def _plan(
    tuned: Tuned, step: float, spread: float, share: float, gains: Floats, rng: np.random.Generator
) -> Floats:
    """A row for each iteration. The step size adapts only where it is used at nearly its full size."""
    uniform, plan = rng.random((5, len(gains))), np.empty((len(gains), len(Plan)))
    finer = 2 ** (tuned.caution * uniform[4])
    steps = min(share * tuned.length / step, tuned.most_leapfrogs) * (1 + spread * (2 * uniform[0] - 1))
    plan[:, Plan.LEAPFROGS] = np.clip(np.floor(steps * finer + uniform[3]), 1, 2 * tuned.most_leapfrogs)
    small = uniform[1] < SMALL_STEP_SHARE
    plan[:, Plan.JITTER] = (
        np.where(small, 0.05 ** (1 - uniform[1] / SMALL_STEP_SHARE), 0.85 + 0.3 * uniform[1]) / finer
    )
    plan[:, Plan.LOG_UNIFORM] = np.log1p(-uniform[2])
    plan[:, Plan.GAIN] = np.where(small | (finer > 2), 0, gains)
    return plan


def retune(chains: Sequence[Chain], **changes: Any) -> None:
    """Give all the chains the first one's tuning, with these changes."""
    tuned = replace(chains[0].tuned, **changes)
    for chain in chains:
        chain.tuned = tuned
