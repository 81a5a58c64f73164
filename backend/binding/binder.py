"""Bind statements to data in dependency order: lay out each variable, then build each statement's cells."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np

from dsl.backend.binding import node_functions
from dsl.backend.binding.expressions import Evaluator
from dsl.backend.binding.factors import BoundModel
from dsl.backend.binding.faults import Faults
from dsl.backend.binding.loops import Blocks, Loops, relations_in_force
from dsl.backend.binding.rows import Rows, in_even_groups
from dsl.backend.binding.statements import Statements
from dsl.backend.binding.variables import Definition, Variables
from dsl.backend.functions.base import long_axes
from dsl.backend.graph.cone import Cone, strong_components
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import LEAF, Graph, Ids, Shape
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error

Task = str | Definition  # a name stands for laying that variable out, and a definition for evaluating it


class Binder:
    def __init__(
        self,
        program: ir.Program,
        block: tuple[ir.Statement, ...],
        data: DataFile,
        dialect: ir.Dialect | None,
        faults: Faults,
    ) -> None:
        self.definitions: dict[str, list[Definition]] = {}
        self.constraints: list[tuple[ir.Constrain, Blocks]] = []
        for statement, blocks in relations_in_force(block, data, dialect):
            if isinstance(statement, ir.Constrain):
                self.constraints.append((statement, blocks))
            else:
                self.definitions.setdefault(statement.target.name, []).append(Definition(statement, blocks))
        self.graph, self.faults = Graph(), faults
        self.scope = scope = Evaluator(self.graph, data, dialect, set(self.definitions))
        self.model = BoundModel(
            program, dialect, data, data, self.graph, scope.variables, [*self.definitions]
        )
        self.read_as_data: set[str] = set()
        self.loops = Loops(scope)
        self.variables = Variables(scope, self.loops, program.declarations)
        self.statements = Statements(self.model, scope, self.variables.supplied)
        of_node = partial(node_functions.evaluate, self.statements, self.definitions)
        scope.special_forms = dict.fromkeys(node_functions.FORMULAS, of_node)

    def bind(self) -> BoundModel:
        everything = [each for own in self.definitions.values() for each in own]
        deterministic = [each for each in everything if not each.stochastic]
        self._schedule([*self.definitions, *deterministic])
        for definition in (each for each in everything if each.stochastic):
            self._evaluate(definition, self.statements.stochastic)
        for statement, blocks in self.constraints:
            with self.faults.collected():
                self._constrain(statement, self.loops.rows(blocks))
        self.model.follow_links()
        return self.model

    def _schedule(self, tasks: list[Task]) -> None:
        members = set(tasks)
        for group in strong_components(
            tasks, lambda task: [each for each in self._needs(task) if each in members]
        ):
            # As in `n <- length(y)` for a loop that defines y: it is y's data that are meant.
            if given := {name for name in self.scope.data.values if name in group} - self.read_as_data:
                self.read_as_data |= given
                self._schedule(group)
                self.read_as_data -= given
            else:
                self._run(group)

    def _needs(self, task: Task) -> list[Task]:
        if isinstance(task, Definition):
            return [task.name, *self._values_of(self._reads(task))]
        own = self.definitions[task]
        names = set().union(*(each.sizing for each in own))
        if declaration := self.variables.declared.get(task):
            names |= ir.names(*ir.children(declaration))
        if self.variables.sized_by_value(own) and self._may_be_array(own[0]):
            names |= self._reads(own[0])
        return self._values_of(names)

    def _reads(self, definition: Definition) -> set[str]:
        asked = node_functions.nodes_asked_about(definition)
        return definition.reads.union(
            *(each.reads for name in asked for each in self.definitions.get(name, ()))
        )

    def _values_of(self, names: set[str]) -> list[Task]:
        defined = sorted((names & self.definitions.keys()) - self.read_as_data)
        return [
            *defined,
            *(each for name in defined for each in self.definitions[name] if not each.stochastic),
        ]

    def _may_be_array(self, definition: Definition) -> bool:
        if not isinstance(statement := definition.statement, ir.Stochastic):
            return True
        with self.faults.collected():
            return statement.distribution.function == "dsum" or bool(
                self.statements.distribution(statement).event
            )
        return False

    def _run(self, tasks: list[Task]) -> None:
        circular = len(tasks) > 1 or tasks[0] in self._needs(tasks[0])
        for name in self._in_sizing_order([each for each in tasks if isinstance(each, str)]):
            with self.faults.collected():
                self.variables.lay_out(self.definitions[name], partial(self._value_shape, circular))
        definitions = [each for each in tasks if isinstance(each, Definition)]
        definitions.sort(key=lambda each: each.statement.span.start)
        for definition in definitions:
            self._evaluate(definition, self.statements.deterministic)
        if circular and definitions and not self.faults.found:
            self._settle(definitions)

    def _in_sizing_order(self, names: list[str]) -> list[str]:
        """Among variables that depend on each other, those whose sizes others need come first."""

        def needs(name: str) -> list[str]:
            return [each for each in names if each in self._needs(name)]

        return [name for group in strong_components(names, needs) for name in group]

    def _value_shape(self, circular: bool, definition: Definition, rows: Rows) -> Shape:
        statement, first = definition.statement, rows.take(np.arange(1))
        if self._may_be_array(definition):
            with suppress(Error) if circular else nullcontext():  # what it reads may have no shape yet
                if isinstance(statement, ir.Deterministic):
                    return long_axes(self.scope.cells(statement.value, first))
                return self.statements.parameters(statement, first)[1]
        return ()

    def _evaluate(self, definition: Definition, bind: Callable[[Any, Rows, Ids], None]) -> None:
        def bind_group(elements: Ids, chosen: Ids, group: Rows) -> None:
            first_node = len(self.graph.nodes)
            bind(definition.statement, group, elements[chosen])
            made = range(first_node, len(self.graph.nodes))
            self.model.written_at |= dict.fromkeys(made, definition.statement.span)

        for rows, elements in definition.groups if definition.name in self.variables.laid_out else ():
            with self.faults.collected():
                in_even_groups(rows, partial(bind_group, elements))

    def _constrain(self, statement: ir.Constrain, rows: Rows) -> None:
        if rows.count:
            in_even_groups(rows, lambda _, group: self.statements.constrain(statement, group))

    def _settle(self, definitions: list[Definition]) -> None:
        """After statements that read each other: refuse true cycles, and compute what the data fix."""
        graph = self.graph
        cone = Cone(graph, [self.scope.variables[each.name] for each in definitions])
        for cycle in cone.cycles():
            self.model.follow_links()
            raise Error(
                f"these elements are defined in terms of each other: {self.model.listed(cycle)}",
                definitions[0].statement.span,
                "Check the subscripts: one may need a lag, as in x[t - 1].",
            )
        free = ~graph.known[: graph.size] & (graph.owner[: graph.size] == LEAF)
        if (fixed := np.flatnonzero(cone.reached & cone.computed & ~cone.descendants(free))).size:
            graph.value[fixed] = Program(graph, [fixed]).evaluate(1, [])[0][0]
            graph.known[fixed] = True
