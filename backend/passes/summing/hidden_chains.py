"""Find the sets of variables that are hidden Markov chains, and lay them out for the forward algorithm.

Variables that share tables, directly or not, form a *component*. Within one, put the variables in order of
descent: those of equal depth make one *step*. The *state* at a step is its own variables, and each earlier
one that a later table still reads. For a Jolly-Seber animal, with `w` for being real, `z[t]` for being alive
and the summary `a[t]` for not having entered yet:

    step   new variables   state              own tables        link from the step before
    1      w, z[1]         w, z[1]            w, z[1], y[1]
    t      z[t], a[t]      w, z[t], a[t]      y[t] | z[t], w    z[t] | z[t-1], a[t-1];  a[t] | a[t-1], z[t]

Each table belongs to the step of its last variable. It is one of the step's *own* if the state has all its
variables, and else part of the *link*. So any component is a chain, and it is worth treating as one if its
states stay few. Chains with about the same number of states and steps make a *batch*, and one step of the
program. They are aligned at their ends, since animals that were marked in different years share their last
transitions. Equal chains are computed once. Links that are equal in all the chains, or at all the steps, are
passed once.
"""

from dataclasses import dataclass

import numpy as np

from dsl.backend.graph.cells import Cells, apply, mix, row_keys
from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.store import Floats, Graph, Ids, Mask
from dsl.backend.passes.summing.collecting import sum_logs
from dsl.backend.passes.summing.forward import FORWARD_SUM, Packed, draw_paths
from dsl.backend.passes.summing.tables import (
    WORTH_SHARING,
    Outline,
    Sharing,
    States,
    Tables,
    padded_lists,
    placement_keys,
    scopes_from_pairs,
    state_counts,
    strides_of,
    united,
)

MOST_STATES = 256  # at one step
# Shorter chains do better in rounds, which leave out impossible states. With large counts, products of
# matrices pay at once.
LEAST_STEPS, LEAST_STEPS_OF_COUNTS, LARGE_COUNT = 9, 3, 8
SHORT_CHAIN = 16  # up to this length chains share a batch; longer ones do if within a factor of two
MOST_LINK_ENTRIES = 2_000_000  # of one batch
SMALL_WORK, WORK_PER_STATE = 200_000, 256  # multiplications: in all, or for each state of each unknown
PERIODS = (1, 2)  # of the links. It is 2 where survival and recruitment take turns.
NO_STEP = -1


@dataclass(frozen=True)
class Steps:
    """The steps of some components, end to end."""

    states: Ids  # the scope of each step's state
    of_variable: Ids  # the step at which each variable is new
    tables: Ids
    of_table: Ids
    is_own: Mask  # for each table

    def members(self, steps: Ids, own: bool) -> tuple[Ids, Ids]:
        """The own or link tables of these distinct steps, and the place of each one's step among them."""
        place = np.full(len(self.states), -1)
        place[steps] = np.arange(len(steps))
        chosen = (self.is_own == own) & (place[self.of_table] >= 0)
        return self.tables[chosen], place[self.of_table[chosen]]

    def link_scopes(self, steps: Ids, padding: int) -> Ids:
        both = np.concatenate([self.states[steps - 1], self.states[steps]])
        return united(both, np.tile(np.arange(len(steps)), 2), len(steps), padding)


@dataclass(frozen=True)
class Batch:
    steps: Steps
    grid: Ids  # (chains, length): the steps of each chain, after NO_STEP where it starts late
    sharing: Sharing  # of the chains
    links: Ids  # (distinct chains or 1, period): the steps whose links serve for all
    own_keys: np.ndarray  # by step
    link_keys: np.ndarray
    width: int  # the most states at any step

    @property
    def variables(self) -> Ids:
        return np.flatnonzero(np.isin(self.steps.of_variable, self.grid[self.grid != NO_STEP]))

    @property
    def tables(self) -> Ids:
        return self.steps.tables[np.isin(self.steps.of_table, self.grid)]


