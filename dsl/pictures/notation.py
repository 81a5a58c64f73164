"""BUGS text as it is set in a paper, in Graphviz's markup: Greek letters, italics and subscripts."""

import html
import re
import textwrap
import unicodedata
from collections import Counter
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
ITALIC, UPRIGHT, LOWER, RAISE = "\x01\x02\x03\x04"
MARKUP = {
    ITALIC: "<i>",
    UPRIGHT: "</i>",
    LOWER: "<sub>",
    RAISE: "</sub>",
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


class Notation:
    """`mu_alpha` gets a subscript, unless it could then pass for an element of `mu` or for `mu.alpha`."""

    def __init__(self, program: ir.Program) -> None:
        variables = [each for each in ir.walk(*ir.expressions(program)) if isinstance(each, ir.Variable)]
        arrays = {each.name for each in variables if each.subscripts}
        self._names = {each.name for each in variables}
        parts = {
            name: (found[1], found[2] or found[3]) for name in self._names if (found := NAME.fullmatch(name))
        }
        uses = Counter(parts.values())
        self._parts = {
            name: (head, tail)
            for name, (head, tail) in parts.items()
            if (head in GREEK or len(head) == 1) and head not in arrays and uses[head, tail] == 1
        }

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
        if not isinstance(expression, ir.Variable):
            return ir.map_children(expression, self._marked)
        head, *lowered = map(self._spelling, self._parts.get(expression.name, (expression.name,)))
        if any(slots := expression.subscripts or ()):
            lowered += [self._slot(each) if each else "\N{BULLET}" for each in slots]
        subscript = f"{LOWER}{','.join(lowered)}{RAISE}" if lowered else ""
        return replace(expression, name=f"{ITALIC}{head}{subscript}{UPRIGHT}", subscripts=None)

    def _slot(self, subscript: ir.Expression) -> str:
        text = format_expression(subscript).replace(" ", "")
        return self._spelling(text) if text in self._names else text

    def _spelling(self, name: str) -> str:
        return name if _greek(name) in self._names else _greek(name)
