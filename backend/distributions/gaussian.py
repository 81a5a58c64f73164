"""The multivariate normal and t."""

from typing import Any

import numpy as np

from dsl.backend.distributions import matrices
from dsl.backend.distributions.conjugacy import Gaussian
from dsl.backend.distributions.family import DEGREES, MATRIX, VECTOR, family
from dsl.backend.distributions.matrices import diagonal, logdet, positive_definite, quadratic
from dsl.backend.distributions.real import student_kernel
from dsl.backend.distributions.shapes import mean_and_matrix
from dsl.backend.graph.cells import Cells, apply, distinct_rows
from dsl.backend.graph.namespace import NUMPY
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import square
from dsl.backend.numerics import linalg
from dsl.backend.numerics.elementary import LOG_SQRT_2PI


def _covariance_kernel(xp: Any, covariance: Any, gap: Any) -> Any:
    whitened = linalg.matvec(xp, linalg.invert_lower(xp, linalg.cholesky(xp, covariance)), gap)
    return -0.5 * ((whitened * whitened).sum(axis=-1) + linalg.logdet(xp, covariance))


def _covariance_slopes(xp: Any, covariance: Any, gap: Any) -> tuple[Any, Any]:
    precision = linalg.finite_part(xp, linalg.inverse(xp, covariance))
    pull = linalg.matvec(xp, precision, gap)
    return 0.5 * (pull[..., :, None] * pull[..., None, :] - precision), -pull


COVARIANCE_KERNEL = Op("covariance_kernel", _covariance_kernel, ranks=(2, 1), partials=_covariance_slopes)


def _precision_kernel(gap: Cells, precision: Cells) -> Cells:
    return -0.5 * quadratic(precision, gap) + 0.5 * logdet(precision)


def covariance_density(x: Cells, mu: Cells, covariance: Cells) -> Cells:
    gap, rows = x - mu, covariance.resolved
    if covariance.known.all() or len(rows[distinct_rows(rows)[0]]) < len(gap):
        kernel = _precision_kernel(gap, matrices.inverse(covariance))
    else:  # one vector a matrix, as in a Gaussian process: no products of matrices are needed
        kernel = apply(COVARIANCE_KERNEL, matrices.symmetric(covariance), gap)
    return kernel - x.shape[-1] * LOG_SQRT_2PI


def _precision_density(x: Cells, mu: Cells, precision: Cells) -> Cells:
    if (covariance := matrices.operand(precision, matrices.INVERSE)) is not None:
        return covariance_density(x, mu, covariance)
    return _precision_kernel(x - mu, precision) - x.shape[-1] * LOG_SQRT_2PI


def checked_factor(a: Any) -> Any:
    """In NumPy, the Cholesky factor: all NaN unless the matrix is symmetric and positive definite."""
    factor = linalg.cholesky(NUMPY, linalg.symmetrised(NUMPY, a))
    return factor + 0 * factor[..., -1:, -1:]


def covariance_root(precision: Any) -> Any:
    return linalg.transpose(linalg.invert_lower(NUMPY, checked_factor(precision)))


def covariance_draw(rng: Any, shape: Any, mu: Any, covariance: Any) -> Any:
    return mu + linalg.matvec(NUMPY, checked_factor(covariance), rng.standard_normal(shape))


def _precision_draw(rng: Any, shape: Any, mu: Any, precision: Any) -> Any:
    return mu + linalg.matvec(NUMPY, covariance_root(precision), rng.standard_normal(shape))


def _student_draw(rng: Any, shape: Any, mu: Any, precision: Any, k: Any) -> Any:
    spread = np.sqrt(k / rng.chisquare(k, shape[:-1]))
    return mu + _precision_draw(rng, shape, 0.0, precision) * spread[..., None]


def _given_later(x: Cells, j: int, mu: Cells, precision: Cells, *_: Cells) -> tuple[Cells, Cells]:
    """With P = L L', each element of L'(x - mu) is a standard normal."""
    column = matrices.cholesky(precision)[:, j:, j]
    return mu[:, j] - (column[:, 1:] * (x - mu)[:, j + 1 :]).sum() / column[:, 0], square(column[:, 0])


NORMAL = family(
    "dmnorm",
    {"mu": VECTOR, "P": MATRIX},
    _precision_density,
    _precision_draw,
    conditions=lambda x, mu, precision: positive_definite(precision, "a precision matrix"),
    event=mean_and_matrix,
    event_rank=1,
    standard=lambda mu, precision: (mu, diagonal(precision)),
    standard_given_later=_given_later,
    gaussian=Gaussian(),
)

NORMAL_BY_COVARIANCE = family(
    "dmnorm.vcov",
    {"mu": VECTOR, "S": MATRIX},
    covariance_density,
    covariance_draw,
    conditions=lambda x, mu, covariance: positive_definite(covariance, "a covariance matrix"),
    event=mean_and_matrix,
    event_rank=1,
    standard=lambda mu, covariance: (mu, 1 / diagonal(covariance)),
    standard_given_later=lambda x, j, mu, covariance: _given_later(x, j, mu, matrices.inverse(covariance)),
    gaussian=Gaussian(matrices.inverse),
)

STUDENT = family(
    "dmt",
    {"mu": VECTOR, "P": MATRIX, "k": DEGREES},
    lambda x, mu, p, k: student_kernel(quadratic(p, x - mu), k, x.shape[-1]) + 0.5 * logdet(p),
    _student_draw,
    conditions=lambda x, mu, precision, k: positive_definite(precision, "a precision matrix"),
    event=mean_and_matrix,
    event_rank=1,
    standard=lambda mu, precision, k: (mu, diagonal(precision)),
    standard_given_later=_given_later,
)

TABLE = [NORMAL, NORMAL_BY_COVARIANCE, STUDENT]
