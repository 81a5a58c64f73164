"""Bayes factors: between two models, or for a point or an order hypothesis within one."""

import math
import operator
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsl.backend.adaptation.diagnostics import mean_ess
from dsl.backend.analysis.observations import is_data
from dsl.backend.estimators.bridge import Integral
from dsl.backend.estimators.prior import Prior
from dsl.backend.graph.store import UNDEFINED, Floats
from dsl.evaluation.arguments import as_fit, as_model, choice, inspect, seeds_of, title, uncut
from dsl.evaluation.evidence import METHODS, Evidence, evidence, integrate
from dsl.fit import NODE, Fit, select
from dsl.grammar.errors import Error
from dsl.model import Model

TESTS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "<": operator.lt, ">": operator.gt}
RELATION = re.compile(r"(<=|>=|==|<|>|=)")
AND = re.compile(r"&+|;|\band\b|,(?![^\[]*\])")
PRIOR_DRAWS, LEAST_HITS = 400_000, 20


@dataclass(frozen=True)
class BayesFactor:
    """How many times more probable the data are under the first model, or the hypothesis, than the other."""

    log: float
    error: float  # the Monte Carlo standard error of `log`
    method: str

    @property
    def value(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log))

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        error = "" if math.isnan(self.error) else f" ± {self.error:.3f}"
        return f"<Bayes factor {self.value:.4g} (log {self.log:.3f}{error}), by {self.method}>"


def bayes_factor(
    a: Any, b: Any, data: Any = None, *, method: str = "bridge", seed: int | None = None
) -> BayesFactor:
    """The Bayes factor for `a` over `b`. Each is a fit, an evidence, or a model that goes with `data`.

    If `b` is a hypothesis about a's nodes, such as "delta = 0" or "p[1] < p[2] < p[3]", it is the Bayes
    factor for that hypothesis over the unrestricted model.
    """
    method = choice("method", method, METHODS)
    if isinstance(b, str) and RELATION.search(b) and "{" not in b:
        choice("for a hypothesis, method", method, [each for each in METHODS if each != "bic"])
        return _for_hypothesis(as_fit(a, data, seed), b, method, seed)
    subjects = [
        each if isinstance(each, Fit | Evidence) and data is None else as_model(each, data) for each in (a, b)
    ]
    if not any(isinstance(each, Evidence) for each in subjects):
        require_same_data([as_model(each, None) for each in subjects])
    first, second = (
        each if isinstance(each, Evidence) else evidence(each, method=method, seed=seed) for each in subjects
    )
    return _ratio(first, second, first.method)


def require_same_data(models: list[Model]) -> None:
    """Criteria are comparable only if they are about the same numbers, whatever the nodes are called."""
    outcomes = []
    for model in models:
        bound = model.bound
        values = [
            bound.graph.value[each.x].ravel() for each in bound.factors if is_data(bound, model.roles, each)
        ]
        outcomes.append(np.sort(np.concatenate([np.empty(0), *values])))
    for model, own in zip(models, outcomes, strict=True):
        if len(own) != len(outcomes[0]) or not np.allclose(own, outcomes[0], equal_nan=True):
            sizes = f"{len(outcomes[0])} values against {len(own)}"
            raise Error(
                f"{title(models[0])} and {title(model)} do not observe the same data: "
                + (sizes if len(own) != len(outcomes[0]) else "their values differ"),
                hint="Models can be compared only on the same outcomes, on the same scale.",
            )


def _ratio(above: Evidence | Integral, below: Evidence | Integral, method: str) -> BayesFactor:
    return BayesFactor(above.log - below.log, math.hypot(above.error, below.error), method)


def _for_hypothesis(fit: Fit, text: str, method: str, seed: int | None) -> BayesFactor:
    model, relations = uncut(fit.model), _parse(text)
    points = [(left, right) for left, symbol, right in relations if symbol == "=="]
    if len(points) == len(relations) and (values := _as_data(model, points)):
        restricted = model.with_data(values)
        fixed = np.concatenate([_cell(restricted, node)[None] for node, _ in points])
        return _ratio(
            integrate(restricted, method, fit.seed if seed is None else seed, fixed),
            integrate(fit, method, seed, None),
            "Savage-Dickey",
        )
    names = list(dict.fromkeys(side for each in relations for side in each[::2] if isinstance(side, str)))
    cells = np.array([_cell(model, name) for name in names])
    prior = Prior(model.bound, model.roles).draws(cells, PRIOR_DRAWS, seeds_of(seed, fit), inspect)
    sources = {"posterior": fit.cell_draws[cells], "prior": prior[None]}
    found = []
    for source, draws in sources.items():
        columns = dict(zip(names, np.moveaxis(draws, -1, 0), strict=True))
        sides = [[columns.get(side, side) for side in each[::2]] for each in relations]  # type: ignore[arg-type]
        if points and not (prior == np.round(prior)).all():
            if len(relations) > 1:
                raise Error(
                    f"{text!r} cannot be tested",
                    hint="Test one equality, or set stochastic nodes to numbers.",
                )
            found.append(_log_density_at_zero(sides[0][0] - sides[0][1], source, text))
        else:
            holds = [TESTS[each[1]](*pair) for each, pair in zip(relations, sides, strict=True)]
            found.append(_log_share(np.all(holds, axis=0), source, text))
    return _ratio(found[0], found[1], "Savage-Dickey" if points else "encompassing prior")


