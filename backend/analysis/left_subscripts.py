"""Rewrite statements whose left side is subscripted by an outcome, so that the outcome can be unknown.

A learning model usually updates the option that was chosen:

    q[t + 1, pick[t]] <- updated
    q[t + 1, 3 - pick[t]] <- unchanged

That defines each element once, whatever was picked. But a graph must know which statement defines which
element, so while `pick` is being simulated, the statements that share a row become one:

    for (k in 1:2) { q[t + 1, k] <- ifelse(equals(k, pick[t]), updated, unchanged) }
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from dsl.backend.binding.expressions import Evaluator
from dsl.backend.binding.factors import BoundModel
from dsl.backend.binding.loops import Blocks
from dsl.backend.binding.rows import Rows
from dsl.backend.graph.store import Graph
from dsl.grammar import ir
from dsl.grammar.errors import Error

Block = tuple[ir.Statement, ...]


class Row(NamedTuple):
    """The elements of a variable that some statements share out among themselves."""

    name: str
    slots: tuple[ir.Expression | None, ...]  # None for each axis on which an outcome chooses
    link: str | None
    loops: tuple[tuple[str, ir.Expression], ...]  # the counters that the other slots use, with their ranges


def with_fixed_left_sides(model: BoundModel, block: Block, moving: Collection[str]) -> Block:
    """`moving` has the outcomes and all that is computed from them. `model` is bound to real data."""
    definitions = [pair for pair in ir.relations(block) if isinstance(pair[0], ir.Deterministic)]
    chosen_axes: dict[str, set[int]] = {}
    for statement, _ in definitions:
        assert isinstance(statement, ir.Deterministic)
        for axis, slot in enumerate(statement.target.subscripts or ()):
            if slot is not None and not isinstance(slot, ir.Range) and ir.names(slot) & set(moving):
                chosen_axes.setdefault(statement.target.name, set()).add(axis)

    sharing: dict[Row, list[tuple[ir.Deterministic, Blocks]]] = {}
    for statement, blocks in definitions:
        assert isinstance(statement, ir.Deterministic)
        if axes := chosen_axes.get(statement.target.name):
            sharing.setdefault(_row_of(statement, blocks, axes), []).append((statement, blocks))

    replaced, merged = set(), []
    for row, members in sharing.items():
        if any(ir.names(*ir.children(statement.target)) & set(moving) for statement, _ in members):
            replaced |= {id(statement) for statement, _ in members}
            merged.append(_merged(model, row, sorted(chosen_axes[row.name]), members))
    return _without(block, replaced) + tuple(merged) if merged else block


def _row_of(statement: ir.Deterministic, blocks: Blocks, axes: set[int]) -> Row:
    target = statement.target
    slots = tuple(None if axis in axes else slot for axis, slot in enumerate(target.subscripts or ()))
    used = ir.names(*filter(None, slots))
    loops: list[tuple[str, ir.Expression]] = []
    for block in reversed(blocks):
        if isinstance(block, ir.Loop) and block.counter in used:
            loops.insert(0, (block.counter, block.values))
            used |= ir.names(block.values)
    return Row(target.name, slots, statement.link, tuple(loops))


def _merged(
    model: BoundModel, row: Row, axes: list[int], members: list[tuple[ir.Deterministic, Blocks]]
) -> ir.Statement:
    first, span = members[0][0], members[0][0].span
    taken = ir.names(*ir.expressions(model.program))
    counters = {axis: ir.Variable(_unused(f"option{axis + 1}", taken), span=span) for axis in axes}
    cases = [case for statement, blocks in members for case in _unrolled(model, statement, blocks, row)]

    value = cases[-1].value  # the real data have shown that some statement always applies
    for case in reversed(cases[:-1]):
        slots = case.target.subscripts or ()
        matches = tuple(ir.Call("equals", (counters[axis], slots[axis]), span=span) for axis in axes)  # type: ignore[arg-type]
        applies = ir.Chain(matches, ("*",) * (len(axes) - 1), span=span) if len(axes) > 1 else matches[0]
        value = ir.Call("ifelse", (applies, case.value, value), span=span)

    subscripts = tuple(counters.get(axis, slot) for axis, slot in enumerate(row.slots))
    result: ir.Statement = replace(first, target=replace(first.target, subscripts=subscripts), value=value)
    for axis in axes:
        ends = (ir.Number(float(end), span=span) for end in (1, model.variables[row.name].shape[axis]))
        result = ir.Loop(counters[axis].name, ir.Range(*ends, span=span), (result,), span=span)
    for counter, values in reversed(row.loops):
        result = ir.Loop(counter, values, (result,), span=span)
    return result


def _unrolled(
    model: BoundModel, statement: ir.Deterministic, blocks: Blocks, row: Row
) -> Iterator[ir.Deterministic]:
    """The statement for each pass of the loops that run within the row, such as over the other options."""
    inner = [
        block for block in blocks if not isinstance(block, ir.Loop) or block.counter not in dict(row.loops)
    ]
    if not inner:
        yield statement
        return
    loop = inner[0]
    if not isinstance(loop, ir.Loop) or ir.names(loop.values) - model.data.values.keys():
        message = f"which element of {row.name} this defines depends on an outcome"
        raise Error(message, statement.span, "Loop over all the elements, and choose with ifelse.")
    scope = Evaluator(Graph(), model.data, model.dialect, set())
    for number in scope.integers(loop.values, Rows(), "the limit").ravel().tolist():
        one_pass = with_number(statement, loop.counter, number)
        assert isinstance(one_pass, ir.Deterministic)
        yield from _unrolled(model, one_pass, tuple(inner[1:]), row)


def with_number(statement: ir.Statement, counter: str, number: int) -> ir.Statement:
    """The statement with a number in place of a loop's counter."""

    def substituted(expression: ir.Expression) -> ir.Expression:
        if isinstance(expression, ir.Variable) and expression.name == counter:
            return ir.Number(float(number), span=expression.span)
        return ir.map_children(expression, substituted)

    return ir.map_expressions(statement, substituted)


def _unused(name: str, taken: set[str]) -> str:
    return _unused(name + "_", taken) if name in taken else name


def _without(block: Block, identities: set[int]) -> Block:
    kept = (
        replace(statement, body=_without(statement.body, identities))
        if isinstance(statement, ir.Loop | ir.If)
        else statement
        for statement in block
        if id(statement) not in identities
    )
    return tuple(kept)
