"""Copies of a model with some statements changed."""

from collections.abc import Iterator
from dataclasses import replace
from textwrap import indent
from typing import Any

import numpy as np

from dsl.backend.analysis.opening import Block, edited
from dsl.backend.analysis.prior import forked
from dsl.backend.binding.expressions import Evaluator, fitted
from dsl.backend.binding.factors import BoundModel
from dsl.backend.binding.loops import Blocks, Loops
from dsl.backend.binding.rows import Rows
from dsl.backend.binding.subscripts import open_mesh
from dsl.backend.graph.store import Ids, joined
from dsl.grammar import ir
from dsl.grammar.errors import Error, suggestion
from dsl.grammar.files import with_line_feeds
from dsl.grammar.parser import parse
from dsl.grammar.printer import INDENT, format_expression, format_statement
from dsl.model import Model, compile

Definition = ir.Stochastic | ir.Deterministic


def with_priors(model: Any, priors: Any, data: Any = None) -> Model:
    """The model with these statements (BUGS text, a `Prior`, or a list of those) in place of its own.

    A statement with the same left side as one in the model takes its place, inside its loops. Any other
    replaces just the elements that it defines, as `alpha[2]` does. New variables and derived nodes are added.
    """
    old = compile(model, data)
    text = "\n".join(map(str, priors)) if isinstance(priors, list | tuple) else str(priors)
    new = parse(f"model {{ {with_line_feeds(text)}\n}}", "the priors").model
    _refuse_strangers(old, new)
    in_place = _with_the_same_left_side(old, new)
    added = tuple(statement for statement in new if not any(statement in own for own in in_place.values()))
    elements = _Elements(old.bound)
    taken = elements.defined_by(added)

    remainders: list[ir.Statement] = []
    leaving: dict[int, Block] = {}
    for statement, blocks in ir.relations(old.program.model):
        if not isinstance(statement, Definition):
            continue
        leaving[id(statement)] = body = in_place.get(statement.target, (statement,))
        name = statement.target.name
        if name in taken and (passes := elements.passes_defining(statement, blocks, taken[name])):
            remainders += elements.other_passes(body, blocks, passes, {})
            leaving[id(statement)] = ()
    block = edited(old.program.model, lambda relation: leaving.get(id(relation), (relation,)))
    program = replace(old.program, model=(*block, *remainders, *added))
    # Saved fits and reports carry a model's text, so that has to change too.
    program = parse(_text_of(program), f"{program.source.name} with other priors")
    return Model(program, old.bound.supplied, old.dialect)


def _with_the_same_left_side(old: Model, new: Block) -> dict[ir.Variable, Block]:
    """Each such statement, after the new ones that it reads and that need the same loop's counter."""
    targets = {statement.target for statement in _definitions(old.program.model)}
    counters = {loop.counter for loop in ir.statements(old.program.model) if isinstance(loop, ir.Loop)}
    plain = [statement for statement in new if isinstance(statement, Definition)]
    found: dict[ir.Variable, Block] = {}
    for statement in plain:
        if statement.target in targets:
            new_inputs = ir.names(*ir.inputs(statement)) - set(old.bound.defined)
            helpers = [
                other
                for other in plain
                if other.target.name in new_inputs and counters & ir.names(other.target)
            ]
            found[statement.target] = (*found.get(statement.target, ()), *helpers, statement)
    return found


