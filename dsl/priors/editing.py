"""Copies of a model with some statements changed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dsl.grammar import ir
from dsl.grammar.errors import Error, suggestion
from dsl.grammar.files import with_line_feeds
from dsl.grammar.parser import parse
from dsl.model import Model, compile

Block = tuple[ir.Statement, ...]


def edited(block: Block, change: Callable[[ir.Relation], Block]) -> Block:
    """The block with each relation, at any depth, replaced by any number of statements."""
    result: list[ir.Statement] = []
    for each in block:
        if not isinstance(each, ir.Loop | ir.If):
            result += change(each)
        elif body := edited(each.body, change):
            result.append(replace(each, body=body))
    return tuple(result)


def _name(statement: ir.Statement) -> str | None:
    return statement.target.name if isinstance(statement, ir.Stochastic | ir.Deterministic) else None


def with_priors(model: Any, priors: Any, data: Any = None) -> Model:
    """The model with these statements (BUGS text, or a prior from another tool) in place of its own.

    A statement takes the place of the one with the same left side, inside its loops. If there is none, as
    with `alpha[1]` for `alpha[i]`, every statement for that variable goes. New variables are added.
    """
    old = compile(model, data)
    new = parse(f"model {{ {with_line_feeds(str(priors))}\n}}", "the priors").model
    relations = [each for each, _ in ir.relations(new)]
    read = ir.names(*(part for each in relations for part in ir.inputs(each)))
    for each in relations:
        if isinstance(each, ir.Stochastic) and each.target.name not in {*old.bound.defined, *read}:
            hint = suggestion(each.target.name, old.bound.defined)
            raise Error(f"the model has no node called {each.target.name}", each.target.span, hint)

    targets = {each.target for each, _ in ir.relations(old.program.model) if _name(each)}  # type: ignore[union-attr]
    matched = [each for each in new if getattr(each, "target", None) in targets]
    replaced = {_name(each) for each in relations if each not in matched} - {None}
    counters = {each.counter for each in ir.statements(old.program.model) if isinstance(each, ir.Loop)}
    inner = [each for each in new if _name(each) and counters & ir.names(*ir.children(each.target))]  # type: ignore[union-attr]

    def change(statement: ir.Relation) -> Block:
        target = getattr(statement, "target", None)
        if own := [each for each in matched if getattr(each, "target", None) == target]:
            helpers = ir.names(*ir.inputs(own[0]))
            return (*own, *(each for each in inner if each not in matched and _name(each) in helpers))
        return () if _name(statement) in replaced else (statement,)

    added = tuple(each for each in new if each not in matched and each not in inner)
    program = replace(old.program, model=edited(old.program.model, change) + added)
    return Model(program, old.bound.supplied, old.dialect)
