"""Sample one target: warm up, then draw a given number of times or until the chains have converged."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dsl.backend.adaptation.diagnostics import Diagnostics, diagnose
from dsl.backend.adaptation.start import NoStart, first_settings, no_start, position_from, repair
from dsl.backend.graph.store import Floats
from dsl.backend.kernels.protocol import Outcome, Statistic
from dsl.backend.lowering.target import Target
from dsl.backend.runtime.legs import Tuned
from dsl.backend.sampling.windows import WindowTooNarrow, check_window, widened
from dsl.grammar.errors import Error
from dsl.grammar.limits import STORED_VALUES

if TYPE_CHECKING:
    from dsl.backend.runtime.chains import Chain, Runner
    from dsl.backend.runtime.checkpoint import Checkpoint

WARMUP, FIRST_DRAWS = 1000, 1000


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


class Tuning(NamedTuple):
    """All that is needed, beside the last draws, to go on."""

    tuned: Tuned
    thin: int
    hops: tuple[Floats, ...]


@dataclass
class Run:
    """Arrays of (chains, draws, ...)."""

    target: Target
    settings: Floats  # one set for all draws, or one for each
    positions: Floats
    statistics: Floats
    leapfrogs: Floats
    tuning: Tuning | None = None
    interrupted: bool = False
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

    @classmethod
    def independent(cls, target: Target, settings: Floats, shape: tuple[int, ...]) -> "Run":
        """Of a target whose every unknown is summed out or drawn forwards."""
        return cls(
            target, settings, np.empty((*shape, 0)), np.zeros((*shape, len(Statistic))), np.zeros(shape)
        )

    @property
    def flat_positions(self) -> Floats:
        return self.positions.reshape(self.positions.shape[0] * self.positions.shape[1], -1)

    @property
    def converged(self) -> bool:
        return not (self.stuck or self.interrupted or self.diagnostics.failing.any())

    @property
    def divergent(self) -> np.ndarray:
        return self.statistics[..., Statistic.OUTCOME] == Outcome.DIVERGENT


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the draws so far."""

    def __init__(self, run: Run) -> None:
        self.run, run.interrupted = run, True


def sample_target(target: Target, request: Request, rng: np.random.Generator) -> Run:
    """Counts with no upper limit are summed over ever wider windows, and at last sampled one by one."""
    while True:
        try:
            return _sample(target, request, rng)
        except (WindowTooNarrow, NoStart) as fault:
            if not target.summation.open.any():
                raise
            with request.timed("compile"):
                target = widened(target, fault)


def _sample(target: Target, request: Request, rng: np.random.Generator) -> Run:
    shape, settings = (request.chains, request.draws or FIRST_DRAWS), first_settings(target, request.given)
    _check_room(target, *shape)
    if not np.isfinite(target.density.constant):
        raise no_start(target, settings, np.zeros(len(target.position)))
    if target.position.size:
        runner, chains = start_chains(target, request, rng, request.given)
        from dsl.backend.sampling.drawing import Drawing

        run = Drawing(runner, chains, request, request.thin).finish(rng)
    else:
        run = Run.independent(target, settings, shape)
    check_window(target, run.flat_positions, run.settings, rng)
    return run


def extend_run(run: Run, request: Request, rng: np.random.Generator) -> Run:
    """The run with `request.draws` more draws."""
    assert request.draws
    shape = len(run.positions), run.positions.shape[1] + request.draws
    _check_room(run.target, *shape)
    if not run.tuning:
        return Run.independent(run.target, run.settings, shape)
    from dsl.backend.sampling.drawing import Drawing

    longer = Drawing.after(run, request, rng).finish(rng)
    try:
        check_window(run.target, longer.flat_positions, run.settings, rng)
    except WindowTooNarrow:
        names = run.target.model.listed(run.target.summation.cells[run.target.summation.open])
        message = f"the new draws of {names} reach beyond the values that this fit summed over"
        raise Error(message, hint="Sample again with more `draws`.") from None
    return longer


def _check_room(target: Target, chains: int, draws: int) -> None:
    STORED_VALUES.check(float(chains) * draws * max(1, len(target.position)), "this run")


def start_chains(
    target: Target, request: Request, rng: np.random.Generator, given: Floats | None = None
) -> tuple["Runner", list["Chain"]]:
    """Compile, find starting values and warm up."""
    request.report("compiling", 0, 0)
    with request.timed("compile"):
        from dsl.backend.adaptation.approach import approach
        from dsl.backend.adaptation.warmup import warm_up
        from dsl.backend.runtime.chains import Runner

        runner = Runner(target, request.chains, request.executor, request.checkpoint)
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
        check_window(target, np.array([each.position for each in chains]), settings, rng)
        warm_up(runner, chains, iterations, request.chains - len(starts), report)
    return runner, chains
