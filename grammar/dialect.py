"""What a model's text says about its dialect, and how each dialect reads it."""

import re
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import cast

from dsl.grammar import ir, nimble
from dsl.grammar.errors import Span
from dsl.grammar.printer import COMMENT, format_expression, is_operator, without_comments

WINBUGS_HEADER = re.compile(r"(?<![\w.])(model\s*;|model\s+\w|(Model|MODEL)\s*\{)")
WINBUGS_DISTRIBUTIONS = re.compile(
    r"dflat|dloglik|dgev|dgpar|dweib3|dgeom[01]?|gen\.gamma|mv\.car|dpois\.conv|(car|spatial)\..+"
)
JAGS_DISTRIBUTIONS = re.compile(
    r"dinterval|dround|d?sum|dnt|dn?chisq|dnchisqr|dweibull|dgen\.gamma|dn?binom|dbetabin(om)?|dnormmix"
    r"|dsample|dmnorm\.vcov|dwieners|(dscaled|dordered)\..+"
)
WINBUGS_FUNCTIONS = re.compile(
    r"cut|ranked|cumulative|density|deviance|gammap|softplus|eigen\.vals|m(in|ax)\.bound"
    r"|(cdf|pdf|dev|replicate)\..+|(post|prior)\.p\.value"
)
JAGS_FUNCTIONS = re.compile(
    r"ifelse|c|t|length|dim|rep|order|mexp|a(sin|cos|tan)h?|dlogwiener|dwiener|logdensity\..+"
    r"|[dpq](beta|bin|n?chisqr|dexp|exp|f|gamma|gen\.gamma|hyper|lnorm|logis|negbin|norm|n?t|par|pois|weib)"
)
# Functions and distributions whose first argument is an array, which WinBUGS writes with brackets.
TAKES_ARRAY = {"sum", "prod", "mean", "sd", "inprod", "sort", "rank", "inverse", "logdet"}
TAKES_ARRAY |= {"dcat", "dmulti", "ddirch", "ddirich", "dmnorm", "dmt", "dwish"}
WHOLE = ("neg", "min", "max")  # functions whose arguments stay whole numbers in a WinBUGS subscript

Clue = tuple[ir.Dialect, Span]


def evidence(program: ir.Program) -> tuple[Span | None, Span | None]:
    """The first construct that only the WinBUGS family accepts, and the first that only JAGS accepts."""
    clues = sorted(_clues(program), key=lambda clue: clue[1].start)
    winbugs, jags = (next((span for d, span in clues if d == each), None) for each in ("winbugs", "jags"))
    return winbugs, jags


def indicated(program: ir.Program, registered: Container[str] = ()) -> ir.Dialect | None:
    """The dialect that the text points to, if it points to just one.

    Only `nimbleCode` is proof of NIMBLE, since anyone may borrow `sd = 2` or `expit` for a BUGS model. Such
    a model is refused if NIMBLE and JAGS read it differently, and left to the other evidence if BUGS and
    JAGS do.
    """
    if program.in_nimble_code:
        return "nimble"
    nimble.refuse_two_readings(program, registered)
    if nimble.own_syntax(program) and not _depends_on_bugs_or_jags(program):
        return "nimble"
    winbugs, jags = evidence(program)
    return None if bool(winbugs) == bool(jags) else "winbugs" if winbugs else "jags"


def _depends_on_bugs_or_jags(program: ir.Program) -> bool:
    priors = [statement for statement in ir.statements(program.model) if isinstance(statement, ir.Stochastic)]
    calls = [*(prior.distribution for prior in priors), *ir.walk(*ir.expressions(program))]
    return (
        first_difference(program) is not None
        or any(bounds.kind == "I" for prior in priors for bounds in prior.bounds)
        or any(isinstance(call, ir.Call) and call.function in ("dhyper", "interp.lin") for call in calls)
    )


def reading(program: ir.Program, dialect: ir.Dialect, registered: Container[str] = ()) -> ir.Program:
    """The program as one dialect understands it, in a form that means the same in all.

    WinBUGS gives `:` the lowest precedence, and divides whole numbers in subscripts. NIMBLE's extensions
    become plain BUGS, but for the names that the user has `registered` a meaning for.
    """
    if dialect == "winbugs":
        program = replace(program, model=_read_block(program.model), data=_read_block(program.data))
    return nimble.lowered(program, dialect == "nimble" or program.in_nimble_code, registered)


def first_difference(program: ir.Program) -> tuple[Span, str, str] | None:
    """The first subscript or loop range with two readings: its place, WinBUGS's reading and JAGS's."""
    return next(differences(program), None)


def differences(program: ir.Program) -> Iterator[tuple[Span, str, str]]:
    for statement in ir.statements(program.data + program.model):
        indices = list(ir.inputs(statement)) if isinstance(statement, ir.Loop | ir.If) else []
        for expression in ir.walk(*ir.parts(statement)):
            if isinstance(expression, ir.Variable):
                indices += ir.children(expression)
        for index in indices:
            if (winbugs := _read_index(index)) != index:
                yield index.span, format_expression(winbugs), format_expression(index)


def _read_block(block: tuple[ir.Statement, ...]) -> tuple[ir.Statement, ...]:
    return tuple(map(_read_statement, block))


def _read_statement(statement: ir.Statement) -> ir.Statement:
    if isinstance(statement, ir.Loop):
        return replace(statement, values=_read_index(statement.values), body=_read_block(statement.body))
    if isinstance(statement, ir.If):
        return replace(
            statement, condition=_read_index(statement.condition), body=_read_block(statement.body)
        )
    return ir.map_expressions(statement, _read)


