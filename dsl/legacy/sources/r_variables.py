"""Which variables in an R file plainly still hold what was written for them.

We do not follow what R would compute. A variable is *plainly final* at some place if the last thing above
that place that may change it is its own assignment, `y <- c(1, 3)`. A mention may be a change if it stands
on the changing side of a sign that assigns, as in `y %<>% log`, `y[2] <- NA` and `is.na(y) <- 1`, or
if it is handed to a function that we do not know. So `list(y = y)` and `half <- y / 2` leave it final.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from dsl.grammar.data.r_syntax import NAME
from dsl.legacy.sources.tokens import Code, Token, as_call, span_of, walk

R_TOKEN = re.compile(
    r"#[^\n]*+|[^\S\n]++"
    r"""|(?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
    rf"|(?P<name>(?:{NAME}::)?{NAME}|`[^`\n]*+`)|(?P<number>[0-9.][\w.]*+)"
    r"|(?P<sign><<-|->>|<-|->|[<>=!:]=|\|>|%[^%\n]*+%|.)",
    re.DOTALL,
)
CHANGES_ITS_LEFT = re.compile(r"<<?-|:?=|\|>|%.*%")  # with every pipe, since some of them assign
CHANGES_ITS_RIGHT = re.compile(r"->>?|%.*->.*%")
CHANGE_ANYTHING = {"source", "sys.source", "load", "assign", "attach", "list2env", "data", "eval", "with"}
# Code after one of these may run later, or more than once.
DEFERRING = {"function", "\\", "for", "while", "repeat"}
HEADED = {"function", "\\", "for", "while", "if"}  # their body may start on the line after the parentheses


@dataclass(frozen=True)
class _Mention:
    position: int
    value: Code = ()  # if it is a plain assignment
    block: range = range(0)  # where that assignment is sure to have run


def statements(code: Code) -> Iterator[Code]:
    """A line's end closes a statement, unless the statement is plainly unfinished."""
    statement: list[Token] = []
    for token in code:
        if token.text not in ("\n", ";"):
            statement.append(token)
        elif statement and not _is_unfinished(statement):
            yield tuple(statement)
            statement = []
    if statement:
        yield tuple(statement)


def _is_unfinished(statement: list[Token]) -> bool:
    last = statement[-1]
    is_header = last.text == "(" and len(statement) > 1 and statement[-2].text in HEADED
    return is_header or last.kind == "sign" or last.text in ("else", "repeat")


class Variables:
    def __init__(self, code: Code, readers: Collection[str], is_model: Callable[[Code], bool]) -> None:
        """`readers` are functions that change nothing. The names in a model are no variables of R's."""
        self._readers, self._is_model = readers, is_model
        self._mentions: dict[str, list[_Mention]] = defaultdict(list)
        self._upheavals: list[int] = []  # where any variable may change
        self._deferred: list[range] = []
        self._shared: set[str] = set()  # what a function may change, whenever it is called
        self.assignments: list[tuple[str, Code]] = []
        self._read_block(code, range(code[-1].span.end if code else 0))

    def resolved(self, code: Code) -> Code:
        """What was written for a variable that is plainly final. Any other code stays as it is."""
        while (
            len(code) == 1 and code[0].kind == "name" and (value := self.at(code[0].text, code[0].span.start))
        ):
            code = value
        return code

    def at(self, name: str, position: int) -> Code:
        """What was written for a variable, or nothing if it is not plainly final at that position."""
        mentions = self._mentions[name]
        above = [mention for mention in mentions if mention.position <= position]
        if not above or name in self._shared or position not in above[-1].block:
            return ()
        start, end = above[-1].position, position
        if any(position in stretch and start not in stretch for stretch in self._deferred):
            end = above[-1].block.stop  # what follows in the text may run first
        changes = [*self._upheavals, *(mention.position for mention in mentions if mention is not above[-1])]
        return () if any(start <= change < end for change in changes) else above[-1].value

    def _read_block(self, code: Code, block: range) -> None:
        for statement in statements(code):
            target, value = statement[0], statement[2:]
            if target.kind in ("name", "string") and value and statement[1].text in ("<-", "="):
                self._read(value)
                self._mentions[_name(target)].append(_Mention(span_of(value).end, value, block))
                self.assignments.append((_name(target), value))
            else:
                self._read(statement)

    def _read(self, code: Code, is_target: bool = False) -> None:
        if self._is_model(code):
            return
        lefts = [place for place, token in enumerate(code) if CHANGES_ITS_LEFT.fullmatch(token.text)]
        rights = [place for place, token in enumerate(code) if CHANGES_ITS_RIGHT.fullmatch(token.text)]
        if any(token.text in ("<<-", "->>") for token in code):
            self._shared |= {_name(token) for token in walk(code)}
        for place, token in enumerate(code):
            may_change = is_target or bool(lefts and place < lefts[-1]) or bool(rights and place > rights[0])
            if token.text in DEFERRING:
                self._deferred.append(range(token.span.start, code[-1].span.end))
            if token.text == "{":
                self._read_block(token.inside, range(token.span.start, token.span.end))
            elif place and (call := as_call(code[place - 1 : place + 1])) and call.function not in HEADED:
                if call.function in CHANGE_ANYTHING:
                    self._upheavals.append(token.span.start)
                for _, argument in call.arguments:
                    is_handed_over = len(argument) == 1 and call.function not in self._readers
                    self._read(argument, may_change or is_handed_over)
            elif token.kind == "group":
                is_header = place > 0 and code[place - 1].text in DEFERRING  # it names variables of its own
                self._read(token.inside, may_change or is_header)
            elif may_change and token.kind in ("name", "string"):  # a string, as in `x -> "y"`
                self._mentions[_name(token)].append(_Mention(token.span.start))


def _name(token: Token) -> str:
    return token.text.strip("\"'`")