class _Elements:
    """Works out which elements statements define, with the sizes that the model has under its data."""

    def __init__(self, bound: BoundModel) -> None:
        self.bound = bound = forked(bound)
        self.scope = Evaluator(bound.graph, bound.data, bound.dialect, set(bound.defined))
        self.scope.variables = bound.variables

    def defined_by(self, block: Block) -> dict[str, Ids]:
        """The flat positions that these statements define in each of the model's variables."""
        found: dict[str, list[Ids]] = {}
        for statement, blocks in ir.relations(block):
            if isinstance(statement, Definition) and statement.target.name in self.bound.defined:
                found.setdefault(statement.target.name, []).append(self._by_pass(statement, blocks)[1])
        return {name: joined(parts) for name, parts in found.items()}

    def _by_pass(self, statement: Definition, blocks: Blocks) -> tuple[Rows, Ids]:
        target, rows = statement.target, Loops(self.scope).rows(blocks)
        if not rows.count:
            return rows, np.empty((0, 1), np.intp)
        cells = self.bound.variables[target.name]
        slots = (None,) * cells.ndim if target.subscripts is None else target.subscripts
        positions = fitted(np.arange(cells.size).reshape(cells.shape), target, len(slots))
        subscripts = [
            self.scope.subscript(slot, rows, size) for slot, size in zip(slots, positions.shape, strict=True)
        ]
        index = open_mesh(target, subscripts, positions.shape, rows)
        found = positions[index] if index else positions[None]
        return rows, np.broadcast_to(found.reshape(len(found), -1), (rows.count, found[0].size))

    def passes_defining(self, statement: Definition, blocks: Blocks, taken: Ids) -> list[dict[str, int]]:
        """The counters' values in each pass of the loops whose elements are taken over."""
        rows, elements = self._by_pass(statement, blocks)
        is_taken = np.isin(elements, taken)
        if (is_taken.any(axis=1) & ~is_taken.all(axis=1)).any():
            message = f"only part of {statement.target.span.text} is replaced, and that is one node"
            raise Error(message, statement.span, "Give a prior for all its elements.")
        places = np.flatnonzero(is_taken.any(axis=1))
        return [{name: int(values[place]) for name, values in rows.counters.items()} for place in places]

    def other_passes(
        self, body: Block, blocks: Blocks, passes: list[dict[str, int]], outer: dict[str, int]
    ) -> Iterator[ir.Statement]:
        """The loops around the body, cut so as to skip these passes. `outer` has the outer counters."""
        if not blocks:
            return
        block, whole_body = blocks[0], body
        for inner in reversed(blocks[1:]):
            whole_body = (replace(inner, body=whole_body),)
        if isinstance(block, ir.If):
            if rest := tuple(self.other_passes(body, blocks[1:], passes, outer)):
                yield replace(block, body=rest)
            return
        rows = Rows(1, {name: np.array([value]) for name, value in outer.items()})
        values = self.scope.integers(block.values, rows, "the limit").ravel().tolist()
        touched = {own[block.counter] for own in passes}
        for first, last in _runs([value for value in values if value not in touched]):
            yield self._loop(block, first, last, whole_body, is_last=last == values[-1])
        for value in sorted(touched):
            inside = [own for own in passes if own[block.counter] == value]
            if rest := tuple(self.other_passes(body, blocks[1:], inside, outer | {block.counter: value})):
                yield self._loop(block, value, value, rest, is_last=False)

    @staticmethod
    def _loop(loop: ir.Loop, first: int, last: int, body: Block, is_last: bool) -> ir.Loop:
        """The last run keeps the loop's own limit, so that it still follows the data."""
        start, end = (ir.Number(float(number), span=loop.span) for number in (first, last))
        stop = loop.values.last if is_last and isinstance(loop.values, ir.Range) else end
        return replace(loop, values=ir.Range(start, stop, span=loop.span), body=body)


def _runs(numbers: list[int]) -> list[tuple[int, int]]:
    """The first and last of each run of consecutive numbers."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    return [(int(run[0]), int(run[-1])) for run in runs if run.size]


def _text_of(program: ir.Program) -> str:
    """Without comments, which may speak of the old priors."""
    lines = [f"var {', '.join(map(format_expression, program.declarations))};"] * bool(program.declarations)
    for keyword, body in (("data", program.data), ("model", program.model)):
        if body:
            lines += [f"{keyword} {{", *(indent(format_statement(part), INDENT) for part in body), "}"]
    return "\n".join(lines) + "\n"


def _definitions(block: Block) -> list[Definition]:
    return [statement for statement in ir.statements(block) if isinstance(statement, Definition)]


def _refuse_strangers(old: Model, new: Block) -> None:
    """A misspelt name would add a node, and leave the old prior where it was. A derived node is welcome."""
    inputs = (part for statement in ir.statements(new) for part in ir.inputs(statement))
    used = ir.names(*ir.expressions(old.program), *inputs)
    for statement in _definitions(new):
        name = statement.target.name
        hint = suggestion(name, old.bound.defined)
        reads_the_model = bool(ir.names(*ir.inputs(statement)) & set(old.bound.defined))
        is_derived = reads_the_model and (isinstance(statement, ir.Deterministic) or not hint)
        if name not in used and not is_derived:
            raise Error(f"the model has no node called {name}", statement.target.span, hint)
