"""What a result says about its observations: replicates of them, and their likelihoods."""

import numpy as np

from dsl.backend.analysis.observations import Observations
from dsl.backend.estimators.likelihood import likelihood_of
from dsl.backend.estimators.pointwise import held_out_of
from dsl.backend.graph.store import Floats, Ids
from dsl.grammar.errors import Error
from dsl.results.nodes import thinned
from dsl.results.result import Result


class Predictions:
    """It works on a private copy of the model's graph."""

    def __init__(self, result: Result) -> None:
        result.nodes.require_model()
        self._result, self._likelihood = result, likelihood_of(result.cell_draws, result.roles)

    @property
    def observations(self) -> Observations:
        return self._likelihood.observations

    @property
    def names(self) -> list[str]:
        """The variables that hold observations."""
        return self._likelihood.names

    def replicates(self, name: str, count: int | None = None) -> Floats:
        """As (chain, draw, ...), or from so many evenly spaced draws as (1, count, ...)."""
        if name not in self.names:
            raise Error(f"{name} is a constraint on the prior, so there is nothing to predict")
        cells = self._likelihood.replicating_cells(name)
        rng = np.random.default_rng([self._result.seed, self.names.index(name)])
        return thinned(self._likelihood.draws, count).simulate(cells, rng)

    def log_likelihoods(self) -> Floats:
        """As (chain, draw, observation), with discrete unknowns summed out as for `dsl.loo`."""
        return held_out_of(self._likelihood).array()

    def subscripts(self, name: str) -> tuple[Ids, Ids]:
        """Which observations are this variable's, and the subscripts, from 0, of each one's first element."""
        own = np.flatnonzero(self.observations.variables == name)
        return own, self.observations.subscripts[own, : self.observations.model.variables[name].ndim]
