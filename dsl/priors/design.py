"""Take the observations out of a model. What is left is its design: sizes, covariates and the prior."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsl.backend.analysis.roles import assign_roles
from dsl.backend.binding.factors import BoundModel, Factor
from dsl.backend.binding.observable import OBSERVABLES
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import UNDEFINED, Floats, Mask
from dsl.fit import NODE
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error, suggestion
from dsl.inputs import read_given
from dsl.model import Model
from dsl.priors.editing import Block, edited

TRICK_NAME = re.compile(r"(zero|one|dummy)", re.IGNORECASE)
TRICK_VALUE = {"dpois": 0, "dbern": 1}


@dataclass
class Design:
    prior: Model  # with nothing observed but what is kept
    program: ir.Program
    data: DataFile  # NaN where the observations were
    observed: dict[str, Mask]  # the elements that were observed, and are now simulated


def design_of(model: Model, fixed: Any = None, keep: str | Sequence[str] = ()) -> Design:
    bound, kept = model.bound, {keep} if isinstance(keep, str) else set(keep)
    observed = _observed_elements(bound)
    for name in kept - observed.keys():
        raise Error(f"{name} cannot be kept: it is no observed node", hint=suggestion(name, set(observed)))
    kept |= _restrictions(bound, observed.keys() - kept)
    observed = {name: mask for name, mask in observed.items() if name not in kept}

    values, transformed = dict(bound.data.values), set()
    for name, mask in observed.items():
        ids = bound.variables[name]
        if name not in values or np.isnan(values[name].reshape(ids.shape)[mask]).any():
            transformed.add(name)  # as in `z <- log(y)` with `z ~ dnorm(...)`
            values[name] = bound.graph.value[ids]
        values[name] = np.where(mask, np.nan, values[name].reshape(ids.shape))
    censored = _censored_observations(bound, set(observed))

    def change(statement: ir.Relation) -> Block:
        if isinstance(statement, ir.Deterministic) and statement.target.name in transformed:
            return ()
        if isinstance(statement, ir.Stochastic) and statement in censored:
            return (replace(statement, bounds=tuple(each for each in statement.bounds if each.kind == "T")),)
        return (statement,)

    # The data block has run on the real data, and its results stay as they are.
    program = replace(bound.program, data=(), model=edited(bound.program.model, change))
    data = replace(bound.data, values=values)
    chosen = _fixed_values(bound, values, fixed)
    try:
        prior = Model(program, replace(data, values=values | chosen), model.dialect)
        _hold_fixed(prior, chosen.keys() - keep)
        _refuse_undrawable(bound, prior.bound)
    except Error as fault:
        hint = "Name an observed node in `keep` to leave it observed, or give a parameter a value in `fixed`."
        raise Error(f"the model cannot be simulated: {fault.message}", fault.span, hint) from None
    return Design(prior, program, data, observed)


def _observed_elements(bound: BoundModel) -> dict[str, Mask]:
    found: dict[str, Mask] = {}
    for factor in bound.factors:
        if (known := bound.graph.known[factor.x]).any():
            name = factor.statement.target.name
            found.setdefault(name, np.zeros(bound.variables[name].shape, bool)).flat[
                factor.elements[known]
            ] = True
    # A `dinterval` whose interval is fixed has become a bound on its first argument, and has no factor.
    for statement, _ in ir.relations(bound.program.model):
        if isinstance(statement, ir.Stochastic) and statement.distribution.function in OBSERVABLES:
            ids = bound.variables[name := statement.target.name]
            if name in bound.data.values or name not in found:
                found[name] = bound.graph.known[ids] & (ids != UNDEFINED)
    return {name: mask for name, mask in found.items() if mask.any()}


def _restrictions(bound: BoundModel, names: set[str]) -> set[str]:
    """The observed nodes that are really constraints on the prior, as in `one ~ dbern(step(b - a))`."""
    graph, found = bound.graph, set()
    statements = [each for each, _ in ir.relations(bound.program.model) if isinstance(each, ir.Stochastic)]
    for statement in (each for each in statements if each.target.name in names):
        name, function = statement.target.name, statement.distribution.function
        given = graph.value[bound.variables[name]]
        values = set(given[~np.isnan(given)].tolist())
        factors = [each for each in bound.factors if each.statement == statement and each.observed]
        if function in OBSERVABLES:
            if function != "dround" and values in ({0}, {1}) and not names & ir.names(*ir.inputs(statement)):
                found.add(name)
        elif function == "dbern" and values == {1} and all(_is_indicator(bound, each) for each in factors):
            found.add(name)
        elif function == "dloglik" or (
            values == {TRICK_VALUE.get(function)}
            and (name not in bound.supplied.values or TRICK_NAME.match(name))
        ):
            raise Error(
                f"{name} stands for a density that is written out, from which nothing can be drawn",
                statement.span,
                f"If that density is part of the prior, pass keep={name!r}. If it is the likelihood, "
                "write it with a distribution: `dsl.register_distribution` adds your own.",
            )
    return found


def _is_indicator(bound: BoundModel, factor: Factor) -> bool:
    pending = Cells(bound.graph, factor.parameters[0])
    while pending.ids.size:
        product = pending.made_by(ops.MULTIPLY)
        if not (product | pending.made_by(ops.LESS) | pending.made_by(ops.LESS_EQUAL)).all():
            return False
        pending = Cells(bound.graph, np.unique([pending[product].operand(side).resolved for side in (0, 1)]))
    return True


def _censored_observations(bound: BoundModel, observed: set[str]) -> list[ir.Stochastic]:
    """The statements whose `I(,)` or `C(,)` records what was seen, and so is no part of the prior."""
    graph, found = bound.graph, []
    parents = Cone(graph, [ids for each in bound.factors for ids in each.parents]).reached
    for factor in bound.factors:
        written_t = any(each.kind == "T" for each in factor.statement.bounds)
        if factor.conditional or (factor.truncation.ends and not written_t):  # JAGS's I(,) is T(,)
            continue
        ends = factor.censoring.ends
        from_data = all(graph.known[end].all() for end in ends) and any(
            not graph.literal[end].all() for end in ends
        )
        childless = from_data and not parents[factor.x].any()
        if factor.statement.target.name in observed or (
            childless and factor.rows_with(~graph.known, *factor.parameters).all()
        ):
            found.append(factor.statement)
    return found


def _fixed_values(bound: BoundModel, data: Mapping[str, Floats], fixed: Any) -> dict[str, Floats]:
    given, chosen = read_given(fixed, bound.dialect), {}
    stochastic = {each.statement.target.name for each in bound.factors}
    for reason in given.unusable.values():
        raise Error(reason)
    for name, value in given.values.items():
        if name not in stochastic:
            element = NODE.fullmatch(name)
            hint = (
                f"Give all of {element[1]}, with None for the elements to draw."
                if element and element[1] in stochastic
                else suggestion(name, stochastic)
            )
            raise Error(f"{name} cannot be fixed: it is no stochastic node of the model", hint=hint)
        ids = bound.variables[name]
        if value.size != 1 and value.squeeze().shape != ids.squeeze().shape:
            raise Error(
                f"{name} has size {ids.shape} in the model, but its fixed value has size {value.shape}"
            )
        drawn = np.zeros(ids.shape, bool)
        for factor in (each for each in bound.factors if each.statement.target.name == name):
            drawn.flat[factor.elements] = True
        value = value.reshape(ids.shape if value.size > 1 else ())
        chosen[name] = np.where(drawn, value, data[name].reshape(ids.shape) if name in data else np.nan)
    return chosen


def _hold_fixed(prior: Model, names: set[str]) -> None:
    """A fixed value is set, not observed: it says nothing about the nodes above it."""
    bound = prior.bound
    bound.factors = [
        each for each in bound.factors if not (each.observed and each.statement.target.name in names)
    ]
    prior.roles = assign_roles(bound)


def _refuse_undrawable(old: BoundModel, new: BoundModel) -> None:
    before = {each.statement.target.name for each in old.factors if each.conditional}
    for factor in new.factors:
        if factor.conditional and factor.statement.target.name not in before:
            raise Error(f"without the data, {new.element(factor, 0)} depends on itself", factor.span)
        if factor.distribution.name == "dflat" and not factor.observed and len(factor.censoring.ends) < 2:
            raise Error(f"{new.element(factor, 0)} has an improper prior", factor.span)
