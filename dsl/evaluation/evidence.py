"""The marginal likelihood: the probability of the data, averaged over the prior."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsl.backend.estimators.bridge import Integral, bridge
from dsl.backend.estimators.mirror_modes import refuse_missed_modes
from dsl.backend.estimators.prior import Prior
from dsl.backend.graph.store import Ids
from dsl.backend.sampling.run import Run
from dsl.evaluation.arguments import as_fit, as_model, choice, doubt, inspect, seeds_of, title, uncut
from dsl.fit import Fit
from dsl.grammar.errors import Error
from dsl.model import Model

METHODS = ("bridge", "laplace", "bic", "smc")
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


def evidence(fit: Any, data: Any = None, *, method: str = "bridge", seed: int | None = None) -> Evidence:
    """The log marginal likelihood of a fit, or of a model with its data.

    `method` is "bridge" (bridge sampling), "smc" (tempered sequential Monte Carlo), or one of the
    approximations "laplace" and "bic".
    """
    method, model = choice("method", method, METHODS), uncut(as_model(fit, data))
    if method == "bic":
        from dsl.evaluation.estimates import maximum_likelihood

        return Evidence(-maximum_likelihood(model, seed=seed).bic / 2, math.nan, method)
    return integrate(fit if isinstance(fit, Fit) and data is None else model, method, seed, None)


def integrate(subject: Fit | Model, method: str, seed: int | None, fixed: Ids | None) -> Evidence:
    model = as_model(subject, None)
    prior = Prior(model.bound, model.roles, fixed)
    fit = as_fit(subject, None, seed)
    if not fit.runs:  # a loaded fit has the draws, but not the coordinates that they were sampled in
        fit = as_fit(model, None, fit.seed if seed is None else seed)
    (run,), (first, second) = fit.runs, seeds_of(seed, fit).spawn(2)
    if not fit.converged:
        doubt(f"The chains of {title(model)} have not converged, so its evidence may be wrong.")
    refuse_missed_modes(run)
    joint = _joint(run, method, np.random.default_rng(first))
    mass = prior.log_mass(second, inspect)
    if not math.isfinite(mass.log):
        raise Error(f"the prior of {title(model)} has no finite, positive mass to divide by")
    error = math.hypot(joint.error, mass.error)
    if error > WORRYING_ERROR:
        doubt(
            f"The log evidence of {title(model)} is uncertain by at least {error:.1f}. Sample more `draws`."
        )
    return Evidence(float(joint.log - mass.log), error, method, float(mass.log))


def _joint(run: Run, method: str, rng: np.random.Generator) -> Integral:
    if method == "bridge" or not run.target.position.size:
        return bridge(run, rng)
    if method == "laplace":
        from dsl.backend.estimators.laplace import laplace

        return laplace(run)
    from dsl.backend.estimators.smc import tempered_smc

    return tempered_smc(run, rng)
