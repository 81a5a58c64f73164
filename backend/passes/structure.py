"""Unknowns whose posterior is an exact mirror image of itself.

    for (k in 1:3) { u[k] ~ dnorm(0, 1) }   s[1:3] <- sort(u[])        has 3! copies of each mode
    d ~ dnorm(0, 1)   y ~ dnorm(abs(d), 1)                             has two

No chain need visit the copies. The first u are sampled in order, and d is judged by its absolute value; the
draws are scattered over the copies afterwards. That is right only if the prior has the symmetry too.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import Constraint, Factor
from dsl.backend.functions.ordering import SORT
from dsl.backend.graph import ops
from dsl.backend.graph.cells import row_keys
from dsl.backend.graph.cone import Cone, Part
from dsl.backend.graph.store import Floats, Graph, Ids, Mask, joined


@dataclass
class Mirrors:
    """Unknowns that the density sees only through `abs` or `sort`."""

    hidden: list[Ids] = field(default_factory=list)  # convergence is judged on their absolute values instead
    images: list[Ids] = field(default_factory=list)  # those values
    ordered: list[Ids] = field(default_factory=list)  # rows that are sampled in order

    @property
    def log_copies(self) -> float:
        """The log of the number of equal regions that the ordered one stands for."""
        return sum(len(rows) * math.lgamma(rows.shape[1] + 1) for rows in self.ordered)

    def scattered(self, cells: Ids, draws: Floats, rng: np.random.Generator) -> Floats:
        """Move each draw of these sorted cells to one of its copies at random, in place."""
        for rows in self.ordered:
            columns = np.searchsorted(cells, rows)
            draws[:, columns] = rng.permuted(draws[:, columns], axis=-1)
        for hidden in self.hidden:
            draws[:, np.searchsorted(cells, hidden)] *= rng.choice([-1, 1], (len(draws), len(hidden)))
        return draws


def find_mirrors(graph: Graph, roles: Roles) -> Mirrors:
    mirrors = Mirrors()
    if not any(node.op in (ops.ABS, SORT) for node in graph.nodes):
        return mirrors
    scalars = [factor for factor in roles.sampled if factor.x.ndim == 1 and not factor.conditional]
    symmetric = graph.mask(*(factor.x[_is_symmetric_about_zero(graph, factor)] for factor in scalars))
    priors = _prior_keys(graph, scalars)
    for part in _sole_readers(graph, roles):
        inputs, outputs = part.args[0].reshape(part.ids.shape), part.ids
        if part.node.op is ops.ABS:
            if (rows := symmetric[inputs[:, 0]]).any():
                mirrors.hidden.append(inputs[rows].ravel())
                mirrors.images.append(outputs[rows].ravel())
        elif (rows := (priors[inputs] == priors[inputs[:, :1]]).all(axis=1)).any():
            inputs, outputs = inputs[rows], outputs[rows]
            span = next(factor.span for factor in roles.sampled if (factor.x == inputs[0, 0]).any())
            roles.constraints.append(Constraint(inputs[:, :-1].ravel(), inputs[:, 1:].ravel(), span))
            graph.connect(outputs.ravel(), inputs.ravel())
            mirrors.ordered.append(inputs)
    roles.follow_links(graph)
    return mirrors


def _sole_readers(graph: Graph, roles: Roles) -> list[Part]:
    """The rows of `abs` and `sort` whose inputs are continuous unknowns that nothing else reads."""
    unknowns, continuous = roles.unknowns(graph), graph.mask(roles.unknowns(graph, discrete=False))
    parts = [part for part in Cone(graph, roles.roots, [unknowns]).parts if part.node.op in (ops.ABS, SORT)]
    parts = [part.restricted(~part.reads_any(~continuous)) for part in parts]
    parts = [part for part in parts if len(part.rows)]
    seen = Cone(graph, roles.roots, [unknowns, *(part.ids for part in parts)]).reached
    uses = np.bincount(joined([part.args[0] for part in parts]), minlength=graph.size)
    parts = [part.restricted(~part.reads_any(seen | (uses > 1))) for part in parts]
    return [part for part in parts if len(part.rows)]


def _is_symmetric_about_zero(graph: Graph, factor: Factor) -> Mask:
    distribution, rows = factor.distribution, np.full(len(factor), factor.distribution.flat)
    if distribution.symmetric:
        rows |= graph.value[factor.parameters[0]] == 0
    low, high = np.full(len(factor), -math.inf), np.full(len(factor), math.inf)
    lowers, uppers = factor.bounds(graph)
    for end in lowers:
        low = np.maximum(low, end.value)
    for end in uppers:
        high = np.minimum(high, end.value)
    return np.asarray(rows & (low == -high))


def _prior_keys(graph: Graph, scalars: list[Factor]) -> np.ndarray:
    """By cell: a checksum that is equal for unknowns with the same prior, in whichever statement."""
    keys = np.arange(graph.size, dtype=np.uint64)
    for factor in scalars:
        absent = [end is None for end in (*factor.truncation, *factor.censoring)]
        columns = [np.array([[id(factor.distribution), *absent]])]
        for ids in factor.parents:
            columns += [np.where(graph.known[ids], -1, ids), np.nan_to_num(graph.value[ids]).view(np.uint64)]
        keys[factor.x] = row_keys(*columns)
    return keys
