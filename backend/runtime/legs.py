"""A leg is a stretch of one chain. It is a pure function of its inputs, so it can be run anywhere, or kept.

Each task here is a generator: it yields the inputs of a call of the compiled program, and is sent the output.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dsl.backend.adaptation.metric import Metric, most_directions
from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import BLOCK, Control, Kernel, Packing, Plan, Statistic

Task = Generator[tuple[Floats, Floats], Floats, Floats]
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
    caution: int = 0  # steps range down to 2^-caution of the usual size, to enter narrow places
    sweeping: bool = True

    def control(self) -> Control:
        metric, smooth = self.metric, len(self.metric.scale)
        most = most_directions(smooth)
        directions, stretch = np.zeros((most, smooth)), np.zeros(most)
        if used := len(metric.variances):
            directions[:used], stretch[:used] = metric.directions, metric.variances - 1
        return Control(
            rows=np.int32(0),
            log_step=0.0,
            longest_log_step=math.log(self.length),
            acceptance=self.acceptance,
            seed=np.uint32(0),
            sweeping=self.sweeping,
            scale=metric.scale,
            directions=directions.reshape(most // BLOCK, BLOCK, smooth),
            stretch=stretch.reshape(-1, BLOCK),
            blocks=np.int32(-(-used // BLOCK)),
            widths=self.widths,
            settings=self.settings,
        )


class Leg(NamedTuple):
    position: Floats
    log_step: float
    seed: int
    gains: Floats  # for each iteration, how fast the step size adapts
    spread: float  # trajectories are of ±spread around a share of the tuned length
    share: float
    thin: int
    with_gradients: bool
    tuned: Tuned


def walk(kernel: Kernel, leg: Leg) -> Task:
    """A row for each kept iteration: position, gradient if wanted, statistics, leapfrogs and duration."""
    tuned, size, smooth = leg.tuned, kernel.size, kernel.smooth
    rng, control, kept = np.random.Generator(np.random.SFC64(leg.seed)), tuned.control(), []
    position, log_step = leg.position, min(leg.log_step, control.longest_log_step)
    for start in range(0, len(leg.gains), kernel.rows - 1):
        count, rows = min(kernel.rows - 1, len(leg.gains) - start), blank_rows(kernel)
        rows[0, :size], plan = position, rows[1 : count + 1, size:]
        rows[1 : count + 1, :smooth] = tuned.metric.momenta(rng.standard_normal((count, smooth)))
        plan[:] = _plan(leg, math.exp(log_step), leg.gains[start : start + count], rng)
        control = control._replace(rows=count + 1, log_step=log_step, seed=rng.integers(2**32))
        output = (yield rows, Packing.pack(control))[: count + 1]
        statistics = output[:, size + smooth :].copy()
        steps = np.exp(statistics[:-1, Statistic.LOG_STEP]) * plan[:, Plan.JITTER]
        position, log_step = output[-1, :size], float(statistics[-1, Statistic.LOG_STEP])
        if tuned.caution:  # only the failures of the smallest steps count, since the others are expected
            statistics[1:, Statistic.OUTCOME] *= plan[:, Plan.JITTER] < 2 ** (-2 / 3 * tuned.caution)
        leapfrogs, states = plan[:, Plan.LEAPFROGS], output[1:, : size + smooth * leg.with_gradients]
        columns = states, statistics[1:], leapfrogs, leapfrogs * steps
        kept.append(np.column_stack([each[(-1 - start) % leg.thin :: leg.thin] for each in columns]))
    return np.concatenate(kept) if len(kept) > 1 else kept[0]


def place(kernel: Kernel, control: Control, positions: Floats) -> Task:
    """For each position, a row with its gradient and then its log density."""
    rows = blank_rows(kernel)
    rows[: len(positions), : kernel.size] = positions
    output = yield rows, Packing.pack(control._replace(rows=len(positions)))
    return output[: len(positions), kernel.size : kernel.size + kernel.smooth + Statistic.LOG_DENSITY + 1]


def blank_rows(kernel: Kernel) -> Floats:
    return np.zeros((kernel.rows, kernel.size + len(Plan)))


def _plan(leg: Leg, step: float, gains: Floats, rng: np.random.Generator) -> Floats:
    """A row for each iteration. The step size adapts only where it is used at nearly its full size."""
    tuned, uniform, plan = leg.tuned, rng.random((5, len(gains))), np.empty((len(gains), len(Plan)))
    finer = 2 ** (tuned.caution * uniform[4])
    usual = min(leg.share * tuned.length / step, tuned.most_leapfrogs)
    steps = usual * (1 + leg.spread * (2 * uniform[0] - 1)) * finer
    plan[:, Plan.LEAPFROGS] = np.minimum(
        np.maximum(np.floor(steps + uniform[3]), 1), 2 * tuned.most_leapfrogs
    )
    small = uniform[1] < SMALL_STEP_SHARE
    jitter = np.where(small, 0.05 ** (1 - uniform[1] / SMALL_STEP_SHARE), 0.85 + 0.3 * uniform[1])
    plan[:, Plan.JITTER] = jitter / finer
    plan[:, Plan.LOG_UNIFORM] = np.log1p(-uniform[2])
    plan[:, Plan.GAIN] = np.where(small | (finer > 2), 0, gains)
    return plan
