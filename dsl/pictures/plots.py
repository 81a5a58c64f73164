"""`fit.plot`: each method returns a Matplotlib figure."""

import warnings
from collections.abc import Sequence

import numpy as np

from dsl.backend.graph.store import Floats
from dsl.fit import Fit, select
from dsl.grammar.errors import Error
from dsl.pictures import chains, marginals, predictions
from dsl.pictures.figure import COLOURS, Figure
from dsl.pictures.selection import Selection, choose, default_names

USUAL_PANELS, MOST_PANELS = 16, 48
USUAL_ROWS, MOST_ROWS = 40, 300
PRIOR_VALUES, PRIOR_DRAWS = 5_000_000, (500, 20_000)


class Plots:
    """Name nodes or their parts, such as "alpha" or "k[1,]". With no name, the main nodes are drawn."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    def trace(self, *names: str) -> Figure:
        """Each chain's draws in order."""
        return chains.traces(self._panels(names))

    def rank(self, *names: str) -> Figure:
        """Each chain's ranks among all draws. They are level if the chains agree."""
        return chains.ranks(self._panels(names))

    def density(self, *names: str, prior: bool = True) -> Figure:
        """Marginal posteriors, with the marginal priors overlaid."""
        chosen, roles = self._panels(names), self._fit.model.roles
        if not roles.observed and not roles.censored:
            return marginals.densities(chosen, {}, "prior", "")
        try:
            priors, note = self._priors(chosen) if prior else {}, ""
        except Error as fault:
            priors, note = {}, f"No prior is drawn: {fault.message}."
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
        fit, observed = self._fit, predictions.observed_names(self._fit)
        if name is None and not observed:
            raise Error("No node is observed", hint='Name the one to predict, as in predictive("y").')
        key = name or observed[0]
        return predictions.predictive(fit, key, predictions.replicates_of(fit, select(fit.model, key)[0]), x)

    def _arrays(self) -> list[str]:
        return [name for name in default_names(self._fit) if select(self._fit.model, name)[2].size > 1]

    def _panels(self, names: Sequence[str]) -> Selection:
        return choose(self._fit, names or default_names(self._fit), MOST_PANELS if names else USUAL_PANELS)

    def _priors(self, chosen: Selection) -> dict[str, Floats]:
        from dsl.priors.simulation import simulate

        model = self._fit.model
        count = int(np.clip(PRIOR_VALUES // max(1, len(model.bound.unknowns)), *PRIOR_DRAWS))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # vague priors overflow, far from what is drawn
            prior = simulate(model, draws=count, seed=self._fit.seed)
            if not prior.converged:
                raise Error("its Markov chains did not converge")
            names = [each for each in chosen.columns if each.partition("[")[0] in model.bound.variables]
            return prior.columns(*names) if names else {}
