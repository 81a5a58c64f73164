"""Choose the discrete unknowns that can be summed out, and build the density without them."""

from functools import partial

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone, Part, Stage, longest_paths
from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.rebuild import reapply
from dsl.backend.graph.store import Graph, Ids, Mask, Op, take_rows
from dsl.backend.passes.order import Order
from dsl.backend.passes.pieces import Piece
from dsl.backend.passes.summing.elimination import Conditional, eliminate, plan_rounds
from dsl.backend.passes.summing.hidden_chains import sum_chains
from dsl.backend.passes.summing.tables import States, Tables, scopes_from_pairs

MARK = Op("piece", lambda xp, *inputs: None)  # stands for a row of a piece while scopes are found
MOST_STATES = 4096  # of one table
ENTRY_ALLOWANCE, ENTRIES_PER_CELL = 1_000_000, 64  # all tables together may have the greater of these
JOINT_ALLOWANCE = 200_000  # shared among the variables, for the tables that elimination makes
PAIRS_PER_CELL, EVENED_SIZE = 16, 8
MOST_UNROLLED = 48  # steps of a recurrence, each of which adds to the program


class Summation:
    """`window` is the number of states at which a count with no upper limit is cut off; 0 sums none."""

    def __init__(
        self, graph: Graph, roles: Roles, order: Order, pieces: list[Piece], barred: Ids, window: int
    ) -> None:
        self.pieces = pieces
        scalars = [each.x for each in roles.sampled if each.distribution.discrete and each.x.ndim == 1]
        cells = np.setdiff1d(np.concatenate([np.empty(0, np.intp), *scalars]), barred)
        low, high = np.ceil(graph.value[order.floor[cells]]), np.floor(graph.value[order.ceiling[cells]])
        self.open = (high == np.inf) & order.held_up[cells]
        sizes = np.where(
            self.open, window + window * (low.max(initial=0, where=self.open) // 16), high - low + 1
        )
        self.cells, self.low, self.sizes = cells, low, np.append(sizes, 1)
        self.pair_cells = self.pair_variables = np.empty(0, np.intp)
        self._keep((sizes > 0) & (sizes <= MOST_STATES))
        self.sizes = self.sizes.astype(np.intp)
        large = self.sizes > EVENED_SIZE
        if large.any() and self.sizes.max() <= 2 * self.sizes[large].mean():
            self.sizes[large] = self.sizes.max()  # the extra states have no mass, and keep the grid regular
        self.marks: list[Ids] = []
        self.parts: list[Part] = []
        if len(self.cells):
            self._choose(graph, roles, cells[sizes > EVENED_SIZE])

    def _keep(self, kept: Mask) -> None:
        self.cells, self.low, self.open = self.cells[kept], self.low[kept], self.open[kept]
        self.sizes = self.sizes[np.append(kept, True)]
        pairs = kept[self.pair_variables]
        self.pair_cells, self.pair_variables = (
            self.pair_cells[pairs],
            (np.cumsum(kept) - 1)[self.pair_variables[pairs]],
        )

    def _drop_all_in(self, pairs: Mask) -> None:
        self._keep(np.bincount(self.pair_variables[pairs], minlength=len(self.cells)) == 0)

    def _choose(self, graph: Graph, roles: Roles, counts: Ids) -> None:
        self.marks = [graph.add_node(MARK, tuple(each.inputs), len(each), ()).ids for each in self.pieces]
        cone = Cone(graph, self.marks, [roles.unknowns(graph), *(each.x for each in roles.censored)])
        if (pairs := cone.influence(self.cells, ENTRY_ALLOWANCE + PAIRS_PER_CELL * graph.size)) is None:
            return self._keep(np.zeros(len(self.cells), bool))
        self.pair_cells, self.pair_variables = pairs
        for stage in cone.stages:
            if (steps := _unrolled(stage)) is None:
                self._drop_all_in(graph.mask(*(part.ids for part in stage.parts))[self.pair_cells])
            self.parts += [part for part in steps or () if part.node.op is not MARK]
        # A table over two windows costs their product, and more each time that they are widened.
        windows = np.bincount(self.pair_cells, self.open[self.pair_variables], graph.size)
        self._drop_all_in((windows[self.pair_cells] > 1) & self.open[self.pair_variables])
        while self._drop_tied_counts(graph, cone, counts):
            _, cell = np.unique(self.pair_cells, return_inverse=True)
            bits = np.bincount(cell, np.log2(self.sizes[self.pair_variables]))
            largest = 2 ** min(bits.max(), 60)
            if bits.max() > np.log2(MOST_STATES) + 1e-6:
                self._drop_all_in(bits[cell] > np.log2(MOST_STATES) + 1e-6)
            elif (2**bits).sum() > max(ENTRY_ALLOWANCE, ENTRIES_PER_CELL * len(bits)):
                self._drop_all_in(bits[cell] > bits.max() - 1)
            else:
                largest = max(JOINT_ALLOWANCE / len(self.cells), largest * self.sizes.max())
                eliminated = np.zeros(len(self.cells), bool)
                for each in plan_rounds(self._scopes(np.concatenate(self.marks)), self.sizes, largest):
                    eliminated[each.variables] = True
                if eliminated.all():
                    break
                self._keep(eliminated)

    def _drop_tied_counts(self, graph: Graph, cone: Cone, counts: Ids) -> bool:
        """A count that shares a term with a sampled count is held by it, so its many states buy nothing.

        Returns whether any variable is left.
        """
        while (sampled := np.setdiff1d(counts, self.cells)).size:
            tied = cone.descendants(graph.mask(sampled))[self.pair_cells]
            if not (tied := tied & np.isin(self.cells, counts)[self.pair_variables]).any():
                break
            self._drop_all_in(tied)
        return bool(len(self.cells))

    def _scopes(self, cells: Ids) -> Ids:
        first, last = (np.searchsorted(self.pair_cells, cells, side) for side in ("left", "right"))
        row, step = ragged_ranges(last - first)
        return scopes_from_pairs(row, self.pair_variables[first[row] + step], len(cells), len(self.cells))

    def tainted(self, graph: Graph) -> Mask:
        """The cells that depend on a summed variable."""
        return graph.mask(self.pair_cells)

    def terms(self, graph: Graph, inside: Mask) -> tuple[list[Ids], list[Conditional]]:
        """Cells whose sum is the log density of all the pieces, summed over the chosen variables."""
        if not len(self.cells):
            return [_built(each, graph, np.arange(len(each)), inside) for each in self.pieces], []
        tables, table_of = Tables(self.sizes, graph.literals(0)), np.zeros(graph.size, np.intp)
        variable, state = ragged_ranges(self.sizes[:-1])
        offsets, values = np.flatnonzero(state == 0), graph.literals(self.low[variable] + state)
        table_of[self.cells] = tables.add(np.arange(len(self.cells))[:, None], offsets, values)
        tainted = table_of > 0
        tainted[self.pair_cells] = True

        def at(rows: Ids, states: States, ids: Ids) -> Ids:
            """An argument in each state of each row."""
            if not tainted[ids].any():
                return take_rows(ids, rows[states.row])
            own = np.broadcast_to(take_rows(ids, rows), (len(rows), *ids.shape[1:])).reshape(len(rows), -1)
            found = np.where(
                tainted[own][states.row],
                tables.entries[tables.positions(table_of[own], states)],
                own[states.row],
            )
            return found.reshape(-1, *ids.shape[1:])

        rows_of = [np.flatnonzero(tainted[marks]) for marks in self.marks]
        terms = [
            _built(each, graph, np.flatnonzero(~tainted[marks]), inside)
            for each, marks in zip(self.pieces, self.marks, strict=True)
        ]
        graph.sparse = True
        for part in self.parts:
            if (rows := np.flatnonzero(tainted[part.ids[:, 0]])).size:
                states = States.of(self._scopes(part.ids[rows, 0]), self.sizes)
                result = reapply(part.node.op, *(Cells(graph, at(rows, states, arg)) for arg in part.args))
                entries = states.tabulated(
                    np.broadcast_to(
                        result.ids.reshape(len(result), -1), (len(states.row), part.node.width)
                    ).copy()
                )
                offsets = (states.offsets + len(entries) * np.arange(part.node.width)[:, None]).ravel()
                table_of[part.ids[rows].T.ravel()] = tables.add(
                    np.tile(states.scopes, (part.node.width, 1)), offsets, entries.T.ravel()
                )
        numbers = []
        for piece, marks, rows in zip(self.pieces, self.marks, rows_of, strict=True):
            if rows.size:
                states = States.of(self._scopes(marks[rows]), self.sizes)
                values = np.broadcast_to(
                    piece.build(graph, partial(at, rows, states), inside).ids, states.row.shape
                )
                numbers.append(tables.add(states.scopes, states.offsets, states.tabulated(values.copy())))
        chain_totals, chained = sum_chains(graph, tables, every := np.concatenate(numbers))
        totals, conditionals = eliminate(graph, tables, every[~chained])
        conditionals += eliminate(graph, tables, every[chained])[1]  # NumPy recovers them in parallel rounds
        graph.sparse = False
        return [*terms, totals, *chain_totals], conditionals


def _unrolled(stage: Stage) -> list[Part] | None:
    """A stage as parts that read only earlier ones, unless it is a long recurrence."""
    if not stage.edges:
        return stage.parts
    levels = longest_paths(int(stage.offsets[-1]), *stage.edges, np.ones_like(stage.edges[0]))
    pairs = list(zip(stage.parts, stage.split(levels), strict=True))
    if sum(len(np.unique(own)) for _, own in pairs) > MOST_UNROLLED:
        return None
    steps = (part.restricted(own == level) for level in np.unique(levels) for part, own in pairs)
    return [each for each in steps if len(each.rows)]


def _built(piece: Piece, graph: Graph, rows: Ids, inside: Mask) -> Ids:
    if not rows.size:
        return rows
    chosen = slice(None) if len(rows) == len(piece) else rows
    return np.broadcast_to(piece.build(graph, lambda ids: take_rows(ids, chosen), inside).ids, rows.shape)
