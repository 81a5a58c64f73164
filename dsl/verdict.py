"""Say plainly, in the model's own names, when a run cannot be trusted, and what to do."""

import numpy as np

from dsl.backend.adaptation.diagnostics import HIGHEST_R_HAT, LEAST_ESS
from dsl.backend.sampling.run import Run

SHOWN = 4
SEPARATE_MODES_R_HAT = 1.3
WORRYING_DIVERGENCES = 0.04


class SamplingWarning(UserWarning):
    """The draws may not represent the posterior."""


def complaints(run: Run, open_ended: bool) -> list[str]:
    found, diagnostics, model = [], run.diagnostics, run.target.model
    if run.interrupted:
        count = run.leapfrogs.shape[1]
        found.append(f"Interrupted: these are the {count} draws a chain so far. `fit.extend()` goes on.")
    if run.stuck:
        found.append(
            "A chain never moved. The density may be infinite or discontinuous there: try other `inits`."
        )
    if (failing := np.flatnonzero(diagnostics.failing)).size:
        worst = failing[np.argsort(-diagnostics.shortfall[failing])[:SHOWN]]
        ess = np.fmin(diagnostics.ess_bulk, diagnostics.ess_tail)
        figures = (
            f"{name} (R-hat {diagnostics.r_hat[each]:.3f}, ESS {ess[each]:.0f})"
            for name, each in zip(model.names(run.target.kept[worst]), worst, strict=True)
        )
        if (diagnostics.r_hat > SEPARATE_MODES_R_HAT).any():
            advice = (
                "The chains disagree: the posterior may have several modes, or the data may not identify "
                "these nodes. Give them an order with `constrain`, or more informative priors."
            )
        elif open_ended:
            advice = (
                "The budget ran out. Go on with `fit.extend()`, or give these nodes more informative priors."
            )
        else:
            advice = "Go on with `fit.extend()`, or leave `draws` out to sample until converged."
        found.append(
            f"Not converged: {len(failing)} of {len(diagnostics.r_hat)} unknowns have R-hat above "
            f"{HIGHEST_R_HAT} or ESS below {LEAST_ESS}. The worst are {', '.join(figures)}. {advice}"
        )
    if (share := run.divergent.mean()) > WORRYING_DIVERGENCES:
        values = run.values.reshape(run.divergent.size, -1)
        with np.errstate(all="ignore"):
            shift = np.nan_to_num(
                np.abs(values[run.divergent.ravel()].mean(axis=0) - values.mean(axis=0)) / values.std(axis=0)
            )
        names = model.listed(run.target.kept[np.argsort(-shift)[:2]])
        found.append(
            f"{share:.0%} of the trajectories diverged, most of all at extreme values of {names}, so those "
            "tails may be under-explored. A tighter prior there, or a longer `warmup`, usually helps."
        )
    return found
