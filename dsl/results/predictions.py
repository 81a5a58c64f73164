"""Replicates of a result's observations."""

import numpy as np

from dsl.backend.estimators.likelihood import Likelihood, likelihood_of
from dsl.backend.graph.store import Floats
from dsl.grammar.errors import Error
from dsl.results.nodes import thinned
from dsl.results.result import Result


def likelihood(result: Result) -> Likelihood:
    result.nodes.require_model()
    return likelihood_of(result.cell_draws, result.roles)


def replicates(result: Result, name: str, count: int | None = None) -> Floats:
    """As (chain, draw, ...), or from so many evenly spaced draws as (1, count, ...)."""
    own = likelihood(result)
    if name not in own.names:
        raise Error(f"{name} is a constraint on the prior, so there is nothing to predict")
    cells, rng = own.replicating_cells(name), np.random.default_rng([result.seed, own.names.index(name)])
    return thinned(own.draws, count).simulate(cells, rng)
