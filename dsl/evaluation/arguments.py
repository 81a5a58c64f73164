"""What every method of evaluation does with its arguments, and how it says that a result is in doubt."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from pathlib import PurePath
from typing import Any

import numpy as np

from dsl.backend.analysis.observations import Observations
from dsl.backend.sampling.run import Run
from dsl.fit import Fit
from dsl.grammar.errors import Error, suggestion
from dsl.model import Model, prepare
from dsl.sampling import sample_as_a_step
from dsl.verdict import SamplingWarning, complaints


class EvaluationWarning(UserWarning):
    """A criterion may be further from its true value than its error says."""


def doubt(message: str) -> None:
    warnings.warn(message, EvaluationWarning, stacklevel=3)


def inspect(run: Run, subject: str = "the prior") -> None:
    for complaint in complaints(run, open_ended=True):
        warnings.warn(f"In sampling {subject}: {complaint}", SamplingWarning, stacklevel=2)


def inspect_refit(run: Run) -> None:
    inspect(run, "the model again")


def as_names(names: str | Sequence[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)


def seeds_of(seed: int | None, subject: Any = None) -> np.random.SeedSequence:
    """Without a seed of its own, a result follows from that of the fit which it is about."""
    if seed is None and isinstance(subject, Fit):
        seed = subject.seed
    return np.random.SeedSequence(None if seed is None else [whole("seed", seed, 0), 1])


def whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise Error(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def choice(name: str, value: Any, options: Any) -> str:
    spelt = str(value).lower().replace("_", "-")
    if spelt not in options:
        raise Error(
            f"{name} must be one of {', '.join(options)}, not {value!r}", hint=suggestion(spelt, [*options])
        )
    return spelt


def as_model(subject: Any, data: Any) -> Model:
    """From a fit, or from anything that `dsl.sample` takes as a model."""
    return prepare(subject.model if isinstance(subject, Fit) else subject, data, None, reusable=False, seed=0)


def as_fit(subject: Any, data: Any, seed: int | None) -> Fit:
    if isinstance(subject, Fit) and data is None:
        return subject
    return sample_as_a_step(as_model(subject, data), seed=seed)


def uncut(model: Model) -> Model:
    if len(model.targets) > 1:
        raise Error(f"{title(model)} uses cut(), so it has no joint density to evaluate it by")
    return model


def observations_of(model: Model) -> Observations:
    return Observations(model.bound, model.roles)


def title(model: Model) -> str:
    return model.program.source.name


def unique_titles(models: list[Model]) -> list[str]:
    """File names without folder or ending, and numbered where they would be the same."""
    names = [PurePath(title(model)).stem for model in models]
    return [name if names.count(name) == 1 else f"{name} {place}" for place, name in enumerate(names, 1)]
