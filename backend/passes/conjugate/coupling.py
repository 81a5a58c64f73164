"""Whether integrating a block out would tie together unknowns that are better left apart.

Given the means of a mixture, its labels are independent, and are summed out or updated all at once. With
the means integrated out, one term of the density would hold every label. So a new term may hold no more
unknowns without a gradient than a term that it replaces, unless they have few states between them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Floats, Ids, Mask
from dsl.backend.numerics.elementary import LOG_HUGE
from dsl.backend.passes.conjugate.grouping import sums_by

FEW_STATES = 64  # a table of so many costs about what the sampler saves on the block
OPEN_STATES = 100  # a guess at how many values of a count with no fixed limit would be summed over
MOST_PAIRS = 5_000_000  # of a cell and an unknown that it depends on; more mean that all is tied together


class Scopes(NamedTuple):
    """For each row of some cells, the unknowns without a gradient that it depends on."""

    size: Floats  # how many there are
    states: Floats  # of the discrete ones together
    continuous: Floats  # how many are continuous, and lie behind a jump


class Coupling:
    def __init__(self, cone: Cone, roles: Roles) -> None:
        self.graph = graph = cone.graph
        self.unknowns = roles.unknowns(graph)
        jumps = [argument for part in cone.parts if part.node.op.jumps for argument in part.args]
        stepwise = cone.ancestors(graph.mask(*jumps))
        states = np.zeros(len(stepwise))  # zero for a continuous unknown
        for factor in roles.sampled:
            if factor.distribution.discrete:
                lift = Cells(graph, factor.x).lift
                low, high = (lift(end).value for end in factor.distribution.support(*factor.arguments(graph)))
                stepwise[factor.x] = True
                states[factor.x] = np.where(
                    np.isfinite(high - low), np.maximum(high - low + 1, 1), OPEN_STATES
                )
        self.stepwise = self.unknowns[stepwise[self.unknowns]]
        self.states = states[self.stepwise]

    def scopes(self, rows: int, *arrays: Ids) -> Scopes:
        """Each array has that many rows, or one that they share."""
        if not self.stepwise.size or not arrays:
            return Scopes(np.zeros(rows), np.ones(rows), np.zeros(rows))
        flat = [np.broadcast_to(ids.reshape(len(ids), -1), (rows, ids[0].size)) for ids in arrays]
        marks = apply(ops.SUM, Cells(self.graph, np.concatenate(flat, axis=1))).ids  # a cell for each row
        pairs = Cone(self.graph, [marks], [self.unknowns]).influence(self.stepwise, MOST_PAIRS)
        if pairs is None:
            return Scopes(*np.full((3, rows), np.inf))
        cells, states = pairs[0], self.states[pairs[1]]
        count, log_states, continuous = (
            sums_by(cells, amounts, self.graph.size)[marks]
            for amounts in (np.ones(len(cells)), np.log(np.maximum(states, 1)), states == 0)
        )
        return Scopes(count, np.exp(np.minimum(log_states, LOG_HUGE)).round(), continuous)

    def behind(self, *arrays: Ids) -> Ids:
        """The unknowns without a gradient that any of these cells depend on."""
        return self.stepwise[Cone(self.graph, arrays, [self.unknowns]).reached[self.stepwise]]


def ties_too_much(new: Scopes, replaced: Sequence[Scopes]) -> Mask:
    """For each new term."""
    widest = max((scopes.size.max() for scopes in replaced), default=0)
    is_small = (new.states <= FEW_STATES) & (new.continuous == 0)
    return np.isinf(new.size) | ((new.size > widest) & ~is_small)
