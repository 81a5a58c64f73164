"""Sum long hidden Markov chains by the forward algorithm, whose program does not grow with their length."""

import math
from typing import Any

import numpy as np

from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, apply
from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.store import Graph, Ids, Mask, Op
from dsl.backend.passes.summing.elimination import sum_logs
from dsl.backend.passes.summing.tables import States, Tables

LEAST_LENGTH = 48  # shorter ones do better in parallel rounds, which leave out impossible states
MOST_TABLES = 32  # of one link
_logsumexp = ops.LOGSUMEXP.apply


def _total(xp: Any, links: Any, own: Any) -> Any:
    """From the logs of each link's (previous, next) weights, and of each variable's own."""
    if xp.traced:
        return _logsumexp(xp, _forward(xp, links, own)[0])
    links = links + own[..., 1:, None, :]
    while (count := links.shape[-3]) > 1:  # NumPy multiplies neighbours, since it cannot afford a long loop
        paths = links[..., : count - 1 : 2, :, :, None] + links[..., 1::2, None, :, :]
        links = np.concatenate([_logsumexp(xp, paths, -2), links[..., count - count % 2 :, :, :]], axis=-3)
    return _logsumexp(xp, _logsumexp(xp, own[..., 0, :, None] + links[..., 0, :, :], -2))


def _forward(xp: Any, links: Any, own: Any) -> tuple[Any, Any]:
    """The last state's log weights, and at each link the chance of the previous state given the next."""
    from jax import lax

    def step(weights: Any, now: tuple[Any, Any]) -> tuple[Any, Any]:
        paths = weights[..., None] + now[0]
        top = xp.maximum(paths.max(axis=-2), ops.LOWEST)
        shares = xp.exp(paths - top[..., None, :])
        total = xp.maximum(shares.sum(axis=-2), 1.0)  # it is 0 only where the top is already the lowest
        return xp.log(total) + top + now[1], shares / total[..., None, :]

    lanes = xp.broadcast_shapes(links.shape[:-3], own.shape[:-2])
    links, own = (xp.where(each > ops.LOWEST, each, -math.inf) for each in (links, own))
    own = xp.moveaxis(xp.broadcast_to(own, (*lanes, *own.shape[-2:])), -2, 0)
    return lax.scan(step, own[0], (xp.moveaxis(links, -3, 0), own[1:]))


def _marginals(xp: Any, links: Any, own: Any) -> tuple[Any, Any]:
    from jax import lax

    assert ops.LOGSUMEXP.partials
    weights, backwards = _forward(xp, links, own)
    first, later = lax.scan(
        lambda chances, now: ((now * chances[..., None, :]).sum(axis=-1), chances),
        ops.LOGSUMEXP.partials(xp, weights)[0],
        backwards,
        reverse=True,
    )
    pairs, singles = backwards * later[..., None, :], xp.concatenate([first[None], later])
    return xp.moveaxis(pairs, 0, -3), xp.moveaxis(singles, 0, -2)


FORWARD_SUM = Op("forward_sum", _total, ranks=(3, 2), partials=_marginals)


def sum_chains(graph: Graph, tables: Tables, numbers: Ids) -> tuple[list[Ids], Mask]:
    """Each long chain's log total, and which of the numbered tables are in one."""
    scopes, count = tables.scopes[numbers], tables.padding
    if count < LEAST_LENGTH or scopes.shape[1] < 2:
        return [], np.zeros(len(numbers), bool)
    paired = scopes[:, 1] < count
    owners = np.where(paired, scopes[:, 1], scopes[:, 0])
    order, lengths = _chains(scopes, paired, owners, tables.sizes)
    kinds = tables.sizes[order[np.cumsum(lengths) - lengths]] * 64 + np.log2(lengths).astype(np.intp)
    totals = []
    for group in (kinds == each for each in np.unique(kinds)):
        variables, (chain, time) = order[group.repeat(lengths)], ragged_ranges(lengths[group])
        size, later = int(tables.sizes[variables[0]]), np.flatnonzero(time)
        # Shorter chains stay in their last state.
        own = np.full((group.sum(), time.max() + 1, size), graph.literals(0))
        links = np.tile(graph.literals(np.where(np.eye(size), 0, -np.inf)), (len(own), time.max(), 1, 1))
        own[chain, time] = _joined(graph, tables, numbers[~paired], owners[~paired], variables[:, None])
        pairs = np.column_stack([variables[later - 1], variables[later]])
        joint = _joined(graph, tables, numbers[paired], owners[paired], pairs)
        links[chain[later], time[later] - 1] = joint.reshape(-1, size, size)
        totals.append(apply(FORWARD_SUM, Cells(graph, links), Cells(graph, own)).ids)
    return totals, np.isin(owners, order)


def _chains(scopes: Ids, paired: Mask, owners: Ids, sizes: Ids) -> tuple[Ids, Ids]:
    """The variables of the long chains end to end, and the chains' lengths."""
    count = len(sizes) - 1
    earlier, later = np.divmod(np.unique(scopes[paired, 0] * count + scopes[paired, 1]), count)
    first = np.arange(count + 1)
    np.minimum.at(first, later, earlier)
    while ((further := first[first]) != first).any():
        first = further
    branching = [np.bincount(each, minlength=count + 1) > 1 for each in (earlier, later)]
    odd = branching[0] | branching[1] | (np.bincount(owners, minlength=count + 1) > MOST_TABLES)
    odd[scopes[(scopes[:, 2:] < count).any(axis=1)]] = True
    odd[earlier[odd[later] | (sizes[earlier] != sizes[later])]] = True
    lengths = np.bincount(first)
    long = (lengths >= LEAST_LENGTH) & (np.bincount(first, odd) == 0)
    variables = np.flatnonzero(long[first])
    return variables[np.argsort(first[variables], kind="stable")], lengths[long]


def _joined(graph: Graph, tables: Tables, numbers: Ids, owners: Ids, scopes: Ids) -> Ids:
    """For each scope, the sum of the tables that its last variable owns."""
    place = np.full(len(tables.sizes), -1)
    place[scopes[:, -1]] = np.arange(len(scopes))
    rows = place[owners]
    degrees = np.bincount(rows[rows >= 0], minlength=len(scopes))
    members = np.zeros((len(scopes), max(degrees.max(), 1)), np.intp)
    members[ragged_ranges(degrees)] = numbers[rows >= 0][np.argsort(rows[rows >= 0], kind="stable")]
    states = States.of(scopes, tables.sizes)
    total = sum_logs(Cells(graph, tables.entries[tables.positions(members, states)]))
    return states.tabulated(total.ids).reshape(len(scopes), -1)
