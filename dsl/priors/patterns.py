"""What a prior predicts, in the large: which patterns of data, and how much of the space of outcomes."""

import math
from collections.abc import Callable, Hashable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from dsl.backend.analysis.prior import forked
from dsl.backend.graph.store import Floats
from dsl.fit import Samples
from dsl.grammar.errors import Error
from dsl.priors.families import Support, support_of
from dsl.priors.simulation import Simulation

if TYPE_CHECKING:
    import pandas as pd


class Draw:
    """One draw, indexed by BUGS's names."""

    def __init__(self, fetch: Callable[[str], Floats], index: int) -> None:
        self._fetch, self._index = fetch, index

    def __getitem__(self, key: str) -> Any:
        return self._fetch(key)[self._index]


def partition(draws: Samples, pattern: str | Callable[[Draw], Hashable], *names: str) -> "pd.DataFrame":
    """The share of a simulation (or of a fit) that gives each pattern, and where the named nodes then lie.

    `pattern` gives one draw a label. A node's name stands for the order of its elements.
    """
    import pandas as pd

    if not isinstance(draws, Samples):
        raise Error(f"partition needs the result of dsl.simulate or dsl.sample, not {type(draws).__name__}")
    count = math.prod(draws.shape)
    if isinstance(pattern, str):
        columns = draws.columns(pattern)
        labels = [_order(list(columns), row) for row in np.column_stack([*map(np.ravel, columns.values())])]
    else:
        fetch = cache(lambda key: (values := draws[key]).reshape(count, *values.shape[2:]))
        labels = [_label(pattern(Draw(fetch, index))) for index in range(count)]
    codes, distinct = pd.factorize(pd.Series(labels, dtype=object), use_na_sentinel=False)
    table = pd.DataFrame({"share": np.bincount(codes) / count})
    table["error"] = np.sqrt(table["share"] * (1 - table["share"]) / count)
    for name, values in (draws.columns(*names) if names else {}).items():
        for level in (0.05, 0.5, 0.95):
            table[f"{name} {level:.0%}"] = pd.Series(values.ravel()).groupby(codes).quantile(level)
    table.index = pd.Index(list(distinct), name="pattern", tupleize_cols=False)
    return table.sort_values("share", ascending=False, kind="stable")


def _label(value: Any) -> Any:
    return tuple(np.ravel(value).tolist()) if isinstance(value, np.ndarray | list) else value


def _order(names: list[str], values: Floats) -> str:
    if np.isnan(values).any():
        return "invalid"
    order = np.argsort(values, kind="stable")
    signs = ["", *(" < " if gap else " = " for gap in np.diff(values[order]))]
    return "".join(sign + names[place] for sign, place in zip(signs, order, strict=True))


def complexity(
    simulation: Simulation, *names: str, mass: float = 0.95, within: tuple[float, float] | None = None
) -> float:
    """The share of an observation's possible outcomes that holds `mass` of its prior predictive, on average.

    A model that rules little out is near `mass`. `within` gives the range of outcomes that have no bounds.
    """
    if not isinstance(simulation, Simulation):
        raise Error(f"complexity needs the result of dsl.simulate, not {type(simulation).__name__}")
    Support(0, 1).check("the mass", mass)
    bound, shares = forked(simulation.model.bound), []
    if not names and not simulation.design.observed:
        raise Error("this model has no observed nodes", hint="Name the nodes that stand for data.")
    for key in names or simulation.design.observed:
        selection = simulation.nodes.find(key)
        name, ids, places = selection.name, selection.whole, selection.places
        chosen = np.isin(ids, bound.unknowns) if names else simulation.design.observed[name]
        wanted, values = ids.reshape(-1)[places[chosen.reshape(-1)[places]]], simulation[name][0]
        columns = values.reshape(len(values), -1)
        for factor in (factor for factor in bound.factors if factor.statement.target.name == name):
            lowers, uppers = ([end.value for end in side] for side in factor.bounds(bound.graph))
            low, high = (np.full(factor.x.shape, end) for end in support_of(*(within or (None, None))))
            for end in lowers:
                low = np.fmax(low, end)
            for end in uppers:
                high = np.fmin(high, end)
            rows = np.isin(factor.x, wanted)
            if not np.isfinite((high - low)[rows]).all():
                hint = "Give the range of outcomes that could be seen: within=(low, high)."
                raise Error(f"the outcomes of {name} have no fixed bounds", factor.span, hint)
            shares += [
                _covered(columns[:, element], Support(*ends), mass, factor.distribution.discrete)
                for element, *ends in zip(factor.elements[rows], low[rows], high[rows], strict=True)
            ]
    if not shares:
        raise Error(f"{', '.join(names) or 'the data'} has no elements that are drawn from a distribution")
    return float(np.mean(shares))


def _covered(values: Floats, support: Support, mass: float, discrete: bool) -> float:
    """The likeliest bins, with a fraction of the last one. A count's bins hold whole numbers of outcomes."""
    low, high = (math.ceil(support.lower) - 0.5, math.floor(support.upper) + 0.5) if discrete else support
    values = np.sort(values[(low <= values) & (values <= high)])
    if not values.size:
        raise Error(f"no simulated outcome lies between {support.lower:g} and {support.upper:g}")
    # Bins of equal mass follow the predictions, however narrow those are beside the range.
    cuts = np.quantile(values, np.linspace(0, 1, 2 + int(len(values) ** 0.5)), method="nearest")
    edges = np.unique([cuts - 0.5, cuts + 0.5] if discrete else cuts)
    counts, widths = np.histogram(values, edges)[0], np.diff(edges)
    order = np.argsort(-counts / widths)
    held, used = (np.cumsum([0, *column[order]]) for column in (counts, widths))
    return float(np.interp(mass * len(values), held, used) / (high - low))
