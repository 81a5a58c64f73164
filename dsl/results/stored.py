"""The values in a saved fit, which come before whatever its model would compute today.

A model can change its meaning between saving and loading: a registered function was edited, or a release
reads a statement differently. It may not compile at all. So the stored variables get cells of their own,
with no arithmetic behind them, and the model serves only for the nodes that were not stored.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import BoundModel
from dsl.backend.estimators.likelihood import some_draws
from dsl.backend.graph.store import UNDEFINED, Floats, Graph, Ids, Mask, joined
from dsl.backend.sampling import draws as cell_draws
from dsl.backend.sampling.draws import Draws
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error, Source
from dsl.grammar.parser import parse
from dsl.results.nodes import DEVIANCE, Nodes, variables_of
from dsl.results.plates import Plates, plates_of
from dsl.results.predictions import evenly_spaced

COMPARED_DRAWS = 8  # enough to see that a node is computed in another way
ROUNDING = {"rtol": 1e-6, "atol": 1e-9}  # by how much two releases may differ in the same formula
FINGERPRINT_ROUNDING = 1e-4


@dataclass(frozen=True)
class StoredVariable:
    fixed: Floats  # in the variable's shape: the observed values, and NaN elsewhere
    places: Ids  # the flat positions of the elements that have draws
    draws: Floats  # (chains * draws, places)

    def source(self, cells: Ids, columns: Mask) -> cell_draws.Source:
        """Some columns of the draws, as those of the variable's cells."""
        values = self.draws.view if columns.all() else partial(np.compress, columns, self.draws, axis=1)
        return cell_draws.Source(cells.reshape(-1)[self.places[columns]], values)


@dataclass(frozen=True)
class Stored:
    source: Source  # the model's text
    dialect: ir.Dialect | None
    supplied: DataFile
    data_block: Mapping[str, Floats]
    shape: tuple[int, int]
    variables: Mapping[str, StoredVariable]
    observed: list[str]
    plates: Plates
    fingerprints: Mapping[str, float]  # of the variables that are not stored; format 1 has none

    @property
    def data(self) -> DataFile:
        """Given its own results as data, a data block draws nothing anew."""
        return replace(self.supplied, values={**self.supplied.values, **self.data_block})

    def draws_of(self, model: BoundModel) -> Draws:
        """The stored draws of the model's unknowns. It is an error if it now has others."""
        lacking, sources = model.graph.mask(model.unknowns), []
        for name in variables_of(model.factors):
            cells, variable = model.variables[name], self.variables.get(name)
            if variable and variable.fixed.shape == cells.shape:
                sources.append(variable.source(cells, lacking[cells.reshape(-1)[variable.places]]))
                lacking[sources[-1].cells] = False
        if lacking.any():
            raise Error(f"the file has no draws of {model.listed(np.flatnonzero(lacking))}")
        return Draws(model, self.shape, [source for source in sources if source.cells.size])

    def without_model(self) -> Draws:
        """What stands in for a model that cannot be used: it has the data, and defines nothing."""
        try:
            program = parse(self.source.text, self.source.name)
        except Error:
            program = ir.Program((), source=self.source)
        return Draws(BoundModel(program, self.dialect, self.supplied, self.data, Graph(), {}, []), self.shape)

    def changed_under(self, draws: Draws, roles: Roles) -> list[str]:
        """The variables to which the model now gives other values."""
        nodes, rows, changed = Nodes(draws.model, roles), evenly_spaced(draws, COMPARED_DRAWS), []
        few = some_draws(draws, rows)
        for name, variable in self.variables.items():
            whole = nodes.find(name) if name in (*draws.model.variables, DEVIANCE) else None
            agrees = (
                whole is not None
                and whole.cells.shape == variable.fixed.shape
                and _agree(whole.take(variable.places).read(few), variable.draws[rows])
                and _agree(np.where(np.isnan(variable.fixed), np.nan, whole.fixed_values), variable.fixed)
            )
            changed += [] if agrees else [name]
        found = fingerprints(draws, [name for name in self.fingerprints if name in draws.model.variables])
        for name, saved in self.fingerprints.items():
            if not math.isclose(found.get(name, math.nan), saved, rel_tol=0, abs_tol=FINGERPRINT_ROUNDING):
                changed.append(name)
        return changed


