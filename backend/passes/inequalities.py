"""Find the inequalities between unknowns that a model states in a roundabout way.

    one ~ dbern(step(b - a) * step(c - b))        says  a <= b  and  b <= c
    constrain inprod(x[], contrast[]) > 0         with contrast = (1, -1, 0), says  x[2] < x[1]
    one ~ dinterval(b - a, 0)                     says  a < b

As a constraint between the nodes themselves, each can be kept by a bijection. As it was written, it is a jump
or a wall, which is slow, and near-impossible to start within when there are many.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import Constraint, Factor
from dsl.backend.binding.intervals import WITH_INTERVALS
from dsl.backend.functions.arrays import PRODUCT
from dsl.backend.functions.scalars import AND, OR
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, broadcast
from dsl.backend.graph.cone import Part
from dsl.backend.graph.store import Floats, Graph, Ids, Mask, joined, take_rows
from dsl.backend.passes.terms import SCALED_SIDES, SIGNS

DEEPEST = 12  # operations that are looked through; people write an inequality with far fewer
COMPARISONS = (ops.LESS, ops.LESS_EQUAL)


def read_step_constraints(graph: Graph, roles: Roles) -> None:
    """Where the data are impossible unless a comparison has one outcome, make that a constraint."""
    if not any(node.op in COMPARISONS for node in graph.nodes):
        return
    for factor in roles.observed:
        if factor.distribution.discrete and not factor.distribution.ranks:
            for tests, outcome in _forced_comparisons(graph, *_ruled_out_values(graph, factor)):
                roles.constraints += _settle(graph, roles, factor, tests, outcome)
    roles.follow_links(graph)


def read_linear_constraints(graph: Graph, roles: Roles) -> None:
    """Restate the constraints and observed intervals that come down to one or two unknowns."""
    restated = []
    for constraint in roles.constraints:
        plain, low, high = _plain_sides(graph, roles, constraint.low, constraint.high)
        restated += [replace(constraint, low=low, high=high) if plain.any() else constraint]
    for factor in roles.observed:
        conditions = (
            factor.conditions(graph, with_bounds=False) if factor.distribution in WITH_INTERVALS else []
        )
        for condition in conditions:
            stated_low, stated_high = (side.resolved.ravel() for side in broadcast(*condition[:2]))
            _, low, high = _plain_sides(graph, roles, stated_low, stated_high)
            if (new := (low != stated_low) | (high != stated_high)).any():
                restated.append(Constraint(low[new], high[new], factor.span))
    roles.constraints = restated


def _ruled_out_values(graph: Graph, factor: Factor) -> tuple[Ids, Ids]:
    """The parameters that cannot be 0, and those that cannot be 1. The distribution's own density tells."""
    ruled_out: dict[int, list[Ids]] = {0: [], 1: []}
    for place, parameter in enumerate(factor.parameters):
        for value, cells in ruled_out.items() if not graph.known[parameter].all() else ():
            tried = (*factor.parameters[:place], graph.literals(value)[None], *factor.parameters[place + 1 :])
            if all(graph.known[ids].all() for ids in tried):
                impossible = replace(factor, parameters=tried).log_density(graph).value == -np.inf
                cells.append(np.broadcast_to(parameter, len(factor))[impossible])
    return joined(ruled_out[0]), joined(ruled_out[1])


def _forced_comparisons(graph: Graph, not_zero: Ids, not_one: Ids) -> Iterator[tuple[Part, bool]]:
    """Follow what these cells cannot be through products and logic, to comparisons and their outcomes."""
    pending = {0: not_zero, 1: not_one}
    seen = {value: np.zeros(graph.size, bool) for value in pending}
    while any(cells.size for cells in pending.values()):
        below: dict[int, list[Ids]] = {0: [], 1: []}
        for value, cells in pending.items():
            cells = np.unique(cells[~seen[value][cells]])
            seen[value][cells] = True
            for part in _makers(graph, cells):
                if part.node.op in COMPARISONS:
                    yield part, value == 0
                for operands, their_value in _operands_ruled_out(graph, part, value):
                    below[their_value].append(operands)
        pending = {value: joined(cells) for value, cells in below.items()}
        pending = {value: cells[~graph.known[cells]] for value, cells in pending.items()}


def _operands_ruled_out(graph: Graph, part: Part, value: int) -> Iterator[tuple[Ids, int]]:
    """Given that the part's cells are not this value: operands, and the value that they cannot be."""
    op, args = part.node.op, part.args
    if op in ((ops.MULTIPLY, ops.TIMES, PRODUCT, AND) if value == 0 else (OR,)):
        yield from ((arg, value) for arg in args)
    elif op is ops.DIVIDE and value == 0:
        yield args[0], 0
    elif op is ops.SUBTRACT:
        yield args[1][graph.value[args[0]] == 1], 1 - value
    elif op is ops.WHERE:
        test, yes, no = args
        yield test[graph.value[no] == value], 0
        yield test[graph.value[yes] == value], 1


def _makers(graph: Graph, cells: Ids) -> Iterator[Part]:
    """For each node that makes some of these cells, a part with a row for each of them, in their order."""
    for index in graph.owners(cells):
        node = graph.nodes[index]
        rows = node.row_of(cells[(graph.owner[cells] == index) & ~graph.known[cells]])
        args = [graph.resolve(take_rows(arg, rows)) for arg in node.args]
        yield Part(index, node, rows, [np.broadcast_to(arg, (len(rows), *arg.shape[1:])) for arg in args])


