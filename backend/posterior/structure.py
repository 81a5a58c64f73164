"""Rewrites that recognise what an idiom means: a fixed sum, the ones trick with `step`, and mirror images."""

import math
from dataclasses import dataclass, field

import numpy as np

from dsl.backend.binding.factors import Constraint
from dsl.backend.binding.observable import DSUM
from dsl.backend.functions.ordering import SORT
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Graph, Ids
from dsl.backend.posterior.roles import Roles
from dsl.grammar.errors import Error, Span


def solve_sums(graph: Graph, roles: Roles) -> Ids:
    """Where a sum is observed, compute one of its terms from the others. Returns those terms."""
    sums = [each for each in roles.observed if each.distribution is DSUM.distribution]
    if not sums:
        return np.empty(0, np.intp)
    terms = [np.broadcast_to(each.parameters[0], (len(each), each.parameters[0].shape[1])) for each in sums]
    uses = np.bincount(np.concatenate([each.ravel() for each in terms]), minlength=graph.size)
    scalars = graph.mask(*(each.x for each in roles.sampled if each.x.ndim == 1))
    continuous = Cone(graph, terms, [roles.unknowns(graph)]).descendants(
        graph.mask(roles.unknowns(graph, False))
    )
    solved = []
    for factor, ids in zip(sums, terms, strict=True):
        real = continuous[ids].any(axis=1, keepdims=True)
        free = scalars[ids] & (uses[ids] == 1) & (continuous[ids] == real)
        rows = free.any(axis=1)
        if (real[:, 0] & ~rows).any():
            hint = "At least one term must be a stochastic node that is in no other observed sum."
            raise Error("this sum of continuous terms cannot be solved for any of them", factor.span, hint)
        chosen = free[rows] & (np.cumsum(free[rows, ::-1], axis=1)[:, ::-1] == 1)
        others = Cells(graph, ids[rows][~chosen].reshape(int(rows.sum()), ids.shape[1] - 1))
        graph.connect(ids[rows][chosen], (Cells(graph, factor.x[rows]) - others.sum()).ids)
        solved.append(ids[rows][chosen])
        roles.observed.remove(factor)
        roles.observed += factor.where(~rows)
    marked = np.zeros(graph.size, bool)
    marked[np.concatenate(solved)] = True
    rows_of = [(each, each.rows_with(marked, each.x)) for each in roles.sampled]
    roles.observed += [part for each, rows in rows_of for part in each.where(rows)]
    roles.sampled = [part for each, rows in rows_of for part in each.where(~rows)]
    roles.follow_links(graph)
    return np.concatenate(solved)


def read_step_constraints(graph: Graph, roles: Roles) -> None:
    """`1 ~ dbern(step(b - a) * ...)` says a <= b. Where a and b are plain, make that a constraint."""
    plain = graph.mask(roles.unknowns(graph)) | graph.known[: graph.size]
    for factor in roles.observed:
        if factor.distribution.name not in ("dbern", "dbin"):
            continue
        pending = Cells(graph, factor.parameters[0])
        if not (
            pending.made_by(ops.MULTIPLY) | pending.made_by(ops.LESS_EQUAL) | pending.made_by(ops.LESS)
        ).any():
            continue
        pending = pending.broadcast_to((len(factor),))[graph.value[factor.x] > 0]
        while pending.ids.size:
            for op in (ops.LESS_EQUAL, ops.LESS):
                tests = pending[pending.made_by(op)]
                low, high = (tests.operand(side).resolved for side in (0, 1))
                gap = Cells(graph, low).is_literal(0) & Cells(graph, high).made_by(ops.SUBTRACT)
                difference = Cells(graph, high[gap])
                low[gap], high[gap] = difference.operand(1).resolved, difference.operand(0).resolved
                if (simple := plain[low] & plain[high]).any():
                    roles.constraints.append(
                        Constraint(low[simple], high[simple], factor.span, op is ops.LESS)
                    )
                    sure = np.unique(tests.resolved[simple])
                    graph.connect(sure, np.broadcast_to(graph.literals(1), sure.shape))
            products = pending[pending.made_by(ops.MULTIPLY)]
            pending = Cells(graph, np.unique([products.operand(side).resolved for side in (0, 1)]))
    roles.follow_links(graph)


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
