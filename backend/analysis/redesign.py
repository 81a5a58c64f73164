"""Fit a model's text and data to new rows, so that its outcomes can be drawn for them.

Say that this was fitted to 420 trials of 14 people, and the new data are 3 trials of a fifteenth:

    for (p in 1:P) { v[p] ~ dnorm(mu, tau) }
    for (i in 1:420) { y[i] ~ dnorm(v[who[i]] + b * (x[i] - mean(x[])), 1) }

The loops must now run to 15 and to 3, and y must be three NAs. But `mean(x[])` must stay the mean of the old
x, since that is what gave v and b their meaning.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dsl.backend.analysis.loop_axes import Plate, plates_in, plates_of
from dsl.backend.analysis.readings import Readings, depending_on
from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph.store import Floats
from dsl.grammar import ir
from dsl.grammar.data import DataFile, overridden, share_numbering
from dsl.grammar.errors import Error

Block = tuple[ir.Statement, ...]
CENTRES = {"mean", "sd", "median"}  # of a whole covariate, or of one of its columns
EXTENTS = {"sum", "min", "max"}  # of a whole covariate. Of a row, they are values of that row
AS_FITTED = ".fitted"  # ends the name of a covariate's old values


class Redesign:
    def __init__(self, readings: Readings, new: DataFile) -> None:
        self.readings, self.old = readings, readings.model
        self.plates = plates_in(self.old.program)
        mentioned = ir.names(*ir.expressions(self.old.program))
        self.given = new.names & mentioned
        if new.names and not self.given:
            hint = f"Its data are {', '.join(sorted(mentioned & self.old.supplied.names))}."
            raise Error(f"the model uses none of {', '.join(sorted(new.names))}", hint=hint)
        self.data = share_numbering(self.old.program, overridden(self.old.supplied, new))
        lengths = {plate: (self._old_length(plate), self._new_length(plate)) for plate in self.plates}
        self.resized = {
            plate: (old, new) for plate, (old, new) in lengths.items() if old and new and old != new
        }

    def _old_length(self, plate: Plate) -> int:
        shapes = [
            (self.old.variables[name].shape, axis) for name, axis in plate.axes if name in self.old.variables
        ]
        return min((shape[axis] for shape, axis in shapes if axis < len(shape)), default=0)

    def _new_length(self, plate: Plate) -> int:
        """By a limit that was given, or else by arrays that were, or else by the labels that pick from it."""
        values = self.data.values
        given = {name: np.atleast_1d(values[name]) for name in self.given if name in values}
        limits = [given[name] for name in _limit_names(plate) if name in given]
        if limits:
            return int(max(map(np.nanmax, limits)))
        if lengths := [
            given[name].shape[axis] for name, axis in plate.axes if name in given and axis < given[name].ndim
        ]:
            return max(lengths)
        picks = [np.nanmax(given[name], initial=0) for name in plate.columns if name in given]
        return int(max([self._old_length(plate), *picks]))

    def changed(self) -> set[str]:
        """The data that differ from the fit's in the rows that both have."""
        found = set()
        for name in self.given & self.data.values.keys() & self.old.supplied.values.keys():
            old, new = np.atleast_1d(self.old.supplied.values[name], self.data.values[name])
            shared = tuple(map(slice, np.minimum(old.shape, new.shape))) if old.ndim == new.ndim else ()
            is_shorter = old.ndim != new.ndim or np.less(new.shape, old.shape).any()
            if is_shorter or not np.array_equal(old[shared], new[shared], equal_nan=True):
                found.add(name)
        return found

    def fitted_to(self, program: ir.Program, drawn: Collection[str]) -> tuple[ir.Program, DataFile]:
        """The text with its new limits, and the data to go with it. `drawn` names the outcomes."""
        values, still_used = dict(self.data.values), ir.names(*ir.expressions(program))
        for plate, (old, new) in self.resized.items():
            for name in _limit_names(plate) - self.given:
                if name in values and values[name].size == 1 and values[name] == old:
                    values[name] = np.array(float(new))
            for name, axis in plate.axes:
                if name in (values.keys() & still_used) - self.given and axis < values[name].ndim:
                    values[name] = self._stretched(name, values[name], axis, plate)
        freezer = _Freezer(self, program, {*self.given, *drawn})
        blocks = (self._with_limits(freezer.frozen(block)) for block in (program.data, program.model))
        program = replace(program, data=next(blocks), model=next(blocks))
        return program, replace(self.data, values=values | freezer.old_values)

    def _stretched(self, name: str, array: Floats, axis: int, plate: Plate) -> Floats:
        """Old data on a plate whose length has changed."""
        length = self.resized[plate][1]
        has_other_rows = any(other in self.changed() for other, _ in plate.axes)
        if name not in self.old.defined:
            if has_other_rows or length > array.shape[axis]:
                message = (
                    f"the new data have {length} rows for the fit's {array.shape[axis]}, but lack {name}"
                )
                raise Error(message, hint=f"Give {name} for the new rows too.")
            return array
        widths = [(0, max(0, length - size) * (number == axis)) for number, size in enumerate(array.shape)]
        is_restriction = name not in self.readings.outcomes and not np.isnan(array).any()
        longer = (
            np.pad(array, widths, "edge") if is_restriction else np.pad(array, widths, constant_values=np.nan)
        )
        return np.take(longer, np.arange(length), axis)

    def _with_limits(self, block: Block) -> Block:
        """With each limit that is written as a number moved to its plate's new length."""
        changes = {loop.span: lengths for plate, lengths in self.resized.items() for loop in plate.loops}
        result = []
        for statement in block:
            match statement:
                case ir.Loop(values=ir.Range(last=ir.Number(limit) as last) as extent) if (
                    statement.span in changes
                ):
                    old, new = changes[statement.span]
                    if limit in (old, old - 1):  # a recurrence often stops one short
                        statement = replace(
                            statement, values=replace(extent, last=replace(last, value=limit + new - old))
                        )
            if isinstance(statement, ir.Loop | ir.If):
                statement = replace(statement, body=self._with_limits(statement.body))
            result.append(statement)
        return tuple(result)


