"""Arguments matched by name, and put into templates that are themselves BUGS text."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import islice

from dsl.grammar import ir
from dsl.grammar.errors import Error, Span
from dsl.grammar.parser import parse_expression

Arguments = dict[str, ir.Expression]
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
NEUTRAL = {"+": 0, "-": 0, "*": 1, "/": 1}
MOST_PARTS = 50_000  # a template may use an argument twice, so nested calls can double at each level
READABLE_DIGITS = 6  # `1 / (2 * 2)` becomes 0.25, and `1 / 9` stays

template = cache(parse_expression)


def matched(call: ir.Call, parameters: Sequence[str]) -> Arguments:
    """As R does it: a name may be cut short, and arguments without one fill the other places in order."""
    found: Arguments = {}
    names = call.names or (None,) * len(call.arguments)
    known = f"Its arguments are {', '.join(parameters)}." if parameters else "Give its arguments in order."
    for name, argument in zip(names, call.arguments, strict=True):
        if name is not None:
            fitting = [name] if name in parameters else [full for full in parameters if full.startswith(name)]
            if len(fitting) != 1:
                raise Error(f"{call.function} has no argument called {name}", call.span, known)
            if fitting[0] in found:
                raise Error(f"{call.function} is given {fitting[0]} twice", call.span)
            found[fitting[0]] = argument
    if len(call.arguments) > len(parameters):
        raise Error(f"{call.function} has too many arguments", call.span, known)
    free = [parameter for parameter in parameters if parameter not in found]
    unnamed = [argument for name, argument in zip(names, call.arguments, strict=True) if name is None]
    return found | dict(zip(free, unnamed, strict=False))


def in_order(call: ir.Call, parameters: Sequence[str]) -> ir.Call:
    """The call with its arguments by position alone."""
    if not call.names:
        return call
    given = matched(call, parameters)
    if missing := [parameter for parameter in parameters if parameter not in given]:
        raise Error(f"{call.function} needs its argument {missing[0]}", call.span)
    return replace(call, arguments=tuple(given[parameter] for parameter in parameters), names=())


def fitting_form(call: ir.Call, given: Arguments, forms: Sequence[str]) -> ir.Expression:
    """The template that uses exactly the given arguments."""
    for form in map(template, forms):
        if ir.names(form) == given.keys():
            return form
    ways = (
        dict.fromkeys(part.name for part in ir.walk(template(form)) if isinstance(part, ir.Variable))
        for form in forms
    )
    raise Error(
        f"NIMBLE's {call.function} cannot be given by {', '.join(given) or 'no arguments'}",
        call.span,
        "It takes " + " or ".join(f"({', '.join(way)})" for way in ways) + ".",
    )


def number(expression: ir.Expression | None) -> float | None:
    """The value, if it is written as a number."""
    match expression:
        case ir.Number(value):
            return value
        case ir.Call("neg", (ir.Number(value),)):
            return -value
    return None


@dataclass(frozen=True)
class Filler:
    """Puts arguments into templates, and tidies the result, since people read it in converted models."""

    span: Span  # of the user's call, at which every message about the result will point
    never_negative: Callable[[ir.Expression], bool] = lambda expression: False

    def fill(self, form: str | ir.Expression, values: Mapping[str, ir.Expression]) -> ir.Expression:
        filled = self.expand(form, lambda variable: values[variable.name])
        if next(islice(ir.walk(filled), MOST_PARTS, None), None):
            raise Error(
                "this call is too large to rewrite",
                self.span,
                "Compute its arguments in statements of their own.",
            )
        return filled

    def expand(
        self, form: str | ir.Expression, value_of: Callable[[ir.Variable], ir.Expression]
    ) -> ir.Expression:
        """`value_of` gets each of the template's variables, with its subscripts already expanded."""
        form = template(form) if isinstance(form, str) else form
        part = replace(ir.map_children(form, lambda child: self.expand(child, value_of)), span=self.span)
        return value_of(part) if isinstance(part, ir.Variable) else self._tidied(part)

    def _tidied(self, expression: ir.Expression) -> ir.Expression:
        match expression:
            case ir.Call("abs", (operand,)) if self.never_negative(operand):
                return operand
            case ir.Call("<", (left, ir.Number(right))) if (value := number(left)) is not None:
                return ir.Number(float(value < right), span=self.span)
            case ir.Call("ifelse", (ir.Number(test), yes, no)):
                return yes if test else no
            case ir.Chain(operands, operators):
                steps = [
                    (symbol, operand)
                    for symbol, operand in zip(operators, operands[1:], strict=True)
                    if number(operand) != NEUTRAL[symbol]
                ]
                if not steps:
                    return operands[0]
                symbols, others = zip(*steps, strict=True)
                return self._folded(replace(expression, operands=(operands[0], *others), operators=symbols))
        return expression

    def _folded(self, chain: ir.Chain) -> ir.Expression:
        values = [operand.value for operand in chain.operands if isinstance(operand, ir.Number)]
        if len(values) < len(chain.operands) or 0 in values:
            return chain
        steps = zip(chain.operators, values[1:], strict=True)
        value = reduce(lambda total, step: ARITHMETIC[step[0]](total, step[1]), steps, values[0])
        is_plain = 0 <= value < float("inf") and float(f"{value:.{READABLE_DIGITS}g}") == value
        return ir.Number(value, span=self.span) if is_plain else chain
