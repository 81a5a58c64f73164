"""Adapt the centring, the metric, the trajectory length and the step size, from all chains together."""

import math
from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

import numpy as np

from dsl.backend.adaptation.approach import competitive, log_masses
from dsl.backend.adaptation.metric import Metric, estimate_metric
from dsl.backend.adaptation.start import standardise
from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import Outcome, Statistic
from dsl.backend.runtime.chains import Chain, Runner, Trace, retune

LEAST_WINDOW, LEAST_FOR_LENGTH = 10, 150
WIDE_SPREAD = 0.9  # trajectories vary this much in warm-up, to show what each length achieves
# On a normal, a trajectory turns through an angle, and the correlation that it leaves is the cosine.
BEST_ANGLE, ANGLES = 1.85, np.linspace(0.05, 2.4, 48)
DECAY_AT_ANGLES = 1 - np.cos(ANGLES) * np.sinc(WIDE_SPREAD * ANGLES / np.pi)
ITERATION_COST = 3.0  # in gradients: the density itself, the random numbers and a share of warm-up
WELL_MIXED, BRISK = 0.3, 0.3  # once draws are this efficient, estimation needs only this share of the length
LONGEST_WITH_SWEEPS = 4.0  # what is slow there is the exchange with the sweeps, which length cannot help
MOST_CAUTION, MANY_DIVERGENCES = 6, 0.03


class Window(NamedTuple):
    end: float  # as a share of warm-up
    most_leapfrogs: int
    tunes_shape: bool  # the centring and the metric
    tunes_length: bool


WINDOWS = (
    Window(0.02, 16, True, False),
    Window(0.06, 32, True, False),
    Window(0.14, 64, True, True),
    Window(0.22, 128, True, True),
    Window(0.72, 128, True, False),
    Window(0.82, 256, False, True),
    Window(0.92, 256, False, True),
)
EARLY = 0.2  # until this share of warm-up, chains may be moved out of a mode of negligible mass


def warm_up(
    runner: Runner, chains: list[Chain], iterations: int, movable: int, report: Callable[[int], None]
) -> None:
    """Only the last `movable` chains may be moved. What is left after the windows tunes the step size."""
    if any(each.tuned is not chains[0].tuned for each in chains):
        retune(
            chains,
            metric=Metric(np.exp(np.mean([np.log(each.tuned.metric.scale) for each in chains], axis=0))),
        )
    done, efficiency = 0, 0.0
    for window in WINDOWS:
        if (count := round(window.end * iterations) - done) < LEAST_WINDOW:
            continue
        retune(chains, most_leapfrogs=window.most_leapfrogs)
        brisk = efficiency > WELL_MIXED and not window.tunes_length
        trace = _advance(runner, chains, count, WIDE_SPREAD, BRISK if brisk else 1)
        if window.end < EARLY and movable:
            trace = _leave_minor_modes(runner, chains, trace, movable)
        if (
            runner.smooth
            and not brisk
            and window.end > EARLY / 2
            and trace.durations.size >= LEAST_FOR_LENGTH
        ):
            efficiency = _tune_length(chains, trace, final=not window.tunes_shape)
        if window.tunes_shape:
            _tune_shape(runner, chains, trace)
        report(count)
        done += count
    retune(chains, most_leapfrogs=WINDOWS[-1].most_leapfrogs)
    if iterations > done:
        _advance(runner, chains, iterations - done, 0.5, 1, settled=20)
    report(iterations - done)


