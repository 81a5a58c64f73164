"""NIMBLE's dialect, rewritten as plain BUGS that means the same in every dialect.

What only NIMBLE takes, such as `dnorm(0, sd = 2)`, has one reading and is rewritten in any model. A few texts
mean one thing in NIMBLE and another elsewhere, and are rewritten only in a model known to be NIMBLE's.
Rewriting the result again changes nothing. The parser has already dealt with NIMBLE's mere syntax.
"""

import re
from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import count

from dsl.grammar import ir
from dsl.grammar.errors import Error, Span
from dsl.grammar.nimble import distributions, ecology, functions
from dsl.grammar.nimble.templates import Filler, in_order, number
from dsl.grammar.printer import without_comments

__all__ = ["in_order", "lowered", "lowered_expression", "own_syntax", "refuse_two_readings"]

# The functions that neither BUGS nor JAGS has.
NAMES = {
    *("expit", "iprobit", "lgamma", "lfactorial", "gamma", "factorial", "cube", "log1p", "floor", "ceiling"),
    *(
        "pmin",
        "pmax",
        "pow_int",
        "%%",
        "%/%",
        "var",
        "any",
        "all",
        "chol",
        "solve",
        "forwardsolve",
        "backsolve",
    ),
    *("diag", "asRow", "asCol", "stick_breaking", "CAR_calcNumIslands", "carMinBound", "carMaxBound"),
}
# T(d, a, b), a link before `~`, else, a subscript on an expression, and R's !, & and |.
SYNTAX = re.compile(r"~\s*[TI]\s*\(|\)\s*[~\[]|\}\s*else\b|!(?!=)|(?<![&|])[&|](?![&|])")
CONSTANTS = {"TRUE": "1", "FALSE": "0", "Inf": "1 / 0"}
POSITIVE_DISTRIBUTIONS = {
    "dgamma",
    "dinvgamma",
    "dexp",
    "dlnorm",
    "dbeta",
    "dweib",
    "dhalfflat",
    "dhalfcauchy",
}
POSITIVE_FUNCTIONS = {"exp", "sqrt", "abs"}

Block = tuple[ir.Statement, ...]


def _calls(program: ir.Program) -> Iterator[tuple[ir.Call, bool]]:
    """Every call, and whether it stands on the right of `~`."""
    for statement in ir.statements(program.data + program.model):
        if isinstance(statement, ir.Stochastic):
            yield statement.distribution, True
        yield from ((part, False) for part in ir.walk(*ir.parts(statement)) if isinstance(part, ir.Call))


def own_syntax(program: ir.Program) -> Span | None:
    """Some place that only NIMBLE could parse."""
    if found := SYNTAX.search(without_comments(program.source.text)):
        return Span(program.source, *found.span())
    spans = [call.span for call, _ in _calls(program) if call.names]
    loops = (statement for statement in ir.statements(program.model) if isinstance(statement, ir.Loop))
    return next(iter(spans + [loop.span for loop in loops if not loop.braced]), None)


def _is_nimbles(call: ir.Call) -> bool:
    name = call.function
    return (
        name in NAMES
        or name in distributions.OWN
        or name in ecology.TABLE
        or functions.is_standard_case(call)
    )


def refuse_two_readings(program: ir.Program, registered: Container[str] = ()) -> None:
    """For a model outside `nimbleCode` whose dialect was not given, but which looks like NIMBLE's."""
    calls = [(call, is_prior) for call, is_prior in _calls(program) if call.function not in registered]
    borrowed = (call.span for call, _ in calls if _is_nimbles(call))
    clue = own_syntax(program) or next(borrowed, None)
    is_bare = without_comments(program.source.text).lstrip().startswith("{")  # which JAGS does not take
    for call, is_prior in calls:
        if is_prior and clue and call.function == distributions.TWO_READINGS:
            readings, other = "sums to zero in WinBUGS, and does not in NIMBLE", "winbugs"
        elif not is_prior and (clue or is_bare) and functions.has_two_readings(call):
            readings, other = "takes BUGS's arguments in JAGS, and R's in NIMBLE", "jags"
        else:
            continue
        reason = (
            f"Line {clue.line} is in NIMBLE's dialect"
            if clue
            else "NIMBLE's models have no `model` before the brace"
        )
        raise Error(
            f"{call.function} has two readings: it {readings}",
            call.span,
            f"{reason}. Pass dialect='nimble' or dialect='{other}' (--dialect on the command line).",
        )


