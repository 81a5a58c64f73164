"""Turns the point where parsing stopped into an error that names the likely cause."""

import re
import unicodedata
from collections.abc import Collection

from lark import Token

from dsl.grammar.errors import Error, Source, Span

CLOSERS = {"(": ")", "[": "]", "{": "}"}
FORM = (
    "A model has the form `model { ... }`; JAGS's `var ...;` and `data { ... }` may come before it. "
    "NIMBLE's has the form `nimbleCode({ ... })`."
)
LEFT_SIDES = (
    "The link functions are log, logit, cloglog and probit, and subscripts go in square brackets. "
    "OpenBUGS's `D(x, t) <-` and `F(x) <-`, for differential equations and integrals, are not supported."
)
NIMBLE_FUNCTION = re.compile(r"(?m)^[ \t]*+([\w.]++)\s*+(?:<-|=)\s*+(?:nimble::)?nimbleFunction\b")
CHARACTER_HINTS = {
    "$": "NIMBLE's lists, as in `eigen(x)$values`, are not supported.",
    "%": "Comments start with `#`. The matrix product is `%*%`.",
    "_": "A name starts with a letter.",
    "\u2190": "Type the arrow as `<-`.",
    "\u00d7": "Multiplication is `*`.",
    **dict.fromkeys("\"'`", "This quote is never closed on its line."),
}


def unexpected_character(source: Source, position: int) -> Error:
    if number := re.compile(r"\.?[0-9][\w.]*").match(source.text, position):
        return Error(
            f"{number[0][:40]} is not a number",
            Span(source, position, number.end()),
            "Numbers look like 12, 0.5 or 1.0E-6. A product needs its `*`, and a name starts with a letter.",
        )
    character = source.text[position]
    shown = f"`{character}` " if character.isprintable() else ""
    if not (character.isascii() and shown):
        shown += f"(U+{ord(character):04X} {unicodedata.name(character, 'control character')}) "
    return Error(
        f"the character {shown}has no meaning in BUGS",
        Span(source, position, position + 1),
        CHARACTER_HINTS.get(character, "Delete it or type it again in plain text. Comments start with `#`."),
    )


def unexpected_token(
    source: Source, token: Token, expected: Collection[str], seen: list[Token], opened: list[Token]
) -> Error:
    """`seen` are the tokens before this one, and `opened` the brackets among them that are still open."""
    if token.type == "$END":
        if opened:
            return _unclosed(opened[-1], seen)
        return Error(f"{source.name} holds no model", seen[-1].value if seen else None, FORM)
    if token.type == "STRING" and opened:
        return label_in_model(token.value)
    if not opened:
        return _outside_blocks(token, expected, seen)
    bracket, previous = opened[-1], seen[-1]
    if cause := _known_slip(token, expected, seen, bracket):
        return cause
    if bracket != "{" and token != CLOSERS[bracket] and _is_complete(previous):
        starts_line = token.line != previous.line
        if starts_line or token in ("}", ")", "]", "{", "~", "<-", ";"):
            return _unclosed(bracket, seen)
    wanted = _describe(expected, bracket)
    if token.line != previous.line and "TILDE" in expected:
        return Error(f"expected {wanted} after `{previous}`", previous.value, "Comments start with `#`.")
    return Error(f"expected {wanted} after `{previous}`, but found `{token}`", token.value, _hint(expected))


def broken_expression(
    source: Source, token: Token, expected: Collection[str], seen: list[Token], opened: list[Token]
) -> Error:
    """The same for a lone expression."""
    form = 'An expression has the form `mu[2] - mu[1]`, `exp(b)` or `mu["hard"]`.'
    if token.type != "$END":
        place = f"after `{seen[-1]}`" if seen else "at the start"
        return Error(f"`{token}` cannot stand {place}", token.value, form)
    if opened:
        return _unclosed(opened[-1], seen)
    if seen:
        return Error(f"something is missing after `{seen[-1]}`", seen[-1].value, form)
    return Error(f"the {source.name} is empty", None, form)


def nimble_function(source: Source) -> Error | None:
    """The likely reason why a text did not parse, if it defines one."""
    if not (found := NIMBLE_FUNCTION.search(source.text)):
        return None
    return Error(
        f"{found[1]} is a nimbleFunction, which is R code and cannot be run here",
        Span(source, found.start(1), found.end()),
        "Write it in Python, and add it with dsl.register_distribution or dsl.register_function. "
        "Then pass the nimbleCode block alone.",
    )


