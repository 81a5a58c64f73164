"""Fit simulated data whose parameters are known: can the design find them, and are the intervals honest?"""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dsl.backend.binding.rows import element_name
from dsl.backend.graph.store import Floats, Mask
from dsl.backend.runtime.workers import spread
from dsl.backend.sampling.posterior import sample_posterior
from dsl.backend.sampling.run import Request
from dsl.evaluation.arguments import whole
from dsl.fit import Fit, select
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error
from dsl.inputs import read_model
from dsl.model import Model, compile
from dsl.priors.simulation import Simulation, simulate
from dsl.verdict import SamplingWarning

if TYPE_CHECKING:
    import pandas as pd

SPARE = 4  # simulated data sets for each one wanted, since a prior may lead to invalid ones
FALSE_ALARM = 0.01  # the chance that a calibrated model is called miscalibrated


@dataclass(frozen=True)
class Recovery:
    """Made by `dsl.recover` and `dsl.calibrate`. `table` has a row for each data set and element."""

    table: "pd.DataFrame"

    def summary(self) -> "pd.DataFrame":
        """For each element: errors of the posterior mean, and how often the 95% interval has the truth."""
        import pandas as pd

        rows = {name: self._measures(each) for name, each in self.table.groupby("node", sort=False)}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("node")

    def _measures(self, rows: "pd.DataFrame") -> dict[str, float]:
        truth, error = rows["truth"], rows["mean"] - rows["truth"]
        varies = truth.nunique() > 1 and rows["mean"].nunique() > 1
        return {
            "bias": error.mean(),
            "rmse": math.sqrt((error**2).mean()),
            "correlation": truth.corr(rows["mean"]) if varies else math.nan,
            "coverage": truth.between(rows["2.5%"], rows["97.5%"]).mean(),
        }

    def __repr__(self) -> str:
        return self.summary().to_string(float_format="{:.3g}".format)


class Calibration(Recovery):
    """Adds, for each element, the p-value of a test that its true values' ranks are uniform."""

    def _measures(self, rows: "pd.DataFrame") -> dict[str, float]:
        from scipy import special

        # Neyman's smooth test: the first two Legendre terms see a shift, and a wrong width.
        degrees, ranks = np.array([[1], [2]]), 2 * rows["rank"].to_numpy() - 1
        terms = np.sqrt(2 * degrees + 1) * special.eval_legendre(degrees, ranks)
        statistic = len(ranks) * np.square(terms.mean(axis=1)).sum()
        return super()._measures(rows) | {"p_value": math.exp(-statistic / 2)}

    @property
    def calibrated(self) -> bool:
        """Whether no element fails the test, allowing for how many there are."""
        values = self.summary()["p_value"]
        return bool(values.min() * len(values) > FALSE_ALARM)

    def __repr__(self) -> str:
        return (
            f"{super().__repr__()}\n\n{'No sign of miscalibration' if self.calibrated else 'NOT calibrated'}."
        )


def recover(
    model: Any,
    data: Any = None,
    *,
    repeats: int = 20,
    fixed: Any = None,
    monitor: str | Sequence[str] | None = None,
    fitted: Any = None,
    seed: int | None = None,
    executor: Executor | None = None,
) -> Recovery:
    """Simulate data sets like `data`, from the prior or at `fixed` values, and fit each one.

    `fitted` is another model to fit them with. An `executor` spreads the fits over its workers.
    """
    return Recovery(_refit_all(model, data, repeats, fixed, monitor, fitted, seed, executor))


def calibrate(
    model: Any,
    data: Any = None,
    *,
    repeats: int = 200,
    monitor: str | Sequence[str] | None = None,
    fitted: Any = None,
    seed: int | None = None,
    executor: Executor | None = None,
) -> Calibration:
    """Simulation-based calibration: a draw from the prior has a uniform rank in the posterior of its data."""
    return Calibration(_refit_all(model, data, repeats, None, monitor, fitted, seed, executor))


