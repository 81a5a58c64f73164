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
from dsl.backend.graph.store import Floats, Graph, Ids, Mask

FEW_STATES = 64  # a table of so many costs about what the sampler saves on the block
MOST_PAIRS = 5_000_000  # of a cell and an unknown that it depends on; more mean that all is tied together


class Scopes(NamedTuple):
    """For each row of some cells, the unknowns without a gradient that it depends on."""

    count: Floats
    states: Floats  # between them; infinite if one has no limits, or is continuous


class Coupling:
    def __init__(self, cone: Cone, roles: Roles) -> None:
        self.graph: Graph = cone.graph
        self.unknowns = roles.unknowns(self.graph)
        jumps = [argument for part in cone.parts if part.node.op.jumps for argument in part.args]
        stepwise = cone.ancestors(self.graph.mask(*jumps))
        states = np.full(len(stepwise), np.inf)
        for factor in roles.sampled:
            if factor.distribution.discrete:
                x = Cells(self.graph, factor.x)
                low, high = (
                    x.lift(end).value for end in factor.distribution.support(*factor.arguments(self.graph))
                )
                stepwise[factor.x], states[factor.x] = True, np.nan_to_num(high - low + 1, nan=np.inf)
        self.stepwise = self.unknowns[stepwise[self.unknowns]]
        self.log_states = np.log(np.maximum(states[self.stepwise], 1))

    def scopes(self, rows: int, *arrays: Ids) -> Scopes:
        """Each array has that many rows, or one that they share."""
        if not self.stepwise.size:
            return Scopes(np.zeros(rows), np.ones(rows))
        flat = [np.broadcast_to(ids.reshape(len(ids), -1), (rows, ids[0].size)) for ids in arrays]
        marks = apply(ops.SUM, Cells(self.graph, np.concatenate(flat, axis=1))).ids
        pairs = Cone(self.graph, [marks], [self.unknowns]).influence(self.stepwise, MOST_PAIRS)
        if pairs is None:
            return Scopes(np.full(rows, np.inf), np.full(rows, np.inf))
        cells, positions = pairs
        count = np.bincount(cells, minlength=self.graph.size)[marks].astype(float)
        with np.errstate(over="ignore"):
            return Scopes(
                count, np.exp(np.bincount(cells, self.log_states[positions], self.graph.size)[marks])
            )

    def behind(self, *arrays: Ids) -> Ids:
        """The unknowns without a gradient that any of these cells depend on."""
        return self.stepwise[Cone(self.graph, arrays, [self.unknowns]).reached[self.stepwise]]


def ties_too_much(new: Scopes, replaced: Sequence[Scopes]) -> Mask:
    """For each new term."""
    widest = max((scopes.count.max() for scopes in replaced), default=0)
    return np.isinf(new.count) | ((new.count > widest) & (new.states.round() > FEW_STATES))
