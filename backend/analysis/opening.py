"""Take the outcomes' values out of a model's text and data, so that other values can be drawn or supplied.

What is left is the design: sizes, covariates and the prior. Bound again, every statement that read an
outcome reads the new one, so a learning model follows its own simulated choices.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from dsl.backend.analysis.idioms import is_computed
from dsl.backend.analysis.left_subscripts import with_fixed_left_sides
from dsl.backend.analysis.readings import Readings, depending_on
from dsl.backend.binding.factors import BoundModel
from dsl.backend.graph.store import Mask
from dsl.grammar import ir
from dsl.grammar.data import DataFile

Block = tuple[ir.Statement, ...]


def edited(block: Block, change: Callable[[ir.Relation], Block]) -> Block:
    """The block with each relation, at any depth, replaced by any number of statements."""
    result: list[ir.Statement] = []
    for statement in block:
        if not isinstance(statement, ir.Loop | ir.If):
            result += change(statement)
        elif body := edited(statement.body, change):
            result.append(replace(statement, body=body))
    return tuple(result)


def without_definitions(block: Block, names: Collection[str]) -> Block:
    """The block without the `<-` statements for these variables."""

    def unless_named(relation: ir.Relation) -> Block:
        return () if isinstance(relation, ir.Deterministic) and relation.target.name in names else (relation,)

    return edited(block, unless_named)


def recodings(program: ir.Program, outcomes: Collection[str]) -> set[str]:
    """What the data block computes from single outcomes, as in `other[t] <- 3 - pick[t]`.

    These must follow new outcomes. A summary such as `mean(y[])` has set up the model, and stays as it was.
    """
    derived = depending_on(program.data, outcomes)

    def is_summary(statement: ir.Deterministic) -> bool:
        calls = [part for part in ir.walk(statement.value) if isinstance(part, ir.Call)]
        return any(
            isinstance(part, ir.Variable) and part.name in derived and not is_one_element(part)
            for part in ir.walk(*calls)
        )

    definitions = [
        relation for relation in ir.statements(program.data) if isinstance(relation, ir.Deterministic)
    ]
    summaries = {statement.target.name for statement in definitions if is_summary(statement)}
    return depending_on(without_definitions(program.data, summaries), outcomes) - set(outcomes)


def is_one_element(variable: ir.Variable) -> bool:
    slots = variable.subscripts
    return slots is not None and not any(slot is None or isinstance(slot, ir.Range) for slot in slots)


def open_program(model: BoundModel, outcomes: dict[str, Mask]) -> ir.Program:
    """The text for unknown outcomes. Its data block has only what does not have to follow them."""
    program, following = model.program, recodings(model.program, outcomes)

    def if_following(relation: ir.Relation) -> Block:
        return (relation,) * (isinstance(relation, ir.Deterministic) and relation.target.name in following)

    # An outcome that is computed, as in `z <- log(y)` with `z ~ dnorm(...)`, is now drawn instead.
    computed = {name for name, chosen in outcomes.items() if is_computed(model, name, np.flatnonzero(chosen))}
    block = edited(program.data, if_following) + without_definitions(program.model, computed)
    return replace(
        program,
        data=without_definitions(program.data, {*computed, *following}),
        model=with_fixed_left_sides(model, block, depending_on(block, outcomes)),
    )


def blank_outcomes(model: BoundModel, outcomes: dict[str, Mask]) -> tuple[ir.Program, DataFile]:
    """The open text, and the data with NA for these elements. The data block has run, and is left out."""
    following = recodings(model.program, outcomes)
    values = {name: array for name, array in model.data.values.items() if name not in following}
    for name, elements in outcomes.items():
        cells = model.variables[name]
        is_from_data = (
            not is_computed(model, name, np.flatnonzero(elements)) and values[name].size == cells.size
        )
        given = values[name] if is_from_data else model.graph.value[cells.ravel()]
        values[name] = np.where(elements, np.nan, given.reshape(cells.shape))
    return replace(open_program(model, outcomes), data=()), replace(model.data, values=values)


def without_censoring(program: ir.Program, readings: Readings, kept: Collection[str] = ()) -> ir.Program:
    """The text without each `I(,)` and `C(,)` that records what was seen, but for the kept variables'."""
    censored = {
        factor.span
        for factor in readings.model.factors
        if readings.has_censoring(factor) and factor.statement.target.name not in kept
    }
    # In JAGS, I(,) with fixed parameters is T(,), which belongs to the distribution.
    censored -= {
        factor.span
        for factor in readings.model.factors
        if factor.truncation.ends and not any(bounds.kind == "T" for bounds in factor.statement.bounds)
    }

    def uncensored(relation: ir.Relation) -> Block:
        if isinstance(relation, ir.Stochastic) and relation.span in censored:
            return (
                replace(relation, bounds=tuple(bounds for bounds in relation.bounds if bounds.kind == "T")),
            )
        return (relation,)

    return replace(program, model=edited(program.model, uncensored))
