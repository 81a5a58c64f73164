"""Unknowns whose sum is fixed: the terms of an observed `dsum`, and the counts of a latent multinomial.

No update of one term can keep the sum. So either all the terms are summed out, or one of them is computed
from the others.
"""

from dataclasses import replace

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import UNBOUNDED, BoundModel, Factor
from dsl.backend.binding.observable import DSUM
from dsl.backend.distributions import Distribution
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells, cases
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Graph, Ids, Mask
from dsl.backend.passes.order import collect_order
from dsl.backend.passes.pieces import pieces_of
from dsl.backend.passes.summing.summation import Summation
from dsl.grammar.errors import Error

ANY_COUNT = Distribution(
    "a count", ("most",), lambda x, most: x.lift(0), None, support=lambda most: (0.0, most), discrete=True
)


def solve_sums(model: BoundModel, graph: Graph, roles: Roles) -> Ids:
    """Returns the unknowns that are now computed from others."""
    solved = [np.empty(0, np.intp)]
    for factor in [factor for factor in roles.sampled if factor.distribution.fixed_total]:
        solved.append(_separate_counts(graph, roles, factor))
    if sums := [factor for factor in roles.observed if factor.distribution is DSUM.distribution]:
        moving = _moving_terms(model, graph, roles, sums)
        uses = np.bincount(np.concatenate([_terms(factor).ravel() for factor in sums]), minlength=len(moving))
        scalars = graph.mask(*(factor.x for factor in roles.sampled if factor.x.ndim == 1))
        free = scalars[: len(moving)] & (uses == 1)
        real = _cone(graph, roles, sums).descendants(graph.mask(roles.unknowns(graph, discrete=False)))
        unknowns = roles.unknowns(graph)
        for factor in sums:
            rows = factor.rows_with(moving, *factor.parameters)
            roles.observed.remove(factor)
            roles.observed += factor.where(~rows)
            for part in factor.where(rows):
                terms, rounded = _solve(graph, part, free, real, unknowns)
                solved.append(terms)
                roles.observed += part.where(rounded)
    computed = np.zeros(graph.size, bool)
    computed[np.concatenate(solved)] = True
    rows_of = [(factor, factor.rows_with(computed, factor.x)) for factor in roles.sampled]
    roles.observed += [part for factor, rows in rows_of for part in factor.where(rows)]
    roles.sampled = [part for factor, rows in rows_of for part in factor.where(~rows)]
    roles.follow_links(graph)
    return np.concatenate(solved)


def _separate_counts(graph: Graph, roles: Roles, factor: Factor) -> Ids:
    """Restate a vector as single counts, a density of them and their sum. Returns those that must be 0."""
    weights, total = factor.parameters
    unknown = ~graph.known[factor.x]
    empty = unknown & (graph.value[weights] == 0)
    counts = unknown & ~empty
    _, upper = factor.distribution.support(*factor.arguments(graph))
    most = Cells(graph, factor.x).lift(upper).broadcast_to(counts.shape).ids
    roles.sampled.remove(factor)
    if counts.any():
        single = Factor(
            factor.statement, ANY_COUNT, factor.x[counts], factor.elements[counts], (most[counts],)
        )
        roles.sampled.append(single)
    totals = np.broadcast_to(total, len(factor))
    plain = replace(factor, censoring=UNBOUNDED)
    roles.observed += [
        factor,
        replace(plain, distribution=DSUM.distribution, x=totals, parameters=(factor.x,)),
    ]
    graph.connect(factor.x[empty], np.broadcast_to(graph.literals(0), int(empty.sum())))
    roles.follow_links(graph)
    return factor.x[empty]


def _terms(factor: Factor) -> Ids:
    return np.broadcast_to(factor.parameters[0], (len(factor), factor.parameters[0].shape[1]))


def _cone(graph: Graph, roles: Roles, sums: list[Factor]) -> Cone:
    return Cone(graph, [factor.parameters[0] for factor in sums], [roles.unknowns(graph)])


def _moving_terms(model: BoundModel, graph: Graph, roles: Roles, sums: list[Factor]) -> Mask:
    """The cells that depend on an unknown which cannot be summed out, or which shares a sum with one."""
    scratch, unknowns = graph.fork(), roles.unknowns(graph)
    order = collect_order(model, scratch, roles)
    trial = Summation(scratch, roles, order, pieces_of(roles, False), np.empty(0, np.intp), 0)
    cone, sampled = _cone(graph, roles, sums), graph.mask(np.setdiff1d(unknowns, trial.cells))
    while True:
        moving = cone.descendants(sampled)
        terms = [_terms(factor)[factor.rows_with(moving, *factor.parameters)] for factor in sums]
        grown = sampled | (cone.ancestors(graph.mask(*terms)) & graph.mask(unknowns))
        if (grown == sampled).all():
            return moving
        sampled = grown


def _solve(graph: Graph, factor: Factor, free: Mask, real: Mask, unknowns: Ids) -> tuple[Ids, Mask]:
    """Compute the last suitable term of each row. A count cannot make up for a continuous term.

    Nor can it make up for a fraction. Where the rest of a row might leave one, the count is rounded, and the
    sum must still be tested. Returns the terms, and those rows.
    """
    terms = _terms(factor)
    suitable = free[terms] & (real[terms] == real[terms].any(axis=1, keepdims=True))
    hint = "End it with a stochastic node that is in no other term, and in no other observed sum."
    refusal = Error("this sum cannot be solved for any of its terms", factor.span, hint)
    if not suitable.any(axis=1).all():
        raise refusal
    chosen = suitable & (np.cumsum(suitable[:, ::-1], axis=1)[:, ::-1] == 1)
    others = Cells(graph, terms[~chosen].reshape(len(terms), terms.shape[1] - 1))
    total = Cells(graph, factor.x)
    whole = (np.isin(others.ids, unknowns) | (others.value % 1 == 0)).all(axis=1) & (total.value % 1 == 0)
    rounded = ~real[terms[chosen]] & ~whole
    values = cases([total - others.sum()], (rounded, lambda x: sym.floor(x + 0.5)), (True, lambda x: x))
    graph.connect(terms[chosen], values.ids)
    if Cone(graph, [terms[chosen]], [unknowns[graph.resolve(unknowns) == unknowns]]).cycles():
        raise refusal
    return terms[chosen], rounded
