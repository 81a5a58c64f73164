"""A truncated density tends to a uniform one as its precision vanishes, but its two parts underflow first.

Half of the prior `dgamma(0.001, 0.001)` lies there. So the precision stops where the density is already flat.
"""

from dataclasses import replace

import numpy as np

from dsl.backend.binding.factors import Factor
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import Cells, apply, broadcast
from dsl.backend.graph.store import Graph, Op

FLAT = 1e-7  # the interval's width in units of the scale
PRECISION_POWERS = {"dnorm": 2, "dlnorm": 2, "dt": 2, "dlogis": 1, "ddexp": 1}  # of the inverse scale
RAISED = Op(  # a negative precision stays invalid
    "raised",
    lambda xp, tau, least: xp.where((tau >= 0) & (tau < least), least, tau),
    spread=lambda tau, least: (tau[0], max(tau[1], least[1])),
)


def kept_from_underflow(graph: Graph, factor: Factor) -> Factor:
    power, (lower, upper) = PRECISION_POWERS.get(factor.distribution.name), factor.truncation.cells(graph)
    if not power or lower is None or upper is None or graph.known[factor.parameters[1]].all():
        return factor
    width = sym.log(upper) - sym.log(lower) if factor.distribution.name == "dlnorm" else upper - lower
    tau, width = broadcast(Cells(graph, factor.parameters[1]), width)
    raised = apply(RAISED, tau, sym.power(FLAT / width, power))
    ids = np.where(np.isinf(width.value), tau.ids, raised.ids)
    return replace(factor, parameters=(factor.parameters[0], ids, *factor.parameters[2:]))
