"""Apply a node's op to other arguments, simplifying as if the result had been written that way."""

import numpy as np

from dsl.backend.graph import ops
from dsl.backend.graph import symbolic as sym
from dsl.backend.graph.cells import IDENTITIES, Cells, apply, arithmetic
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Graph, Ids, Op


def reapply(op: Op, *args: Cells) -> Cells:
    if op in IDENTITIES:
        return arithmetic(op, *args)
    if op is ops.SELECT:
        return sym.pick(*args) if args[0].known.all() else apply(op, *args)
    return sym.where(*args) if op is ops.WHERE else apply(op, *args)


def substitute(graph: Graph, roots: Ids, old: Ids, new: Ids, leaves: Ids) -> Cells | None:
    """The roots with each row of `new` in place of the old cells, as (rows, *roots' shape).

    None if a recurrence lies between them.
    """
    cone = Cone(graph, [roots], [leaves])
    changed = cone.descendants(graph.mask(old))
    column = np.cumsum(changed) - 1
    table = np.zeros((len(new), int(changed.sum())), np.intp)
    table[:, column[old]] = new

    def swapped(ids: Ids) -> Cells:
        return Cells(graph, np.where(changed[ids], table[:, column[ids]], ids))

    for stage in cone.stages:
        for whole in stage.parts:
            if (part := whole.restricted(whole.reads_any(changed))).rows.size:
                if stage.edges:
                    return None
                result = reapply(part.node.op, *map(swapped, part.args))
                table[:, column[part.ids]] = result.ids.reshape(len(new), -1, part.node.width)
    return swapped(graph.resolve(roots))
