"""The drift diffusion model's response times: positive at the upper boundary, negative at the lower."""

import math
from typing import Any

import numpy as np

from dsl.backend.distributions.base import Condition
from dsl.backend.distributions.family import REAL, Domain, positive, variant
from dsl.backend.distributions.signed_times import NON_DECISION_TIME, interval_op, signed_family
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.namespace import NUMPY
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import absolute, log, square
from dsl.backend.numerics import first_passage


def _mirrored(xp: Any, u: Any, x: Any, beta: Any) -> tuple[Any, ...]:
    """An upper response is a lower one of the mirrored process."""
    cos = xp.cos(math.pi * beta)
    return u, xp.where(x > 0, 1 - beta, beta), xp.sin(math.pi * beta), xp.where(x > 0, -cos, cos)


def _slopes(xp: Any, u: Any, x: Any, beta: Any) -> tuple[Any, None, Any]:
    by_time, by_start = first_passage.slopes(xp, *_mirrored(xp, u, x, beta))
    return by_time, None, xp.where(x > 0, -by_start, by_start)


DRIFTLESS = Op(
    "first_passage", lambda xp, *args: first_passage.log_density(xp, *_mirrored(xp, *args)), partials=_slopes
)


def _density(x: Cells, alpha: Cells, tau: Cells, beta: Cells, delta: Cells) -> Cells:
    pull, decay = delta * alpha, 0.5 * square(delta)
    drift = (x > 0) * pull - absolute(x) * decay + (tau * decay - pull * beta - 2 * log(alpha))
    return apply(DRIFTLESS, (absolute(x) - tau) * (1 / square(alpha)), x, beta) + drift


def seen_from_exit(where: Any, upper: Any, alpha: Any, beta: Any, delta: Any) -> tuple[Any, Any]:
    """The distance from the boundary that is reached, and the drift away from it, in units of alpha.

    `where` is the one for arrays or the one for cells.
    """
    return where(upper, 1 - beta, beta), where(upper, -delta, delta) * alpha


def _side_mass(xp: Any, upper: Any, early: Any, late: Any, *parameters: Any) -> Any:
    alpha, tau, beta, delta = parameters
    early, late = (early - tau) / alpha**2, (late - tau) / alpha**2
    return first_passage.log_mass(xp, early, late, *seen_from_exit(xp.where, upper, alpha, beta, delta))


def draw(rng: Any, shape: Any, alpha: Any, tau: Any, beta: Any, delta: Any) -> Any:
    speed = np.broadcast_to(np.abs(delta * alpha), shape)
    head_start = np.where(delta > 0, beta, 1 - beta)
    with_drift = head_start * NUMPY.exprel(-2 * speed * head_start) / NUMPY.exprel(-2 * speed)
    upper = (rng.random(shape) < with_drift) == (delta > 0)
    valid = (beta < 1) & np.isfinite(speed)
    start = np.where(valid, np.where(upper, 1 - beta, beta), 0.5)
    times = first_passage.draw_time(rng, start.ravel(), np.where(valid, speed, 0).ravel()).reshape(shape)
    return np.where(valid, np.where(upper, 1, -1) * (tau + alpha**2 * times), np.nan)


PARAMETERS = {
    "alpha": positive("boundary separation"),
    "tau": NON_DECISION_TIME,
    "beta": Domain("a starting point between 0 and 1, as a fraction of the boundary separation", 0, 1, True),
    "delta": REAL,
}

WIENER = signed_family(
    "dwiener",
    PARAMETERS,
    _density,
    draw,
    between=interval_op("dwiener", _side_mass, inner_values=100),
    conditions=lambda x, alpha, tau, beta, delta: [
        Condition(tau, absolute(x), "a response time above the non-decision time", strict=True)
    ],
)
NOISY_WIENER = variant(
    WIENER,
    "dwieners",
    PARAMETERS | {"s": positive("noise")},
    lambda alpha, tau, beta, delta, s: (alpha / s, tau, beta, delta / s),
)

TABLE = [WIENER, NOISY_WIENER]
