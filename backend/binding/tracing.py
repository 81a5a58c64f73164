"""Trace a bad value back to the data that caused it.

    resid[t] <- log(n[t - 1]) - level
    n[t] ~ dpois(exp(level + carry * resid[t]))

If n[4] is 0, the fault shows at n[5], whose mean is undefined. The graph cannot say why, since it has
computed `log(0)` and kept only the result. So we bind the model again, and walk the text backwards from
n[5], one element at a time, to the operation that first went wrong. This runs only to explain an error.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from dsl.backend.binding.binder import Binder
from dsl.backend.binding.expressions import fitted
from dsl.backend.binding.factors import BoundModel, Factor
from dsl.backend.binding.faults import Faults
from dsl.backend.binding.rows import Rows, element_name
from dsl.backend.binding.subscripts import open_mesh
from dsl.backend.binding.variables import Definition
from dsl.backend.graph.cells import Cells
from dsl.grammar import ir
from dsl.grammar.errors import Error

MOST_STEPS = 300  # elements to look at: a fault that lies further back is left unexplained
MOST_SHOWN = 4

Step = tuple[ir.Expression, Rows]  # an expression, at one value of each loop counter


def explain_values(model: BoundModel, factor: Factor, row: int) -> str:
    """A clause that says which data lie behind the arguments of one row of a factor, or nothing."""
    with suppress(Error):  # a model that a tool has rewritten may not bind on its own
        tracer = _Tracer(model)
        name, element = factor.statement.target.name, int(factor.elements[row].flat[0])
        for definition, rows in tracer.definitions_of(name, element):
            if definition.stochastic:
                steps = [(argument, rows) for argument in ir.inputs(definition.statement)]
                return tracer.first_failure(steps) or tracer.data_behind(steps)
    return ""


def explain_matrix(model: BoundModel, call: ir.Call) -> str:
    """A clause that says where, and from which data, a function such as `inverse` gets a bad matrix."""
    with suppress(Error):
        tracer = _Tracer(model)
        for relation, blocks in ir.relations(model.program.model):
            if any(expression is call for expression in ir.walk(*ir.inputs(relation))):
                rows = tracer.binder.loops.rows(blocks)
                for row in range(rows.count if call.arguments else 0):
                    if clause := tracer.matrix_fault(call.arguments[0], rows.take(np.array([row]))):
                        return rows.describe(row) + clause
    return ""


class _Tracer:
    def __init__(self, model: BoundModel) -> None:
        self.binder = Binder(model.program, model.program.model, model.data, model.dialect, Faults())
        self.binder.bind()
        self.scope, self.data = self.binder.scope, model.data

    def definitions_of(self, name: str, element: int) -> Iterator[tuple[Definition, Rows]]:
        """Each statement that defines the element at a flat position, with its counters there."""
        for definition in self.binder.definitions.get(name, ()):
            for rows, elements in definition.groups:
                if len(found := np.argwhere(elements == element)):
                    yield definition, rows.take(found[0, :1])

    def first_failure(self, steps: list[Step]) -> str:
        """The operation that made something infinite or undefined from ordinary numbers, and from which."""
        for expression, rows in self._upstream(steps, only_non_finite=True):
            if isinstance(expression, ir.Variable):
                for name, value in self._data_read(expression, rows).items():
                    if np.isinf(value):
                        return f"; {name} is {value:g} in the data"
            elif isinstance(expression, ir.Call | ir.Chain) and len(
                bad := self._non_finite(expression, rows)
            ):
                parts = [(part, rows) for part in ir.children(expression)]
                if not any(len(self._non_finite(*part)) for part in parts):
                    result = "undefined" if np.isnan(bad[0]) else f"{bad[0]:g}"
                    place = f"{expression.span.text} on line {expression.span.line}"
                    causes = self._causes(expression, rows) or self._data_in(parts)
                    return f"; {place} is {result}" + (f", because {_listed(causes)}" if causes else "")
        return ""

    def data_behind(self, steps: list[Step]) -> str:
        """The data that make up those arguments which the data fix."""
        fixed = [step for step in steps if self._cells(*step).known.all()]
        for argument, rows in fixed:
            if clause := self.matrix_fault(argument, rows):
                return clause
        found = self._data_in(fixed)
        return f"; in the data, {_listed(found)}" if found else ""

    def matrix_fault(self, matrix: ir.Expression, rows: Rows) -> str:
        """The elements that keep a square matrix from being a covariance, and the data behind them."""
        cells = self._cells(matrix, rows)
        values = cells.value[0]
        if not isinstance(matrix, ir.Variable) or values.ndim != 2 or not cells.known.all():
            return ""
        elements = self._elements(matrix, rows)
        if len(values) ** 2 != len(elements) or not (places := _improper_places(values)):
            return ""
        array = self.scope.array(matrix)
        shown, steps = {}, []
        for place in places:
            element = elements.reshape(values.shape)[place]
            shown[element_name(matrix.name, np.unravel_index(element, array.shape))] = values[place]
            steps += self._formulas_of(matrix.name, element)
        causes = self._data_in(steps)
        return f"; {_listed(shown)}" + (f", because {_listed(causes)}" if causes else "")

    def _formulas_of(self, name: str, element: int) -> list[Step]:
        found = self.definitions_of(name, element)
        return [
            (own.statement.value, rows) for own, rows in found if isinstance(own.statement, ir.Deterministic)
        ]

    def _causes(self, expression: ir.Call | ir.Chain, rows: Rows) -> dict[str, float]:
        """For a function of each element of an array, the data at just the elements where it fails."""
        result = self._cells(expression, rows)
        failed = (result.known & ~np.isfinite(result.value)).ravel()
        found: dict[str, float] = {}
        for part in ir.children(expression):
            if isinstance(part, ir.Variable) and 0 < failed.sum() < len(failed):
                elements = self._elements(part, rows)
                if len(elements) == len(failed):
                    found |= self._data_at(part.name, elements[failed])
        return found

    def _data_in(self, steps: list[Step]) -> dict[str, float]:
        found: dict[str, float] = {}
        for expression, rows in self._upstream(steps):
            if isinstance(expression, ir.Variable):
                found |= self._data_read(expression, rows)
        return found

    def _upstream(self, steps: list[Step], only_non_finite: bool = False) -> Iterator[Step]:
        """The expressions that these are computed from, nearest first. Stochastic nodes end the walk."""
        queue = list(steps)
        seen: set[tuple[str, int]] = set()
        for expression, rows in queue:
            if isinstance(expression, ir.Variable) and expression.name in rows.counters:
                continue
            if only_non_finite and self._is_fine(expression, rows):
                continue
            yield expression, rows
            if not isinstance(expression, ir.Variable):
                queue += [(part, rows) for part in self._parts_used(expression, rows)]
                continue
            for element in self._suspects_first(expression, rows):
                if (expression.name, element) not in seen and len(seen) < MOST_STEPS:
                    seen.add((expression.name, element))
                    queue += self._formulas_of(expression.name, element)

    def _parts_used(self, expression: ir.Expression, rows: Rows) -> tuple[ir.Expression, ...]:
        match expression:
            case ir.Call("ifelse", (condition, if_true, if_false)):
                test = self._cells(condition, rows)
                if test.ids.size == 1 and test.known.all():
                    return (if_true if test.value.item() else if_false,)
            case ir.Call("length" | "dim"):
                return ()
        return ir.children(expression)

    def _cells(self, expression: ir.Expression, rows: Rows) -> Cells:
        return self.scope.value(expression, rows).cells

    def _is_fine(self, expression: ir.Expression, rows: Rows) -> bool:
        cells = self._cells(expression, rows)
        return bool(cells.known.all() and np.isfinite(cells.value).all())

    def _non_finite(self, expression: ir.Expression, rows: Rows) -> np.ndarray:
        cells = self._cells(expression, rows)
        return np.asarray(cells.value[cells.known & ~np.isfinite(cells.value)])

    def _elements(self, variable: ir.Variable, rows: Rows) -> np.ndarray:
        """The flat positions that a variable reads. There are none where a subscript is an unknown."""
        if variable.name in rows.counters:
            return np.empty(0, int)
        array = self.scope.array(variable)
        positions = np.arange(array.size).reshape(array.shape)
        if variable.subscripts is None:
            return positions.ravel()
        positions = fitted(positions, variable, len(variable.subscripts))
        subscripts = [
            self.scope.subscript(slot, rows, positions.shape[axis])
            for axis, slot in enumerate(variable.subscripts)
        ]
        if any(subscript.unknown is not None for subscript in subscripts):
            return np.empty(0, int)
        return np.ravel(positions[open_mesh(variable, subscripts, positions.shape, rows)])

    def _suspects_first(self, variable: ir.Variable, rows: Rows) -> list[int]:
        elements = self._elements(variable, rows)
        cells = Cells(self.binder.graph, self.scope.array(variable).ravel()[elements])
        is_bad = cells.known & ~np.isfinite(cells.value)
        return list(elements[np.argsort(~is_bad, kind="stable")][:MOST_STEPS].tolist())

    def _data_read(self, variable: ir.Variable, rows: Rows) -> dict[str, float]:
        return self._data_at(variable.name, self._elements(variable, rows))

    def _data_at(self, name: str, elements: np.ndarray) -> dict[str, float]:
        if name not in self.data.values:
            return {}
        shape, values = self.scope.variables[name].shape, self.data.values[name].ravel()
        given = [element for element in elements[:MOST_STEPS] if not np.isnan(values[element])]
        return {element_name(name, np.unravel_index(element, shape)): values[element] for element in given}


def _improper_places(matrix: np.ndarray) -> list[tuple[int, int]]:
    """A variance that is not positive, a pair that differ, or the first row that breaks definiteness."""
    for row in np.flatnonzero(~(np.diag(matrix) > 0))[:1].tolist():
        return [(row, row)]
    for row, column in np.argwhere(~np.isclose(matrix, matrix.T))[:1].tolist():
        return [(row, column), (column, row)]
    for row in range(len(matrix)):
        if not np.linalg.slogdet(matrix[: row + 1, : row + 1]).sign > 0:
            return [(row, column) for column in range(row, -1, -1)]
    return []


def _listed(values: dict[str, float]) -> str:
    shown = [f"{name} is {value:g}" for name, value in list(values.items())[:MOST_SHOWN]]
    return ", ".join(shown) + ", ..." * (len(values) > MOST_SHOWN)
