"""Small tools for rewriting a bound model's statements."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from dsl.backend.binding.factors import BoundModel, Factor
from dsl.grammar import ir
from dsl.grammar.errors import Span

Blocks = tuple[ir.Loop | ir.If, ...]
Rewrite = Callable[[ir.Relation, Blocks], Iterable[ir.Statement]]


def rewrite_relations(
    block: tuple[ir.Statement, ...], rewrite: Rewrite, around: Blocks = ()
) -> tuple[ir.Statement, ...]:
    """Replace each relation by any number of statements. A loop that loses its whole body goes too."""
    result: list[ir.Statement] = []
    for statement in block:
        if not isinstance(statement, ir.Loop | ir.If):
            result += rewrite(statement, around)
        elif (body := rewrite_relations(statement.body, rewrite, (*around, statement))) or not statement.body:
            result.append(replace(statement, body=body))
    return tuple(result)


def factors_of(model: BoundModel, statement: ir.Stochastic) -> list[Factor]:
    return [factor for factor in model.factors if factor.statement is statement]


class Maker:
    """Builds expressions that all point at one place in the source. A plain number stands for itself."""

    def __init__(self, span: Span) -> None:
        self.span = span

    def lift(self, value: ir.Expression | float) -> ir.Expression:
        if not isinstance(value, int | float):
            return value
        return self.call("neg", -value) if value < 0 else ir.Number(value, span=self.span)

    def call(self, function: str, *arguments: ir.Expression | float) -> ir.Call:
        return ir.Call(function, tuple(map(self.lift, arguments)), span=self.span)

    def chain(self, left: ir.Expression | float, operator: str, right: ir.Expression | float) -> ir.Chain:
        return ir.Chain((self.lift(left), self.lift(right)), (operator,), span=self.span)
