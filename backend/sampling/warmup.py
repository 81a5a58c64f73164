"""Adapt the centring, the metric, the trajectory length and the step size, from all chains together."""

from collections.abc import Callable

import numpy as np

from dsl.backend.graph.store import Floats
from dsl.backend.sampling.approach import competitive, log_masses
from dsl.backend.sampling.chains import Chain, Runner, Trace, retune
from dsl.backend.sampling.metric import Metric, estimate_metric
from dsl.backend.sampling.protocol import Outcome, Statistic
from dsl.backend.sampling.start import standardise

WINDOW_ENDS = (0.03, 0.08, 0.17, 0.34, 0.68)  # shares of warm-up; the rest tunes the step size alone
LEAST_WINDOW, LEAST_FOR_LENGTH = 10, 150
WIDE_SPREAD = 0.9  # trajectories vary this much in warm-up, to show what each length achieves
LENGTH_FACTORS = np.array([0.4, 0.55, 0.75, 1.0, 1.27])
VARIANCE_WEIGHT = 3.0  # the ESS of a square may be this many times lower than that of the mean
HIGHEST_ACCEPTANCE, TOLERATED_DIVERGENCES = 0.95, 0.02


def warm_up(
    runner: Runner, chains: list[Chain], iterations: int, movable: int, report: Callable[[int], None]
) -> None:
    """The last `movable` chains may be moved out of a mode that turns out to have negligible mass."""
    scales = np.array([chain.tuned.metric.scale for chain in chains])
    retune(chains, metric=Metric(np.exp(np.log(scales).mean(axis=0))))
    done = 0
    for number, end in enumerate(round(share * iterations) for share in WINDOW_ENDS):
        if end - done < LEAST_WINDOW:
            continue
        retune(chains, most_leapfrogs=16 * 2**number)
        trace = _advance(runner, chains, end - done, WIDE_SPREAD)
        good = competitive(log_masses(trace, chains[0].tuned.metric.scale), runner.size)
        good[: len(chains) - movable if number < 3 else None] = True
        trace = Trace(*(each[good] for each in trace))
        for place in np.flatnonzero(~good):
            chains[place].position = trace.positions[place % len(trace.positions), (end - done) // 2]
        adapt(runner, chains, trace)
        report(end - done)
        done = end
    retune(chains, most_leapfrogs=512)
    settle_step(runner, chains, iterations - done)
    report(iterations - done)


def settle_step(runner: Runner, chains: list[Chain], iterations: int) -> None:
    if iterations:
        log_steps = _advance(runner, chains, iterations, 0.5).statistics[
            :, iterations // 3 :, Statistic.LOG_STEP
        ]
        for chain in chains:
            chain.log_step = float(log_steps.mean())


def _advance(runner: Runner, chains: list[Chain], count: int, spread: float) -> Trace:
    trace = runner.advance(chains, count, 1.5 / (np.arange(count) + 4.0) ** 0.7, spread)
    log_step = float(np.median(trace.statistics[:, count // 2 :, Statistic.LOG_STEP]))
    for chain in chains:
        chain.log_step = log_step
    return trace


def adapt(runner: Runner, chains: list[Chain], trace: Trace) -> None:
    smooth, tuned = runner.smooth, chains[0].tuned
    count = trace.positions.shape[1]
    if smooth < runner.size:
        spread = trace.positions[..., smooth:].std(axis=1).mean(axis=0)
        retune(chains, widths=np.where(spread > 0, 6 * spread, tuned.widths))
    if not smooth:
        return
    if trace.durations.size >= LEAST_FOR_LENGTH:
        retune(chains, length=_best_length(trace, smooth, np.exp(chains[0].log_step)))
        if (
            trace.statistics[:, count // 4 :, Statistic.OUTCOME] == Outcome.DIVERGENT
        ).mean() > TOLERATED_DIVERGENCES:
            retune(chains, acceptance=min(HIGHEST_ACCEPTANCE, tuned.acceptance + 0.04))
    wanted = np.clip(8 * smooth, 400, 1600) * (2 if count > 400 else 1) // len(trace.positions) + 1
    kept = np.unique(np.linspace(count // 8, count - 1, min(wanted, count)).astype(int))
    positions, gradients = trace.positions[:, kept], trace.gradients[:, kept]
    if runner.target.standardised.size:
        positions, gradients = _recentre(runner, chains, positions, gradients)
    retune(chains, metric=estimate_metric(positions[..., :smooth], gradients, tuned.metric.scale))


def _best_length(trace: Trace, smooth: int, step: float) -> float:
    """The mean duration that gives the slowest coordinates the most effective draws a gradient."""
    x = trace.positions[..., :smooth]
    x = x - x.mean(axis=1, keepdims=True)
    durations = trace.durations[:, 1:].ravel()
    length = float(durations.mean())
    weights = (np.abs(durations / (length * LENGTH_FACTORS[:, None]) - 1) < 0.5) + 1e-9
    weights /= weights.sum(axis=1, keepdims=True)
    efficiency = []
    for values, allowance in ((x, 1.0), (x * x, VARIANCE_WEIGHT)):
        jumps = np.square(np.diff(values, axis=1)).reshape(-1, smooth)
        decay = np.clip(
            weights @ jumps / (2 * values.var(axis=1).mean(axis=0) + 1e-300), 1e-9, 1.6
        )  # 1 - lag-1 correlation
        efficiency.append(allowance * decay / (2 - decay))
    every = np.concatenate(efficiency, axis=1)
    slowest = np.argsort(np.log(every[2:]).sum(axis=0))[: 1 + int(np.sqrt(smooth) / 3)]
    achieved = np.log(every[:, slowest]).mean(axis=1)
    worth = achieved - np.log(LENGTH_FACTORS * length / step + 1)
    best = int(np.polyval(np.polyfit(np.log(LENGTH_FACTORS), worth, 2), np.log(LENGTH_FACTORS)).argmax())
    still_far = best == len(LENGTH_FACTORS) - 1 and achieved[best] < np.log(0.35)
    return max(length * (1.8 if still_far else max(float(LENGTH_FACTORS[best]), 0.55)), 1e-8)


def _recentre(
    runner: Runner, chains: list[Chain], positions: Floats, gradients: Floats
) -> tuple[Floats, Floats]:
    """Fit each standardised coordinate's pseudo-observation to the gradient that is not its prior's.

    Returns the draws in the new coordinates, with their gradients there.
    """
    target, settings = runner.target, chains[0].tuned.settings
    places, count, draws = (
        target.standardised,
        len(target.standardised),
        positions.shape[0] * positions.shape[1],
    )
    points = np.vstack([positions.reshape(draws, -1), *(chain.position for chain in chains)])
    free, location, precision = target.evaluate(target.priors, points, settings)
    slope = np.zeros((draws, runner.size))
    slope[:, : runner.smooth] = gradients.reshape(draws, -1)
    with np.errstate(all="ignore"):
        v, prior = free[:draws], precision[:draws]
        pressure = slope[:, places] * np.sqrt(prior + settings[:count]) + prior * (v - location[:draws])
        centred = v - v.mean(axis=0)
        weight = np.maximum(-(centred * pressure).sum(axis=0) / np.square(centred).sum(axis=0), 0)
        pull = np.where(weight > 0, pressure.mean(axis=0) + weight * v.mean(axis=0), 0)
    usable = np.tile(np.isfinite(weight) & np.isfinite(pull) & (places < runner.smooth), 2)
    settings = np.append(
        np.where(usable, np.append(weight, pull), settings[: 2 * count]), settings[2 * count :]
    )
    points[:, places] = standardise(free, location, precision, settings[:count], settings[count : 2 * count])
    retune(chains, settings=settings)
    for chain, point in zip(chains, points[draws:], strict=True):
        chain.position = point
    moved = runner.gradients(points[:draws], chains[0].tuned)[1]
    return points[:draws].reshape(positions.shape), moved.reshape(gradients.shape)
