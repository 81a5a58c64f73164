"""Which statements record an observation, and which restrict the prior.

Sampling need not know, since both multiply the same joint density. The evidence, the prior's draws and
everything that predicts do. Take

    a ~ dbeta(1, 1)                 k1 ~ dbin(a, 10)
    b ~ dbeta(1, 1)                 k2 ~ dbin(b, 10)
    one ~ dbern(step(b - a))

If `one` restricts the prior, a has a prior mean of 1/3 and the half of the prior that is left is divided out
of the evidence. If it is an observation, the mean is 1/2 and the data are half as probable.

A `~` whose left side is data is an observation; `constrain` and mutual bounds restrict the prior. That leaves
two forms that BUGS users put to both uses, and the model's structure tells which:

- `I(,)` on an unobserved node is a censored observation if nothing depends on the node, or if it is an
  outcome that the data leave NA. On a parameter, it restricts the prior.
- A test, whose value follows from its parents for certain, restricts the prior if it states an order or a
  bound, once, for parameters that other statements use. If it looks at a latent response, or probes one
  unknown again and again, it is an observation.

Names play no part. Nor do the data's values choose a reading: they can only leave the other one open, and
then a call whose result hangs on it refuses until the user says which is meant.
"""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dsl.backend.analysis.idioms import is_set_by_the_text, is_test, may_be_written_density
from dsl.backend.binding.factors import BoundModel, Factor
from dsl.backend.binding.observable import OBSERVABLES
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Ids, Mask, joined
from dsl.grammar import ir
from dsl.grammar.errors import Error, suggestion
from dsl.grammar.limits import ELEMENTS


def name_of(factor: Factor) -> str:
    return factor.statement.target.name


def depending_on(block: tuple[ir.Statement, ...], names: Collection[str]) -> set[str]:
    """These variables, and those that `<-` computes from them in any number of steps."""
    found = set(names)
    definitions = [statement for statement in ir.statements(block) if isinstance(statement, ir.Deterministic)]
    reads = [(statement.target.name, ir.names(*ir.parts(statement))) for statement in definitions]
    while further := {name for name, read in reads if read & found} - found:
        found |= further
    return found


class Reading(NamedTuple):
    is_observation: bool
    is_settled: bool = True  # False if the other reading is possible too


OBSERVATION, RESTRICTION = Reading(True), Reading(False)


