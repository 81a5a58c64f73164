"""Find the unknowns that the data inform only through observations of one unknown precision.

What the data say of such a node scales with that precision, so its standardised form does too. With normal
observations and a normal prior, that frees the node of all others, as if it had been integrated out.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import Factor
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Graph, Ids, Mask

MOST_PRECISIONS = 8  # each costs a few walks over the whole graph


def noise_of(graph: Graph, roles: Roles, barred: Mask) -> Ids:
    """By cell: that precision, or else 1. It depends on no barred unknown, and on none that has parents."""
    noise, sharing = np.full(graph.size, graph.literals(1)), defaultdict[int, list[Factor]](list)
    for factor in roles.observed:
        if factor.distribution.has_precision and np.ptp(factor.parameters[1]) == 0:
            sharing[int(factor.parameters[1][0])].append(factor)
    precisions = [cell for cell in sharing if not graph.known[cell]][:MOST_PRECISIONS]
    if not precisions:
        return noise
    unknowns = roles.unknowns(graph)
    cone, varying = Cone(graph, roles.roots, [unknowns]), ~graph.known[: graph.size]
    with_parents = [factor.x[factor.rows_with(varying, *factor.parents)] for factor in roles.sampled]
    barred = graph.mask(np.flatnonzero(barred), *with_parents)
    for precision in precisions:
        if (cone.ancestors(graph.mask(np.array([precision]))) & barred).any():
            continue
        own = sharing[precision]
        without_means = [
            replace(factor, parameters=factor.parameters[1:]) if factor in own else factor
            for factor in roles.observed
        ]
        elsewhere = cone.ancestors(graph.mask(*replace(roles, observed=without_means).roots))
        only_here = cone.ancestors(graph.mask(*(factor.parameters[0] for factor in own))) & ~elsewhere
        noise[unknowns[only_here[unknowns]]] = precision
    return noise
