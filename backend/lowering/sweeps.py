"""Plan the updates of coordinates that have no useful gradient.

Coordinates of one colour share no term of the density, so they can all be updated at once.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Graph, Ids
from dsl.backend.lowering.density import Density
from dsl.backend.passes.terms import Terms
from dsl.grammar.limits import ELEMENTS


@dataclass
class Sweep:
    density: Density  # the terms that any of these coordinates affect
    colours: Ids  # of each coordinate
    owners: Ids  # (colours, terms): the coordinate that the term depends on, or the number of coordinates


def plan_sweep(graph: Graph, terms: Terms, coordinates: Ids, blocks: list[Ids], settings: Ids) -> Sweep:
    cone = Cone(graph, [*terms.cells, *terms.walls])
    affected = cone.descendants(graph.mask(coordinates))
    smooth = [
        (ids[affected[ids]], w[affected[ids]])
        for ids, w in zip(terms.cells, terms.weights, strict=True)
        if affected[ids].any()
    ]
    walls = [ids[affected[ids]] for ids in terms.walls if affected[ids].any()]
    density = Density(
        graph, Terms(0, [ids for ids, _ in smooth], [w for _, w in smooth], walls), blocks, settings
    )
    if (pairs := cone.influence(coordinates, ELEMENTS.value)) is None:
        ELEMENTS.check(ELEMENTS.value + 1, "tracking what each discrete node affects")
    assert pairs
    place = np.full(graph.size, -1)
    place[density.cells] = np.arange(len(density.cells))
    term, coordinate = place[pairs[0]][place[pairs[0]] >= 0], pairs[1][place[pairs[0]] >= 0]
    colours = _colour(term, coordinate, len(density.cells), len(coordinates))
    ELEMENTS.check((colours.max() + 1.0) * len(density.cells), "updating the discrete nodes one at a time")
    owners = np.full((colours.max() + 1, len(density.cells)), len(coordinates))
    owners[colours[coordinate], term] = coordinate
    return Sweep(density, colours, owners)


def _colour(term: Ids, coordinate: Ids, terms: int, coordinates: int) -> Ids:
    """Greedily give each coordinate the first colour that none of its terms has yet."""
    order = np.argsort(coordinate, kind="stable")
    starts, listed = (
        np.searchsorted(coordinate[order], np.arange(coordinates + 1)).tolist(),
        term[order].tolist(),
    )
    taken, colours = [0] * terms, []  # a bit for each colour
    for start, stop in pairwise(starts):
        used = 0
        for each in listed[start:stop]:
            used |= taken[each]
        free = ~used & (used + 1)
        for each in listed[start:stop]:
            taken[each] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours, np.intp)
