"""Priors fitted to an expert's quantiles, of a parameter or of something that it leads to."""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats
from dsl.grammar.errors import Error
from dsl.model import compile
from dsl.priors.design import design_of, prior_model
from dsl.priors.families import WIDEST, Family, Member, Prior, Support, families, support_of
from dsl.results.nodes import Nodes

POOR_FIT = 0.05  # in probability
TIE = 0.01  # in normal scores: the simpler family wins
DRAWS, SEARCH_DRAWS = 20_000, 1000
KNOTS = np.linspace(-4.5, 4.5, 91)  # normal scores, between which a prior's quantiles are interpolated


class Fitted(NamedTuple):
    member: Member
    reached: Floats  # the probability below each of the expert's values


def elicit(
    name: str,
    quantiles: Mapping[float, float],
    *,
    lower: float | None = None,
    upper: float | None = None,
    family: str | None = None,
    of: str | None = None,
    model: Any = None,
    data: Any = None,
    seed: int = 0,
) -> Prior:
    """The prior on `name` that best matches `quantiles={0.05: low, 0.5: middle, 0.95: high}`.

    With `of` and a `model`, they are the quantiles of that node, which depends on `name`.
    """
    support = support_of(lower, upper)
    if len(quantiles) < 2:
        raise Error("a prior needs at least two quantiles", hint="For instance {0.05: 1.2, 0.95: 3.4}.")
    levels, values = np.array(sorted(quantiles.items()), float).T
    Support(0, 1).check("a quantile's probability", *levels)
    if not (np.diff(values) > 0).all():
        raise Error(f"quantiles must rise with their probabilities, but these are {values.tolist()}")
    if (of is None) != (model is None):
        raise Error("`of` and `model` go together: the node that the quantiles describe, and its model")
    with np.errstate(all="ignore"):
        if of is None:
            support.check("a quantile", *values)
            fits = [_direct(kind, support, levels, values) for kind in families(support, family)]
        else:
            implied = _Implied(compile(model, data), name, of, seed)
            fits = [implied.fit(kind, support, levels, values) for kind in families(support, family)]
    scores = [
        np.nan_to_num(abs(special.ndtri(candidate.reached) - special.ndtri(levels)).max(), nan=40)
        for candidate in fits
    ]
    member, reached = next(
        candidate for candidate, score in zip(fits, scores, strict=True) if score <= min(scores) + TIE
    )
    misfit = float(abs(reached - levels).max())
    if misfit > POOR_FIT:
        message = f"The best prior on {name} misses one of the quantiles by {misfit:.2f} in probability."
        warnings.warn(message, stacklevel=2)
    return member.prior(name, misfit)


def _direct(family: Family, support: Support, levels: Floats, values: Floats) -> Fitted:
    """Gaps are measured in normal scores, so that the tails count as much as the middle."""
    scores = special.ndtri(levels)
    centre = support.bounded(np.interp(0, scores, support.free(values)))
    spread = min(np.ptp(values) / np.ptp(scores), centre - support.lower, support.upper - centre)
    make, point = partial(family.member, support, centre, spread), np.zeros(family.free)

    def gaps(at: Floats) -> Floats:
        return np.nan_to_num(special.ndtri(make(*at).cdf(values)), nan=40, posinf=40, neginf=-40) - scores

    if family.free:
        point = optimize.least_squares(gaps, point, bounds=(-WIDEST, WIDEST), gtol=1e-12, max_nfev=60).x
    return Fitted(make(*point), make(*point).cdf(values))


class _Implied:
    """One node's draws under any prior on another. The same random numbers serve every candidate."""

    def __init__(self, model: Any, name: str, of: str, seed: int) -> None:
        prior = prior_model(model, design_of(model))
        selections = [Nodes(prior.bound, prior.roles).find(key) for key in (name, of)]
        for key, selection in zip((name, of), selections, strict=True):
            if (count := selection.places.size) != 1:
                raise Error(f"{key} has {count} elements", hint="Name one, with its subscripts.")
        cells, graph = [selection.cells.ravel() for selection in selections], selections[1].bound.graph
        if not np.isin(cells[0], prior.bound.unknowns).all():
            raise Error(f"{name} has no prior to replace: it is no stochastic node")
        if prior.roles.unknowns(graph).size:
            raise Error(f"quantiles of {of} cannot be matched in a model whose prior has constraints")
        self.program, self.seed = Program(graph, [cells[1]], [cells[0]]), seed
        rng = np.random.default_rng(seed + 1)
        self.scores = special.ndtri((rng.permutation(DRAWS) + 0.5) / DRAWS)
        self.jitter = rng.uniform(-0.5, 0.5, DRAWS)
        if not Cone(graph, [cells[1]]).reached[cells[0]].all():
            raise Error(f"{of} does not depend on {name}")

    def draws(self, member: Member, count: int) -> Floats:
        parameter = np.interp(self.scores[:count], KNOTS, member.ppf(special.ndtr(KNOTS)))
        values = self.program.evaluate(count, [parameter[:, None]], np.random.default_rng(self.seed))[
            0
        ].ravel()
        # A count stands for the unit interval around it, so that its quantiles move smoothly.
        return values + self.jitter[:count] * (values == np.round(values))[np.isfinite(values)].all()

    def fit(self, family: Family, support: Support, levels: Floats, values: Floats) -> Fitted:
        def loss(make: Callable[..., Member], count: int, at: Floats) -> float:
            gaps = (np.quantile(self.draws(make(*at), count), levels) - values) / np.ptp(values)
            return float(np.nan_to_num(np.square(np.arcsinh(gaps)).sum(), nan=math.inf))

        point = np.zeros(family.free)
        starts = [partial(family.member, support, *start) for start in _starts(support)]
        make = min(starts if family.free else starts[:1], key=lambda start: loss(start, SEARCH_DRAWS, point))
        if family.free:
            simplex = np.vstack([point, 0.7 * np.eye(family.free)])
            point = optimize.minimize(
                partial(loss, make, DRAWS),
                point,
                method="Nelder-Mead",
                bounds=[(-WIDEST, WIDEST)] * family.free,
                options={"initial_simplex": simplex, "xatol": 5e-3, "fatol": 1e-4, "maxfev": 200},
            ).x
        reached = (self.draws(make(*point), DRAWS)[:, None] <= values).mean(axis=0)
        return Fitted(make(*point), reached)


def _starts(support: Support) -> list[tuple[float, float]]:
    """Centres and spreads over many orders of magnitude."""
    sizes = 10.0 ** np.arange(-4, 6.1, 0.5)
    if support.ends == 2:
        places = special.expit(np.arange(-8, 9))
        rooms = np.minimum(places, 1 - places) * support.unit
    else:
        places = sizes if support.ends else np.concatenate([sizes, -sizes])
        rooms = abs(places)
    pairs = product(zip(support.origin + support.unit * places, rooms, strict=True), (0.1, 0.6))
    return [(centre, room * share) for (centre, room), share in pairs]
