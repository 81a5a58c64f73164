"""Distributions of positive definite matrices."""

import math
from typing import Any

import numpy as np

from dsl.backend.distributions.base import Condition, Embedding, Fresh
from dsl.backend.distributions.family import DEGREES, MATRIX, REAL, family, positive
from dsl.backend.distributions.gaussian import covariance_root
from dsl.backend.distributions.matrices import cholesky, diagonal, gram, logdet, positive_definite
from dsl.backend.distributions.positive import gamma_draw
from dsl.backend.distributions.shapes import square_side
from dsl.backend.graph.cells import Cells, concatenate
from dsl.backend.graph.namespace import NUMPY
from dsl.backend.graph.symbolic import exp, log, log_gamma
from dsl.backend.numerics import linalg


def _log_multigamma(a: Cells, d: int) -> Cells:
    halves = Cells(a.graph, a.graph.literals(np.arange(d) / 2))
    return log_gamma(a[:, None] - halves).sum() + d * (d - 1) / 4 * math.log(math.pi)


def _embed(fresh: Fresh, rows: int, first: Cells, *others: Cells) -> Embedding:
    """X = L D L', by log D and the lower triangle of L.

    These are conditional precisions and regression coefficients, which a Wishart leaves uncorrelated.
    """
    d = first.shape[-1]
    below, index = np.tril_indices(d, -1), np.arange(d)
    coordinates = fresh((rows, d * (d + 1) // 2))
    log_pivots = coordinates[:, :d]
    roots = exp(0.5 * log_pivots)
    factor = np.full((rows, d, d), first.lift(0).ids)
    factor[:, index, index] = roots.ids
    factor[:, below[0], below[1]] = (coordinates[:, d:] * roots[:, below[1]]).ids

    def inverse(x: Cells) -> Cells:
        found = cholesky(x)
        return concatenate(
            [2 * log(diagonal(found)), found[:, below[0], below[1]] / diagonal(found)[:, below[1]]]
        )

    return Embedding(gram(Cells(first.graph, factor)), log_pivots * (d - index), inverse)


def _density(x: Cells, r: Cells, k: Cells) -> Cells:
    d = x.shape[-1]
    trace = (r.reshape(len(r), d * d) * x.reshape(len(x), d * d)).sum()
    constant = 0.5 * k * (logdet(r) - d * math.log(2)) - _log_multigamma(0.5 * k, d)
    return 0.5 * (k - (d + 1)) * logdet(x) - 0.5 * trace + constant


def _conditions(x: Cells, r: Cells, k: Cells) -> list[Condition]:
    d = r.shape[-1]
    return [
        Condition(d - 1, k, f"more than {d - 1} degrees of freedom for a {d} by {d} matrix", strict=True),
        *positive_definite(r, "a matrix R"),
        *positive_definite(x, "a value"),
    ]


def _bartlett(rng: Any, shape: Any, k: Any) -> Any:
    """The factor of a Wishart draw whose R is the identity."""
    index = np.arange(shape[-1])
    degrees = np.where(k > index[-1], k, np.nan)[..., None] - index
    factor = np.tril(rng.standard_normal(shape), -1)
    factor[..., index, index] = np.sqrt(gamma_draw(rng, shape[:-1], degrees / 2, 0.5))
    return factor + 0 * degrees[..., None]


WISHART = family(
    "dwish",
    {"R": MATRIX, "k": REAL},
    _density,
    lambda rng, shape, r, k: linalg.gram(NUMPY, covariance_root(r) @ _bartlett(rng, shape, k)),
    conditions=_conditions,
    event=lambda r, k: (square_side(r),) * 2,
    event_rank=2,
    embed=_embed,
)


def _scaled_density(x: Cells, s: Cells, df: Cells) -> Cells:
    """Huang and Wand's prior: a Wishart whose diagonal R has gamma priors, with those integrated out."""
    d = x.shape[-1]
    k = df + (d - 1)
    each = 0.5 * k * log(df) + log_gamma(0.5 * (k + 1)) - 0.5 * math.log(math.pi)
    constant = d * each - log(s).sum() - _log_multigamma(0.5 * k, d)
    spread = log(df[:, None] * diagonal(x) + 1 / (s * s)).sum()
    return 0.5 * (df - 2) * logdet(x) - 0.5 * (k + 1) * spread + constant


def _scaled_draw(rng: Any, shape: Any, s: Any, df: Any) -> Any:
    r = 2 * df[..., None] * gamma_draw(rng, shape[:-1], 0.5, s**-2)
    return linalg.gram(NUMPY, _bartlett(rng, shape, df + shape[-1] - 1) / np.sqrt(r)[..., None])


SCALED_WISHART = family(
    "dscaled.wishart",
    {"s": positive("scales", rank=1), "df": DEGREES},
    _scaled_density,
    _scaled_draw,
    conditions=lambda x, s, df: positive_definite(x, "a value"),
    event=lambda s, df: s * 2,
    event_rank=2,
    embed=_embed,
)

TABLE = [WISHART, SCALED_WISHART]
