"""OpenBUGS's `cumulative(s, v)`, `density(s, v)` and `deviance(s, v)`: node s's distribution, at v."""

from dataclasses import replace

import numpy as np

from dsl.backend.binding.factors import Factor, Interval
from dsl.backend.binding.rows import Rows, in_even_groups
from dsl.backend.binding.statements import Statements
from dsl.backend.binding.variables import Definition
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.store import UNDEFINED, Graph, Ids
from dsl.grammar import ir
from dsl.grammar.errors import Error


def nodes_asked_about(definition: Definition) -> set[str]:
    calls = (node for node in ir.walk(*ir.inputs(definition.statement)) if isinstance(node, ir.Call))
    return ir.names(*(node for call in calls if call.function in FORMULAS for node in call.arguments[:1]))


def _cumulative(factor: Factor, graph: Graph) -> Cells:
    if not factor.distribution.log_mass:
        raise Error(f"{factor.distribution.name} has no cumulative distribution function", factor.span)
    return sym.exp(factor.log_mass(graph, Interval(upper=factor.x)))


FORMULAS = {
    "cumulative": _cumulative,
    "density": lambda factor, graph: sym.exp(factor.log_density(graph)),
    "deviance": lambda factor, graph: -2 * factor.log_density(graph),
}


def evaluate(
    statements: Statements, definitions: dict[str, list[Definition]], call: ir.Call, rows: Rows
) -> Cells:
    scope = statements.scope
    refusal = Error(f"{call.function} takes a scalar stochastic node and a value", call.span)
    if len(call.arguments) != 2 or not isinstance(node := call.arguments[0], ir.Variable):
        raise refusal
    nodes, values = (
        scope.scalar(argument, rows).broadcast_to((rows.count,)).ids for argument in call.arguments
    )
    result = np.full(rows.count, UNDEFINED)

    def fill(statement: ir.Stochastic, own_rows: Rows, elements: Ids) -> None:
        cells = scope.variables[node.name].ravel()[elements].ravel()
        asking, order = np.flatnonzero(np.isin(nodes, cells)), np.argsort(cells)
        defining = order[np.searchsorted(cells, nodes[asking], sorter=order)]

        def at_values(chosen: Ids, group: Rows) -> None:
            factor = statements.factor(statement, group, elements[defining[chosen]])
            factor = replace(factor, x=values[asking[chosen]], censoring=Interval())
            result[asking[chosen]] = FORMULAS[call.function](factor, scope.graph).ids

        if asking.size:
            in_even_groups(own_rows.take(defining), at_values)

    for definition in definitions.get(node.name, ()):
        statement = definition.statement
        if isinstance(statement, ir.Stochastic) and not statements.distribution(statement).event:
            for own_rows, elements in definition.groups:
                if elements.size == own_rows.count:
                    fill(statement, own_rows, elements)
    if (result == UNDEFINED).any():
        raise refusal
    return Cells(scope.graph, result)
