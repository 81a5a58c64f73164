"""Draws from the prior and the prior predictive."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dsl.backend.estimators.forward import add_forward_draws
from dsl.backend.estimators.prior import Prior
from dsl.backend.graph.store import Floats
from dsl.backend.sampling.draws import Draws
from dsl.backend.sampling.run import Run
from dsl.evaluation.arguments import inspect, whole
from dsl.fit import Samples
from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.grammar.limits import STORED_VALUES
from dsl.model import Model, prepare
from dsl.priors.design import Design, design_of, prior_model
from dsl.results.record import Record
from dsl.verdict import SamplingWarning

if TYPE_CHECKING:
    import xarray as xr


class Simulation(Samples):
    """Made by `dsl.simulate`. It is indexed like a fit with one chain."""

    def __init__(self, prior: Model, design: Design, draws: Draws, seed: int, record: Record) -> None:
        super().__init__(prior, draws, seed, record)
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
        return self.design.filled(self, draw)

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
    source = prepare(model, data, dialect, reusable=True, seed=seed)
    design = design_of(source, keep, observed)
    prior = prior_model(source, design, fixed, keep)
    for_restricted, for_rest = np.random.SeedSequence(seed).spawn(2)
    result, runs = Draws(prior.bound, (1, draws)), list[Run]()

    def note(run: Run) -> None:
        inspect(run)
        runs.append(run)

    if (cells := prior.roles.unknowns(prior.bound.graph)).size:
        STORED_VALUES.check(float(draws) * cells.size, "this simulation")
        values = Prior(prior.bound).draws(cells, draws, for_restricted, note)
        result.add(cells, lambda _: values, for_restricted)
    add_forward_draws(result, prior.roles.forward, for_rest)
    return Simulation(prior, design, result, seed, replace(Record.of(runs), statistics={}))
