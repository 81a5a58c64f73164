"""Bring chains from their starting points to where the posterior has its mass.

More scouts than chains set out. Those that end on a plateau, or in a mode of negligible mass, are dropped.
Modes of comparable mass are kept, so that R-hat can show them.
"""

from dataclasses import replace

import numpy as np

from dsl.backend.adaptation.metric import Metric, diagonal_scale
from dsl.backend.adaptation.start import find_starts
from dsl.backend.graph.store import Floats, Mask
from dsl.backend.kernels.protocol import Statistic
from dsl.backend.runtime.chains import Chain, Runner, Trace
from dsl.backend.runtime.legs import Tuned

LEG, LEAST_LEGS, MOST_LEGS = 14, 3, 30
SCOUT_LEAPFROGS, LEG_WORK = (4, 24), 600_000  # a cheap model can afford longer trajectories
SCOUT_LENGTH, SCOUT_ACCEPTANCE = 4.0, 0.75
PATIENCE = 6  # a scout goes on if, at its present rate, it could catch up within this many legs
AGREEMENT, EXTRA_SCOUTS = 0.5, 10
NEGLIGIBLE_LOG_MASS = 10.0


def log_masses(trace: Trace, previous: Floats) -> Floats:
    """A rough log of the mass of the mode that each chain is in: its height times its volume."""
    smooth, half = trace.gradients.shape[-1], trace.positions.shape[1] // 2
    scale = diagonal_scale(trace.positions[..., :smooth], trace.gradients, previous, 10)
    scale = np.concatenate([scale, trace.positions[..., smooth:].std(axis=1) + 1e-12], axis=-1)
    return trace.statistics[:, half:, Statistic.LOG_DENSITY].mean(axis=1) + np.log(scale).sum(axis=-1)


def competitive(masses: Floats, size: int, best: float | None = None) -> Mask:
    """The margin grows with the size, as the error of the estimates does."""
    return (
        masses
        >= (masses.max() if best is None else best) - NEGLIGIBLE_LOG_MASS - 2 * np.sqrt(size) - 0.1 * size
    )


def approach(
    runner: Runner, settings: Floats, given: list[Floats], count: int, rng: np.random.Generator
) -> list[Chain]:
    """`count` chains. Those with a given start keep to wherever it leads."""
    starts = [*given, *find_starts(runner.target, settings, max(count, 4) + 1, rng, known=given)]
    scouts, masses = scout(runner, settings, np.array(starts), -np.inf, rng)
    if competitive(masses, runner.size).mean() <= AGREEMENT:
        others = find_starts(runner.target, settings, EXTRA_SCOUTS, rng, known=starts)
        more, more_masses = scout(runner, settings, others, masses.max(), rng)
        scouts, masses = scouts + more, np.append(masses, more_masses)
    good = np.flatnonzero(competitive(masses, runner.size))
    good = good[good >= len(given)] if (good >= len(given)).any() else good
    chosen = [*range(len(given)), *np.resize(good, count - len(given))]
    if masses.argmax() not in chosen and len(given) < count:
        chosen[-1] = masses.argmax()
    return [
        replace(scouts[each], rng=own, tuned=replace(scouts[each].tuned, acceptance=Tuned.acceptance))
        for each, own in zip(chosen, rng.spawn(count), strict=True)
    ]


def scout(
    runner: Runner, settings: Floats, starts: Floats, best: float, rng: np.random.Generator
) -> tuple[list[Chain], Floats]:
    """Short runs, each with a diagonal metric of its own, while they rise fast enough to matter."""
    smooth, log_step = runner.smooth, -0.25 * np.log(runner.smooth + 1) - 0.5
    widths = 4 + np.abs(starts[:, smooth:]).max(axis=0)  # between walls, coordinates keep the model's units
    leapfrogs = int(np.clip(LEG_WORK / (LEG * runner.cost), *SCOUT_LEAPFROGS))
    tuned = Tuned(Metric(np.ones(smooth)), widths, settings, SCOUT_LENGTH, SCOUT_ACCEPTANCE, leapfrogs)
    scales = 1 / np.sqrt(1 + np.abs(runner.gradients(starts, tuned)[1]))
    scouts = [
        Chain(start, own, tuned, log_step) for start, own in zip(starts, rng.spawn(len(starts)), strict=True)
    ]
    heights, masses = np.full((2, len(starts)), -np.inf)
    active, rises = np.arange(len(starts)), np.zeros(len(starts))
    # Every other scout holds its random labels until the rest fits, or one label would take all the data.
    frozen = (np.arange(len(starts)) % 2 == 0) & (0 < smooth < runner.size)
    for leg in range(MOST_LEGS):
        for each in active:
            scouts[each].tuned = replace(
                scouts[each].tuned, metric=Metric(scales[each]), sweeping=not frozen[each]
            )
            scouts[each].log_step = (scouts[each].log_step + log_step) / 2
        trace = runner.advance([scouts[each] for each in active], LEG, gains=1.0)
        masses[active] = log_masses(trace, scales[active])
        scales[active] = diagonal_scale(
            trace.positions[:, 2:, :smooth], trace.gradients[:, 2:], scales[active], 5
        )
        for each, positions in zip(active, trace.positions, strict=True) if widths.size else ():
            wider = np.maximum(scouts[each].tuned.widths, 4 * np.ptp(positions[:, smooth:], axis=0))
            scouts[each].tuned = replace(scouts[each].tuned, widths=wider)
        height = trace.statistics[:, LEG // 2 :, Statistic.LOG_DENSITY].mean(axis=1)
        rises[active] = (
            np.nan_to_num(np.maximum(height - heights[active], 0), posinf=1e300)
            if np.isfinite(height).any()
            else 0
        )
        heights[active] = np.maximum(height, heights[active])
        thawed = frozen & ((rises <= 1 + np.sqrt(runner.size)) | (leg >= MOST_LEGS // 2))
        frozen &= ~thawed
        heights[thawed], rises[thawed] = -np.inf, 1e300
        hopeful = frozen | competitive(masses + PATIENCE * rises, runner.size, max(best, masses.max()))
        active = np.flatnonzero(((rises > 1 + np.sqrt(runner.size)) & hopeful) | (leg + 1 < LEAST_LEGS))
        if not active.size:
            break
    return scouts, masses
