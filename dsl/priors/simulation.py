"""Draws from the prior and the prior predictive."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import Factor
from dsl.backend.estimators.prior import Prior
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Floats
from dsl.backend.sampling.draws import Draws
from dsl.backend.sampling.run import Run
from dsl.evaluation.arguments import inspect, whole
from dsl.fit import Samples
from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.grammar.limits import STORED_VALUES
from dsl.model import prepare
from dsl.priors.design import Design, design_of
from dsl.results.record import Record
from dsl.verdict import SamplingWarning

if TYPE_CHECKING:
    import xarray as xr


class Simulation(Samples):
    """Made by `dsl.simulate`. It is indexed like a fit with one chain."""

    def __init__(self, design: Design, draws: Draws, seed: int, record: Record) -> None:
        super().__init__(design.prior, draws, seed, record)
        self.design = design

    @cached_property
    def main_names(self) -> list[str]:
        """The parameters. None counts as sampled, since there are no data."""
        drawn = {
            factor.statement.target.name for factor in self.model.bound.factors
        } - self.design.observed.keys()
        return [name for name in self.names if name in drawn] or self.names

    def __getitem__(self, key: str) -> Floats:
        selection = self.nodes.find(key)
        values = self.read(selection)
        invalid = np.isnan(values[0]) & ~selection.bound.graph.known[selection.cells]
        if share := invalid.reshape(len(invalid), -1).any(axis=1).mean():
            warnings.warn(
                f"{key} is NaN in {100 * share:.2g}% of the draws, where the prior leads to invalid or "
                "overflowing parameters. Narrower priors, or `constrain`, would rule that out.",
                SamplingWarning,
                stacklevel=2,
            )
        return values

    def data(self, draw: int = 0) -> dict[str, Floats]:
        """The data that were given, with one draw in place of the observations. NA stays NA."""
        if not 0 <= draw < self.shape[1]:
            raise Error(f"there is no draw {draw}: they run from 0 to {self.shape[1] - 1}")
        values, variables = dict(self.design.data.values), self.model.bound.variables
        for name, observed in self.design.observed.items():
            values[name] = np.where(observed, self.cell_draws[variables[name]][0, draw], values[name])
        return values

    def to_datatree(self) -> "xr.DataTree":
        """ArviZ's `prior` and `prior_predictive` groups."""
        import xarray as xr

        from dsl.results.layout import draws_dataset

        outcomes = [name for name in self.names if name in self.design.observed]
        groups = {
            "prior": [name for name in self.names if name not in outcomes],
            "prior_predictive": outcomes,
        }
        return xr.DataTree.from_dict({group: draws_dataset(self, names) for group, names in groups.items()})

    def save(self, path: FilePath) -> NoReturn:
        raise Error("only fits are saved", hint="Write a simulation with to_csv, or repeat it with its seed.")

    def __repr__(self) -> str:
        return f"<dsl.Simulation of {self.model.program.source.name}: {self.shape[1]} draws>"


def simulate(
    model: Any,
    data: Any = None,
    *,
    draws: int = 4000,
    fixed: Any = None,
    keep: str | Sequence[str] = (),
    observed: str | Sequence[str] = (),
    seed: int | None = None,
    dialect: str | None = None,
) -> Simulation:
    """Draw every node from the prior, the observed ones too: the data give only sizes and covariates.

    `fixed` sets stochastic nodes to given values. `keep` names observed nodes that stay observed, and
    `observed` those that are real outcomes although they look like a trick or a restriction of the prior.
    """
    whole("draws", draws, 1)
    seed = whole("seed", np.random.default_rng().integers(2**32) if seed is None else seed, 0)
    design = design_of(prepare(model, data, dialect, reusable=True, seed=seed), fixed, keep, observed)
    for_restricted, for_rest = np.random.SeedSequence(seed).spawn(2)
    result, runs = Draws(design.prior.bound, (1, draws)), list[Run]()

    def note(run: Run) -> None:
        inspect(run)
        runs.append(run)

    if (cells := design.prior.roles.unknowns(design.prior.bound.graph)).size:
        STORED_VALUES.check(float(draws) * cells.size, "this simulation")
        values = Prior(design.prior.bound).draws(cells, draws, for_restricted, note)
        result.add(cells, lambda _: values, for_restricted)
    add_forward_draws(result, design.prior.roles.forward, for_rest)
    return Simulation(design, result, seed, replace(Record.of(runs), statistics={}))


def add_forward_draws(draws: Draws, factors: list[Factor], seed: np.random.SeedSequence) -> None:
    """Draw these factors from their parents, in three groups that are each drawn when first asked for.

    The groups are the parameters, the series that feed back on themselves, and the childless nodes. The last
    two are the many, and the first can be looked at without them.
    """
    graph = draws.model.graph
    cone = Cone(graph, [cells for factor in factors for cells in factor.parents])
    in_series = graph.mask(*(part.ids for stage in cone.stages if stage.edges for part in stage.parts))
    after_series, groups = cone.descendants(in_series), list[list[Factor]]([[], [], []])
    for factor in factors:
        is_parent, is_late = (factor.rows_with(marked, factor.x) for marked in (cone.reached, after_series))
        for group, rows in zip(groups, (is_parent & ~is_late, is_parent & is_late, ~is_parent), strict=True):
            group += factor.where(rows)
    for group, own_seed in zip(groups, seed.spawn(len(groups)), strict=True):
        draws.add_forward(Roles(forward=group), own_seed)
