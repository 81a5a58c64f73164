"""A BUGS compiler: `dsl.sample("model.bug", data)`. Each name's module is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dsl.backend.distributions.custom import register_distribution as register_distribution
    from dsl.backend.functions.custom import register_function as register_function
    from dsl.evaluation.arguments import EvaluationWarning as EvaluationWarning
    from dsl.evaluation.bayes_factors import bayes_factor as bayes_factor
    from dsl.evaluation.comparison import compare as compare
    from dsl.evaluation.criteria import dic as dic
    from dsl.evaluation.criteria import log_likelihood as log_likelihood
    from dsl.evaluation.criteria import loo as loo
    from dsl.evaluation.criteria import waic as waic
    from dsl.evaluation.description_length import nml as nml
    from dsl.evaluation.estimates import maximum_likelihood as maximum_likelihood
    from dsl.evaluation.estimates import posterior_mode as posterior_mode
    from dsl.evaluation.evidence import evidence as evidence
    from dsl.evaluation.mimicry import mimicry as mimicry
    from dsl.evaluation.prediction import Prediction as Prediction
    from dsl.evaluation.prediction import predict as predict
    from dsl.evaluation.predictive import posterior_predictive as posterior_predictive
    from dsl.evaluation.prequential import prequential as prequential
    from dsl.evaluation.validation import cross_validate as cross_validate
    from dsl.evaluation.validation import generalize as generalize
    from dsl.fit import Fit as Fit
    from dsl.fit import load as load
    from dsl.grammar.errors import Error as Error
    from dsl.inputs import read_data as read_data
    from dsl.legacy.conversion import convert as convert
    from dsl.model import Model as Model
    from dsl.model import compile as compile
    from dsl.pictures.mimicry import plot_mimicry as plot_mimicry
    from dsl.pictures.recovery import plot_recovery as plot_recovery
    from dsl.priors.editing import with_priors as with_priors
    from dsl.priors.elicitation import elicit as elicit
    from dsl.priors.entropy import maxent as maxent
    from dsl.priors.patterns import complexity as complexity
    from dsl.priors.patterns import partition as partition
    from dsl.priors.recovery import calibrate as calibrate
    from dsl.priors.recovery import recover as recover
    from dsl.priors.sensitivity import power_scale as power_scale
    from dsl.priors.sensitivity import sensitivity as sensitivity
    from dsl.priors.sensitivity import sweep as sweep
    from dsl.priors.simulation import Simulation as Simulation
    from dsl.priors.simulation import simulate as simulate
    from dsl.priors.updating import prior_from as prior_from
    from dsl.sampling import sample as sample
    from dsl.verdict import SamplingWarning as SamplingWarning

_HOMES = {
    "Error": "grammar.errors",
    "EvaluationWarning": "evaluation.arguments",
    "Fit": "fit",
    "Model": "model",
    "Prediction": "evaluation.prediction",
    "SamplingWarning": "verdict",
    "Simulation": "priors.simulation",
    "bayes_factor": "evaluation.bayes_factors",
    "calibrate": "priors.recovery",
    "compare": "evaluation.comparison",
    "compile": "model",
    "complexity": "priors.patterns",
    "convert": "legacy.conversion",
    "cross_validate": "evaluation.validation",
    "dic": "evaluation.criteria",
    "elicit": "priors.elicitation",
    "evidence": "evaluation.evidence",
    "generalize": "evaluation.validation",
    "load": "fit",
    "log_likelihood": "evaluation.criteria",
    "loo": "evaluation.criteria",
    "maxent": "priors.entropy",
    "maximum_likelihood": "evaluation.estimates",
    "mimicry": "evaluation.mimicry",
    "nml": "evaluation.description_length",
    "partition": "priors.patterns",
    "posterior_mode": "evaluation.estimates",
    "posterior_predictive": "evaluation.predictive",
    "power_scale": "priors.sensitivity",
    "predict": "evaluation.prediction",
    "prequential": "evaluation.prequential",
    "prior_from": "priors.updating",
    "plot_mimicry": "pictures.mimicry",
    "plot_recovery": "pictures.recovery",
    "read_data": "inputs",
    "recover": "priors.recovery",
    "register_distribution": "backend.distributions.custom",
    "register_function": "backend.functions.custom",
    "sample": "sampling",
    "sensitivity": "priors.sensitivity",
    "simulate": "priors.simulation",
    "sweep": "priors.sensitivity",
    "waic": "evaluation.criteria",
    "with_priors": "priors.editing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("dsl")
    if name not in _HOMES:
        raise AttributeError(f"module 'dsl' has no attribute {name!r}")
    return getattr(import_module(f"dsl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
