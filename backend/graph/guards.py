"""Keep a value that is masked out of the result, and out of the gradient, whatever that value is.

    y ~ dnorm(z * exp(b * dose), 1)

Where z is 0 the mean is 0, even if the exponential overflows. In floating point 0 * inf is NaN, and so is
the gradient, which multiplies a zero cotangent by the exponential's infinite slope. Either would cut off the
posterior. The branch that `ifelse`, `min` or a subscript passes over has the same trouble with its gradient,
and so has a summed-out state that has no mass.

The cure costs a test for each element, so it is applied only where all three of these hold:

1. The value is *masked*: a factor beside it can be exactly zero, or an op can pass it over.
2. It is *hidden*: nothing else reads it. Otherwise the density is void wherever the value is not finite.
3. It is *wild*: some hidden op behind it can turn finite arguments into infinity or NaN.

So `x[i] * b`, with zeros in x, stays a plain product.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from dsl.backend.graph import ops
from dsl.backend.graph.cone import Cone, Part
from dsl.backend.graph.store import Ids, Mask, Op

PASSED_OVER = {ops.WHERE: (1, 2), ops.SELECT: (1,), ops.MINIMUM: (0, 1), ops.MAXIMUM: (0, 1)}
KEEPS_A_ZERO = {ops.MULTIPLY, ops.TIMES, ops.DIVIDE, *PASSED_OVER}
CONSTANT_SLOPES = {ops.ADD, ops.SUBTRACT, ops.NEGATE, ops.SUM, ops.CUT, ops.WHERE, ops.REQUIRE}
TAME = CONSTANT_SLOPES | {ops.MULTIPLY, ops.SQUARE, ops.ABS, ops.MINIMUM, ops.MAXIMUM}
TAME |= {ops.ILOGIT, ops.PHI, ops.SOFTPLUS}
OVERFLOWING = {ops.EXP, ops.POWER}
LARGEST_SAFE_EXPONENT = 100  # even the product of several such exponentials is finite
LEAST_SAFE_DIVISOR = 1e-40  # a value that is merely positive may underflow to zero
MASKED_PRODUCT = Op("masked_product", ops.zero_wins, partials=lambda xp, a, b: (b, a), guarded=True)


def guard_masked_values(cone: Cone, outputs: Sequence[Ids]) -> None:
    """Give the cone's parts guarded ops where they need them. The graph itself is not changed."""
    zero = may_be_zero(cone)
    if not any(_masked_arguments(zero, part) or _summed_states(part) for part in cone.parts):
        return
    failing = _parts_that_can_fail(cone)
    wild = _wild(cone, outputs, partial(_masked_arguments, zero), failing)
    # Every density has logs and ratios, and guarding them all would slow each model that sums out states.
    wild |= _wild(cone, outputs, _summed_states, [part for part in failing if part.node.op in OVERFLOWING])
    if not wild.any():
        return
    for part in cone.parts:
        op = part.node.op
        masked = _masked_arguments(zero, part).items() if op is ops.MULTIPLY else ()
        if any((rows & wild[part.args[place]]).any() for place, rows in masked):
            part.node = replace(part.node, op=MASKED_PRODUCT)
        elif _has_slopes_to_guard(op) and part.writes_any(wild).any():
            part.node = replace(part.node, op=_guarded(op))


@cache
def _guarded(op: Op) -> Op:
    return replace(op, name=f"guarded_{op.name}", guarded=True)


def _is_stepwise(op: Op) -> bool:
    return op.jumps or op.kink


def _parts_that_can_fail(cone: Cone) -> list[Part]:
    """Ranges are worked out afresh, with the data and the bijections, so that exp(-rate * time) is safe."""
    graph, ranges, failing = cone.graph, dict[int, ops.Range](), []

    def range_of(ids: Ids) -> ops.Range:
        if (~graph.known[ids] & ~cone.computed[ids]).any():
            return ops.ANYWHERE
        made = [ranges.get(maker, ops.ANYWHERE) for maker in cone.makers(ids)]
        ends = np.append(graph.value[ids[graph.known[ids]]], made)
        return (
            (float(ends.min()), float(ends.max())) if ends.size and not np.isnan(ends).any() else ops.ANYWHERE
        )

    for part in cone.parts:
        op = part.node.op
        given = [range_of(arg) for arg in part.args] if op.spread or op in (ops.EXP, ops.LOG) else []
        ranges[part.index] = op.spread(*given) if op.spread else op.range
        is_safe = (
            (op is ops.EXP and given[0][1] < LARGEST_SAFE_EXPONENT)
            or (op is ops.DIVIDE and given[1][0] > LEAST_SAFE_DIVISOR)
            or (op is ops.LOG and given[0][0] > LEAST_SAFE_DIVISOR)
            or (op is ops.SQRT and given[0][0] > 0)
        )
        if not (is_safe or op in TAME or _is_stepwise(op)):
            failing.append(part)
    return failing


def _has_slopes_to_guard(op: Op) -> bool:
    if op in CONSTANT_SLOPES or op is ops.LOGSUMEXP or op.random or _is_stepwise(op):
        return False
    return bool(op.partials) or not (op.ranks or op.event)


def may_be_zero(cone: Cone, *counts: Ids) -> Mask:
    """The cells that are exactly zero with some chance: data, and functions of counts or steps."""
    size = len(cone.computed)
    zero, continuous = cone.graph.value[:size] == 0, ~cone.graph.known[:size]
    for cells in counts:
        zero[cells], continuous[cells] = zero[cells] | continuous[cells], False
    for stage in cone.stages:
        for part in stage.parts if stage.edges else ():  # a recurrence is stepwise unless it reads otherwise
            continuous[part.ids] = False
        for part in stage.parts * (2 if stage.edges else 1):
            op = part.node.op
            rows = ~part.reads_any(continuous) | _is_stepwise(op) | (op is ops.CUT)
            if op in KEEPS_A_ZERO:
                rows |= part.reads_any(zero)
            if stage.edges or rows.any():
                zero[part.ids], continuous[part.ids] = rows[:, None], ~rows[:, None]
    return zero


def _masked_arguments(zero: Mask, part: Part) -> dict[int, Mask]:
    if part.node.op is ops.MULTIPLY:
        beside = {place: zero[part.args[1 - place]] for place in (0, 1)}
        return {place: rows for place, rows in beside.items() if rows.any()}
    return dict.fromkeys(PASSED_OVER.get(part.node.op, ()), np.ones(1, bool))


def _summed_states(part: Part) -> dict[int, Mask]:
    return {0: np.ones(1, bool)} if part.node.op is ops.LOGSUMEXP else {}


def _wild(
    cone: Cone, outputs: Sequence[Ids], masked: Callable[[Part], dict[int, Mask]], sources: list[Part]
) -> Mask:
    """The hidden cells that the sources have made, and those that are computed from them."""
    wild = np.zeros(len(cone.computed), bool)
    if not sources or not any(map(masked, cone.parts)):
        return wild
    hidden = ~cone.without(masked).ancestors(cone.graph.mask(*outputs))
    for part in sources:
        wild[part.ids] = hidden[part.ids]
    return cone.without(_summed_states).descendants(wild) & hidden if wild.any() else wild
