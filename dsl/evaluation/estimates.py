"""Point estimates: maximum likelihood, and the posterior's mode."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsl.backend.analysis.readings import name_of
from dsl.backend.estimators.optimum import Maxima, Maximiser, hierarchical
from dsl.backend.estimators.variants import Variant
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Floats, Ids, Mask, joined
from dsl.backend.passes.state import FIRST_WINDOW
from dsl.backend.passes.summing.summation import MOST_STATES
from dsl.backend.sampling.draws import Draws
from dsl.backend.sampling.windows import WindowTooNarrow, check_window
from dsl.evaluation.arguments import as_model, doubt, observations_of, seeds_of, title, uncut, whole
from dsl.grammar.errors import Error
from dsl.model import Model
from dsl.results.nodes import Nodes

STARTS, CHECKED_DRAWS = 24, 500
NOTHING_GIVEN = np.empty((1, 0))


@dataclass(frozen=True)
class Estimate:
    """`estimate["alpha"]` is a node's value there, deterministic or not; NaN if it is not estimated."""

    model: Model
    log_likelihood: float
    parameters: int  # the number of free ones
    converged: bool
    method: str
    _cells: Ids
    _draws: Draws

    def __getitem__(self, key: str) -> Any:
        return Nodes(self.model.bound, self.model.roles).find(key).read(self._draws)[0, 0]

    @property
    def values(self) -> dict[str, float]:
        """Each estimated element by name."""
        return dict(
            zip(self.model.bound.names(self._cells), self._draws[self._cells][0, 0].tolist(), strict=True)
        )

    @property
    def aic(self) -> float:
        return self._penalised("AIC", 2.0)

    @property
    def bic(self) -> float:
        """Each Bernoulli trial of a binomial or multinomial count is an observation."""
        observations, count = observations_of(self.model), 0.0
        for factor in observations.factors:
            counted = factor.distribution.name in ("dbin", "dmulti")
            trials = self.model.bound.graph.value[factor.parameters[1]] if counted else 1
            count += np.broadcast_to(np.nan_to_num(trials, nan=1), len(factor)).sum()
        return self._penalised("BIC", math.log(count))

    def _penalised(self, criterion: str, penalty: float) -> float:
        if self.method != "maximum likelihood":
            raise Error(
                f"{criterion} needs the maximum of the likelihood", hint="Use dsl.maximum_likelihood."
            )
        refuse_hierarchy(self.model, criterion)
        return penalty * self.parameters - 2 * self.log_likelihood

    def __repr__(self) -> str:
        shown = [f"{name} = {value:.4g}" for name, value in self.values.items()]
        listed = ", ".join(shown[:8] + ["..."] * (len(shown) > 8)) or "no parameters"
        return f"<{self.method} of {title(self.model)}: {listed}; log likelihood {self.log_likelihood:.3f}>"


def refuse_hierarchy(model: Model, subject: str) -> None:
    for factor in hierarchical(model.bound.graph, model.roles):
        raise Error(
            f"{subject} has no place for a hierarchy, "
            f"and the prior of {name_of(factor)} has unknown parameters",
            factor.span,
            "The evidence, loo, and estimate='bayes' all take the hierarchy into account.",
        )


def doubt_hierarchy(model: Model) -> None:
    if names := dict.fromkeys(map(name_of, hierarchical(model.bound.graph, model.roles))):
        doubt(
            f"The likelihood of {title(model)} is maximised over {', '.join(names)} freely: "
            "it knows no hierarchy."
        )


def doubt_searches(model: Model, converged: Mask) -> None:
    if not converged.all():
        doubt(
            f"{(~converged).sum():,} of {converged.size:,} searches for the maximum of {title(model)} "
            "did not converge. It may be infinite, or lie against a wall that the data set."
        )


def maximum_likelihood(
    model: Any, data: Any = None, *, starts: int = STARTS, seed: int | None = None
) -> Estimate:
    """The continuous unknowns that make the data most probable, within their priors' support."""
    compiled = as_model(model, data)
    doubt_hierarchy(compiled)
    return _estimate(compiled, False, starts, seeds_of(seed, model))


def posterior_mode(
    model: Any, data: Any = None, *, starts: int = STARTS, seed: int | None = None
) -> Estimate:
    """The maximum a posteriori (MAP) estimate, on the scale that the model gives its unknowns."""
    return _estimate(as_model(model, data), True, starts, seeds_of(seed, model))


def _search(
    model: Model, with_prior: bool, starts: int, rng: np.random.Generator
) -> tuple[Maximiser, Maxima]:
    """Counts with no upper limit are summed over ever wider windows, as they are in sampling."""
    variant, window = Variant(model.bound, model.roles, joined([]), NOTHING_GIVEN[0]), FIRST_WINDOW
    while True:
        maximiser = Maximiser(variant, window)
        found = maximiser.maximise(NOTHING_GIVEN, with_prior, starts, rng)
        try:
            check_window(maximiser.target, found.positions.repeat(CHECKED_DRAWS, 0), found.settings[0], rng)
            return maximiser, found
        except WindowTooNarrow:
            window = 4 * window if 4 * window <= MOST_STATES else 0


def _estimate(model: Model, with_prior: bool, starts: int, seed: np.random.SeedSequence) -> Estimate:
    bound = uncut(model).bound
    observations_of(model)  # refuses a model without a likelihood
    maximiser, found = _search(model, with_prior, whole("starts", starts, 1), np.random.default_rng(seed))
    doubt_searches(model, found.converged)
    target, value = maximiser.target, found.values[0]
    if with_prior and maximiser.size:
        value = maximiser.log_likelihood(found.positions, NOTHING_GIVEN)[0][0]
    cells = target.kept if with_prior else np.sort(maximiser.parameters)
    values: Floats = np.full((1, bound.graph.size), np.nan)
    values[:, cells] = target.values(found.positions, found.settings)[0][:, np.isin(target.kept, cells)]
    draws = Draws(bound, (1, 1))
    draws.add(bound.unknowns, lambda _: values[:, bound.unknowns], seed)
    count = int(Cone(target.graph, [cells]).reached[target.position].sum())
    method = "posterior mode" if with_prior else "maximum likelihood"
    return Estimate(model, float(value), count, bool(found.converged[0]), method, cells, draws)
