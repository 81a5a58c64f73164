"""What surrounds every run of the sampler, whether it makes a fit or extends one."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

import numpy as np

from dsl.backend.runtime.quiet import quiet_process
from dsl.backend.runtime.workers import check_executor
from dsl.backend.sampling.run import Request, Run
from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.progress import progress_bar
from dsl.results.record import Record
from dsl.verdict import SamplingWarning


def check_counts(**counts: int | None) -> None:
    for name, value in counts.items():
        least, optional = int(name not in ("warmup", "seed")), name not in ("chains", "thin")
        if not (optional and value is None) and (not isinstance(value, Integral) or value < least):
            raise Error(f"{name} must be a whole number of at least {least}, not {value!r}")


@contextmanager
def running(request: Request, progress: bool, path: FilePath | None, seed: int | None) -> Iterator[int]:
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


def judged(runs: list[Run], request: Request) -> Record:
    record = Record.of(runs, open_ended=request.draws is None, thin=request.thin)
    for complaint in filter(None, [*record.warnings, request.checkpoint and request.checkpoint.fault]):
        warnings.warn(str(complaint), SamplingWarning, stacklevel=3)
    return record
