"""Sample the level below a cut: one draw for each draw of the values above it.

After each change of those values, a chain runs for ten of its correlation times. That suffices once it is
near the new conditional posterior, but the change may have moved that by hundreds of standard deviations. So
the chain also goes on for as long as its density is still rising or its proposals still fail.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dsl.backend.adaptation.diagnostics import mean_ess
from dsl.backend.adaptation.start import repair
from dsl.backend.graph.store import Floats, Mask
from dsl.backend.kernels.protocol import Statistic
from dsl.backend.lowering.target import Target
from dsl.backend.sampling.run import Request, Run

if TYPE_CHECKING:
    from dsl.backend.runtime.chains import Chain, Runner

LEAST_INNER, MOST_INNER, INNER_TIMES = 24, 400, 10  # iterations after each change, in correlation times
PILOT = 500  # iterations from which the correlation time is estimated
ADAPTATION_GAIN = 0.5  # of the step size, in the first half of the iterations after each change
MOST_ATTEMPTS = 40  # to catch up with one change
RISE = 5.0  # standard deviations of the log density. So large that asking again distorts no settled chain
LEAST_CAUTION = 2  # the conditional changes its shape too, so no one step size suits all the given values
FAILING = 0.2  # of the pilot's acceptance


def sample_given(target: Target, request: Request, given: Floats, rng: np.random.Generator) -> Run:
    """`given` is of (chains, draws, values)."""
    shape = given.shape[:2]
    if target.summation.open.any():  # no one window is known to serve all the given values
        target = target.with_window(0)
    if not target.position.size:
        return Run.independent(target, given.reshape(-1, given.shape[2]), shape)
    from dsl.backend.sampling.ensemble import Ensemble

    ensemble = Ensemble.warmed_up(target, replace(request, inits=[]), rng, given[0, 0])
    ensemble.take_more_care(max(ensemble.tuning.caution, LEAST_CAUTION))
    chains, tuned = ensemble.chains, target.named(ensemble.tuning.settings)
    centring = tuned._replace(given=np.empty(0)).flat
    settings = np.concatenate([np.broadcast_to(centring, (*shape, len(centring))), given], axis=-1)
    positions, statistics = np.empty((*shape, len(target.position))), np.empty((*shape, len(Statistic)))
    with request.timed("sampling"):
        follower = _Follower(ensemble.runner, chains, rng)
        for draw in range(shape[1]):
            request.report("sampling below the cut", draw, shape[1])
            for chain, own in zip(chains, settings[:, draw], strict=True):
                chain.tuning = replace(chain.tuning, settings=own)
            statistics[:, draw] = follower.catch_up()
            positions[:, draw] = [chain.position for chain in chains]
    settings = settings.reshape(shape[0] * shape[1], -1)
    return Run(
        target,
        settings,
        positions,
        statistics,
        left_out=ensemble.left_out,
        unsettled=follower.unsettled,
        caution=ensemble.tuning.caution,
    )


class _Follower:
    def __init__(self, runner: "Runner", chains: list["Chain"], rng: np.random.Generator) -> None:
        self.runner, self.chains, self.rng, self.unsettled = runner, chains, rng, 0
        pilot, count = runner.advance(chains, PILOT), PILOT * len(chains)
        correlation_time = count / np.nanmin(mean_ess(pilot.positions), initial=count)
        self.inner = int(np.clip(INNER_TIMES * correlation_time, LEAST_INNER, MOST_INNER))
        self.gains = np.where(np.arange(self.inner) < self.inner // 2, ADAPTATION_GAIN, 0)
        self.usual_rise = RISE * max(1.0, float(pilot.column(Statistic.LOG_DENSITY).std()))
        self.least_acceptance = FAILING * pilot.column(Statistic.ACCEPTANCE).mean()

    def catch_up(self) -> Floats:
        """Run the chains under their new settings. Returns the statistics of their last iterations."""
        statistics, behind = np.empty((len(self.chains), len(Statistic))), np.arange(len(self.chains))
        for _ in range(MOST_ATTEMPTS):
            chains = [self.chains[place] for place in behind]
            trace = self.runner.advance(chains, self.inner, self.gains, with_gradients=False)
            statistics[behind] = trace.statistics[:, -1]
            for chain, density in zip(chains, statistics[behind, Statistic.LOG_DENSITY], strict=True):
                if density == -np.inf:  # the new values rule out where it was
                    chain.position = repair(
                        self.runner.target, chain.tuning.settings, chain.position, self.rng
                    )
            if not (behind := behind[~self._settled(trace.statistics)]).size:
                break
        self.unsettled += len(behind)
        return statistics

    def _settled(self, statistics: Floats) -> Mask:
        early, late = statistics[:, self.inner // 4], statistics[:, self.inner // 2 :]
        with np.errstate(invalid="ignore"):
            rise = late[..., Statistic.LOG_DENSITY].max(axis=1) - early[:, Statistic.LOG_DENSITY]
        # A chain whose steps are far too small rises a little at every one, and never falls.
        creeping = (np.diff(late[..., Statistic.LOG_DENSITY]) >= 0).all(axis=1) & (rise > 0)
        accepting = late[..., Statistic.ACCEPTANCE].mean(axis=1) >= self.least_acceptance
        return np.asarray((rise < 2 * self.usual_rise) & accepting & ~creeping)


def extend_given(run: Run, request: Request, given: Floats, rng: np.random.Generator) -> Run:
    """The run with a draw for each further set of given values."""
    more = sample_given(run.target, request, given, rng)
    both = ((part.settings.reshape(*part.shape, -1), part.positions, part.statistics) for part in (run, more))
    settings, positions, statistics = (np.concatenate(pair, axis=1) for pair in zip(*both, strict=True))
    settings = settings.reshape(-1, settings.shape[-1])
    unsettled = run.unsettled + more.unsettled
    return replace(more, settings=settings, positions=positions, statistics=statistics, unsettled=unsettled)
