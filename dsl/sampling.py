"""The front door."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from dsl.backend.runtime.quiet import quiet_process
from dsl.backend.runtime.workers import check_executor
from dsl.backend.sampling.posterior import extend_posterior, sample_posterior
from dsl.backend.sampling.run import Request, Run
from dsl.fit import Fit, select
from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.inputs import Sources, read_inits, read_sources
from dsl.model import Model, prepare
from dsl.progress import progress_bar
from dsl.results.record import Record
from dsl.verdict import SamplingWarning


class _Default(int):
    """A number that the caller did not choose, so that a legacy script's may replace it."""


CHAINS, THIN = _Default(4), _Default(1)


def sample(
    model: Any,
    data: Any = None,
    *,
    inits: Any = None,
    monitor: str | Sequence[str] | None = None,
    chains: int = CHAINS,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int = THIN,
    seed: int | None = None,
    dialect: str | None = None,
    progress: bool = True,
    checkpoint: FilePath | None = None,
    executor: Executor | None = None,
) -> Fit:
    """Sample a BUGS model's posterior.

    `model` is a path, model text, a name in the standard library, a compiled model, or a legacy project,
    whose data and settings yield to those given here. `data` and `inits` are mappings, DataFrames, paths
    or lists of them. Starting values are optional, and may be partial.
    With `draws=None`, sampling goes on until the chains have converged or the budget is spent.
    Ctrl-C returns the draws so far. With a `checkpoint` file, the same call resumes a run that was killed.
    An `executor` runs the chains on its workers.
    """
    _check_counts(chains=chains, warmup=warmup, draws=draws, thin=thin, seed=seed)
    monitor = [monitor] if isinstance(monitor, str) else monitor
    request = Request(chains, warmup, draws, thin, keeps_interrupted=True, executor=executor)
    with _running(request, progress, checkpoint, seed) as seed:
        with request.timed("compile"):
            found = model if isinstance(model, Model) else read_sources(model, data, dialect)
            compiled = prepare(found, data, dialect, reusable=False, seed=seed)
            if isinstance(found, Sources):
                _follow_script(request, found, compiled, has_inits=inits is not None)
                monitor = found.options.get("monitor") if monitor is None else monitor
            request.inits += read_inits(compiled.bound, inits, request.chains)
            for key in monitor or ():
                select(compiled, key)
            targets = compiled.targets
        sampled, runs = sample_posterior(targets, compiled.roles, request, np.random.SeedSequence(seed))
    return Fit(compiled, sampled, runs, monitor, seed, request.timings, _verdict(runs, request))


def sample_as_a_step(model: Model, **options: Any) -> Fit:
    """For tools that go on to use the fit: Ctrl-C stops the tool."""
    fit = sample(model, progress=False, **options)
    if any(run.interrupted for run in fit.runs):
        raise KeyboardInterrupt
    return fit


def extend(
    fit: Fit, draws: int, progress: bool, checkpoint: FilePath | None, executor: Executor | None
) -> Fit:
    _check_counts(draws=draws)
    if not fit.runs:
        raise Error(
            "this fit does not hold the sampler's state in a form that this release can go on from",
            hint="Sample its model again: dsl.sample(fit.model, draws=...).",
        )
    request = Request(fit.shape[0], None, draws, fit.record.thin, keeps_interrupted=True, executor=executor)
    request.timings |= fit.timings
    with _running(request, progress, checkpoint, fit.seed):
        seed = np.random.SeedSequence([fit.seed, fit.shape[1]])
        sampled, runs = extend_posterior(fit.cell_draws, fit.runs, fit.model.roles, request, seed)
    return Fit(fit.model, sampled, runs, fit._monitor, fit.seed, request.timings, _verdict(runs, request))


def _check_counts(**counts: int | None) -> None:
    for name, value in counts.items():
        least, optional = int(name not in ("warmup", "seed")), name not in ("chains", "thin")
        if not (optional and value is None) and (not isinstance(value, Integral) or value < least):
            raise Error(f"{name} must be a whole number of at least {least}, not {value!r}")


@contextmanager
def _running(request: Request, progress: bool, path: FilePath | None, seed: int | None) -> Iterator[int]:
    """Yields the seed: the one given, or else the checkpoint's, or else a new one."""
    check_executor(request.executor)
    chosen = int(np.random.default_rng().integers(2**32) if seed is None else seed)
    if path is not None:
        from dsl.backend.runtime.checkpoint import Checkpoint

        request.checkpoint = Checkpoint(path, chosen)
        chosen = request.checkpoint.seed if seed is None else chosen
    try:
        with quiet_process(), progress_bar(progress) as request.report:
            yield chosen
    finally:
        if request.checkpoint:
            request.checkpoint.close()


def _verdict(runs: list[Run], request: Request) -> Record:
    record = Record.of(runs, open_ended=request.draws is None, thin=request.thin)
    for complaint in filter(None, [*record.warnings, request.checkpoint and request.checkpoint.fault]):
        warnings.warn(str(complaint), SamplingWarning, stacklevel=3)
    return record


def _follow_script(request: Request, found: Sources, model: Model, has_inits: bool) -> None:
    """Take from a legacy project each setting that the caller left out."""
    for name in ("chains", "warmup", "thin"):
        if (value := getattr(request, name)) is None or isinstance(value, _Default):
            setattr(request, name, found.options.get(name, value and int(value)))
    if not has_inits:
        try:
            request.inits = read_inits(model.bound, found.inits, request.chains)
        except Error as fault:  # as when the caller's data are of another size
            warnings.warn(f"The project's starting values are not used: {fault.message}", stacklevel=3)
