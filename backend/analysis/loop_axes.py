"""Which axes a model's loops walk together. Each such set is a plate, such as the trials or the people."""

from dataclasses import dataclass, field

from dsl.grammar import ir
from dsl.grammar.axes import Axis


@dataclass(eq=False)
class Plate:
    axes: set[Axis] = field(default_factory=set)  # whose subscript is a loop's counter
    loops: list[ir.Loop] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)  # that pick from an axis, as `who` does in `v[who[i]]`


def plates_in(program: ir.Program) -> list[Plate]:
    statements = list(ir.statements(program.data + program.model))
    plates: list[Plate] = []
    for loop in (statement for statement in statements if isinstance(statement, ir.Loop)):
        own = Plate({axis for axis, name in _subscripted(loop.body) if name == loop.counter}, [loop])
        for other in [plate for plate in plates if plate.axes & own.axes]:
            plates.remove(other)
            own = Plate(own.axes | other.axes, own.loops + other.loops)
        plates.append(own)
    counters = {loop.counter for plate in plates for loop in plate.loops}
    picks = _subscripted(program.data + program.model)
    for plate in plates:
        plate.columns = {name for axis, name in picks if axis in plate.axes and name not in counters}
    return plates


def plates_of(name: str, plates: list[Plate]) -> set[Plate]:
    return {plate for plate in plates if any(axis.name == name for axis in plate.axes)}


def _subscripted(block: tuple[ir.Statement, ...]) -> set[tuple[Axis, str]]:
    """Each axis whose subscript is one variable or counter, with the name of that."""
    expressions = [part for statement in ir.statements(block) for part in ir.parts(statement)]
    return {
        (Axis(array.name, number), slot.name)
        for array in ir.walk(*expressions)
        if isinstance(array, ir.Variable)
        for number, slot in enumerate(array.subscripts or ())
        if isinstance(slot, ir.Variable)
    }
