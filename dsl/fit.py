"""The result of sampling: draws by BUGS's names, a summary, and the layout that ArviZ reads."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dsl.backend.binding.rows import element_name
from dsl.backend.draws import Draws
from dsl.backend.graph.store import UNDEFINED, Floats, Ids
from dsl.backend.joint import deviance
from dsl.backend.sampling.diagnostics import diagnose, mean_ess
from dsl.backend.sampling.protocol import Statistic
from dsl.backend.sampling.run import Run
from dsl.grammar.errors import Error, suggestion
from dsl.model import Model

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

NODE = re.compile(r"\s*([^\s\[\]]+)\s*(?:\[([\d\s,:]*)\])?\s*")
LARGEST_LISTED = 10_000  # elements of one variable; a larger one is listed only when it is named
QUANTILES = {"2.5%": 0.025, "50%": 0.5, "97.5%": 0.975}


class UnknownNode(Error, KeyError):
    """A name that the model does not have."""


def select(model: Model, key: str) -> tuple[str, Ids, Ids]:
    """The variable that a name such as `k[4,1:3]` refers to, its cells, and the chosen ones' flat positions."""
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


class Fit:
    """Made by `dsl.sample`. `fit["alpha"]` is an array of (chain, draw, ...), and `fit["alpha[2]"]` one element."""

    def __init__(
        self,
        model: Model,
        draws: Draws,
        runs: list[Run],
        monitor: Sequence[str] | None,
        seed: int,
        timings: dict[str, float],
    ) -> None:
        self.model, self.seed, self.timings = model, seed, timings
        self._draws, self._runs, self._monitor = draws, runs, monitor

    @property
    def converged(self) -> bool:
        """Whether every sampled unknown has R-hat at most 1.01, and bulk and tail ESS of at least 400."""
        return all(run.converged for run in self._runs)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws."""
        return self._draws.shape

    def __getitem__(self, key: str) -> Floats:
        _, cells, places = select(self.model, key)
        return self._draws[cells.reshape(-1)[places]]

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

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def columns(self, *names: str) -> dict[str, Floats]:
        """The (chain, draw) array of each element of these nodes, or of the monitored ones.

        Elements that are undefined or fixed are left out, unless they are all that a name has.
        """
        found = {}
        for key in names or self.names:
            name, cells, places = select(self.model, key)
            places, flat = places.ravel(), cells.reshape(-1)
            varying = ~self.model.bound.graph.known[flat[places]]
            places = places[varying if varying.any() else flat[places] != UNDEFINED]
            values = np.moveaxis(self._draws[flat[places]], -1, 0)
            found |= {
                element_name(name, np.unravel_index(place, cells.shape)): each
                for place, each in zip(places, values, strict=True)
            }
        return found

    def summary(self, *names: str) -> "pd.DataFrame":
        """One row for each element of these nodes, or of the monitored ones."""
        import pandas as pd

        columns = self.columns(*names)
        draws = np.stack(list(columns.values()), axis=-1) if columns else np.empty((*self._draws.shape, 0))
        flat, diagnostics = draws.reshape(self._draws.count, -1), diagnose(draws)
        with np.errstate(all="ignore"):
            table = {"mean": flat.mean(axis=0), "sd": flat.std(axis=0, ddof=int(len(flat) > 1))}
            table |= zip(QUANTILES, np.quantile(flat, list(QUANTILES.values()), axis=0), strict=True)
            table["mcse"] = table["sd"] / np.sqrt(mean_ess(draws))
        table |= {name: getattr(diagnostics, name) for name in ("ess_bulk", "ess_tail", "r_hat")}
        return pd.DataFrame(table, index=pd.Index(list(columns), name="node"))

    def to_datatree(self) -> "xr.DataTree":
        """The monitored variables in ArviZ's layout, with coordinates that start at 1 as in BUGS."""
        import xarray as xr

        def dataset(arrays: dict[str, np.ndarray], leading: tuple[str, ...]) -> "xr.Dataset":
            variables = {}
            for name, array in arrays.items():
                dims = [*leading, *(f"{name}_dim_{axis}" for axis in range(array.ndim - len(leading)))]
                coords = {
                    dim: np.arange(size) + (dim not in leading)
                    for dim, size in zip(dims, array.shape, strict=True)
                }
                variables[f"{name}_" if name in leading else name] = xr.DataArray(array, coords, dims)
            return xr.Dataset(variables)

        bound, run = self.model.bound, self._runs[0]
        names = dict.fromkeys(select(self.model, key)[0] for key in self.names)
        observed = {each.statement.target.name for each in self.model.roles.observed}
        statistics = {
            "lp": run.statistics[..., Statistic.LOG_DENSITY] + run.target.density.constant,
            "acceptance_rate": run.statistics[..., Statistic.ACCEPTANCE],
            "step_size": np.exp(run.statistics[..., Statistic.LOG_STEP]),
            "n_steps": run.leapfrogs.astype(int),
            "diverging": run.divergent,
        }
        groups = {
            "posterior": dataset({name: self[name] for name in names}, ("chain", "draw")),
            "sample_stats": dataset(statistics, ("chain", "draw")),
            "observed_data": dataset(
                {name: bound.graph.value[bound.variables[name]] for name in sorted(observed)}, ()
            ),
            "constant_data": dataset(
                {name: each for name, each in bound.data.values.items() if name not in bound.defined}, ()
            ),
        }
        return xr.DataTree.from_dict(groups)

    def __repr__(self) -> str:
        chains, draws = self._draws.shape
        verdict = "converged" if self.converged else "NOT converged"
        return f"<dsl.Fit of {self.model.program.source.name}: {chains} chains of {draws} draws, {verdict}>"
