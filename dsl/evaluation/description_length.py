"""Normalised maximum likelihood: how well a model fits the data, against how well it could fit any."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsl.backend.estimators import complexity
from dsl.backend.estimators.optimum import Maximiser
from dsl.backend.estimators.variants import OpenModel
from dsl.evaluation.arguments import as_model, choice, doubt, observations_of, seeds_of, title, uncut, whole
from dsl.evaluation.estimates import doubt_searches, maximum_likelihood, refuse_hierarchy
from dsl.grammar.errors import Error
from dsl.grammar.limits import STORED_VALUES

MOST_ENUMERATED = 20_000  # data sets, unless the exact value is asked for
WORRYING_ERROR = 0.2


@dataclass(frozen=True)
class Nml:
    log: float  # the greatest log likelihood less the complexity; higher is better
    error: float  # the Monte Carlo standard error of `log`
    complexity: float
    method: str

    @property
    def value(self) -> float:
        return math.exp(self.log)

    def __repr__(self) -> str:
        return f"<log NML {self.log:.4f} ± {self.error:.4f}, complexity {self.complexity:.4f}, {self.method}>"


def nml(
    model: Any,
    data: Any = None,
    *,
    method: str | None = None,
    draws: int = 2000,
    seed: int | None = None,
    executor: Executor | None = None,
) -> Nml:
    """`method` is "exact", "monte-carlo" or "fia". By default it is exact where there are few data sets."""
    compiled, seeds = uncut(as_model(model, data)), seeds_of(seed, model).spawn(2)
    refuse_hierarchy(compiled, "NML")
    opened = OpenModel(observations_of(compiled))
    opened.require_simulation()
    space, rng = complexity.DataSpace(opened), np.random.default_rng(seeds[0])
    default = "exact" if space.log_size <= math.log(MOST_ENUMERATED) else "monte-carlo"
    method = choice("method", method or default, ("exact", "monte-carlo", "fia"))
    best = maximum_likelihood(compiled, seed=int(rng.integers(2**32)))
    if not best.parameters:  # one distribution, which sums to 1
        return Nml(best.log_likelihood, 0.0, 0.0, "exact")
    if method == "exact":
        if not space.finite:
            raise Error("the possible data sets cannot be listed", hint="Use method='monte-carlo' or 'fia'.")
        STORED_VALUES.check(4 * math.exp(min(space.log_size, 200)) * space.width, "listing every data set")
        found = complexity.exact(opened, space, seeds[1], executor)
    else:
        maximiser = Maximiser(opened.variant)
        if method == "fia" or not space.finite:
            complexity.require_bounded(maximiser, opened)
        estimator = complexity.fisher if method == "fia" else complexity.monte_carlo
        found = estimator(opened, maximiser, whole("draws", draws, 100), rng)
    doubt_searches(compiled, found.converged)
    if found.error > WORRYING_ERROR:
        doubt(f"The complexity of {title(compiled)} rests on few draws, and is probably too low.")
    return Nml(best.log_likelihood - found.log, found.error, found.log, method)
