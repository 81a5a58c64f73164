"""Replicates of a result's observations."""

import numpy as np

from dsl.backend.estimators.likelihood import Likelihood, likelihood_of, some_draws
from dsl.backend.graph.store import Floats, Ids
from dsl.backend.sampling.draws import Draws
from dsl.grammar.errors import Error
from dsl.results.result import Result


def evenly_spaced(draws: Draws, count: int) -> Ids:
    """The numbers of so many draws, or of all there are, as one chain."""
    return np.linspace(0, draws.count - 1, min(count, draws.count)).astype(int)[None]


def likelihood(result: Result) -> Likelihood:
    result.nodes.require_model()
    return likelihood_of(result.cell_draws, result.roles)


def replicates(result: Result, name: str, rows: Ids) -> Floats:
    """From the draws with these numbers, counted through the chains, as (*the shape of `rows`, ...)."""
    own = likelihood(result)
    if name not in own.names:
        raise Error(f"{name} is a constraint on the prior, so there is nothing to predict")
    cells, rng = own.replicating_cells(name), np.random.default_rng([result.seed, own.names.index(name)])
    return some_draws(own.draws, rows).simulate(cells, rng)
