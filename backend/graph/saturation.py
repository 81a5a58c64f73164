"""Strict inequalities at the limit of a function that levels off.

`ilogit(a) < 1` holds for every finite a, though from a = 37 the left side rounds to 1. So `at_most` settles
such an inequality from the function's range, and computes nothing. But the limit is truly reached where the
argument is infinite: `exp(log(k)) > 0` is false at k = 0.
"""

import math

import numpy as np

from dsl.backend.graph import ops
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells, apply, broadcast

LEVELLING = (ops.EXP, ops.SOFTPLUS, ops.ILOGIT, ops.PHI, ops.ICLOGLOG)
DEEPEST = 12  # operations that are looked through; people write an inequality with far fewer


def strictly_below(low: Cells, high: Cells) -> Cells:
    """Whether `low < high`, as it would be without rounding."""
    low, high = broadcast(low, high)
    test = sym.at_most(low, high, strict=True)
    is_close = high.limits()[0] - low.limits()[1] <= np.finfo(float).eps
    if not test.is_literal(1).all() or not is_close.any():
        return test
    return sym.where(_is_short_of_limits(low, DEEPEST) * _is_short_of_limits(high, DEEPEST), 1, low < high)


def _is_short_of_limits(cells: Cells, depth: int) -> Cells:
    """Whether each levelling function that gives a cell its range has a finite argument."""
    graph = cells.graph
    found = cells.lift(1).broadcast_to(cells.shape).ids.copy()
    makers = (graph.nodes[index] for index in graph.owners(cells.resolved))
    for op, arity in {node.op: len(node.args) for node in makers}.items():
        own = cells.made_by(op)
        if op in LEVELLING:
            found[own] = (sym.absolute(cells[own].operand(0)) < math.inf).ids
        elif op.spread and depth:  # it passes on the ranges of its operands
            for place in range(arity):
                tests = _is_short_of_limits(cells[own].operand(place), depth - 1).reshape(int(own.sum()), -1)
                all_finite = apply(ops.EQUAL, tests.sum(), tests.shape[1])
                found[own] = (Cells(graph, found[own]) * all_finite).ids
    return Cells(graph, found)
