"""Which factors of a model are its data, and the likelihood of each observation."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from dsl.backend.analysis.roles import Roles
from dsl.backend.binding.factors import BoundModel, Factor, Interval
from dsl.backend.binding.observable import OBSERVABLES
from dsl.backend.binding.rows import element_name
from dsl.backend.graph import ops
from dsl.backend.graph.cells import Cells, row_keys
from dsl.backend.graph.cone import Cone
from dsl.backend.graph.store import Floats, Graph, Ids, joined
from dsl.grammar.errors import Error

EXACT_MEANS: dict[str, Callable[..., Cells]] = {
    "dbern": lambda p: p,
    "dbin": lambda p, n: p * n,
    "dpois": lambda mean: mean,
}
EXACT_MEANS["dnorm"] = lambda mean, precision: mean


def name_of(factor: Factor) -> str:
    return factor.statement.target.name


def is_hard_constraint(graph: Graph, factor: Factor) -> bool:
    """Whether it is `1 ~ dbern(step(...) * ...)`, which restricts the prior and is no observation."""
    if not factor.observed or factor.distribution.name != "dbern" or (graph.value[factor.x] != 1).any():
        return False
    pending = Cells(graph, factor.parameters[0])
    while (product := pending.made_by(ops.MULTIPLY) & ~pending.known).any():
        sides = [pending[product].operand(side).resolved for side in (0, 1)]
        pending = Cells(graph, np.unique(joined([pending.resolved[~product], *sides])))
    return bool((pending.made_by(ops.LESS) | pending.made_by(ops.LESS_EQUAL)).all())


def _only_bounds_parameters(model: BoundModel, roles: Roles, subjects: list[Ids]) -> bool:
    """Whether ordinary observations inform every unknown that these cells read, and none is in the data."""
    graph, unknowns = model.graph, model.unknowns
    read = unknowns[Cone(graph, subjects, [unknowns]).reached[unknowns]]
    ordinary = [each for each in roles.observed if each.distribution.name not in OBSERVABLES]
    informed = Cone(graph, [ids for each in ordinary for ids in each.parents]).reached
    recorded = graph.mask(*(each.x for each in model.factors if name_of(each) in model.data.values))
    return bool((informed[read] & ~recorded[read]).all())


def is_data(model: BoundModel, roles: Roles, factor: Factor) -> bool:
    """`I(,)` and `dinterval` record an observation or bound a parameter: see docs/evaluation.md."""
    graph = model.graph
    if factor.distribution.name == "dinterval":
        one_sided = factor.parameters[1].shape[1] == 1 and np.ptp(graph.value[factor.x]) == 0
        return not (one_sided and _only_bounds_parameters(model, roles, [factor.parameters[0]]))
    if factor.observed:
        return not is_hard_constraint(graph, factor)
    if graph.known[factor.x].any():
        return True
    if not factor.censoring.ends or factor.conditional:
        return False
    if name_of(factor) in model.data.values:
        return factor.distribution.draw is not None
    if all(each.kind == "T" for each in factor.statement.bounds):  # it has absorbed a dinterval or dround
        restricted = len(factor.censoring.ends) == 1 and _only_bounds_parameters(model, roles, [factor.x])
        return factor.distribution.draw is not None and not restricted
    has_children = any(each.statement is factor.statement for each in roles.sampled)
    return not has_children and not graph.literal[joined(factor.censoring.ends)].all()


def log_likelihood(graph: Graph, factor: Factor) -> Cells:
    """Of an observed or a censored factor's rows."""
    if factor.observed:
        return factor.log_density(graph)
    return factor.log_mass(graph, factor.censoring).broadcast_to((len(factor),))


def unit_totals(values: Floats, units: Ids) -> Floats:
    """Sum the last axis, of observations, within each unit."""
    order = np.argsort(units, kind="stable")
    return np.add.reduceat(values[..., order], np.unique(units[order], return_index=True)[1], axis=-1)