def _advance(
    runner: Runner, chains: list[Chain], count: int, spread: float, share: float, settled: int = 4
) -> Trace:
    trace = runner.advance(chains, count, 1.5 / (np.arange(count) + settled) ** 0.7, spread, share)
    log_step = float(np.median(trace.statistics[:, count // 3 :, Statistic.LOG_STEP]))
    for chain in chains:
        chain.log_step = log_step
    return trace


def _leave_minor_modes(runner: Runner, chains: list[Chain], trace: Trace, movable: int) -> Trace:
    good = competitive(log_masses(trace, chains[0].tuned.metric.scale), runner.size)
    good[: len(chains) - movable] = True
    for place, host in zip(np.flatnonzero(~good), cycle(np.flatnonzero(good))):
        chains[place].position = trace.positions[host, trace.positions.shape[1] // 2]
    return trace if good.all() else Trace(*(each[good] for each in trace))


def _tune_shape(runner: Runner, chains: list[Chain], trace: Trace) -> None:
    smooth, tuned, count = runner.smooth, chains[0].tuned, trace.positions.shape[1]
    if smooth < runner.size:
        spread = trace.positions[..., smooth:].std(axis=1).mean(axis=0)
        retune(chains, widths=np.where(spread > 0, 6 * spread, tuned.widths))
    if not smooth:
        return
    wanted = np.clip(8 * smooth, 500, 1600) * (2 if count > 1000 else 1) // len(trace.positions) + 1
    kept = np.unique(np.linspace(count // 8, count - 1, min(wanted, count)).astype(int))
    positions, gradients = trace.positions[:, kept], trace.gradients[:, kept]
    if runner.target.standardised.size:
        positions, gradients = _recentre(runner, chains, positions, gradients)
    retune(chains, metric=estimate_metric(positions[..., :smooth], gradients, tuned.metric.scale))


def _tune_length(chains: list[Chain], trace: Trace, final: bool) -> float:
    """Aim for trajectories along which the slowest coordinates just lose their correlation.

    Longer ones are tried only while they gain more than they cost, which near a wall or in a funnel they
    do not. Returns the slowest coordinates' effective draws an iteration at the present length.
    """
    smooth, tuned = trace.gradients.shape[-1], chains[0].tuned
    x, durations = trace.positions[..., :smooth], trace.durations[:, 1:].ravel()
    longer = durations > np.median(durations)
    halves = np.array([~longer, longer]) / np.maximum([[(~longer).sum()], [longer.sum()]], 1)
    jumps = halves @ np.square(np.diff(x, axis=1)).reshape(-1, smooth)
    decays = np.maximum(jumps / (2 * x.var(axis=1).mean(axis=0) + 1e-300), 1e-9)  # 1 - correlation
    short, long = decays[:, np.argsort(decays.prod(axis=0))[: 1 + int(np.sqrt(smooth) / 3)]].mean(axis=1)
    decay, length = min((short + long) / 2, 1.8), float(durations.mean())
    with np.errstate(all="ignore"):  # elasticities with respect to the length
        gain = np.log(long / short) / np.diff(np.log(halves @ durations))[0] * 2 / (2 - decay)
    cost = length / (length + ITERATION_COST * np.exp(chains[0].log_step))
    accepted = trace.statistics[..., Statistic.ACCEPTANCE].mean()
    factor = BEST_ANGLE / np.interp(decay / max(accepted, 0.1), DECAY_AT_ANGLES, ANGLES)
    factor = np.clip(factor, 0.7, 2 if gain > cost else 1) if gain > cost / 3 else 0.7 - 0.15 * (decay > 0.7)
    longest = LONGEST_WITH_SWEEPS if smooth < trace.positions.shape[-1] else np.inf
    retune(chains, length=float(np.clip(length * factor, 1e-8, longest)))
    outcomes = trace.statistics[:, x.shape[1] // 4 :, Statistic.OUTCOME]
    if (outcomes == Outcome.DIVERGENT).mean() > MANY_DIVERGENCES and final:
        retune(chains, caution=min(MOST_CAUTION, tuned.caution + 1))
    return float(decay / (2 - decay))


def _recentre(
    runner: Runner, chains: list[Chain], positions: Floats, gradients: Floats
) -> tuple[Floats, Floats]:
    """Fit each standardised coordinate's pseudo-observation to the gradient that is not its prior's.

    Returns the draws in the new coordinates, with their gradients there.
    """
    target, settings = runner.target, chains[0].tuned.settings
    places, count, draws = target.standardised, len(target.standardised), math.prod(positions.shape[:2])
    points = np.vstack([positions.reshape(draws, -1), *(chain.position for chain in chains)])
    free, *priors = target.evaluate(runner.priors, points, settings)
    v, location, prior, noise = (each[:draws] for each in (free, *priors))
    slope = gradients.reshape(draws, -1)[:, np.minimum(places, runner.smooth - 1)]
    with np.errstate(all="ignore"):
        total = prior + noise * settings[:count]
        pressure = (slope * np.sqrt(total) + prior * (v - location)) / noise
        trust = noise * noise / total  # the pressure is noisier where the prior is tighter
        trust /= trust.sum(axis=0)
        middle = (trust * v).sum(axis=0)
        leverage = trust * (v - middle)
        weight = np.maximum(-(leverage * pressure).sum(axis=0) / (leverage * (v - middle)).sum(axis=0), 0)
        pull = np.where(weight > 0, (trust * pressure).sum(axis=0) + weight * middle, 0)
    usable = np.tile(np.isfinite(weight) & np.isfinite(pull) & (places < runner.smooth), 2)
    settings = np.append(
        np.where(usable, np.append(weight, pull), settings[: 2 * count]), settings[2 * count :]
    )
    points[:, places] = standardise(free, priors, settings)
    retune(chains, settings=settings)
    for chain, point in zip(chains, points[draws:], strict=True):
        chain.position = point
    moved = runner.gradients(points[:draws], chains[0].tuned)[1]
    return points[:draws].reshape(positions.shape), moved.reshape(gradients.shape)
