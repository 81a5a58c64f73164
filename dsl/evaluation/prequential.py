"""Accumulated one-step-ahead prediction error."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dsl.backend.analysis.prior import prior_of
from dsl.backend.estimators.jobs import log_evidences
from dsl.backend.estimators.variants import OpenModel, refuse_derived_data, values_read
from dsl.backend.graph.store import Floats, Ids
from dsl.evaluation.arguments import as_model, seeds_of, whole
from dsl.evaluation.evidence import Evidence, evidence
from dsl.evaluation.scoring import Validator
from dsl.grammar.errors import Error

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Prequential:
    loss: float  # lower is better
    error: float  # the Monte Carlo standard error, where it is known
    _index: list[Any] = field(repr=False)
    _steps: Callable[[], Floats] = field(repr=False)

    @cached_property
    def steps(self) -> "pd.Series":
        """The loss at each step. For the Bayesian log loss, the refits wait until this is asked for."""
        import pandas as pd

        return pd.Series(self._steps(), self._index, name="loss")

    def __repr__(self) -> str:
        return (
            f"<prequential loss {self.loss:.4f}" + f" ± {self.error:.4f}" * (not math.isnan(self.error)) + ">"
        )


def prequential(
    model: Any,
    data: Any = None,
    *,
    estimate: str = "bayes",
    loss: str = "log",
    by: Any = None,
    orders: int | None = None,
    skip: int = 0,
    seed: int | None = None,
    executor: Executor | None = None,
) -> Prequential:
    """Predict each observation from those before it, and add up the losses.

    `estimate` is "bayes", or a plug-in: "ml" or "map". `orders` averages over that many random orders, in
    place of the order of the subscripts. The first `skip` observations are learnt from, but not scored.
    """
    validator, seeds = (
        Validator(as_model(model, data), by, estimate, loss, executor),
        seeds_of(seed, model).spawn(3),
    )
    count = len(validator.units)
    if whole("skip", skip, 0) >= count:
        raise Error(f"skip={skip} leaves none of the {count} steps to score")
    times = np.arange(count)[None]
    if orders is not None:
        validator.check_size(whole("orders", orders, 1))
        times = np.random.default_rng(seeds[0]).permuted(times.repeat(orders, axis=0), axis=1)
    _refuse_foresight(validator, times)
    index = validator.units.names[skip:] if orders is None else list(range(skip + 1, count + 1))
    if not skip and validator.scoring.estimate == "bayes":
        prior_of(validator.observations.readings)  # refuses an improper one
    if validator.scoring[:2] == ("bayes", "log"):
        # The one-step predictions multiply to the evidence, so their total needs no step in between.
        if skip:
            ends, errors = _prefix_evidences(validator, times, np.array([skip, count]), seeds[1])
            totals, error = ends[:, 0] - ends[:, 1], float(np.hypot(*errors.T).mean())
        else:
            found = evidence(model, data, seed=seed)
            ends, totals, error = _ends(found), np.array([-found.log]), found.error
        error = error if len(totals) == 1 else math.hypot(error, _spread(totals))
        steps = partial(_bayesian_steps, validator, times, skip, ends, seeds[2])
        return Prequential(float(totals.mean()), error, index, steps)
    validator.check_size(len(times) * count)
    now = np.arange(skip, count)[:, None]
    before, tested = ((test(times[:, None], now)).reshape(-1, count) for test in (np.less, np.equal))
    losses = validator.losses(before.astype(float), tested, seeds[1]).sum(axis=1).reshape(len(times), -1)
    totals = losses.sum(axis=1)
    return Prequential(float(totals.mean()), _spread(totals), index, lambda: losses.mean(axis=0))


def _spread(totals: Floats) -> float:
    known = len(totals) > 1 and np.isfinite(totals).all()
    return float(totals.std(ddof=1) / math.sqrt(len(totals))) if known else math.nan


def _ends(found: Evidence) -> Floats:
    """The log integrals with no data and with all."""
    return found.log_prior_mass + np.array([[0.0, found.log]])


def _prefix_evidences(
    validator: Validator, times: Ids, lengths: Ids, seed: np.random.SeedSequence
) -> tuple[Floats, Floats]:
    """The log integral after so many steps, and its error, as (orders, lengths)."""
    validator.check_size(len(times) * len(lengths))
    weights: np.ndarray = (times[:, None, validator.units.of] < lengths[:, None]).reshape(
        -1, len(validator.observations)
    )
    validator.refuse_improper(weights)
    logs, errors, converged = log_evidences(validator.observations, weights, seed, validator.executor)
    validator.doubt_chains(converged)
    return logs.reshape(len(times), -1), errors.reshape(len(times), -1)


def _bayesian_steps(
    validator: Validator, times: Ids, skip: int, ends: Floats, seed: np.random.SeedSequence
) -> Floats:
    lengths = np.arange(skip + 1, times.shape[1])
    between = _prefix_evidences(validator, times, lengths, seed)[0].mean(axis=0) if lengths.size else []
    return -np.diff(np.concatenate([[ends[:, 0].mean()], between, [ends[:, 1].mean()]]))


def _refuse_foresight(validator: Validator, times: Ids) -> None:
    """A prediction must not read its own outcome or a later one, as it would where outcomes are lagged."""
    observations = validator.observations
    refuse_derived_data(observations)
    readers = values_read(
        observations.model.program.model, {f.statement.target.name for f in observations.factors}
    )
    if readers and (opened := OpenModel(observations)).lagged:
        count = len(observations)
        if any(opened.reads_ahead(order[validator.units.of] * count + np.arange(count)) for order in times):
            raise Error(
                "in this order, some outcome would be predicted from a later one",
                readers[0].span,
                "With lagged outcomes, leave `orders` out, and let the subscripts follow time.",
            )
