"""Variable elimination in parallel rounds.

To sum out a variable, add up the (log) tables that it is in, and take the log of the sum over its states.
That leaves one table over its neighbours. Take a two-level occupancy model:

    w[k] ~ dbern(omega)      z[i, k] ~ dbern(w[k] * psi)      y[i, k] ~ dbern(z[i, k] * p)

No two of the z share a table, so one round sums them all, in one vectorised step, and each leaves a table
over its w. A second round sums the w, and leaves numbers: these are the terms of the log density. A round
takes every variable whose joint table is smaller than those of its neighbours, so a chain of length T needs
about log2(T) rounds. Long chains do better with the forward algorithm: see `hidden_chains.py`.

A round is planned on outlines first, so that its cost is known before anything is built.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import SPARSE_SHARE, Cells, mix
from dsl.backend.graph.store import Floats, Graph, Ids, Mask
from dsl.backend.passes.summing.collecting import flattened, sum_logs
from dsl.backend.passes.summing.forward import draw_states
from dsl.backend.passes.summing.tables import (
    Keys,
    Outline,
    Sharing,
    States,
    Tables,
    padded_lists,
    placement_keys,
    state_counts,
    strides_of,
    united,
)

SMALL_ROUND = 10_000  # entries, which cost less to compute than to compile
FEW_TABLES = 4  # variables in up to so many tables are summed together, and the others by powers of two


@dataclass(frozen=True)
class Round:
    variables: Ids
    neighbours: Ids  # the scope of the table that each variable leaves behind
    keys: Keys  # of that table
    members: Ids  # the tables that the round uses up
    owners: Ids  # for each of those, the place of its variable among `variables`

    def entries(self, sizes: Ids) -> float:
        """How many entries its distinct joint tables have."""
        built = Sharing.of(self.keys).built
        return float((state_counts(self.neighbours[built], sizes) * sizes[self.variables[built]]).sum())


def plan_round(
    outline: Outline, live: Ids, largest: float, eligible: Callable[[Mask], Mask] | None = None
) -> Round | None:
    """The next round over the live tables, if any variable has a joint table no larger than `largest`.

    `eligible` picks the candidates from the variables whose joint table is no wider than one that they have.
    """
    count, scopes = outline.padding, outline.scopes[live]
    table, column = np.nonzero(scopes < count)
    variable = scopes[table, column]
    pairs = np.unique(variable[:, None] * (count + 1) + scopes[table])
    own, other = np.divmod(pairs[pairs % (count + 1) < count], count + 1)
    bits = np.bincount(own, np.log2(outline.sizes[other]), count).round(6)
    candidates = np.bincount(own, minlength=count) > 0
    if eligible:
        widest = np.zeros(count, np.intp)
        np.maximum.at(widest, variable, (scopes < count).sum(axis=1)[table])
        candidates &= eligible(candidates & (np.bincount(own, minlength=count) == widest))
    left = np.flatnonzero(candidates & (bits <= np.log2(largest) + 1e-6))
    rank = np.full(count, count)
    rank[left[np.lexsort((_alternating(len(left)), -outline.sizes[left], bits[left]))]] = np.arange(len(left))
    beaten = np.bincount(own, rank[other] < rank[own], count) > 0
    if not len(chosen := left[~beaten[left]]):
        return None
    place = np.full(count, -1)
    place[chosen] = np.arange(len(chosen))
    used = place[variable] >= 0
    members, owners = live[table[used]], place[variable[used]]
    joint = united(outline.scopes[members], owners, len(chosen), count)
    keys = mix(outline.keys_of_sums(members, owners, joint) + placement_keys(chosen[:, None], joint, count))
    neighbours = np.sort(np.where(joint == chosen[:, None], count, joint), axis=1)
    return Round(chosen, neighbours[:, : max(joint.shape[1] - 1, 1)], keys, members, owners)


def _alternating(count: int) -> Ids:
    """The positions with their bits reversed, so that every other link of a chain goes first."""
    positions, bits = np.arange(count), count.bit_length()
    return sum(((positions >> bit) & 1) << (bits - 1 - bit) for bit in range(bits)) + 0 * positions


@dataclass(frozen=True)
class Conditional:
    """The log weights of some variables' states, for each joint state of their neighbours."""

    variables: Ids
    neighbours: Ids
    strides: Ids  # of the neighbours
    offsets: Ids  # each variable's first row of the weights
    weights: Ids  # (own states, rows)
    length = 1  # drawing them is one step

    @property
    def cells(self) -> list[Ids]:
        return [self.weights]

    @property
    def values_per_draw(self) -> int:
        return self.weights.size + len(self.variables) * len(self.weights)

    def draw(self, values: list[Floats], states: np.ndarray, rng: np.random.Generator) -> None:
        """Fill in these variables' states, in an array of (draws, variables) that has the neighbours'."""
        logs = np.fmax(values[0], -np.inf).swapaxes(0, 1)  # a state with invalid parameters has no mass
        weights = np.exp(logs - logs.max(axis=0), order="C").reshape(len(logs), -1)
        rows = self.offsets + logs.shape[2] * np.arange(len(states))[:, None]
        for neighbour, stride in zip(self.neighbours.T, self.strides.T, strict=True):
            rows += states[:, neighbour] * stride
        states[:, self.variables] = draw_states(weights.take(rows, axis=1), rng)


