"""Bind some rows of one relation, once the variables that it mentions are laid out."""

from dataclasses import replace

import numpy as np

from dsl.backend import distributions
from dsl.backend.binding import observable
from dsl.backend.binding.expressions import Evaluator, shape_faults, with_rank
from dsl.backend.binding.factors import BoundModel, Constraint, Factor, Interval
from dsl.backend.binding.faults import Consequence
from dsl.backend.binding.flatness import kept_from_underflow
from dsl.backend.binding.rows import Rows
from dsl.backend.binding.variables import without_ones
from dsl.backend.distributions import Distribution
from dsl.backend.functions import INVERSE_LINKS
from dsl.backend.functions.base import align, as_scalar, as_vector, describe, join, long_axes
from dsl.backend.graph.cells import Cells, stack
from dsl.backend.graph.store import UNDEFINED, Ids, Shape
from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.grammar.nimble import in_order

ZERO_PADDED = {"dcat"}  # a category of probability zero changes nothing


class Statements:
    """Each method takes `elements`: the flat positions that each row defines, as (rows, *own axes)."""

    def __init__(self, model: BoundModel, scope: Evaluator, supplied: dict[str, Ids]) -> None:
        self.model, self.graph, self.scope, self.supplied = model, model.graph, scope, supplied

    def deterministic(self, statement: ir.Deterministic, rows: Rows, elements: Ids) -> None:
        name, value = statement.target.name, self.scope.cells(statement.value, rows)
        if statement.link:
            value = INVERSE_LINKS[statement.link](value)
        if long_axes(value) != without_ones(elements.shape[1:]):
            left, right = describe(elements.shape[1:]), describe(value.shape[1:])
            raise Error(f"the left side is {left}, but the right side is {right}", statement.span)
        self._define(statement, elements, value.ids.reshape(len(value), *elements.shape[1:]))
        given = Cells(self.graph, self.supplied[name].ravel()[elements])
        computed = Cells(self.graph, self._cells(statement, elements))
        if (clash := (given.ids != UNDEFINED) & ~np.isclose(given.value, computed.value)).any():
            raise Error(
                f"{self.model.element_at(name, elements[clash][0])} is computed here, "
                f"but is also {given.value[clash][0]:g} in the data",
                statement.target.span,
                _instead_of_data(statement),
            )

    def stochastic(self, statement: ir.Stochastic, rows: Rows, elements: Ids) -> None:
        graph, factor = self.graph, self.factor(statement, rows, elements)
        x = Cells(graph, factor.x)
        if (computed := (x.resolved != x.ids) & ~x.known).any():
            name = self.model.element_at(statement.target.name, factor.elements[computed][0])
            raise Consequence(
                f"{name} is defined by both <- and ~, and depends on an unknown",
                statement.target.span,
                "Only a transformation of the data may also have a distribution.",
            )
        factor = replace(factor, x=x.resolved)
        observed = ~factor.rows_with(~graph.known, factor.x)
        self.model.factors += [replace(each, observed=True) for each in factor.where(observed)]
        for unknown in factor.where(~observed):
            if special := observable.lookup(statement.distribution):
                self._define(statement, unknown.elements, special.function(*unknown.arguments(graph)).ids)
            elif unknown.distribution.name == "dloglik":  # its term counts whatever the node's value
                self._define(statement, unknown.elements, graph.literals(0))
                self.model.factors.append(replace(unknown, observed=True))
            else:
                self.model.add_unknown(unknown)

    def constrain(self, statement: ir.Constrain, rows: Rows) -> None:
        sides = [self.scope.scalar(each, rows).broadcast_to((rows.count,)) for each in statement.operands]
        for left, symbol, right in zip(sides, statement.operators, sides[1:], strict=False):
            low, high = (left, right) if symbol.startswith("<") else (right, left)
            self.model.constraints.append(Constraint(low.ids, high.ids, statement.span, "=" not in symbol))

    def factor(self, statement: ir.Stochastic, rows: Rows, elements: Ids) -> Factor:
        distribution = self.distribution(statement)
        parameters, event = self.parameters(statement, rows)
        if without_ones(elements.shape[1:]) != without_ones(event):
            left, right = describe(elements.shape[1:]), describe(event)
            hint = "" if event else "Put the statement in a loop over the elements."
            message = f"the left side is {left}, but {distribution.name} gives {right}"
            raise Error(message, statement.span, hint)
        if distribution is observable.DSUM.distribution and event:  # each element is a sum of its own
            terms = parameters[0].broadcast_to((rows.count, *parameters[0].shape[1:]))
            parameters, event = [terms.reshape(elements.size, -1)], ()
        elements = elements.reshape(-1, *event)
        given = tuple(each.ids for each in parameters)
        bounds = self._bounds(statement, distribution, rows, event)
        factor = Factor(statement, distribution, self._cells(statement, elements), elements, given, *bounds)
        return kept_from_underflow(self.model.graph, factor)

    def distribution(self, statement: ir.Stochastic) -> Distribution:
        if special := observable.lookup(statement.distribution):
            return special.distribution
        return distributions.lookup(statement.distribution, self.scope.dialect)

    def parameters(self, statement: ir.Stochastic, rows: Rows) -> tuple[list[Cells], Shape]:
        """The arguments, each with the rank that it should have, and the shape that they imply for x."""
        distribution = self.distribution(statement)
        call = in_order(statement.distribution, distribution.parameters)
        values = [self.scope.value(each, rows) for each in call.arguments]
        if call.function == "sum":
            return [join(*(self.scope.padded(each, 0) for each in values))], ()
        padded = call.function in ZERO_PADDED
        cells = [self.scope.padded(each, 0) if padded else each.even() for each in values]
        if call.function == "dsum":
            with shape_faults("dsum", call.span):
                terms = stack(align(*cells))
            event = without_ones(terms.shape[1:-1])
            return [terms.reshape(len(terms), *event, len(cells))], event
        for place, rank in enumerate(distribution.ranks or (0,) * len(cells)):
            with shape_faults(f"argument {place + 1} of {call.function}", call.arguments[place].span):
                cells[place] = _as_rank(cells[place], rank)
        with shape_faults(call.function, call.span):
            event = distribution.event(*(each.shape[1:] for each in cells)) if distribution.event else ()
        return cells, event

    def _bounds(
        self, statement: ir.Stochastic, distribution: Distribution, rows: Rows, event: Shape
    ) -> tuple[Interval, Interval]:
        """The truncation and the censoring."""
        truncation = censoring = Interval()
        for bounds in statement.bounds:
            if observable.lookup(statement.distribution):
                raise Error(f"{statement.distribution.function} takes no bounds", bounds.span)
            ends = Interval(self._bound(bounds.lower, rows, event), self._bound(bounds.upper, rows, event))
            if bounds.kind != "T" or distribution.name == "dflat":  # dflat has no mass to divide by
                censoring = censoring.within(ends, self.graph)
            elif distribution.log_mass:
                truncation = ends
                if distribution.signed_time:
                    _refuse_half_deadline(bounds, *ends.cells(self.graph))
            else:
                raise Error(f"{distribution.name} cannot be truncated with T(,)", bounds.span)
        return truncation, censoring

    def _bound(self, end: ir.Expression | None, rows: Rows, event: Shape) -> Ids | None:
        if end is None:
            return None
        cells = self.scope.cells(end, rows)
        if long_axes(cells) not in ((), without_ones(event)):
            message = f"this bound is {describe(cells.shape[1:])}, but the node is {describe(event)}"
            raise Error(message, end.span)
        return cells.ids.reshape(len(cells), *(event if long_axes(cells) else (1,) * len(event)))

    def _cells(self, statement: ir.Stochastic | ir.Deterministic, elements: Ids) -> Ids:
        return self.scope.variables[statement.target.name].ravel()[elements]

    def _define(self, statement: ir.Stochastic | ir.Deterministic, elements: Ids, values: Ids) -> None:
        cells, values = self._cells(statement, elements), np.broadcast_to(values, elements.shape)
        if (circular := self.graph.connect(cells.ravel(), values.ravel())).any():
            name = self.model.element_at(statement.target.name, elements.ravel()[circular][0])
            raise Error(f"{name} is defined in terms of itself", statement.span)


def _instead_of_data(statement: ir.Deterministic) -> str:
    """For `log(y) ~ d`, leaving y out would quietly turn the observation into an unknown."""
    linear = f"{statement.link}_{statement.target.name}"
    if isinstance(statement.value, ir.Variable) and statement.value.name == linear:
        return f"Give its {statement.link} as the data, under the name {linear}."
    return "Remove it from the data, or make that element NA."


def _refuse_half_deadline(bounds: ir.Bounds, lower: Cells | None, upper: Cells | None) -> None:
    """`T(, 2)` on a signed time reads like a deadline, but would leave the negative responses without one."""
    only = upper if lower is None else -lower if upper is None else None
    if only is not None and not (only.value <= 0).all():
        raise Error(
            "this bound would limit the times of one response only, since the other's have the opposite sign",
            bounds.span,
            "For a deadline d, write T(-d, d). If only positive responses were kept, write T(0, d).",
        )


def _as_rank(cells: Cells, rank: int) -> Cells:
    if rank < 2:
        return as_vector(cells) if rank else as_scalar(cells)
    if (first := with_rank(cells.ids[0], rank)) is None:
        raise ValueError(f"a matrix is needed, not {describe(cells.shape[1:])}")
    return cells.reshape(len(cells), *first.shape)