def _settle(graph: Graph, roles: Roles, factor: Factor, tests: Part, outcome: bool) -> Iterator[Constraint]:
    """Fix each comparison that has plain sides at its outcome, and give the constraint that it stood for."""
    plain, low, high = _plain_sides(graph, roles, *(tests.args if outcome else reversed(tests.args)))
    if plain.any():
        yield Constraint(low[plain], high[plain], factor.span, strict=(tests.node.op is ops.LESS) == outcome)
        sure = tests.ids[plain, 0]
        graph.connect(sure, np.broadcast_to(graph.literals(float(outcome)), sure.shape))


class _Sum(NamedTuple):
    """Terms of several sums: each has its row, its cell and the weight of that."""

    row: Ids
    cell: Ids
    weight: Floats


def _plain_sides(graph: Graph, roles: Roles, low: Ids, high: Ids) -> tuple[Mask, Ids, Ids]:
    """Which rows of `low <= high` come down to two unknowns or fewer, and the sides with those restated."""
    unknown, count = graph.mask(roles.unknowns(graph)), len(low)
    plain = (unknown[low] | graph.known[low]) & (unknown[high] | graph.known[high])
    rows = np.flatnonzero(~plain)
    gap = _expanded(
        graph, _Sum(np.tile(rows, 2), np.append(high[rows], low[rows]), np.repeat([1.0, -1.0], len(rows)))
    )

    def by_row(row: Ids, amounts: np.ndarray) -> Floats:
        return np.bincount(row, amounts, count).astype(float)

    fixed = graph.known[gap.cell]
    with np.errstate(invalid="ignore"):
        constant = by_row(gap.row[fixed], (gap.weight * graph.value[gap.cell])[fixed])
    is_linear = ~plain & np.isfinite(constant) & (by_row(gap.row, ~fixed & ~unknown[gap.cell]) == 0)
    keys, place = np.unique((gap.row * len(unknown) + gap.cell)[~fixed], return_inverse=True)
    row, cell = np.divmod(keys, len(unknown))
    weight = np.bincount(place, gap.weight[~fixed], len(keys))
    rising, falling = (by_row(row, np.maximum(sign * weight, 0)) for sign in (1, -1))
    one_a_side = (by_row(row, weight > 0) <= 1) & (by_row(row, weight < 0) <= 1)
    balanced = (rising == falling) | (rising == 0) | (falling == 0)
    scale = np.where(rising + falling > 0, np.maximum(rising, falling), 1)
    # A count may lie exactly on its limit, which a division could round to the wrong side.
    counts = by_row(row, graph.mask(roles.unknowns(graph, discrete=True))[cell]) > 0
    found = is_linear & one_a_side & balanced & ~(counts & (scale != 1) & (constant != 0))
    if not found.any():
        return plain, low, high

    # Now each row says: the falling unknown - offset <= the rising one. Either may be absent.
    offset = Cells(graph, graph.constants(np.where(found, constant / scale, 0)))
    zeros = np.broadcast_to(graph.literals(0), count)
    below, above = zeros.copy(), zeros.copy()
    below[row[weight < 0]], above[row[weight > 0]] = cell[weight < 0], cell[weight > 0]
    above[rising == 0] = offset.ids[rising == 0]
    shifted = found & (rising > 0) & (constant != 0)
    below[shifted] = (Cells(graph, below[shifted]) - offset[shifted]).ids
    return plain | found, np.where(found, below, low), np.where(found, above, high)


def _expanded(graph: Graph, terms: _Sum) -> _Sum:
    """The same sums, with each term that is itself a weighted sum replaced by the terms of that."""
    finished = []
    for _ in range(DEEPEST):
        opened, left = [], np.ones(len(terms.row), bool)
        for part in _makers(graph, terms.cell):
            own = np.flatnonzero((graph.owner[terms.cell] == part.index) & ~graph.known[terms.cell])
            for rows, operands, scale in _linear_operands(graph, part):
                cells, left[own[rows]] = operands[rows].reshape(int(rows.sum()), operands[0].size), False
                weight = (terms.weight[own] * scale)[rows].repeat(cells.shape[1])
                row = terms.row[own[rows]].repeat(cells.shape[1])
                opened.append(_Sum(row[weight != 0], cells.ravel()[weight != 0], weight[weight != 0]))
        if not opened:
            break
        finished.append(_Sum(terms.row[left], terms.cell[left], terms.weight[left]))
        terms = _Sum(*map(np.concatenate, zip(*opened, strict=True)))
    return _Sum(*map(np.concatenate, zip(*finished, terms, strict=True)))


def _linear_operands(graph: Graph, part: Part) -> Iterator[tuple[Mask, Ids, Floats | int]]:
    """The rows that are a weighted sum of their operands, those operands, and their weights."""
    op, left = part.node.op, np.ones(len(part.rows), bool)
    if op in SIGNS and op is not ops.CUT:
        yield from ((left, arg, sign) for arg, sign in zip(part.args, SIGNS[op], strict=True))
    for side in SCALED_SIDES.get(op, ()):
        with np.errstate(divide="ignore"):
            factor = graph.value[part.args[1 - side]] ** (-1 if op is ops.DIVIDE else 1)
        yield left & np.isfinite(factor), part.args[side], factor
        left = left & ~np.isfinite(factor)
    if op is ops.WHERE:
        test = graph.value[part.args[0]]
        yield np.abs(test) > 0, part.args[1], 1
        yield test == 0, part.args[2], 1
