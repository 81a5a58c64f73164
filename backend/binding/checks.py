"""Find the faults that the data alone make certain, and say them in the model's own words."""

import numpy as np

from dsl.backend.binding.factors import BoundModel, Factor, holds
from dsl.backend.graph.cells import Cells, lift
from dsl.grammar.errors import Error

FRACTIONAL_COUNTS = {"dbin", "dpois"}  # WinBUGS takes these as data, through the gamma function
SHOWN_VALUES = 8


def check_fixed_values(model: BoundModel) -> None:
    graph = model.graph
    for factor in model.factors:
        x = Cells(graph, factor.x)
        invalid = graph.known[: graph.size] & np.isnan(graph.value[: graph.size])
        _refuse(model, factor, factor.rows_with(invalid, factor.x, *factor.parents), "numbers, not NaN")
        if factor.distribution.discrete and factor.distribution.name not in FRACTIONAL_COUNTS:
            _refuse(model, factor, x.known & (x.value != np.floor(x.value)), "a whole number")
        for condition in factor.conditions(graph):
            low, high = lift(x, condition.low, condition.high)[1:]
            if low.known.any() and high.known.any():
                _refuse(model, factor, holds(x, condition).value == 0, condition.text)
        if factor.observed and not factor.rows_with(~graph.known, *factor.parents).all():
            fixed = factor.take(~factor.rows_with(~graph.known, *factor.parents))
            _refuse(model, fixed, ~(fixed.log_density(graph).value > -np.inf), "a value that is possible")
    for constraint in model.constraints:
        if (broken := constraint.log_density(graph).value == -np.inf).any():
            low, high = (graph.value[side[broken][0]] for side in (constraint.low, constraint.high))
            raise Error(f"the data break this constraint: {low:g} is not below {high:g}", constraint.span)


def _refuse(model: BoundModel, factor: Factor, faulty: np.ndarray, need: str) -> None:
    if faulty.any():
        row = int(np.argwhere(faulty)[0][0])
        message = f"{factor.distribution.name} needs {need}, but {describe_row(model, factor, row)}"
        raise Error(message, factor.span, "Check these values, and the order of the arguments.")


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
    return f"{subject}, with {given}" if given else subject
