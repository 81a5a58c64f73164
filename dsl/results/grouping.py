"""Sort a node's elements into groups: by a column of a long table, or along an axis of an array."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsl.backend.graph.store import Floats, Ids
from dsl.grammar import ir
from dsl.grammar.errors import Error
from dsl.results.nodes import Nodes, Selection
from dsl.results.plates import Labels


@dataclass(frozen=True)
class Column:
    """A value for each of some elements, NaN where one has none."""

    name: str
    values: Floats
    labels: Labels = ()  # what the values 1, 2, ... stand for
    axis: int | None = None  # the node's axis, if the values vary along just one

    def level(self, value: float) -> str | float:
        """A value as the user knows it."""
        if 1 <= value <= len(self.labels):
            return self.labels[int(value) - 1]
        return int(value) if float(value).is_integer() else float(value)

    def title(self, value: float) -> str:
        level = self.level(value)
        return level if isinstance(level, str) else f"{self.name} = {level:g}"


def columns_for(by: Any, node: Selection, nodes: Nodes) -> list[Column]:
    """`by` is nothing, one grouping, or a list of them."""
    several = by if isinstance(by, list | tuple) else [] if by is None else [by]
    return [column_for(grouping, node, nodes) for grouping in several]


def column_for(grouping: Any, node: Selection, nodes: Nodes) -> Column:
    """From the name of one of the node's plates, an expression in the data, or an array or Series."""
    if not isinstance(grouping, str):
        return _aligned(_given_column(grouping), None, node)
    for axis, plate in enumerate(node.plates):
        if grouping in (plate.name, plate.dimension):
            return Column(grouping, (_positions(node)[axis] + 1).astype(float), plate.labels, axis)
    try:
        found = nodes.find(grouping)
    except Error as fault:
        axes = f"The axes of {node.name} are called {', '.join(plate.name for plate in node.plates)}."
        raise Error(fault.message, fault.span, fault.hint or axes * bool(node.plates)) from None
    if not found.bound.graph.known[found.cells].all() and grouping not in nodes.bound.data.values:
        raise Error(f"{grouping} is not fixed by the data, so it cannot form groups")
    expression = nodes.parse(grouping)
    labels = nodes.bound.data.labels.get(expression.name, ()) if isinstance(expression, ir.Variable) else ()
    plates = [plate.name for plate in found.plates] if found.places.shape == found.whole.shape else None
    return _aligned(Column(grouping, found.fixed_values, labels), plates, node)


def _given_column(values: Any) -> Column:
    import pandas as pd

    name, array = str(getattr(values, "name", None) or "group"), np.asarray(values)
    if not array.ndim:
        raise Error(f"a grouping is a name, an array or a Series, not {values!r}")
    if array.dtype.kind in "biuf":
        return Column(name, array.astype(float))
    codes, levels = pd.factorize(values if isinstance(values, pd.Series) else array.ravel(), sort=True)
    return Column(name, np.where(codes < 0, np.nan, codes + 1).reshape(array.shape), tuple(map(str, levels)))


def _positions(node: Selection) -> tuple[Ids, ...]:
    return np.unravel_index(node.places.ravel(), node.whole.shape)


def _aligned(column: Column, plates: list[str] | None, node: Selection) -> Column:
    """Spread an array over the node's elements, matching their axes by plate, or else by length."""
    name, values = column.name, column.values
    own = [plate.name for plate in node.plates]
    if plates and set(plates) <= set(own):
        axes = [own.index(plate) for plate in plates]
    elif values.ndim and values.shape == node.whole.shape:
        axes = list(range(values.ndim))
    elif values.ndim == 1 and node.whole.shape.count(len(values)) == 1:
        axes = [node.whole.shape.index(len(values))]
    elif values.ndim and values.shape == node.places.shape:
        return Column(name, values.ravel(), column.labels)
    else:
        raise Error(
            f"{name} has size {values.shape}, which does not match one axis of {node.name}, "
            f"of size {node.whole.shape}",
            hint=f"For a value that each person has, subscript it by the column of people: {name}[person].",
        )
    positions = _positions(node)
    spread = values[tuple(positions[axis] for axis in axes)]
    return Column(name, spread, column.labels, axes[0] if len(axes) == 1 else None)


def groups(columns: Sequence[Column], among: Ids) -> Iterator[tuple[tuple[float, ...], Ids]]:
    """Each combination of the columns' values, in order, and those of these elements that have it."""
    if not columns:
        yield (), among
        return
    table = np.column_stack([column.values[among] for column in columns])
    complete = ~np.isnan(table).any(axis=1)
    levels, codes, sizes = np.unique(table[complete], axis=0, return_inverse=True, return_counts=True)
    members = np.split(among[complete][np.argsort(codes, kind="stable")], np.cumsum(sizes)[:-1])
    yield from zip(map(tuple, levels.tolist()), members, strict=False)
