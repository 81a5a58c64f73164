"""Find the rows of the statements inside each loop."""

import numpy as np

from dsl.backend.binding.expressions import Evaluator
from dsl.backend.binding.rows import Rows, in_even_groups
from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.store import Graph, Ids
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error
from dsl.grammar.limits import ELEMENTS

Blocks = tuple[ir.Loop | ir.If, ...]


def relations_in_force(
    block: tuple[ir.Statement, ...], data: DataFile, dialect: ir.Dialect | None
) -> list[tuple[ir.Relation, Blocks]]:
    """All but those under an `if` that the data alone rule out.

    Such a branch is no part of the model: it may use data that are not given, or give a name another shape.
    """
    statements = list(ir.statements(block))
    defined = {part.target.name for part in statements if isinstance(part, ir.Stochastic | ir.Deterministic)}
    counters = {part.counter for part in statements if isinstance(part, ir.Loop)}
    settled, scope = data.values.keys() - defined - counters, Evaluator(Graph(), data, dialect, defined)

    def is_ruled_out(outer: ir.Loop | ir.If) -> bool:
        if not isinstance(outer, ir.If) or not ir.names(outer.condition) <= settled:
            return False
        return bool(scope.integer(outer.condition, Rows(), "the condition")[0] < 1)

    return [
        (relation, blocks) for relation, blocks in ir.relations(block) if not any(map(is_ruled_out, blocks))
    ]


class Loops:
    def __init__(self, scope: Evaluator) -> None:
        self.scope = scope
        self._rows: dict[tuple[int, ...], Rows] = {(): Rows()}

    def rows(self, blocks: Blocks) -> Rows:
        key = tuple(map(id, blocks))
        if key not in self._rows:
            outer = self.rows(blocks[:-1])
            self._rows[key] = self._enter(blocks[-1], outer) if outer.count else outer
        return self._rows[key]

    def _enter(self, block: ir.Loop | ir.If, outer: Rows) -> Rows:
        if isinstance(block, ir.Loop) and block.counter in outer.counters:
            message = f"{block.counter} is already the counter of an outer loop"
            raise Error(message, block.span, "Rename one of them.")

        def enter(chosen: Ids, group: Rows) -> tuple[Ids, Ids]:
            parents, values = self._passes(block, group)
            return chosen[parents], values

        parents, values = map(np.concatenate, zip(*in_even_groups(outer, enter), strict=True))
        return (
            outer.nested(block.counter, parents, values)
            if isinstance(block, ir.Loop)
            else outer.take(parents)
        )

    def _passes(self, block: ir.Loop | ir.If, outer: Rows) -> tuple[Ids, Ids]:
        """For each pass through the block, the row outside it and the counter's value."""
        if isinstance(block, ir.If):
            kept = self.scope.integer(block.condition, outer, "the condition") >= 1
            return ragged_ranges(np.broadcast_to(kept, outer.count).astype(np.intp))
        if isinstance(block.values, ir.Range):
            first, counts = (
                np.broadcast_to(each, outer.count) for each in self.scope.ends(block.values, outer)
            )
            parents, steps = _counted(counts, block)
            return parents, first[parents] + steps
        values = self.scope.integers(block.values, outer, "the loop's value")
        length = values[0].size
        parents, steps = _counted(np.full(outer.count, length), block)
        return parents, np.broadcast_to(values.reshape(len(values), length), (outer.count, length))[
            parents, steps
        ]


def _counted(counts: Ids, loop: ir.Loop) -> tuple[Ids, Ids]:
    ELEMENTS.check(counts.sum(dtype=float), "this loop", loop.values.span)
    return ragged_ranges(counts)
