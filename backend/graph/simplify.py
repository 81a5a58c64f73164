"""Simplify expressions with the values of the data: `0 * x` is nothing, and `1 * x` is x.

A simplified cell is linked to the one that stands for it, so all that read it follow. A rule that fits every
row of an operation is always applied. One that fits some rows breaks up a regular grid, and makes the program
depend on where the zeros are, so it is applied only to the cells that the caller wants.
"""

from collections.abc import Iterator

import numpy as np

from dsl.backend.graph import ops
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.cone import Cone, Part
from dsl.backend.graph.guards import may_be_zero
from dsl.backend.graph.store import Graph, Ids, Mask

PRODUCTS = (ops.MULTIPLY, ops.TIMES)
SUMS = (ops.ADD, ops.SUBTRACT, ops.NEGATE, ops.SUM, ops.CUT)
# For each op: an argument, and the value at which the result is the other argument.
NEUTRAL = {
    ops.ADD: ((0, 0), (1, 0)),
    ops.SUBTRACT: ((1, 0),),
    ops.MULTIPLY: ((0, 1), (1, 1)),
    ops.TIMES: ((0, 1), (1, 1)),
    ops.DIVIDE: ((1, 1),),
    ops.POWER: ((1, 1),),
}


def has_mask(graph: Graph, part: Part) -> bool:
    """Whether the data decide, in some row, what is multiplied, raised or chosen."""
    if part.node.op in (*PRODUCTS, ops.DIVIDE, ops.POWER):
        return any(np.isin(graph.value[arg], (0, 1)).any() for arg in part.args)
    return part.node.op in (ops.WHERE, ops.SELECT) and bool(graph.known[part.args[0]].any())


def zero_cells(cone: Cone, counts: list[Ids]) -> Mask:
    """The cells that are zero whatever the unknowns are. The counts tell where 0 / x might be 0 / 0."""
    bad_divisor = may_be_zero(cone, *counts)
    zero = cone.graph.value[: len(cone.computed)] == 0
    other = ~zero
    for part in cone.parts:
        if part.node.op in PRODUCTS:
            rows = part.reads_any(zero)
        elif part.node.op in SUMS:
            rows = ~part.reads_any(other)
        elif part.node.op is ops.DIVIDE:
            rows = np.broadcast_to(zero[part.args[0]] & ~bad_divisor[part.args[1]], len(part.rows))
        else:
            continue
        zero[part.ids[rows]], other[part.ids[rows]] = True, False
    return zero


def unread_arguments(graph: Graph, zero: Mask, part: Part) -> dict[int, Mask]:
    """By argument: the rows whose result does not depend on it, given the data."""
    if part.node.op in (*PRODUCTS, ops.DIVIDE):
        return dict.fromkeys((0, 1), zero[part.ids[:, 0]])
    if part.node.op is ops.POWER:
        return {0: zero[part.args[1]]}
    if part.node.op is ops.WHERE:
        test = graph.value[part.args[0]]
        return {1: test == 0, 2: np.abs(test) > 0}
    return {}


def simplify(cone: Cone, zero: Mask, wanted: Mask) -> None:
    """Link the cone's cells to simpler ones. A sum that is wanted keeps only the terms that are not zero."""
    graph = cone.graph
    for stated in cone.parts:
        part = Part(stated.index, stated.node, stated.rows, [graph.resolve(arg) for arg in stated.args])
        cells, left = part.ids, np.ones(len(part.rows), bool)
        chosen = wanted[cells[:, 0]]
        for fits, stand_ins, always in _rules(graph, part, zero, chosen):
            if (rows := left & fits & (chosen | always)).any():
                graph.connect(cells[rows].ravel(), np.broadcast_to(stand_ins, cells.shape)[rows].ravel())
                left &= ~rows


def _rules(graph: Graph, part: Part, zero: Mask, chosen: Mask) -> Iterator[tuple[Mask, Ids, bool]]:
    """The rows that a rule fits, the cells that stand for theirs, and whether to apply it unasked."""
    op, args, count = part.node.op, part.args, len(part.rows)

    def only(rows: Mask, results: Cells) -> Ids:
        stand_ins = part.ids
        stand_ins[rows] = results.ids.reshape(len(results), -1)
        return stand_ins

    def arguments_of(rows: Mask) -> list[Cells]:
        return [Cells(graph, arg) for arg in part.restricted(rows).args]

    known = np.ones(count, bool)
    for arg in args:
        known &= graph.known[arg].reshape(len(arg), -1).all(axis=1)
    if known.any():
        yield known, only(known, apply(op, *arguments_of(known))), True
    if (nothing := zero[part.ids[:, 0]]).any():
        yield nothing, graph.literals(0), bool(nothing.all())
    for place, value in NEUTRAL.get(op, ()):
        fits = graph.value[args[place]] == value
        # Data that merely happen to be neutral, such as a prior mean of 0, should not shape the program.
        is_switch = graph.literal[args[place]].all() or (op in PRODUCTS and len(fits) == 1)
        yield fits, args[1 - place][:, None], bool(fits.all() and is_switch)
    if op is ops.POWER and (fits := graph.value[args[1]] == 0).any():
        yield fits, graph.literals(1), bool(fits.all())
    if op is ops.WHERE:
        for unread, fits in unread_arguments(graph, np.empty(0, bool), part).items():
            yield fits, args[3 - unread][:, None], bool(fits.all())
    if op is ops.SELECT and (fits := graph.known[args[0]] & ~known).any():
        yield fits, only(fits, sym.pick(*arguments_of(fits))), True
    if op is ops.SUM and chosen.any():
        terms = np.broadcast_to(args[0], (count, args[0].shape[1]))
        counts = (graph.value[terms] != 0).sum(axis=1)
        for fits in (chosen & (counts <= 1), chosen & (counts > 1) & (counts < terms.shape[1])):
            if fits.any():
                yield fits, only(fits, _without_zeros(graph, terms[fits]).sum()), False


def _without_zeros(graph: Graph, terms: Ids) -> Cells:
    """Each row's terms that are not zero, padded with zeros to the length of the longest."""
    zero = graph.value[terms] == 0
    order = np.argsort(zero, axis=1, kind="stable")[:, : (~zero).sum(axis=1).max()]
    return Cells(graph, np.take_along_axis(np.where(zero, graph.literals(0), terms), order, axis=1))
