"""The joint density of normal nodes whose statements give each one's distribution given the others.

With means m(x) and precisions t, the field has precision Q = diag(t)(I - dm/dx) and linear term
b = t m(0). Any other node of the cycle must be a full conditional too, and by Brook's lemma the joint is
then exp(b'x - x'Qx / 2) times that node's conditional at x = 0.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dsl.backend.binding.factors import BoundModel, Factor
from dsl.backend.graph.cells import Cells, apply, concatenate
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import Program
from dsl.backend.graph.rebuild import substitute
from dsl.backend.graph.store import Ids, Op
from dsl.grammar.errors import Error
from dsl.grammar.limits import ELEMENTS

ZERO_EIGENVALUE = 1e-9  # relative to the largest


def _log_normaliser(xp: Any, precision: Any, linear: Any, rank: Any) -> Any:
    """(log det (Q / 2 pi) - b'Q^-1 b) / 2 on the field's range. `rank` marks the eigenvalues that count."""
    values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(precision), precision, 0.0))
    values = xp.where(rank > 0, values, 1.0)
    if xp.traced:  # eigenvectors have no gradient at repeated eigenvalues, and the null space is fixed
        from jax.lax import stop_gradient

        vectors = stop_gradient(vectors)
    null = (vectors * (1 - rank)[..., None, :]) @ xp.swapaxes(vectors, -1, -2)
    mean = xp.linalg.solve(precision + null, linear[..., None])[..., 0]
    return 0.5 * ((xp.log(values) - rank * math.log(2 * math.pi)).sum(axis=-1) - (linear * mean).sum(axis=-1))


LOG_NORMALISER = Op("markov_field_normaliser", _log_normaliser, ranks=(2, 1, 1))


def add_markov_field(model: BoundModel, cycle: Ids) -> None:
    graph, unknowns, in_cycle = model.graph, model.unknowns, model.graph.mask(cycle)
    members, rest = [], []
    for factor in model.factors:
        rows = factor.rows_with(in_cycle, factor.x)
        members += factor.where(rows)
        rest += factor.where(~rows)
    normals = [each for each in members if each.distribution.name == "dnorm" and len(each.parents) == 2]
    others = [each for each in members if each not in normals]
    refusal = Error(
        f"these nodes depend on each other: {model.listed(cycle)}",
        members[0].span,
        "A cycle can only be mutual bounds, or normal nodes that are each other's full conditionals.",
    )
    if not normals or sum(map(len, others)) > 1 or any(each.distribution.discrete for each in others):
        raise refusal

    x = Cells(graph, np.concatenate([each.x for each in normals]))
    mean, tau = (
        concatenate([each.arguments(graph)[i].broadcast_to((len(each),)) for each in normals]) for i in (0, 1)
    )
    ELEMENTS.check(len(x) ** 2 * 10, "this Markov field", normals[0].span)
    points = graph.literals(np.vstack([np.zeros(len(x)), np.eye(len(x))]))
    at_points = substitute(graph, mean.ids, x.ids, points, unknowns)
    if at_points is None or Cone(graph, [tau.ids], [unknowns]).reached[x.ids].any():
        raise refusal
    linear = tau * at_points[0]
    precision = tau * (x.lift(np.eye(len(x))) - (at_points[1:] - at_points[0]))
    rank = _checked_rank(model, x, mean, tau, precision, linear, refusal)

    terms = [-0.5 * tau * x * (x - mean - at_points[0])]
    if not others:
        terms.append(apply(LOG_NORMALISER, precision, linear, rank)[None])
    model.potentials.append((concatenate(terms).resolved, normals[0].span))

    def at_zero(ids: Ids) -> Ids:
        if (found := substitute(graph, ids, x.ids, points[:1], unknowns)) is None:
            raise refusal
        return found[0].resolved

    model.factors = rest + [_flat(each) for each in normals]
    model.factors += [replace(each, parameters=tuple(map(at_zero, each.parameters))) for each in others]
    for before, after in zip(others, model.factors[len(model.factors) - len(others) :], strict=True):
        _check_conditional(model, before, after, terms[0], refusal)


def _flat(factor: Factor) -> Factor:
    """The same nodes with no density of their own."""
    silent = replace(factor.distribution, log_density=lambda x, *_: x.lift(0), standard=None)
    return replace(factor, distribution=silent)


def _probe(model: BoundModel, outputs: list[Cells], values: np.ndarray) -> list[np.ndarray]:
    return Program(model.graph, [each.ids for each in outputs], [model.unknowns]).evaluate(
        len(values), [values]
    )


def _checked_rank(
    model: BoundModel, x: Cells, mean: Cells, tau: Cells, precision: Cells, linear: Cells, refusal: Error
) -> np.ndarray:
    """At one arbitrary point, check that the means are linear and agree with one joint distribution."""
    point = np.random.default_rng(0).uniform(0.01, 0.1, (1, len(model.unknowns)))
    at, m, t, q, b = (each[0] for each in _probe(model, [x, mean, tau, precision, linear], point))
    if not np.isfinite(q).all() or not np.allclose(q, q.T) or not np.allclose(t * (at - m), q @ at - b):
        raise refusal
    eigenvalues = np.linalg.eigvalsh(q)
    return (np.abs(eigenvalues) > ZERO_EIGENVALUE * np.abs(eigenvalues).max()).astype(float)


def _check_conditional(
    model: BoundModel, stated: Factor, at_zero: Factor, field: Cells, refusal: Error
) -> None:
    """The stated conditional and the joint must change alike when the node alone changes."""
    points = np.random.default_rng(0).uniform(0.01, 0.1, (1, len(model.unknowns))).repeat(2, axis=0)
    points[1, np.isin(model.unknowns, stated.x)] *= 2
    graph = model.graph
    own, joint = _probe(model, [stated.log_density(graph), at_zero.log_density(graph) + field.sum()], points)
    if not np.allclose(own[1] - own[0], joint[1] - joint[0]):
        raise refusal
