"""Linear algebra that broadcasts over leading axes and gives NaN in place of an exception.

Small matrices use plain arithmetic: a LAPACK call would stop XLA from fusing the sampler into one kernel.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

SMALL = 6
SHORT = 32  # the longest vector whose products and running sums are written out


def transpose(a: Any) -> Any:
    return a.swapaxes(-1, -2)


def diagonal(xp: Any, a: Any) -> Any:
    if xp.traced:  # JAX's own diagonal is a gather
        return xp.where(np.eye(a.shape[-1], dtype=bool), a, 0.0).sum(axis=-1)
    return np.diagonal(a, axis1=-2, axis2=-1)


def matmul(xp: Any, a: Any, b: Any) -> Any:
    if xp.traced and a.shape[-1] <= SMALL:
        return (a[..., :, :, None] * b[..., None, :, :]).sum(axis=-2)
    return xp.matmul(a, b)


def matvec(xp: Any, a: Any, v: Any) -> Any:
    if xp.traced and a.shape[-1] <= SMALL:
        return (a * v[..., None, :]).sum(axis=-1)
    if math.prod(a.shape[:-2]) == 1:
        return xp.matmul(v, transpose(a.reshape(a.shape[-2:])))
    return xp.matmul(a, v[..., None])[..., 0]


def running_sum(xp: Any, v: Any) -> Any:
    if xp.traced and v.shape[-1] <= SHORT:
        return xp.where(np.tri(v.shape[-1], dtype=bool), v[..., None, :], 0.0).sum(axis=-1)
    return xp.cumsum(v, axis=-1)


def symmetrised(xp: Any, a: Any) -> Any:
    """NaN wherever the matrix is further from symmetric than data rounded to five digits could be."""
    size, mean = xp.abs(diagonal(xp, a)), 0.5 * (a + transpose(a))
    allowed = 2e-4 * xp.abs(mean) + 1e-7 * xp.sqrt(size[..., :, None] * size[..., None, :])
    return xp.where(xp.abs(a - transpose(a)) <= allowed, mean, math.nan)


def _library_or_plain(xp: Any, a: Any, library: Callable[[Any], Any], plain: Callable[..., Any]) -> Any:
    if a.shape[-1] <= SMALL:
        return plain(xp, a)
    try:
        return library(a)
    except np.linalg.LinAlgError:  # NumPy refuses a whole stack for one bad matrix
        return plain(xp, a)


def _cholesky_by_columns(xp: Any, a: Any) -> Any:
    columns, index = [], np.arange(a.shape[-1])
    for j in index.tolist():
        pivot = a[..., j, j : j + 1]
        column = xp.where(index >= j, a[..., j], 0.0) / xp.sqrt(xp.where(pivot > 0, pivot, math.nan))
        a = a - column[..., :, None] * column[..., None, :]
        columns.append(column)
    return xp.stack(columns, axis=-1)


def cholesky(xp: Any, a: Any) -> Any:
    """The lower factor. Its last column is NaN unless the matrix is positive definite."""
    return _library_or_plain(xp, a, xp.linalg.cholesky, _cholesky_by_columns)


def _invert_by_rows(xp: Any, factor: Any) -> Any:
    rows, rest = [], np.eye(factor.shape[-1])
    for j in range(factor.shape[-1]):
        rows.append(rest[..., j, :] / factor[..., j, j : j + 1])
        rest = rest - factor[..., :, j : j + 1] * rows[-1][..., None, :]
    return xp.stack(rows, axis=-2)


def invert_lower(xp: Any, factor: Any) -> Any:
    def library(factor: Any) -> Any:
        if not xp.traced:
            return np.linalg.inv(factor)
        from jax.scipy.linalg import solve_triangular

        return solve_triangular(factor, xp.broadcast_to(xp.eye(factor.shape[-1]), factor.shape), lower=True)

    return _library_or_plain(xp, factor, library, _invert_by_rows)


def gram(xp: Any, factor: Any) -> Any:
    return matmul(xp, factor, transpose(factor))


def _inverse(xp: Any, a: Any) -> Any:
    return gram(xp, transpose(invert_lower(xp, cholesky(xp, a))))


@cache
def _traced_inverse(xp: Any) -> Any:
    """Two products are a cheaper derivative than a pass back through the factorisation."""
    import jax

    def derivative(args: Any, tangents: Any) -> Any:
        result = _inverse(xp, args[0])
        finite = finite_part(xp, result)
        return result, -matmul(xp, matmul(xp, finite, tangents[0]), finite)

    function = jax.custom_jvp(lambda a: _inverse(xp, a))
    function.defjvp(derivative)
    return function


def inverse(xp: Any, a: Any) -> Any:
    """Of a symmetric positive definite matrix."""
    return _traced_inverse(xp)(a) if xp.traced else _inverse(xp, a)


def finite_part(xp: Any, a: Any) -> Any:
    return xp.where(xp.isfinite(a), a, 0.0)


def logdet(xp: Any, a: Any) -> Any:
    return 2 * xp.log(diagonal(xp, cholesky(xp, a))).sum(axis=-1)


def eigen(xp: Any, a: Any) -> tuple[Any, Any]:
    """The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    values, vectors = xp.linalg.eigh(finite_part(xp, a))
    return xp.where(xp.isfinite(a).all(axis=(-1, -2))[..., None], values, math.nan), vectors
