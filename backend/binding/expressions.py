"""Evaluate an expression for all the rows of a statement at once, giving cells.

A value has a leading axis of rows, of length 1 if all rows share it, and then its own axes.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dsl.backend import functions
from dsl.backend.binding.rows import Rows, element_name
from dsl.backend.functions.base import align, as_scalar, as_vector, flatten
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import UNDEFINED, Graph, Ids, Mask, Shape, take_rows
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error, Span, suggestion
from dsl.grammar.limits import ELEMENTS

Result = TypeVar("Result")
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
WHOLE_NUMBER_TOLERANCE = 1e-9  # subscripts are often computed in floating point
LARGEST_INTEGER = 2**52


class Uneven(Exception):
    """The rows of a range differ in length, and must be evaluated in groups."""

    def __init__(self, lengths: Ids) -> None:
        self.lengths = lengths


class Value(NamedTuple):
    cells: Cells
    present: Mask | None = None  # where ragged rows were padded by repeating an element

    def even(self) -> Cells:
        if self.present is not None:
            raise Uneven(self.present.reshape(len(self.present), -1).sum(axis=1))
        return self.cells


class Subscript(NamedTuple):
    """Positions from 0, as (rows,) or (rows, length); or else the cells of an unknown subscript."""

    positions: Ids | None
    present: Mask | None = None
    unknown: Cells | None = None


def in_even_groups(rows: Rows, build: Callable[[Ids, Rows], Result]) -> Iterator[Result]:
    """Call `build` on all rows, or on groups of them if their ranges differ in length."""
    pending = [(np.arange(rows.count), rows)]
    while pending:
        chosen, group = pending.pop()
        try:
            yield build(chosen, group)
        except Uneven as uneven:
            parts = (chosen[uneven.lengths == each] for each in np.unique(uneven.lengths)[::-1])
            pending += [(part, rows.take(part)) for part in parts]


@contextmanager
def shape_faults(subject: str, span: Span) -> Iterator[None]:
    try:
        yield
    except ValueError as fault:
        raise Error(f"in {subject}, {fault}", span) from None


def with_rank(ids: Ids, rank: int) -> Ids | None:
    """The array with axes of length 1 added or dropped, which BUGS does not count, if that is enough."""
    long = tuple(length for length in ids.shape if length != 1)
    if ids.ndim == rank:
        return ids
    fits = len(long) == rank or not long
    return ids.reshape(long or (1,) * rank) if fits else None


class Evaluator:
    def __init__(self, graph: Graph, data: DataFile, dialect: ir.Dialect | None) -> None:
        self.graph, self.data, self.dialect = graph, data, dialect
        self.variables: dict[str, Ids] = {}
        self.defined: set[str] = set()

    def array(self, variable: ir.Variable) -> Ids:
        """All the cells of a variable."""
        name = variable.name
        if name not in self.variables and name in self.data.values:
            self.variables[name] = self.supplied(self.data.values[name])
        if name in self.variables:
            return self.variables[name]
        if name in self.data.unusable:
            raise Error(self.data.unusable[name], variable.span)
        if name in self.defined:
            raise Error(
                f"the size of {name} depends on its own values", variable.span, "Supply the limits as data."
            )
        hint = suggestion(name, {*self.data.values, *self.defined}) or "Add it to the data, or define it."
        raise Error(f"{name} is neither in the data nor defined in the model", variable.span, hint)

    def supplied(self, values: np.ndarray) -> Ids:
        return np.where(np.isnan(values), UNDEFINED, self.graph.constants(values))

    def cells(self, expression: ir.Expression, rows: Rows) -> Cells:
        return self.value(expression, rows).even()

    def scalar(self, expression: ir.Expression, rows: Rows) -> Cells:
        cells = self.cells(expression, rows)
        with shape_faults(expression.span.text, expression.span):
            return as_scalar(cells)

    def value(self, expression: ir.Expression, rows: Rows) -> Value:
        """Each part is evaluated once for each combination of the counters that it mentions."""
        if isinstance(expression, ir.Number):
            return Value(Cells(self.graph, self.graph.literals(expression.value)[None]))
        used = frozenset(ir.names(expression) & rows.counters.keys() if rows.counters else ())
        if len(used) == len(rows.counters):
            return self._value(expression, rows)
        fewer, inverse = rows.project(used)
        try:
            cells, present = self._value(expression, fewer)
        except Uneven as uneven:
            raise Uneven(uneven.lengths[inverse]) from None
        if len(cells) > 1:
            ELEMENTS.check(rows.count * cells.ids[0].size, expression.span.text, expression.span)
        return Value(
            Cells(self.graph, take_rows(cells.ids, inverse)), None if present is None else present[inverse]
        )

    def _value(self, expression: ir.Expression, rows: Rows) -> Value:
        match expression:
            case ir.Variable(name, None) if name in rows.counters:
                return Value(Cells(self.graph, self.graph.constants(rows.counters[name])))
            case ir.Variable():
                return self._element(expression, rows)
            case ir.Range():
                positions, present = self.range(expression, rows)
                return Value(Cells(self.graph, self.graph.constants(positions)), present)
            case ir.Chain(operands, operators):
                result = self.value(operands[0], rows)
                for symbol, operand in zip(operators, operands[1:], strict=True):
                    pair = [result, self.value(operand, rows)]
                    with shape_faults(f"the operator {symbol}", operand.span):
                        result = Value(
                            OPERATORS[symbol](*align(*(each.cells for each in pair))), _shared(pair)
                        )
                return result
            case ir.Call():
                return self._call(expression, rows)
        raise AssertionError(expression)

    def _call(self, call: ir.Call, rows: Rows) -> Value:
        function = functions.lookup(call, self.dialect)
        match call:
            case ir.Call("dim" | "length", (ir.Variable(name, None) as whole,)) if name not in rows.counters:
                values = [Value(Cells(self.graph, self.array(whole)[None]))]  # its elements may be NA
            case _:
                values = [self.value(each, rows) for each in call.arguments]
        with shape_faults(f"{call.function}(...)", call.span):
            if function.elementwise:
                return Value(function.build(*(each.cells for each in values)), _shared(values))
            if function.padding is not None:
                return Value(function.build(*(self.padded(each, function.padding) for each in values)))
            if call.function == "mean" and (present := values[0].present) is not None:
                return Value(
                    flatten(self.padded(values[0], 0)).sum() / present.reshape(len(present), -1).sum(axis=1)
                )
            return Value(function.build(*(each.even() for each in values)))

    def padded(self, value: Value, padding: float) -> Cells:
        if value.present is None:
            return value.cells
        present = value.present.reshape(len(value.present), *value.cells.shape[1:])
        return Cells(self.graph, np.where(present, value.cells.ids, self.graph.literals(padding)))

    def integers(self, expression: ir.Expression, rows: Rows, role: str) -> Ids:
        """The value of a subscript or a limit, which must be fixed by the data."""
        if (
            isinstance(expression, ir.Variable)
            and expression.subscripts is None
            and expression.name in rows.counters
        ):
            return rows.counters[expression.name]
        cells = self.cells(expression, rows)
        if not cells.known.all():
            hint = "It has to follow from the data alone."
            raise Error(f"{role} {expression.span.text} depends on an unknown", expression.span, hint)
        return _whole(cells.value, expression, rows, role)

    def ends(self, extent: ir.Range, rows: Rows) -> tuple[Ids, Ids]:
        """Each row's first value and number of values."""
        first, last = (self.integers(end, rows, "the limit") for end in (extent.first, extent.last))
        if first.size != len(first) or last.size != len(last):
            raise Error("each end of a range must be a single number", extent.span)
        return first.ravel(), np.maximum(last.ravel() - first.ravel() + 1, 0)

    def range(self, extent: ir.Range, rows: Rows) -> tuple[Ids, Mask | None]:
        first, counts = self.ends(extent, rows)
        ELEMENTS.check(len(counts) * float(counts.max()), f"the range {extent.span.text}", extent.span)
        steps = np.arange(counts.max())
        if (counts == len(steps)).all():
            return first[:, None] + steps, None
        # An empty row borrows the longest one's start, since its own may be out of bounds.
        first = np.where(counts > 0, first, np.broadcast_to(first, counts.shape)[counts.argmax()])
        return first[:, None] + np.minimum(steps, np.maximum(counts[:, None] - 1, 0)), steps < counts[:, None]

    def subscript(self, expression: ir.Expression | None, rows: Rows, length: int | None) -> Subscript:
        """On the left side of a relation, give no length: the subscript must then be known."""
        if expression is None:
            return Subscript(np.arange(length or 0)[None])
        if isinstance(expression, ir.Range):
            positions, present = self.range(expression, rows)
            return Subscript(positions - 1, present)
        if length is None or (isinstance(expression, ir.Variable) and expression.name in rows.counters):
            return Subscript(self.integers(expression, rows, "the subscript") - 1)
        cells = self.cells(expression, rows)
        with shape_faults("a subscript", expression.span):
            cells = as_scalar(cells) if cells.ids.size == len(cells) else as_vector(cells)
        if cells.known.all():
            return Subscript(_whole(cells.value, expression, rows, "the subscript") - 1)
        known = np.where(cells.known, cells.value, 1)
        return Subscript(_whole(known, expression, rows, "the subscript") - 1, unknown=cells)

    def _element(self, variable: ir.Variable, rows: Rows) -> Value:
        if variable.name in rows.counters:
            raise Error(f"{variable.name} is a loop counter, and takes no subscript", variable.span)
        array = self.array(variable)
        slots = (None,) * array.ndim if variable.subscripts is None else variable.subscripts
        array = fitted(array, variable, len(slots))
        subscripts = [
            self.subscript(each, rows, length) for each, length in zip(slots, array.shape, strict=True)
        ]
        index = open_mesh(variable, subscripts, array.shape, rows)
        ids = array[index] if index else array[None]
        present = _presence(subscripts, ids.shape)
        unsure = np.zeros(1, bool)
        for unknown in (each.unknown for each in subscripts if each.unknown is not None):
            unsure = unsure | ~unknown.known.reshape(len(unknown), -1).all(axis=1)
        missing = (ids == UNDEFINED) & ~unsure.reshape((-1,) + (1,) * (ids.ndim - 1))
        if (missing := missing if present is None else missing & present).any():
            place = tuple(np.argwhere(missing)[0])
            raise self._undefined(variable, [np.broadcast_to(each, ids.shape)[place] for each in index])
        if unsure.any():
            chosen = np.broadcast_to(unsure, len(ids))
            ids[chosen] = self._selected(array, subscripts, index, chosen, variable.span).ids
        return Value(Cells(self.graph, ids), present)

    def _selected(
        self, array: Ids, subscripts: list[Subscript], index: tuple[Ids, ...], rows: Mask, span: Span
    ) -> Cells:
        """Elements with unknown subscripts: every candidate goes on a trailing axis, and is selected from."""
        unknown = [(axis, each.unknown) for axis, each in enumerate(subscripts) if each.unknown is not None]
        wide = [
            take_rows(each, rows).reshape(take_rows(each, rows).shape + (1,) * len(unknown)) for each in index
        ]
        for place, (axis, _) in enumerate(unknown):
            wide[axis] = np.arange(array.shape[axis]).reshape(
                (1,) * (index[0].ndim + place) + (-1,) + (1,) * (len(unknown) - place - 1)
            )
        ELEMENTS.check(
            np.prod(np.broadcast_shapes(*(each.shape for each in wide)), dtype=float), span.text, span
        )
        options = Cells(self.graph, array[tuple(wide)])
        for place, (axis, cells) in reversed(list(enumerate(unknown))):
            ids = take_rows(cells.ids, rows)
            position = Cells(self.graph, ids.reshape((len(ids), *index[axis].shape[1:], *(1,) * place)))
            options = apply(ops.SELECT, position - 1, options)
        return options

    def _undefined(self, variable: ir.Variable, index: list[Any]) -> Error:
        name = element_name(variable.name, index)
        if variable.name in self.data.values:
            hint = f"Supply its value, or give it a prior such as {name} ~ dnorm(0, 0.001)."
            return Error(f"{name} is used, but it is NA in the data and has no prior", variable.span, hint)
        return Error(
            f"{name} is used, but no statement defines it", variable.span, "Check the limits of the loops."
        )


