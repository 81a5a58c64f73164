"""The result of sampling: draws by BUGS's names, their summary, and the ways to draw and write them."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dsl.backend.adaptation.diagnostics import diagnose, mean_ess
from dsl.backend.analysis.joint import deviance
from dsl.backend.binding.rows import element_name
from dsl.backend.graph.store import UNDEFINED, Floats, Ids
from dsl.backend.sampling.draws import Draws
from dsl.backend.sampling.run import Run
from dsl.backend.sampling.state import runs_from
from dsl.grammar.errors import Error, suggestion
from dsl.grammar.files import FilePath
from dsl.model import Model
from dsl.pictures.extra import require
from dsl.results.labels import element_labels
from dsl.results.record import Record

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from dsl.pictures.plots import Plots
    from dsl.pictures.report import Report

NODE = re.compile(r"\s*([^\s\[\]]+)\s*(?:\[([\d\s,:]*)\])?\s*")
LARGEST_LISTED = 10_000  # elements of one variable; a larger one is listed only when it is named
MOST_SHOWN, MOST_DERIVED = 200, 12  # elements of a sampled variable, and of any other, in `main_names`
QUANTILES = {"2.5%": 0.025, "50%": 0.5, "97.5%": 0.975}


class UnknownNode(Error, KeyError):
    """A name that the model does not have."""


def select(model: Model, key: str) -> tuple[str, Ids, Ids]:
    """The variable that a name such as `k[4,1:3]` means, its cells, and the chosen ones' flat places."""
    bound, found = model.bound, NODE.fullmatch(key) if isinstance(key, str) else None
    name = found[1] if found else str(key)
    if name == "deviance" and name not in bound.variables:
        cells = deviance(bound, model.roles)
    elif found and name in bound.variables:
        cells = bound.variables[name]
    else:
        raise UnknownNode(f"the model has no node called {key}", hint=suggestion(name, bound.defined))
    places = np.arange(cells.size).reshape(cells.shape)
    if not found or found[2] is None or not found[2].strip():
        return name, cells, places
    slots = [[int(end) for end in slot.replace(":", " ").split()] for slot in found[2].split(",")]
    if len(slots) != cells.ndim or any(
        not 1 <= end <= length for slot, length in zip(slots, cells.shape, strict=True) for end in slot
    ):
        raise UnknownNode(f"there is no {key}: {name} has size {cells.shape}, and subscripts start at 1")
    index = (
        slot[0] - 1 if len(slot) == 1 else slice(slot[0] - 1, slot[-1]) if slot else slice(None)
        for slot in slots
    )
    return name, cells, np.asarray(places[tuple(index)])


def elements(model: Model, key: str) -> dict[str, int]:
    """Each element's name and cell. Undefined and fixed ones are left out, unless there are no others."""
    name, cells, places = select(model, key)
    places, flat = places.ravel(), cells.reshape(-1)
    varying = ~model.bound.graph.known[flat[places]]
    places = places[varying if varying.any() else flat[places] != UNDEFINED]
    return {element_name(name, np.unravel_index(place, cells.shape)): flat[place] for place in places}


