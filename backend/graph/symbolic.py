"""Functions of cells. Each looks at how its argument was made, which is what fuses links with densities."""

from functools import partial, reduce
from typing import Any

import numpy as np

from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, apply, broadcast, cases, lift
from dsl.backend.graph.store import Mask

exp = partial(apply, ops.EXP)
expm1 = partial(apply, ops.EXPM1)
sqrt = partial(apply, ops.SQRT)
square = partial(apply, ops.SQUARE)
absolute = partial(apply, ops.ABS)
floor = partial(apply, ops.FLOOR)
equal = partial(apply, ops.EQUAL)
ilogit = partial(apply, ops.ILOGIT)
softplus = partial(apply, ops.SOFTPLUS)
phi = partial(apply, ops.PHI)
log_phi = partial(apply, ops.LOG_PHI)
icloglog = partial(apply, ops.ICLOGLOG)
log1m_exp = partial(apply, ops.LOG1M_EXP)
log_gamma = partial(apply, ops.LOG_GAMMA)
logsumexp = partial(apply, ops.LOGSUMEXP)
minimum = partial(apply, ops.MINIMUM)
maximum = partial(apply, ops.MAXIMUM)


def _scaled_exp(x: Cells, op: Any) -> Mask:
    """Products or ratios with an exponential in them, whose log is better taken piece by piece."""
    found = np.array(x.made_by(op))
    if found.any():
        made = x[found]
        found[found] = made.operand(0).made_by(ops.EXP) | made.operand(1).made_by(ops.EXP)
    return found


def _complement_of_link(x: Cells) -> Mask:
    """Cells that are 1 - p for an inverse link p. The subtraction loses what the link still knows."""
    found = np.array(x.made_by(ops.SUBTRACT))
    if found.any():
        one, p = x[found].operand(0), x[found].operand(1)
        found[found] = one.is_literal(1) & (p.made_by(ops.ILOGIT) | p.made_by(ops.PHI))
    return found


def log(x: Cells) -> Cells:
    """The log for densities: minus infinity at and below zero, and exact through inverse links."""
    return cases(
        [x],
        (x.made_by(ops.EXP), lambda x: x.operand(0)),
        (x.made_by(ops.ILOGIT), lambda x: x.operand(0) - softplus(x.operand(0))),
        (x.made_by(ops.PHI), lambda x: log_phi(x.operand(0))),
        (x.made_by(ops.ICLOGLOG), lambda x: log1m_exp(-exp(x.operand(0)))),
        (_scaled_exp(x, ops.MULTIPLY), lambda x: log(x.operand(0)) + log(x.operand(1))),
        (_complement_of_link(x), lambda x: log1m(x.operand(1))),
        (True, partial(apply, ops.LOG)),
    )


def log1m(x: Cells) -> Cells:
    """log(1 - x), likewise."""
    return cases(
        [x],
        (x.made_by(ops.EXP), lambda x: log1m_exp(x.operand(0))),
        (x.made_by(ops.ILOGIT), lambda x: -softplus(x.operand(0))),
        (x.made_by(ops.PHI), lambda x: log_phi(-x.operand(0))),
        (x.made_by(ops.ICLOGLOG), lambda x: -exp(x.operand(0))),
        (_complement_of_link(x), lambda x: log(x.operand(1))),
        (True, partial(apply, ops.LOG1M)),
    )


def power(base: Any, exponent: Any) -> Cells:
    base, exponent = broadcast(base, exponent)
    cheaper = {
        1: lambda: base,
        2: lambda: square(base),
        3: lambda: square(base) * base,
        -1: lambda: 1 / base,
        -2: lambda: 1 / square(base),
        0.5: lambda: sqrt(base),
        -0.5: lambda: 1 / sqrt(base),
    }
    first = float(exponent.value.flat[0]) if exponent.ids.size else np.nan
    if first in cheaper and exponent.is_literal(first).all():
        return cheaper[first]()
    return apply(ops.POWER, base, exponent)


def where(test: Cells, yes: Any, no: Any) -> Cells:
    """`yes` where the test is not zero. A known test costs nothing at run time, but shapes the program."""
    test, yes, no = broadcast(test, yes, no)
    if not np.isnan(test.value).any():
        return Cells(test.graph, np.where(test.value != 0, yes.ids, no.ids))
    return apply(ops.WHERE, test, yes, no)


def select(position: Cells, options: Cells) -> Cells:
    """`options[..., position]`, counted from 0; NaN where there is no such option."""
    if not position.graph.literal[position.resolved].all():
        return apply(ops.SELECT, position, options)
    return pick(position, options)


def pick(position: Cells, options: Cells) -> Cells:
    """`select` for known positions, which then shape the program."""
    shape, count = np.broadcast_shapes(position.shape, options.shape[:-1]), options.shape[-1]
    place = np.broadcast_to(position.value, shape)
    valid = (place >= 0) & (place < count) & (place == np.floor(place))
    index = np.where(valid, place, 0).astype(np.intp)[..., None]
    chosen = np.take_along_axis(np.broadcast_to(options.ids, (*shape, count)), index, -1)[..., 0]
    return Cells(options.graph, np.where(valid, chosen, options.lift(np.nan).ids))


def at_most(low: Any, high: Any, strict: bool = False) -> Cells:
    """Whether `low <= high`, or `low < high`: true at once if the operations that made them ensure it."""
    low, high = lift(low, high)
    greatest, least = low.limits()[1], high.limits()[0]
    ensured = greatest < least if strict else greatest <= least
    if ensured.all() and not (low.known.all() and high.known.all()):
        return low.lift(1).broadcast_to(np.broadcast_shapes(low.shape, high.shape))
    return low < high if strict else low <= high


def require(test: Cells) -> Cells:
    """A log-density term: zero where the test holds, and minus infinity elsewhere."""
    return apply(ops.REQUIRE, test)


def total(terms: list[Cells]) -> Cells:
    return reduce(lambda a, b: a + b, terms)