def _read(expression: ir.Expression) -> ir.Expression:
    return ir.map_children(expression, _read_index if isinstance(expression, ir.Variable) else _read)


def _read_index(index: ir.Expression) -> ir.Expression:
    if isinstance(index, ir.Chain) and len(list(_exposed_ranges(index))) == 1:
        index = _widen(index)
    return _whole_arithmetic(index)


def _exposed_ranges(expression: ir.Expression) -> Iterator[ir.Range]:
    """The ranges that only arithmetic, and no bracket, separates from the top of the expression."""
    if isinstance(expression, ir.Range) and not expression.parenthesized:
        yield expression
    elif isinstance(expression, ir.Chain) and not expression.parenthesized:
        for operand in expression.operands:
            yield from _exposed_ranges(operand)


def _widen(expression: ir.Expression) -> ir.Range:
    """Turn `a + (b:c) * d` into `(a + b):(c * d)`."""
    if not isinstance(expression, ir.Chain):
        return cast(ir.Range, expression)
    operands, operators = expression.operands, expression.operators
    at = next(i for i, operand in enumerate(operands) if any(_exposed_ranges(operand)))
    inner = _widen(operands[at])
    first = _chain((*operands[:at], inner.first), operators[:at])
    return ir.Range(first, _chain((inner.last, *operands[at + 1 :]), operators[at:]), span=expression.span)


def _chain(operands: tuple[ir.Expression, ...], operators: tuple[str, ...]) -> ir.Expression:
    if not operators:
        return operands[0]
    return ir.Chain(operands, operators, span=replace(operands[0].span, end=operands[-1].span.end))


def _whole_arithmetic(index: ir.Expression) -> ir.Expression:
    """Round each quotient down. The arguments of a function such as `round` are real numbers."""
    if isinstance(index, ir.Variable) or (isinstance(index, ir.Call) and index.function not in WHOLE):
        return _read(index)
    index = ir.map_children(index, _whole_arithmetic)
    if not isinstance(index, ir.Chain) or "/" not in index.operators:
        return index
    if any(isinstance(each, ir.Number) and each.value % 1 for each in ir.walk(index)):
        return index
    operands, operators = [index.operands[0]], []
    for operator, operand in zip(index.operators, index.operands[1:], strict=True):
        operands.append(operand)
        operators.append(operator)
        if operator == "/":
            operands, operators = [_floor(_chain(tuple(operands), tuple(operators)))], []
    return _chain(tuple(operands), tuple(operators))


def _floor(quotient: ir.Expression) -> ir.Call:
    """BUGS has no `floor`. `trunc` is wrong below zero, where `round(x)`, floor(x + 0.5), serves."""
    span = quotient.span
    if not any(map(_has_minus, ir.walk(quotient))):
        return ir.Call("trunc", (quotient,), span=span)
    return ir.Call("round", (ir.Chain((quotient, ir.Number(0.5, span=span)), ("-",), span=span),), span=span)


def _has_minus(expression: ir.Expression) -> bool:
    if isinstance(expression, ir.Chain):
        return "-" in expression.operators
    return isinstance(expression, ir.Call) and expression.function == "neg"


def _clues(program: ir.Program) -> Iterator[Clue]:
    source = program.source
    code = without_comments(source.text)
    if header := WINBUGS_HEADER.search(code, 0, code.find("{") + 1):
        yield "winbugs", Span(source, *header.span())
    if found := re.compile(r"(?<![<>=!])=(?!=)").search(code, max(code.find("{"), 0)):
        yield "jags", Span(source, *found.span())
    if comment := next((each for each in COMMENT.finditer(source.text) if each[0][0] == "/"), None):
        yield "jags", Span(source, *comment.span())
    for each in (*program.declarations[:1], *program.data[:1]):
        yield "jags", each.span
    for statement in ir.statements(program.data + program.model):
        yield from _statement_clues(statement)


def _statement_clues(statement: ir.Statement) -> Iterator[Clue]:
    match statement:
        case ir.Constrain():
            return
        case ir.If():
            yield "winbugs", statement.span
        case ir.Loop(values=values) if not any(_exposed_ranges(values)):
            yield "jags", values.span
        case ir.Stochastic(distribution=call, bounds=bounds):
            yield from _call_clues(call, WINBUGS_DISTRIBUTIONS, JAGS_DISTRIBUTIONS)
            yield from (("winbugs", each.span) for each in bounds if each.kind == "C")
            yield from (("jags", each.span) for each in ir.inputs(statement) if not _is_plain(each))
    for expression in ir.walk(*ir.parts(statement)):
        if is_operator(expression):
            yield "jags", expression.span
        elif isinstance(expression, ir.Call):
            yield from _call_clues(expression, WINBUGS_FUNCTIONS, JAGS_FUNCTIONS)


def _is_plain(argument: ir.Expression) -> bool:
    match argument:
        case ir.Number() | ir.Variable() | ir.Call("neg", (ir.Number(),)):
            return True
    return False


def _call_clues(call: ir.Call, winbugs: re.Pattern[str], jags: re.Pattern[str]) -> Iterator[Clue]:
    signature = call.function, len(call.arguments)
    if winbugs.fullmatch(call.function) or signature in (("rank", 2), ("df", 4)):
        yield "winbugs", call.span
    elif jags.fullmatch(call.function) or signature in (("rank", 1), ("df", 2)):
        yield "jags", call.span
    elif call.function in ("max", "min"):
        if len(call.arguments) != 2:
            yield "jags", call.span
    elif call.function in TAKES_ARRAY and call.arguments:
        array = call.arguments[0]
        if not isinstance(array, ir.Variable) or array.subscripts is None:
            yield "jags", array.span
