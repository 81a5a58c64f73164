"""Criteria that need only a fit's pointwise likelihood: PSIS-LOO, WAIC and DIC."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from dsl.backend.adaptation.diagnostics import mean_ess
from dsl.backend.analysis.observations import Observations
from dsl.backend.estimators.bridge import log_mean_exp
from dsl.backend.estimators.pointwise import held_out
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats
from dsl.evaluation.arguments import as_fit, choice, doubt, observations_of, title
from dsl.evaluation.units import Units
from dsl.fit import Fit
from dsl.grammar.errors import Error

if TYPE_CHECKING:
    import pandas as pd

WORRYING_VARIANCE = 0.4  # of one observation's log likelihood (Vehtari, Gelman and Gabry, 2017)
LARGEST_WEIGHT = 0.02  # the share that one draw may have of unsmoothed weights
INSTEAD = "dsl.cross_validate refits the model instead."


@dataclass(frozen=True)
class PredictiveAccuracy:
    elpd: float  # the expected log predictive density of new data; higher is better
    error: float  # its standard error over observations
    p: float  # the effective number of parameters
    method: str
    pointwise: "pd.DataFrame" = field(repr=False)

    def __repr__(self) -> str:
        return f"<elpd {self.elpd:.2f} ± {self.error:.2f}, p {self.p:.2f}, by {self.method}>"


@dataclass(frozen=True)
class Dic:
    value: float  # the mean deviance plus p; lower is better
    error: float  # the Monte Carlo standard error
    p: float
    mean_deviance: float
    penalty: str

    def __repr__(self) -> str:
        return f"<DIC {self.value:.2f} ± {self.error:.2f}, pD {self.p:.2f} ({self.penalty})>"


def log_likelihood(fit: Fit) -> dict[str, Floats]:
    """Each observation's log likelihood given all the unknowns, as (chain, draw), by name."""
    observations = observations_of(fit.model)
    return dict(zip(observations.names, np.moveaxis(_pointwise(fit, observations), -1, 0), strict=True))


def _pointwise(fit: Fit, observations: Observations) -> Floats:
    return fit.cell_draws[observations.log_likelihoods]


