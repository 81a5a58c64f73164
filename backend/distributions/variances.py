"""NIMBLE's priors for a variance, a covariance matrix and a correlation matrix."""

import math
from typing import Any

import numpy as np

from dsl.backend.distributions import matrices, wishart
from dsl.backend.distributions.base import Embedding, Fresh
from dsl.backend.distributions.family import MATRIX, REAL, SCALE, SHAPE, VECTOR, family, from_zero
from dsl.backend.distributions.positive import above_zero, gamma_draw, gamma_inverse
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.namespace import NUMPY
from dsl.backend.graph.symbolic import exp, log, log_gamma, softplus, sqrt, square
from dsl.backend.numerics import linalg
from dsl.backend.numerics.elementary import LOG_HALF
from dsl.backend.numerics.incomplete import gamma_tails

INVERSE_GAMMA = family(
    "dinvgamma",
    {"shape": SHAPE, "scale": SCALE},
    lambda x, r, scale: r * log(scale) - log_gamma(r) - (r + 1) * log(x) - scale * exp(-log(x)),
    lambda rng, shape, r, scale: 1 / gamma_draw(rng, shape, r, scale),
    support=from_zero,
    conditions=above_zero,
    tails=lambda xp, x, r, scale: gamma_tails(xp, r, xp.log(scale) - xp.log(x))[::-1],
    scipy_inverse=lambda xp, lower, upper, r, scale: 1 / gamma_inverse(xp, upper, lower, r, scale),
    standard=lambda r, scale: (log(scale) - log(r), r),
)


def _inverse_wishart_density(x: Cells, s: Cells, k: Cells) -> Cells:
    """The inverse of x is `dwish(S, k)`."""
    return wishart.WISHART.log_density(matrices.inverse(x), s, k) - (x.shape[-1] + 1) * matrices.logdet(x)


def _inverse_wishart_draw(rng: Any, shape: Any, s: Any, k: Any) -> Any:
    assert wishart.WISHART.draw
    return linalg.inverse(NUMPY, wishart.WISHART.draw(rng, shape, s, k))


INVERSE_WISHART = family(
    "dinvwish",
    {"S": MATRIX, "df": REAL},
    _inverse_wishart_density,
    _inverse_wishart_draw,
    conditions=wishart.WISHART.conditions,
    event=wishart.WISHART.event,
    event_rank=2,
    embed=wishart.WISHART.embed,
)


def _lkj_density(x: Cells, eta: Cells, order: Cells) -> Cells:
    """The factor's columns are independent. Column k is a unit vector with k - 1 free elements."""
    size = x.shape[-1]
    free = np.arange(1, size)
    power = eta[:, None] + (size - 1 - free) / 2
    volume = free / 2 * math.log(math.pi) + log_gamma(power) - log_gamma(power + free / 2)
    return (2 * (power - 1) * log(matrices.diagonal(x)[:, 1:]) - volume).sum()


def _lkj_draw(rng: Any, shape: Any, eta: Any, order: Any) -> Any:
    column = np.arange(size := shape[-1])
    factor = np.triu(rng.standard_normal(shape), 1)
    factor[..., column, column] = np.sqrt(
        gamma_draw(rng, shape[:-1], eta[..., None] + (size - 1 - column) / 2, 0.5)
    )
    return factor / np.linalg.norm(factor, axis=-2, keepdims=True)


def _lkj_embed(fresh: Fresh, rows: int, eta: Cells, order: Cells) -> Embedding:
    """Each column is (sinh y, 1) scaled to unit length. The sinh draws in tails that would be a t's."""
    size = order.shape[-1]
    row, column = np.triu_indices(size, 1)
    y = fresh((rows, len(row)))
    ids = np.broadcast_to(np.where(np.eye(size), eta.lift(1).ids, eta.lift(0).ids), (rows, size, size)).copy()
    ids[:, row, column] = (0.5 * (exp(y) - exp(-y))).ids
    unscaled = Cells(eta.graph, ids)
    squared_lengths = square(unscaled.swapaxes(1, 2)).sum()
    log_cosh = y + softplus(-2 * y) + LOG_HALF
    log_jacobian = log_cosh.sum() - (log(squared_lengths) * (np.arange(size) / 2 + 1)).sum()

    def inverse(x: Cells) -> Cells:
        ratio = x[:, row, column] / x[:, column, column]
        return log(ratio + sqrt(square(ratio) + 1))

    return Embedding(unscaled / sqrt(squared_lengths)[:, None, :], log_jacobian, inverse)


LKJ_CHOLESKY = family(  # of the upper factor. The second argument, `1:p`, only gives the size.
    "dlkj.cholesky",
    {"eta": SHAPE, "order": VECTOR},
    _lkj_density,
    _lkj_draw,
    event=lambda eta, order: order * 2,
    event_rank=2,
    embed=_lkj_embed,
)

TABLE = [INVERSE_GAMMA, INVERSE_WISHART, LKJ_CHOLESKY]