class Fit:
    """Made by `dsl.sample` or `dsl.load`. `fit["a"]` is (chain, draw, ...), and `fit["a[2]"]` one element."""

    def __init__(
        self,
        model: Model,
        draws: Draws,
        runs: list[Run] | dict[str, np.ndarray],
        monitor: Sequence[str] | None,
        seed: int,
        timings: dict[str, float],
        record: Record | None = None,
    ) -> None:
        """A loaded fit has a record, and its runs as the arrays that were saved."""
        self.model, self.seed, self.timings = model, seed, timings
        self.record = record or Record.of(runs if isinstance(runs, list) else [])
        self.cell_draws, self._state, self._monitor = draws, runs, monitor

    @cached_property
    def runs(self) -> list[Run]:
        state = self._state
        return state if isinstance(state, list) else runs_from(state, self.model.targets, self.cell_draws)

    @property
    def converged(self) -> bool:
        """Whether every sampled unknown has R-hat at most 1.01, and bulk and tail ESS of at least 400."""
        return self.record.converged

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws."""
        return self.cell_draws.shape

    def __getitem__(self, key: str) -> Floats:
        _, cells, places = select(self.model, key)
        return self.cell_draws[cells.reshape(-1)[places]]

    def __contains__(self, key: str) -> bool:
        try:
            select(self.model, key)
        except UnknownNode:
            return False
        return True

    @cached_property
    def names(self) -> list[str]:
        """The monitored nodes. By default, all that vary."""
        if self._monitor is not None:
            return list(self._monitor)
        bound = self.model.bound
        varying = [
            name
            for name in bound.defined
            if 0 < (~bound.graph.known[bound.variables[name]]).sum() <= LARGEST_LISTED
        ]
        small = 0 < sum(map(len, self.model.roles.observed)) <= 10 * LARGEST_LISTED
        return varying + ["deviance"] * (small and "deviance" not in bound.variables)

    @cached_property
    def main_names(self) -> list[str]:
        """What is shown by default: the monitored nodes, or else the parameters and small results."""
        if self._monitor is not None:
            return self.names
        sampled = {each.statement.target.name for each in self.model.roles.sampled}
        sizes = {name: select(self.model, name)[1].size for name in self.names}
        return [
            name for name, size in sizes.items() if size <= (MOST_SHOWN if name in sampled else MOST_DERIVED)
        ]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def columns(self, *names: str) -> dict[str, Floats]:
        """The (chain, draw) array of each element of these nodes, or of the monitored ones."""
        found: dict[str, Floats] = {}
        for key in names or self.names:
            found |= self._columns_of(elements(self.model, key))
        return found

    def _columns_of(self, cells: dict[str, int]) -> dict[str, Floats]:
        values = self.cell_draws[np.array(list(cells.values()), np.intp)]
        return dict(zip(cells, np.moveaxis(values, -1, 0), strict=True))

    def summary(self, *names: str) -> "pd.DataFrame":
        """One row for each element of these nodes, or of the monitored ones."""
        import pandas as pd

        columns = self.columns(*names)
        draws = (
            np.stack(list(columns.values()), axis=-1) if columns else np.empty((*self.cell_draws.shape, 0))
        )
        flat, diagnostics = draws.reshape(self.cell_draws.count, -1), diagnose(draws)
        with np.errstate(all="ignore"):
            table = {"mean": flat.mean(axis=0), "sd": flat.std(axis=0, ddof=int(len(flat) > 1))}
            table |= zip(QUANTILES, np.quantile(flat, list(QUANTILES.values()), axis=0), strict=True)
            table["mcse"] = table["sd"] / np.sqrt(mean_ess(draws))
        table |= {name: getattr(diagnostics, name) for name in ("ess_bulk", "ess_tail", "r_hat")}
        summary = pd.DataFrame(table, index=pd.Index(list(columns), name="node"))
        if any(labels := element_labels(self.model.bound, columns)):
            summary.insert(0, "label", labels)
        return summary

    def to_datatree(self) -> "xr.DataTree":
        """The monitored variables in ArviZ's layout, with coordinates that start at 1 as in BUGS."""
        import xarray as xr

        from dsl.results.layout import arviz_groups

        return xr.DataTree.from_dict(arviz_groups(self, [select(self.model, key)[0] for key in self.names]))

    def extend(
        self,
        draws: int | None = None,
        *,
        progress: bool = True,
        checkpoint: FilePath | None = None,
        executor: Executor | None = None,
    ) -> "Fit":
        """A fit with this many more draws a chain (by default as many again), and no new warm-up."""
        from dsl.sampling import extend

        return extend(self, self.shape[1] if draws is None else draws, progress, checkpoint, executor)

    def save(self, path: FilePath) -> Path:
        """Write a NetCDF file that `dsl.load` and ArviZ read."""
        from dsl.results.saving import save

        return save(self, path)

    def to_csv(self, path: FilePath) -> Path:
        """Write the monitored nodes, with a row for each draw."""
        from dsl.results.export import write_csv

        return write_csv(self.columns(), path)

    def to_coda(self, stem_or_folder: FilePath) -> list[Path]:
        """Write the monitored nodes as CODA files, for R."""
        from dsl.results.export import write_coda

        return write_coda(self.columns(), stem_or_folder, thin=self.record.thin)

    @property
    def plot(self) -> "Plots":
        """`fit.plot.trace()`, `.rank()`, `.density()`, `.forest()`, `.joint()` and `.predictive()`."""
        require("matplotlib")
        from dsl.pictures.plots import Plots

        return Plots(self)

    def report(self, path: FilePath | None = None) -> "Report":
        """One self-contained page with the model, a verdict, the summary and plots. A path saves it."""
        require("jinja2", "matplotlib")
        from dsl.pictures.report import Report

        report = Report(self)
        if path is not None:
            report.save(path)
        return report

    def _repr_html_(self) -> str:
        from dsl.pictures.cards import fit_card

        return fit_card(self)

    def __repr__(self) -> str:
        chains, draws = self.cell_draws.shape
        verdict = "converged" if self.converged else "NOT converged"
        size = f"{chains} chain{'s' * (chains > 1)} of {draws} draws"
        return f"<dsl.Fit of {self.model.program.source.name}: {size}, {verdict}>"
