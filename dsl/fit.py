"""The public face of results: a fit, with its model, its pictures, and the ways to save and extend it.

`dsl.results` holds the draws and summarises them, and `dsl.pictures` draws them. This file joins the two.
"""

import io
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.sampling.draws import Draws
from dsl.backend.sampling.posterior import extend_posterior
from dsl.backend.sampling.run import Request, Run
from dsl.backend.sampling.state import runs_from, state_of
from dsl.grammar.errors import Error, Source
from dsl.grammar.files import FilePath
from dsl.grammar.parser import parse
from dsl.grammar.printer import format_program
from dsl.model import Model
from dsl.pictures.cards import result_card
from dsl.pictures.extra import require
from dsl.results.record import Record
from dsl.results.result import Result
from dsl.results.stored import StoredNodes
from dsl.running import check_counts, judged, running
from dsl.writing import write_bytes

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from dsl.pictures.plots import Plots
    from dsl.pictures.report import Report
    from dsl.results.saving import Saved


class Samples(Result):
    """Draws of a compiled model's nodes, with their pictures. Fits, simulations and predictions are these."""

    def __init__(
        self, model: Model, draws: Draws, seed: int, record: Record, monitor: Sequence[str] | None = None
    ) -> None:
        super().__init__(draws, model.roles, seed, record, monitor)
        self._model = model
        self.timings: dict[str, float] = {}

    @property
    def model(self) -> Model:
        self.nodes.require_model()
        return self._model

    def check(
        self,
        name: str | None = None,
        statistic: Any = "mean",
        *,
        by: Any = None,
        response: str | None = None,
        predictions: Result | None = None,
    ) -> "pd.DataFrame":
        """A statistic of the data beside that of their replicates, with its p-value, for each group.

        `name` is an observed node, by default the first, or an expression in it. `statistic` is "mean", "sd",
        "median", "min", "max", "sum", "share", a quantile such as 0.9, a function, or a list of those. `by`
        names columns of the data or axes of the node. `response`, such as "rt > 0", splits each data set by
        its own responses. `predictions` from `dsl.predict` take the place of the fit's replicates.
        """
        from dsl.results.checks import check

        return check(self, name, statistic, by, response, predictions)

    @property
    def plot(self) -> "Plots":
        """Figures, such as `.trace()`, `.density()`, `.forest()`, `.predictive()` and `.response_times()`."""
        require("matplotlib")
        from dsl.pictures.plots import Plots

        return Plots(self)

    def report(self, path: FilePath | None = None) -> "Report":
        """One self-contained page with the model, a verdict, the summary and plots. A path saves it."""
        require("jinja2", "matplotlib")
        from dsl.pictures.report import Report

        report = Report(self, self.timings, self._explanation())
        if path is not None:
            report.save(path)
        return report

    def _explanation(self) -> str:
        return self.model.explain()

    def _repr_html_(self) -> str:
        return result_card(self)


