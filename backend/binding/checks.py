"""Find the faults that the data alone make certain, and say them in the model's own words."""

import re
from difflib import SequenceMatcher

import numpy as np

from dsl.backend.binding.factors import BoundModel, Constraint, Factor, holds
from dsl.backend.binding.faults import Faults
from dsl.backend.binding.tracing import explain_matrix, explain_values
from dsl.backend.distributions.catalogue import signature
from dsl.backend.graph.cells import Cells, lift
from dsl.backend.graph.store import UNDEFINED
from dsl.grammar import ir
from dsl.grammar.data import DataFile
from dsl.grammar.errors import Error

FRACTIONAL_COUNTS = {"dbin", "dpois"}  # WinBUGS takes these as data, through the gamma function
TAKE_A_COVARIANCE = {"inverse", "logdet"}
SHOWN_VALUES = 8
Definers = ir.Stochastic | ir.Deterministic


def check_letter_case(program: ir.Program, data: DataFile) -> None:
    """Data headed `Y` or `y (cm)` would leave the node y unobserved, and its prior would be sampled."""
    unused = sorted(data.names - ir.names(*ir.expressions(program)))
    near_misses = {spelling.lower(): given for given in unused for spelling in names_meant_by(given)}
    computed = {each.target.name for each in ir.statements(program.data) if isinstance(each, Definers)}
    for statement in ir.statements(program.model):
        if not isinstance(statement, ir.Stochastic):
            continue
        name, subscripts = statement.target.name, statement.target.subscripts
        given = near_misses.get(name.lower())
        if name in data.names or name in computed or given not in data.values:
            continue
        if (data.values[given].size > 1) == bool(subscripts):
            rule = "Names are case-sensitive" if given.lower() == name.lower() else "Names must match exactly"
            raise Error(
                f"{name} has no data, but the data have {given}, which the model never uses",
                statement.target.span,
                f"{rule}. Rename {given} to {name}, or remove it from the data.",
            )


def names_meant_by(heading: str) -> list[str]:
    """The names in a model that a heading such as `reaction time (ms)` may stand for."""
    words = re.findall(r"[\w.]+", re.sub(r"[(\[].*", "", heading))
    return [joint.join(words) for joint in ("", ".", "_")]


def require_observations(model: BoundModel) -> None:
    """Refuse data that leave every node unobserved: the prior would pass for the posterior.

    Sizes and covariates that the model uses, or a node that is given as NA, ask for the prior on purpose.
    """
    stochastic = [factor.statement.target for factor in model.factors]
    if (
        any(factor.observed for factor in model.factors)
        or {node.name for node in stochastic} & model.data.names
    ):
        return
    unused = sorted(model.supplied.names - ir.names(*ir.expressions(model.program)))
    if not unused or not stochastic:
        return
    read = ir.names(
        *(part for relation, _ in ir.relations(model.program.model) for part in ir.inputs(relation))
    )
    outcomes = {node.name: node for node in stochastic if node.name not in read} or {
        stochastic[0].name: stochastic[0]
    }
    pairs = [(given, name) for given in unused for name in outcomes]
    given, name = max(pairs, key=lambda pair: SequenceMatcher(None, pair[0].lower(), pair[1].lower()).ratio())
    listed = ", ".join(unused[:SHOWN_VALUES]) + " and others" * (len(unused) > SHOWN_VALUES)
    raise Error(
        f"no node is observed, so this would sample the prior: the model never uses {listed} "
        f"from {model.supplied.name}",
        outcomes[name].span,
        f"If {given} holds the observations of {name}, give both the same name. "
        "To sample the prior, leave out the data that the model does not use.",
    )


def misses_part_of_the_data(model: BoundModel) -> bool:
    """Whether its loops skip some observations, and the same reading leaves holes in an array of unknowns.

    That is what JAGS makes of WinBUGS's `for (i in 1:n + extra)`, and nobody writes a model so.
    """
    defined: dict[str, np.ndarray] = {}
    for factor in model.factors:
        name = factor.statement.target.name
        defined.setdefault(name, np.zeros(model.variables[name].size, bool))[factor.elements] = True
    has_value = {name: model.variables[name].ravel() != UNDEFINED for name in defined}
    skips_data = any((has_value[name] & ~defined[name]).any() for name in defined.keys() & model.data.values)
    return skips_data and any(not has_value[name].all() for name in defined.keys() - model.data.values.keys())


def check_fixed_values(model: BoundModel, faults: Faults) -> None:
    faults.found = [_with_matrix_traced(model, fault) for fault in faults.found]
    for factor in model.factors:
        with faults.collected():
            _check_factor(model, factor)
    with faults.collected():
        _check_subscripts(model)
    for constraint in model.constraints:
        with faults.collected():
            _check_constraint(model, constraint)


