"""The ways to get the integral of the density that a run sampled, each counting its mirror modes."""

from collections.abc import Callable

import numpy as np

from dsl.backend.estimators.bridge import Integral, bridge
from dsl.backend.estimators.mirror_modes import refuse_missed_modes
from dsl.backend.sampling.run import Run

Estimator = Callable[[Run, np.random.Generator], Integral]


def by_bridge(run: Run, rng: np.random.Generator) -> Integral:
    refuse_missed_modes(run)
    return bridge(run, rng)


def by_laplace(run: Run, rng: np.random.Generator) -> Integral:
    from dsl.backend.estimators.laplace import laplace

    refuse_missed_modes(run)
    return laplace(run) if run.target.position.size else bridge(run, rng)


def by_smc(run: Run, rng: np.random.Generator) -> Integral:
    from dsl.backend.estimators.smc import tempered_smc

    refuse_missed_modes(run)
    return tempered_smc(run, rng) if run.target.position.size else bridge(run, rng)


ESTIMATORS: dict[str, Estimator] = {"bridge": by_bridge, "laplace": by_laplace, "smc": by_smc}