class Fit(Samples):
    """Made by `dsl.sample` or `dsl.load`. `fit["a"]` is (chain, draw, ...), and `fit["a[2]"]` one element."""

    def __init__(
        self,
        model: Model,
        draws: Draws,
        runs: list[Run],
        monitor: Sequence[str] | None,
        seed: int,
        timings: dict[str, float],
        record: Record | None = None,
    ) -> None:
        super().__init__(model, draws, seed, record or Record.of(runs), monitor)
        self.runs, self.timings = runs, timings

    def to_datatree(
        self,
        *,
        log_likelihood: bool | None = None,
        posterior_predictive: bool | None = None,
        drop_missing: bool = False,
    ) -> "xr.DataTree":
        """The monitored variables in ArviZ's layout, with shared dimensions and labels as coordinates.

        False declines a group that has a value for each observation and draw. True has it whole, even where
        large data would leave it out or thin it. `drop_missing` leaves the `NA`s out of the data and their
        replicates, for those of ArviZ's functions that pair each value with its likelihood.
        """
        from dsl.results.layout import fit_tree

        return fit_tree(self, log_likelihood, posterior_predictive, drop_missing)

    def extend(
        self,
        draws: int | None = None,
        *,
        progress: bool = True,
        checkpoint: FilePath | None = None,
        executor: Executor | None = None,
    ) -> "Fit":
        """A fit with this many more draws a chain (by default as many again), and no new warm-up."""
        check_counts(draws=draws)
        if not self.runs:
            raise Error(
                "this fit does not hold the sampler's state in a form that this release can go on from",
                hint="Sample its model again: dsl.sample(fit.model, draws=...).",
            )
        chains, so_far = self.shape
        request = Request(
            chains, None, draws or so_far, self.record.thin, keeps_interrupted=True, executor=executor
        )
        request.timings |= self.timings
        with running(request, progress, checkpoint, self.seed):
            seed = np.random.SeedSequence([self.seed, so_far])
            sampled, runs = extend_posterior(self.cell_draws, self.runs, self.roles, request, seed)
        return Fit(self.model, sampled, runs, self.monitor, self.seed, request.timings, judged(runs, request))

    def save(self, path: FilePath) -> Path:
        """Write a NetCDF file that `dsl.load` and ArviZ read."""
        return write_bytes(self._as_bytes(), path)

    def _as_bytes(self) -> memoryview:
        from dsl.results.saving import to_bytes

        program = self.model.text
        is_as_written = parse(program.source.text) == program  # tools may have edited the parsed model
        text = program.source if is_as_written else Source(program.source.name, format_program(program))
        return to_bytes(self, text, self.timings, state_of(self.runs))

    def __reduce__(self) -> tuple[Callable[[bytes], "Fit"], tuple[bytes]]:
        """A fit is pickled as its saved file, since compiled programs cannot be."""
        return _unpickled, (bytes(self._as_bytes()),)

    def __repr__(self) -> str:
        chains, draws = self.shape
        verdict = "converged" if self.converged else "NOT converged"
        size = f"{chains} chain{'s' * (chains > 1)} of {draws} draws"
        return f"<dsl.Fit of {self.nodes.bound.program.source.name}: {size}, {verdict}>"


class LoadedFit(Fit):
    """Its values are those of its file, whatever has become of its model."""

    def __init__(self, saved: "Saved") -> None:
        stored = saved.stored
        self._saved, self._changed, fault = saved, [], None
        try:
            self._model = Model(parse(stored.source.text, stored.source.name), stored.data, stored.dialect)
            self._model.bound.supplied = stored.supplied
            draws, roles = stored.draws_of(self._model.bound), self._model.roles
            self._changed = stored.changed_under(draws, roles)
        except Error as refusal:
            fault, draws, roles = refusal, stored.without_model(), Roles()
        Result.__init__(self, draws, roles, saved.seed, saved.record, saved.monitor)
        self.nodes, self.timings = StoredNodes(stored, draws.model, roles, fault), saved.timings

    @property
    def doubt(self) -> str:
        """What has become of the model since the fit was saved, if anything."""
        if self.nodes.fault:
            return (
                f"This fit's model can no longer be used: {self.nodes.fault.message}. The saved draws are "
                "whole, but other nodes, predictions and model comparison need the model."
            )
        if self._changed:
            return (
                f"This fit's model now gives other values of {', '.join(self._changed)} than it did. "
                "The saved values are kept, but other nodes, predictions and model comparison follow the "
                "model as it is read today."
            )
        return ""

    @cached_property
    def runs(self) -> list[Run]:  # type: ignore[override]
        """None where further draws might be from another posterior."""
        return [] if self.doubt else runs_from(self._saved.sampler, self.model.targets, self.cell_draws)

    def _explanation(self) -> str:
        return self.doubt or super()._explanation()

    def _as_bytes(self) -> memoryview:
        from dsl.results.saving import to_bytes

        return to_bytes(self, self._saved.stored.source, self.timings, self._saved.sampler)


def load(path: FilePath) -> Fit:
    """A fit that `fit.save` wrote, in this release or an earlier one. Nothing in the file is run."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise Error(f"There is no file {path}", hint=f"The working folder is {Path.cwd()}.")
    return _opened(file, str(path))


def _unpickled(content: bytes) -> Fit:
    return _opened(io.BytesIO(content), "the pickled fit")


def _opened(file: Path | io.BytesIO, title: str) -> Fit:
    from dsl.results.saving import read

    fit = LoadedFit(read(file, title))
    if fit.doubt:
        warnings.warn(fit.doubt, stacklevel=3)
    return fit
