"""Variable elimination in parallel rounds, and the backward pass that recovers the variables' draws.

Each round sums out a set of variables that share no table. That takes one round for a mixture, and
about log2(T) for hidden chains of length T.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import SPARSE_SHARE, Cells
from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.program import BATCH_VALUES, Program
from dsl.backend.graph.store import Graph, Ids
from dsl.backend.passes.summing.tables import States, Tables, scopes_from_pairs, strides_of

MOST_ROUNDS = 48
SHORT_SUM = 4  # so few terms are added one by one, which lets impossible states drop out


@dataclass
class Round:
    variables: Ids
    neighbours: Ids  # the scope of the table that each variable leaves behind
    members: Ids  # the tables that it uses up, numbered on from the first ones through each round's
    owners: Ids  # each member's place among the variables, in ascending order


def plan_rounds(scopes: Ids, sizes: Ids, largest: float) -> Iterator[Round]:
    """Take each variable whose joint table is smaller than all its neighbours', up to the largest size."""
    count = len(sizes) - 1
    table, column = np.nonzero(scopes < count)
    variable, made = scopes[table, column], len(scopes)
    for _ in range(MOST_ROUNDS):
        if not len(table):
            return
        first, last = (np.searchsorted(table, table, side) for side in ("left", "right"))
        entry, step = ragged_ranges(last - first)
        own, other = np.divmod(np.unique(variable[entry] * count + variable[first[entry] + step]), count)
        cost = np.bincount(own, np.log2(sizes[other]), count).round(6)
        left = np.unique(own)
        rank = np.zeros(count, np.intp)
        rank[left[np.lexsort((_alternating(len(left)), cost[left]))]] = np.arange(len(left))
        beaten = np.bincount(own, rank[other] < rank[own], count) > 0
        chosen = left[~beaten[left] & (cost[left] <= np.log2(largest) + 1e-6)]
        if not len(chosen):
            return
        place = np.full(count, -1)
        place[chosen] = np.arange(len(chosen))
        kept, used = (place[own] >= 0) & (own != other), np.flatnonzero(place[variable] >= 0)
        used = used[np.argsort(place[variable[used]], kind="stable")]
        neighbours = scopes_from_pairs(place[own[kept]], other[kept], len(chosen), count)
        yield Round(chosen, neighbours, table[used], place[variable[used]])
        stays = ~np.isin(table, table[used])
        table, variable = (
            np.append(table[stays], made + place[own[kept]]),
            np.append(variable[stays], other[kept]),
        )
        made += len(chosen)


def _alternating(count: int) -> Ids:
    """The positions with their bits reversed, so that every other link of a chain goes first."""
    positions, bits = np.arange(count), count.bit_length()
    return sum(((positions >> bit) & 1) << (bits - 1 - bit) for bit in range(bits)) + 0 * positions


@dataclass
class Conditional:
    """The log weights of some variables' states, for each joint state of their neighbours."""

    variables: Ids
    neighbours: Ids
    offsets: Ids
    weights: Ids  # (neighbours' states, own states)


def eliminate(graph: Graph, tables: Tables, numbers: Ids) -> tuple[Ids, list[Conditional]]:
    """Sum the numbered tables over all their variables. Returns log terms, and what recovery needs."""
    terms, conditionals, sizes = [np.empty(0, np.intp)], [], tables.sizes
    for each in plan_rounds(tables.scopes[numbers], sizes, np.inf):
        degree = np.bincount(each.owners)
        kind = sizes[each.variables] * 64 + np.ceil(np.log2(np.maximum(degree, SHORT_SUM))).astype(np.intp)
        messages = np.empty(len(kind), np.intp)
        for group in (kind == one for one in np.unique(kind)):
            variables, states = each.variables[group], States.of(each.neighbours[group], sizes)
            members = np.zeros((len(variables), degree[group].max()), np.intp)
            members[ragged_ranges(degree[group])] = numbers[each.members[group[each.owners]]]
            moves = tables.steps(members, variables[:, None])[states.row, :, 0]
            own_states = np.arange(int(sizes[variables[0]]))[:, None, None]
            weights = sum_logs(
                Cells(graph, tables.entries[tables.positions(members, states) + own_states * moves])
            )
            total = _sum_states(weights.swapaxes(0, 1)).ids
            messages[group] = tables.add(states.scopes, states.offsets, states.tabulated(total))
            terms.append(total[states.scopes[states.row, 0] == tables.padding])
            conditionals.append(
                Conditional(variables, states.scopes, states.offsets, states.tabulated(weights.ids.T))
            )
        numbers = np.append(numbers, messages)
    return np.concatenate(terms), conditionals


def sum_logs(parts: Cells) -> Cells:
    if parts.shape[-1] <= SHORT_SUM:
        return sym.total([parts[..., i] for i in range(parts.shape[-1])])
    possible = ~parts.is_literal(-np.inf).any(axis=-1)
    if possible.mean() > 1 - SPARSE_SHARE:
        return parts.sum()
    ids = np.full(possible.shape, parts.lift(-np.inf).ids)
    ids[possible] = parts[possible].sum().ids
    return Cells(parts.graph, ids)


def _sum_states(weights: Cells) -> Cells:
    possible = ~weights.is_literal(-np.inf)
    rows = np.arange(len(weights))
    ids = weights.ids[rows, possible.argmax(axis=1)]
    if (several := possible.sum(axis=1) > 1).mean() > 1 - SPARSE_SHARE:
        return sym.logsumexp(weights)
    ids[several] = sym.logsumexp(weights[several]).ids
    return Cells(weights.graph, ids)


class Recovery:
    """Draws the summed-out variables given the coordinates: the last to be summed comes first."""

    def __init__(self, graph: Graph, conditionals: list[Conditional], sizes: Ids, inputs: list[Ids]) -> None:
        self.conditionals, self.sizes = conditionals, sizes
        self.program = Program(graph, [each.weights for each in conditionals], inputs)

    def draw(self, inputs: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Each variable's state, from 0, as (draws, variables)."""
        count, size = len(inputs[0]), max(1, BATCH_VALUES // self.program.values_per_run)
        states = np.zeros((count, len(self.sizes)), np.int32)
        for start in range(0, count, size):
            batch = states[start : start + size]
            weights = self.program.evaluate(len(batch), [each[start : start + size] for each in inputs])
            for each, own in zip(reversed(self.conditionals), reversed(weights), strict=True):
                rows = each.offsets + (
                    batch[:, each.neighbours] * strides_of(self.sizes[each.neighbours])
                ).sum(axis=-1)
                logs = np.nan_to_num(own[np.arange(len(batch))[:, None], rows], nan=-np.inf, neginf=-np.inf)
                mass = np.cumsum(np.exp(logs - logs.max(axis=-1, keepdims=True)), axis=-1)
                batch[:, each.variables] = (mass < rng.random((*rows.shape, 1)) * mass[..., -1:]).sum(axis=-1)
        return states[:, :-1]
