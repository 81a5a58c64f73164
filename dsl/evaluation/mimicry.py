"""Model mimicry by the parametric bootstrap cross-fitting method (Wagenmakers et al., 2004)."""

from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from dsl.backend.analysis.prior import prior_of
from dsl.backend.analysis.readings import Readings
from dsl.backend.estimators.jobs import maximised_likelihoods
from dsl.backend.estimators.prior import Prior
from dsl.backend.estimators.variants import OpenModel
from dsl.backend.graph.store import Floats
from dsl.evaluation.arguments import (
    as_fit,
    as_model,
    inspect,
    observations_of,
    seeds_of,
    title,
    uncut,
    unique_titles,
    whole,
)
from dsl.evaluation.estimates import doubt_hierarchy, doubt_searches
from dsl.fit import Fit
from dsl.grammar.errors import Error
from dsl.grammar.limits import STORED_VALUES
from dsl.model import Model

if TYPE_CHECKING:
    import pandas as pd

TIE = 1e-6  # differences in fit that are closer than this count as equal


@dataclass(frozen=True)
class Mimicry:
    """A difference is the first model's greatest log likelihood less the second's. Pairs are by generator."""

    names: tuple[str, str]
    observed: float
    differences: tuple[Floats, Floats] = field(repr=False)

    @property
    def probability(self) -> tuple[float, float]:
        """Of exactly the observed difference, which only discrete data can repeat."""
        first, second = (float(np.isclose(own, self.observed, 0, TIE).mean()) for own in self.differences)
        return first, second

    @property
    def tail(self) -> tuple[float, float]:
        """Of a difference that favours the other model at least as much as the observed one."""
        first, second = self.differences
        return float((first <= self.observed + TIE).mean()), float((second >= self.observed - TIE).mean())

    @property
    def criterion(self) -> float:
        """Choosing the first model above this difference recovers the generator most often."""
        first, second = (np.sort(own) for own in self.differences)
        values = np.unique(np.concatenate([first, second]))
        values = values[np.isfinite(values)]
        cuts = np.concatenate(
            [values[:1] - 1, (values[1:] + values[:-1])[np.diff(values) > TIE] / 2, values[-1:] + 1]
        )
        cuts = np.append(cuts, 0.0) if not cuts.size else cuts
        best = np.searchsorted(second, cuts) - np.searchsorted(first, cuts)
        tied = cuts[best == best.max()]
        return float(tied[len(tied) // 2])

    @property
    def confusion(self) -> "pd.DataFrame":
        """How often each model is chosen (columns) for each generator (rows), at the best criterion."""
        import pandas as pd

        criterion = self.criterion
        shares = [(own > criterion).mean() for own in self.differences]
        index, columns = (pd.Index(self.names, name=name) for name in ("generator", "chosen"))
        return pd.DataFrame([[share, 1 - share] for share in shares], index, columns)

    @property
    def preferred(self) -> str:
        return self.names[self.observed <= self.criterion]

    def __repr__(self) -> str:
        return (
            f"Mimicry with {len(self.differences[0]):,} data sets from each model\n"
            f"Difference in fit {self.observed:.4f}, criterion {self.criterion:.4f}: "
            f"choose {self.preferred}\n"
            f"{self.confusion.round(3)}"
        )


def mimicry(
    a: Any,
    b: Any,
    data: Any = None,
    *,
    datasets: int = 1000,
    informed: bool = False,
    seed: int | None = None,
    executor: Executor | None = None,
) -> Mimicry:
    """Simulate data sets from each model, and fit both models to each by maximum likelihood.

    The generating parameters come from the prior, or with `informed` from the posterior.
    """
    count, seeds = whole("datasets", datasets, 1), seeds_of(seed, a).spawn(4)
    models = [uncut(as_model(subject, data)) for subject in (a, b)]
    opened = [OpenModel(observations_of(model)) for model in models]
    observed = opened[0].variant.reference
    if not np.array_equal(observed, opened[1].variant.reference):
        raise Error(
            f"{title(models[0])} and {title(models[1])} do not observe the same outcomes in the same layout"
        )
    STORED_VALUES.check(6.0 * count * len(observed), "this many data sets")
    subjects = [
        subject if isinstance(subject, Fit) and data is None else model
        for subject, model in zip((a, b), models, strict=True)
    ]
    simulated = [
        _simulate(*subject, count, informed) for subject in zip(subjects, opened, seeds, strict=False)
    ]
    data_sets, fits = np.concatenate([observed[None], *simulated]), []
    for model, own, own_seed in zip(models, opened, seeds[2:], strict=True):
        doubt_hierarchy(model)
        values, converged = maximised_likelihoods(own, data_sets, own_seed, executor)
        doubt_searches(model, converged[np.isfinite(values)])
        fits.append(values)
    if (lost := np.isinf(fits[0]) & np.isinf(fits[1])).any():
        raise Error(
            f"neither model could be fitted to {lost.sum():,} of the data sets", hint="Try informed=True."
        )
    differences, (first, second) = fits[0] - fits[1], unique_titles(models)
    return Mimicry(
        (first, second), float(differences[0]), (differences[1 : count + 1], differences[count + 1 :])
    )


def _simulate(
    subject: Fit | Model, opened: OpenModel, seed: np.random.SeedSequence, count: int, informed: bool
) -> Floats:
    opened.require_simulation()
    model, rng, (here, there) = as_model(subject, None), np.random.default_rng(seed), opened.parameters
    if informed:
        draws = as_fit(subject, None, int(rng.integers(2**32))).cell_draws
        values = draws[there].reshape(draws.count, -1)[np.resize(rng.permutation(draws.count), count)]
    else:
        values = Prior(prior_of(Readings(model.bound))).draws(there, count, seed.spawn(1)[0], inspect)
    rows = opened.simulate(here, values, rng)
    if (invalid := ~np.isfinite(rows).all(axis=1)).any():
        raise Error(
            f"{invalid.sum():,} of {count:,} data sets could not be drawn from {title(model)}: "
            "its prior allows parameters that give no distribution",
            hint="Narrow the prior, or use informed=True.",
        )
    return rows
