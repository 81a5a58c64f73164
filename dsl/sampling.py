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
from dsl.inputs import read_inits
from dsl.model import prepare
from dsl.progress import progress_bar
from dsl.verdict import SamplingWarning, complaints


def sample(
    model: Any,
    data: Any = None,
    *,
    inits: Any = None,
    monitor: str | Sequence[str] | None = None,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int = 1,
    seed: int | None = None,
    dialect: str | None = None,
    progress: bool = True,
) -> Fit:
    """Sample a BUGS model's posterior.

    `model` is a path, model text, a name in the standard library, or a compiled model. `data` and `inits`
    are mappings, DataFrames, paths or lists of them. Starting values are optional, and may be partial.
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
            compiled = prepare(model, data, dialect, reusable=False, seed=seed)
            for key in monitor or ():
                select(compiled, key)
            request.inits = read_inits(compiled.bound, inits, chains)
            targets = compiled.targets
        sampled, runs = sample_posterior(targets, compiled.roles, request, np.random.SeedSequence(seed))
    for run in runs:
        for complaint in complaints(run, open_ended=draws is None):
            warnings.warn(complaint, SamplingWarning, stacklevel=2)
    return Fit(compiled, sampled, runs, monitor, seed, request.timings)
