"""A BUGS compiler: `dsl.sample("model.bug", data)`. Each name's module is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dsl.backend.distributions.custom import register_distribution as register_distribution
    from dsl.backend.functions.custom import register_function as register_function
    from dsl.conversion import convert as convert
    from dsl.evaluation.arguments import EvaluationWarning as EvaluationWarning
    from dsl.evaluation.bayes_factors import bayes_factor as bayes_factor
    from dsl.evaluation.evidence import evidence as evidence
    from dsl.fit import Fit as Fit
    from dsl.grammar.errors import Error as Error
    from dsl.inputs import read_data as read_data
    from dsl.model import Model as Model
    from dsl.model import compile as compile
    from dsl.priors.editing import with_priors as with_priors
    from dsl.priors.simulation import Simulation as Simulation
    from dsl.priors.simulation import simulate as simulate
    from dsl.sampling import sample as sample
    from dsl.saving import load as load
    from dsl.verdict import SamplingWarning as SamplingWarning

_HOMES = {
    "Error": "grammar.errors",
    "EvaluationWarning": "evaluation.arguments",
    "Fit": "fit",
    "Model": "model",
    "SamplingWarning": "verdict",
    "Simulation": "priors.simulation",
    "bayes_factor": "evaluation.bayes_factors",
    "compile": "model",
    "convert": "conversion",
    "evidence": "evaluation.evidence",
    "load": "saving",
    "read_data": "inputs",
    "register_distribution": "backend.distributions.custom",
    "register_function": "backend.functions.custom",
    "sample": "sampling",
    "simulate": "priors.simulation",
    "with_priors": "priors.editing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dsl' has no attribute {name!r}")
    return getattr(import_module(f"dsl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
