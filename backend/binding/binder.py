"""Bind statements to data: lay out each variable, then build each statement's cells in dependency order."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dsl.backend import distributions
from dsl.backend.binding import observable
from dsl.backend.binding.expressions import (
    Evaluator,
    Uneven,
    fitted,
    in_even_groups,
    open_mesh,
    shape_faults,
    with_rank,
)
from dsl.backend.binding.factors import BoundModel, Constraint, Factor, Interval
from dsl.backend.binding.rows import Rows, element_name
from dsl.backend.distributions import Distribution
from dsl.backend.functions import INVERSE_LINKS
from dsl.backend.functions.base import as_scalar, as_vector, describe, join, long_axes
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone, strong_components
from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import LEAF, UNDEFINED, Graph, Ids, Shape
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error
from dsl.grammar.limits import ELEMENTS

Blocks = tuple[ir.Loop | ir.If, ...]
ZERO_PADDED = {"dcat"}  # a category of probability zero changes nothing


@dataclass(eq=False)
class Definition:
    """A relation, and once its variable is laid out, the elements that groups of its rows define."""

    statement: ir.Stochastic | ir.Deterministic
    blocks: Blocks
    groups: list[tuple[Rows, Ids]]

    @property
    def name(self) -> str:
        return self.statement.target.name

    @property
    def sizing(self) -> set[str]:
        """The names that decide which elements it defines."""
        limits = (each for block in self.blocks for each in ir.inputs(block))
        return ir.names(*limits, *ir.children(self.statement.target)) - self._counters

    @property
    def reads(self) -> set[str]:
        return ir.names(*ir.inputs(self.statement)) - self._counters

    @property
    def _counters(self) -> set[str]:
        return {block.counter for block in self.blocks if isinstance(block, ir.Loop)}


class Binder:
    def __init__(
        self,
        program: ir.Program,
        statements: tuple[ir.Statement, ...],
        data: DataFile,
        dialect: ir.Dialect | None,
    ) -> None:
        self.graph = Graph()
        self.scope = Evaluator(self.graph, data, dialect)
        self.declared = {each.name: each for each in program.declarations}
        self.relations = list(ir.relations(statements))
        self.definitions: dict[str, list[Definition]] = defaultdict(list)
        for statement, blocks in self.relations:
            if not isinstance(statement, ir.Constrain):
                self.definitions[statement.target.name].append(Definition(statement, blocks, []))
        self.scope.defined = set(self.definitions)
        self.model = BoundModel(
            program, dialect, data, data, self.graph, self.scope.variables, list(self.definitions)
        )
        self.rows: dict[tuple[int, ...], Rows] = {(): Rows()}
        self.supplied: dict[str, Ids] = {}

    def bind(self) -> BoundModel:
        everything = [each for own in self.definitions.values() for each in own]
        deterministic = [each for each in everything if isinstance(each.statement, ir.Deterministic)]
        for tasks in strong_components([*self.definitions, *deterministic], self._needs):
            self._run(tasks)
        for definition in everything:
            if isinstance(definition.statement, ir.Stochastic):
                self._each_group(definition, self._stochastic)
        for statement, blocks in self.relations:
            if isinstance(statement, ir.Constrain) and (rows := self._rows(blocks)).count:
                self._constrain(statement, rows)
        self.model.follow_links()
        return self.model

    def _sized_by_value(self, name: str) -> bool:
        """Whether it is a bare name, which in JAGS takes its shape from the right side."""
        first, *others = self.definitions[name]
        bare = first.statement.target.subscripts is None and not others
        return bare and name not in self.declared and name not in self.scope.data.values

    def _needs(self, task: str | Definition) -> list[str | Definition]:
        """A name stands for the task of laying it out, and a definition for that of evaluating it."""
        if isinstance(task, Definition):
            return [task.name, *self._values_of(task.reads)]
        own = self.definitions[task]
        names = set().union(*(each.sizing for each in own))
        if task in self.declared:
            names |= ir.names(*ir.children(self.declared[task]))
        if self._sized_by_value(task) and self._may_be_array(own[0].statement):
            names |= own[0].reads
        return self._values_of(names)

    def _may_be_array(self, statement: ir.Stochastic | ir.Deterministic) -> bool:
        return isinstance(statement, ir.Deterministic) or self._distribution(statement).event is not None

    def _values_of(self, names: set[str]) -> list[str | Definition]:
        defined = sorted(names & self.definitions.keys())
        own = (each for name in defined for each in self.definitions[name])
        return [*defined, *(each for each in own if isinstance(each.statement, ir.Deterministic))]

    def _run(self, tasks: list[str | Definition]) -> None:
        names = [each for each in tasks if isinstance(each, str)]
        definitions = sorted(
            (each for each in tasks if isinstance(each, Definition)),
            key=lambda each: each.statement.span.start,
        )
        circular = len(tasks) > 1 or tasks[0] in self._needs(tasks[0])
        for name in names:
            self._lay_out(name, circular)
        for definition in definitions:
            self._each_group(definition, self._deterministic)
        if circular and definitions:
            self._settle(definitions)

    def _rows(self, blocks: Blocks) -> Rows:
        key = tuple(map(id, blocks))
        if key not in self.rows:
            outer = self._rows(blocks[:-1])
            self.rows[key] = self._enter(blocks[-1], outer) if outer.count else outer
        return self.rows[key]

    def _enter(self, block: ir.Loop | ir.If, outer: Rows) -> Rows:
        if isinstance(block, ir.If):
            kept = self.scope.integers(block.condition, outer, "the condition").ravel() >= 1
            return outer.take(np.flatnonzero(np.broadcast_to(kept, outer.count)))
        if block.counter in outer.counters:
            raise Error(
                f"{block.counter} is already the counter of an outer loop", block.span, "Rename one of them."
            )
        if isinstance(block.values, ir.Range):
            first, counts = (
                np.broadcast_to(each, outer.count) for each in self.scope.ends(block.values, outer)
            )
            ELEMENTS.check(counts.sum(dtype=float), "this loop", block.values.span)
            parents, steps = ragged_ranges(counts)
            return outer.nested(block.counter, parents, first[parents] + steps)

        def listed(chosen: Ids, group: Rows) -> tuple[Ids, Ids]:
            values = self.scope.integers(block.values, group, "the loop's value")
            values = np.broadcast_to(values.reshape(len(values), -1), (group.count, values[0].size))
            return chosen.repeat(values.shape[1]), values.ravel()

        return outer.nested(
            block.counter, *map(np.concatenate, zip(*in_even_groups(outer, listed), strict=True))
        )

    def _lay_out(self, name: str, circular: bool) -> None:
        """Find the variable's shape and who defines each element, and give each a cell."""
        own, data = self.definitions[name], self.scope.data
        if name in data.unusable:
            self.scope.array(own[0].statement.target)
        targets = [(each, group) for each in own for group in self._targets(each)]
        given = self.scope.supplied(data.values[name]) if name in data.values else None
        shape = self._shape(name, given, targets, circular)
        cells = np.full(shape, UNDEFINED) if given is None else given.reshape(shape)
        self.supplied[name] = cells.copy()
        definers = {kind: np.zeros(cells.size, bool) for kind in (ir.Stochastic, ir.Deterministic)}
        for definition, (rows, subscripts) in targets:
            target = definition.statement.target
            slots = (None,) * len(shape) if target.subscripts is None else target.subscripts
            elements = fitted(np.arange(cells.size).reshape(shape), target, len(slots))
            subscripts = [
                self.scope.subscript(None, rows, length) if slot is None else each
                for slot, each, length in zip(slots, subscripts or slots, elements.shape, strict=True)
            ]
            index = open_mesh(target, subscripts, elements.shape, rows)
            elements = elements[index] if index else elements[None]
            elements = np.broadcast_to(elements, (rows.count, *elements.shape[1:]))
            self._claim(definition, elements, definers[type(definition.statement)], shape)
            definition.groups += [(rows, elements)] if elements.size else []
        fresh = (
            definers[ir.Deterministic] | (definers[ir.Stochastic] & (cells.ravel() == UNDEFINED))
        ).reshape(shape)
        cells[fresh] = self.graph.leaves((int(fresh.sum()),))
        self.scope.variables[name] = cells

    def _targets(self, definition: Definition) -> list[tuple[Rows, list]]:
        def subscripts(_: Ids, group: Rows) -> tuple[Rows, list]:
            found = [
                self.scope.subscript(each, group, None)
                for each in definition.statement.target.subscripts or ()
            ]
            for present in (each.present for each in found if each.present is not None):
                raise Uneven(present.sum(axis=1))
            return group, found

        rows = self._rows(definition.blocks)
        return list(in_even_groups(rows, subscripts)) if rows.count else []

    def _shape(
        self,
        name: str,
        given: Ids | None,
        targets: list[tuple[Definition, tuple[Rows, list]]],
        circular: bool,
    ) -> Shape:
        first = self.definitions[name][0].statement
        ranks = [
            len(each.statement.target.subscripts)
            for each in self.definitions[name]
            if each.statement.target.subscripts is not None
        ]
        if name in self.declared and self.declared[name].subscripts:
            sizes = (
                self.scope.integers(each, Rows(), "the size") for each in ir.children(self.declared[name])
            )
            shape = tuple(max(0, int(each.flat[0])) for each in sizes)
            if given is not None and long_axes(Cells(self.graph, given[None])) != tuple(
                each for each in shape if each != 1
            ):
                raise Error(
                    f"{name} is declared with size {shape}, but has size {given.shape} in the data",
                    self.declared[name].span,
                )
        elif given is not None:
            shape = fitted(given, first.target, ranks[0]).shape if ranks else given.shape
        elif ranks:
            extent = np.zeros(ranks[0])
            for definition, (_, subscripts) in targets:
                target = definition.statement.target
                if len(subscripts) not in (0, len(extent)):
                    raise Error(
                        f"{name} has {len(subscripts)} subscript(s) here, but {len(extent)} elsewhere",
                        target.span,
                    )
                extent = np.maximum(extent, [each.positions.max(initial=-1) + 1 for each in subscripts] or 0)
            if (
                targets
                and not extent.all()
                and any(None in (each.statement.target.subscripts or ()) for each, _ in targets)
            ):
                raise Error(
                    f"the size of {name} is not known",
                    first.target.span,
                    f"Write the range out, as in {name}[1:K].",
                )
            shape = tuple(map(int, extent))
        elif targets and self._sized_by_value(name) and self._may_be_array(first) and not circular:
            rows = targets[0][1][0]
            if isinstance(first, ir.Deterministic):
                shape = long_axes(self.scope.cells(first.value, rows))
            else:
                shape = self._parameters(first, self._distribution(first), rows)[1]
        else:
            shape = ()
        ELEMENTS.check(np.prod(shape, dtype=float), name, first.target.span)
        return shape

    def _claim(self, definition: Definition, elements: Ids, claimed: np.ndarray, shape: Shape) -> None:
        flat = elements.ravel()
        before, repeated = int(claimed.sum()), flat[claimed[flat]]
        claimed[flat] = True
        if claimed.sum() < before + len(flat):
            twice = repeated[0] if len(repeated) else np.flatnonzero(np.bincount(flat) > 1)[0]
            hint = (
                "Each element may be defined once."
                if len(repeated)
                else "Add the loop's counter to the left side, or move the statement out of the loop."
            )
            message = (
                f"{element_name(definition.name, np.unravel_index(twice, shape))} is defined more than once"
            )
            raise Error(message, definition.statement.target.span, hint)

    def _each_group(self, definition: Definition, bind: object) -> None:
        assert callable(bind)
        for rows, elements in definition.groups:
            list(
                in_even_groups(
                    rows,
                    partial(
                        lambda elements, chosen, group: bind(definition.statement, group, elements[chosen]),
                        elements,
                    ),
                )
            )

    def _deterministic(self, statement: ir.Deterministic, rows: Rows, elements: Ids) -> None:
        name, value = statement.target.name, self.scope.cells(statement.value, rows)
        if statement.link:
            value = INVERSE_LINKS[statement.link](value)
        if long_axes(value) != long_axes(Cells(self.graph, elements)):
            sides = describe(elements.shape[1:]), describe(value.shape[1:])
            raise Error(f"the left side is {sides[0]}, but the right side is {sides[1]}", statement.span)
        self._define(
            statement,
            elements,
            np.broadcast_to(value.ids.reshape(len(value), *elements.shape[1:]), elements.shape),
        )
        given, computed = (
            Cells(self.graph, each[name].ravel()[elements]) for each in (self.supplied, self.scope.variables)
        )
        if (clash := (given.ids != UNDEFINED) & ~np.isclose(given.value, computed.value)).any():
            message = f"{self._name(name, elements[clash][0])} is computed here, but is also {given.value[clash][0]:g} in the data"
            raise Error(message, statement.target.span, "Remove it from the data, or make that element NA.")

    def _define(self, statement: ir.Stochastic | ir.Deterministic, elements: Ids, values: Ids) -> None:
        name = statement.target.name
        circular = self.graph.connect(self.scope.variables[name].ravel()[elements].ravel(), values.ravel())
        if circular.any():
            raise Error(
                f"{self._name(name, elements.ravel()[circular][0])} is defined in terms of itself",
                statement.span,
            )

    def _name(self, name: str, element: int) -> str:
        return element_name(name, np.unravel_index(element, self.scope.variables[name].shape))

    def _settle(self, definitions: list[Definition]) -> None:
        """After statements that read each other: refuse true cycles, and compute what depends on data alone."""
        graph = self.graph
        cone = Cone(graph, [self.scope.variables[each.name] for each in definitions])
        for cycle in cone.cycles():
            names = [
                element_name(each.name, index)
                for each in definitions
                for index in np.argwhere(np.isin(graph.resolve(self.scope.variables[each.name]), cycle))[:6]
            ]
            message = f"these elements are defined in terms of each other: {', '.join(list(dict.fromkeys(names))[:6])}"
            raise Error(
                message,
                definitions[0].statement.span,
                "Check the subscripts: one may need a lag, as in x[t - 1].",
            )
        free = ~graph.known[: graph.size] & (graph.owner[: graph.size] == LEAF)
        if (fixed := np.flatnonzero(cone.reached & cone.computed & ~cone.descendants(free))).size:
            graph.value[fixed] = Program(graph, [fixed]).evaluate(1, [])[0][0]
            graph.known[fixed] = True

    def _distribution(self, statement: ir.Stochastic) -> Distribution:
        special = observable.lookup(statement.distribution)
        return (
            special.distribution
            if special
            else distributions.lookup(statement.distribution, self.scope.dialect)
        )

    def _parameters(
        self, statement: ir.Stochastic, distribution: Distribution, rows: Rows
    ) -> tuple[list[Cells], Shape]:
        """The arguments, each with the rank that it should have, and the shape that they imply for x."""
        call = statement.distribution
        values = [self.scope.value(each, rows) for each in call.arguments]
        cells = [
            self.scope.padded(each, 0) if call.function in ZERO_PADDED else each.even() for each in values
        ]
        if distribution is observable.DSUM.distribution:
            return [join(*cells)], ()
        for place, rank in enumerate(distribution.ranks or (0,) * len(cells)):
            with shape_faults(f"argument {place + 1} of {call.function}", call.arguments[place].span):
                cells[place] = _as_rank(cells[place], rank)
        with shape_faults(call.function, call.span):
            return cells, distribution.event(
                *(each.shape[1:] for each in cells)
            ) if distribution.event else ()

    def _stochastic(self, statement: ir.Stochastic, rows: Rows, elements: Ids) -> None:
        graph, name, distribution = self.graph, statement.target.name, self._distribution(statement)
        parameters, event = self._parameters(statement, distribution, rows)
        truncation, censoring = self._bounds(statement, distribution, rows)
        if long_axes(Cells(graph, elements)) != tuple(each for each in event if each != 1):
            message = f"the left side is {describe(elements.shape[1:])}, but {distribution.name} gives {describe(event)}"
            raise Error(
                message, statement.span, "" if event else "Put the statement in a loop over the elements."
            )
        elements = elements.reshape(rows.count, *event)
        own = self.scope.variables[name].ravel()[elements]
        x = Cells(graph, graph.resolve(own))
        if (computed := (x.ids != own) & ~x.known).any():
            message = f"{self._name(name, elements[computed][0])} is defined by both <- and ~, and depends on an unknown"
            raise Error(
                message,
                statement.target.span,
                "Only a transformation of the data may also have a distribution.",
            )
        factor = Factor(
            statement,
            distribution,
            x.ids,
            elements,
            tuple(each.ids for each in parameters),
            truncation,
            censoring,
        )
        observed = x.known.reshape(rows.count, -1).all(axis=1)
        self.model.factors += [replace(each, observed=True) for each in factor.where(observed)]
        for unknown in factor.where(~observed):
            if special := observable.lookup(statement.distribution):
                value = special.function(*unknown.arguments(graph))
                self._define(statement, unknown.elements, np.broadcast_to(value.ids, unknown.x.shape))
            else:
                self.model.add_unknown(unknown)

    def _bounds(
        self, statement: ir.Stochastic, distribution: Distribution, rows: Rows
    ) -> tuple[Interval, Interval]:
        found = {"T": Interval(), "C": Interval()}
        for bounds in statement.bounds:
            kind = "T" if bounds.kind == "T" else "C"
            if kind == "T" and distribution.log_mass is None and distribution.name != "dflat":
                raise Error(f"{distribution.name} cannot be truncated with T(,)", bounds.span)
            ends = (bounds.lower, bounds.upper)
            evaluate = self.scope.cells if distribution.event else self.scope.scalar
            kind = (
                "C" if distribution.name == "dflat" and not found["C"].ends else kind
            )  # it has no mass to divide by
            found[kind] = Interval(*(end and evaluate(end, rows).ids for end in ends))
        return found["T"], found["C"]

    def _constrain(self, statement: ir.Constrain, rows: Rows) -> None:
        sides = [
            self.scope.scalar(each, rows).broadcast_to((rows.count,)).resolved for each in statement.operands
        ]
        for left, symbol, right in zip(sides, statement.operators, sides[1:], strict=False):
            low, high = (left, right) if symbol.startswith("<") else (right, left)
            self.model.constraints.append(Constraint(low, high, statement.span, strict="=" not in symbol))


def _as_rank(cells: Cells, rank: int) -> Cells:
    if rank < 2:
        return as_vector(cells) if rank else as_scalar(cells)
    if (first := with_rank(cells.ids[0], rank)) is None:
        raise ValueError(f"a matrix is needed, not {describe(cells.shape[1:])}")
    return cells.reshape(len(cells), *first.shape)
