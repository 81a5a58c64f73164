"""Choose the elements that fit on a page, and fetch only their draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dsl.backend.graph.store import Floats
from dsl.grammar.errors import Error
from dsl.results.nodes import Selection
from dsl.results.result import Result

LONGEST_LABEL = 30
MOST_CUTS_NAMED = 8


@dataclass
class Shown:
    """The elements that a page has room for."""

    result: Result
    parts: list[Selection]  # some elements of each node
    cut: list[Selection]  # the elements for which there was no room

    @cached_property
    def draws(self) -> list[Floats]:
        """(chain, draw) for each element."""
        return [element for part in self.parts for element in np.moveaxis(self.result.read(part), -1, 0)]

    @property
    def titles(self) -> list[str]:
        """Each element's name, with any labels."""
        return [
            f"{name} {shortened(label)}".rstrip()
            for part in self.parts
            for name, label in zip(part.element_names(), part.element_labels(), strict=True)
        ]

    @property
    def total(self) -> int:
        return sum(part.places.size for part in (*self.parts, *self.cut))

    @property
    def note(self) -> str:
        """Which elements are not shown."""
        if not self.cut:
            return ""
        spans = [" to ".join(dict.fromkeys(part.take([0, -1]).element_names())) for part in self.cut]
        others = f", and {len(spans) - MOST_CUTS_NAMED} more nodes" if len(spans) > MOST_CUTS_NAMED else ""
        shown = sum(part.places.size for part in self.parts)
        listed = ", ".join(spans[:MOST_CUTS_NAMED])
        return f"Showing {shown} of {self.total:,} elements. Not shown: {listed}{others}."


def default_names(result: Result) -> list[str]:
    """The main nodes, and the parameters that are too large to be among them."""
    parameters = result.nodes.parameters if result.monitor is None else []
    return list(dict.fromkeys([*result.main_names, *parameters])) or result.names


def default_arrays(result: Result) -> list[str]:
    return [name for name in default_names(result) if result.nodes.find(name).places.size > 1]


def choose(result: Result, names: Sequence[str], most: int) -> Shown:
    """If there are too many, each node gives its first elements in turn, so that every node is seen."""
    nodes: list[Selection] = []
    for key in names:
        listed = result.nodes.find(key).listed()
        repeated = [earlier.places for earlier in nodes if earlier.name == listed.name]
        if (fresh := np.flatnonzero(~np.isin(listed.places, np.concatenate([[], *repeated])))).size:
            nodes.append(listed.take(fresh))
    if not nodes:
        raise Error("There is nothing to show: no node of this fit varies")
    turns = sorted(
        (turn, number) for number, node in enumerate(nodes) for turn in range(min(most, node.places.size))
    )
    counts = np.bincount([number for _, number in turns[:most]], minlength=len(nodes))
    pairs = list(zip(nodes, counts, strict=True))
    return Shown(
        result,
        [node.take(slice(count)) for node, count in pairs if count],
        [node.take(slice(count, None)) for node, count in pairs if count < node.places.size],
    )


def shortened(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"


def finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def is_whole(values: Floats) -> bool:
    return bool((finite(values) % 1 == 0).all())