def _limit_names(plate: Plate) -> set[str]:
    """The variables that its loops run up to, as T in `1:T`, `1:(T - 1)` or `1:T[p]`."""
    ends = [loop.values.last for loop in plate.loops if isinstance(loop.values, ir.Range)]
    ends = [
        end.operands[0] if isinstance(end, ir.Chain) and end.operators in (("+",), ("-",)) else end
        for end in ends
    ]
    return {end.name for end in ends if isinstance(end, ir.Variable)}


class _Freezer:
    """Points each summary of a changing variable, such as `mean(x[])`, at the values that were fitted."""

    def __init__(self, redesign: Redesign, program: ir.Program, changing: set[str]) -> None:
        self.old: BoundModel = redesign.old
        self.old_values: dict[str, Floats] = {}
        self.block = program.data + program.model
        self.changing = depending_on(self.block, changing)
        rows = {plate for name in redesign.readings.outcomes for plate in plates_of(name, redesign.plates)}
        self.row_loops = {loop.span for plate in {*rows, *redesign.resized} for loop in plate.loops}
        statements = list(ir.statements(self.block))
        self.read_by_distributions = ir.names(
            *(
                part
                for statement in statements
                if isinstance(statement, ir.Stochastic)
                for part in ir.parts(statement)
            )
        )
        self.sizes = ir.names(*(loop.values for loop in statements if isinstance(loop, ir.Loop)))

    def frozen(self, block: Block, loops: tuple[ir.Loop, ...] = ()) -> Block:
        result: list[ir.Statement] = []
        for statement in block:
            if isinstance(statement, ir.Loop | ir.If):
                inner = (*loops, statement) if isinstance(statement, ir.Loop) else loops
                result.append(replace(statement, body=self.frozen(statement.body, inner)))
            elif self._shapes_a_distribution(statement):
                result.append(ir.map_expressions(statement, lambda part: self._in_expression(part, loops)))
            else:
                result.append(statement)
        return tuple(result)

    def _shapes_a_distribution(self, statement: ir.Relation) -> bool:
        """A summary that is only reported, or that gives a size, should follow the new data."""
        if not isinstance(statement, ir.Deterministic):
            return True
        if not any(
            isinstance(part, ir.Call) and part.function in CENTRES | EXTENTS
            for part in ir.walk(statement.value)
        ):
            return False
        carriers = depending_on(self.block, [statement.target.name])
        return bool(carriers & self.read_by_distributions) and statement.target.name not in self.sizes

    def _in_expression(self, expression: ir.Expression, loops: tuple[ir.Loop, ...]) -> ir.Expression:
        if isinstance(expression, ir.Call) and self._is_summary(expression, loops):
            return self._as_fitted(expression, {loop.counter for loop in loops})
        return ir.map_children(expression, lambda part: self._in_expression(part, loops))

    def _is_summary(self, call: ir.Call, loops: tuple[ir.Loop, ...]) -> bool:
        names = ir.names(call)
        if call.function not in CENTRES | EXTENTS or len(call.arguments) > 1 or not names & self.changing:
            return False
        used = [loop for loop in loops if loop.counter in names]
        if any(call.function in EXTENTS or loop.span in self.row_loops for loop in used):
            return False
        return all(self._fitted_values(name) is not None for name in names - {loop.counter for loop in used})

    def _fitted_values(self, name: str) -> Floats | None:
        """None if the variable was no data, nor computed from data."""
        if name not in self.old.variables:
            return self.old.data.values.get(name)
        cells = self.old.variables[name]
        return np.asarray(self.old.graph.value[cells]) if self.old.graph.known[cells].all() else None

    def _as_fitted(self, expression: ir.Expression, counters: set[str]) -> ir.Expression:
        expression = ir.map_children(expression, lambda part: self._as_fitted(part, counters))
        if not isinstance(expression, ir.Variable) or expression.name in counters:
            return expression
        values = self._fitted_values(expression.name)
        assert values is not None
        self.old_values[expression.name + AS_FITTED] = values
        return replace(expression, name=expression.name + AS_FITTED)
