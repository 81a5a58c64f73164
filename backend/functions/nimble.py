"""The functions that NIMBLE takes from R, and a few of its own."""

import math
from typing import Any

import numpy as np

from dsl.backend.distributions import matrices
from dsl.backend.distributions.adjacency import Map
from dsl.backend.functions import arrays, probability, scalars
from dsl.backend.functions.base import Function, as_scalar, as_square, as_vector, elementwise, join, long_axes
from dsl.backend.functions.matrices import of_matrix
from dsl.backend.graph import ops, symbolic
from dsl.backend.graph.cells import Cells, apply, concatenate
from dsl.backend.graph.store import Op
from dsl.grammar.limits import ELEMENTS

ROW_SUM_TOLERANCE = 1e-6  # nimbleEcology's
LOG_ONE_PLUS = Op("log1p", lambda xp, x: xp.log1p(x))


def _gamma(x: Cells) -> Cells:
    """Below zero, its sign changes at each whole number."""
    negative = (x < 0) * (symbolic.floor(x) - 2 * symbolic.floor(0.5 * x))
    return (1 - 2 * negative) * symbolic.exp(apply(scalars.SIGNED_LOG_GAMMA, x))


def _solution(xp: Any, a: Any, b: Any) -> Any:
    """NaN for a singular matrix, at which NumPy would raise."""
    regular = xp.isfinite(xp.linalg.slogdet(a)[1])[..., None, None]
    return xp.where(regular, xp.linalg.solve(xp.where(regular, a, np.eye(a.shape[-1])), b), math.nan)


SOLUTION = Op("solve", _solution, ranks=(2, 2), event=lambda a, b: b)


def _solver(part: Any) -> Function:
    """`part` keeps the elements of a matrix that are read: all of them, or one triangle."""

    def solve(a: Cells, b: Cells) -> Cells:
        a = as_square(a)
        if b.shape[1:2] != a.shape[1:2]:
            raise ValueError(f"the matrix has {a.shape[1]} rows, and the right side must have as many")
        a = Cells(a.graph, np.where(part(np.ones(a.shape[1:])), a.ids, a.lift(0).ids))
        solution = apply(SOLUTION, a, b.reshape(*b.shape[:2], -1))
        return solution.reshape(len(solution), *b.shape[1:])

    return Function(solve, 2, 2)


def _diagonal(x: Cells) -> Cells:
    """As in R: a matrix's diagonal, the matrix with this diagonal, or the identity of this size."""
    if len(long_axes(x)) > 1:
        return matrices.diagonal(as_square(x))
    if not long_axes(x):
        size = as_scalar(x).value
        if not (size == size[0]).all() or size[0] < 1 or size[0] % 1:
            raise ValueError("the size of an identity matrix must be one fixed whole number")
        ELEMENTS.check(size[0] ** 2, "the result of diag")
        x = x.lift(1).broadcast_to((1, int(size[0])))
    x = as_vector(x)
    return Cells(x.graph, np.where(np.eye(x.shape[1]), x.ids[:, None, :], x.lift(0).ids))


def _stick_breaking(z: Cells) -> Cells:
    """Each weight is a share z of what the earlier ones leave, and the last is the rest."""
    z = as_vector(z)
    left = symbolic.exp(matrices.running_sum(symbolic.log1m(z)))
    return concatenate([z[:, :1], z[:, 1:] * left[:, :-1], left[:, -1:]])


def _islands(adj: Cells, num: Cells) -> Cells:
    areas = Map.of(as_vector(adj), as_vector(num))
    return adj.lift(areas.size - areas.rank)[None]


def _summing_to_one(p: Cells) -> Cells:
    """The probabilities themselves, but undefined unless they sum to 1."""
    p = as_vector(p)
    return apply(ops.WHERE, (symbolic.absolute(p.sum() - 1) < ROW_SUM_TOLERANCE)[:, None], p, math.nan)


SYNONYMS = {
    "expit": "ilogit",
    "iprobit": "phi",
    "lgamma": "loggam",
    "lfactorial": "logfact",
    "pow_int": "pow",
}

TABLE = {
    **{name: scalars.TABLE[ours] for name, ours in SYNONYMS.items()},
    "gamma": elementwise(_gamma),
    "factorial": elementwise(lambda x: _gamma(x + 1)),
    "cube": elementwise(lambda x: symbolic.power(x, 3)),
    "log1p": elementwise(lambda x: apply(LOG_ONE_PLUS, x)),
    "floor": elementwise(symbolic.floor),
    "ceiling": elementwise(lambda x: -symbolic.floor(-x)),
    "pmin": elementwise(symbolic.minimum, 2),
    "pmax": elementwise(symbolic.maximum, 2),
    "%/%": elementwise(lambda a, b: symbolic.floor(a / b), 2),
    "%%": elementwise(lambda a, b: a - b * symbolic.floor(a / b), 2),
    "var": Function(arrays.variance),
    "any": Function(lambda x: symbolic.absolute(join(x)).sum() > 0),
    "all": Function(lambda x: symbolic.equal(join(x), 0).sum() < 1),
    "chol": of_matrix(lambda a: matrices.cholesky(a).swapaxes(1, 2), "symmetric and positive definite"),
    "solve": _solver(np.asarray),
    "forwardsolve": _solver(np.tril),
    "backsolve": _solver(np.triu),
    "diag": Function(_diagonal),
    "asRow": Function(lambda x: as_vector(x)[:, None, :]),
    "asCol": Function(lambda x: as_vector(x)[:, :, None]),
    "stick_breaking": Function(_stick_breaking),
    "CAR_calcNumIslands": Function(_islands, 2, 2),
    "carMinBound": probability.TABLE["min.bound"],
    "carMaxBound": probability.TABLE["max.bound"],
    "summing.to.one": Function(_summing_to_one),
}
