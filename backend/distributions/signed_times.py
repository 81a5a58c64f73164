"""What response-time distributions share: the sign of x is the response, and its size is the time.

Bounds apply to the signed value, as for any distribution. So T(-d, d) is a deadline, and T(0, ) keeps one
response alone. An interval's mass is the sum of its parts on the two sides, never a difference of cdfs,
which would lose the digits of a rare response or a tight deadline.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from dsl.backend.distributions.base import Distribution
from dsl.backend.distributions.family import Domain, family
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.store import Op
from dsl.backend.numerics.elementary import log_sum
from dsl.backend.numerics.quadrature import on_first_axis

NEVER = 1e30  # a time that stands for infinity, whose gradients would be NaN
NON_DECISION_TIME = Domain("a non-decision time that is not negative", 0)

# (xp, positive, early, late, *parameters) -> the log chance of that response at a time from early to late.
# The times have every leading axis of the parameters, after a first axis for the two responses.
SideMass = Callable[..., Any]


def interval_op(name: str, side_mass: SideMass, inner_values: int, ranks: tuple[int, ...] = ()) -> Op:
    """The op that gives log P(lower <= X <= upper) from (lower, upper, *parameters).

    `inner_values` is the cost of one side.
    """

    def log_between(xp: Any, lower: Any, upper: Any, *parameters: Any) -> Any:
        ranked = zip(parameters, ranks or (0,) * len(parameters), strict=True)
        leading = (np.shape(value)[: np.ndim(value) - rank] for value, rank in ranked)
        shape = np.broadcast_shapes(np.shape(lower), np.shape(upper), *leading)
        lower, upper = xp.broadcast_to(lower, shape), xp.broadcast_to(upper, shape)
        early = xp.clip(xp.stack([lower, -upper]), 0, NEVER)
        late = xp.clip(xp.stack([upper, -lower]), early, NEVER)
        positive = on_first_axis([True, False], len(shape))
        return log_sum(xp, side_mass(xp, positive, early, late, *parameters), axis=0)

    return Op(f"{name}.log_between", log_between, ranks and (0, 0, *ranks), inner_values=2 * inner_values)


def interval_mass(between: Op, lower: Any, upper: Any, *parameters: Cells) -> Cells:
    """A distribution's `log_mass`, from an `interval_op`."""
    lower, upper = -math.inf if lower is None else lower, math.inf if upper is None else upper
    return apply(between, lower, upper, *parameters)


def signed_family(name: str, *formulas: Any, between: Op, **fields: Any) -> Distribution:
    """A `family` whose masses and tails all come from an `interval_op`."""

    def tails(xp: Any, x: Any, *parameters: Any) -> tuple[Any, Any]:
        return between.apply(xp, -math.inf, x, *parameters), between.apply(xp, x, math.inf, *parameters)

    fields.setdefault("log_mass", lambda *given: interval_mass(between, *given))
    return family(name, *formulas, tails=tails, signed_time=True, **fields)
