"""Functions of square matrices."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from dsl.backend.distributions import matrices
from dsl.backend.functions.base import Function, as_square
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import Op
from dsl.backend.numerics.linalg import finite_part


def _exponential(xp: Any, a: Any) -> Any:
    result = import_module("jax.scipy.linalg" if xp.traced else "scipy.linalg").expm(finite_part(xp, a))
    return xp.where(xp.isfinite(a).all(axis=(-1, -2), keepdims=True), result, np.nan)


EXPONENTIAL = Op("matrix_exponential", _exponential, ranks=(2,), event=lambda shape: shape)


def of_matrix(formula: Callable[[Cells], Cells], kind: str) -> Function:
    def build(a: Cells) -> Cells:
        result = formula(a := as_square(a))
        if np.isnan(result.value[np.isfinite(a.value).all(axis=(1, 2))]).any():
            raise ValueError(f"the matrix must be {kind}")
        return result

    return Function(build)


TABLE = {
    "inverse": of_matrix(matrices.inverse, "symmetric and positive definite"),
    "logdet": of_matrix(matrices.logdet, "symmetric and positive definite"),
    "eigen.vals": of_matrix(matrices.eigenvalues, "symmetric"),
    "mexp": Function(lambda a: apply(EXPONENTIAL, as_square(a))),
}
