"""Bound the mass that lies beyond the windows over which counts with no upper limit are summed.

Draws from inside a window cannot show that it is wide enough. In

    big ~ dbern(0.5)      N ~ dpois(10 + 290 * big)      p ~ dunif(0, 1)      y ~ dbin(p, N)

a window up to 100 makes `big = 1` look impossible, and no draw of N comes near its top. So two bounds are
computed from each count's own upper tail, which is known in closed form, at draws of the other unknowns.

1. **The posterior beyond.** No likelihood of counts is above 1. So, given all else, the mass beyond the window
   is at most the prior's tail, and the mass inside is at least the product of the terms that read the count,
   at its drawn value. Their ratio bounds the share that was cut off, wherever beyond the window it may lie.
2. **The prior beyond.** A distant state may go with parameters that no draw visits: above, N near 300 needs p
   near 0.02. So the window must also hold the count's prior, whatever the data say. The counts are run
   forwards from the drawn parameters, with the finite summed unknowns put through all their values, however
   improbable those are.

A count that was solved for, such as R in `N <- S + R`, is cut off where its summary's window ends. Other
summaries have no tail of their own. Their windows must leave a margin above both kinds of draws.
"""

import numpy as np

from dsl.backend.binding.factors import Interval
from dsl.backend.graph.cells import Cells
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.program import Program
from dsl.backend.graph.store import Floats, Ids, joined
from dsl.backend.lowering.target import Target
from dsl.backend.passes.summing.summation import MOST_STATES

CHECKED_DRAWS = 200
POSTERIOR_BEYOND = 1e-3  # for all the counts together; the bound is seldom within a thousand times the truth
PRIOR_BEYOND = 1e-4  # for each count
HEADROOM = 1e-4  # a new window aims so far below those limits that it will not fail again by chance
MARGIN = 0.75  # of a window that has no tail to judge it by, only this share may be reached
GROWTH = 1.2  # between the tops that are tried


class WindowTooNarrow(Exception):
    """The mass beyond some count's window is not known to be negligible. `tops` would be enough."""

    def __init__(self, tops: dict[int, float]) -> None:
        self.tops = tops


def check_window(target: Target, positions: Floats, settings: Floats, rng: np.random.Generator) -> None:
    if not target.summation.open.any():
        return
    chosen = np.linspace(0, len(positions) - 1, CHECKED_DRAWS).astype(np.intp)
    bounds = _Bounds(target, positions[chosen], settings if settings.ndim == 1 else settings[chosen], rng)
    tops = bounds.windows.high.copy()
    posterior, prior = bounds.beyond(tops)
    if posterior.sum() <= POSTERIOR_BEYOND and prior.max() <= PRIOR_BEYOND:
        return
    # A window that held the chains back says little about how far they would go.
    tops = np.where(bounds.near_top(bounds.drawn, tops), 3 * tops - 2 * bounds.windows.low, tops)
    while (tops - bounds.windows.low < MOST_STATES).all():
        posterior, prior = bounds.beyond(tops)
        narrow = (posterior > HEADROOM * POSTERIOR_BEYOND / len(tops)) | (prior > HEADROOM * PRIOR_BEYOND)
        if not narrow.any():
            break
        tops = np.where(narrow, np.ceil(GROWTH * tops) + 1, tops)
    raise WindowTooNarrow(dict(zip(bounds.windows.cells.tolist(), tops.tolist(), strict=True)))


def widened(target: Target, fault: Exception) -> Target:
    """The target to try after this fault: with wider windows, or at last with its counts sampled."""
    if isinstance(fault, WindowTooNarrow):
        return target.recompiled(least_tops={**target.options.least_tops, **fault.tops})
    window = 4 * target.options.window
    return target.with_window(window if window <= MOST_STATES else 0)


