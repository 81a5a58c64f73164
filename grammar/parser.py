"""Model text in, IR out."""

import math
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from dsl.grammar import ir, syntax_errors
from dsl.grammar.errors import Error, Source, Span, suggestion
from dsl.grammar.files import with_line_feeds
from dsl.grammar.limits import NESTING

LINKS = ("log", "logit", "cloglog", "probit")
SYNONYMS = {"**": "^", "&": "&&", "|": "||"}

# What word processors and PDFs put in place of ASCII. One character for one, so that spans stay true.
LOOKALIKES = str.maketrans(
    dict.fromkeys("\u2212\u2010\u2011\u2012\u2013", "-")
    | dict.fromkeys("\u223c\u02dc\uff5e", "~")
    | {"\u2217": "*", "\u02c6": "^", "\x1a": " "}
)
# Inside a word these stay, so that the error names them.
INVISIBLE = re.compile(r"(?<!\w)[\ufeff\u200b\u2060]|[\ufeff\u200b\u2060](?!\w)")

_GAP = r"(?:\s|#[^\n]*|/\*[\s\S]*?\*/)*+"
_BEFORE_PARENTHESIS = re.compile(_GAP + r"\(")
_ANYWHERE = re.compile("")
# A word is its keyword where the grammar can take that keyword and this pattern follows.
KEYWORDS = {
    **dict.fromkeys(("model", "Model", "MODEL"), ("MODEL", _ANYWHERE)),
    "data": ("DATA", re.compile(_GAP + r"\{")),
    "var": ("VAR", re.compile(_GAP + r"\w")),
    "in": ("IN", _ANYWHERE),
    "for": ("FOR", _BEFORE_PARENTHESIS),
    "if": ("IF", _BEFORE_PARENTHESIS),
    "else": ("ELSE", re.compile(_GAP + r"[{\w]")),
    "constrain": ("CONSTRAIN", re.compile(_GAP + r"[^<=~\[]")),
    **dict.fromkeys("TIC", ("BOUND", _BEFORE_PARENTHESIS)),
}
# WinBUGS skips the `const`, `var`, `data` and `inits` lines that classic BUGS had after `model name;`.
CLASSIC_HEADER = re.compile(
    rf"\A({_GAP}model\s+[\w.]+\s*;)((?:{_GAP}(?:const|var|data|inits)\s(?:#[^\n]*+|[^;{{#])*+;)++)"
)


def as_typed(text: str) -> str:
    return INVISIBLE.sub(" ", text.translate(LOOKALIKES))


def parse(text: str, name: str = "model") -> ir.Program:
    """The model as written, with `:` grouped as JAGS groups it. `dialect.reading` settles its meaning."""
    source = Source(name, with_line_feeds(text))
    plain = CLASSIC_HEADER.sub(lambda header: header[1] + re.sub(".", " ", header[2]), as_typed(source.text))
    try:
        program = ir.Program(**_parse(source, plain, "program"), source=source)
    except Error as fault:
        raise syntax_errors.nimble_function(source) or fault from None
    _check_block_depth(program.data + program.model)
    _check_depth(*ir.expressions(program))
    for expression in ir.walk(*ir.expressions(program)):
        if isinstance(expression, ir.Label):
            raise syntax_errors.label_in_model(expression.span)
    return program


def parse_expression(text: str, name: str = "expression") -> ir.Expression:
    """One expression, such as `mu["hard"] - mu[1]`, with `:` grouped as in JAGS and R."""
    source = Source(name, with_line_feeds(text))
    expression = _parse(source, as_typed(source.text), "expression")
    _check_depth(expression)
    return expression


def _parse(source: Source, plain: str, start: str) -> Any:
    """What the grammar's rule `start` makes of `plain`, which is the source with its positions unchanged."""
    parser = _lark().parse_interactive(plain, start)
    seen: list[Token] = []
    opened: list[Token] = []
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):
            token.value = Span(source, token.start_pos, token.end_pos)
            if token in KEYWORDS:
                keyword, follows = KEYWORDS[token]
                if keyword in parser.choices() and follows.match(plain, token.end_pos):
                    token.type = keyword
            parser.feed_token(token)
            seen.append(token)
            if token in ("(", "[", "{"):
                opened.append(token)
                NESTING.check(len(opened), "this bracket", token.value)
            elif token in (")", "]", "}") and opened:
                opened.pop()
        return parser.feed_eof()
    except UnexpectedCharacters as fault:
        raise syntax_errors.unexpected_character(source, fault.pos_in_stream or 0) from None
    except UnexpectedToken as fault:
        explain = syntax_errors.unexpected_token if start == "program" else syntax_errors.broken_expression
        raise explain(source, fault.token, fault.expected, seen, opened) from None


