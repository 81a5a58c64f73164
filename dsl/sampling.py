"""The front door."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from dsl.backend.draws import sample_posterior
from dsl.backend.sampling.run import Request
from dsl.fit import Fit, select
from dsl.grammar.errors import Error
from dsl.inputs import Sources, read_inits, read_sources
from dsl.model import Model, prepare
from dsl.progress import progress_bar
from dsl.record import Record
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
) -> Fit:
    """Sample a BUGS model's posterior.

    `model` is a path, model text, a name in the standard library, a compiled model, or a legacy project,
    whose data and settings yield to those given here. `data` and `inits` are mappings, DataFrames, paths
    or lists of them. Starting values are optional, and may be partial.
    With `draws=None`, sampling goes on until the chains have converged or the budget is spent.
    """
    counts = {
        "chains": (chains, 1),
        "warmup": (warmup, 0),
        "draws": (draws, 1),
        "thin": (thin, 1),
        "seed": (seed, 0),
    }
    for name, (value, least) in counts.items():
        optional = value is None and name not in ("chains", "thin")
        if not optional and (not isinstance(value, Integral) or value < least):
            raise Error(f"{name} must be a whole number of at least {least}, not {value!r}")
    seed = int(np.random.default_rng().integers(2**32) if seed is None else seed)
    monitor = [monitor] if isinstance(monitor, str) else monitor
    with progress_bar(progress) as report:
        request = Request(chains, warmup, draws, thin, report=report)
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
    record = Record.of(runs, open_ended=draws is None, thin=request.thin)
    for complaint in record.warnings:
        warnings.warn(complaint, SamplingWarning, stacklevel=2)
    return Fit(compiled, sampled, runs, monitor, seed, request.timings, record)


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
