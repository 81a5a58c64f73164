"""The deviance of each observed node, and its penalties, as JAGS's `dic` module defines them.

Take two independent posterior draws, a and b. A node's pD is the mean Kullback-Leibler divergence between
its distributions under a and under b (Plummer, 2002). Its popt is the mean of that divergence taken both
ways, with each pair weighted by 1 / (p(y | a) p(y | b)), so as to leave the node's own value y out (Plummer,
2008). We estimate a divergence by drawing a new value under a: the log of its density under a, less that
under b, has the divergence for its mean.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dsl.backend.analysis.joint import deviance_factors
from dsl.backend.binding.factors import Factor, Interval
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats, Graph, Ids
from dsl.fit import Fit
from dsl.grammar.errors import Error

BATCH_VALUES = 2_000_000  # in one array of draws by observations, so that large data fit in memory


@dataclass(frozen=True)
class Penalties:
    names: list[str]
    means: dict[str, Floats]  # of "deviance", "pD" and "popt", for each node
    pd_trace: Floats  # the sum over nodes, as (chain, draw)


def penalties(fit: Fit) -> Penalties:
    bound = fit.model.bound
    graph = bound.graph.fork()
    factors = deviance_factors(graph, fit.model.roles)
    if not factors:
        raise Error("the deviance and its penalties need an observed node")
    rng = np.random.default_rng(fit.seed)
    # Draws are paired with those of the next chain, which are independent of them.
    partner = np.roll(np.arange(fit.shape[0] * fit.shape[1]), fit.shape[1])
    deviance, pd, popt, trace = [], [], [], np.zeros(len(partner))
    for factor in _in_batches(factors, len(partner)):
        log_likelihood, divergence = _divergences(fit, graph, factor, partner, rng)
        log_weights = -log_likelihood - log_likelihood[partner]
        weights = np.exp(log_weights - log_weights.max(axis=0))
        deviance.append(-2 * log_likelihood.mean(axis=0))
        pd.append(divergence.mean(axis=0))
        popt.append(np.average(2 * divergence, axis=0, weights=weights))
        trace += divergence.sum(axis=1)
    names = [bound.element(factor, row) for factor in factors for row in range(len(factor))]
    means = {"deviance": np.concatenate(deviance), "pD": np.concatenate(pd), "popt": np.concatenate(popt)}
    return Penalties(names, means, trace.reshape(fit.shape))


def _in_batches(factors: list[Factor], draws: int) -> Iterator[Factor]:
    for factor in factors:
        rows = max(1, BATCH_VALUES // (draws * factor.x[0].size))
        for first in range(0, len(factor), rows):
            yield factor.take(np.arange(first, min(first + rows, len(factor))))


def _divergences(
    fit: Fit, graph: Graph, factor: Factor, partner: Ids, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """As (draw, row): the data's log likelihood, and half the divergence both ways from the partner draw."""
    if factor.distribution.draw is None:
        raise Error(
            f"pD needs new values from {factor.distribution.name}, which has none to give", factor.span
        )
    bound, count = fit.model.bound, len(partner)
    factor = replace(factor, censoring=Interval())
    new_values = graph.add_node(*factor.draw_arguments(graph), len(factor), factor.x.shape[1:]).ids
    of_data, of_new = (replace(factor, x=x).log_density(graph).resolved for x in (factor.x, new_values))
    parents = bound.unknowns[Cone(graph, [of_data], [bound.unknowns]).reached[bound.unknowns]]
    here = fit.cell_draws[parents].reshape(count, -1)
    there = here[partner]
    draw, density = Program(graph, [new_values], [parents]), Program(graph, [of_new], [parents, new_values])

    def divergence(source: Floats, other: Floats) -> Floats:
        (values,) = draw.evaluate(count, [source], rng)
        return density.evaluate(count, [source, values])[0] - density.evaluate(count, [other, values])[0]

    (log_likelihood,) = Program(graph, [of_data], [parents]).evaluate(count, [here])
    return log_likelihood, (divergence(here, there) + divergence(there, here)) / 2
