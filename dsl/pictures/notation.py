"""BUGS text as it is set in a paper, in Graphviz's markup: Greek letters, italics and subscripts."""

import html
import re
import textwrap
import unicodedata
from dataclasses import replace

from dsl.grammar import ir
from dsl.grammar.printer import format_expression, format_statement

LINE_WIDTH = 90
NAME = re.compile(r"([A-Za-z]+)(?:[._](.+)|(\d+))")
GREEK = {
    spelling(unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")): case(letter)
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
    for spelling, case in ((str.lower, str.lower), (str.title, str.upper))
    if case is str.lower or letter in "γδθλξπσφψω"  # the other capitals look Latin
}
# The printer passes these through inside names, and no model can contain them.
ITALIC, END_ITALIC, SUB, END_SUB, SUPER, END_SUPER = "\x01\x02\x03\x04\x05\x06"
THIN_SPACE = "\N{THIN SPACE}"
SYMBOLS = {"phi": "\N{GREEK CAPITAL LETTER PHI}", "sqrt": "\N{SQUARE ROOT}"}
MARKUP = {
    ITALIC: "<i>",
    END_ITALIC: "</i>",
    SUB: "<sub>",
    END_SUB: "</sub>",
    SUPER: "<sup>",
    END_SUPER: "</sup>",
    "&lt;-": "\N{LEFTWARDS ARROW}",
    "&lt;=": "\N{LESS-THAN OR EQUAL TO}",
    "&gt;=": "\N{GREATER-THAN OR EQUAL TO}",
    " * ": " \N{MIDDLE DOT} ",
    "-": "\N{MINUS SIGN}",
}


def _markup(text: str) -> str:
    text = html.escape(text)
    for plain, typeset in MARKUP.items():
        text = text.replace(plain, typeset)
    return text


def _greek(name: str) -> str:
    return re.sub("[A-Za-z]+", lambda word: GREEK.get(word[0], word[0]), name)


def _spaced(name: str) -> str:
    """A name that has to stay on one level has small gaps for its underscores."""
    return re.sub("_+", THIN_SPACE, name)


class Notation:
    """`mu_alpha` gets a subscript, or a superscript if it could pass for an element of `mu` or `mu.alpha`."""

    def __init__(self, program: ir.Program) -> None:
        variables = [part for part in ir.walk(*ir.expressions(program)) if isinstance(part, ir.Variable)]
        arrays = {variable.name for variable in variables if variable.subscripts}
        self._names = {variable.name for variable in variables}
        self._lowered: dict[str, tuple[str, str]] = {}
        self._raised: dict[str, tuple[str, str]] = {}
        for name in sorted(self._names):
            if not (found := NAME.fullmatch(name)):
                continue
            parts = head, _ = found[1], found[2] or found[3]
            if head not in GREEK and len(head) > 1:
                continue  # words, as in `age2` and `log_odds`, stay on one level
            if head not in arrays and parts not in self._lowered.values():
                self._lowered[name] = parts
            elif "_" in name and parts not in self._raised.values():
                self._raised[name] = parts

    def expression(self, expression: ir.Expression) -> str:
        return _markup(format_expression(self._marked(expression)))

    def statement(self, relation: ir.Relation) -> list[str]:
        """Its lines."""
        text = format_statement(ir.map_expressions(relation, self._marked)).removeprefix("constrain ")
        return [
            _markup(line)
            for line in textwrap.wrap(text, LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
        ]

    def plate(self, loop: ir.Loop) -> str:
        counter = self.expression(ir.Variable(loop.counter, span=loop.span))
        if isinstance(loop.values, ir.Range):
            first, last = map(self.expression, ir.children(loop.values))
            return f"{counter} = {first}, \N{HORIZONTAL ELLIPSIS}, {last}"
        return f"{counter} in {self.expression(loop.values)}"

    def _marked(self, expression: ir.Expression) -> ir.Expression:
        """The expression with each variable and power replaced by one name that holds its markup."""
        match expression:
            case ir.Variable():
                return ir.Variable(self._variable(expression), span=expression.span)
            case ir.Call("^" | "pow", (base, exponent)):
                text = format_expression(self._marked(base))
                if not isinstance(base, ir.Variable | ir.Number) or SUPER in text:
                    text = f"({text})"
                return ir.Variable(f"{text}{SUPER}{self._flat(exponent)}{END_SUPER}", span=expression.span)
        return _with_symbol(ir.map_children(expression, self._marked))

    def _variable(self, variable: ir.Variable) -> str:
        name = variable.name
        head, *tail = map(self._spelling, self._lowered.get(name) or self._raised.get(name) or (name,))
        above, below = (tail, []) if name in self._raised else ([], tail)
        if any(slots := variable.subscripts or ()):
            below += [self._flat(slot) if slot else "\N{BULLET}" for slot in slots]
        superscript = f"{SUPER}{above[0]}{END_SUPER}" if above else ""
        subscript = f"{SUB}{','.join(below)}{END_SUB}" if below else ""
        return f"{ITALIC}{head}{superscript}{subscript}{END_ITALIC}"

    def _flat(self, expression: ir.Expression) -> str:
        """For a subscript or an exponent, in which Graphviz cannot lower or raise anything again."""

        def spelt(part: ir.Expression) -> ir.Expression:
            part = _with_symbol(ir.map_children(part, spelt))
            match part:
                case ir.Variable(name):
                    return replace(part, name=self._spelling(name))
                case ir.Call("^" | "pow", (ir.Variable() as base, ir.Number(2))):
                    return ir.Variable(f"{format_expression(base)}\N{SUPERSCRIPT TWO}", span=part.span)
                case ir.Call("^"):
                    return replace(part, function="pow")
            return part

        return format_expression(spelt(expression)).replace(" ", "")

    def _spelling(self, name: str) -> str:
        return _spaced(name if _greek(name) in self._names else _greek(name))


def _with_symbol(expression: ir.Expression) -> ir.Expression:
    if isinstance(expression, ir.Call):
        return replace(expression, function=SYMBOLS.get(expression.function, _spaced(expression.function)))
    return expression
