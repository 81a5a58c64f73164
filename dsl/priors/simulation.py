"""Draws from the prior and the prior predictive."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dsl.backend.adaptation.diagnostics import diagnose
from dsl.backend.analysis.roles import Roles
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats, Ids, joined
from dsl.backend.sampling.draws import Draws
from dsl.fit import Fit, select
from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath
from dsl.grammar.limits import STORED_VALUES
from dsl.model import Model, prepare
from dsl.priors.design import Design, design_of
from dsl.results.record import Record
from dsl.sampling import sample_as_a_step
from dsl.verdict import SamplingWarning

if TYPE_CHECKING:
    import xarray as xr

REJECTION_WORK = 2e8  # values computed; past this, compiling a Markov chain is the quicker way
BATCH_WORK = 2e6
CHAINS = 4


class Simulation(Fit):
    """Made by `dsl.simulate`. It is indexed like a fit with one chain."""

    def __init__(self, design: Design, draws: Draws, seed: int, record: Record) -> None:
        super().__init__(design.prior, draws, [], None, seed, {}, record)
        self.design = design

    @cached_property
    def main_names(self) -> list[str]:
        """The parameters. None counts as sampled, since there are no data."""
        drawn = {
            each.statement.target.name for each in self.model.bound.factors
        } - self.design.observed.keys()
        return [name for name in self.names if name in drawn] or self.names

    def __getitem__(self, key: str) -> Floats:
        values = super().__getitem__(key)
        _, cells, places = select(self.model, key)
        invalid = np.isnan(values[0]) & ~self.model.bound.graph.known[cells.reshape(-1)[places]]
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
    seed: int | None = None,
    dialect: str | None = None,
) -> Simulation:
    """Draw every node from the prior, the observed ones too: the data give only sizes and covariates.

    `fixed` sets stochastic nodes to given values. `keep` names observed nodes that stay observed.
    """
    whole_number("draws", draws, 1)
    seed = whole_number("seed", np.random.default_rng().integers(2**32) if seed is None else seed, 0)
    design = design_of(prepare(model, data, dialect, reusable=True, seed=seed), fixed, keep)
    prior, seeds = design.prior, np.random.SeedSequence(seed).spawn(3)
    graph, result, record = prior.bound.graph, Draws(prior.bound, (1, draws)), Record.of([])

    cells = restricted_cells(prior)
    if cells.size:
        STORED_VALUES.check(float(draws) * cells.size, "this simulation")
        rng = np.random.default_rng(seeds[0])
        values = _by_rejection(prior, cells, draws, rng)
        if values is None:
            values, record = _by_markov_chain(prior, cells, draws, rng)
        result.add(cells, lambda _: values, seeds[0])

    # The childless nodes are the many, so they are drawn apart and only when they are asked for.
    parents = Cone(graph, [ids for each in prior.bound.factors for ids in each.parents]).reached
    for childless in (False, True):
        factors = [
            part
            for each in prior.roles.forward
            for part in each.where(each.rows_with(parents, each.x) != childless)
        ]
        result.add_forward(Roles(forward=factors), seeds[1 + childless])
    return Simulation(design, result, seed, record)


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or value < least:
        raise Error(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def restricted_cells(prior: Model) -> Ids:
    """The unknowns that constraints, bounds or kept observations bear on. The rest are drawn forwards."""
    return prior.roles.unknowns(prior.bound.graph)


def _by_rejection(prior: Model, cells: Ids, count: int, rng: np.random.Generator) -> Floats | None:
    """Exact draws, where every restriction is a probability and they leave enough of the prior."""
    graph, roles = prior.bound.graph, prior.roles
    bounded = [each for each in (*roles.sampled, *roles.censored) if each.censoring.ends]
    if (
        roles.potentials
        or any(not each.distribution.discrete for each in roles.observed)
        or any(each.truncation.ends or not each.distribution.log_mass for each in bounded)
        or any(each.conditional or graph.known[each.x].any() or not each.drawable for each in roles.sampled)
    ):
        return None
    terms = [each.log_density(graph).ids for each in roles.observed]
    terms += [each.log_density(graph).ids for each in roles.constraints]
    for factor in bounded:
        for part in factor.where(factor.rows_with(~graph.known, *factor.parents)):
            terms.append(part.log_mass(graph, part.censoring).broadcast_to((len(part),)).ids)
    program = Program(graph, [cells, joined(terms)])
    size, tried = max(1, int(BATCH_WORK / program.values_per_run)), 0
    kept: list[np.ndarray] = []
    while (accepted := sum(map(len, kept))) < count:
        if tried * program.values_per_run * count / (accepted + 1) > REJECTION_WORK and 10 * accepted < tried:
            return None
        values, logs = program.evaluate(size, [], rng)
        kept.append(values[(logs.sum(axis=1) > -rng.exponential(size=size)) & ~np.isnan(values).any(axis=1)])
        tried += size
    return np.concatenate(kept)[:count]


def _by_markov_chain(prior: Model, cells: Ids, count: int, rng: np.random.Generator) -> tuple[Floats, Record]:
    """A first run shows how far apart draws must be to be nearly independent."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = sample_as_a_step(prior, seed=int(rng.integers(2**32)), draws=1000)
    ess = np.nan_to_num(diagnose(fit.cell_draws[cells]).ess_bulk, nan=math.inf).min()
    thin = int(np.clip(2 * math.prod(fit.shape) / ess, 2, 100))
    length = max(1000, math.ceil(count / CHAINS))
    fit = sample_as_a_step(prior, seed=int(rng.integers(2**32)), chains=CHAINS, draws=length, thin=thin)
    values = fit.cell_draws[cells].reshape(-1, cells.size)
    return values[rng.permutation(len(values))[:count]], replace(fit.record, statistics={})
