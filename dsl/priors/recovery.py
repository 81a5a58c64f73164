"""Fit simulated data whose parameters are known: can the design find them, and are the intervals honest?"""

import math
import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dsl.backend.graph.store import Floats, Ids
from dsl.backend.runtime.workers import spread
from dsl.backend.sampling.posterior import sample_posterior
from dsl.backend.sampling.run import Request
from dsl.evaluation.arguments import whole
from dsl.evaluation.prediction import predict
from dsl.fit import Fit, Samples
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error
from dsl.inputs import read_model
from dsl.model import Model, compile
from dsl.pictures.recovery import plot_recovery
from dsl.priors.design import Design, design_of
from dsl.priors.simulation import simulate
from dsl.results.nodes import Nodes, Selection
from dsl.verdict import SamplingWarning

if TYPE_CHECKING:
    import pandas as pd

    from dsl.pictures.figure import Figure

SPARE = 4  # simulated data sets for each one wanted, since a prior may lead to invalid ones
LEAST_CORRELATED = 3  # elements of a parameter, for a correlation across them
MOST_PARAMETERS_OF_ONE_ARRAY = 8  # a wider one is trials by people or the like, and is kept whole
FALSE_ALARM = 0.01  # the chance that a calibrated model is called miscalibrated


class Truth(NamedTuple):
    """Some elements of a node or an expression in one simulated data set."""

    name: str
    places: Ids
    values: Floats


@dataclass(frozen=True)
class Recovery:
    """Made by `dsl.recover` and `dsl.calibrate`. `table` has a row for each data set and element."""

    table: "pd.DataFrame"

    def summary(self) -> "pd.DataFrame":
        """For each element: errors of the posterior mean, and how often the 95% interval has the truth."""
        import pandas as pd

        rows = {name: self._measures(rows) for name, rows in self.table.groupby("node", sort=False)}
        return pd.DataFrame.from_dict(rows, "index").rename_axis("node")

    def by_parameter(self) -> "pd.DataFrame":
        """The same for each parameter, over all its elements: true against estimated across people.

        The correlation is taken within each data set, and averaged. For a single number it is across them.
        """
        import pandas as pd

        rows = {}
        for name, group in self.table.groupby("parameter", sort=False):
            elements = group.index.get_level_values("node").nunique()
            rows[name] = {"elements": elements, **Recovery._measures(self, group)}
            if elements >= LEAST_CORRELATED:
                within = [Recovery._measures(self, own)["correlation"] for _, own in group.groupby("repeat")]
                rows[name]["correlation"] = pd.Series(within).mean()
        return pd.DataFrame.from_dict(rows, "index").rename_axis("parameter")

    def plot(self, *parameters: str) -> "Figure":
        """True against estimated, with a panel for each parameter."""
        return plot_recovery(self.table, *parameters)

    def _measures(self, rows: "pd.DataFrame") -> dict[str, float]:
        truth, error = rows["truth"], rows["mean"] - rows["truth"]
        varies = truth.nunique() > 1 and rows["mean"].nunique() > 1
        return {
            "bias": error.mean(),
            "rmse": math.sqrt((error**2).mean()),
            "correlation": truth.corr(rows["mean"]) if varies else math.nan,
            "coverage": truth.between(rows["2.5%"], rows["97.5%"]).mean(),
        }

    def _shown(self) -> "pd.DataFrame":
        by_parameter = self.by_parameter()
        return by_parameter if by_parameter["elements"].max() >= LEAST_CORRELATED else self.summary()

    def __repr__(self) -> str:
        return self._shown().to_string(float_format="{:.3g}".format)


class Calibration(Recovery):
    """Adds, for each element, the p-value of a test that its true values' ranks are uniform."""

    def _measures(self, rows: "pd.DataFrame") -> dict[str, float]:
        from scipy import special

        # Neyman's smooth test: the first two Legendre terms see a shift, and a wrong width.
        degrees, ranks = np.array([[1], [2]]), 2 * rows["rank"].to_numpy() - 1
        terms = np.sqrt(2 * degrees + 1) * special.eval_legendre(degrees, ranks)
        statistic = len(ranks) * np.square(terms.mean(axis=1)).sum()
        return super()._measures(rows) | {"p_value": math.exp(-statistic / 2)}

    def _shown(self) -> "pd.DataFrame":
        return self.summary()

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

    If `model` is a fit, the true values are draws from its posterior, so they are like the real ones.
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
    model = model.model if isinstance(model, Fit) else model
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

    repeats = whole("repeats", repeats, 1)
    seed = whole("seed", np.random.default_rng().integers(2**32) if seed is None else seed, 0)
    source, design, truth = _simulated(model, data, SPARE * repeats, fixed, seed)
    chosen = _valid_draws(design, truth)
    chosen = np.random.default_rng(seed).permutation(chosen) if isinstance(model, Fit) else chosen
    chosen = chosen[:repeats]
    if len(chosen) < repeats:
        hint = "Narrow the priors, or give the parameters values in `fixed`."
        raise Error("most draws from this prior lead to invalid or overflowing data", hint=hint)
    if fitted is None:
        program, dialect = design.program, source.dialect
    else:
        program, dialect = (
            (fitted.program, fitted.dialect) if isinstance(fitted, Model) else (read_model(fitted), None)
        )
    datasets = [replace(design.data, values=design.filled(truth, draw)) for draw in chosen]
    if fitted is not None:  # its own data block makes what it needs
        datasets = [dataset.only({*source.bound.supplied.values, *design.observed}) for dataset in datasets]

    followed = _followed(truth, design, Model(program, datasets[0], dialect), monitor)
    values = [part.read(truth.cell_draws)[0] for part in followed]
    jobs = [
        [Truth(part.name, part.places, own[draw]) for part, own in zip(followed, values, strict=True)]
        for draw in chosen
    ]
    seeds = np.random.default_rng(seed).integers(2**32, size=repeats).tolist()
    tables = spread(executor, program, partial(_refit, program, dialect), datasets, jobs, seeds)
    table = pd.concat(dict(enumerate(tables)), names=["repeat"])
    if failed := int((~table["converged"]).groupby("repeat").any().sum()):
        message = f"{failed} of {repeats} fits did not converge. They are counted, and marked in `table`."
        warnings.warn(message, SamplingWarning, stacklevel=3)
    return table