def fitted(array: Ids, variable: ir.Variable, rank: int) -> Ids:
    if (result := with_rank(array, rank)) is None:
        size = " by ".join(map(str, array.shape))
        message = f"{variable.name} has {array.ndim} dimension(s) ({size}), but is given {rank} subscript(s)"
        raise Error(message, variable.span)
    return result


def open_mesh(
    variable: ir.Variable, subscripts: list[Subscript], shape: Shape, rows: Rows
) -> tuple[Ids, ...]:
    """Index arrays that broadcast to (rows, *own axes), checked against the array's shape."""
    positions = [each.positions for each in subscripts if each.positions is not None]
    rank, axis, index = 1 + sum(each.ndim > 1 for each in positions), 0, []
    for number, (each, length) in enumerate(zip(positions, shape, strict=True)):
        if each.size and not 0 <= each.min() <= each.max() < length:
            place = tuple(np.argwhere((each < 0) | (each >= length))[0])
            which = f"subscript {number + 1}" if len(shape) > 1 else "the subscript"
            message = f"{which} of {variable.name} is {each[place] + 1}{rows.describe(place[0])}"
            if each[place] < 0:
                raise Error(message, variable.span, "Subscripts start at 1: add 1 to indices made in Python.")
            hint = "Check the limits of the loops against the sizes of the data."
            raise Error(f"{message}, but {variable.name} has only {length} there", variable.span, hint)
        own = [len(each)] + [1] * (rank - 1)
        if each.ndim > 1:
            own[axis := axis + 1] = each.shape[1]
        index.append(each.reshape(own))
    size = np.prod(np.broadcast_shapes(*(each.shape for each in index)), dtype=float)
    ELEMENTS.check(size, variable.span.text, variable.span)
    return tuple(index)


