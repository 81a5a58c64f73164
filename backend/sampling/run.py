"""What was asked of the sampler, the draws that it made, and all that speaks against trusting them."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dsl.backend.adaptation.diagnostics import Diagnostics, diagnose
from dsl.backend.adaptation.locks import locked
from dsl.backend.graph.store import Floats, Ids, Mask, joined
from dsl.backend.kernels.protocol import Outcome, Statistic, unresolved_divergences
from dsl.backend.kernels.tuning import Tuning
from dsl.backend.lowering.target import Target

if TYPE_CHECKING:
    from dsl.backend.runtime.checkpoint import Checkpoint

FIRST_DRAWS = 1000
# With an ESS of 400, a probability is known to a few per cent. A hundredth of the mass is the most that may
# be in doubt: in a mode that was not visited, or in places that the finest trajectories cannot enter.
DOUBTFUL_SHARE = 0.01


@dataclass
class Request:
    chains: int = 4
    warmup: int | None = None
    draws: int | None = None
    thin: int = 1
    inits: list[Floats] = field(default_factory=list)  # values by cell, NaN where not given
    given: Floats | None = None  # the values of the target's given cells
    report: Callable[[str, int, int], None] = lambda phase, done, total: None
    keeps_interrupted: bool = False  # Ctrl-C gives the draws so far
    executor: Executor | None = None
    checkpoint: "Checkpoint | None" = None
    sampler: str = "auto"
    timings: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("compile", "warmup", "sampling"), 0.0)
    )
    _open_phases: list[str] = field(default_factory=list)

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Time that is counted for an inner phase is taken off the outer one."""
        start = time.perf_counter()
        self._open_phases.append(phase)
        try:
            yield
        finally:
            seconds = time.perf_counter() - start
            self.timings[self._open_phases.pop()] += seconds
            if self._open_phases:
                self.timings[self._open_phases[-1]] -= seconds


@dataclass
class Run:
    """The draws of one target. Arrays are of (chains, draws, ...)."""

    target: Target
    settings: Floats  # one set for all draws, or one for each
    positions: Floats
    statistics: Floats
    tuning: Tuning | None = None  # with the last draws, all that is needed to go on
    thin: int = 1  # iterations for each draw
    left_out: float = 0.0  # the share of the mass in modes that were found, and were too many to visit
    unsettled: int = 0  # draws below a cut that had not caught up with the values above it
    caution: int = 0  # see `Tuning`
    interrupted: bool = False
    values: Floats = field(init=False)  # of the target's kept unknowns
    diagnostics: Diagnostics = field(init=False)

    def __post_init__(self) -> None:
        values, watched = self.target.values(self.flat_positions, self.settings)
        self.values = values.reshape(*self.shape, len(self.target.kept))
        self.diagnostics = diagnose(watched.reshape(self.values.shape))

    @classmethod
    def independent(cls, target: Target, settings: Floats, shape: tuple[int, ...]) -> "Run":
        """Of a target whose every unknown is summed out or drawn forwards."""
        return cls(target, settings, np.empty((*shape, 0)), np.zeros((*shape, len(Statistic))))

    @property
    def shape(self) -> tuple[int, int]:
        return self.positions.shape[0], self.positions.shape[1]

    @property
    def flat_positions(self) -> Floats:
        return self.positions.reshape(self.shape[0] * self.shape[1], -1)

    @property
    def divergent(self) -> Mask:
        return np.asarray(self.statistics[..., Statistic.OUTCOME] == Outcome.DIVERGENT)

    @property
    def unresolved_divergences(self) -> float:
        """A broad region's trajectories must fail on a spike within it. That has a region of its own."""
        statistics = self.statistics
        if self.tuning and self.tuning.charts:
            statistics = statistics[~self.tuning.charts.holds_a_spike[self.regions]]
        return unresolved_divergences(statistics, self.caution)

    @property
    def regions(self) -> Ids:
        return self.statistics[..., Statistic.REGION].astype(np.intp)

    @cached_property
    def not_finite(self) -> Ids:
        return self.target.kept[~np.isfinite(self.values).all(axis=(0, 1))]

    @cached_property
    def stuck(self) -> Ids:
        """The sampled unknowns that never move, though nothing shows that they have only one value."""
        target = self.target
        if self.shape[1] < 2:
            return joined([])
        still = (self.positions[:, 1:] == self.positions[:, :1]).all(axis=1).any(axis=0) & ~target.is_count
        counts = np.floor(self.positions[..., target.is_count])
        constant = target.is_count.copy()
        constant[constant] = (counts == counts[0, 0]).all(axis=(0, 1))
        if constant.any():
            still |= locked(target, self.positions[0, 0], np.atleast_2d(self.settings)[0], constant)
        # A coordinate may move and its value not, where the digits are lost on the way.
        reals = joined([b.cells for b in target.coordinates.blocks if b.kind not in ("count", "embedded")])
        undiagnosed = np.isnan(self.diagnostics.r_hat) & np.isnan(self.diagnostics.ess_bulk)
        return np.union1d(target.unknowns_at(still), np.intersect1d(reals, target.kept[undiagnosed]))

    @property
    def unvisited(self) -> float:
        """The share of the mass in known modes to which the chains went far too seldom."""
        if not (self.tuning and self.tuning.charts):
            return self.left_out
        weights = np.exp(self.tuning.charts.log_weights)
        visits = np.bincount(self.regions.ravel(), minlength=len(weights)) / self.regions.size
        return self.left_out + float(weights[visits < weights / 10].sum())

    @property
    def mixed(self) -> bool:
        return not (self.diagnostics.failing.any() or self.stuck.size)

    @property
    def converged(self) -> bool:
        doubt = max(self.unvisited, self.unresolved_divergences)
        faults = self.interrupted or self.unsettled or self.not_finite.size
        return self.mixed and doubt <= DOUBTFUL_SHARE and not faults


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the draws so far."""

    def __init__(self, run: Run) -> None:
        self.run, run.interrupted = run, True
