"""Carry the labels of categorical data over to the nodes that they index."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph.cone import strong_components
from dsl.grammar import ir

Axis = tuple[str, int]
Labels = tuple[str, ...]


def element_labels(model: BoundModel, elements: Iterable[str]) -> list[str]:
    """For `alpha[2]`, where the model reads `alpha[school[i]]`, the second school's name. Else nothing."""
    axes = axis_labels(model)

    def label(element: str) -> str:
        name, _, subscripts = element.removesuffix("]").partition("[")
        places = [int(each) for each in subscripts.split(",") if each]
        levels = [axes.get((name, axis), ()) for axis in range(len(places))]
        words = [
            own[place - 1] if place <= len(own) else None for own, place in zip(levels, places, strict=True)
        ]
        return ", ".join(word or str(place) for word, place in zip(words, places, strict=True)) * any(words)

    return [label(each) if axes else "" for each in elements]


def axis_labels(model: BoundModel) -> dict[Axis, Labels]:
    """Axes that one statement walks in step share their labels, unless that gives them two sets."""
    labels = model.data.labels
    direct: dict[Axis, set[Labels]] = defaultdict(set)
    in_step: dict[Axis, set[Axis]] = defaultdict(set)
    for relation, blocks in ir.relations(model.program.model) if labels else ():
        walked: dict[str, list[Axis]] = {each.counter: [] for each in blocks if isinstance(each, ir.Loop)}
        for axis, subscript in _indexed_axes(relation):
            if subscript.name in walked:
                walked[subscript.name].append(axis)
            elif subscript.name in labels:
                direct[axis].add(labels[subscript.name])
        for axes in walked.values():
            for axis in axes:
                in_step[axis].update(axes)
    found = {}
    for group in strong_components(list(direct), in_step.__getitem__):
        shared = {each for axis in group for each in direct[axis]}
        for axis in group:
            if len(own := direct[axis] or shared) == 1:
                found[axis] = next(iter(own))
    return found


def _indexed_axes(relation: ir.Relation) -> Iterator[tuple[Axis, ir.Variable]]:
    """Each axis whose subscript is a bare counter or node. `y ~ dcat(p[])` indexes p by y."""
    for array in ir.walk(*ir.parts(relation)):
        for axis, slot in enumerate(array.subscripts or ()) if isinstance(array, ir.Variable) else ():
            if isinstance(array, ir.Variable) and isinstance(slot, ir.Variable):
                yield (array.name, axis), slot
    match relation:
        case ir.Stochastic(target, ir.Call("dcat", (ir.Variable(name, slots),))):
            for axis, slot in enumerate(slots or (None,)):
                if slot is None or (
                    isinstance(slot, ir.Range) and slot.first == ir.Number(1, span=slot.span)
                ):
                    yield (name, axis), target
