"""Say plainly, in the model's own names, why a run cannot be trusted, and what to do."""

import numpy as np

from dsl.backend.adaptation.diagnostics import HIGHEST_R_HAT, LEAST_ESS, mean_ess
from dsl.backend.graph.store import Ids
from dsl.backend.sampling.run import DOUBTFUL_SHARE, Run

SHOWN = 4
# Chains are in separate modes if they disagree this much, though each has crossed its own range many times.
SEPARATED_R_HAT, CROSSINGS = 1.1, 25
GIVE_AN_ORDER = "If the nodes can swap places or signs, give them an order with `constrain`."


class SamplingWarning(UserWarning):
    """The draws may not represent the posterior."""


def complaints(run: Run, open_ended: bool) -> list[str]:
    """One for each reason why the run has not converged."""
    model, found = run.target.model, []
    if run.interrupted:
        found.append(
            f"Interrupted: these are the {run.shape[1]} draws a chain so far. `fit.extend()` goes on."
        )
    if run.not_finite.size:
        found.append(
            f"Not converged: some draws of {model.listed(run.not_finite)} are not finite. "
            "The posterior may be improper there: give them proper or narrower priors."
        )
    if run.stuck.size:
        found.append(_stuck(run))
    if run.diagnostics.failing.any():
        found.append(_poorly_mixed(run, open_ended))
    if run.unvisited > DOUBTFUL_SHARE:
        found.append(
            f"Not converged: the posterior has several modes, and the chains missed some that hold about "
            f"{min(run.unvisited, 1):.0%} of it. {GIVE_AN_ORDER}"
        )
    if run.unresolved_divergences > DOUBTFUL_SHARE:
        found.append(_divergent(run))
    if run.unsettled:
        found.append(
            f"Not converged: {run.unsettled} draws below the cut had not caught up with the values of "
            f"{model.listed(run.target.given)} that they go with."
        )
    return found


def _stuck(run: Run) -> str:
    model = run.target.model
    if model.factor_of(run.stuck[0]).distribution.discrete:
        cause = (
            "They hold each other in place, as under a fixed total. One categorical node may say the same."
        )
    else:
        cause = "The density may be infinite there, or far narrower than a number's precision."
    return f"Not converged: {model.listed(run.stuck)} never moved. {cause}"


def _poorly_mixed(run: Run, open_ended: bool) -> str:
    diagnostics, failing = run.diagnostics, np.flatnonzero(run.diagnostics.failing)
    worst = failing[np.argsort(-diagnostics.shortfall[failing])[:SHOWN]]
    ess = np.fmin(diagnostics.ess_bulk, diagnostics.ess_tail)
    figures = (
        f"{name} (R-hat {diagnostics.r_hat[column]:.3f}, ESS {ess[column]:.0f})"
        for name, column in zip(run.target.model.names(run.target.kept[worst]), worst, strict=True)
    )
    return (
        f"Not converged: {len(failing)} of {len(diagnostics.r_hat)} unknowns have R-hat above "
        f"{HIGHEST_R_HAT} or ESS below {LEAST_ESS}. The worst are {', '.join(figures)}. "
        f"{_advice(run, worst, open_ended)}"
    ).rstrip()


def _advice(run: Run, worst: Ids, open_ended: bool) -> str:
    if run.interrupted:
        return ""
    within = np.array([mean_ess(chain[None, :, worst].reshape(1, run.shape[1], -1)) for chain in run.values])
    # A chain that is constant has no ESS, and has not been slow to cross its range.
    settled = (np.nan_to_num(within, nan=np.inf) > CROSSINGS).all(axis=0)
    if (settled & (run.diagnostics.r_hat[worst] > SEPARATED_R_HAT)).any():
        return f"Each chain has settled, but in a different mode. {GIVE_AN_ORDER}"
    if run.shape[0] * run.shape[1] < 4 * LEAST_ESS:
        return "These are too few draws to tell. Go on with `fit.extend()`."
    target = run.target
    stepwise = target.unknowns_at(np.arange(len(target.position)) >= target.smooth)
    if stepwise.size:
        names = target.model.listed(stepwise, 3)
        cause = f"Updates of {names} are slow: `model.explain()` says why they have no gradient."
    else:
        cause = "The chains move slowly there, as they do where the data hardly identify a node."
    ending = "The budget ran out. " if open_ended else ""
    return f"{cause} {ending}Go on with `fit.extend()`, or use more informative priors."


def _divergent(run: Run) -> str:
    values, divergent = run.values.reshape(run.divergent.size, -1), run.divergent.ravel()
    with np.errstate(all="ignore"):
        shift = np.nan_to_num(
            np.abs(values[divergent].mean(axis=0) - values.mean(axis=0)) / values.std(axis=0)
        )
    names = run.target.model.listed(run.target.kept[np.argsort(-shift)[:2]])
    return (
        f"Not converged: {divergent.sum()} of {divergent.size} trajectories diverged, most of all at extreme "
        f"values of {names}, so those tails may be under-explored. A tighter prior there usually helps."
    )
