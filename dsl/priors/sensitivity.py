"""How much the conclusions depend on the prior."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dsl.backend.analysis.prior import forked
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.store import Floats, joined
from dsl.evaluation.evidence import evidence
from dsl.fit import Fit
from dsl.grammar import ir
from dsl.grammar.errors import Error, suggestion
from dsl.inputs import overridden, read_given, read_sources
from dsl.model import Model, compile
from dsl.priors.editing import with_priors
from dsl.sampling import sample_as_a_step

if TYPE_CHECKING:
    import pandas as pd

NUDGE = 1.01  # the power at which sensitivity is measured, and its inverse
NOTABLE = 0.05
WORST_TAIL = 0.7  # of the importance weights' Pareto shape
DIAGNOSES = {(True, True): "prior and data conflict", (True, False): "prior dominates"}


def _parameters(fit: Fit) -> list[str]:
    return list(dict.fromkeys(factor.statement.target.name for factor in fit.model.roles.sampled))


def _log_densities(fit: Fit, priors: str | Sequence[str] | None) -> dict[str, Floats]:
    """Of each draw. Unless priors are named, a hierarchy's inner levels count as structure and stay."""
    if not isinstance(fit, Fit) or "deviance" in fit.model.bound.variables:
        raise Error("power-scaling needs a fit from dsl.sample, of a model with no node called deviance")
    if len(fit.model.targets) > 1:
        raise Error("a model with `cut` has no joint density to raise to a power")
    bound, roles = forked(fit.model.bound), fit.model.roles
    graph, data = bound.graph, {factor.statement.target.name for factor in (*roles.observed, *roles.censored)}
    if priors is None:
        factors = [
            part
            for factor in (*roles.sampled, *roles.forward)
            if factor.statement.target.name not in data
            for part in factor.where(~factor.rows_with(~graph.known, *factor.parameters))
        ]
    else:
        names, unknown = (
            {priors} if isinstance(priors, str) else set(priors),
            [*roles.sampled, *roles.forward],
        )
        factors = [factor for factor in unknown if factor.statement.target.name in names]
        for name in names - {factor.statement.target.name for factor in factors}:
            raise Error(f"{name} has no prior in this model", hint=suggestion(name, _parameters(fit)))
    prior = Cells(graph, joined([factor.log_density(graph).ids for factor in factors])).sum().resolved
    return {
        "prior": fit.cell_draws.for_fork(bound)[prior].ravel(),
        "likelihood": -fit["deviance"].ravel() / 2,
    }


def _weights(log_density: Floats, power: float) -> Floats:
    if not np.isfinite(log_density).all():
        raise Error("the density is infinite or zero at some draws, so it cannot be raised to a power")
    weights = np.exp((power - 1) * log_density - np.max((power - 1) * log_density))
    return weights / weights.sum()


def sensitivity(fit: Fit, *names: str, priors: str | Sequence[str] | None = None) -> "pd.DataFrame":
    """How far each element's posterior moves when the prior, or the likelihood, is raised to a power."""
    import pandas as pd
    from arviz_stats.base import array_stats

    densities, columns = _log_densities(fit, priors), fit.columns(*(names or _parameters(fit)))
    table = pd.DataFrame(index=pd.Index(list(columns), name="node"))
    for part, log_density in densities.items():
        less, more = (_weights(log_density, power).reshape(fit.shape) for power in (1 / NUDGE, NUDGE))
        table[part] = [
            float(array_stats.power_scale_sense(values, less, more, 1 / NUDGE, NUDGE))
            if np.ptp(values) and np.ptp(log_density) > 1e-9
            else 0.0
            for values in columns.values()
        ]
    table["diagnosis"] = [DIAGNOSES.get(tuple(row), "") for row in (table >= NOTABLE).to_numpy().tolist()]
    return table


