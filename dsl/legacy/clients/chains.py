"""Gives a script exactly the chains and draws that it asks for, from a fit that has earned its verdict.

A script's numbers were chosen for another sampler, and say little about convergence. So we first sample as
`dsl.sample` would, until the chains have converged, and go on only if the script wants more draws than that.
Each iteration that a monitor recorded is then matched with one draw, evenly spaced over the run.

Say that matjags asks one process for one chain, a burn-in of 1,000, and 50,000 updates thinned by 10. One
chain cannot be checked against others, so we run four. They converge after 1,000 draws each, with a least
effective sample size of 2,000: two draws are worth one independent draw. The script wants 5,000 draws, and
allows up to 10 updates for each. Two are enough, so the four chains go on to 2,500 draws. They are laid end
to end, and every second draw is handed over, numbered 1001, 1011, and so on.

Chains that have not converged are never laid end to end: that would hide their disagreement from the
client's own checks.
"""

import math
import sys
import warnings
from collections.abc import Sequence

import numpy as np

from dsl.backend.graph.store import Floats, Ids
from dsl.fit import Fit
from dsl.grammar import ir, limits
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error
from dsl.model import Model
from dsl.results.nodes import Nodes, Selection, variables_of
from dsl.sampling import sample
from dsl.verdict import SamplingWarning

CHAINS_BEHIND_ONE = 4  # as many as `dsl.sample` runs by default


class Chains:
    def __init__(
        self, program: ir.Program, data: DataFile, dialect: ir.Dialect, count: int, seed: int
    ) -> None:
        """The seed is for a `data` block that draws random values."""
        self.model = Model(program, data, dialect, reusable=False, seed=seed)
        self.nodes = Nodes(self.model.bound, self.model.roles)
        self.count = count
        self._fit: Fit | None = None
        # The iterations that have a draw, in order, and where in the fit each chain's draw for them is.
        self._iterations = np.empty(0, np.int64)
        self._rows = np.empty((count, 0), np.intp)
        self._columns = np.empty(0, np.intp)
        self._last_state: dict[str, Floats] | None = None

    @property
    def fit(self) -> Fit:
        assert self._fit is not None
        return self._fit

    def reach(self, wanted: Sequence[range], updates_each: int, inits: list[DataFile], seed: int) -> bool:
        """Give a draw to each of these iterations, and say whether any needed one."""
        limits.ELEMENTS.check(self.count * max(map(len, wanted)), "keeping these draws")
        iterations = np.unique(np.concatenate([_array(stretch) for stretch in set(wanted)]))
        iterations = np.setdiff1d(iterations, self._iterations)
        if not iterations.size:
            return False
        used = self._fit.shape[1] if self._fit else 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", SamplingWarning)  # only the last verdict counts
            if self._fit is None:
                chains = self.count if self.count > 1 else CHAINS_BEHIND_ONE
                starts = [self._usable(file) for file in inits]
                self._keep(sample(self.model, inits=starts, chains=chains, seed=seed, progress=_is_watched()))
            allowed = updates_each * min(stretch.step for stretch in wanted)
            draws = math.ceil(len(iterations) * min(allowed, self._draws_for_one_independent()))
            while (lacking := used + math.ceil(draws / self._joined()) - self.fit.shape[1]) > 0:
                self._keep(self.fit.extend(lacking, progress=_is_watched()))
        self._match(iterations, used)
        return True

    def _keep(self, fit: Fit) -> None:
        if any(run.interrupted for run in fit.runs):
            raise KeyboardInterrupt
        self._fit, self._last_state = fit, None

    def _joined(self) -> int:
        """How many of the fit's chains are laid end to end, to make one of the script's."""
        return self.fit.shape[0] // self.count if self.fit.converged else 1

    def _draws_for_one_independent(self) -> float:
        total = math.prod(self.fit.shape)
        return 1.0 if self.fit.record.ess is None else max(1.0, total / max(self.fit.record.ess, 1.0))

    def _match(self, iterations: Ids, used: int) -> None:
        """Spread new iterations over the draws that come after those already used."""
        fresh = self.fit.shape[1] - used
        positions = np.arange(len(iterations)) * (self._joined() * fresh) // len(iterations)
        laps, columns = np.divmod(positions, fresh)
        self._iterations = np.concatenate([self._iterations, iterations])
        self._rows = np.concatenate([self._rows, np.arange(self.count)[:, None] + laps], axis=1)
        self._columns = np.concatenate([self._columns, used + columns])

    def _usable(self, inits: DataFile) -> DataFile:
        """JAGS passes over a starting value for what is no unknown, with a warning."""
        if unused := sorted({*inits.values, *inits.unusable} - set(self._unknown_variables())):
            warnings.warn(f"Unused starting values in {inits.name}: {', '.join(unused)}", stacklevel=1)
        return inits.only(self._unknown_variables())

    def _unknown_variables(self) -> list[str]:
        return variables_of([factor for factor in self.model.bound.factors if not factor.observed])

    def pick(self, values: Floats, iterations: range) -> Floats:
        """From an array (chain, draw, ...) over the fit, the script's chains at these iterations."""
        order = np.argsort(self._iterations)
        places = order[np.searchsorted(self._iterations, _array(iterations), sorter=order)]
        return values[self._rows[:, places], self._columns[places]]

    def columns(self, node: Selection, iterations: range) -> dict[str, Floats]:
        """Each element's (chain, iteration) array, by name. The node is a flat list of elements."""
        values = self.pick(self.fit.read(node), iterations)
        return dict(zip(node.element_names(), np.moveaxis(values, -1, 0), strict=True))

    def last_state(self, chain: int) -> dict[str, Floats]:
        """The unknowns at a chain's last draw, with NaN at other elements, fit to be starting values."""
        if self._last_state is None:
            bound, self._last_state = self.model.bound, {}
            is_unknown = bound.graph.mask(bound.unknowns)
            for name in self._unknown_variables():
                try:
                    last = self.fit[name][self._rows[:, -1], self._columns[-1]]
                except Error:  # its draws are too many to keep, and we need no starting values
                    continue
                self._last_state[name] = np.where(is_unknown[bound.variables[name]], last, np.nan)
        return {name: values[chain - 1] for name, values in self._last_state.items()}


def _array(iterations: range) -> Ids:
    return np.arange(iterations.start, iterations.stop, iterations.step)


def _is_watched() -> bool:
    return sys.stderr.isatty()