class Observations:
    """An observation is one row of a `~` statement. They are in order of subscripts, then of statements."""

    def __init__(self, model: BoundModel, roles: Roles) -> None:
        self.model, self.roles = model, roles
        self.factors = [each for each in (*roles.observed, *roles.censored) if is_data(model, roles, each)]
        indirect = [each for each in self.factors if each.statement.distribution.function in OBSERVABLES]
        for factor in indirect + [each for each in roles.sampled if is_data(model, roles, each)]:
            raise Error(
                f"{model.element(factor, 0)} is observed only in part, or through other unknowns, "
                "so it has no likelihood of its own",
                factor.span,
                "dsl.evidence and dsl.bayes_factor do work for this model.",
            )
        if not self.factors:
            raise Error(f"{model.program.source.name} has no observed node", hint="Pass its data.")
        self.source = np.repeat(np.arange(len(self.factors)), list(map(len, self.factors)))
        rank = max(model.variables[name_of(each)].ndim for each in self.factors)
        subscripts = np.concatenate([self._subscripts(each, rank) for each in self.factors])
        starts = np.array([each.span.start for each in self.factors])[self.source]
        self.order = np.lexsort((starts, *subscripts.T[::-1]))
        self.subscripts, self.source = subscripts[self.order], self.source[self.order]

    def __len__(self) -> int:
        return len(self.order)

    def _subscripts(self, factor: Factor, rank: int) -> Ids:
        """Of each row's first element, from 0, padded with -1."""
        shape = self.model.variables[name_of(factor)].shape
        found = np.full((len(factor), rank), -1)
        if shape:
            firsts = factor.elements.reshape(len(factor), -1)[:, 0]
            found[:, : len(shape)] = np.transpose(np.unravel_index(firsts, shape))
        return found

    def arranged(self, parts: list[np.ndarray]) -> np.ndarray:
        """One array for each factor, as one entry for each observation."""
        return np.concatenate(parts)[self.order]

    def by_factor(self, entries: np.ndarray) -> list[np.ndarray]:
        """The inverse of `arranged`."""
        return np.split(entries[np.argsort(self.order)], np.cumsum(list(map(len, self.factors)))[:-1])

    @cached_property
    def variables(self) -> np.ndarray:
        return np.array(list(map(name_of, self.factors)))[self.source]

    @cached_property
    def names(self) -> list[str]:
        return [
            element_name(name, index[index >= 0])
            for name, index in zip(self.variables.tolist(), self.subscripts, strict=True)
        ]

    @cached_property
    def log_likelihoods(self) -> Ids:
        return self.arranged([log_likelihood(self.model.graph, each).resolved for each in self.factors])

    def shifted_log_likelihoods(self, share: float) -> Ids:
        """With each statement's values moved round by this share of their number."""
        moved = [replace(each, x=np.roll(each.x, int(share * len(each)), axis=0)) for each in self.factors]
        return self.arranged([log_likelihood(self.model.graph, each).resolved for each in moved])

    @cached_property
    def values(self) -> Floats:
        for factor in self.factors:
            if not factor.observed or factor.x.ndim > 1:
                raise Error(
                    f"squared loss needs single numbers, and {name_of(factor)} is censored or multivariate",
                    factor.span,
                    "Use loss='log'.",
                )
        return self.arranged([self.model.graph.value[each.x] for each in self.factors])

    def replicate(self, factor: Factor) -> Ids:
        """Cells that draw a factor's rows afresh from their parents, without censoring."""
        graph = self.model.graph
        self.refuse_trick(factor)
        op, arguments = replace(factor, censoring=Interval()).draw_arguments(graph)
        return graph.add_node(op, arguments, len(factor), factor.x.shape[1:]).ids

    def prediction(self, factor: Factor) -> Ids:
        """Cells whose average over draws is each row's mean: that mean itself, or else a replicate."""
        self.refuse_trick(factor)
        if (mean := EXACT_MEANS.get(factor.distribution.name)) and not factor.truncation.ends:
            return mean(*factor.arguments(self.model.graph)).broadcast_to((len(factor),)).resolved
        return self.replicate(factor)

    def refuse_trick(self, factor: Factor) -> None:
        graph, constant = self.model.graph, {"dpois": 0, "dbern": 1}.get(factor.distribution.name)
        trick = constant is not None and (graph.value[factor.x] == constant).all()
        if trick:  # but a rate that is a plain node or a number can give such data
            parameter = factor.parameters[0]
            trick = not (graph.known[parameter] | np.isin(parameter, self.model.unknowns)).all()
        if trick or factor.distribution.draw is None:
            raise Error(
                f"{name_of(factor)} looks like the zeros or ones trick, or has no way to be drawn, "
                "so other data cannot be simulated or predicted",
                factor.span,
                "Give the real outcome a distribution: dsl.register_distribution adds one.",
            )

    def kinds(self, with_values: bool) -> Ids:
        """A number shared by the observations with the same distribution, and if asked the same value."""
        graph, keys = self.model.graph, []
        for number, factor in enumerate(self.factors):
            cells = [*factor.parents, *([factor.x] if with_values and factor.observed else [])]
            columns = [np.where(graph.known[each], -1, each) for each in cells]
            columns += [np.ascontiguousarray(graph.value[each]).view(np.uint64) for each in cells]
            keys.append(np.broadcast_to(row_keys(np.array([number]), *columns), len(factor)))
        return np.unique(self.arranged(keys), return_inverse=True)[1]
