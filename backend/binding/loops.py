"""Find the rows of the statements inside each loop."""

import numpy as np

from dsl.backend.binding.expressions import Evaluator
from dsl.backend.binding.rows import Rows, in_even_groups
from dsl.backend.graph.layout import ragged_ranges
from dsl.backend.graph.store import Ids
from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.grammar.limits import ELEMENTS

Blocks = tuple[ir.Loop | ir.If, ...]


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
        if isinstance(block, ir.If):
            kept = self.scope.integer(block.condition, outer, "the condition") >= 1
            return outer.take(np.flatnonzero(np.broadcast_to(kept, outer.count)))
        if block.counter in outer.counters:
            message = f"{block.counter} is already the counter of an outer loop"
            raise Error(message, block.span, "Rename one of them.")
        if isinstance(block.values, ir.Range):
            return self._over_range(block.counter, block.values, outer)
        return self._over_vector(block.counter, block.values, outer)

    def _over_range(self, counter: str, extent: ir.Range, outer: Rows) -> Rows:
        first, counts = (np.broadcast_to(each, outer.count) for each in self.scope.ends(extent, outer))
        ELEMENTS.check(counts.sum(dtype=float), "this loop", extent.span)
        parents, steps = ragged_ranges(counts)
        return outer.nested(counter, parents, first[parents] + steps)

    def _over_vector(self, counter: str, vector: ir.Expression, outer: Rows) -> Rows:
        def listed(chosen: Ids, group: Rows) -> tuple[Ids, Ids]:
            values = self.scope.integers(vector, group, "the loop's value")
            length = values[0].size
            ELEMENTS.check(float(group.count) * length, "this loop", vector.span)
            values = np.broadcast_to(values.reshape(len(values), length), (group.count, length))
            return chosen.repeat(length), values.ravel()

        parents, values = map(np.concatenate, zip(*in_even_groups(outer, listed), strict=True))
        return outer.nested(counter, parents, values)
