"""Distributions over categories."""

from typing import Any

import numpy as np

from dsl.backend.distributions.base import Condition
from dsl.backend.distributions.counts import binomial_draw
from dsl.backend.distributions.family import TRIALS, WEIGHTS, family, whole
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, distinct_rows
from dsl.backend.graph.symbolic import log, log_gamma, select

SUM_TOLERANCE = 1e-6


def some_weight(p: Cells) -> list[Condition]:
    return [Condition(0, p.sum(), "at least one positive probability", strict=True)]


def _categorical_density(x: Cells, p: Cells) -> Cells:
    rows = p.resolved.reshape(-1, p.shape[-1])
    shared = rows[distinct_rows(rows)[0]].size <= x.ids.size
    # Take logs first where that is fewer logs, or none at all.
    chosen = select(x - 1, log(p)) if shared or p.made_by(ops.EXP).all() else log(select(x - 1, p))
    return chosen - log(p.sum())


def categorical_draw(rng: Any, shape: Any, p: Any) -> Any:
    sums = np.cumsum(p, axis=-1)
    target = rng.random(shape) * sums[..., -1]
    if sums.size == sums.shape[-1]:
        passed = np.searchsorted(sums.ravel(), target, side="right")
    else:
        passed = (sums <= target[..., None]).sum(axis=-1)
    return np.where(sums[..., -1] > 0, passed + 1.0, np.nan)


def _categorical_tails(xp: Any, x: Any, p: Any) -> tuple[Any, Any]:
    reached = xp.arange(1, p.shape[-1] + 1) <= x[..., None]
    lower, upper = xp.where(reached, p, 0.0).sum(axis=-1), xp.where(reached, 0.0, p).sum(axis=-1)
    return log_share(xp, lower, lower + upper), log_share(xp, upper, lower + upper)


def log_share(xp: Any, part: Any, total: Any) -> Any:
    return xp.where(part > 0, xp.log(xp.where(part > 0, part, 1.0) / total), -np.inf)


CATEGORICAL = family(
    "dcat",
    {"p": WEIGHTS},
    _categorical_density,
    categorical_draw,
    support=lambda p: (1.0, float(p.shape[-1])),
    conditions=lambda x, p: some_weight(p) + whole(x),
    discrete=True,
    tails=_categorical_tails,
)


def _multinomial_density(x: Cells, p: Cells, n: Cells) -> Cells:
    return x.times(log(p)).sum() - n.times(log(p.sum())) + (log_gamma(n + 1) - log_gamma(x + 1).sum())


def _sums_to(x: Cells, n: Cells, text: str) -> list[Condition]:
    return [Condition(x.sum(), n + SUM_TOLERANCE, text), Condition(n - SUM_TOLERANCE, x.sum(), text)]


def _multinomial_draw(rng: Any, shape: Any, p: Any, n: Any) -> Any:
    """One binomial a category, each from the trials that are left."""
    counts, rest = np.empty(shape), np.cumsum(p[..., ::-1], axis=-1)[..., ::-1]
    for k in range(shape[-1]):
        counts[..., k] = binomial_draw(rng, shape[:-1], np.nan_to_num(p[..., k] / rest[..., k]), n)
        n = n - counts[..., k]
    return np.where(rest[..., :1] > 0, counts, np.nan)


MULTINOMIAL = family(
    "dmulti",
    {"p": WEIGHTS, "n": TRIALS},
    _multinomial_density,
    _multinomial_draw,
    support=lambda p, n: (0.0, n[:, None]),
    conditions=lambda x, p, n: some_weight(p) + _sums_to(x, n, "counts that sum to its number of trials"),
    discrete=True,
    event=lambda p, n: p,
    event_rank=1,
)

TABLE = [CATEGORICAL, MULTINOMIAL]
