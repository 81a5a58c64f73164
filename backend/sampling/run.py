"""Sample one target: warm up, then draw a given number of times or until the chains have converged."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from dsl.backend.graph.store import Floats
from dsl.backend.posterior.summing import MOST_STATES
from dsl.backend.posterior.target import Target
from dsl.backend.sampling.diagnostics import Diagnostics, diagnose
from dsl.backend.sampling.protocol import Outcome, Statistic
from dsl.backend.sampling.start import NoStart, first_settings, no_start, position_from, repair
from dsl.grammar.limits import STORED_VALUES

if TYPE_CHECKING:
    from dsl.backend.sampling.chains import Chain, Runner

WARMUP, FIRST_DRAWS = 1000, 1000
MOST_FIRST_DRAWS, CHEAP_WORK, DIAGNOSIS_WORK = (
    4000,
    6e8,
    400,
)  # more draws, where they cost little, show rare regions
MOST_DRAWS, MOST_ITERATIONS, MOST_WORK = 8000, 256_000, 3e10  # the budget when the number of draws is open
MOST_RETUNINGS, WORTH_RETUNING = 2, 3.0
REPORTED_WORK = 5e8  # progress is reported about this often
WINDOW_MARGIN = 0.75  # a cut-off count that reaches this share of its window needs a wider one


@dataclass
class Request:
    chains: int = 4
    warmup: int | None = None
    draws: int | None = None
    thin: int = 1
    inits: list[Floats] = field(default_factory=list)  # values by cell, NaN where not given
    given: Floats | None = None  # the values of the target's given cells
    report: Callable[[str, int, int], None] = lambda phase, done, total: None
    timings: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("compile", "warmup", "sampling"), 0.0)
    )

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.timings[phase] += time.perf_counter() - start


@dataclass
class Run:
    """Arrays of (chains, draws, ...)."""

    target: Target
    settings: Floats  # one set for all draws, or one for each
    positions: Floats
    statistics: Floats
    leapfrogs: Floats
    values: Floats = field(init=False)  # of the target's kept unknowns
    diagnostics: Diagnostics = field(init=False)
    stuck: bool = field(init=False)  # some continuous unknown never moved

    def __post_init__(self) -> None:
        shape = (*self.positions.shape[:2], len(self.target.kept))
        self.values, watched = (
            each.reshape(shape) for each in self.target.values(self.flat_positions, self.settings)
        )
        self.diagnostics = diagnose(watched)
        self.stuck = bool(self.target.smooth and (np.ptp(self.positions[..., 0], axis=1) == 0).any())

    @property
    def flat_positions(self) -> Floats:
        return self.positions.reshape(self.positions.shape[0] * self.positions.shape[1], -1)

    @property
    def converged(self) -> bool:
        return not self.stuck and not self.diagnostics.failing.any()

    @property
    def divergent(self) -> np.ndarray:
        return self.statistics[..., Statistic.OUTCOME] == Outcome.DIVERGENT


class WindowTooNarrow(Exception):
    """Some count that was cut off for summing has mass near its cut-off."""


def sample_target(target: Target, request: Request, rng: np.random.Generator) -> Run:
    """Counts with no upper limit are summed over ever wider windows, and at last sampled one by one."""
    while True:
        try:
            return _sample(target, request, rng)
        except (WindowTooNarrow, NoStart):
            if not target.summation.open.any():
                raise
        with request.timed("compile"):
            window = 4 * target.window if 4 * target.window <= MOST_STATES else 0
            target = Target(target.model, target.stated_roles, target.specialise, window, target.given)


def _check_window(target: Target, positions: Floats, settings: Floats, rng: np.random.Generator) -> None:
    if (summation := target.summation).open.any():
        states = target.recover(positions[:: max(1, len(positions) // 500)], settings, rng) - summation.low
        if (states >= WINDOW_MARGIN * summation.sizes[:-1])[:, summation.open].any():
            raise WindowTooNarrow


def _sample(target: Target, request: Request, rng: np.random.Generator) -> Run:
    STORED_VALUES.check(
        float(request.chains) * (request.draws or FIRST_DRAWS) * max(1, len(target.position)), "this run"
    )
    if not np.isfinite(target.density.constant):
        raise no_start(target, first_settings(target, request.given), np.zeros(len(target.position)))
    if target.position.size:
        run = _markov_chains(target, request, rng)
    else:  # every draw is independent: summed out or drawn forwards
        shape = (request.chains, request.draws or FIRST_DRAWS)
        run = Run(
            target,
            first_settings(target, request.given),
            np.empty((*shape, 0)),
            np.zeros((*shape, len(Statistic))),
            np.zeros(shape),
        )
    _check_window(target, run.flat_positions, run.settings, rng)
    return run


def start_chains(
    target: Target, request: Request, rng: np.random.Generator, given: Floats | None = None
) -> tuple["Runner", list["Chain"]]:
    """Compile, find starting values and warm up."""
    request.report("compiling", 0, 0)
    with request.timed("compile"):
        from dsl.backend.sampling.approach import approach
        from dsl.backend.sampling.chains import Runner
        from dsl.backend.sampling.warmup import warm_up

        runner = Runner(target)
    with request.timed("warmup"):
        settings, done = first_settings(target, given), 0
        iterations = WARMUP if request.warmup is None else request.warmup

        def report(count: int) -> None:
            nonlocal done
            request.report("warming up", done := done + count, iterations)

        report(0)
        starts = [position_from(target, settings, each, np.zeros(runner.size)) for each in request.inits]
        chains = approach(
            runner, settings, [repair(target, settings, each, rng) for each in starts], request.chains, rng
        )
        _check_window(target, np.array([each.position for each in chains]), settings, rng)
        warm_up(runner, chains, iterations, request.chains - len(starts), report)
    return runner, chains


def _markov_chains(target: Target, request: Request, rng: np.random.Generator) -> Run:
    runner, chains = start_chains(target, request, rng, request.given)
    from dsl.backend.sampling.chains import retune
    from dsl.backend.sampling.warmup import HIGHEST_ACCEPTANCE, warm_up

    thin, retunings, before = request.thin, 0, runner.work
    affordable = CHEAP_WORK / (
        len(chains) * (thin * runner.iteration_cost(chains[0]) + DIAGNOSIS_WORK * runner.size)
    )
    first = 500 * int(np.clip(affordable, FIRST_DRAWS, MOST_FIRST_DRAWS) // 500)
    parts = _draw(runner, chains, request, request.draws or first, thin)
    most = int(np.clip(STORED_VALUES.value // (4 * len(chains) * runner.size), FIRST_DRAWS, MOST_DRAWS))
    while True:
        run = Run(target, chains[0].tuned.settings, *parts)
        count, shortfall = len(run.positions[0]), float(run.diagnostics.shortfall.max(initial=0))
        affordable = (MOST_WORK - runner.work) / (runner.work - before)
        if request.draws or run.converged or affordable < 0.25 or count * thin >= MOST_ITERATIONS:
            return run
        _check_window(target, run.flat_positions, run.settings, rng)
        troubled = shortfall > WORTH_RETUNING * 3**retunings or run.stuck
        if troubled and retunings < MOST_RETUNINGS and request.warmup is None and affordable > 8:
            retunings += 1
            with request.timed("warmup"):
                retune(chains, acceptance=min(HIGHEST_ACCEPTANCE, chains[0].tuned.acceptance + 0.06))
                request.report("warming up again", 0, 0)
                warm_up(runner, chains, 2 * count * thin, 0, lambda count: None)
            before = runner.work
            parts = _draw(runner, chains, request, 2 * count, thin)
            continue
        more = int(count * min(np.clip(1.3 * shortfall - 1, 0.5, 1), affordable))
        if count + more > most:
            parts, thin, more = [each[:, 1::2] for each in parts], 2 * thin, more // 2
        parts = [
            np.concatenate(pair, axis=1)
            for pair in zip(parts, _draw(runner, chains, request, more, thin), strict=True)
        ]


def _draw(runner: "Runner", chains: list["Chain"], request: Request, count: int, thin: int) -> list[Floats]:
    size, traces = max(1, int(REPORTED_WORK / (thin * len(chains) * runner.iteration_cost(chains[0])))), []
    with request.timed("sampling"):
        for done in range(0, count, size):
            request.report("sampling", done, count)
            trace = runner.advance(chains, min(size, count - done), thin=thin)
            traces.append((trace.positions.copy(), trace.statistics.copy(), trace.leapfrogs))
    return [np.concatenate(each, axis=1) for each in zip(*traces, strict=True)]