def _by_unit(fit: Fit, by: Any) -> tuple[Floats, list[str]]:
    observations = observations_of(fit.model)
    units = Units(observations, by)
    if min(fit.shape[0] * fit.shape[1] // 25, fit.shape[1]) < 4:
        raise Error("this criterion needs at least 100 draws", hint="Leave `draws` out.")
    values, unsummed = held_out(observations, units.of, fit.cell_draws)
    if unsummed.size:
        doubt(
            f"The criterion for {title(fit.model)} is probably too high: it is conditional on "
            f"{fit.model.bound.listed(unsummed, 2)}, which cannot be summed out. {INSTEAD}"
        )
    return values, units.names


def standard_error(pointwise: Floats) -> float:
    """Of a sum over observations."""
    with np.errstate(invalid="ignore"):
        return math.sqrt(len(pointwise) * pointwise.var(ddof=1)) if len(pointwise) > 1 else math.nan


def _accuracy(method: str, names: list[str], **columns: Floats) -> PredictiveAccuracy:
    import pandas as pd

    elpd, table = columns["elpd"], pd.DataFrame(columns, index=names)
    return PredictiveAccuracy(
        float(elpd.sum()), standard_error(elpd), float(columns["p"].sum()), method, table
    )


def listed(names: list[str], chosen: np.ndarray) -> str:
    places = np.flatnonzero(chosen)
    return ", ".join(names[each] for each in places[:4]) + f" and {len(places) - 4} more" * (len(places) > 4)


def loo(fit: Any, data: Any = None, *, by: Any = None, seed: int | None = None) -> PredictiveAccuracy:
    """Leave-one-out predictive accuracy by Pareto-smoothed importance sampling, with no refitting."""
    from arviz_stats.base import array_stats

    fit = as_fit(fit, data, seed)
    values, names = _by_unit(fit, by)
    count = values.shape[0] * values.shape[1]
    efficiency = np.nan_to_num(mean_ess(np.exp(values - values.max(axis=(0, 1)))) / count, nan=1.0)
    flat, pareto_k = values.reshape(count, -1), np.full(len(names), np.nan)
    elpd = -log_mean_exp(-flat)  # plain importance sampling stands where ties leave no tail to fit
    unreliable = elpd - flat.min(axis=0) > math.log(LARGEST_WEIGHT * count)
    tails = np.quantile(flat, [0, 0.002, 0.2], axis=0, method="higher")
    for each in np.flatnonzero((tails[0] < tails[1]) & (tails[1] < tails[2])):
        with np.errstate(all="ignore"):
            smoothed, k, _ = array_stats.loo(values[..., each], r_eff=max(efficiency[each], 0.3))
        if np.isfinite(smoothed):
            elpd[each], pareto_k[each] = smoothed, k
            unreliable[each] = k > min(0.7, 1 - 1 / math.log10(count))
    if unreliable.any():
        doubt(f"PSIS-LOO of {title(fit.model)} is unreliable for {listed(names, unreliable)}. {INSTEAD}")
    p = log_mean_exp(flat) - elpd
    return _accuracy("PSIS-LOO", names, elpd=elpd, p=p, pareto_k=pareto_k)


def waic(fit: Any, data: Any = None, *, by: Any = None, seed: int | None = None) -> PredictiveAccuracy:
    """The widely applicable information criterion, on the scale of `loo`. Times -2, it is a deviance."""
    fit = as_fit(fit, data, seed)
    values, names = _by_unit(fit, by)
    values = values.reshape(-1, len(names))
    p = values.var(axis=0, ddof=1)
    if (bad := p > WORRYING_VARIANCE).any():
        doubt(
            f"WAIC of {title(fit.model)} is unreliable for {listed(names, bad)}, "
            "whose log likelihood varies too much. Try dsl.loo."
        )
    return _accuracy("WAIC", names, elpd=log_mean_exp(values) - p, p=p)


def dic(fit: Any, data: Any = None, *, penalty: str | None = None, seed: int | None = None) -> Dic:
    """The deviance information criterion.

    The penalty is WinBUGS's "plug-in" (the mean deviance less that at the parameters' posterior means), or
    half the deviance's "variance". The second is the default only where the first is not defined.
    """
    fit = as_fit(fit, data, seed)
    observations, bound = observations_of(fit.model), fit.model.bound
    deviances = -2 * _pointwise(fit, observations).sum(axis=-1)
    mean, cells = float(deviances.mean()), observations.log_likelihoods
    parents = bound.unknowns[Cone(bound.graph, [cells], [bound.unknowns]).reached[bound.unknowns]]
    at_means = math.nan
    if not np.isin(parents, fit.model.roles.unknowns(bound.graph, discrete=True)).any():
        means = fit.cell_draws[parents].mean(axis=(0, 1))
        at_means = -2 * float(Program(bound.graph, [cells], [parents]).evaluate(1, [means[None]])[0].sum())
    default = "plug-in" if math.isfinite(at_means) else "variance"
    penalty = choice("penalty", penalty or default, ("plug-in", "variance"))
    if penalty == "plug-in" and default != penalty:
        raise Error("the deviance has no value at the posterior means", hint="Use penalty='variance'.")
    terms = 2 * deviances - at_means if penalty == "plug-in" else deviances + np.square(deviances - mean) / 2
    error = float(np.nan_to_num(terms.std() / np.sqrt(mean_ess(terms[..., None])[0])))
    if (p := float(terms.mean()) - mean) < -error - 1e-9:
        doubt(
            f"DIC's pD is negative ({p:.1f}): the posterior means fit badly. "
            "Use penalty='variance', or dsl.loo."
        )
    return Dic(mean + p, error, p, mean, penalty)