def lowered(program: ir.Program, is_nimble: bool, registered: Container[str] = ()) -> ir.Program:
    """`registered` are the names that the user has given a meaning, which come before NIMBLE's."""
    lowering = _Lowering(program, is_nimble, registered)
    return replace(
        program, data=lowering.block(program.data), model=lowering.block(program.model), in_nimble_code=False
    )


def lowered_expression(
    expression: ir.Expression, program: ir.Program, is_nimble: bool, registered: Container[str]
) -> ir.Expression:
    """An expression about a model's nodes, read as that model would read it."""
    return _Lowering(program, is_nimble, registered).expression(expression)


class _Lowering:
    def __init__(self, program: ir.Program, is_nimble: bool, registered: Container[str]) -> None:
        self.is_nimble, self.registered = is_nimble, registered
        self.statements = list(ir.statements(program.data + program.model))
        self.taken = ir.names(*ir.expressions(program))
        self.taken |= {loop.counter for loop in self.statements if isinstance(loop, ir.Loop)}

    def block(self, block: Block, counters: tuple[str, ...] = ()) -> Block:
        return tuple(part for statement in block for part in self._statement(statement, counters))

    def _statement(self, statement: ir.Statement, counters: tuple[str, ...]) -> Block:
        statement = ir.map_expressions(statement, self.expression)
        match statement:
            case ir.Loop(counter, _, body):
                return (replace(statement, body=self.block(body, (*counters, counter))),)
            case ir.If(condition, body):
                condition = ir.truth(condition) if self.is_nimble else condition
                return (replace(statement, condition=condition, body=self.block(body, counters)),)
            case ir.Stochastic():
                return self._stochastic(statement, counters)
        return (statement,)

    def _stochastic(self, statement: ir.Stochastic, counters: tuple[str, ...]) -> Block:
        if self.is_nimble:  # where I(,) is T(,)
            bounds = (
                replace(limits, kind="T") if limits.kind == "I" else limits for limits in statement.bounds
            )
            statement = replace(statement, bounds=tuple(bounds))
        call = statement.distribution
        if call.function in self.registered:
            return (statement,)
        if call.function in ecology.TABLE:
            return ecology.written_out(statement, counters, self._unused)
        if call.function == "dconstraint":
            return (distributions.constraint(statement),)
        if call.function == "dhalfflat":
            return (distributions.half_flat(statement),)
        plain = distributions.plain_call(call, Filler(call.span, self._never_negative), self.is_nimble)
        return (replace(statement, distribution=plain),)

    def expression(self, expression: ir.Expression) -> ir.Expression:
        expression = ir.map_children(expression, self.expression)
        match expression:
            case ir.Variable(name, None) if self.is_nimble and name in CONSTANTS:
                return Filler(expression.span).fill(CONSTANTS[name], {})
            case ir.Call(function) if function not in self.registered:
                return functions.plain_call(
                    expression, Filler(expression.span, self._never_negative), self.is_nimble
                )
        return expression

    def _unused(self, stem: str) -> str:
        candidates = (f"{stem}{suffix if suffix > 1 else ''}" for suffix in count(1))
        name = next(candidate for candidate in candidates if candidate not in self.taken)
        self.taken.add(name)
        return name

    def _never_negative(self, expression: ir.Expression) -> bool:
        """Whether the text alone shows it. If not, a standard deviation just keeps its `abs`."""
        if not isinstance(expression, ir.Variable):
            return _is_positive_form(expression)
        definitions = [
            statement
            for statement in self.statements
            if isinstance(statement, ir.Stochastic | ir.Deterministic)
            and statement.target.name == expression.name
        ]
        return bool(definitions) and all(map(_defines_positive, definitions))


def _is_positive_form(expression: ir.Expression | None) -> bool:
    if isinstance(expression, ir.Call) and expression.function in POSITIVE_FUNCTIONS:
        return True
    value = number(expression)
    return value is not None and value >= 0


def _defines_positive(statement: ir.Stochastic | ir.Deterministic) -> bool:
    if isinstance(statement, ir.Deterministic):
        return statement.link is not None or _is_positive_form(statement.value)
    call = statement.distribution
    lower_limits = [limits.lower for limits in statement.bounds if limits.kind == "T"]
    if call.function == "dunif" and not call.names:
        lower_limits += call.arguments[:1]
    return call.function in POSITIVE_DISTRIBUTIONS or any(map(_is_positive_form, lower_limits))
