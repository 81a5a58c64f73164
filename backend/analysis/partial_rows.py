"""The likelihood of a multivariate row of which some elements are missing: the margin of the others."""

from dataclasses import replace

import numpy as np

from dsl.backend.binding.factors import Factor
from dsl.backend.distributions import gaussian, matrices
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.store import Graph, Mask

ELLIPTICAL = (gaussian.NORMAL, gaussian.NORMAL_BY_COVARIANCE, gaussian.STUDENT)


def partly_observed(graph: Graph, factors: list[Factor]) -> list[Factor]:
    """The rows of these factors in which some elements are data and others are unknown."""
    unobserved = [factor for factor in factors if not factor.observed and factor.x.ndim > 1]
    return [part for factor in unobserved for part in factor.where(factor.rows_with(graph.known, factor.x))]


def has_margins(factor: Factor) -> bool:
    return factor.distribution in ELLIPTICAL and not factor.censoring.ends


def observed_margins(graph: Graph, factor: Factor) -> list[Factor]:
    """An observed factor for each pattern of missing elements."""
    patterns, pattern_of_row = np.unique(graph.known[factor.x], axis=0, return_inverse=True)
    return [
        _margin(graph, rows, is_seen)
        for number, is_seen in enumerate(patterns)
        for rows in factor.where(pattern_of_row.ravel() == number)
    ]


def _margin(graph: Graph, factor: Factor, is_seen: Mask) -> Factor:
    """A margin of a normal or a t has the same block of its scale matrix, the precision's inverse."""
    mean, matrix, *degrees = factor.arguments(graph)

    def seen_block(whole: Cells) -> Cells:
        return whole[:, is_seen][:, :, is_seen]

    if factor.distribution is gaussian.NORMAL_BY_COVARIANCE:
        matrix = seen_block(matrix)
    else:
        matrix = matrices.inverse(seen_block(matrices.inverse(matrix)))
    parameters = tuple(cells.resolved for cells in (mean[:, is_seen], matrix, *degrees))
    x, elements = factor.x[:, is_seen], factor.elements[:, is_seen]
    return replace(factor, x=x, elements=elements, parameters=parameters, observed=True)