def fingerprints(draws: Draws, names: Sequence[str]) -> dict[str, float]:
    """For each variable, a number that changes if any element does at the first or the last draw."""
    cells = [draws.model.variables[name].ravel() for name in names]
    if not cells:
        return {}
    values = some_draws(draws, evenly_spaced(draws, 2))[joined(cells)][0]
    tamed = np.arcsinh(np.nan_to_num(values, posinf=0, neginf=0)).sum(axis=0)  # no large value hides the rest
    parts = np.split(tamed, np.cumsum([len(own) for own in cells])[:-1])
    # Unequal weights, so that elements which change places are noticed.
    return {name: float(part @ np.linspace(1, 2, len(part))) for name, part in zip(names, parts, strict=True)}


def _agree(first: Floats, second: Floats) -> bool:
    return np.allclose(first, second, equal_nan=True, **ROUNDING)


class StoredNodes(Nodes):
    """The nodes of a loaded fit. `fault` is why its model cannot be used, if it cannot."""

    def __init__(self, stored: Stored, model: BoundModel, roles: Roles, fault: Error | None) -> None:
        graph, variables, sources = model.graph.fork(), dict(model.variables), []
        for name, variable in stored.variables.items():
            own = variables.get(name)
            own = own if own is not None and own.shape == variable.fixed.shape else None
            variables[name], varying = _cells(graph, variable, own)
            sources.append(variable.source(variables[name], varying))
            if own is not None:  # nodes that were not stored are computed from those that were
                sources.append(variable.source(own, ~graph.known[own.reshape(-1)[variable.places]]))
        defined = list(dict.fromkeys([*model.defined, *stored.variables]))
        bound = replace(model, graph=graph, variables=variables, defined=defined)
        super().__init__(bound, roles, [source for source in sources if source.cells.size])
        self._file, self.fault = stored, fault
        self.observed, self.stored_fingerprints = stored.observed, stored.fingerprints
        self.stored_names = [name for name, variable in stored.variables.items() if variable.places.size]
        if fault:
            self.parameters = [name for name in self.stored_names if name not in stored.observed]

    @cached_property
    def plates(self) -> Plates:
        return {**plates_of(self.bound), **self._file.plates}

    @cached_property
    def data(self) -> dict[str, Floats]:
        return self._file.data.values

    def refusal(self, name: str) -> Error:
        if self.fault is None:
            return super().refusal(name)
        message = f"no node called {name} was saved, and the model cannot compute it: {self.fault.message}"
        return Error(message, hint=f"The file holds {', '.join(self._file.variables)}.")


def _cells(graph: Graph, variable: StoredVariable, own: Ids | None) -> tuple[Ids, Mask]:
    """New cells for a stored variable, and which columns of its draws vary. `own` are the model's cells."""
    cells = np.full(variable.fixed.size, UNDEFINED) if own is None else own.flatten()
    values, first = variable.fixed.flatten(), variable.draws[0]
    # An unknown that never moved is still an unknown, but only the model can tell it from a constant.
    if own is None:
        varying = np.isnan(values[variable.places]) & ~np.isnan(variable.draws).all(axis=0)
    else:
        differs = (variable.draws != first) & ~(np.isnan(variable.draws) & np.isnan(first))
        varying = ~graph.known[cells[variable.places]] | differs.any(axis=0)
    values[variable.places] = np.where(varying, np.nan, first)
    cells[variable.places] = UNDEFINED
    cells[~np.isnan(values)] = graph.constants(values[~np.isnan(values)])
    cells[variable.places[varying]] = graph.leaves((int(varying.sum()),))
    return cells.reshape(variable.fixed.shape), varying
