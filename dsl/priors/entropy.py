"""Maximum-entropy priors: they meet some constraints, and otherwise say as little as they can."""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
from scipy import optimize, stats

from dsl.backend.graph.store import Floats
from dsl.grammar.errors import Error
from dsl.priors.families import (
    WIDEST,
    Member,
    Prior,
    Support,
    families,
    helper_name,
    number,
    support_of,
)

Masses = dict[tuple[float, float], float]
TOLERANCE = 1e-5  # of a constraint, in probability or in standard deviations
TIE = 1e-4  # in nats: the simpler family wins
SCALING_ROUNDS = 2000


def maxent(
    name: str = "theta",
    *,
    lower: float | None = None,
    upper: float | None = None,
    mean: float | None = None,
    sd: float | None = None,
    mode: float | None = None,
    mass: Mapping[tuple[float | None, float | None], float] | None = None,
    family: str | None = None,
) -> Prior:
    """The prior of greatest entropy with these bounds, moments, mode, and `mass={(low, high): p}`."""
    support = support_of(lower, upper)
    support.check("the mean", *([] if mean is None else [mean]))
    support.check("the mode", *([] if mode is None else [mode]))
    Support(0, math.inf).check("the sd", *([] if sd is None else [sd]))
    masses = {}
    for (low, high), share in (mass or {}).items():
        Support(0, 1).check("a mass", share)
        masses[tuple(np.clip(support_of(low, high), *support).tolist())] = share
    if mode is not None and mean is None and sd is None and not masses:
        raise Error("a mode alone leaves the prior flat", hint="Add an `sd`, or the `mass` in an interval.")
    if support.ends < 2 and (mean, mode) == (None, None) and not masses:
        raise Error("nothing says where this prior lies", hint="Add both bounds, a `mean`, or some `mass`.")
    if support.ends == 2 and masses and (mean, sd, mode, family) == (None,) * 4:
        return _steps(name, support, masses)

    centre, spread = _guess(support, mean, sd, mode, masses)

    def gaps(member: Member) -> Floats:
        wanted = ((member.mean, mean), (member.std, sd), (member.mode, mode))
        found = [(measure() - value) / spread for measure, value in wanted if value is not None]
        return np.array(found + [np.diff(member.cdf(ends))[0] - share for ends, share in masses.items()])

    with np.errstate(all="ignore"):
        found = [
            _widest(partial(kind.member, support, centre, spread), kind.free, gaps)
            for kind in families(support, family)
        ]
    solutions = [candidate for candidate in found if candidate and math.isfinite(candidate[0].entropy())]
    if not solutions:
        hint = "Check that they agree with each other, or drop one: no family has more than two parameters."
        raise Error(f"no {family or 'available'} distribution meets these constraints", hint=hint)
    most = max(solution.entropy() for solution, _ in solutions)
    best, runaway = next(solution for solution in solutions if solution[0].entropy() > most - TIE)
    if runaway and support.ends < 2:
        hint = "Add bounds, an `sd`, or the `mass` in a finite interval."
        raise Error("these constraints do not limit the spread, so no prior has the most entropy", hint=hint)
    return best.prior(name)


def _guess(
    support: Support, mean: float | None, sd: float | None, mode: float | None, masses: Masses
) -> tuple[float, float]:
    """A rough centre and spread, from which each family's search starts."""
    ends = [end for pair in masses for end in pair if math.isfinite(end)]
    middle = support.origin + support.unit * (0.5 if support.ends == 2 else sd or 1)
    inside = bool(ends) and support.lower < np.mean(ends) < support.upper
    centre = next(guess for guess in (mean, mode, np.mean(ends) if inside else middle) if guess is not None)
    room = min(centre - support.lower, support.upper - centre)
    reach = max((abs(end - centre) for end in ends), default=0) or (room if support.ends else 2)
    return float(centre), float(sd or reach / 2)


def _widest(
    make: Callable[..., Member], free: int, gaps: Callable[[Member], Floats]
) -> tuple[Member, bool] | None:
    """A family's best member, if any meets the constraints, and whether the search ran to its limit."""
    member, point = cache(make), np.zeros(free)

    def missed(at: Floats) -> Floats:
        return np.nan_to_num(gaps(member(*at)), nan=1e3, posinf=1e3, neginf=-1e3)

    if free and (count := len(missed(point))):
        point = optimize.least_squares(missed, point, bounds=(-WIDEST, WIDEST), gtol=1e-12, max_nfev=60).x
    if (abs(missed(point)) > TOLERANCE).any():
        return None
    if free and count < free:
        result = optimize.minimize(
            lambda at: -member(*at).entropy(),
            point,
            method="SLSQP",
            bounds=[(-WIDEST, WIDEST)] * free,
            constraints=[{"type": "eq", "fun": missed}] if count else (),
            options={"ftol": 1e-10, "maxiter": 60},
        )
        point = result.x if (abs(missed(result.x)) <= TOLERANCE).all() else point
    return member(*point), bool((abs(point) > WIDEST - 0.1).any())


def _steps(name: str, support: Support, masses: Masses) -> Prior:
    """With only masses to meet, the density is flat between their ends. Proportional fitting finds it."""
    edges = np.unique([*support, *(end for pair in masses for end in pair)])
    shares = np.diff(edges) / support.unit
    inside = [((edges[:-1] >= low) & (edges[1:] <= high), share) for (low, high), share in masses.items()]
    with np.errstate(all="ignore"):
        for cells, share in inside * SCALING_ROUNDS:
            shares *= np.where(cells, share / shares[cells].sum(), (1 - share) / shares[~cells].sum())
    if not all(abs(shares[cells].sum() - share) < TOLERANCE for cells, share in inside):
        raise Error("these masses contradict each other or the bounds, or leave part of the range with none")
    raw, levels = helper_name(name), [0, *np.cumsum(shares[:-1]), 1]
    knots = (
        ", ".join(number(value, exact) for value in numbers)
        for numbers, exact in ((levels, False), (edges, True))
    )
    text = "{0} ~ dunif(0, 1)\n{1} <- interp.lin({0}, c({2}), c({3}))".format(raw, name, *knots)
    return Prior(text, "steps", stats.rv_histogram((shares, edges), density=False)())
