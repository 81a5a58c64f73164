"""What a result says about its observations: replicates of them, and their likelihoods."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dsl.backend.analysis.observations import Observations, name_of
from dsl.backend.estimators.pointwise import held_out
from dsl.backend.graph.store import Floats, Ids
from dsl.backend.sampling.draws import Draws, Source
from dsl.grammar.errors import Error
from dsl.results.result import Result


class Predictions:
    """It works on a private copy of the model's graph."""

    def __init__(self, result: Result) -> None:
        self._result, shared = result, result.cell_draws.model
        self._bound = replace(shared, graph=shared.graph.fork())

    @cached_property
    def observations(self) -> Observations:
        return Observations(self._bound, self._result.roles)

    @cached_property
    def names(self) -> list[str]:
        """The variables that hold observations."""
        return list(dict.fromkeys(map(name_of, self.observations.factors)))

    def replicates(self, name: str, count: int | None = None) -> Floats:
        """As (chain, draw, ...), or from so many evenly spaced draws as (1, count, ...)."""
        if name not in self.names:
            raise Error(f"{name} is a constraint on the prior, so there is nothing to predict")
        cells = self._bound.variables[name].copy()
        for factor in self.observations.factors:
            if name_of(factor) == name:
                cells.flat[factor.elements] = self.observations.replicate(factor)
        rng = np.random.default_rng([self._result.seed, self.names.index(name)])
        return thinned(self._draws, count).simulate(cells, rng)

    def log_likelihoods(self) -> Floats:
        """As (chain, draw, observation), with discrete unknowns summed out as for `dsl.loo`."""
        return held_out(self.observations, np.arange(len(self.observations)), self._draws)[0]

    def subscripts(self, name: str) -> tuple[Ids, Ids]:
        """Which observations are this variable's, and the subscripts, from 0, of each one's first element."""
        own = np.flatnonzero(self.observations.variables == name)
        return own, self.observations.subscripts[own, : self._bound.variables[name].ndim]

    @property
    def _draws(self) -> Draws:
        return Draws(self._bound, self._result.shape, self._result.cell_draws.sources)


def thinned(draws: Draws, count: int | None) -> Draws:
    """So many evenly spaced draws, as one chain. With no count, all of them as they are."""
    if count is None:
        return draws
    rows = np.linspace(0, draws.count - 1, min(count, draws.count)).astype(int)

    def fewer(source: Source) -> Source:
        return Source(source.cells, lambda: source.values[rows])

    return Draws(draws.model, (1, len(rows)), [fewer(source) for source in draws.sources])