class _Bounds:
    """The two bounds for each window, at some draws, as functions of the windows' tops."""

    def __init__(self, target: Target, positions: Floats, settings: Floats, rng: np.random.Generator) -> None:
        self.summation = summation = target.summation
        self.plan, self.windows = summation.plan, summation.variables[summation.plan.is_window]
        self.graph = self.plan.summaries.generative.fork()
        given = target.named(target.arguments(positions, settings)[1]).given
        self.others = [target.kept, target.state.given_leaves]
        self.other_values = [target.values(positions, settings)[0], given]
        self.drawn = target.recover(positions, settings, rng)
        self.simulated = self._simulated(rng)
        self.log_inside = self._log_inside()
        self.tail_owners, self.tops, tails = self._tails()
        self.tails = Program(self.graph, [tails], [*self.others, summation.cells, self.tops])
        self.window_values = Program(self.graph, [self.windows.cells], [*self.others, summation.cells])

    def _simulated(self, rng: np.random.Generator) -> Floats:
        """The summed unknowns: the finite ones at their extremes and in between, and the counts given them."""
        unknowns, is_open = self.summation.unknowns, self.summation.open
        finite = unknowns[~is_open]
        shares = rng.random((CHECKED_DRAWS, len(finite)))
        shares[::2] = np.linspace(0, 1, len(shares[::2]))[:, None]
        values = np.empty((CHECKED_DRAWS, len(unknowns)))
        values[:, ~is_open] = np.minimum(
            finite.low + np.floor(shares * (finite.high - finite.low + 1)), finite.high
        )
        counts, inputs = unknowns.cells[is_open], [*self.others, finite.cells]
        if any(part.node.op.apply is None for part in Cone(self.graph, [counts], inputs).parts):
            return self.drawn
        program = Program(self.graph, [counts], inputs)
        (values[:, is_open],) = program.evaluate(
            CHECKED_DRAWS, [*self.other_values, values[:, ~is_open]], rng
        )
        return values

    def _log_inside(self) -> Floats:
        """For each draw and window: the sum of the terms that read it."""
        dependence, terms, readers = self.plan.tabulation.dependence, [], []
        place = np.append(np.where(self.plan.is_window, np.cumsum(self.plan.is_window) - 1, -1), -1)
        for piece, marks in zip(self.summation.pieces, self.plan.marks, strict=False):
            windows = place[dependence.scopes(marks)]
            row, column = np.nonzero(windows >= 0)
            if row.size:
                logs = piece.build(self.graph, lambda ids: ids, np.zeros(self.graph.size, bool))
                terms.append(np.broadcast_to(logs.ids, marks.shape)[row])
                readers.append(windows[row, column])
        program = Program(self.graph, [joined(terms)], [*self.others, self.summation.cells])
        (logs,) = program.evaluate(CHECKED_DRAWS, [*self.other_values, self.drawn])
        totals = np.zeros((len(self.windows), CHECKED_DRAWS))
        np.add.at(totals, joined(readers), np.minimum(logs.T, 0))
        return totals.T

    def _tails(self) -> tuple[Ids, Ids, Ids]:
        """The windows that have a tail, cells for all the tops, and the log mass beyond each of the former."""
        graph, summaries = self.graph, self.plan.summaries
        window_of = np.full(graph.size, -1)
        window_of[self.windows.cells] = np.arange(len(self.windows))
        window_of[summaries.solved[summaries.rising]] = window_of[summaries.solvers[summaries.rising]]
        tops, owners, tails = graph.leaves((len(self.windows),)), [], []
        for whole in self.summation.roles.sampled:
            if whole.x.ndim > 1 or not whole.distribution.log_mass:
                continue
            for factor in whole.where(window_of[whole.x] >= 0):
                window = window_of[factor.x]
                room = Cells(graph, tops[window]) - Cells(graph, self.windows.cells[window])
                beyond = Interval((Cells(graph, factor.x) + room + 1).ids, None)
                tails.append(np.broadcast_to(factor.log_mass(graph, beyond).ids, window.shape))
                owners.append(window)
        return joined(owners), tops, joined(tails)

    def near_top(self, unknowns: Floats, tops: Floats) -> np.ndarray:
        (values,) = self.window_values.evaluate(CHECKED_DRAWS, [*self.other_values, unknowns])
        low = self.windows.low
        return np.asarray((values - low >= MARGIN * (tops - low + 1)).any(axis=0))

    def beyond(self, tops: Floats) -> tuple[Floats, Floats]:
        """For each window: the bounds on the posterior's and on the prior's mass beyond it."""
        posterior, prior = np.zeros(len(tops)), np.zeros(len(tops))
        if len(self.tail_owners) < len(tops):
            posterior, prior = (
                1.0 * self.near_top(unknowns, tops) for unknowns in (self.drawn, self.simulated)
            )
        tops = np.broadcast_to(tops, (CHECKED_DRAWS, len(tops)))
        for bound, unknowns, log_inside in (
            (posterior, self.drawn, self.log_inside[:, self.tail_owners]),
            (prior, self.simulated, 0.0),
        ):
            (log_tails,) = self.tails.evaluate(CHECKED_DRAWS, [*self.other_values, unknowns, tops])
            # Where a tail is undefined its parameters are invalid, and there is no mass.
            with np.errstate(invalid="ignore"):
                log_shares = np.minimum(np.fmax(log_tails - log_inside, -np.inf), 0)
            bound[self.tail_owners] = np.exp(log_shares).mean(axis=0)
        return posterior, prior