def power_scale(
    fit: Fit,
    *names: str,
    prior: float = 1,
    likelihood: float = 1,
    priors: str | Sequence[str] | None = None,
) -> "pd.DataFrame":
    """The posterior had the prior and the likelihood been raised to these powers, by reweighting one fit."""
    import pandas as pd
    from arviz_stats.base import array_stats

    if not (0 < prior < math.inf and 0 < likelihood < math.inf):
        raise Error(f"the powers must be positive, not {prior} and {likelihood}")
    densities = _log_densities(fit, priors)
    change = (prior - 1) * densities["prior"] + (likelihood - 1) * densities["likelihood"]
    weights = _weights(change, 2)
    if len(np.unique(change.round(9))) > len(change) / 10:  # a few distinct weights have no tail to fit
        logs, tail = array_stats.psislw(-change)
        weights = _weights(logs, 2)
        if tail > WORST_TAIL:
            message = f"These powers are too far from 1 for this fit's draws (Pareto k is {tail:.2f})."
            raise Error(message, hint="Choose powers nearer 1, or refit with dsl.sweep.")
    rows = {}
    for name, draws in fit.columns(*(names or _parameters(fit))).items():
        mean = weights @ (values := draws.ravel())
        quantiles = np.quantile(values, [0.025, 0.5, 0.975], weights=weights, method="inverted_cdf")
        rows[name] = [mean, math.sqrt(weights @ (values - mean) ** 2), *quantiles]
    return pd.DataFrame.from_dict(rows, "index", columns=["mean", "sd", "2.5%", "50%", "97.5%"]).rename_axis(
        "node"
    )


@dataclass(frozen=True)
class Sweep:
    """Made by `dsl.sweep`."""

    fits: dict[Any, Fit]
    posteriors: "pd.DataFrame"  # by setting and node
    evidence: "pd.DataFrame | None"  # by setting

    def __repr__(self) -> str:
        tables = (self.posteriors[["mean", "sd", "2.5%", "97.5%"]], self.evidence)
        return "\n\n".join(
            table.to_string(float_format="{:.4g}".format) for table in tables if table is not None
        )


def sweep(
    model: Any,
    data: Any = None,
    *,
    over: Mapping[str, Iterable[float]] | None = None,
    priors: Mapping[str, Any] | None = None,
    against: Any = None,
    monitor: str | Sequence[str] | None = None,
    seed: int | None = None,
) -> Sweep:
    """Refit `over={"name": values}` of a constant in the data, or under each of `priors={"label": text}`.

    With a rival model in `against`, which gets the same data, there is a Bayes factor for each setting.
    """
    import pandas as pd

    if bool(over) == bool(priors) or len(over or ()) > 1:
        raise Error("a sweep takes either over={'name': values}, with one name, or priors={'label': text}")
    if over:
        ((title, given),) = over.items()
        values = list(given)
        if not values or any(np.ndim(value) for value in values):
            raise Error(f"a sweep over {title} needs a list of numbers")
        base = _with_constant(model, data, title, values[0])
        models: dict[Any, Any] = {value: base.with_data({title: value}) for value in values}
    else:
        base, title = compile(model, data), "prior"
        models = {label: with_priors(base, text) for label, text in (priors or {}).items()}
    fits = {key: sample_as_a_step(variant, monitor=monitor, seed=seed) for key, variant in models.items()}
    shown = (
        []
        if monitor
        else [name for fit in fits.values() for name in _parameters(fit) if name in base.bound.defined]
    )
    summaries = {
        key: fit.summary(*(name for name in dict.fromkeys(shown) if name in fit)) for key, fit in fits.items()
    }
    return Sweep(
        fits,
        pd.concat(summaries, names=[title]),
        None if against is None else _evidence(fits, against, title, seed),
    )


def _with_constant(model: Any, data: Any, name: str, value: float) -> Model:
    if isinstance(model, Model):
        base = compile(model, data).with_data({name: value})
    else:
        found = read_sources(model, data, None)
        base = compile(replace(found, data=overridden(found.data, read_given({name: value}, None))))
    if name in base.bound.defined:
        raise Error(f"{name} is defined by the model", hint="Remove its statement, so that it is a constant.")
    used = ir.names(*ir.expressions(base.program))
    if name not in used:
        raise Error(f"the model does not use {name}", hint=suggestion(name, used))
    return base


def _evidence(fits: dict[Any, Fit], against: Any, title: str, seed: int | None) -> "pd.DataFrame":
    import pandas as pd

    rows, rival = {}, None
    for key, fit in fits.items():
        other = compile(against, fit.model.bound.supplied)
        if rival is None or title in ir.names(*ir.expressions(other.program)):
            rival = evidence(other, seed=seed)
        own = evidence(fit, seed=seed)
        rows[key] = own.log, np.exp(own.log - rival.log), math.hypot(own.error, rival.error)
    columns = ["log_evidence", "bayes_factor", "log_error"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis(title)
