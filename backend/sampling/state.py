"""Runs as named arrays and back, so that a saved fit can be extended."""

from collections.abc import Mapping, Sequence

import numpy as np

from dsl.backend.adaptation.metric import Metric
from dsl.backend.kernels.protocol import Statistic
from dsl.backend.lowering.target import Target
from dsl.backend.runtime.legs import Tuned
from dsl.backend.sampling.draws import Draws
from dsl.backend.sampling.run import Run, Tuning

OF_THE_RUN = ("settings", "positions", "statistics", "leapfrogs")
OF_THE_METRIC = ("scale", "directions", "variances")
NUMBERS = ("length", "acceptance", "most_leapfrogs", "caution")
OF_HOPS = ("hop_means", "hop_roots")


def state_of(runs: Sequence[Run]) -> dict[str, np.ndarray]:
    state: dict[str, np.ndarray] = {}
    for stage, run in enumerate(runs):
        own = {name: getattr(run, name) for name in OF_THE_RUN} | {"window": run.target.options.window}
        if run.tuning:
            tuned, thin, hops = run.tuning
            own |= {name: getattr(tuned.metric, name) for name in OF_THE_METRIC}
            own |= {name: getattr(tuned, name) for name in ("widths", *NUMBERS)}
            own |= {"thin": thin, **dict(zip(OF_HOPS, hops, strict=False))}
        state |= {f"{name}_{stage}": np.asarray(each) for name, each in own.items()}
    return state


def runs_from(state: Mapping[str, np.ndarray], targets: Sequence[Target], draws: Draws) -> list[Run]:
    """None, unless the positions still give these draws: a release may choose other coordinates."""
    runs = []
    for stage, target in enumerate(targets):
        own = {name.rpartition("_")[0]: each for name, each in state.items() if name.endswith(f"_{stage}")}
        if not {"window", *OF_THE_RUN} <= own.keys():
            return []
        target = target.with_window(int(own["window"]))
        settings, positions, statistics, leapfrogs = (own[name] for name in OF_THE_RUN)
        sizes = len(target.inputs[1]), len(target.position), len(Statistic)
        tuning = _tuning(own) if "thin" in own else None
        if (settings.shape[-1], positions.shape[-1], statistics.shape[-1]) != sizes or (
            tuning and len(tuning.tuned.metric.scale) != target.smooth
        ):
            return []
        runs.append(Run(target, settings, positions, statistics, leapfrogs, tuning))
        # Sorted, since the inputs of `sort` are shuffled.
        if not np.allclose(np.sort(runs[-1].values), np.sort(draws[target.kept]), rtol=1e-8, atol=1e-12):
            return []
    return runs


def _tuning(own: Mapping[str, np.ndarray]) -> Tuning:
    metric = Metric(*(own[name] for name in OF_THE_METRIC))
    tuned = Tuned(metric, own["widths"], own["settings"], **{name: own[name].item() for name in NUMBERS})
    return Tuning(tuned, int(own["thin"]), tuple(own[name] for name in OF_HOPS if name in own))
