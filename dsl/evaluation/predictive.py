"""Replicates of the data from the posterior, with no copy of the observed nodes in the model."""

from typing import Any

import numpy as np

from dsl.backend.estimators.likelihood import likelihood_of
from dsl.backend.graph.store import Floats
from dsl.evaluation.arguments import as_fit, seeds_of
from dsl.evaluation.prediction import predict
from dsl.fit import Fit


def posterior_predictive(fit: Any, data: Any = None, *, seed: int | None = None) -> dict[str, Floats]:
    """For each observed variable, an array of (chain, draw, ...) that replicates it.

    Missing elements have their predictions. An outcome that depends on earlier ones is drawn given their
    observed values. A fit with other `data` gives the outcomes of `dsl.predict`.
    """
    if isinstance(fit, Fit) and data is not None:
        prediction = predict(fit, data, seed=seed)
        return {name: prediction[name] for name in prediction.outcomes}
    fit = as_fit(fit, data, seed)
    likelihood, rng = (
        likelihood_of(fit.cell_draws, fit.model.roles),
        np.random.default_rng(seeds_of(seed, fit)),
    )
    return {
        name: likelihood.draws.simulate(likelihood.replicating_cells(name), rng) for name in likelihood.names
    }