def _presence(subscripts: list[Subscript], shape: Shape) -> Mask | None:
    ranges = [each.present for each in subscripts if each.positions is not None and each.positions.ndim > 1]
    present = None
    for axis, own in enumerate(ranges):
        if own is not None:
            own = np.broadcast_to(
                own.reshape(len(own), *(1,) * axis, -1, *(1,) * (len(ranges) - axis - 1)), shape
            )
            present = own if present is None else present & own
    return present


def _shared(values: list[Value]) -> Mask | None:
    """The padding of an elementwise result. Arguments that are padded differently need groups."""
    masks = [each.present for each in values if each.present is not None]
    arrays = sum(each.cells.ids.size > len(each.cells) or each.present is not None for each in values)
    if masks and (len(masks) < arrays or any(not np.array_equal(each, masks[0]) for each in masks)):
        raise Uneven(masks[0].reshape(len(masks[0]), -1).sum(axis=1))
    return masks[0] if masks else None


def _whole(values: np.ndarray, expression: ir.Expression, rows: Rows, role: str) -> Ids:
    rounded = np.rint(np.clip(values, -LARGEST_INTEGER, LARGEST_INTEGER))
    if not (whole := np.abs(values - rounded) <= WHOLE_NUMBER_TOLERANCE).all():
        place = tuple(np.argwhere(~whole)[0])
        message = f"{role} {expression.span.text} is {values[place]:g}{rows.describe(place[0])}"
        raise Error(f"{message}, but must be a whole number", expression.span)
    return rounded.astype(np.intp)
