"""Choose the elements that fit on a page, and fetch only their draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest

import numpy as np

from dsl.backend.graph.store import Floats
from dsl.fit import Fit, elements
from dsl.grammar.errors import Error
from dsl.results.labels import element_labels

LONGEST_LABEL = 30


@dataclass
class Selection:
    columns: dict[str, Floats]  # (chain, draw) for each element
    titles: list[str]  # their names, with any labels
    total: int  # the elements that there were to choose from

    @property
    def note(self) -> str:
        shown = len(self.columns)
        return f"Showing {shown} of {self.total:,} elements." if shown < self.total else ""


def default_names(fit: Fit) -> list[str]:
    """The main nodes, and the parameters that are too large to be among them."""
    sampled = [each.statement.target.name for each in fit.model.roles.sampled if fit._monitor is None]
    return list(dict.fromkeys([*fit.main_names, *sampled])) or fit.names


def choose(fit: Fit, names: Sequence[str], most: int) -> Selection:
    """If there are too many, each node gives its first elements in turn, so that every node is seen."""
    each_node = [elements(fit.model, name) for name in names]
    everything = {name: cell for own in each_node for name, cell in own.items()}
    if not everything:
        raise Error("There is nothing to show: no node of this fit varies")
    in_turn = dict.fromkeys(name for turn in islice(zip_longest(*each_node), most) for name in turn if name)
    kept = set(islice(in_turn, most))
    columns = fit._columns_of({name: cell for name, cell in everything.items() if name in kept})
    labels = element_labels(fit.model.bound, columns)
    titles = [f"{name} {shortened(label)}".rstrip() for name, label in zip(columns, labels, strict=True)]
    return Selection(columns, titles, len(everything))


def shortened(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "\N{HORIZONTAL ELLIPSIS}"


def finite(values: Floats) -> Floats:
    return values[np.isfinite(values)]


def is_whole(values: Floats) -> bool:
    return bool((finite(values) % 1 == 0).all())
