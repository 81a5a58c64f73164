"""Factors that take the place of those whose unknowns were integrated out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dsl.backend.binding.factors import Factor
from dsl.backend.distributions import Condition, Distribution
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.store import Graph, Ids


def stand_in(graph: Graph, factor: Factor, log_density: Callable[..., Cells], *extra: Ids) -> Factor:
    """A term in place of an integrated factor, which still demands that its parameters are valid.

    `log_density` takes the factor's parameters, then the extra ones. It is a factor, and not a finished
    cell, so that it is built after the unknowns have coordinates, when `log` can see through them.
    """
    own, event = len(factor.parameters), factor.x.shape[1:]

    def conditions(x: Cells, *parameters: Cells) -> list[Condition]:
        some_unknown = Cells(x.graph, x.graph.leaves((1, *event)))  # only data are tested for their form
        return factor.distribution.conditions(some_unknown, *parameters[:own])

    distribution = Distribution(
        f"integrated {factor.distribution.name}",
        factor.distribution.parameters + ("tally",) * len(extra),
        lambda x, *parameters: log_density(*parameters),
        draw=None,
        conditions=conditions,
    )
    return replace(
        factor,
        distribution=distribution,
        x=np.full(len(factor), graph.literals(0)),
        parameters=(*factor.parameters, *extra),
        observed=True,
    )


def is_plain(factor: Factor) -> bool:
    """Whether its density is just its distribution's."""
    return not (factor.conditional or factor.truncation.ends or factor.censoring.ends)


def without_first_parameter(factor: Factor) -> Factor:
    return replace(factor, parameters=factor.parameters[1:])