@cache
def _lark() -> Lark:
    return Lark(
        Path(__file__).with_name("bugs.lark").read_text(encoding="utf-8"),
        start=["program", "expression"],
        parser="lalr",
        lexer="basic",
        keep_all_tokens=True,
        transformer=_ToIR(),
    )


def _check_block_depth(block: tuple[ir.Statement, ...], depth: int = 1) -> None:
    """Loops and `else if` nest without braces too."""
    for statement in block:
        if isinstance(statement, ir.Loop | ir.If):
            NESTING.check(depth, "this block", statement.span)
            _check_block_depth(statement.body, depth + 1)


def _check_depth(*roots: ir.Expression) -> None:
    """Operators nest without brackets (`a^b^c`, `a && b && c`), and later stages recurse."""
    limit = NESTING.value
    stack = [(root, 1) for root in roots]
    while stack:
        expression, depth = stack.pop()
        if depth > limit:
            NESTING.check(depth, "this expression", expression.span)
        stack.extend((child, depth + 1) for child in ir.children(expression))


def _between(first: Any, last: Any) -> Span:
    """The span from one token or node to another."""
    start, end = (each.value if isinstance(each, Token) else each.span for each in (first, last))
    return Span(start.source, start.start, end.end)


def _nodes(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(each for each in parts if not isinstance(each, Token))


def _statements(parts: tuple[Any, ...]) -> tuple[ir.Statement, ...]:
    """Some of NIMBLE's statements become a list of two."""
    return tuple(
        statement for part in _nodes(parts) for statement in (part if isinstance(part, list) else [part])
    )


class _Body(NamedTuple):
    statements: tuple[ir.Statement, ...]
    span: Span
    braced: bool


class _Link(NamedTuple):
    name: str
    target: ir.Variable
    span: Span


@v_args(inline=True)
class _ToIR(Transformer):
    """One method for each rule of the grammar. Each token's `value` is its span."""

    def program(self, *blocks: dict[str, Any]) -> dict[str, Any]:
        return {name: content for block in blocks for name, content in block.items()}

    def model(self, *parts: Any) -> dict[str, Any]:
        return {"model": _nodes(parts)[0].statements}

    def nimble_code(self, *parts: Any) -> dict[str, Any]:
        return self.model(*parts) | {"in_nimble_code": True}

    def data(self, _: Token, block: _Body) -> dict[str, Any]:
        return {"data": block.statements}

    def declarations(self, *parts: Any) -> dict[str, Any]:
        return {"declarations": _nodes(parts)}

    def block(self, *parts: Any) -> _Body:
        return _Body(_statements(parts), _between(parts[0], parts[-1]), braced=True)

    def body(self, content: Any) -> _Body:
        if isinstance(content, _Body):
            return content
        statements = _statements((content,))
        return _Body(statements, _between(statements[0], statements[-1]), braced=False)

    def subscripts(self, *parts: Any) -> tuple:
        return parts

    arrow = subscripts

    def link(self, name: Token, _: Token, target: ir.Variable, closing: Token) -> _Link:
        if name not in LINKS:
            hint = suggestion(name, list(LINKS)) or syntax_errors.LEFT_SIDES
            raise Error(f"{name} cannot stand on the left of `<-` or `~`", name.value, hint)
        return _Link(str(name), target, _between(name, closing))

    def stochastic(self, left: ir.Variable | _Link, _: Token, *right: Any) -> list[ir.Statement]:
        """As in NIMBLE, `logit(p) ~ d` gives the distribution to a new node `logit_p`."""
        call, *bounds = right if isinstance(right[0], ir.Call) else right[0]
        span = _between(left, (call, *bounds)[-1])
        if isinstance(left, ir.Variable):
            return [ir.Stochastic(left, call, tuple(bounds), span=span)]
        linear = replace(left.target, name=f"{left.name}_{left.target.name}")
        return [
            ir.Stochastic(linear, call, tuple(bounds), span=span),
            ir.Deterministic(left.target, linear, left.name, span=span),
        ]

    def truncated(self, kind: Token, *parts: Any) -> tuple[ir.Call, ir.Bounds]:
        """NIMBLE's `T(d(...), a, b)`, which it also spells with `I`."""
        if kind == "C":
            raise Error("C(,) stands after its distribution", kind.value, "Write x ~ dnorm(0, 1) C(0, ).")
        call, lower, upper, *_ = *_nodes(parts), None, None
        return call, ir.Bounds("T", lower, upper, span=_between(kind, parts[-1]))

    def bounds(self, kind: Any, *parts: Any) -> ir.Bounds:
        lower, upper = _nodes(parts)
        return ir.Bounds(kind[:], lower, upper, span=_between(kind, parts[-1]))

    def deterministic(self, left: ir.Variable | _Link, _: tuple, value: ir.Expression) -> ir.Deterministic:
        target, link = (left, None) if isinstance(left, ir.Variable) else (left.target, left.name)
        return ir.Deterministic(target, value, link, span=_between(left, value))

    def constrain(self, keyword: Token, *parts: Any) -> ir.Constrain:
        return ir.Constrain(parts[::2], tuple(map(str, parts[1::2])), span=_between(keyword, parts[-1]))

    def loop(self, keyword: Token, _: Token, counter: Token, *parts: Any) -> ir.Loop:
        values, body = _nodes(parts)
        return ir.Loop(
            str(counter), values, body.statements, span=_between(keyword, body), braced=body.braced
        )

    def conditional(self, keyword: Token, *parts: Any) -> list[ir.If]:
        condition, body, *otherwise = _nodes(parts)
        if not otherwise:
            return [ir.If(condition, body.statements, span=_between(keyword, body))]
        opposite = ir.compared_with_zero(condition, "==")
        return [
            ir.If(ir.truth(condition), body.statements, span=_between(keyword, body)),
            ir.If(opposite, otherwise[0].statements, span=_between(parts[-2], otherwise[0])),
        ]

    def variable(self, name: Token, subscripts: tuple | None = None) -> ir.Variable:
        if subscripts is None:
            return ir.Variable(str(name), span=name.value)
        return ir.Variable(str(name), _nodes(subscripts), span=_between(name, subscripts[-1]))

    def slot(self, content: ir.Expression | None = None) -> ir.Expression | None:
        return content

    def expression(self, content: ir.Expression) -> ir.Expression:
        return content

    def label(self, token: Token) -> ir.Label:
        # From the source, since a label's dashes and the like are its own and must not become ASCII.
        return ir.Label(token.value.text[1:-1], span=token.value)

    def argument(self, *parts: Any) -> tuple[str | None, ir.Expression]:
        return str(parts[0]) if len(parts) > 1 else None, parts[-1]

    def call(self, function: Token, *parts: Any) -> ir.Call:
        names = tuple(name for name, _ in _nodes(parts))
        arguments = tuple(value for _, value in _nodes(parts))
        return ir.Call(
            str(function), arguments, names=names if any(names) else (), span=_between(function, parts[-1])
        )

    def indexed(self, array: ir.Expression, subscripts: tuple) -> ir.Indexed:
        return ir.Indexed(array, _nodes(subscripts), span=_between(array, subscripts[-1]))

    def binary(self, left: ir.Expression, operator: Token, right: ir.Expression) -> ir.Call:
        return ir.Call(SYNONYMS.get(operator, str(operator)), (left, right), span=_between(left, right))

    def negated(self, sign: Token, operand: ir.Expression) -> ir.Call:
        return replace(ir.compared_with_zero(operand, "=="), span=_between(sign, operand))

    def chain(self, *parts: Any) -> ir.Chain:
        return ir.Chain(parts[::2], tuple(map(str, parts[1::2])), span=_between(parts[0], parts[-1]))

    def range_of(self, first: ir.Expression, _: Token, last: ir.Expression) -> ir.Range:
        return ir.Range(first, last, span=_between(first, last))

    def sign(self, sign: Token, operand: ir.Expression) -> ir.Expression:
        return ir.Call("neg", (operand,), span=_between(sign, operand)) if sign == "-" else operand

    def number(self, token: Token) -> ir.Number:
        if math.isinf(value := float(token.removesuffix("L"))):
            raise Error("this number is too large", token.value, "The largest is about 1.8E308.")
        return ir.Number(value, span=token.value)

    def parenthesized(self, opening: Token, inner: ir.Expression, closing: Token) -> ir.Expression:
        span = _between(opening, closing)
        if isinstance(inner, ir.Range | ir.Chain):
            return replace(inner, span=span, parenthesized=True)
        return replace(inner, span=span)
