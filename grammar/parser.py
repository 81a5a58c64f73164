"""Model text in, IR out."""

import math
import re
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from dsl.grammar import ir, syntax_errors
from dsl.grammar.errors import Error, Source, Span, suggestion
from dsl.grammar.files import with_line_feeds
from dsl.grammar.limits import NESTING

LINKS = ("log", "logit", "cloglog", "probit")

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
    program = ir.Program(**_parse(source, plain, "program"), source=source)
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


@v_args(inline=True)
class _ToIR(Transformer):
    """One method for each rule of the grammar. Each token's `value` is its span."""

    def program(self, *blocks: dict[str, tuple]) -> dict[str, tuple]:
        return {name: content for block in blocks for name, content in block.items()}

    def model(self, *parts: Any) -> dict[str, tuple]:
        return {"model": _nodes(_nodes(parts)[0])}

    def data(self, _: Token, block: tuple) -> dict[str, tuple]:
        return {"data": _nodes(block)}

    def declarations(self, *parts: Any) -> dict[str, tuple]:
        return {"declarations": _nodes(parts)}

    def block(self, *parts: Any) -> tuple:
        return parts

    subscripts = arrow = link = block

    def stochastic(self, target: ir.Variable, _: Token, call: ir.Call, *bounds: ir.Bounds) -> ir.Stochastic:
        return ir.Stochastic(target, call, bounds, span=_between(target, (call, *bounds)[-1]))

    def bounds(self, kind: Any, *parts: Any) -> ir.Bounds:
        lower, upper = _nodes(parts)
        return ir.Bounds(kind[:], lower, upper, span=_between(kind, parts[-1]))

    def deterministic(self, left: Any, _: tuple, value: ir.Expression) -> ir.Deterministic:
        if isinstance(left, ir.Variable):
            return ir.Deterministic(left, value, span=_between(left, value))
        link, _, target, _ = left
        if link not in LINKS:
            raise Error(
                f"{link} cannot stand on the left of `<-`",
                link.value,
                suggestion(link, list(LINKS)) or syntax_errors.LEFT_SIDES,
            )
        return ir.Deterministic(target, value, str(link), span=_between(link, value))

    def constrain(self, keyword: Token, *parts: Any) -> ir.Constrain:
        return ir.Constrain(parts[::2], tuple(map(str, parts[1::2])), span=_between(keyword, parts[-1]))

    def loop(self, keyword: Token, _: Token, counter: Token, *parts: Any) -> ir.Loop:
        values, block = _nodes(parts)
        return ir.Loop(str(counter), values, _nodes(block), span=_between(keyword, block[-1]))

    def conditional(self, keyword: Token, *parts: Any) -> ir.If:
        condition, block = _nodes(parts)
        return ir.If(condition, _nodes(block), span=_between(keyword, block[-1]))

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

    def call(self, name: Token, *parts: Any) -> ir.Call:
        return ir.Call(str(name), _nodes(parts), span=_between(name, parts[-1]))

    def binary(self, left: ir.Expression, operator: Token, right: ir.Expression) -> ir.Call:
        return ir.Call("^" if operator == "**" else str(operator), (left, right), span=_between(left, right))

    def chain(self, *parts: Any) -> ir.Chain:
        return ir.Chain(parts[::2], tuple(map(str, parts[1::2])), span=_between(parts[0], parts[-1]))

    def range_of(self, first: ir.Expression, _: Token, last: ir.Expression) -> ir.Range:
        return ir.Range(first, last, span=_between(first, last))

    def sign(self, sign: Token, operand: ir.Expression) -> ir.Expression:
        return ir.Call("neg", (operand,), span=_between(sign, operand)) if sign == "-" else operand

    def number(self, token: Token) -> ir.Number:
        if math.isinf(value := float(token)):
            raise Error("this number is too large", token.value, "The largest is about 1.8E308.")
        return ir.Number(value, span=token.value)

    def parenthesized(self, opening: Token, inner: ir.Expression, closing: Token) -> ir.Expression:
        span = _between(opening, closing)
        if isinstance(inner, ir.Range | ir.Chain):
            return replace(inner, span=span, parenthesized=True)
        return replace(inner, span=span)
