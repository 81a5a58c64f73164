"""Take the observations out of a model. What is left is its design: sizes, covariates and the prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsl.backend.analysis.opening import blank_outcomes, without_censoring
from dsl.backend.analysis.prior import is_improper
from dsl.backend.analysis.readings import Readings, name_of
from dsl.backend.analysis.roles import assign_roles
from dsl.backend.binding.factors import BoundModel
from dsl.backend.estimators.forward import end_series_at_resets
from dsl.backend.estimators.likelihood import some_draws
from dsl.backend.graph.store import Floats, Mask
from dsl.evaluation.arguments import as_names
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error, suggestion
from dsl.inputs import read_given
from dsl.model import Model
from dsl.results.result import Result

HOW_TO_SETTLE = (
    "If it is part of the prior, pass keep={name!r} to dsl.simulate. "
    "If it is a real outcome, pass observed={name!r}."
)


@dataclass
class Design:
    program: ir.Program
    data: DataFile  # NaN where the observations were
    observed: dict[str, Mask]  # the elements that were observed, and are now simulated

    def filled(self, samples: Result, draw: int) -> dict[str, Floats]:
        """The data with one draw, of a single chain, in place of the observations."""
        values, one = dict(self.data.values), some_draws(samples.cell_draws, np.array([[draw]]))
        for name, elements in self.observed.items():
            values[name] = np.where(elements, samples.nodes.find(name).read(one)[0, 0], values[name])
        return values


def design_of(model: Model, keep: str | Sequence[str] = (), observed: str | Sequence[str] = ()) -> Design:
    bound, kept = model.bound, as_names(keep)
    readings = Readings(bound, as_names(observed), restricting=kept)
    given = set(map(name_of, readings.given))
    for name in kept - given:
        raise Error(f"{name} cannot be kept: it is no observed node", hint=suggestion(name, given))
    readings.require_settled(HOW_TO_SETTLE)
    outcomes = {name: elements for name, elements in readings.outcomes.items() if name not in kept}
    for factor in readings.given:
        if name_of(factor) in outcomes:
            readings.require_drawable(factor, HOW_TO_SETTLE)
    program, data = blank_outcomes(bound, outcomes)
    return Design(without_censoring(program, readings, kept), data, outcomes)


def prior_model(model: Model, design: Design, fixed: Any = None, keep: str | Sequence[str] = ()) -> Model:
    """The design bound, with nothing observed but what is kept or restricts the prior."""
    bound, program, data, kept = model.bound, design.program, design.data, as_names(keep)
    chosen = _fixed_values(bound, data.values, fixed)
    try:
        prior = Model(program, replace(data, values=data.values | chosen), model.dialect)
        end_series_at_resets(prior.bound)
        _hold_fixed(prior, chosen.keys() - kept)
        _refuse_undrawable(bound, prior.bound)
    except Error as fault:
        hint = "Name an observed node in `keep` to leave it observed, or give a parameter a value in `fixed`."
        raise Error(f"the model cannot be simulated: {fault.message}", fault.span, hint) from None
    return prior


def _fixed_values(bound: BoundModel, data: Mapping[str, Floats], fixed: Any) -> dict[str, Floats]:
    given, chosen = read_given(fixed, bound.dialect), {}
    stochastic = {factor.statement.target.name for factor in bound.factors}
    for reason in given.unusable.values():
        raise Error(reason)
    for name, value in given.values.items():
        if name not in stochastic:
            variable = name.partition("[")[0].strip()
            whole = f"Give all of {variable}, with None for the elements to draw."
            hint = whole if variable in stochastic else suggestion(name, stochastic)
            raise Error(f"{name} cannot be fixed: it is no stochastic node of the model", hint=hint)
        ids = bound.variables[name]
        if value.size != 1 and value.squeeze().shape != ids.squeeze().shape:
            raise Error(
                f"{name} has size {ids.shape} in the model, but its fixed value has size {value.shape}"
            )
        drawn = np.zeros(ids.shape, bool)
        for factor in (factor for factor in bound.factors if factor.statement.target.name == name):
            drawn.flat[factor.elements] = True
        value = value.reshape(ids.shape if value.size > 1 else ())
        chosen[name] = np.where(drawn, value, data[name].reshape(ids.shape) if name in data else np.nan)
    return chosen


def _hold_fixed(prior: Model, names: set[str]) -> None:
    """A fixed value is set, not observed: it says nothing about the nodes above it."""
    bound = prior.bound
    bound.factors = [
        factor for factor in bound.factors if not (factor.observed and factor.statement.target.name in names)
    ]
    prior.roles = assign_roles(bound)


def _refuse_undrawable(old: BoundModel, new: BoundModel) -> None:
    before = {factor.statement.target.name for factor in old.factors if factor.conditional}
    for factor in new.factors:
        if factor.conditional and factor.statement.target.name not in before:
            raise Error(f"without the data, {new.element(factor, 0)} depends on itself", factor.span)
        if is_improper(factor):
            raise Error(f"{new.element(factor, 0)} has an improper prior", factor.span)
