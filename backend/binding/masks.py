"""Apply the masks in the data, before anything is decided about the model.

    b <- use[1] * flat + use[2] * ridge                       with use = (1, 0), is  b <- flat
    x[k] ~ dnorm(0, 1) I(inprod(x[], below[k, ]), )           with one 1 in each row, is  I(x[j], )

Then no data depend on `ridge`, which is drawn forwards, and the bound is an order that a bijection can keep.
BUGS has no `if`, and WinBUGS not even an `ifelse`, so such masks are how people switch parts of a model.

`graph/simplify.py` has the rules. This file chooses the single rows on which they are worth a broken grid.
"""

from functools import partial

import numpy as np

from dsl.backend.binding.factors import BoundModel
from dsl.backend.binding.observable import DINTERVAL
from dsl.backend.graph import ops
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.simplify import has_mask, simplify, unread_arguments, zero_cells
from dsl.backend.graph.store import Ids, Mask

# A sum is cut down to its terms that are not zero if no row has more than this share of them. They must
# then be gathered, which costs several products each. But every discrete unknown that a sum no longer reads
# shrinks its table, or lets more nodes be updated at once, so there a smaller gain is enough.
SPARSE_SUM, SPARSE_SUM_OF_COUNTS = 1 / 8, 1 / 2


def apply_masks(model: BoundModel) -> None:
    graph = model.graph
    expressions = [ids for factor in model.factors for ids in factor.parents]
    expressions += [ids for constraint in model.constraints for ids in (constraint.low, constraint.high)]
    inequalities = _sides_of_inequalities(model)
    cone = Cone(graph, [*expressions, *inequalities, *model.variables.values()], [model.unknowns])
    if not any(has_mask(graph, part) for part in cone.parts):
        return
    counts = [factor.x for factor in model.factors if factor.distribution.discrete]
    zero = zero_cells(cone, counts)
    wanted = cone.ancestors(graph.mask(*inequalities)) | _masked_comparisons(model, cone)
    wanted |= _sparse_sums(cone, zero, counts) | _hiding_unknowns(model, cone, zero)
    simplify(cone, zero, wanted)
    model.follow_links()


def _sides_of_inequalities(model: BoundModel) -> list[Ids]:
    """An order is kept by a bijection only between the nodes themselves."""
    sides = [ids for constraint in model.constraints for ids in (constraint.low, constraint.high)]
    for factor in model.factors:
        if factor.distribution is DINTERVAL.distribution:
            sides += factor.parameters
        elif not factor.observed and not factor.distribution.discrete:
            sides += [end.ids for ends in factor.bounds(model.graph) for end in ends]
    return sides


def _masked_comparisons(model: BoundModel, cone: Cone) -> Mask:
    """What lies between a comparison and the ones trick, as in `one ~ dbern(pow(step(b - a), mask))`."""
    graph = model.graph
    tests = [part.ids for part in cone.parts if part.node.op in (ops.LESS, ops.LESS_EQUAL)]
    tricks = [
        ids
        for factor in model.factors
        if factor.observed and factor.distribution.discrete and np.ptp(graph.value[factor.x]) == 0
        for ids in factor.parameters
    ]
    if not tests or not tricks:
        return np.zeros(len(cone.computed), bool)
    return cone.descendants(graph.mask(*tests)) & cone.ancestors(graph.mask(*tricks))


def _sparse_sums(cone: Cone, zero: Mask, counts: list[Ids]) -> Mask:
    """The sums that are mostly zeros, with their terms. With one term a row, a sum is a subscript."""
    graph, wanted = cone.graph, np.zeros(len(zero), bool)
    from_counts = cone.descendants(graph.mask(*counts) & ~graph.known[: graph.size])
    for stage in cone.stages:
        part = stage.parts[0]
        if part.node.op is ops.SUM and not stage.edges:
            (terms,) = part.args
            share = SPARSE_SUM_OF_COUNTS if from_counts[terms].any() else SPARSE_SUM
            is_masked = (zero[terms] & cone.computed[terms]).any()
            if is_masked and (~zero[terms]).sum(axis=1).max() <= max(1, share * terms.shape[1]):
                wanted[part.ids], wanted[terms] = True, True
        elif part.node.op is ops.POWER and not stage.edges:  # pow(skill, needed) is a mask within a product
            wanted[part.ids[:, 0]] |= from_counts[part.args[0]] & zero[part.args[1]]
    return wanted


def _hiding_unknowns(model: BoundModel, cone: Cone, zero: Mask) -> Mask:
    """The masked cells through which alone the data seem to depend on some unknown."""
    graph, masked = model.graph, zero & cone.computed
    unread = partial(unread_arguments, graph, zero)
    for part in cone.parts:
        for rows in unread(part).values():
            masked[part.ids[:, 0]] |= rows
    if not masked.any():
        return masked
    informing = [factor for factor in model.factors if graph.known[factor.x].any() or factor.censoring.ends]
    roots = [ids for factor in informing for ids in factor.parents]
    whole = Cone(graph, roots)
    hidden = graph.mask(model.unknowns) & whole.reached & ~whole.without(unread).ancestors(graph.mask(*roots))
    return masked & cone.descendants(hidden)
