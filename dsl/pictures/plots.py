"""`fit.plot`: each method returns a Matplotlib figure."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from dsl.backend.analysis.prior import prior_of
from dsl.backend.analysis.readings import Readings
from dsl.backend.estimators.prior import Prior
from dsl.backend.graph.store import Floats
from dsl.backend.sampling.draws import Draws, Source
from dsl.backend.sampling.run import Run
from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.pictures import chains, grouped, marginals
from dsl.pictures.elementwise import arrangement, elementwise
from dsl.pictures.figure import COLOURS, Figure
from dsl.pictures.selection import Shown, choose, default_arrays, default_names
from dsl.results.checks import Statistic, compare
from dsl.results.grouping import column_for, columns_for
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
        if not self._fit.nodes.observed and not roles.censored:
            return marginals.densities(chosen, [], "prior", "")
        try:
            priors, note = _prior_draws(self._fit, chosen) if prior else [], ""
        except Error as fault:
            priors, note = [], f"No prior is drawn: {fault.message}."
        return marginals.densities(chosen, priors, "posterior", note)

    def forest(self, *names: str) -> Figure:
        """Medians with 50% and 95% intervals. By default, of the main arrays."""
        if names:
            return marginals.forest(choose(self._fit, names, MOST_ROWS))
        return marginals.forest(
            choose(self._fit, default_arrays(self._fit) or default_names(self._fit), USUAL_ROWS)
        )

    def joint(self, x: str, y: str) -> Figure:
        """A scatter of two nodes, with their marginals."""
        return marginals.joint((x, y), *(choose(self._fit, [key], len(COLOURS)) for key in (x, y)))

    def predictive(
        self,
        name: str | None = None,
        *,
        by: Any = None,
        x: Any = None,
        statistic: Any = None,
        predictions: Result | None = None,
    ) -> Figure:
        """Predictions beside the data, by default of the first observed node.

        `by` gives each group a panel. `x` goes across, and elements that share its value are shown by their
        `statistic`, by default the mean. A `statistic` with no `x` is shown with its p-value.
        """
        chosen = None if statistic is None else Statistic.named(statistic)
        comparison = compare(self._fit, name, None, predictions)
        node, nodes = comparison.node, self._fit.nodes
        columns, across = columns_for(by, node, nodes), None if x is None else column_for(x, node, nodes)
        if not columns and not chosen and (elements := arrangement(node, across)) is not None:
            return elementwise(comparison, elements, across)
        if across:
            return grouped.curves(comparison, columns, across, chosen or Statistic.named("mean"))
        if chosen:
            return grouped.statistics(comparison, columns, chosen)
        return grouped.distributions(comparison, columns)

    def response_times(
        self,
        name: str | None = None,
        *,
        by: Any = None,
        response: str | None = None,
        kind: str = "quantiles",
        predictions: Result | None = None,
    ) -> Figure:
        """Each response's "quantiles" or "histogram". With no `response`, a time's sign tells which it is."""
        if kind not in ("quantiles", "histogram"):
            raise Error(f'kind must be "quantiles" or "histogram", not {kind!r}')
        comparison = compare(self._fit, name, response, predictions)
        return grouped.response_times(comparison, columns_for(by, comparison.node, self._fit.nodes), kind)

    def _panels(self, names: Sequence[str]) -> Shown:
        return choose(self._fit, names or default_names(self._fit), MOST_PANELS if names else USUAL_PANELS)


def _prior_draws(fit: Result, chosen: Shown) -> list[Floats]:
    """Of each element, and none of one that involves the deviance."""

    def inspect(run: Run) -> None:
        if not run.converged:
            raise Error("its Markov chains did not converge")

    fit.nodes.require_model()
    bound = fit.cell_draws.model
    prior, unknowns = Prior(prior_of(Readings(bound))), bound.unknowns
    count = int(np.clip(PRIOR_VALUES // max(1, len(unknowns)), *PRIOR_DRAWS))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # vague priors overflow, far from what is drawn
        values = prior.draws(unknowns, count, np.random.SeedSequence(fit.seed), inspect)
    draws = Draws(bound, (1, count), [Source(unknowns, values.view)])
    nodes = Nodes(bound, fit.roles)  # not the fit's own, which may give stored posterior values
    found: list[Floats] = []
    for part in chosen.parts:
        if ir.names(fit.nodes.parse(part.name)) <= {*bound.variables, *bound.data.values}:
            found += list(nodes.find(part.name).take(part.places).read(draws)[0].T)
        else:
            found += [np.empty(0)] * part.places.size
    return found
