"""What the sampler reports about a run, in a form that outlives the compiled program."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dsl.backend.sampling.protocol import Statistic
from dsl.backend.sampling.run import Run
from dsl.verdict import complaints


@dataclass(frozen=True)
class Record:
    converged: bool
    warnings: tuple[str, ...]
    statistics: dict[str, np.ndarray]  # (chain, draw), under ArviZ's names
    thin: int
    versions: dict[str, str] = field(default_factory=dict)  # of the libraries that made a loaded fit

    @classmethod
    def of(cls, runs: Sequence[Run], open_ended: bool = False, thin: int = 1) -> "Record":
        """There is a run for each stage of a model with `cut`. The statistics are the first one's."""
        return cls(
            all(run.converged for run in runs),
            tuple(each for run in runs for each in complaints(run, open_ended)),
            _statistics(runs[0]) if runs else {},
            int(thin),
        )


def _statistics(run: Run) -> dict[str, np.ndarray]:
    return {
        "lp": run.statistics[..., Statistic.LOG_DENSITY] + run.target.density.constant,
        "acceptance_rate": run.statistics[..., Statistic.ACCEPTANCE],
        "step_size": np.exp(run.statistics[..., Statistic.LOG_STEP]),
        "n_steps": run.leapfrogs.astype(int),
        "diverging": run.divergent,
    }