def _with_matrix_traced(model: BoundModel, fault: Error) -> Error:
    for call in ir.walk(*ir.expressions(model.program)):
        if isinstance(call, ir.Call) and call.function in TAKE_A_COVARIANCE and call.span == fault.span:
            return Error(fault.message + explain_matrix(model, call), fault.span, fault.hint)
    return fault


def subscripts_from_zero(model: BoundModel, distributions: set[str]) -> list[ir.Variable]:
    """Subscripts that are unknown counts of these kinds, with nothing to keep them from 0."""
    unknown = [each for each in model.factors if not each.observed]
    counts = {each.statement.target.name for each in unknown} - {
        each.statement.target.name
        for each in unknown
        if each.distribution.name not in distributions or each.statement.bounds
    }
    arrays = (each for each in ir.walk(*ir.expressions(model.program)) if isinstance(each, ir.Variable))
    subscripts = (subscript for each in arrays for subscript in ir.children(each))
    loops = (each for each in ir.statements(model.program.model) if isinstance(each, ir.Loop))
    counts -= {each.counter for each in loops}
    return [each for each in subscripts if isinstance(each, ir.Variable) and each.name in counts]


def _check_subscripts(model: BoundModel) -> None:
    """A subscript out of range has no density, which would silently fix an indicator at 1."""
    for each in subscripts_from_zero(model, {"dbern"}):
        message = f"the subscript {each.span.text} is 0 or 1, but subscripts start at 1"
        raise Error(message, each.span, f"Write {each.span.text} + 1.")


def _check_factor(model: BoundModel, factor: Factor) -> None:
    graph, x = model.graph, Cells(model.graph, factor.x)
    for ids in (factor.x, *factor.parents):
        _refuse(model, factor, graph.known[ids] & np.isnan(graph.value[ids]), "numbers, not NaN")
    if factor.distribution.discrete and factor.distribution.name not in FRACTIONAL_COUNTS:
        _refuse(model, factor, x.known & (x.value != np.floor(x.value)), "a whole number")
    for condition in factor.conditions(graph):
        low, high = lift(x, condition.low, condition.high)[1:]
        if low.known.any() and high.known.any():
            _refuse(model, factor, holds(x, condition).value == 0, condition.text)
    for fixed in factor.where(factor.observed & ~factor.rows_with(~graph.known, *factor.parents)):
        _refuse(model, fixed, ~(fixed.log_density(graph).value > -np.inf), "a value that is possible")


def _check_constraint(model: BoundModel, constraint: Constraint) -> None:
    if (broken := constraint.log_density(model.graph).value == -np.inf).any():
        low, high = (model.graph.value[side[broken][0]] for side in (constraint.low, constraint.high))
        raise Error(f"the data break this constraint: {low:g} is not below {high:g}", constraint.span)


def _refuse(model: BoundModel, factor: Factor, faulty: np.ndarray, need: str) -> None:
    if faulty.any():
        row = int(np.argwhere(faulty)[0][0])
        message = f"{factor.distribution.name} needs {need}, but {describe_row(model, factor, row)}"
        hint = f"Check these values, and the order of the arguments: {signature(factor.distribution)}."
        name = factor.statement.target.name
        if factor.distribution.name == "dcat" and model.graph.value[factor.x[row]] == 0:
            hint = "Categories start at 1: add 1 to codes made in Python."
        elif factor.distribution.name in ("dbern", "dbin") and name in model.data.labels:
            hint = f"Give {name} as 0 and 1, or as FALSE and TRUE."
        raise Error(message, factor.span, hint)


def describe_row(model: BoundModel, factor: Factor, row: int) -> str:
    """Such as "y[2] is 27, with n = 19": all that is known about one row."""
    one, graph = factor.take([row]), model.graph

    def shown(ids: np.ndarray) -> str:
        values = [f"{each:g}" for each in graph.value[ids].ravel()[:SHOWN_VALUES]]
        return values[0] if ids.size == 1 else f"({', '.join(values)}{', ...' * (ids.size > SHOWN_VALUES)})"

    named = list(zip(factor.distribution.parameters, one.parameters, strict=False))
    for interval in (one.truncation, one.censoring):
        named += [(f"{side} bound", end) for side, end in interval._asdict().items() if end is not None]
    given = ", ".join(f"{name} = {shown(ids)}" for name, ids in named if graph.known[ids].all())
    subject = model.element(factor, row) + (f" is {shown(one.x)}" if factor.observed else " is defined")
    return (f"{subject}, with {given}" if given else subject) + explain_values(model, factor, row)
