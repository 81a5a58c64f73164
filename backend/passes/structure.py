"""Rewrites that recognise what an idiom means: the ones trick with `step`, and mirror images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import Constraint
from dsl.backend.functions.ordering import SORT
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Graph, Ids
from dsl.grammar.errors import Span


def read_step_constraints(graph: Graph, roles: Roles) -> None:
    """`1 ~ dbern(step(b - a) * ...)` says a <= b, and `0 ~ dbern(step(b - a))` says a > b.

    Where a and b are plain, make that a constraint.
    """
    unknowns = roles.unknowns(graph)
    for factor in roles.observed:
        if factor.distribution.name not in ("dbern", "dbin"):
            continue
        chance, *trials = factor.arguments(graph)
        if not any(chance.made_by(op).any() for op in (ops.MULTIPLY, ops.LESS_EQUAL, ops.LESS)):
            continue
        chance, successes = chance.broadcast_to((len(factor),)), graph.value[factor.x]
        failed = successes < (trials[0].value if trials else 1)
        roles.constraints += _settle(chance[failed], False, unknowns, factor.span)
        pending = chance[successes > 0]
        while pending.ids.size:
            roles.constraints += _settle(pending, True, unknowns, factor.span)
            products = pending[pending.made_by(ops.MULTIPLY)]
            pending = Cells(graph, np.unique([products.operand(side).resolved for side in (0, 1)]))
    roles.follow_links(graph)


def _settle(cells: Cells, outcome: bool, unknowns: Ids, span: Span) -> Iterator[Constraint]:
    """Fix each comparison of plain cells among these at its outcome, and give the constraint it stood for."""
    graph = cells.graph
    for op in (ops.LESS_EQUAL, ops.LESS):
        tests = cells[cells.made_by(op)]
        low, high = (tests.operand(side).resolved for side in (0, 1))
        gap = Cells(graph, low).is_literal(0) & Cells(graph, high).made_by(ops.SUBTRACT)
        difference = Cells(graph, high[gap])
        low[gap], high[gap] = difference.operand(1).resolved, difference.operand(0).resolved
        pair = np.stack([low, high])
        if (simple := (graph.known[pair] | np.isin(pair, unknowns)).all(axis=0)).any():
            low, high = (low, high) if outcome else (high, low)
            yield Constraint(low[simple], high[simple], span, strict=(op is ops.LESS) == outcome)
            sure = np.unique(tests.resolved[simple])
            graph.connect(sure, np.broadcast_to(graph.literals(float(outcome)), sure.shape))


@dataclass
class Mirrors:
    """Unknowns that the density sees only through `abs` or `sort`."""

    hidden: list[Ids] = field(default_factory=list)  # convergence is judged on their images instead
    images: list[Ids] = field(default_factory=list)
    ordered: list[Ids] = field(default_factory=list)  # rows that are sampled in order, and then shuffled

    @property
    def log_copies(self) -> float:
        """The log of the number of equal regions that the ordered one stands for."""
        return sum(len(rows) * math.lgamma(rows.shape[1] + 1) for rows in self.ordered)


def find_mirrors(graph: Graph, roles: Roles) -> Mirrors:
    mirrors, unknowns = Mirrors(), roles.unknowns(graph)
    if not any(node.op in (ops.ABS, SORT) for node in graph.nodes):
        return mirrors
    plain = graph.mask(roles.unknowns(graph, discrete=False))
    parts = [each for each in Cone(graph, roles.roots, [unknowns]).parts if each.node.op in (ops.ABS, SORT)]
    parts = [each.restricted(~each.reads_any(~plain)) for each in parts]
    parts = [each for each in parts if len(each.rows)]
    seen = Cone(graph, roles.roots, [unknowns, *(each.ids for each in parts)]).reached
    uses = np.bincount(np.concatenate([[0], *(each.args[0].ravel() for each in parts)]), minlength=graph.size)
    for whole in parts:
        part = whole.restricted(~whole.reads_any(seen | (uses > 1)))
        if not len(part.rows):
            continue
        inputs, outputs = part.args[0].reshape(part.ids.shape), part.ids
        if part.node.op is SORT and (span := _exchangeable(graph, roles, inputs)):
            roles.constraints.append(Constraint(inputs[:, :-1].ravel(), inputs[:, 1:].ravel(), span))
            graph.connect(outputs.ravel(), inputs.ravel())
            mirrors.ordered.append(inputs)
        else:
            mirrors.hidden.append(inputs.ravel())
            mirrors.images.append(outputs.ravel())
    roles.follow_links(graph)
    return mirrors


def _exchangeable(graph: Graph, roles: Roles, inputs: Ids) -> Span | None:
    """The statement that gives all of each row one and the same prior, if there is one."""
    for factor in roles.sampled:
        if factor.x.ndim == 1 and not factor.conditional and np.isin(inputs, factor.x).all():
            order = np.argsort(factor.x)
            rows = order[np.searchsorted(factor.x, inputs, sorter=order)]
            first, every = (
                factor.take(each.ravel()) for each in (rows[:, :1].repeat(rows.shape[1], 1), rows)
            )
            pairs = zip(first.parents, every.parents, strict=True)
            if all(((a == b) | (graph.value[a] == graph.value[b])).all() for a, b in pairs):
                return factor.span
    return None
