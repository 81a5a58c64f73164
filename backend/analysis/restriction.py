"""A model restricted to a hypothesis about its nodes.

An inequality becomes a constraint. An equality of continuous nodes is solved for one unknown. With

    a ~ dnorm(0, 0.01)    p <- ilogit(a)    k ~ dbin(p, 200)

the hypothesis `p = 0.03` sets a to logit(0.03). Its prior density stays as a term, with the Jacobian |da/dp|.
The restricted density then integrates to the unrestricted integral times the density of p at 0.03. So that
density is known as precisely as two integrals are, however far into a tail it lies.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsl.backend.analysis.prior import forked
from dsl.backend.binding.factors import BoundModel, Constraint, Factor
from dsl.backend.binding.flatness import PRECISION_POWERS
from dsl.backend.functions import scalars
from dsl.backend.graph import ops
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats, Ids, Op
from dsl.grammar.errors import Span

DEEPEST_FORMULA = 30  # operations to undo; a recurrence would have thousands
STEP_BACK = 10.0  # times as far from an edge, to see what grows without limit towards it
MOST_TRIED = 200  # ways to solve one equality


class Equality(NamedTuple):
    gap: int  # the cell of the left side less the right
    value: float  # of the gap: 0, or a hair's breadth from it where 0 is the edge of what is possible
    span: Span


class Hypothesis(NamedTuple):
    constraints: list[Constraint]  # its inequalities, and equalities that have a positive probability
    equalities: list[Equality]


class Restricted(NamedTuple):
    model: BoundModel
    log_constant: float  # terms that depend on no unknown. They are left out, since they can be huge


class Step(NamedTuple):
    """For a cell to have its value, this operand must have this one."""

    operand: Cells
    value: Cells
    log_jacobian: Cells | float


def restricted(original: BoundModel, hypothesis: Hypothesis) -> Restricted | None:
    """None if some equality cannot be solved for an unknown."""
    found = _solved(original, hypothesis)
    if found and any(equality.value for equality in hypothesis.equalities):
        further = [equality._replace(value=STEP_BACK * equality.value) for equality in hypothesis.equalities]
        if other := _solved(original, hypothesis._replace(equalities=further)):
            _collapse(found.model, other.model)
    return found


def _collapse(model: BoundModel, further_from_edge: BoundModel) -> None:
    """Under `sigma = 0`, each node that sigma spreads is its own mean.

    Those are the rows whose precision grows without limit as the edge comes nearer. Other distributions are
    left a hair's breadth wide, which is harder to sample.
    """
    graph, factors = model.graph, []
    for factor, twin in zip(model.factors, further_from_edge.factors, strict=True):
        if factor.observed or factor.conditional or factor.distribution.name not in PRECISION_POWERS:
            factors.append(factor)
            continue
        is_point = _precisions(model, factor) > STEP_BACK / 2 * _precisions(further_from_edge, twin)
        factors += factor.where(~is_point)
        for rows in factor.where(is_point):
            centre = rows.arguments(graph)[0].broadcast_to(rows.x.shape)
            centre = sym.exp(centre) if rows.distribution.name == "dlnorm" else centre
            for limit, end in zip((sym.maximum, sym.minimum), rows.truncation.cells(graph), strict=True):
                centre = centre if end is None else limit(centre, end)
            lower, upper = rows.censoring.map(lambda end, x=rows.x: np.broadcast_to(end, x.shape))  # type: ignore[misc]
            sides = [(lower, centre.ids), (centre.ids, upper)]
            model.constraints += [
                Constraint(low, high, rows.span)
                for low, high in sides
                if low is not None and high is not None
            ]
            graph.connect(graph.resolve(rows.x), centre.resolved)
    model.factors = factors
    model.follow_links()


def _precisions(model: BoundModel, factor: Factor) -> Floats:
    """Of each row, with every unknown at one arbitrary value."""
    unknowns = model.graph.resolve(model.unknowns)
    program = Program(model.graph, [np.broadcast_to(factor.parameters[1], len(factor))], [unknowns])
    return np.asarray(program.evaluate(1, [np.ones((1, len(unknowns)))])[0][0])


def _solved(original: BoundModel, hypothesis: Hypothesis) -> Restricted | None:
    model, log_constant = forked(original), 0.0
    graph = model.graph
    model.constraints += hypothesis.constraints
    for equality in hypothesis.equalities:
        gap = Cells(graph, np.array([equality.gap]))
        if (solution := _solve(model, gap, gap.lift(equality.value).reshape(1))) is None:
            return None
        cell, jacobian = int(solution.operand.resolved[0]), gap.lift(solution.log_jacobian).reshape(1)
        factor = model.factor_of(cell)
        is_solved = factor.x == cell
        graph.connect(np.array([cell]), solution.value.resolved)
        row = replace(factor.take(is_solved), observed=True).map(graph.resolve)
        model.factors = [other for other in model.factors if other is not factor] + factor.where(~is_solved)
        if (term := row.log_density(graph)).known.all():
            log_constant += float(term.value[0])
        else:
            model.factors.append(row)
        if jacobian.known.all():
            log_constant += float(jacobian.value[0])
        else:
            model.potentials.append((jacobian.resolved, equality.span))
        model.follow_links()
    return Restricted(model, log_constant)


def _solve(model: BoundModel, gap: Cells, value: Cells) -> Step | None:
    """An unknown, and its value in terms of other nodes, none of which depends on it."""
    graph = model.graph
    scalar_priors = [
        factor
        for factor in model.factors
        if not (factor.observed or factor.conditional or factor.distribution.discrete or factor.x.ndim > 1)
    ]
    solvable = np.concatenate([np.empty(0, np.intp), *(factor.x for factor in scalar_priors)])
    pending, tried = [(Step(gap, value, 0.0), 0)], 0
    while pending and tried < MOST_TRIED:
        (step, depth), tried = pending.pop(), tried + 1
        cell = step.operand.resolved
        if step.operand.known.all() or np.isinf(step.value.value).any():
            continue
        if np.isin(cell, solvable).all():
            if not Cone(graph, [step.value.ids]).reached[cell].any():
                return step
        elif depth < DEEPEST_FORMULA and (makers := graph.owners(cell)):
            undone = list(_undo(model, graph.nodes[makers[0]].op, step.operand, step.value))
            for inner in reversed(undone):
                pending.append(
                    (inner._replace(log_jacobian=inner.log_jacobian + step.log_jacobian), depth + 1)
                )
    return None


def _undo(model: BoundModel, op: Op, result: Cells, value: Cells) -> Iterator[Step]:
    """Each way to reach the value by one operand, where the operation is one to one in it."""

    def log_size(cells: Cells) -> Cells:
        return sym.log(sym.absolute(cells))

    if op.random:
        return
    first = result.operand(0)
    if op is ops.SUM:
        for place in np.flatnonzero(~first.known[0])[:MOST_TRIED].tolist():
            yield Step(first[:, place], value - first[:, np.arange(first.shape[1]) != place].sum(), 0.0)
    elif op is ops.ADD:
        yield Step(first, value - result.operand(1), 0.0)
        yield Step(result.operand(1), value - first, 0.0)
    elif op is ops.SUBTRACT and _is_log_of_ilogit(result):
        yield Step(first, value - sym.log1m_exp(value), -sym.log1m_exp(value))
    elif op is ops.SUBTRACT:
        yield Step(first, value + result.operand(1), 0.0)
        yield Step(result.operand(1), first - value, 0.0)
    elif op in (ops.MULTIPLY, ops.TIMES):
        pairs = [(first, result.operand(1)), (result.operand(1), first)]
        # In `sigma * z = 0` it is z that is meant, which can take either sign.
        for factor, other in sorted(pairs, key=lambda pair: _is_positive(model, pair[0])):
            yield Step(factor, value / other, -log_size(other))
    elif op is ops.DIVIDE:
        yield Step(first, value * result.operand(1), log_size(result.operand(1)))
        yield Step(result.operand(1), first / value, log_size(first) - 2 * log_size(value))
    elif op is ops.NEGATE:
        yield Step(first, -value, 0.0)
    elif op is ops.EXP:
        yield Step(first, sym.log(value), -sym.log(value))
    elif op in (ops.LOG, scalars.REAL_LOG):
        yield Step(first, sym.exp(value), value)
    elif op is ops.ILOGIT:
        yield Step(first, apply(scalars.LOGIT, value), -sym.log(value) - sym.log1m(value))
    elif op is scalars.LOGIT:
        yield Step(first, sym.ilogit(value), -sym.softplus(value) - sym.softplus(-value))
    elif op is ops.PHI:
        score = apply(scalars.PROBIT, value)
        yield Step(first, score, (sym.square(score) + math.log(2 * math.pi)) / 2)
    elif op is scalars.PROBIT:
        yield Step(first, sym.phi(value), -(sym.square(value) + math.log(2 * math.pi)) / 2)
    elif op is ops.SQRT:
        yield Step(first, sym.square(value), sym.log(2 * value))
    elif op in (ops.SQUARE, ops.POWER) and _is_positive(model, first):
        exponent = value.lift(2) if op is ops.SQUARE else result.operand(1)
        root = sym.exp(sym.log(value) / exponent)
        yield Step(first, root, sym.log(root) - sym.log(value) - log_size(exponent))


def _is_log_of_ilogit(difference: Cells) -> bool:
    """The graph writes log(ilogit(a)) as a - softplus(a), where a would seem to appear twice."""
    first, second = difference.operand(0), difference.operand(1)
    return bool(second.made_by(ops.SOFTPLUS).all() and (second.operand(0).resolved == first.resolved).all())


def _is_positive(model: BoundModel, cells: Cells) -> bool:
    cell: Ids = cells.resolved
    if not np.isin(cell, model.unknowns).all():
        return bool((cells.limits()[0] >= 0).all())
    factor = model.factor_of(int(cell[0]))
    lower_bounds = factor.take(factor.rows_with(model.graph.mask(cell), factor.x)).bounds(model.graph)[0]
    return any((bound.value >= 0).all() for bound in lower_bounds)
