"""Run a fitted model forwards on other data: new rows, new covariates and new people."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dsl.backend.analysis.joint import log_densities
from dsl.backend.analysis.loop_axes import plates_of
from dsl.backend.analysis.opening import open_program, without_censoring
from dsl.backend.analysis.readings import Readings, depending_on, name_of
from dsl.backend.analysis.redesign import Redesign
from dsl.backend.analysis.roles import Roles
from dsl.backend.binding import bind
from dsl.backend.binding.factors import BoundModel, Factor
from dsl.backend.estimators.forward import add_constrained_draws, add_forward_draws, end_series_at_resets
from dsl.backend.estimators.likelihood import some_draws
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Ids, joined
from dsl.backend.sampling.draws import Draws
from dsl.evaluation.arguments import as_names, seeds_of, whole
from dsl.fit import Fit, Samples
from dsl.grammar import ir
from dsl.grammar.errors import Error, suggestion
from dsl.inputs import read_given
from dsl.results.result import Result

if TYPE_CHECKING:
    import xarray as xr

IF_IT_IS_NO_TRICK = "If it is part of the prior, pass keep={name!r}. If it is a real outcome, new={name!r}."


class Prediction(Samples):
    """Made by `dsl.predict`, and indexed like a fit. `.model` is the model that was fitted."""

    def __init__(self, fit: Fit, draws: Draws, roles: Roles, outcomes: list[str]) -> None:
        Result.__init__(self, draws, roles, fit.seed, replace(fit.record, statistics={}))
        self._model, self.timings, self.outcomes = fit.model, {}, outcomes

    @cached_property
    def names(self) -> list[str]:
        """The variables that were drawn anew, wholly or in part."""
        return list(dict.fromkeys([*map(name_of, self.roles.forward), *self.outcomes]))

    def to_datatree(self) -> "xr.DataTree":
        """ArviZ's `predictions` group."""
        import xarray as xr

        from dsl.results.layout import draws_dataset

        return xr.DataTree.from_dict({"predictions": draws_dataset(self, self.names)})

    def __repr__(self) -> str:
        source = self.model.program.source.name
        return f"<dsl.Prediction of {', '.join(self.names)} by {source}: {self.cell_draws.count} draws>"


def predict(
    fit: Fit,
    data: Any = None,
    *,
    keep: str | Sequence[str] = (),
    new: str | Sequence[str] = (),
    draws: int | None = None,
    seed: int | None = None,
) -> Prediction:
    """Draw the outcomes for other data, once for each draw of a fit, or for so many `draws` of it.

    `data` has what differs from the fit's data. People whom the fit knows keep their parameters, and others
    are drawn from their group. An outcome that depends on earlier ones follows its own simulated values.
    `keep` names nodes that keep their given or fitted values, and `new` nodes that are drawn afresh.
    """
    if not isinstance(fit, Fit):
        raise Error(f"predict needs a fit from dsl.sample, not {type(fit).__name__}")
    old, kept, renewed = fit.model.bound, as_names(keep), as_names(new)
    stochastic = {name_of(factor) for factor in (*old.factors, *old.absorbed)}
    for name in sorted((kept | renewed) - stochastic):
        raise Error(f"the model has no stochastic node called {name}", hint=suggestion(name, stochastic))
    for name in sorted(kept & renewed):
        raise Error(f"{name} cannot be both kept and new")

    observed_names = {name_of(factor) for factor in old.factors if factor.observed}
    redesign = Redesign(Readings(old, renewed & observed_names), read_given(data, old.dialect))
    drawn = _outcomes_to_draw(redesign, kept, renewed)
    model = _bound_to_new_data(redesign, drawn, kept)
    carried = (
        set(map(name_of, fit.roles.sampled)) - {*drawn, *renewed} - (_of_other_rows(redesign, drawn) - kept)
    )
    here, there = _shared_unknowns(model, fit, carried)

    posterior, seeds = _thinned(fit.cell_draws, draws), seeds_of(seed, fit).spawn(3)
    result, is_carried = Draws(model, posterior.shape), model.graph.mask(here)
    result.add(here, lambda _: posterior[there].reshape(posterior.count, -1), seeds[0])
    unknown = [factor for factor in model.factors if not factor.observed]
    fitted = [part for factor in unknown for part in factor.where(factor.rows_with(is_carried, factor.x))]
    fresh = [part for factor in unknown for part in factor.where(~factor.rows_with(is_carried, factor.x))]
    _refuse_undrawable(model, fitted, fresh, here)

    rest = add_constrained_draws(result, _walls(model), fresh, seeds[1])
    add_forward_draws(result, rest, seeds[2])
    return Prediction(fit, result, Roles(sampled=fitted, forward=fresh), drawn)


def _thinned(posterior: Draws, count: int | None) -> Draws:
    if count is None:
        return posterior
    rows = np.linspace(0, posterior.count - 1, whole("draws", count, 1)).astype(np.intp)
    return some_draws(posterior, rows[None])


def _parents_of(program: ir.Program, names: set[str]) -> dict[str, set[str]]:
    """For each stochastic variable, those of the named variables that its distribution reads."""
    block = program.data + program.model
    carriers = {name: depending_on(block, [name]) for name in names}
    parents: dict[str, set[str]] = {}
    for statement in ir.statements(program.model):
        if isinstance(statement, ir.Stochastic):
            read = ir.names(*ir.inputs(statement))
            parents.setdefault(statement.target.name, set()).update(
                name for name in names if carriers[name] & read
            )
    return parents


