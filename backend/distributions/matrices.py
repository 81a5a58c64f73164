"""Linear algebra on cells. Each function looks at how its matrix was made, to avoid factorising it again."""

from functools import partial
from typing import Any

import numpy as np

from dsl.backend.distributions.base import Condition
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import Ids, Op, take_rows
from dsl.backend.graph.symbolic import log, square
from dsl.backend.numerics import linalg


def _matrix_op(name: str, function: Any) -> Op:
    return Op(name, function, ranks=(2,), event=lambda shape: shape)


SYMMETRISED = _matrix_op("symmetrised", linalg.symmetrised)
CHOLESKY = _matrix_op("cholesky", linalg.cholesky)
GRAM = _matrix_op("gram", linalg.gram)  # of a lower triangular factor with a positive diagonal
INVERSE = _matrix_op("inverse", linalg.inverse)
LOGDET = Op(
    "logdet",
    linalg.logdet,
    ranks=(2,),
    partials=lambda xp, a: (linalg.finite_part(xp, linalg.inverse(xp, a)),),
)
EIGENVALUES = Op("eigenvalues", lambda xp, a: linalg.eigen(xp, a)[0], (2,), lambda shape: shape[:1])

matvec = partial(apply, Op("matvec", linalg.matvec, (2, 1), lambda a, v: a[:1]))
running_sum = partial(apply, Op("running_sum", linalg.running_sum, (1,), lambda shape: shape))


def _mirror(ids: Ids) -> Ids:
    return np.where(np.tri(ids.shape[-1], dtype=bool), ids, linalg.transpose(ids))


def mirrored(a: Cells) -> Cells:
    """The lower triangle's cells on both sides, so that the symmetry can be seen."""
    return Cells(a.graph, _mirror(a.ids))


def operand(a: Cells, op: Op) -> Cells | None:
    """The matrices from which the op made these, if it made them all and they are still whole."""
    if not a.made_by(op).all():
        return None
    ids, graph = a.resolved, a.graph
    found, corners = np.empty_like(ids), ids[..., 0, 0]
    for index in graph.owners(corners):
        node, here = graph.nodes[index], graph.owner[corners] == index
        rows = node.row_of(corners[here])
        if node.event != ids.shape[-2:] or (_mirror(node.ids[rows]) != ids[here]).any():
            return None
        found[here] = take_rows(node.args[0], rows)
    return Cells(graph, found)


def diagonal(a: Cells) -> Cells:
    return Cells(a.graph, np.diagonal(a.ids, axis1=-2, axis2=-1))


def symmetric(a: Cells) -> Cells:
    """The matrix itself, but with NaN in it if it is not symmetric."""
    ids = a.resolved
    return a if (ids == linalg.transpose(ids)).all() else mirrored(apply(SYMMETRISED, a))


def gram(factor: Cells) -> Cells:
    return mirrored(apply(GRAM, factor))


def cholesky(a: Cells) -> Cells:
    factor = operand(a, GRAM)
    return apply(CHOLESKY, symmetric(a)) if factor is None else factor


def inverse(a: Cells) -> Cells:
    original = operand(a, INVERSE)
    return mirrored(apply(INVERSE, symmetric(a))) if original is None else original


def logdet(a: Cells) -> Cells:
    if (factor := operand(a, GRAM)) is not None:
        return 2 * log(diagonal(factor)).sum()
    if (original := operand(a, INVERSE)) is not None:
        return -logdet(original)
    return apply(LOGDET, symmetric(a))


def eigenvalues(a: Cells) -> Cells:
    return apply(EIGENVALUES, symmetric(a))


def quadratic(a: Cells, v: Cells) -> Cells:
    """v' A v."""
    if (factor := operand(a, GRAM)) is not None:
        return square(matvec(factor.swapaxes(-1, -2), v)).sum()
    return (matvec(a, v) * v).sum()


def positive_definite(a: Cells, noun: str) -> list[Condition]:
    """A test for data. An unknown matrix that fails it has a log determinant of NaN, and so no density."""
    known = a.known.all(axis=(-1, -2))
    if not known.any():
        return []
    failed = np.isnan(logdet(a).value) & known
    return [Condition(a.lift(failed.astype(float)), 0, f"{noun} that is symmetric and positive definite")]
