"""Texts made of WinBUGS lists, rectangular tables and R's assignments."""

import re
from typing import Any

from dsl.grammar import limits
from dsl.grammar.data.datafile import DataFile, merge
from dsl.grammar.data.objects import Named, from_entries, from_workspace
from dsl.grammar.data.r_syntax import BLANK, NAME, STRING, Parser
from dsl.grammar.data.r_values import Evaluator
from dsl.grammar.data.rectangular import COLUMN, read_rectangle
from dsl.grammar.errors import Error, Source, Span
from dsl.grammar.ir import Dialect

_LIST = r"(?:list|structure|data\.frame)\s*+\("
_HEADER = rf"{COLUMN.pattern}(?! *+[,;])"
_ASSIGNMENT = rf"(?:{NAME}|{STRING}) *+(?:<-|=(?=\s*+(?:{NAME}\(|[-+\w.:]++ *+(?:[#;]|$))))"
_START = re.compile(
    rf"^[ \t]*+(?:(?:{NAME}:?[ \t]++){{1,4}}(?=list\s*+\())?({_LIST}|{_HEADER}|{_ASSIGNMENT})", re.M
)
# Prose may stand above and below the data, but a line that could be data is never passed over.
_NUMBERS = r"[-+.]*+[0-9](?:[^\w\n#]|[0-9eE]|NA)*+(?:#|$)"
_CODE = rf"[,)]|{NAME} *+=|[^#\n]*?(?:<-|~|=[ \t]*+\w*+\(|\[ *+[],])"
_NOT_PROSE = re.compile(rf"^[ \t]*+(?:{_NUMBERS}|{_CODE})", re.MULTILINE)
_R2WINBUGS = re.compile(r"=(?:c\()?[ -]*[0-9]\.[0-9]{5}E[-+][0-9]")  # how that package writes every number
_ONLY_COMMENTS = re.compile(BLANK)


def has_statements(text: str) -> bool:
    return bool(_START.search(text) or _ONLY_COMMENTS.fullmatch(text))


def read_statements(source: Source, dialect: Dialect | None) -> DataFile:
    first = _START.search(source.text)
    if first is None:
        return DataFile(name=source.name)
    _require_prose(source, 0, first.start(1))
    parser, evaluator = Parser(source, first.start(1)), Evaluator(dialect)
    parts: list[DataFile] = []
    variables: list[tuple[str, Any]] = []
    has_list, elements = False, 0
    while (start := parser.skip_blanks()) < len(source.text):
        if COLUMN.match(source.text, start):
            table, parser.position = read_rectangle(source, start)
            parts.append(table)
            elements += sum(array.size for array in table.values.values())
            limits.ELEMENTS.check(elements, source.name)
        elif parts and _is_footnote(source, start):
            break
        else:
            name, value = evaluator.statement(parser)
            parser.accept(";")
            span = Span(source, start, parser.position)
            if name is not None and not has_list:
                variables.append((name, value))
            elif has_list or variables:
                hint = "Keep the data, and each chain's starting values, in files of their own."
                raise Error("a file can hold one list(...), but this one has more beside it", span, hint)
            else:
                parts.append(
                    _from_list(value, span, evaluator.shows_winbugs or bool(_R2WINBUGS.search(span.text)))
                )
                has_list = True
    return merge([*parts, from_workspace(variables, source.name, "jags")] if variables else parts)


def _from_list(value: Any, span: Span, shows_winbugs: bool) -> DataFile:
    if not isinstance(value, Named):
        raise Error("every value needs a name", span, "Write list(N = 3, y = c(1, 2, 3)).")
    return from_entries(value.entries, span.source.name, "winbugs" if shows_winbugs else None)


def _is_footnote(source: Source, start: int) -> bool:
    """Whether only prose is left. What is neither prose nor a statement is an error."""
    if re.compile(rf"{_LIST}|{_ASSIGNMENT}", re.M).match(source.text, start):
        return False
    line = source.text.rfind("\n", 0, start) + 1
    if source.text[line:start].strip():
        raise Parser(source, start).unexpected("the end of the data", "Is there a ) too many before it?")
    _require_prose(source, line, len(source.text))
    return True


def _require_prose(source: Source, start: int, end: int) -> None:
    line = _NOT_PROSE.search(source.text, start, end) or _START.search(source.text, start, end)
    if line:
        raise Error(
            "this line stands outside the data, but does not look like a title or a note",
            Span(source, *line.span()),
            "Remove it or put # before it. `dsl convert` splits a text that also holds a model or inits.",
        )