def _outcomes_to_draw(redesign: Redesign, kept: set[str], renewed: set[str]) -> list[str]:
    """All observed variables but the kept ones and the covariates, which have a `~` only to fill their gaps.

    A covariate is read by other outcomes and does not feed back on itself. It stays as given, or as it was
    if nothing that it depends on has changed.
    """
    readings, program = redesign.readings, redesign.old.program
    outcomes, changed = set(readings.outcomes), redesign.changed()
    ancestors = _parents_of(program, outcomes | changed | set(_parents_of(program, set())))
    for _ in range(len(ancestors)):
        for found in ancestors.values():
            found |= set().union(*(ancestors.get(name, set()) for name in found))

    def is_covariate(name: str) -> bool:
        if (
            name in renewed
            or name in ancestors[name]
            or not any(name in ancestors[other] for other in outcomes)
        ):
            return False
        has_other_rows = any(
            plates_of(other, redesign.plates) & plates_of(name, redesign.plates) for other in changed
        )
        return name in redesign.given or not (has_other_rows or ancestors[name] & (changed | outcomes))

    drawn = [name for name in readings.outcomes if name not in kept and not is_covariate(name)]
    for factor in readings.given:
        if name_of(factor) in drawn:
            readings.require_drawable(factor, IF_IT_IS_NO_TRICK)
    return drawn


def _bound_to_new_data(redesign: Redesign, drawn: list[str], kept: set[str]) -> BoundModel:
    old, readings = redesign.old, redesign.readings
    opened = {name: elements for name, elements in readings.outcomes.items() if name in {*drawn, *kept}}
    program = without_censoring(open_program(old, opened), readings, kept)
    program, data = redesign.fitted_to(program, drawn)
    values = dict(data.values)
    for name in values.keys() & drawn:
        cells = old.variables[name]
        has_constants = (~np.isnan(old.graph.value[cells]) & ~readings.outcomes[name]).any()
        if not has_constants:  # such as the first value of a series, which no statement defines
            values[name] = np.full(np.shape(values[name]), np.nan)
    model = bind(program, replace(data, values=values), old.dialect)
    if still_given := [factor for factor in Readings(model).given if name_of(factor) in drawn]:
        for factor in still_given:
            name = name_of(factor)
            values[name] = values[name].reshape(model.variables[name].shape).copy()
            values[name].flat[factor.elements] = np.nan
        model = bind(program, replace(data, values=values), old.dialect)
    end_series_at_resets(model)
    return model


def _of_other_rows(redesign: Redesign, drawn: list[str]) -> set[str]:
    """The unknowns whose fitted values belong to rows that the new data have replaced.

    Those are the ones with an element for each observation, such as a trial's class, and the ones whose own
    prior reads a covariate that has changed.
    """
    plates, outcomes = redesign.plates, redesign.readings.outcomes
    changed = {name: plates_of(name, plates) for name in redesign.changed() - set(drawn)}
    rows = [own for name in outcomes if (own := plates_of(name, plates))]
    found = set()
    for name, parents in _parents_of(redesign.old.program, set(changed)).items():
        own = plates_of(name, plates)
        is_by_observation = any(own >= other for other in rows) and not any(own < other for other in rows)
        if any(
            axes and axes <= own and (is_by_observation or other in parents)
            for other, axes in changed.items()
        ):
            found.add(name)
    return found


def _shared_unknowns(model: BoundModel, fit: Fit, names: set[str]) -> tuple[Ids, Ids]:
    """The elements that take their values from the fit: their cells in the new model, and in the fit's."""
    old = fit.model.bound
    is_sampled = old.graph.mask(fit.roles.unknowns(old.graph))
    heres, theres = [], []
    for factor in model.factors:
        if (name := name_of(factor)) not in names or factor.observed:
            continue
        shape, fitted = model.variables[name].shape, old.variables[name]
        cells = np.zeros(shape, np.intp)  # the undefined cell, where the fit has no such element
        overlap = tuple(map(slice, np.minimum(shape, fitted.shape))) if shape else ...
        cells[overlap] = fitted[overlap]
        there = cells.reshape(-1)[factor.elements]
        is_shared = is_sampled[there] & ~model.graph.known[factor.x]
        heres.append(factor.x[is_shared])
        theres.append(there[is_shared])
    here, there = joined(heres), joined(theres)

    # A fitted value no longer holds if one of its parents is drawn anew, as a state that follows a choice is.
    fresh = model.graph.mask(model.unknowns) & ~model.graph.mask(here)
    holds = ~Cone(model.graph, [here]).descendants(fresh)[here]
    return here[holds], there[holds]


def _refuse_undrawable(model: BoundModel, fitted: list[Factor], fresh: list[Factor], here: Ids) -> None:
    is_new = model.graph.mask(model.unknowns) & ~model.graph.mask(here)
    undrawable = [factor for factor in fitted if is_new[factor.x].any()]
    undrawable += [
        factor
        for factor in fresh
        if factor.conditional or not factor.drawable or model.graph.known[factor.x].any()
    ]
    for factor in undrawable:
        raise Error(
            f"{model.element(factor, 0)} has no value in the fit, and cannot be drawn from its parents",
            factor.span,
            "Add the new rows to the data with NA for their outcomes, and sample the model again.",
        )


def _walls(model: BoundModel) -> Ids:
    """The terms by which the prior is restricted."""
    readings = Readings(model)
    tests = [factor for factor in model.factors if factor.observed and not readings.is_observation(factor)]
    return joined(log_densities(model.graph, *model.constraints, *tests))
