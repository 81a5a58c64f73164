"""Bayes factors: between two models, or for a point or an order hypothesis within one."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsl.backend.analysis.readings import Readings
from dsl.backend.estimators.integrals import ESTIMATORS
from dsl.backend.graph.store import Floats, joined
from dsl.evaluation.arguments import as_fit, as_model, as_names, choice, doubt, title
from dsl.evaluation.evidence import METHODS, WORRYING_ERROR, Evidence, evidence
from dsl.evaluation.hypotheses import Tester
from dsl.evaluation.hypothesis_text import is_hypothesis
from dsl.fit import Fit
from dsl.grammar.errors import Error
from dsl.model import Model


@dataclass(frozen=True)
class BayesFactor:
    """How many times more probable the data are under the first model, or the hypothesis, than the other."""

    log: float
    error: float  # the Monte Carlo standard error of `log`
    method: str

    @property
    def value(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        error = "" if math.isnan(self.error) else f" ± {self.error:.3f}"
        return f"<Bayes factor {self.value:.4g} (log {self.log:.3f}{error}), by {self.method}>"


def bayes_factor(
    a: Any,
    b: Any,
    data: Any = None,
    *,
    against: str | None = None,
    method: str = "bridge",
    observed: str | Sequence[str] = (),
    seed: int | None = None,
) -> BayesFactor:
    """The Bayes factor for `a` over `b`. Each is a fit, an evidence, or a model that goes with `data`.

    If `b` is a hypothesis about a's nodes, such as "delta = 0" or "v[, 2] > v[, 1]", it is the Bayes factor
    for that hypothesis over the unrestricted model, or over a second hypothesis. That one is `against`, or
    stands in the place of the data. `observed` is as for `evidence`.
    """
    method = choice("method", method, METHODS)
    if is_hypothesis(b):
        if against is None and is_hypothesis(data):
            against, data = data, None
        if against is not None and not is_hypothesis(against):
            raise Error(f"against must be a hypothesis such as 'delta = 0', not {against!r}")
        choice("for a hypothesis, method", method, ESTIMATORS)
        texts = [b] if against is None else [b, against]
        return _for_hypotheses(Tester(as_fit(a, data, seed), texts, method, seed, as_names(observed)), texts)
    if against is not None:
        raise Error(f"`against` goes with a hypothesis, and {b!r} is none")
    subjects = [
        subject if isinstance(subject, Fit | Evidence) and data is None else as_model(subject, data)
        for subject in (a, b)
    ]
    if not any(isinstance(subject, Evidence) for subject in subjects):
        require_same_data([as_model(subject, None) for subject in subjects], as_names(observed))
    first, second = (
        subject
        if isinstance(subject, Evidence)
        else evidence(subject, method=method, observed=observed, seed=seed)
        for subject in subjects
    )
    return BayesFactor(first.log - second.log, math.hypot(first.error, second.error), first.method)


def _for_hypotheses(tester: Tester, texts: list[str]) -> BayesFactor:
    found, *rivals = map(tester.log_bayes_factor, texts)
    for rival in rivals:
        if found.log == rival.log == -math.inf:
            raise Error(f"the data rule out both {texts[0]!r} and {texts[1]!r}, so neither is favoured")
        found = found.over(rival)
    if found.error > WORRYING_ERROR:
        doubt(f"The log Bayes factor for {texts[0]!r} is uncertain by at least {found.error:.1f}.")
    return BayesFactor(
        found.log, found.error, "Savage-Dickey" if tester.has_densities else "encompassing prior"
    )


def _observed_values(model: Model, observed: Collection[str]) -> Floats:
    """Sorted, with NaN for each censored one."""
    readings, bound = Readings(model.bound, observed), model.bound
    cells = joined([factor.x for factor in bound.factors if readings.has_likelihood(factor)])
    return np.sort(bound.graph.value[cells])


def require_same_data(models: list[Model], observed: Collection[str] = ()) -> None:
    """Criteria are comparable only if they are about the same numbers, whatever the nodes are called."""
    outcomes = [_observed_values(model, observed) for model in models]
    for model, own in zip(models, outcomes, strict=True):
        if len(own) != len(outcomes[0]) or not np.allclose(own, outcomes[0], equal_nan=True):
            sizes = f"{len(outcomes[0])} values against {len(own)}"
            raise Error(
                f"{title(models[0])} and {title(model)} do not observe the same data: "
                + (sizes if len(own) != len(outcomes[0]) else "their values differ"),
                hint="Models can be compared only on the same outcomes, on the same scale.",
            )