def _refit_all(
    model: Any,
    data: Any,
    repeats: int,
    fixed: Any,
    monitor: str | Sequence[str] | None,
    fitted: Any,
    seed: int | None,
    executor: Executor | None,
) -> "pd.DataFrame":
    import pandas as pd

    source, repeats = compile(model, data), whole("repeats", repeats, 1)
    simulation = simulate(source, draws=SPARE * repeats, fixed=fixed, seed=seed)
    design, chosen = simulation.design, _valid_draws(simulation)[:repeats]
    if len(chosen) < repeats:
        hint = "Narrow the priors, or give the parameters values in `fixed`."
        raise Error("most draws from this prior lead to invalid or overflowing data", hint=hint)
    if fitted is None:
        program, dialect = design.program, source.dialect
    else:
        program, dialect = (
            (fitted.program, fitted.dialect) if isinstance(fitted, Model) else (read_model(fitted), None)
        )
    datasets = [replace(design.data, values=simulation.data(each)) for each in chosen]
    if fitted is not None:  # its own data block makes what it needs
        supplied = {*source.bound.supplied.values, *design.observed}
        datasets = [replace(each, values={name: each.values[name] for name in supplied}) for each in datasets]

    followed = _followed(simulation, Model(program, datasets[0], dialect), monitor)
    truths = {name: np.where(mask, simulation[name][0, chosen], np.nan) for name, mask in followed.items()}
    jobs = [{name: values[each] for name, values in truths.items()} for each in range(repeats)]
    seeds = np.random.default_rng(simulation.seed).integers(2**32, size=repeats).tolist()
    tables = spread(executor, program, partial(_refit, program, dialect), datasets, jobs, seeds)
    table = pd.concat(dict(enumerate(tables)), names=["repeat"])
    if failed := int((~table["converged"]).groupby("repeat").any().sum()):
        message = f"{failed} of {repeats} fits did not converge. They are counted, and marked in `table`."
        warnings.warn(message, SamplingWarning, stacklevel=3)
    return table


def _followed(simulation: Simulation, fitted: Model, monitor: str | Sequence[str] | None) -> dict[str, Mask]:
    """The elements to report: by default, the unknowns that both models have and the data inform."""
    bound, source, found = fitted.bound, simulation.model.bound, {}
    sampled = bound.graph.mask(fitted.roles.unknowns(bound.graph))
    shared = [
        name
        for name in dict.fromkeys(each.statement.target.name for each in fitted.roles.sampled)
        if name in source.defined and source.variables[name].shape == bound.variables[name].shape
    ]
    for name in (each for each in shared if not monitor and each not in simulation.design.observed):
        found[name] = sampled[bound.variables[name]]
    for key in [monitor] if isinstance(monitor, str) else monitor or ():
        name, cells, places = select(fitted, key)
        if select(simulation.model, key)[1].shape != cells.shape or name not in source.defined:
            raise Error(f"{name} has no true value of its size in the model that makes the data")
        found.setdefault(name, np.zeros(cells.shape, bool)).flat[places] = True
    if not found:
        raise Error("there is no parameter to recover", hint="Name the nodes to follow in `monitor`.")
    return found


def _valid_draws(simulation: Simulation) -> list[int]:
    """Choosing by the data alone leaves each posterior, and so the ranks, as they should be."""
    if not simulation.design.observed:
        hint = "Give each observed node any possible values, to mark which elements are data."
        raise Error("the data have no observations to simulate", hint=hint)
    valid = np.ones(simulation.shape[1], bool)
    for name, observed in simulation.design.observed.items():
        cells = simulation.model.bound.variables[name][observed]
        valid &= np.isfinite(simulation.cell_draws[cells][0]).all(axis=1)
    return np.flatnonzero(valid).tolist()


def _refit(
    program: ir.Program, dialect: ir.Dialect | None, data: DataFile, truths: dict[str, Floats], seed: int
) -> "pd.DataFrame":
    """Takes only plain values, so that it can run in another process. Each process compiles once."""
    import pandas as pd

    # Not dsl.sample: silencing its warnings in one thread would silence them in all.
    model, request = Model(program, data, dialect), Request()
    sampled, runs = sample_posterior(model.targets, model.roles, request, np.random.SeedSequence(seed))
    fit = Fit(model, sampled, runs, None, seed, request.timings)
    followed = {name: ~np.isnan(each) for name, each in truths.items()}
    names = [element_name(name, index) for name, mask in followed.items() for index in np.argwhere(mask)]
    truth = np.concatenate([np.asarray(truths[name])[mask] for name, mask in followed.items()])
    draws = np.concatenate([fit[name][:, :, mask] for name, mask in followed.items()], axis=2).reshape(
        -1, len(truth)
    )
    below, ties = (draws < truth).sum(axis=0), (draws == truth).sum(axis=0)
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    table = {
        "truth": truth,
        "mean": draws.mean(axis=0),
        "sd": draws.std(axis=0),
        "2.5%": low,
        "97.5%": high,
        "rank": (below + np.random.default_rng(seed).random(len(truth)) * (ties + 1)) / (len(draws) + 1),
        "converged": fit.converged,
    }
    return pd.DataFrame(table, index=pd.Index(names, name="node"))