class Readings:
    """The user's word settles a doubt: `observed` names observations, and `restricting` the others."""

    def __init__(
        self, model: BoundModel, observed: Collection[str] = (), restricting: Collection[str] = ()
    ) -> None:
        self.model, self.declared_observed = model, set(observed)
        known = model.graph.known
        # The factors whose left side is given, at least in part.
        self.given = [factor for factor in (*model.factors, *model.absorbed) if known[factor.x].any()]
        self._given_names = set(map(name_of, self.given))
        for name in self.declared_observed - self._given_names:
            raise Error(f"{name} is no observed node", hint=suggestion(name, self._given_names))
        self._declared = dict.fromkeys(restricting, RESTRICTION) | dict.fromkeys(observed, OBSERVATION)
        self._tests: dict[ir.Stochastic, list[Factor]] = {}
        for statement in {factor.statement for factor in self.given}:
            factors = [factor for factor in self.given if factor.statement == statement]
            varying = [factor for factor in factors if factor.rows_with(~known, *factor.parents).any()]
            if varying and all(is_test(model, factor) for factor in varying):
                self._tests[statement] = factors
        self._of_tests = {
            statement: self._declared.get(statement.target.name) or self._read_test(factors)
            for statement, factors in self._tests.items()
        }

    def is_observation(self, factor: Factor) -> bool:
        """Of a factor that is observed, wholly or in part, or whose bounds say where its value lay."""
        if factor.observed or self.model.graph.known[factor.x].any():
            default = Reading(factor.statement.distribution.function != "dconstraint")
            return self._of_tests.get(factor.statement, default).is_observation
        if not factor.censoring.ends or factor.conditional:
            return False
        return bool(self._censored_by_tests[factor.x].any()) or self.has_censoring(factor)

    def has_likelihood(self, factor: Factor) -> bool:
        """Whether it is an observation that adds something. A `dinterval` of an exact value does not."""
        is_repeat = (
            factor.statement.distribution.function in OBSERVABLES and not self._has_unknown_parameters(factor)
        )
        return self.is_observation(factor) and not is_repeat

    def has_censoring(self, factor: Factor) -> bool:
        """Whether the statement's own `I(,)` or `C(,)` records what was seen."""
        written = any(bounds.kind != "T" for bounds in factor.statement.bounds)
        if not written or factor.conditional or factor.distribution.draw is None:
            return False
        name, model = name_of(factor), self.model
        is_informative = self._has_unknown_parameters(factor)
        if name in model.data.values:
            return is_informative or not self._is_parameter(name)
        return is_informative and not self._readers(name)

    @cached_property
    def outcomes(self) -> dict[str, Mask]:
        """For each variable that has observations, the elements whose values are data."""
        found: dict[str, Mask] = {}
        for factor in filter(self.is_observation, self.given):
            shape = self.model.variables[name_of(factor)].shape
            elements = found.setdefault(name_of(factor), np.zeros(shape, bool))
            elements.flat[factor.elements[self.model.graph.known[factor.x]]] = True
        return {name: found[name] for name in self.model.defined if name in found}

    def require_settled(self, hint: str) -> None:
        """For calls whose result hangs on the reading. `hint` says how to choose, for the node `{name}`."""
        for statement, reading in self._of_tests.items():
            if not reading.is_settled:
                name = statement.target.name
                message = (
                    f"{name} may be an observation or a restriction of the prior, and the results differ"
                )
                raise Error(message, statement.span, hint.format(name=name))

    def require_drawable(self, factor: Factor, hint: str) -> None:
        """For calls that draw other values of an observed factor."""
        name = name_of(factor)
        is_suspect = name not in self.declared_observed and may_be_written_density(self.model, factor)
        if is_suspect or (factor.distribution.draw is None and factor.statement not in self._tests):
            raise Error(
                f"{name} looks like the zeros or ones trick, or has no way to be drawn, "
                "so other data cannot be simulated or predicted",
                factor.span,
                "Give the real outcome a distribution: dsl.register_distribution adds one. "
                + hint.format(name=name),
            )

    def _read_test(self, factors: list[Factor]) -> Reading:
        model, first = self.model, factors[0]
        function = first.statement.distribution.function
        if function == "dround" or (function == "dinterval" and first.parameters[1].shape[1] > 1):
            return OBSERVATION  # it measures, where a restriction only says yes or no
        by_row = self._unknowns_by_row(factors)
        is_read = model.graph.mask(*by_row)
        subjects = [factor for factor in model.factors if not factor.observed and is_read[factor.x].any()]
        if any(name_of(factor) in self._given_names for factor in subjects):
            return OBSERVATION  # of an outcome that is seen exactly in other rows
        unused = [factor for factor in subjects if not self._is_parameter(name_of(factor))]
        is_latent_response = any(map(self._has_unknown_parameters, unused))
        is_order = all(len(cells) > 1 for cells in by_row)
        if is_set_by_the_text(model, first):
            if is_latent_response:  # an order of latent responses may be a ranking that somebody gave
                return Reading(False, is_settled=False) if is_order else OBSERVATION
            return RESTRICTION
        is_repeated = len({cells.tobytes() for cells in by_row}) < len(by_row)
        is_total = function in ("dsum", "sum")
        if is_latent_response or (is_repeated and not is_order) or (is_total and unused):
            return OBSERVATION
        is_all_alike = np.ptp(model.graph.value[joined([factor.x for factor in factors])]) == 0
        if unused or is_repeated or (len(by_row) > 1 and not is_order):
            return Reading(True, is_settled=not is_all_alike)
        return Reading(False, is_settled=is_all_alike)

    def _unknowns_by_row(self, factors: list[Factor]) -> list[Ids]:
        """For each row that reads any unknowns, their cells."""
        from scipy.sparse import csr_array

        graph, unknowns = self.model.graph, self.model.unknowns
        cone = Cone(graph, [cells for factor in factors for cells in factor.parents], [unknowns])
        unknowns = unknowns[cone.reached[unknowns]]
        if (pairs := cone.influence(unknowns, ELEMENTS.value)) is None:
            return [unknowns] * sum(map(len, factors))
        cell_reads = csr_array((np.ones(len(pairs[0])), pairs), (graph.size, len(unknowns)))
        found = []
        for factor in factors:
            parents = [np.broadcast_to(cells, (len(factor), *cells.shape[1:])) for cells in factor.parents]
            columns = np.column_stack([cells.reshape(len(factor), -1) for cells in parents]).T
            row_reads = sum((cell_reads[column] for column in columns[1:]), cell_reads[columns[0]])
            row_reads.sort_indices()
            found += np.split(unknowns[row_reads.indices], row_reads.indptr[1:-1])
        return [cells for cells in found if cells.size]

    @cached_property
    def _censored_by_tests(self) -> Mask:
        """The unknowns whose bounds come from a `dinterval` or `dround` that is an observation."""
        tests = filter(self.is_observation, self.model.absorbed)
        return self.model.graph.mask(*(factor.parameters[0] for factor in tests))

    def _has_unknown_parameters(self, factor: Factor) -> bool:
        return bool(factor.rows_with(~self.model.graph.known, *factor.parameters).any())

    def _readers(self, name: str) -> list[ir.Stochastic]:
        """The `~` statements that depend on a variable, directly or through `<-`."""
        block = self.model.program.model
        carriers = depending_on(block, [name])
        return [
            statement
            for statement in ir.statements(block)
            if isinstance(statement, ir.Stochastic) and carriers & ir.names(*ir.inputs(statement))
        ]

    def _is_parameter(self, name: str) -> bool:
        """Whether the distribution of another variable depends on it."""
        return any(reader.target.name != name and reader not in self._tests for reader in self._readers(name))
