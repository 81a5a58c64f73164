"""The full diffusion model: `dwiener` with a drift, start and non-decision time that vary across trials.

The drift is normal with standard deviation sv. The start and the non-decision time are uniform around their
means, with ranges sz and st.
"""

from functools import cache
from typing import Any

import numpy as np

from dsl.backend.distributions import wiener
from dsl.backend.distributions.base import Condition
from dsl.backend.distributions.family import Domain
from dsl.backend.distributions.signed_times import interval_mass, interval_op, signed_family
from dsl.backend.distributions.terms import choose
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import Op
from dsl.backend.graph.symbolic import absolute, log, maximum, square
from dsl.backend.numerics import variable_diffusion
from dsl.backend.numerics.variable_diffusion import Process, Window

START_NODES, TIME_NODES = 9, 12  # for a relative error of about 1e-6, and 1e-4 at the widest ranges
MASS_TIME_NODES = 48  # a mass spans the whole of the density, but is seldom computed for each trial
VALUES_PER_NODE = 12  # as many as one trial of `dwiener` counts
LEAST_RANGE = 1e-12  # of the non-decision time, so that its mean is still an integral over a range


def _node_count(spread: Cells, count: int) -> int:
    """A variability that the model's text sets to 0 needs one node."""
    return 1 if spread.is_literal(0).all() else count


@cache
def _density_op(starts: int, times: int) -> Op:
    """The log of the mean density over a window of decision times, all in the units of `first_passage`."""

    def window(xp: Any, latest: Any, width: Any, *process: Any) -> Window:
        return Window(xp, latest, width, Process(*process), starts)

    def log_mean(xp: Any, latest: Any, width: Any, *process: Any) -> Any:
        return window(xp, latest, width, *process).log_integral(times) - xp.log(width)

    return Op(
        f"dratcliff.{starts}x{times}",
        log_mean,
        partials=lambda *given: tuple(window(*given).slopes(times)),
        inner_values=VALUES_PER_NODE * starts * times,
    )


@cache
def _interval_op(starts: int) -> Op:
    def side_mass(xp: Any, positive: Any, early: Any, late: Any, alpha: Any, tau: Any, *rest: Any) -> Any:
        beta, delta, sv, sz, st = rest
        start, drift = wiener.seen_from_exit(xp.where, positive, alpha, beta, delta)
        st, process = xp.maximum(st, LEAST_RANGE), Process(start, sz, drift, (sv * alpha) ** 2)
        early, late = ((end - tau + st / 2) / alpha**2 for end in (early, late))
        return variable_diffusion.log_mass(xp, early, late, st / alpha**2, process, starts, MASS_TIME_NODES)

    return interval_op(f"dratcliff.{starts}", side_mass, VALUES_PER_NODE * starts * 3 * MASS_TIME_NODES)


def _density(x: Cells, alpha: Cells, tau: Cells, beta: Cells, *rest: Cells) -> Cells:
    delta, sv, sz, st = rest
    op = _density_op(_node_count(sz, START_NODES), _node_count(st, TIME_NODES))
    start, drift = wiener.seen_from_exit(choose, x > 0, alpha, beta, delta)
    st, per_second = maximum(st, LEAST_RANGE), 1 / square(alpha)
    latest, width = (absolute(x) - (tau - 0.5 * st)) * per_second, st * per_second
    return apply(op, latest, width, start, sz, drift, square(sv * alpha)) - 2 * log(alpha)


def _mass(lower: Any, upper: Any, *parameters: Cells) -> Cells:
    *_, sz, _ = parameters
    return interval_mass(_interval_op(_node_count(sz, START_NODES)), lower, upper, *parameters)


def _conditions(x: Cells, alpha: Cells, tau: Cells, beta: Cells, *rest: Cells) -> list[Condition]:
    *_, sz, st = rest
    inside = "a range of starting points, beta - sz/2 to beta + sz/2, between 0 and 1"
    return [
        Condition(sz, 2 * beta, inside),
        Condition(sz, 2 * (1 - beta), inside),
        Condition(st, 2 * tau, "a least non-decision time, tau - st/2, that is not negative"),
        Condition(tau - 0.5 * st, absolute(x), "a response time above tau - st/2", strict=True),
    ]


def _draw(rng: Any, shape: Any, alpha: Any, tau: Any, beta: Any, *rest: Any) -> Any:
    delta, sv, sz, st = rest
    valid = (sz <= 2 * np.minimum(beta, 1 - beta)) & (st <= 2 * tau)
    start = np.where(valid, beta + sz * (rng.random(shape) - 0.5), np.nan)
    delay, drift = tau + st * (rng.random(shape) - 0.5), delta + sv * rng.standard_normal(shape)
    return wiener.draw(rng, shape, alpha, delay, start, drift)


VARIABILITIES = {
    "sv": Domain("a standard deviation of the drift that is not negative", 0),
    "sz": Domain("a range of starting points that is not negative", 0),
    "st": Domain("a range of non-decision times that is not negative", 0),
}

RATCLIFF = signed_family(
    "dratcliff",
    wiener.PARAMETERS | VARIABILITIES,
    _density,
    _draw,
    between=_interval_op(START_NODES),
    log_mass=_mass,
    conditions=_conditions,
)

TABLE = [RATCLIFF]
