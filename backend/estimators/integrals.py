"""The ways to get the integral of the density that a run sampled, each counting all of its modes."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from dsl.backend.estimators.bridge import Integral, LogDensity, bridge
from dsl.backend.estimators.islands import Box, boxes_around_modes
from dsl.backend.estimators.mirror_modes import Copies
from dsl.backend.graph.store import Floats
from dsl.backend.sampling.run import Run

Estimator = Callable[[Run, np.random.Generator], Integral]


def by_bridge(run: Run, rng: np.random.Generator) -> Integral:
    density = LogDensity(run.target, run.settings, planned=len(run.flat_positions))
    if not run.target.position.size:  # everything was summed or integrated out
        return Integral(float(density(np.empty((1, 0)))[0]), 0.0)
    copies = Copies(run, density)

    def within(box: Box, points: Floats) -> Floats:
        values, is_inside = np.full(len(points), -np.inf), box.holds(points)
        is_inside[is_inside] = copies.is_in_first_cell(points[is_inside])
        values[is_inside] = density(points[is_inside])
        return values

    parts = [
        bridge(partial(within, box), positions, density.cost, rng)
        for box, positions in _by_mode(copies.folded())
    ]
    return _sum(parts, copies.log_copies)


def by_laplace(run: Run, rng: np.random.Generator) -> Integral:
    from dsl.backend.estimators.laplace import laplace

    if not run.target.position.size:
        return by_bridge(run, rng)
    copies = Copies(run, LogDensity(run.target, run.settings))
    peaks = [(box, *laplace(run, positions)) for box, positions in _by_mode(copies.folded())]
    own = [found for box, peak, found in peaks if box.holds(peak)]  # the others climbed to one of these
    return _sum(own or [peaks[0][2]], copies.log_copies)


def by_smc(run: Run, rng: np.random.Generator) -> Integral:
    from dsl.backend.estimators.smc import tempered_smc

    if not run.target.position.size:
        return by_bridge(run, rng)
    return tempered_smc(run, Copies(run, LogDensity(run.target, run.settings)).scattered(rng), rng)


def _by_mode(positions: Floats) -> list[tuple[Box, Floats]]:
    """Each box with its draws, as (chains, draws, coordinates). A part of the draws is one chain."""
    flat = positions.reshape(-1, positions.shape[2])
    boxes = boxes_around_modes(flat)
    return [(box, positions if len(boxes) == 1 else flat[box.holds(flat)][None]) for box in boxes]


def _sum(parts: list[Integral], log_copies: float) -> Integral:
    logs, errors = np.transpose(parts)
    total = float(np.logaddexp.reduce(logs))
    return Integral(total + log_copies, math.hypot(*(np.exp(logs - total) * errors)))


ESTIMATORS: dict[str, Estimator] = {"bridge": by_bridge, "laplace": by_laplace, "smc": by_smc}
