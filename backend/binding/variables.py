"""Lay out each variable: its shape, the statement that defines each element, and a cell for each."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dsl.backend.binding.expressions import Evaluator, fitted
from dsl.backend.binding.loops import Blocks, Loops
from dsl.backend.binding.rows import Rows, Uneven, element_name, in_even_groups
from dsl.backend.binding.subscripts import Subscript, open_mesh
from dsl.backend.graph.store import UNDEFINED, Ids, Mask, Shape
from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.grammar.limits import ELEMENTS


@dataclass(eq=False)
class Definition:
    """A relation, and once its variable is laid out, the elements that groups of its rows define."""

    statement: ir.Stochastic | ir.Deterministic
    blocks: Blocks
    groups: list[tuple[Rows, Ids]] = field(default_factory=list)

    @property
    def target(self) -> ir.Variable:
        return self.statement.target

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def stochastic(self) -> bool:
        return isinstance(self.statement, ir.Stochastic)

    @property
    def sizing(self) -> set[str]:
        """The names that decide which elements it defines."""
        limits = (each for block in self.blocks for each in ir.inputs(block))
        return ir.names(*limits, *ir.children(self.target)) - self._counters

    @property
    def reads(self) -> set[str]:
        return ir.names(*ir.inputs(self.statement)) - self._counters

    @property
    def _counters(self) -> set[str]:
        return {block.counter for block in self.blocks if isinstance(block, ir.Loop)}


class LeftSide(NamedTuple):
    """A definition's subscripts in a group of its rows whose ranges are equally long."""

    definition: Definition
    rows: Rows
    subscripts: list[Subscript]


def without_ones(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


class Variables:
    def __init__(self, scope: Evaluator, loops: Loops, declarations: tuple[ir.Variable, ...]) -> None:
        self.scope, self.loops = scope, loops
        self.declared = {each.name: each for each in declarations if each.subscripts}
        self.supplied: dict[str, Ids] = {}  # the cells of the data, for variables that statements define
        self.laid_out: set[str] = set()

    def sized_by_value(self, own: list[Definition]) -> bool:
        """Whether it is a bare name, which in JAGS takes its shape from the right side."""
        bare = len(own) == 1 and own[0].target.subscripts is None
        return bare and own[0].name not in self.declared and own[0].name not in self.scope.data.values

    def lay_out(self, own: list[Definition], value_shape: Callable[[Definition, Rows], Shape]) -> None:
        name, data = own[0].name, self.scope.data
        if name in data.unusable:
            raise Error(data.unusable[name], own[0].target.span)
        sides = [side for each in own for side in self._left_sides(each)]
        given = self.scope.supplied(data.values[name]) if name in data.values else None
        if self.sized_by_value(own):
            shape = value_shape(own[0], sides[0].rows) if sides else ()
        else:
            shape = self._shape(own, given, sides)
        ELEMENTS.check(np.prod(shape, dtype=float), name, own[0].target.span)
        cells = np.full(shape, UNDEFINED) if given is None else given.reshape(shape)
        self.supplied[name] = cells.copy()
        drawn, computed = np.zeros(shape, bool), np.zeros(shape, bool)
        for side in sides:
            if (elements := self._elements(side, shape)).size:
                _claim(side.definition, elements, drawn if side.definition.stochastic else computed)
                side.definition.groups.append((side.rows, elements))
        fresh = computed | (drawn & (cells == UNDEFINED))
        cells[fresh] = self.scope.graph.leaves((int(fresh.sum()),))
        self.scope.variables[name] = cells
        self.laid_out.add(name)

    def _left_sides(self, definition: Definition) -> list[LeftSide]:
        def left_side(_: Ids, group: Rows) -> LeftSide:
            found = [self.scope.subscript(each, group, None) for each in definition.target.subscripts or ()]
            for each in found:
                if each.present is not None:
                    raise Uneven(each.present)
            return LeftSide(definition, group, found)

        rows = self.loops.rows(definition.blocks)
        return in_even_groups(rows, left_side) if rows.count else []

    def _elements(self, side: LeftSide, shape: Shape) -> Ids:
        """Flat positions in the variable, as (rows, *own axes)."""
        target = side.definition.target
        slots = (None,) * len(shape) if target.subscripts is None else target.subscripts
        positions = fitted(np.arange(np.prod(shape, dtype=int)).reshape(shape), target, len(slots))
        subscripts = [
            Subscript.whole(length) if slot is None else side.subscripts[axis]
            for axis, (slot, length) in enumerate(zip(slots, positions.shape, strict=True))
        ]
        index = open_mesh(target, subscripts, positions.shape, side.rows)
        elements = positions[index] if index else positions[None]
        ELEMENTS.check(float(side.rows.count) * elements[0].size, target.span.text, target.span)
        return np.broadcast_to(elements, (side.rows.count, *elements.shape[1:]))

    def _shape(self, own: list[Definition], given: Ids | None, sides: list[LeftSide]) -> Shape:
        if declaration := self.declared.get(own[0].name):
            return self._declared_shape(declaration, given)
        target = next((each.target for each in own if each.target.subscripts is not None), None)
        if target is None or target.subscripts is None:
            return () if given is None else given.shape
        if given is not None:
            return fitted(given, target, len(target.subscripts)).shape
        return _extent(len(target.subscripts), sides)

    def _declared_shape(self, declaration: ir.Variable, given: Ids | None) -> Shape:
        sizes = (self.scope.integer(each, Rows(), "the size") for each in ir.children(declaration))
        shape = tuple(max(0, int(each[0])) for each in sizes)
        if given is not None and without_ones(given.shape) != without_ones(shape):
            message = f"{declaration.name} is declared with size {shape}"
            raise Error(f"{message}, but has size {given.shape} in the data", declaration.span)
        return shape


def _extent(rank: int, sides: list[LeftSide]) -> Shape:
    """The shape that the largest subscripts on the left imply."""
    extent = np.zeros(rank)
    for definition, _, subscripts in (each for each in sides if each.subscripts):
        if len(subscripts) != rank:
            message = f"{definition.name} has {len(subscripts)} subscript(s) here, but {rank} elsewhere"
            raise Error(message, definition.target.span)
        extent = np.maximum(extent, [each.positions.max(initial=-1) + 1 for each in subscripts])
    for target in (each.definition.target for each in sides):
        if any(slot is None and not extent[axis] for axis, slot in enumerate(target.subscripts or ())):
            hint = f"Write the range out, as in {target.name}[1:K]."
            raise Error(f"the size of {target.name} is not known", target.span, hint)
    return tuple(map(int, extent))


def _claim(definition: Definition, elements: Ids, claimed: Mask) -> None:
    flat, marks = elements.ravel(), claimed.reshape(-1)
    before, repeated = int(marks.sum()), flat[marks[flat]]
    marks[flat] = True
    if marks.sum() == before + len(flat):
        return
    if len(repeated):
        twice, hint = repeated[0], "Each element may be defined once."
    else:
        twice = np.flatnonzero(np.bincount(flat) > 1)[0]
        hint = "Add the loop's counter to the left side, or move the statement out of the loop."
    name = element_name(definition.name, np.unravel_index(twice, claimed.shape))
    raise Error(f"{name} is defined more than once", definition.target.span, hint)
