"""The marginal likelihood: the probability of the data, averaged over the prior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsl.backend.analysis.prior import prior_of
from dsl.backend.analysis.readings import Readings
from dsl.backend.estimators.bridge import Integral
from dsl.backend.estimators.integrals import ESTIMATORS
from dsl.backend.estimators.prior import Prior, left_out_log_mass
from dsl.evaluation.arguments import (
    as_fit,
    as_model,
    as_names,
    choice,
    doubt,
    inspect,
    seeds_of,
    title,
    uncut,
)
from dsl.fit import Fit
from dsl.grammar.errors import Error

METHODS = (*ESTIMATORS, "bic")
WORRYING_ERROR = 0.5  # beyond this the bridge's two sides hardly overlap, and its error is too hopeful


@dataclass(frozen=True)
class Evidence:
    log: float
    error: float  # the Monte Carlo standard error of `log`; NaN for an approximation
    method: str
    log_prior_mass: float = 0.0  # what bounds and constraints leave of the prior; it has been divided out

    def __repr__(self) -> str:
        error = "" if math.isnan(self.error) else f" ± {self.error:.3f}"
        return f"<log evidence {self.log:.3f}{error}, by {self.method}>"


def evidence(
    fit: Any,
    data: Any = None,
    *,
    method: str = "bridge",
    observed: str | Sequence[str] = (),
    seed: int | None = None,
) -> Evidence:
    """The log marginal likelihood of a fit, or of a model with its data.

    `method` is "bridge" (bridge sampling), "smc" (tempered sequential Monte Carlo), or one of the
    approximations "laplace" and "bic". `observed` names nodes that are data although they look like a
    restriction of the prior.
    """
    method, model = choice("method", method, METHODS), uncut(as_model(fit, data))
    if method == "bic":
        from dsl.evaluation.estimates import maximum_likelihood

        return Evidence(-maximum_likelihood(model, seed=seed).bic / 2, math.nan, method)
    prior = Prior(prior_of(Readings(model.bound, as_names(observed))))
    fit = as_fit(fit if isinstance(fit, Fit) and data is None else model, None, seed)
    joint = joint_integral(fit, method, seed)
    mass = prior.log_mass(seeds_of(seed, fit).spawn(2)[1], inspect)
    if not math.isfinite(mass.log):
        raise Error(f"the prior of {title(model)} has no finite, positive mass to divide by")
    error = math.hypot(joint.error, mass.error)
    if error > WORRYING_ERROR:
        doubt(
            f"The log evidence of {title(model)} is uncertain by at least {error:.1f}. Sample more `draws`."
        )
    return Evidence(float(joint.log - mass.log), error, method, float(mass.log))


def joint_integral(fit: Fit, method: str, seed: int | None) -> Integral:
    """The log integral of prior times likelihood, as the model has them. It is kept with the draws."""
    kept = fit.cell_draws.derived.setdefault(Integral, {})
    key, model = (method, fit.seed if seed is None else seed), fit.model
    if not fit.converged:
        doubt(f"The chains of {title(model)} have not converged, so its evidence may be wrong.")
    if key not in kept:
        # A loaded fit may have the draws, but not the coordinates that they were sampled in.
        (run,) = fit.runs or as_fit(model, None, key[1]).runs
        found = ESTIMATORS[method](run, np.random.default_rng(seeds_of(seed, fit).spawn(1)[0]))
        kept[key] = found._replace(log=found.log + left_out_log_mass(model.bound, model.roles))
    return kept[key]
