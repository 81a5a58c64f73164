"""Which axes of a model's variables run over the same things: people, conditions or trials.

In

    for (c in 1:C) { mu[c] ~ dnorm(0, 1)
      for (p in 1:P) { v[p, c] ~ dnorm(mu[c], 1) } }
    for (i in 1:N) { y[i] ~ dnorm(v[who[i], cond[i]], 1) }

the axis of `mu` and the second axis of `v` are one plate. It is called `cond` and has that column's labels.
A plate with no labels is named for its loop's counter, so that of `y`, `who` and `cond` is called `i`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph.cone import strong_components
from dsl.backend.graph.store import Shape
from dsl.grammar import ir
from dsl.grammar.data import axis_labels
from dsl.grammar.printer import format_expression

SAMPLES = ("chain", "draw")

Axis = tuple[str, int]  # a variable, and which of its axes from 0
Labels = tuple[str, ...]


@dataclass(frozen=True)
class Plate:
    """An axis, which several variables may share. Its last positions may lack a label."""

    name: str
    length: int
    labels: Labels = ()

    @property
    def dimension(self) -> str:
        """Its name in xarray. ArviZ's plots fail on a dimension of one letter, such as `i`."""
        return f"{self.name}_dim" if len(self.name) == 1 else self.name

    def title(self, position: int) -> str:
        """The label of a position counted from 0, or else its subscript."""
        return self.labels[position] if position < len(self.labels) else str(position + 1)


Plates = Mapping[str, tuple[Plate, ...]]  # for each variable, the plate of each of its axes


def own_plates(name: str, shape: Shape) -> tuple[Plate, ...]:
    """For an array that shares no axis."""
    return tuple(Plate(f"{name}_dim_{axis}", length) for axis, length in enumerate(shape))


def plates_of(model: BoundModel) -> dict[str, tuple[Plate, ...]]:
    shapes = {name: model.variables[name].shape for name in model.defined if name in model.variables}
    shapes |= {name: values.shape for name, values in model.data.values.items() if name not in shapes}
    uses = _Uses(model.program, shapes)
    labels = axis_labels(model.program, model.data)
    found = {name: list(own_plates(name, shape)) for name, shape in shapes.items()}
    for (name, axis), own_labels in labels.items():
        if axis < len(shapes.get(name, ())):
            found[name][axis] = Plate(found[name][axis].name, shapes[name][axis], own_labels)

    taken = set(SAMPLES)
    for axes, title in uses.groups():
        for (length, own_labels), members in _split(axes, shapes, labels, uses.picked_from).items():
            columns = [column for column in uses.columns(members) if column in model.data.labels]
            repeats: list[Plate] = []  # a square matrix needs the plate twice, under two names
            for name, axis in members:
                repeat = sum(other == name and earlier < axis for other, earlier in members)
                while len(repeats) <= repeat:
                    repeats.append(Plate(_unused([*columns, title][0], taken), length, own_labels))
                found[name][axis] = repeats[repeat]
    return {name: tuple(plates) for name, plates in found.items()}


def _split(
    axes: list[Axis], shapes: Mapping[str, Shape], labels: Mapping[Axis, Labels], picked_from: set[Axis]
) -> dict[tuple[int, Labels], list[Axis]]:
    """Axes that run in step are one plate only if they have the same length and labels.

    One loop may set the priors of `a[k]`, by sex, and of the coefficients `b[k]`. So an axis takes on its
    neighbours' labels only if the model never picks single elements from it.
    """
    offered: dict[int, set[Labels]] = defaultdict(set)
    for name, axis in axes:
        if (name, axis) in labels:
            offered[shapes[name][axis]].add(labels[name, axis])
    parts = defaultdict(list)
    for name, axis in axes:
        length, own_labels = shapes[name][axis], labels.get((name, axis), ())
        if not own_labels and len(offered[length]) == 1 and (name, axis) not in picked_from:
            (own_labels,) = offered[length]
        parts[length, own_labels].append((name, axis))
    return parts


def _unused(name: str, taken: set[str]) -> str:
    candidates = (name if number == 1 else f"{name}_{number}" for number in count(1))
    chosen = next(candidate for candidate in candidates if candidate not in taken)
    taken |= {chosen, Plate(chosen, 0).dimension}
    return chosen


class _Uses:
    """How a model subscripts each axis. Axes are tied by a loop, by a named limit, or by an index column."""

    def __init__(self, program: ir.Program, shapes: Mapping[str, Shape]) -> None:
        self.picked_from: set[Axis] = set()
        self._axes: dict[Axis, list[str]] = {}  # with the nodes that subscript each
        self._titles: dict[Hashable, str] = {}  # what each tie would call its plate
        self._ties: dict[Hashable, set[Hashable]] = defaultdict(set)
        for relation, blocks in ir.relations(program.model):
            loops = {block.counter: block for block in blocks if isinstance(block, ir.Loop)}
            for array in ir.walk(*ir.parts(relation)):
                if not isinstance(array, ir.Variable) or array.name not in shapes:
                    continue
                if len(array.subscripts or ()) == len(shapes[array.name]):
                    for axis, subscript in enumerate(array.subscripts or ()):
                        self._add((array.name, axis), subscript, loops)

    def _add(self, axis: Axis, subscript: ir.Expression | None, loops: Mapping[str, ir.Loop]) -> None:
        columns = self._axes.setdefault(axis, [])
        match subscript:
            case ir.Variable(counter, None) if counter in loops:
                self._tie(axis, id(loops[counter]), counter)
                self._tie_by_limit(axis, loops[counter].values)
            case ir.Variable(column):
                columns.append(column)
                self._tie(axis, column, column)
                self.picked_from.add(axis)
            case ir.Range():
                self._tie_by_limit(axis, subscript)
            case ir.Number():
                self.picked_from.add(axis)

    def _tie_by_limit(self, axis: Axis, values: ir.Expression) -> None:
        """Whatever runs up to `N` is the same, but not whatever runs up to 2."""
        if isinstance(values, ir.Range) and isinstance(values.last, ir.Variable | ir.Call):
            self._tie(axis, f"up to {format_expression(values.last)}", "")

    def _tie(self, axis: Axis, tie: Hashable, title: str) -> None:
        self._ties[axis].add(tie)
        self._ties[tie].add(axis)
        self._titles[tie] = title

    def columns(self, axes: list[Axis]) -> list[str]:
        return [column for axis in axes for column in self._axes[axis]]

    def groups(self) -> Iterator[tuple[list[Axis], str]]:
        """The axes that are tied together, in the order written, and a name for them."""
        starts: list[Hashable] = list(self._axes)
        for component in strong_components(starts, self._ties.__getitem__):
            members = set(component)
            axes = [axis for axis in self._axes if axis in members]
            titles = [title for tie, title in self._titles.items() if tie in members and title]
            if titles or len(axes) > 1:
                yield axes, titles[0] if titles else f"{axes[0][0]}_dim"