def eliminate(graph: Graph, tables: Tables, numbers: Ids, plan: Round) -> tuple[Ids, list[Conditional]]:
    """Sum out a round's variables. `numbers` has the number in `tables` of each table of the outline.

    Returns the numbers of the tables that are left behind, and what drawing the variables needs.
    """
    sizes = tables.sizes
    degrees = np.maximum(np.bincount(plan.owners), FEW_TABLES)
    kinds = np.column_stack([sizes[plan.variables], np.ceil(np.log2(degrees))])
    kind_of = np.unique(kinds, axis=0, return_inverse=True)[1]
    groups = [np.flatnonzero(kind_of == kind) for kind in range(kind_of.max() + 1)]
    weights, layouts, conditionals = [], [], []
    for group in groups:
        variables, neighbours = plan.variables[group], plan.neighbours[group]
        sharing, here = Sharing.of(plan.keys[group]), np.isin(plan.owners, group)
        owners = np.searchsorted(group, plan.owners[here])
        members = padded_lists(numbers[plan.members[here]], owners, len(group))[sharing.built]
        states = States.of(neighbours[sharing.built], sizes)
        parts = tables.look_up(members, states, along=variables[sharing.built])
        weights.append(sum_logs(Cells(graph, parts), tables.first_cell).ids.T)
        layouts.append(states)
        offsets, bodies = states.offsets[sharing.body], states.tabulated(weights[-1]).T
        conditionals.append(
            Conditional(variables, neighbours, strides_of(sizes[neighbours]), offsets, bodies)
        )
    messages = np.empty(len(plan.variables), np.intp)
    totals = _sum_groups(graph, weights, tables.first_cell)
    for group, states, conditional, own in zip(groups, layouts, conditionals, totals, strict=True):
        messages[group] = tables.add(conditional.neighbours, conditional.offsets, states.tabulated(own))
    return messages, conditionals


def _sum_groups(graph: Graph, weights: list[Ids], first_cell: int) -> list[Ids]:
    """The log totals of each group's (rows, states). Small groups go as one, for a shorter program."""
    widest, lengths = max(group.shape[1] for group in weights), [len(group) for group in weights]
    if len(weights) == 1 or widest * sum(lengths) > SMALL_ROUND:
        return [_sum_states(Cells(graph, group)).ids for group in weights]
    impossible = graph.literals(-np.inf)
    padded = [
        np.pad(group, [(0, 0), (0, widest - group.shape[1])], constant_values=impossible) for group in weights
    ]
    totals = _sum_states(flattened(Cells(graph, np.vstack(padded)), first_cell))
    return np.split(totals.ids, np.cumsum(lengths)[:-1])


def _sum_states(weights: Cells) -> Cells:
    """The log of each row's total. Where only one state is possible, that is its own log weight."""
    possible = ~weights.is_literal(-np.inf)
    several = possible.sum(axis=1) > 1
    if several.mean() > 1 - SPARSE_SHARE:
        return sym.logsumexp(weights)
    ids = weights.ids[np.arange(len(weights)), possible.argmax(axis=1)]
    ids[several] = sym.logsumexp(weights[several]).ids
    return Cells(weights.graph, ids)
