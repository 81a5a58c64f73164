"""Copies of a model with some statements changed."""

from dataclasses import replace
from textwrap import indent
from typing import Any

from dsl.backend.analysis.opening import Block, edited
from dsl.grammar import ir
from dsl.grammar.errors import Error, suggestion
from dsl.grammar.files import with_line_feeds
from dsl.grammar.parser import parse
from dsl.grammar.printer import INDENT, format_expression, format_statement
from dsl.model import Model, compile

Definition = ir.Stochastic | ir.Deterministic


def with_priors(model: Any, priors: Any, data: Any = None) -> Model:
    """The model with these statements (BUGS text, or a `Prior`) in place of its own.

    A statement takes the place of the one with the same left side, inside its loops. If there is none, as
    with `alpha[1]` for `alpha[i]`, every statement for that variable goes. New variables are added.
    """
    old = compile(model, data)
    new = parse(f"model {{ {with_line_feeds(str(priors))}\n}}", "the priors").model
    _refuse_strangers(old, new)
    targets = {each.target for each in _definitions(old.program.model)}
    counters = {each.counter for each in ir.statements(old.program.model) if isinstance(each, ir.Loop)}
    plain = [each for each in new if isinstance(each, Definition)]
    in_place: dict[ir.Variable, Block] = {}
    for each in (each for each in plain if each.target in targets):
        helpers = [
            other
            for other in plain
            if other.target.name in ir.names(*ir.inputs(each)) - set(old.bound.defined)
            and counters & ir.names(other.target)
        ]
        in_place[each.target] = (*in_place.get(each.target, ()), *helpers, each)
    added = tuple(each for each in new if not any(each in placed for placed in in_place.values()))
    dropped = {each.target.name for each in _definitions(added)}

    def change(statement: ir.Relation) -> Block:
        if isinstance(statement, ir.Constrain):
            return (statement,)
        return in_place.get(statement.target, () if statement.target.name in dropped else (statement,))

    program = replace(old.program, model=edited(old.program.model, change) + added)
    # Saved fits and reports carry a model's text, so that has to change too.
    program = parse(_text_of(program), f"{program.source.name} with other priors")
    return Model(program, old.bound.supplied, old.dialect)


def _text_of(program: ir.Program) -> str:
    """Without comments, which may speak of the old priors."""
    lines = [f"var {', '.join(map(format_expression, program.declarations))};"] * bool(program.declarations)
    for keyword, body in (("data", program.data), ("model", program.model)):
        if body:
            lines += [f"{keyword} {{", *(indent(format_statement(each), INDENT) for each in body), "}"]
    return "\n".join(lines) + "\n"


def _definitions(block: Block) -> list[Definition]:
    return [each for each in ir.statements(block) if isinstance(each, Definition)]


def _refuse_strangers(old: Model, new: Block) -> None:
    """A misspelt name would otherwise add a node, and leave the old prior where it was."""
    used = ir.names(
        *ir.expressions(old.program), *(part for each in ir.statements(new) for part in ir.inputs(each))
    )
    for target in (each.target for each in _definitions(new) if each.target.name not in used):
        hint = suggestion(target.name, old.bound.defined)
        raise Error(f"the model has no node called {target.name}", target.span, hint)