def plan_chains(outline: Outline, live: Ids, component: Ids, depth: Ids, unknown_states: Ids) -> list[Batch]:
    """The batches among the live tables. Variables must be numbered by component, and then by depth.

    `unknown_states` has, by component, the number of states of all its stochastic variables together.
    """
    present = np.unique(outline.scopes[live])
    present = present[present < outline.padding]
    if len(np.unique(component[present])) == len(present):
        return []
    steps, step_component = _steps(outline, live, present, component, depth)
    components, first, lengths = np.unique(step_component, return_index=True, return_counts=True)
    counts = state_counts(steps.states, outline.sizes)
    widths = np.maximum.reduceat(np.where(steps.states[:, 0] < outline.padding, counts, np.inf), first)
    usable = np.flatnonzero((lengths > 1) & (widths <= MOST_STATES))
    if not usable.size or lengths[usable].max() < LEAST_STEPS_OF_COUNTS:
        return []
    own_keys, link_keys = _keys(outline, steps)
    kinds = np.ceil(np.log2([np.maximum(widths, 2)[usable], np.maximum(lengths, SHORT_CHAIN)[usable]]))
    kind_of, batches = np.unique(kinds, axis=1, return_inverse=True)[1], []
    for kind in range(kind_of.max() + 1):
        chains = usable[kind_of == kind]
        length, width = int(lengths[chains].max()), int(widths[chains].max())
        has_counts = (
            outline.sizes[present[np.isin(component[present], components[chains])]].max() > LARGE_COUNT
        )
        if length < (LEAST_STEPS_OF_COUNTS if has_counts else LEAST_STEPS):
            continue
        time = np.arange(length) - (length - lengths[chains])[:, None]
        grid = np.where(time >= 0, first[chains, None] + time, NO_STEP)
        keys = (
            np.where(time >= start, by_step[grid], 0) for start, by_step in enumerate((own_keys, link_keys))
        )
        sharing = Sharing.of(row_keys(*keys), worth=1)
        links = _serving_links(grid[sharing.built], link_keys)
        work = len(sharing.built) * length * width**2
        allowed = max(SMALL_WORK, WORK_PER_STATE * unknown_states[components[chains]].sum())
        if work <= allowed and links.size * width**2 <= MOST_LINK_ENTRIES:
            batches.append(Batch(steps, grid, sharing, links, own_keys, link_keys, width))
    return batches


def _steps(outline: Outline, live: Ids, present: Ids, component: Ids, depth: Ids) -> tuple[Steps, Ids]:
    """The steps of all the components, and the component of each. Too large a state is left empty."""
    padding = outline.padding
    # Where nothing descends from anything, as with labels that observations tie, the order is as written.
    has_descent = np.bincount(component[present], depth[present] > 0)[component[present]] > 0
    is_new = (np.diff(component[present], prepend=-1) != 0) | (np.diff(depth[present], prepend=-1) != 0)
    is_new |= ~has_descent
    of_variable = np.full(padding + 1, NO_STEP)
    of_variable[present] = np.cumsum(is_new) - 1
    step_component, scopes = component[present[is_new]], outline.scopes[live]
    of_table = of_variable[scopes].max(axis=1)

    last = of_variable.copy()  # the last step at which each variable is part of the state
    np.maximum.at(last, scopes, of_table[:, None] - 1)
    # A variable that has been carried along stays to the very end, which leaves the last observations own.
    final = np.searchsorted(step_component, component[present], side="right") - 1
    last[present] += (last[present] == final - 1) & (last[present] > of_variable[present])
    last[padding] = len(step_component)

    bits = np.zeros(len(step_component) + 1)
    own_bits = np.log2(np.maximum(outline.sizes[present], 2))
    np.add.at(bits, of_variable[present], own_bits)
    np.subtract.at(bits, last[present] + 1, own_bits)
    too_large = np.cumsum(bits)[:-1] > 2 * np.log2(MOST_STATES)
    present = present[~np.isin(component[present], step_component[too_large])]
    variable, age = ragged_ranges(last[present] - of_variable[present] + 1)
    states = scopes_from_pairs(
        of_variable[present][variable] + age, present[variable], len(too_large), padding
    )
    is_own = (last[scopes] >= of_table[:, None]).all(axis=1)
    return Steps(states, of_variable[:-1], live, of_table, is_own), step_component