def label_in_model(span: Span) -> Error:
    return Error(
        "a model's own text holds no quoted text",
        span,
        "Use a number, or a variable that the data supply. Labels serve in a fit's subscripts: "
        """fit['mu["hard"]'].""",
    )


def _is_complete(token: Token) -> bool:
    return token.type in ("NAME", "NUMBER") or token in (")", "]")


def _unclosed(bracket: Token, seen: list[Token]) -> Error:
    closer = CLOSERS[bracket]
    hint = f"Add the missing `{closer}`."
    if bracket == "{" and (suspect := _closed_by_outer_brace(seen)):
        hint += f" By its indentation, it belongs to the block that opens on line {suspect.value.line}."
    return Error(f"this `{bracket}` is never closed by a `{closer}`", bracket.value, hint)


def _closed_by_outer_brace(seen: list[Token]) -> Token | None:
    """The first `{` whose `}` starts a line further left than the line that opened it."""
    indents: dict[int | None, int] = {}
    stack = []
    for token in seen:
        indent = indents.setdefault(token.line, token.column or 0)
        if token == "{":
            stack.append(token)
        elif token == "}" and stack and indents[(opening := stack.pop()).line] > indent == token.column:
            return opening
    return None


def _outside_blocks(token: Token, expected: Collection[str], seen: list[Token]) -> Error:
    if "}" not in seen or "LBRACE" in expected:
        return Error(f"expected the start of a model, but found `{token}`", token.value, FORM)
    closing = next(each for each in reversed(seen) if each == "}")
    return Error(
        f"found `{token}` after the `}}` on line {closing.value.line}, which ends the model",
        token.value,
        "If the model goes on, that `}` is one too many. Otherwise move this text, or start it with `#`.",
    )


def _known_slip(token: Token, expected: Collection[str], seen: list[Token], bracket: Token) -> Error | None:
    previous = seen[-1]
    if previous == "/" and token in ("*", "**"):
        return Error("this comment is never closed", previous.value, "End it with `*/`.")
    if token == "/" and (previous == "/" or "RBRACE" in expected):
        return Error("`//` does not start a comment", token.value, "Comments start with `#`.")
    if "else" in (previous, token) and previous.type != "ELSE" and bracket == "{":
        hint = "Write `if (test) { ... } else { ... }`, or choose a value with `ifelse(test, a, b)`."
        return Error("this `else` follows no `if`", (token if token == "else" else previous).value, hint)
    if token == "," and bracket == "(" and set(expected) <= {"RPAR", "LSQB", "COMMA"}:
        return Error("only a link function of one node can stand on the left", bracket.value, LEFT_SIDES)
    if token == "=" and bracket != "{":
        return Error("`=` cannot stand here", token.value, "It names an argument of a call; `==` compares.")
    if token == "<-" and "LESSTHAN" in expected and token.line == bracket.line and bracket != "{":
        return Error(
            "`<-` cannot stand inside brackets",
            token.value,
            f"Close the `{bracket}` first. To compare with a negative number, write `< -` with a space.",
        )
    return None


def _describe(expected: Collection[str], bracket: Token) -> str:
    if "NUMBER" in expected:
        return "a name, a number or `(`"
    if "TILDE" in expected or "EQUAL" in expected:
        return "`~` or `<-`"
    if "LBRACE" in expected:
        return "`{`"
    if "IN" in expected:
        return "`in`"
    if bracket != "{":
        return f"an operator, `,` or `{CLOSERS[bracket]}`" if "PLUS" in expected else "a name, `,` or `)`"
    if "RBRACE" in expected:
        return "a statement or `}`"
    if "LESSTHAN" in expected:
        return "`<`, `<=`, `>` or `>=`"
    return "a distribution" if "NAME" in expected else "`(`"


def _hint(expected: Collection[str]) -> str:
    if "LBRACE" in expected or "IN" in expected:
        return "A loop has the form `for (i in 1:N) { ... }`."
    return "A statement has the form `y[i] ~ dnorm(mu[i], tau)` or `mu[i] <- a + b * x[i]`."
