"""Replicates of the data from the posterior, with no copy of the observed nodes in the model."""

from typing import Any

import numpy as np

from dsl.backend.analysis.observations import name_of
from dsl.backend.graph.store import Floats
from dsl.evaluation.arguments import as_fit, observations_of, seeds_of


def posterior_predictive(fit: Any, data: Any = None, *, seed: int | None = None) -> dict[str, Floats]:
    """For each observed variable, an array of (chain, draw, ...) that replicates it.

    Missing elements have their predictions. An outcome that depends on earlier ones is drawn given their
    observed values.
    """
    fit = as_fit(fit, data, seed)
    observations, bound = observations_of(fit.model), fit.model.bound
    variables = {name_of(each): bound.variables[name_of(each)].copy() for each in observations.factors}
    for factor in observations.factors:
        variables[name_of(factor)].flat[factor.elements] = observations.replicate(factor)
    rng = np.random.default_rng(seeds_of(seed, fit))
    return {name: fit.cell_draws.simulate(cells, rng) for name, cells in variables.items()}
