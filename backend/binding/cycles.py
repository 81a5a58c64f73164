"""WinBUGS's cycles of stochastic nodes, in which each statement is a full conditional.

Mutual bounds are an order constraint. Mutually conditional normals are a Gaussian Markov field.
"""

from dataclasses import replace

import numpy as np

from dsl.backend.binding.factors import BoundModel, Factor, Interval
from dsl.backend.binding.markov_field import add_markov_field
from dsl.backend.distributions.real import FLAT
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Mask
from dsl.grammar.errors import Error


def resolve_cycles(model: BoundModel) -> None:
    graph = model.graph
    if not (cycles := Cone(graph, [model.unknowns]).cycles()):
        return
    on_cycles = graph.mask(*cycles)
    cyclic = on_cycles & graph.mask(model.unknowns)
    for cycle in cycles:
        if len(own := cycle[cyclic[cycle]]) == 1:
            hint = "Check the subscripts: one may need a lag, as in x[t - 1]."
            raise Error(f"{model.listed(own)} depends on itself", model.factor_of(own[0]).span, hint)
    if model.dialect == "jags":
        cells = np.flatnonzero(cyclic)
        hint = "JAGS allows no cycles. If this is a WinBUGS model, pass dialect='winbugs'."
        raise Error(
            f"these nodes depend on each other: {model.listed(cells)}", model.factor_of(cells[0]).span, hint
        )
    model.factors = [each for factor in model.factors for each in _split(model, factor, on_cycles)]
    for cycle in _cycles_apart_from_bounds(model):
        add_markov_field(model, cycle[cyclic[cycle]])


def _split(model: BoundModel, factor: Factor, on_cycles: Mask) -> list[Factor]:
    rows = factor.rows_with(on_cycles, factor.x)
    mutual = factor.rows_with(on_cycles, *factor.truncation.ends)
    inside = [
        *factor.where(rows & ~mutual),
        *(_unnormalised(model, each) for each in factor.where(rows & mutual)),
    ]
    return factor.where(~rows) + [_conditional(each) for each in inside]


def _unnormalised(model: BoundModel, factor: Factor) -> Factor:
    bounds = factor.censoring.within(factor.truncation, model.graph)
    return replace(factor, truncation=Interval(), censoring=bounds)


def _conditional(factor: Factor) -> Factor:
    """In a cycle, the limits of `dunif` are mutual bounds too, so its width does not normalise it."""
    if factor.distribution.name == "dunif" and not factor.censoring.ends and not factor.truncation.ends:
        factor = replace(factor, distribution=FLAT, parameters=(), censoring=Interval(*factor.parameters))
    return replace(factor, conditional=True)


def _cycles_apart_from_bounds(model: BoundModel) -> list[np.ndarray]:
    scratch = model.graph.fork()
    originals, stand_ins = [], []
    for factor in (each for each in model.factors if each.conditional):
        op, args = replace(factor, censoring=Interval()).draw_arguments(scratch)
        node = scratch.add_node(op, args, len(factor), factor.x.shape[1:])
        unknown = ~scratch.known[factor.x]
        scratch.connect(factor.x[unknown], node.ids[unknown])
        originals.append(factor.x[unknown])
        stand_ins.append(node.ids[unknown])
    original = np.zeros(scratch.size, np.intp)
    original[np.concatenate(stand_ins)] = np.concatenate(originals)
    return [original[cycle] for cycle in Cone(scratch, stand_ins).cycles()]
