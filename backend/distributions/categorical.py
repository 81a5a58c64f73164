"""Distributions over categories."""

from typing import Any

import numpy as np

from dsl.backend.distributions.base import Condition
from dsl.backend.distributions.conjugacy import ConjugateLikelihood, Quantity, no_rest
from dsl.backend.distributions.counts import binomial_draw
from dsl.backend.distributions.family import TRIALS, WEIGHTS, Domain, family, unit, whole
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, apply, distinct_rows
from dsl.backend.graph.namespace import NUMPY
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import equal, log, log_gamma, select

SUM_TOLERANCE = 1e-6
FEW_CATEGORIES = 8  # observations of so few become weights on every category, which needs no gather
IMPOSSIBLE = -1e30  # a log weight of nothing that keeps gradients finite


def some_weight(p: Cells) -> list[Condition]:
    return [Condition(0, p.sum(), "at least one positive probability", strict=True)]


def _weights(p: Cells) -> Cells:
    """The w of `p[k] <- w[k] / sum(w[])`, which gives the same distribution with less work; or else p."""
    if not p.made_by(ops.DIVIDE).all():
        return p
    weights, total = p.operand(0), p.operand(1)
    if not total.made_by(ops.SUM).all() or len(p.graph.owners(total.resolved)) > 1:
        return p
    terms = total.operand(0).resolved
    same = terms.shape[-1] == p.shape[-1] and (terms == weights.resolved[..., None, :]).all()
    return weights if same and (weights.limits()[0] >= 0).all() else p


def _categorical_density(x: Cells, p: Cells) -> Cells:
    p = _weights(p)
    if p.shape[-1] <= FEW_CATEGORIES and x.known.all() and not x.graph.literal[x.resolved].any():
        return equal(x[:, None], np.arange(1.0, p.shape[-1] + 1)).times(log(p)).sum() - log(p.sum())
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
    return _log_share(xp, lower, lower + upper), _log_share(xp, upper, lower + upper)


def _log_share(xp: Any, part: Any, total: Any) -> Any:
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
    conjugate_likelihood=ConjugateLikelihood(Quantity.SHARES, lambda x: (x.lift(1), x[:, None] - 1), no_rest),
)


def _log_orderings(x: Cells, n: Cells) -> Cells:
    return log_gamma(n + 1) - log_gamma(x + 1).sum()


def _multinomial_density(x: Cells, p: Cells, n: Cells) -> Cells:
    p = _weights(p)
    return x.times(log(p)).sum() - n.times(log(p.sum())) + _log_orderings(x, n)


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
    fixed_total=True,
    conditions=lambda x, p, n: some_weight(p) + _sums_to(x, n, "counts that sum to its number of trials"),
    discrete=True,
    conjugate_likelihood=ConjugateLikelihood(
        Quantity.SHARES, lambda x, n: (x, np.arange(x.shape[-1])), _log_orderings
    ),
    event=lambda p, n: p,
    event_rank=1,
)


def _subset_totals(xp: Any, p: Any) -> Any:
    """For each size, the log sum of the products of that many weights: in NumPy, after each item in turn."""
    logs = xp.where(p > 0, xp.log(xp.where(p > 0, p, 1.0)), IMPOSSIBLE)
    empty = xp.full((*p.shape[:-1], p.shape[-1] + 1), IMPOSSIBLE)

    def add(totals: Any, weight: Any) -> tuple[Any, Any]:
        grown = xp.logaddexp(
            totals, xp.concatenate([empty[..., :1], totals[..., :-1] + weight[..., None]], -1)
        )
        return grown, grown

    rows = [xp.where(np.arange(empty.shape[-1]) == 0, 0.0, empty)]
    if xp.traced:
        from jax.lax import scan

        return [scan(add, rows[0], xp.moveaxis(logs, -1, 0))[0]]
    for weight in np.moveaxis(logs, -1, 0):
        rows.append(add(rows[-1], weight)[0])
    return rows


SUBSET_TOTAL = Op("subset_total", lambda xp, p, k: ops.SELECT.apply(xp, k, _subset_totals(xp, p)[-1]), (1, 0))


def _subset_draw(rng: Any, shape: Any, p: Any, k: Any) -> Any:
    """From the last item back, each with its chance given how many are still to be chosen."""
    totals, chosen, left = _subset_totals(NUMPY, p), np.empty(shape), np.broadcast_to(k, shape[:-1])
    for j in reversed(range(shape[-1])):
        without, anyhow = (ops.SELECT.apply(NUMPY, left, totals[row]) for row in (j, j + 1))
        chosen[..., j] = rng.random(shape[:-1]) >= np.exp(without - anyhow)
        left = left - chosen[..., j]
    return np.where((((p > 0).sum(axis=-1) >= k) & (left == 0))[..., None], chosen, np.nan)


SUBSET = family(
    "dsample",
    {"p": WEIGHTS, "k": Domain("a sample size that is not negative", 0)},
    lambda x, p, k: x.times(log(p)).sum() - apply(SUBSET_TOTAL, p, k),
    _subset_draw,
    support=unit,
    conditions=lambda x, p, k: _sums_to(x, k, "as many ones as its sample size") + whole(x),
    fixed_total=True,
    discrete=True,
    event=lambda p, k: p,
    event_rank=1,
)

TABLE = [CATEGORICAL, MULTINOMIAL, SUBSET]
