"""The front door."""

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from dsl.backend.binding.checks import require_observations
from dsl.backend.sampling.posterior import sample_posterior
from dsl.backend.sampling.run import Request
from dsl.fit import Fit
from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.inputs import Sources, read_inits, read_sources
from dsl.model import Model, prepare
from dsl.results.nodes import Nodes
from dsl.running import check_counts, judged, running


class _Default(int):
    """A number that the caller did not choose, so that a legacy script's may replace it."""


CHAINS, THIN = _Default(4), _Default(1)
_IN_A_TOOL: Any = _Default(False)  # `progress` in a run that one of our tools asks for, not the user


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
    sampler: str = "auto",
) -> Fit:
    """Sample a BUGS model's posterior.

    `model` is a path, model text, a name in the standard library, a compiled model, or a legacy project,
    whose data and settings yield to those given here. `data` and `inits` are mappings, DataFrames, paths
    or lists of them. Starting values are optional, and may be partial.
    With `draws=None`, sampling goes on until the chains have converged or the budget is spent.
    Ctrl-C returns the draws so far. With a `checkpoint` file, the same call resumes a run that was killed.
    An `executor` runs the chains on its workers. `sampler="nuts"` runs BlackJAX's own NUTS, as a second
    opinion.
    """
    check_counts(chains=chains, warmup=warmup, draws=draws, thin=thin, seed=seed)
    _check_sampler(sampler, checkpoint, executor)
    monitor = [monitor] if isinstance(monitor, str) else monitor
    request = Request(chains, warmup, draws, thin, keeps_interrupted=True, executor=executor, sampler=sampler)
    with running(request, progress, checkpoint, seed) as seed:
        with request.timed("compile"):
            found = model if isinstance(model, Model) else read_sources(model, data, dialect)
            compiled = prepare(found, data, dialect, reusable=False, seed=seed)
            if progress is not _IN_A_TOOL:  # a tool may mean to sample the prior
                require_observations(compiled.bound)
            if isinstance(found, Sources):
                _follow_script(request, found, compiled, has_inits=inits is not None)
                monitor = found.options.get("monitor") if monitor is None else monitor
            request.inits += read_inits(compiled.bound, inits, request.chains)
            nodes = Nodes(compiled.bound, compiled.roles)
            for key in monitor or ():
                nodes.find(key)
            targets = [compiled.differentiable_target] if sampler == "nuts" else compiled.targets
        sampled, runs = sample_posterior(targets, compiled.roles, request, np.random.SeedSequence(seed))
    return Fit(compiled, sampled, runs, monitor, seed, request.timings, judged(runs, request))


def sample_as_a_step(model: Model, **options: Any) -> Fit:
    """For tools that go on to use the fit: Ctrl-C stops the tool."""
    fit = sample(model, progress=_IN_A_TOOL, **options)
    if any(run.interrupted for run in fit.runs):
        raise KeyboardInterrupt
    return fit


def _check_sampler(sampler: str, checkpoint: FilePath | None, executor: Executor | None) -> None:
    if sampler not in ("auto", "nuts"):
        raise Error(f'sampler must be "auto" or "nuts", not {sampler!r}')
    if sampler == "nuts" and (checkpoint is not None or executor is not None):
        raise Error('sampler="nuts" takes no checkpoint and no executor', hint="Leave out one or the other.")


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
