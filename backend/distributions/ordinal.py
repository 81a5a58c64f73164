"""Ordered categories: the interval between cutpoints in which a latent variable falls."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dsl.backend.distributions import real
from dsl.backend.distributions.base import Condition, Distribution
from dsl.backend.distributions.family import REAL, VECTOR, family, whole
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, concatenate
from dsl.backend.graph.symbolic import log1m_exp, select, softplus


def _logistic_mass(lower: Cells, upper: Cells, mu: Cells) -> Cells:
    return log1m_exp(lower - upper) - softplus(lower - mu) - softplus(mu - upper)


def _ordinal(
    name: str, latent: Distribution, mass: Callable[..., Cells], tails: Callable[..., Any]
) -> Distribution:
    def density(x: Cells, mu: Cells, cuts: Cells) -> Cells:
        ends = [cuts.lift(end).broadcast_to((len(cuts), 1)) for end in (-math.inf, math.inf)]
        return mass(
            select(x - 1, concatenate([ends[0], cuts])), select(x - 1, concatenate([cuts, ends[1]])), mu
        )

    def draw(rng: Any, shape: Any, mu: Any, cuts: Any) -> Any:
        assert latent.draw
        passed = (cuts < latent.draw(rng, shape, mu, 1.0)[..., None]).sum(axis=-1)
        return np.where((np.diff(cuts) >= 0).all(axis=-1), passed + 1, np.nan)

    return family(
        name,
        {"mu": REAL, "c": VECTOR},
        density,
        draw,
        support=lambda mu, cuts: (1.0, cuts.shape[-1] + 1.0),
        conditions=lambda x, mu, c: [
            Condition(c[:, :-1], c[:, 1:], "cutpoints in ascending order"),
            *whole(x),
        ],
        discrete=True,
        tails=lambda xp, x, mu, cuts: tails(xp, ops.SELECT.apply(xp, x - 1, cuts), mu, 1.0),
    )


TABLE = [
    _ordinal("dordered.logit", real.LOGISTIC, _logistic_mass, real.logistic_tails),
    _ordinal(
        "dordered.probit",
        real.NORMAL,
        lambda a, b, mu: real.normal_mass(a, b, mu, mu.lift(1)),
        real.normal_tails,
    ),
]
