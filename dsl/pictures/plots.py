"""`fit.plot`: each method returns a Matplotlib figure."""

import warnings
from collections.abc import Sequence

import numpy as np

from dsl.backend.analysis.prior import prior_of
from dsl.backend.analysis.readings import Readings
from dsl.backend.estimators.prior import Prior
from dsl.backend.graph.store import Floats
from dsl.backend.sampling.draws import Draws, Source
from dsl.backend.sampling.run import Run
from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.pictures import chains, marginals, predictions
from dsl.pictures.figure import COLOURS, Figure
from dsl.pictures.selection import Shown, choose, default_names
from dsl.results.nodes import Nodes
from dsl.results.result import Result

USUAL_PANELS, MOST_PANELS = 16, 48
USUAL_ROWS, MOST_ROWS = 40, 300
PRIOR_VALUES, PRIOR_DRAWS = 5_000_000, (500, 20_000)


class Plots:
    """Name nodes or their parts, such as "alpha" or "k[1,]". With no name, the main nodes are drawn."""

    def __init__(self, fit: Result) -> None:
        self._fit = fit

    def trace(self, *names: str) -> Figure:
        """Each chain's draws in order."""
        return chains.traces(self._panels(names))

    def rank(self, *names: str) -> Figure:
        """Each chain's ranks among all draws. They are level if the chains agree."""
        return chains.ranks(self._panels(names))

    def density(self, *names: str, prior: bool = True) -> Figure:
        """Marginal posteriors, with the marginal priors overlaid."""
        chosen, roles = self._panels(names), self._fit.roles
        if not roles.observed and not roles.censored:
            return marginals.densities(chosen, [], "prior", "")
        try:
            priors, note = self._priors(chosen) if prior else [], ""
        except Error as fault:
            priors, note = [], f"No prior is drawn: {fault.message}."
        return marginals.densities(chosen, priors, "posterior", note)

    def forest(self, *names: str) -> Figure:
        """Medians with 50% and 95% intervals. By default, of the main arrays."""
        if names:
            return marginals.forest(choose(self._fit, names, MOST_ROWS))
        return marginals.forest(choose(self._fit, self._arrays() or default_names(self._fit), USUAL_ROWS))

    def joint(self, x: str, y: str) -> Figure:
        """A scatter of two nodes, with their marginals."""
        return marginals.joint((x, y), *(choose(self._fit, [each], len(COLOURS)) for each in (x, y)))

    def predictive(self, name: str | None = None, *, x: str | None = None) -> Figure:
        """Predictions beside the data, by default of the first observed node. `x` names the ticks' data."""
        fit, observed = self._fit, self._fit.nodes.observed
        if name is None and not observed:
            raise Error("No node is observed", hint='Name the one to predict, as in predictive("y").')
        key = name or observed[0]
        return predictions.predictive(fit, key, predictions.replicates_of(fit, fit.nodes.find(key).name), x)

    def _arrays(self) -> list[str]:
        return [name for name in default_names(self._fit) if self._fit.nodes.find(name).places.size > 1]

    def _panels(self, names: Sequence[str]) -> Shown:
        return choose(self._fit, names or default_names(self._fit), MOST_PANELS if names else USUAL_PANELS)

    def _priors(self, chosen: Shown) -> list[Floats]:
        """Draws of each element from the prior, and none of what is computed from the observations."""

        def inspect(run: Run) -> None:
            if not run.converged:
                raise Error("its Markov chains did not converge")

        fit, bound = self._fit, self._fit.cell_draws.model
        count = int(np.clip(PRIOR_VALUES // max(1, len(bound.unknowns)), *PRIOR_DRAWS))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # vague priors overflow, far from what is drawn
            values = Prior(prior_of(Readings(bound))).draws(
                bound.unknowns, count, np.random.SeedSequence(fit.seed), inspect
            )
        draws, nodes = (
            Draws(bound, (1, count), [Source(bound.unknowns, values.view)]),
            Nodes(bound, fit.roles),
        )
        found: list[Floats] = []
        for part in chosen.parts:
            if ir.names(fit.nodes.parse(part.name)) <= {*bound.variables, *bound.data.values}:
                found += list(nodes.find(part.name).take(part.places).read(draws)[0].T)
            else:
                found += [np.empty(0)] * part.places.size
        return found
