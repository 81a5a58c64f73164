"""The model's densities in BUGS's own terms: no rewrites, and all constants included."""

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import BoundModel
from dsl.backend.binding.observable import OBSERVABLES
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.store import Graph, Ids, joined


def _sum(graph: Graph, terms: list[Ids]) -> Ids:
    return Cells(graph, joined(terms)).sum().resolved


def log_joint(model: BoundModel) -> Ids:
    graph = model.graph
    terms = [each.log_density(graph).ids for each in model.factors]
    terms += [each.log_density(graph).ids for each in (*model.constraints, *model.implied)]
    return _sum(graph, [*terms, *(ids for ids, _ in model.potentials)])


def deviance(model: BoundModel, roles: Roles) -> Ids:
    """Minus twice the data's log density. A censored observation counts in WinBUGS, and not in JAGS."""
    graph = model.graph
    terms = [
        each.log_density(graph).ids
        for each in roles.observed
        if each.statement.distribution.function not in OBSERVABLES
    ]
    for factor in roles.censored if model.dialect != "jags" else ():
        if any(each.kind != "T" for each in factor.statement.bounds):
            terms.append(factor.log_mass(graph, factor.censoring).broadcast_to((len(factor),)).ids)
    return (-2 * Cells(graph, _sum(graph, terms))).resolved
