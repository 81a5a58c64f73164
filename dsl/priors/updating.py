"""One study's posterior, written as the next study's prior."""

import warnings
from functools import partial

import numpy as np
from scipy import optimize, stats

from dsl.backend.analysis.prior import forked
from dsl.backend.graph.store import Floats
from dsl.fit import Fit
from dsl.grammar.errors import Error
from dsl.priors.elicitation import POOR_FIT
from dsl.priors.families import WIDEST, Family, Member, Prior, Support, affine, families, location, number

MOST_JOINT = 50  # the text grows with the square of this
FITTED_DRAWS = 2000
FROM_FREE = ("{}", "exp({})", "ilogit({})")  # by the number of bounds


def prior_from(fit: Fit, *names: str) -> Prior:
    """The posterior of these nodes as BUGS text. By default, of those at the top of the model.

    One element gets the family that fits it best. Several get a joint normal, on a log or logit scale
    where they have bounds, which keeps their correlations.
    """
    if not isinstance(fit, Fit):
        raise Error(f"prior_from needs a fit from dsl.sample, not {type(fit).__name__}")
    if not fit.converged:
        raise Error("this fit has not converged, so its draws are no posterior to carry forward")
    known = fit.model.bound.graph.known
    tops = [
        factor for factor in fit.model.roles.sampled if not factor.rows_with(~known, *factor.parents).any()
    ]
    chosen = names or tuple(dict.fromkeys(factor.statement.target.name for factor in tops))
    columns = {name: values.ravel() for name, values in fit.columns(*chosen).items()} if chosen else {}
    if not 0 < len(columns) <= MOST_JOINT:
        raise Error(
            f"a prior is made for 1 to {MOST_JOINT} elements, not {len(columns)}", hint="Name the nodes."
        )
    supports = [_support(fit, name) for name in columns]
    if len(columns) > 1:
        prior = _joint(columns, supports)
    else:
        ((name, draws),) = columns.items()
        spaced = np.quantile(draws, (np.arange(FITTED_DRAWS) + 0.5) / FITTED_DRAWS)
        members = [_most_likely(family, supports[0], spaced) for family in families(supports[0])]
        best = max(members, key=lambda member: np.nan_to_num(member.logpdf(spaced).mean(), nan=-np.inf))
        prior = best.prior(name, float(stats.ks_1samp(draws, best.cdf, method="asymp").statistic))
    if prior.misfit > POOR_FIT:
        warnings.warn(
            f"This prior is up to {prior.misfit:.2f} in probability from the posterior. Fitting both "
            "studies' data together would be exact.",
            stacklevel=2,
        )
    return prior


def _support(fit: Fit, name: str) -> Support:
    bound = forked(fit.model.bound)
    if (cell := fit.nodes.find(name).cells.item()) not in bound.unknowns:
        raise Error(f"{name} has no prior to replace: it is no unknown stochastic node")
    factor = bound.factor_of(cell)
    if factor.distribution.discrete or factor.distribution.embed:
        kind = (
            "is discrete"
            if factor.distribution.discrete
            else f"is tied to others by {factor.distribution.name}"
        )
        raise Error(f"{name} {kind}, so no prior is fitted to it", factor.span, "Name the other nodes.")
    lowers, uppers = (
        [float(np.broadcast_to(end.value, factor.x.shape)[factor.x == cell][0]) for end in side]
        for side in factor.bounds(bound.graph)
    )
    return Support(float(np.nanmax([-np.inf, *lowers])), float(np.nanmin([np.inf, *uppers])))


def _most_likely(family: Family, support: Support, draws: Floats) -> Member:
    make, point = partial(family.member, support, draws.mean(), draws.std()), np.zeros(family.free)
    if family.free:
        with np.errstate(all="ignore"):
            point = optimize.minimize(
                lambda at: -make(*at).logpdf(draws).mean(), point, bounds=[(-WIDEST, WIDEST)] * family.free
            ).x
    return make(*point)


def _joint(columns: dict[str, Floats], supports: list[Support]) -> Prior:
    """Independent standard normals, mixed by the Cholesky factor of the draws' covariance."""
    free = np.array([support.free(draws) for draws, support in zip(columns.values(), supports, strict=True)])
    if not np.isfinite(free).all() or np.linalg.eigvalsh(np.corrcoef(free))[0] < 1e-10:
        raise Error("some of these nodes lie on a bound or follow from the others", hint="Name fewer nodes.")
    means, mixing = free.mean(axis=1), np.linalg.cholesky(np.cov(free))
    stem = next(iter(columns)).translate(str.maketrans("[,", "..", "]")) + ".score"
    lines = [f"{stem}[{i + 1}] ~ dnorm(0, 1)" for i in range(len(free))]
    for i, (name, support) in enumerate(zip(columns, supports, strict=True)):
        terms = (
            f" {'-+'[int(w > 0)]} {number(abs(w))} * {stem}[{j + 1}]"
            for j, w in enumerate(mixing[i, : i + 1])
        )
        linear = location(means[i], free[i].std()) + "".join(terms)
        lines.append(
            f"{name} <- {affine(support.origin, support.unit, FROM_FREE[support.ends].format(linear))}"
        )
    # A curved ridge has normal-looking margins, but shows in the distances from the centre.
    distances = np.square(np.linalg.solve(mixing, free - means[:, None])).sum(axis=0)
    gaps = [stats.kstest(scores, "norm", method="asymp").statistic for scores in stats.zscore(free, axis=1)]
    gaps.append(stats.kstest(distances, "chi2", (len(free),), method="asymp").statistic)
    return Prior("\n".join(lines), "joint normal", misfit=float(max(gaps)))
