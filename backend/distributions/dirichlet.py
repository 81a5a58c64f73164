"""The Dirichlet. A shape that is known to be zero pins its element to zero."""

from typing import Any

import numpy as np

from dsl.backend.distributions.base import Condition, Embedding, Fresh
from dsl.backend.distributions.conjugacy import ConjugatePrior, Quantity
from dsl.backend.distributions.family import Domain, family, unit
from dsl.backend.distributions.matrices import running_sum
from dsl.backend.distributions.positive import log_gamma_draw
from dsl.backend.graph.cells import Cells, concatenate
from dsl.backend.graph.store import Mask
from dsl.backend.graph.symbolic import absolute, exp, log, log_gamma, softplus
from dsl.backend.numerics.elementary import TINY

ROUNDING = 0.005  # how far each element of the data may be from one that makes the sum exact


def _where(mask: Mask, yes: Cells, no: Any) -> Cells:
    return Cells(yes.graph, np.where(mask, yes.ids, yes.lift(no).ids))


def _density(x: Cells, a: Cells) -> Cells:
    shapes = _where(a.value != 0, a, 1)
    return (shapes - 1).times(log(x)).sum() - log_gamma(shapes).sum() + log_gamma(a.sum())


def _conditions(x: Cells, a: Cells) -> list[Condition]:
    found = [Condition(0, a.sum(), "at least one positive shape", strict=True)]
    if x.known.any():
        found.append(Condition(absolute(x.sum() - 1), ROUNDING * x.shape[-1], "values that sum to 1"))
        found.append(Condition(_where(a.value == 0, x, 0), 0, "a value of zero wherever the shape is zero"))
    return found


def _draw(rng: Any, shape: Any, a: Any) -> Any:
    logs = log_gamma_draw(rng, shape, a)
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.maximum(weights / weights.sum(axis=-1, keepdims=True), TINY * (a > 0))


def _embed(fresh: Fresh, rows: int, a: Cells) -> Embedding:
    """Stick breaking, whose coordinates are independent under any Dirichlet. At zero the pieces are equal."""
    active = np.broadcast_to(a.value != 0, (rows, a.shape[-1]))
    later = active.sum(axis=1, keepdims=True) - active.cumsum(axis=1)
    free = active & (later > 0)
    offset = np.log(later[free])
    logit = fresh((int(free.sum()),)) - offset

    def spread(values: Cells) -> Cells:
        ids = np.full(free.shape, a.lift(0).ids)
        ids[free] = values.ids
        return Cells(a.graph, ids)

    logs = spread(logit - softplus(logit))
    if a.shape[-1] > 1:
        logs = concatenate([logs[:, :1], logs[:, 1:] - running_sum(spread(softplus(logit))[:, :-1])])

    def inverse(x: Cells) -> Cells:
        rest = running_sum(x[:, :0:-1])[:, ::-1]
        return log(x[free]) - log(rest[free[:, :-1]]) + offset

    return Embedding(_where(active, exp(logs), 0), logs[active], inverse)


DIRICHLET = family(
    "ddirch",
    {"a": Domain("shapes that are not negative", 0, rank=1)},
    _density,
    _draw,
    support=unit,
    conditions=_conditions,
    event=lambda a: a,
    event_rank=1,
    embed=_embed,
    conjugate_prior=ConjugatePrior(Quantity.SHARES, lambda a: a),
)

TABLE = [DIRICHLET]