def _keys(outline: Outline, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """For each step, the keys of its own weights and of the link that leads to it."""
    every, padding = np.arange(len(steps.states)), outline.padding
    own_keys = outline.keys_of_sums(*steps.members(every, own=True), steps.states)
    scopes = steps.link_scopes(every, padding)
    link_keys = outline.keys_of_sums(*steps.members(every, own=False), scopes)
    for states in (steps.states[every - 1], steps.states):
        link_keys = mix(link_keys + placement_keys(states, scopes, padding))
    return own_keys, link_keys


def _serving_links(grid: Ids, link_keys: np.ndarray) -> Ids:
    """The fewest steps whose links serve for all, as (chains or 1, period)."""
    is_link = grid[:, :-1] != NO_STEP
    keys, count = link_keys[grid[:, 1:]], is_link.shape[1]
    links = np.where(is_link, grid[:, 1:], grid[:, -1:])
    longest = is_link.sum(axis=1).argmax()
    if (keys == keys[longest])[is_link].all():
        links, keys, is_link = links[longest, None], keys[longest, None], is_link[longest, None]
    for period in (period for period in PERIODS if period < count):
        latest = count - 1 - (count - 1 - np.arange(count)) % period
        if (keys == keys[:, latest])[is_link].all():
            return links[:, latest[:period]]
    return links


@dataclass(frozen=True)
class Paths:
    """What drawing the variables of a batch needs."""

    links: Ids  # (period, states, states, distinct chains or 1)
    own: Ids  # (distinct steps, states)
    rows: Ids  # (length, distinct chains): each step's row of that
    continues: Mask  # (length, distinct chains)
    copies: Ids  # each chain's place among the distinct ones
    variables: Ids
    places: Ids  # of each variable's step in the grid, as (length, chains) flattened
    digits: Ids  # (variables, 2): each one's stride in its step's state, and its size

    @property
    def cells(self) -> list[Ids]:
        return [self.links, self.own]

    @property
    def length(self) -> int:
        return len(self.rows)

    @property
    def values_per_draw(self) -> int:
        states = self.own.shape[1]
        return 2 * self.links.size + 3 * states * self.rows.size + len(self.copies) * (self.length + states)

    def draw(self, values: list[Floats], states: np.ndarray, rng: np.random.Generator) -> None:
        """Fill in these variables' states, in an array of (draws, variables)."""
        links, own = (np.ascontiguousarray(array.swapaxes(0, 1)) for array in values)
        paths = draw_paths(
            Packed(links[None], own[..., None], self.continues[:, None, None], self.rows), self.copies, rng
        )
        joint = paths.swapaxes(0, 1).reshape(len(states), -1).take(self.places, axis=1)
        # The variables are sorted by their digits, since NumPy divides quickly only by a single number.
        starts = np.flatnonzero(np.diff(self.digits, axis=0, prepend=0).any(axis=1))
        for start, block in zip(starts, np.split(joint, starts[1:], axis=1), strict=True):
            stride, size = self.digits[start].tolist()
            block //= stride
            block -= block // size * size
        states[:, self.variables] = joint


def sum_chains(graph: Graph, tables: Tables, numbers: Ids, batch: Batch) -> tuple[Ids, Paths]:
    """Each chain's log total. `numbers` has the number in `tables` of each table of the outline."""
    steps, grid = batch.steps, batch.grid[batch.sharing.built].T
    is_step, rows = grid != NO_STEP, np.zeros_like(grid)
    bodies, rows[is_step] = _weights(graph, tables, numbers, batch, grid[is_step], own=True)
    # Before its start, a chain waits in its first state.
    own = np.vstack([bodies, graph.literals(np.where(np.arange(batch.width), -np.inf, 0))])
    rows[~is_step] = len(bodies)
    bodies, body = _weights(graph, tables, numbers, batch, batch.links.T.ravel(), own=False)
    links = bodies[body].reshape(*batch.links.T.shape, batch.width, batch.width)
    continues = np.roll(is_step, 1, axis=0) & (np.arange(len(grid)) > 0)[:, None]
    totals = _totals(graph, links, own, rows, continues, np.isin(grid, steps.of_table[steps.is_own]))

    variables, place = batch.variables, np.zeros(len(steps.states) + 1, np.intp)
    place[batch.grid.T.ravel()] = np.arange(batch.grid.size)
    scopes = steps.states[steps.of_variable[variables]]
    digits = np.column_stack(
        [strides_of(tables.sizes[scopes])[scopes == variables[:, None]], tables.sizes[variables]]
    )
    order = np.lexsort(digits.T)
    variables, copies = variables[order], batch.sharing.body
    places = place[steps.of_variable[variables]]
    paths = Paths(np.moveaxis(links, 1, -1), own, rows, continues, copies, variables, places, digits[order])
    return totals[copies], paths


def _totals(graph: Graph, links: Ids, own: Ids, rows: Ids, continues: Mask, has_own: Mask) -> Ids:
    """Apply the forward algorithm to links (period, chains or 1, j, k) and steps (length, chains)."""
    factors = links[None]
    if links.shape[1] == 1 and len(rows) % 2 == 1 and not has_own[1::2].any():
        # Nothing is observed at every other step, so its two links are multiplied once for all the chains.
        factors = np.stack([links[::2], links[1::2]]) if len(links) > 1 else np.stack([links, links])
        rows, continues = rows[::2], continues[::2]
    distinct, row = np.unique(rows, return_inverse=True)
    chains_per_row = len(np.unique(row * rows.shape[1] + np.arange(rows.shape[1]))) / len(distinct)
    if len(distinct) <= WORTH_SHARING * rows.size and chains_per_row >= min(2, rows.shape[1]):
        own, plan = own[distinct], np.stack([continues, row])
    else:
        own, plan = own[rows.T], continues[None]
    arguments = np.moveaxis(factors, 2, 0), own, graph.literals(np.moveaxis(plan, 2, 0))
    return apply(FORWARD_SUM, *(Cells(graph, ids) for ids in arguments)).ids


def _weights(
    graph: Graph, tables: Tables, numbers: Ids, batch: Batch, wanted: Ids, own: bool
) -> tuple[Ids, Ids]:
    """The distinct own weights of some steps, or their links, as flat rows; and each step's row."""
    steps, sizes = batch.steps, tables.sizes
    repeats = len(np.unique(wanted)) < len(wanted)
    keys = (batch.own_keys if own else batch.link_keys)[wanted]
    sharing = Sharing.of(keys, worth=1) if repeats else Sharing.of(keys)
    built = wanted[sharing.built]
    members, owners = steps.members(built, own)
    states = States.of(steps.states[built] if own else steps.link_scopes(built, tables.padding), sizes)
    parts = tables.look_up(padded_lists(numbers[members], owners, len(built)), states)
    is_grid = own and np.ptp(np.bincount(states.row)) == 0
    parts = parts.reshape(-1 if is_grid else 1, len(built) if is_grid else len(parts), parts.shape[1])
    total = sum_logs(Cells(graph, parts), tables.first_cell).reshape(-1)
    column = states.numbered_in(steps.states[built], sizes)
    if not own:
        column += batch.width * states.numbered_in(steps.states[built - 1], sizes)
    weights = np.full((len(built), batch.width ** (1 if own else 2)), graph.literals(-np.inf))
    weights[states.row, column] = total.ids
    return weights, sharing.body
