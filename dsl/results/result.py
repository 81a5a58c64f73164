"""Draws by BUGS's names, as plain data: what fits, simulations and predictions have in common."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.graph.store import Floats
from dsl.backend.sampling.draws import Draws
from dsl.export import write_coda, write_csv
from dsl.grammar.files import FilePath
from dsl.results.nodes import DEVIANCE, Nodes, Selection, UnknownNode, variables_of
from dsl.results.record import Record

if TYPE_CHECKING:
    import pandas as pd

    from dsl.results.summary import Columns

LARGEST_LISTED = 10_000  # elements; a larger variable that is no continuous parameter has to be asked for
LARGEST_SUMMARISED = 1000  # the same for a summary, since nobody reads a row for each trial
MOST_OBSERVATIONS_IN_DEVIANCE = 100_000  # it costs a density for each, at every draw
MOST_SHOWN, MOST_DERIVED = 200, 12  # elements of a parameter, and of any other variable, in `main_names`
CHUNK_VALUES = 16_000_000  # a summary reads this many at a time, 128 MB
KEPT_VALUES, MOST_KEPT = 200_000, 50  # the draws of this many small nodes are remembered, 80 MB at most


def note_on(left_out: Sequence[str]) -> str:
    return f"Left out for their size: {', '.join(left_out)}. Name a node, or monitor it, to have it."


class Result:
    """`result["a"]` is (chain, draw, ...), `result["a[2]"]` one element, and any expression works too."""

    def __init__(
        self, draws: Draws, roles: Roles, seed: int, record: Record, monitor: Sequence[str] | None = None
    ) -> None:
        self.cell_draws, self.roles, self.seed, self.record = draws, roles, seed, record
        self.monitor = None if monitor is None else list(monitor)
        self.nodes = Nodes(draws.model, roles)
        self._kept: dict[tuple[str, bytes], Floats] = {}
        self._summaries: dict[tuple[str, bytes, Columns], pd.DataFrame] = {}

    @property
    def converged(self) -> bool:
        """Whether every sampled unknown has R-hat at most 1.01, and bulk and tail ESS of at least 400."""
        return self.record.converged

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws."""
        return self.cell_draws.shape

    def __getitem__(self, key: str) -> Floats:
        return self.read(self.nodes.find(key))

    def __contains__(self, key: str) -> bool:
        try:
            self.nodes.find(key)
        except UnknownNode:
            return False
        return True

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def read(self, selection: Selection) -> Floats:
        """A selection's draws. A small node such as the deviance can be dear to compute, and is kept."""
        if selection.places.size * self.cell_draws.count > KEPT_VALUES:
            return selection.read(self.cell_draws)
        key = selection.name, selection.places.tobytes()
        if (values := self._kept.pop(key, None)) is None:
            values = selection.read(self.cell_draws)
        self._kept[key] = values  # now the last to be forgotten
        if len(self._kept) > MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return values.reshape(*self.shape, *selection.places.shape).copy()

    @cached_property
    def _varying(self) -> dict[str, int]:
        """The variables that vary, and how many of their elements do."""
        bound = self.nodes.bound
        counts = {name: int((~bound.graph.known[bound.variables[name]]).sum()) for name in bound.defined}
        if self.roles.observed and DEVIANCE not in bound.variables:
            counts[DEVIANCE] = 1
        return {name: count for name, count in counts.items() if count}

    @cached_property
    def left_out(self) -> list[str]:
        """The variables that are too large to be monitored by default."""
        return self._larger_than(LARGEST_LISTED)

    def _larger_than(self, size: int) -> list[str]:
        if self.monitor is not None:
            return []
        latent = variables_of([factor for factor in self.roles.sampled if factor.distribution.discrete])
        always = set(self.nodes.parameters) - set(latent)
        large = [name for name, count in self._varying.items() if count > size and name not in always]
        observations = sum(map(len, self.roles.observed))
        is_dear = observations > MOST_OBSERVATIONS_IN_DEVIANCE or any(
            self._varying.get(name, 0) > LARGEST_LISTED for name in latent
        )
        if is_dear and DEVIANCE in self._varying and DEVIANCE not in self.nodes.bound.variables:
            large.append(DEVIANCE)
        return large

    @cached_property
    def names(self) -> list[str]:
        """The monitored nodes. By default, all that vary and are not `left_out`."""
        if self.monitor is not None:
            return self.monitor
        return [name for name in self._varying if name not in self.left_out]

    @cached_property
    def main_names(self) -> list[str]:
        """What is shown by default: the monitored nodes, or else the parameters and small results."""
        if self.monitor is not None:
            return self.names
        return [
            name
            for name in self.names
            if self.nodes.size(name) <= (MOST_SHOWN if name in self.nodes.parameters else MOST_DERIVED)
        ]

    def columns(self, *names: str) -> dict[str, Floats]:
        """The (chain, draw) array of each element of these nodes, or of the monitored ones."""
        found: dict[str, Floats] = {}
        for key in names or self.names:
            listed = self.nodes.find(key).listed()
            found |= zip(listed.element_names(), np.moveaxis(self.read(listed), -1, 0), strict=True)
        return found

    def summary(
        self, *names: str, interval: float = 0.95, hdi: bool = False, above: float | None = None
    ) -> "pd.DataFrame":
        """One row for each element of these nodes or expressions, or of the monitored nodes.

        `interval` is the share of the draws between the limits. They have equal tails, or with `hdi` the
        highest density. `above=0` adds the probability of exceeding 0.
        """
        from dsl.results.summary import Columns

        left_out = [] if names else self._larger_than(LARGEST_SUMMARISED)
        keys = names or [name for name in self.names if name not in left_out]
        table = self.summary_of(
            (self.nodes.find(key).listed() for key in keys), Columns(interval, hdi, above)
        )
        if left_out:
            table.attrs["note"] = note_on(left_out)
        return table

    def summary_of(self, selections: Iterable[Selection], columns: "Columns") -> "pd.DataFrame":
        """The summary of elements that have been found already."""
        import pandas as pd

        from dsl.results.summary import Summary

        parts = [self._summary_rows(selection, columns) for selection in selections if selection.places.size]
        table = pd.concat(parts) if parts else pd.DataFrame(columns.of(np.empty((*self.shape, 0))))
        table = table[~table.index.duplicated()].rename_axis("node")
        return Summary(table.drop(columns="label") if parts and not table["label"].any() else table)

    def _summary_rows(self, selection: Selection, columns: "Columns") -> "pd.DataFrame":
        import pandas as pd

        key = selection.name, selection.places.tobytes(), columns
        if key not in self._summaries:
            # Elements that are computed alike, such as the means of one group's trials, share a cell.
            _, firsts, copies = np.unique(selection.cells, return_index=True, return_inverse=True)
            size = max(1, CHUNK_VALUES // self.cell_draws.count)
            chunks = (selection.take(firsts[start : start + size]) for start in range(0, len(firsts), size))
            rows = pd.concat([pd.DataFrame(columns.of(self.read(chunk))) for chunk in chunks])
            rows = rows.iloc[copies].set_axis(selection.element_names())
            rows.insert(0, "label", selection.element_labels())
            self._summaries[key] = rows
        return self._summaries[key]

    def to_csv(self, path: FilePath, *names: str) -> Path:
        """Write these nodes, or the monitored ones, with a row for each draw."""
        return write_csv(self._exported(names), path)

    def to_coda(self, stem_or_folder: FilePath, *names: str) -> list[Path]:
        """Write these nodes, or the monitored ones, as CODA files for R."""
        return write_coda(self._exported(names), stem_or_folder, thin=self.record.thin)

    def _exported(self, names: Sequence[str]) -> dict[str, Floats]:
        if not names and self.left_out:
            warnings.warn(note_on(self.left_out), stacklevel=3)
        return self.columns(*names)