def _parse(text: str) -> list[tuple[str | float, str, str | float]]:
    """Each relation, with a node on its left if it is an equality."""
    relations = []
    for chain in AND.split(text):
        parts = [each.strip() for each in RELATION.split(chain)]
        sides = list(map(_side, parts[::2]))
        for left, symbol, right in zip(sides, parts[1::2], sides[1:], strict=False):
            swap = symbol in ("=", "==") and not isinstance(left, str)
            relations.append(
                (right, "==", left) if swap else (left, "==" if symbol == "=" else symbol, right)
            )
        nodes = [each for each in sides if isinstance(each, str)]
        if len(sides) < 2 or not nodes or not all(map(NODE.fullmatch, nodes)):
            raise Error(
                f"{chain.strip()!r} is not a hypothesis",
                hint="Relate nodes and numbers, as in 'delta = 0' or '0 < p[1] < p[2]'. "
                "Name any formula in the model.",
            )
    return relations


def _side(text: str) -> str | float:
    try:
        return text if text[:1].isalpha() else float(text)
    except ValueError:
        return text


def _cell(model: Model, key: Any) -> np.ndarray:
    _, cells, places = select(model, key)
    if places.size != 1 or cells.ravel()[places.item()] == UNDEFINED:
        raise Error(f"a hypothesis is about single elements of the model, and {key} is not one")
    return np.asarray(cells.ravel()[places.item()])


def _as_data(model: Model, points: list[tuple[Any, Any]]) -> dict[str, Floats] | None:
    """The data that set these nodes to their values, if each is a stochastic scalar set to a number."""
    bound, values = model.bound, dict[str, Any]()
    for node, number in points:
        (name, cells, places), cell = select(model, node), _cell(model, node)
        if isinstance(number, str) or cell not in bound.unknowns:
            return None
        factor = bound.factor_of(int(cell))
        bounded = factor.censoring.ends or factor.conditional  # observing a node would drop its I(,)
        if factor.statement.target.name != name or factor.x.ndim > 1 or bounded:
            return None
        values.setdefault(name, bound.graph.value[cells.ravel()].reshape(cells.shape)).flat[places.item()] = (
            number
        )
    return values


def _log_mean(values: Floats) -> Integral:
    """Of (chains, draws)."""
    effective = float(np.fmin(mean_ess(values[..., None])[0], values.size))
    return Integral(math.log(values.mean()), float(values.std() / values.mean() / math.sqrt(effective)))


def _log_share(holds: np.ndarray, source: str, text: str) -> Integral:
    if holds.sum() < LEAST_HITS:
        raise Error(
            f"{text!r} holds in only {holds.sum()} of {holds.size:,} {source} draws, too few to measure",
            hint="Add it to a copy of the model with `constrain`, and pass both models to bayes_factor.",
        )
    return _log_mean(holds.astype(float))


def _log_density_at_zero(x: Floats, source: str, text: str) -> Integral:
    """A local log-quadratic fit (Loader, 1996), which has no smoothing bias on a normal shape."""
    low, high = np.quantile(x, [0.25, 0.75])
    width = (high - low) * x.size**-0.2
    if min(((x > 0) & (x < 2 * width)).sum(), ((x < 0) & (x > -2 * width)).sum()) < LEAST_HITS:
        raise Error(
            f"too few {source} draws lie on both sides of {text!r} to measure the density there",
            hint="Write the restricted model out, and pass both models to bayes_factor.",
        )
    kernel = np.exp(-0.5 * np.square(x / width))
    mean = np.average(x, weights=kernel)
    variance = np.average(np.square(x - mean), weights=kernel)
    log = math.log(kernel.mean()) - 0.5 * (math.log(2 * math.pi * variance) + mean**2 / variance)
    z, gap = (x - mean) / math.sqrt(variance), mean / math.sqrt(variance)
    influence = kernel * (1 - gap * z + (gap**2 - 1) * (z**2 - 1) / 2)
    return Integral(log, _log_mean(influence).error)
