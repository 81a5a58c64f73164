"""Recognise the tricks by which BUGS users write what the language has no statement for.

Each is told by how its parameter is computed, and never by what the nodes are called.
"""

import numpy as np

from dsl.backend.binding.factors import BoundModel, Factor
from dsl.backend.binding.observable import OBSERVABLES
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Graph, Ids, Op, joined
from dsl.grammar import ir

TRIED_PATTERNS = 16  # of true and false, for the comparisons that a probability is made of
SMOOTH_OPS = (ops.ILOGIT, ops.PHI, ops.EXP, ops.ICLOGLOG)  # a probability made by one is no test
SUMS = (ops.ADD, ops.SUBTRACT, ops.NEGATE)
PRODUCTS = (ops.MULTIPLY, ops.TIMES, ops.DIVIDE)
DEEPEST_FORMULA = 24  # operations to look through for a logarithm; a recurrence would never end
TRICK_VALUES = {"dpois": 0, "dbern": 1}


def is_computed(model: BoundModel, name: str, elements: Ids) -> bool:
    """Whether `<-` gives these observed elements their values, rather than the data that were supplied."""
    supplied = model.supplied.values.get(name)
    if supplied is None or supplied.size != model.variables[name].size:
        return supplied is None
    return bool(np.isnan(supplied.ravel()[elements]).any())


def is_set_by_the_text(model: BoundModel, factor: Factor) -> bool:
    """Whether the model itself gives a factor its values, as in `ones[i] <- 1`, so that they are no data."""
    name = factor.statement.target.name

    def is_constant(value: ir.Expression) -> bool:
        if isinstance(value, ir.Call) and value.function == "rep":
            return is_constant(value.arguments[0])
        return isinstance(value, ir.Number)

    values = [
        statement.value
        for statement in ir.statements(model.program.data + model.program.model)
        if isinstance(statement, ir.Deterministic) and statement.target.name == name
    ]
    return bool(values) and all(map(is_constant, values)) and is_computed(model, name, factor.elements)


def is_test(model: BoundModel, factor: Factor) -> bool:
    """Whether the parents settle the value for certain, as in `dinterval(a, b)` or `dbern(step(b - a))`."""
    if factor.statement.distribution.function in OBSERVABLES:
        return True
    return factor.distribution.name in ("dbern", "dbin") and _is_zero_or_one(model, factor.parameters[0])


def _is_zero_or_one(model: BoundModel, chance: Ids) -> bool:
    """Whether the unknowns reach these cells only through comparisons, and leave nothing to chance.

    Trying some outcomes of the comparisons covers every spelling: products, `ifelse`, `1 - step`, masks.
    """
    graph = model.graph
    makers = [graph.nodes[index].op for index in graph.owners(chance)]
    if not makers or any(op.random or op in SMOOTH_OPS for op in makers):
        return False
    comparisons = joined([node.ids for node in graph.nodes if node.op.jumps and node.op.range == ops.UNIT])
    if not comparisons.size:
        return False
    reached = Cone(graph, [chance], [comparisons, model.unknowns]).reached
    if reached[model.unknowns].any():
        return False
    comparisons = comparisons[reached[comparisons]]
    share_true = np.linspace(0, 1, TRIED_PATTERNS)[:, None]
    outcomes = np.random.default_rng(0).random((TRIED_PATTERNS, len(comparisons))) < share_true
    (chances,) = Program(graph, [chance], [comparisons]).evaluate(TRIED_PATTERNS, [outcomes.astype(float)])
    return not ((chances > 0) & (chances < 1)).any()


def may_be_written_density(model: BoundModel, factor: Factor) -> bool:
    """Whether observed rows may only be a way to add a term to the density: the zeros or ones trick.

    Supplied zeros are suspect only if their rate has the form of `C - log(L)`, and supplied ones only if
    their chance has the form of `L / C` or `exp(log(...) + ...)`. Real data may be all alike too.
    """
    graph, distribution = model.graph, factor.distribution.name
    if distribution == "dloglik":
        return True
    if distribution not in TRICK_VALUES or (graph.value[factor.x] != TRICK_VALUES[distribution]).any():
        return False
    parameter = Cells(graph, factor.parameters[0])
    if parameter.known.all() or is_test(model, factor):
        return False
    if is_set_by_the_text(model, factor):
        return True
    if distribution == "dpois":
        return _is_offset(graph, parameter.resolved) or _has_logarithm(graph, parameter.resolved)
    divisors = parameter[parameter.made_by(ops.DIVIDE)].operand(1).value
    exponents = parameter[parameter.made_by(ops.EXP)].operand(0).resolved
    return bool(divisors.size and (divisors == divisors[0]).all()) or _has_logarithm(graph, exponents)


def _reached_through(graph: Graph, cells: Ids, passable: tuple[Op, ...]) -> Ids:
    """These cells, and the operands that only these operations lie between."""
    found = pending = np.unique(cells)
    for _ in range(DEEPEST_FORMULA):
        operands = []
        for op in passable:
            made = Cells(graph, pending[Cells(graph, pending).made_by(op)])
            operands += [made.operand(side).resolved for side in range(1 if op is ops.NEGATE else 2)]
        pending = np.setdiff1d(joined(operands), found)
        found = np.union1d(found, pending)
    return found


def _is_offset(graph: Graph, rates: Ids) -> bool:
    """Whether a rate is a sum with a fixed term, or has a term taken away. A real rate seldom is."""
    terms = Cells(graph, _reached_through(graph, rates[~graph.known[rates]], SUMS))
    return bool((terms.known | terms.made_by(ops.SUBTRACT) | terms.made_by(ops.NEGATE)).any())


def _has_logarithm(graph: Graph, cells: Ids) -> bool:
    makers = graph.owners(_reached_through(graph, cells, SUMS + PRODUCTS))
    return any("log" in graph.nodes[index].op.name.split("_") for index in makers)
