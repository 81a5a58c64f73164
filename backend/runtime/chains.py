"""Move chains on, leg by leg: here, on an executor's workers, or by reading a checkpoint."""

import hashlib
import math
import re
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dsl.backend.adaptation.metric import Metric
from dsl.backend.graph.instructions import Scan
from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import Kernel, Packing, Statistic
from dsl.backend.lowering.sweeps import plan_sweep
from dsl.backend.lowering.target import Target
from dsl.backend.passes.summing.hidden_chains import FORWARD_SUM
from dsl.backend.runtime.checkpoint import Checkpoint
from dsl.backend.runtime.engine import Engine
from dsl.backend.runtime.executables import environment
from dsl.backend.runtime.legs import Leg, Tuned, place, walk

CHUNK_VALUES, LEAST_ROWS, MOST_ROWS = 200_000, 8, 257
LEG_WORK = 5e8  # for all chains together: about half a second
LEAST_LEG = 8  # iterations; each leg costs one gradient more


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
    def __init__(
        self,
        target: Target,
        chains: int,
        executor: Executor | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.target, self.size, self.smooth = target, len(target.position), target.smooth
        self.executor, self.checkpoint = executor, checkpoint
        self.priors = target.priors  # scheduled with the other programs, before the chains wait for it
        self.work = 0.0  # values computed so far: a measure of cost that does not vary from run to run
        self.cost = target.density.program.values_per_run + 10 * self.size + 300
        arrays, self.sweep_cost = list(target.density.arrays), 0.0
        sweep = None
        if self.smooth < self.size:
            stepwise = target.position[self.smooth :]
            sweep = plan_sweep(target.graph, target.terms, stepwise, target.pieces, target.inputs[1])
            low, high = (each[self.smooth :] for each in target.count_limits)
            colours, owners = sweep.colours.astype(np.int32), sweep.owners.astype(np.int32)
            arrays += [colours, owners, low, high, *sweep.density.arrays]
            self.sweep_cost = 4.0 * len(owners) * (sweep.density.program.values_per_run + 30 * len(low) + 300)
        example = Tuned(
            Metric(np.ones(self.smooth)), np.ones(self.size - self.smooth), np.ones(len(target.inputs[1]))
        )
        self.kernel = Kernel(
            density=target.density.code,
            sweep=sweep.density.code if sweep else None,
            rows=int(np.clip(CHUNK_VALUES // self.size, LEAST_ROWS, MOST_ROWS)),
            size=self.size,
            smooth=self.smooth,
            control=Packing.of(example.control()),
            data=Packing.of(arrays),
            density_arrays=len(target.density.arrays),
        )
        looping = any(
            isinstance(each, Scan) or each.op is FORWARD_SUM for each in target.density.code.code.steps
        )
        self.engine = Engine(self.kernel, Packing.pack(arrays), 0 if looping else self.cost, chains)

    def iteration_cost(self, chain: Chain) -> float:
        leapfrogs = min(chain.tuned.length / math.exp(chain.log_step), chain.tuned.most_leapfrogs)
        if caution := chain.tuned.caution:
            leapfrogs = min(
                leapfrogs * (2**caution - 1) / (caution * math.log(2)), 2 * chain.tuned.most_leapfrogs
            )
        return (leapfrogs + 1) * self.cost + self.sweep_cost

    def leg_length(self, chains: Sequence[Chain], thin: int) -> int:
        """In kept iterations."""
        return -(-max(LEAST_LEG, int(LEG_WORK / sum(map(self.iteration_cost, chains)))) // thin)

    def gradients(self, positions: Floats, tuned: Tuned) -> tuple[Floats, Floats]:
        """The log density and its gradient at each position."""
        chunks, control = np.array_split(positions, -(-len(positions) // self.kernel.rows)), tuned.control()
        output = np.concatenate(self.engine.run([place(self.kernel, control, each) for each in chunks]))
        return output[:, -1], output[:, :-1]

    def advance(
        self,
        chains: Sequence[Chain],
        count: int,
        gains: Any = 0.0,
        spread: float = 0.5,
        share: float = 1,
        thin: int = 1,
        with_gradients: bool = True,
    ) -> Trace:
        """Move each chain on by `count * thin` iterations, of ±spread around a share of the tuned length."""
        gains, done, ends = np.full(count * thin, gains), 0, self.size + self.smooth * with_gradients
        output = np.empty((len(chains), count, ends + len(Statistic) + 2))
        while done < count:
            stop = min(count, done + self.leg_length(chains, thin))
            plan = gains[done * thin : stop * thin], spread, share, thin, with_gradients
            legs = [
                Leg(each.position, each.log_step, int(each.rng.integers(2**63)), *plan, each.tuned)
                for each in chains
            ]
            for chain, own, rows in zip(chains, output, self._walked(legs), strict=True):
                own[done:stop] = rows
                chain.position, chain.log_step = rows[-1, : self.size], rows[-1, ends + Statistic.LOG_STEP]
            done = stop
        trace = Trace._make(
            [*np.split(output[..., :-2], [self.size, ends], axis=-1), output[..., -2], output[..., -1]]
        )
        iterations = trace.leapfrogs.size
        self.work += thin * (
            float(trace.leapfrogs.sum() + iterations) * self.cost + iterations * self.sweep_cost
        )
        return trace

    def _walked(self, legs: list[Leg]) -> list[Floats]:
        if not self.checkpoint:
            return self._computed(legs)
        keys = [self._key(each) for each in legs]
        kept = [each for key in keys if (each := self.checkpoint.get(key)) is not None]
        if len(kept) < len(legs):
            self.checkpoint.put(dict(zip(keys, kept := self._computed(legs), strict=True)))
        return kept

    def _computed(self, legs: list[Leg]) -> list[Floats]:
        if self.executor:
            return list(self.executor.map(self.engine.walk, legs))
        return self.engine.run([walk(self.kernel, each) for each in legs])

    @cached_property
    def _identity(self) -> bytes:
        code = re.sub(r"@\d+", "", repr((self.kernel, environment())))
        return hashlib.sha256(code.encode() + self.engine.recipe[0].tobytes()).digest()

    def _key(self, leg: Leg) -> bytes:
        """The density at the start stands for any functions of the user's, whose code cannot be compared."""
        tuned = leg.tuned
        density = self.gradients(leg.position[None], tuned)
        numbers = Packing.pack([*leg[:-1], *tuned.control(), tuned.most_leapfrogs, tuned.caution, *density])
        return hashlib.sha256(self._identity + leg.seed.to_bytes(8) + numbers.tobytes()).digest()


def retune(chains: Sequence[Chain], **changes: Any) -> None:
    """Give all the chains the first one's tuning, with these changes."""
    tuned = replace(chains[0].tuned, **changes)
    for chain in chains:
        chain.tuned = tuned