def _simulated(model: Any, data: Any, count: int, fixed: Any, seed: int) -> tuple[Model, Design, Samples]:
    if not isinstance(model, Fit):
        source = compile(model, data)
        simulation = simulate(source, draws=count, fixed=fixed, seed=seed)
        return source, simulation.design, simulation
    if data is not None or fixed is not None:
        raise Error("a fit brings its own data and true values", hint="For others, pass fit.model.")
    return model.model, design_of(model.model), predict(model, draws=count, seed=seed)


def _followed(
    truth: Samples, design: Design, fitted: Model, monitor: str | Sequence[str] | None
) -> list[Selection]:
    """The elements to report: by default, the unknowns that both models have and the data inform."""
    nodes, source, found = Nodes(fitted.bound, fitted.roles), truth.nodes.bound, []
    is_sampled = fitted.bound.graph.mask(fitted.roles.unknowns(fitted.bound.graph))
    for name in () if monitor else nodes.parameters:
        cells = fitted.bound.variables[name]
        if (
            name in source.defined
            and name not in design.observed
            and source.variables[name].shape == cells.shape
        ):
            found.append(truth.nodes.find(name).take(np.flatnonzero(is_sampled[cells])))
    for key in [monitor] if isinstance(monitor, str) else monitor or ():
        estimated = nodes.find(key)
        if key not in truth or truth.nodes.find(key).whole.shape != estimated.whole.shape:
            raise Error(f"{estimated.name} has no true value of its size in the model that makes the data")
        found.append(replace(truth.nodes.find(key), places=estimated.listed().places))
    if not found:
        raise Error("there is no parameter to recover", hint="Name the nodes to follow in `monitor`.")
    return found


def _valid_draws(design: Design, truth: Samples) -> Ids:
    """Choosing by the data alone leaves each posterior, and so the ranks, as they should be."""
    if not design.observed:
        hint = "Give each observed node any possible values, to mark which elements are data."
        raise Error("the data have no observations to simulate", hint=hint)
    is_valid = np.ones(truth.shape[1], bool)
    for name, elements in design.observed.items():
        is_valid &= np.isfinite(truth.cell_draws[truth.nodes.bound.variables[name][elements]][0]).all(axis=1)
    return np.flatnonzero(is_valid)


def _parameter_names(selection: Selection) -> list[str]:
    """A matrix such as people by conditions is a parameter for each condition: `v[,1]`, `v[,2]`."""
    shape = selection.whole.shape
    if len(shape) < 2 or selection.whole.size > MOST_PARAMETERS_OF_ONE_ARRAY * max(shape):
        return [selection.name] * selection.places.size
    longest, places = np.argmax(shape), np.transpose(np.unravel_index(selection.places, shape)).tolist()
    subscripts = [
        [plate.title(row[axis]) * int(axis != longest) for axis, plate in enumerate(selection.plates)]
        for row in places
    ]
    stem = selection.name if selection.is_variable else f"({selection.name})"
    return [f"{stem}[{','.join(row)}]" for row in subscripts]


def _refit(
    program: ir.Program, dialect: ir.Dialect | None, data: DataFile, truths: list[Truth], seed: int
) -> "pd.DataFrame":
    """Takes only plain values, so that it can run in another process. Each process compiles once."""
    import pandas as pd

    # Not dsl.sample: silencing its warnings in one thread would silence them in all.
    model, request = Model(program, data, dialect), Request()
    sampled, runs = sample_posterior(model.targets, model.roles, request, np.random.SeedSequence(seed))
    fit = Fit(model, sampled, runs, None, seed, request.timings)
    parts = [replace(fit.nodes.find(own.name), places=own.places) for own in truths]
    names = [name for part in parts for name in part.element_names()]
    truth = np.concatenate([own.values for own in truths])
    draws = np.concatenate([fit.read(part) for part in parts], axis=2).reshape(-1, len(truth))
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
        "parameter": [name for part in parts for name in _parameter_names(part)],
    }
    rows = pd.DataFrame(table, index=pd.Index(names, name="node"))
    return rows[~rows.index.duplicated() & ~np.isnan(truth)]
