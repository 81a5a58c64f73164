"""Picks models, lists and tables out of a text that may also hold headings, prose and results."""

import re
from collections.abc import Iterator

from dsl.grammar.data import parse_data
from dsl.grammar.errors import Error, Source, Span
from dsl.grammar.ir import Dialect
from dsl.grammar.parser import as_typed
from dsl.grammar.printer import without_comments
from dsl.legacy.sources.project import Findings, Note, Role, Values, excerpt

_LINE = r"^[^\S\n]*+"
_DECLARED = r"[\w.]++\s*+(?:\[[^;{}]*?\]\s*+)?"
_DECLARATIONS = rf"var\s++{_DECLARED}(?:,\s*+{_DECLARED})*+;?\s*+"
_MODEL = r"(?i:model)\b\s*+(?:[\w.]++\s*+)?(?:;\s*+(?:(?:const|var|data|inits)\s[^;{]*+;\s*+)*+)?\{"
_COLUMN = r"[\w.]++ *+\[[ ,0-9]*+\]"
_NUMBER = r"(?:[-+.0-9]|NA\b)"
MODEL = re.compile(rf"(?<![\w.]){_MODEL}")
PART = re.compile(
    rf"(?P<model>{_LINE}(?:{_DECLARATIONS})?(?:(?P<data_block>data\s*+\{{)|{_MODEL})|\A\s*+\{{(?=\s*+\w)"
    r"|\bmodel\s*+\{)"
    r"|(?P<list>\blist\s*+\((?=\s*+[\"']?[\w.]++[\"']?\s*+=))"
    rf"|(?P<table>{_LINE}[\w.]++ *+\[ *+[,\]][^\n~=<]*+\n(?:\s*+{_COLUMN})*+\s*+{_NUMBER})"
    rf"|(?P<assignment>{_LINE}[\"'`]?[\w.]++[\"'`]?\s*+<-\s*+(?:[\w.]++\(|[^\n]*+))"
    rf"|(?P<stray>{_LINE}[\w.]++[^\n~]{{0,40}}(?:~\s*+d[\w.]++\s*+\(|<-))",
    re.MULTILINE,
)
TABLE_END = re.compile(rf"(?i:\bEND\b)|\Z|{_LINE}(?={_MODEL}|list\s*\()", re.MULTILINE)
LABEL = re.compile(r"(?i)(?P<inits>init|start(ing)?[ _.-]?val)|data")
HEADING_WIDTH = 70


def read_document(source: Source, dialect: Dialect | None) -> Findings:
    code = without_comments(as_typed(source.text))
    found = Findings()
    label: Role | None = None
    reached = 0
    for kind, start, end in _parts(code):
        span = Span(source, start, end)
        if kind == "model":
            found.models.append(excerpt(source, *_with_comments(source.text, code, reached, start, end)))
            label = None
        elif kind == "stray":
            found.notes.append(Note("this statement stands outside the model, and is left out", span))
        else:
            # A heading such as "Initial values" covers the lists of all the chains below it.
            label = label_of(source.text[reached:start]) or (label if label == "inits" else None)
            try:
                content = parse_data(excerpt(source, start, end).text, source.name, dialect)
                found.unsorted.append(Values(content, f"{source.name}, line {span.line}", label))
            except Error:
                if kind != "assignment":
                    raise
                found.notes.append(Note("this is neither data nor inside the model, and is left out", span))
        reached = end
    return found


def label_of(text: str) -> Role | None:
    """What a heading at the end of the text announces, unless it mentions both kinds. Prose is no heading."""
    for line in reversed([line.strip() for line in text.split("\n") if line.strip()][-3:]):
        if len(line) <= HEADING_WIDTH and (roles := {bool(word["inits"]) for word in LABEL.finditer(line)}):
            return None if len(roles) > 1 else "inits" if roles.pop() else "data"
    return None


def closing(code: str, start: int, pair: str) -> int | None:
    """Just past the bracket that closes the first one opened from `start` on."""
    depth = 0
    for bracket in re.compile(f"[{pair}]").finditer(code, start):
        depth += 1 if bracket[0] == pair[0] else -1
        if depth == 0:
            return bracket.end()
    return None


def _parts(code: str) -> Iterator[tuple[str, int, int]]:
    position = 0
    while part := PART.search(code, position):
        start, position = part.span()
        if part["model"]:
            position = _model_end(code, part)
        elif part["table"]:
            position = next(TABLE_END.finditer(code, position)).end()
        elif part[0].endswith("(") and not part["stray"]:
            position = closing(code, position - 1, "()") or len(code)
        yield str(part.lastgroup), start, position


def _model_end(code: str, opening: re.Match[str]) -> int:
    end = closing(code, opening.end() - 1, "{}")
    if end and opening["data_block"]:
        end = closing(code, end, "{}")
    if not end:
        values = (part for part in PART.finditer(code, opening.end()) if part["list"] or part["table"])
        return next((code.rfind("}", 0, part.start()) + 1 or part.start() for part in values), len(code))
    # Statements before a spare `}` belong to a model that was closed too early: the parser will say so.
    spare = re.compile(r"[^{}]*+\}").match(code, end)
    return spare.end() if spare else end


def _with_comments(text: str, code: str, floor: int, start: int, end: int) -> tuple[int, int]:
    """Widen a model over the comments above it and, if nothing else follows, those below."""
    before = floor + len(code[floor:start].rstrip())
    if before and (line_end := text.find("\n", before, start)) >= 0:
        start = line_end
    elif not before:
        start = 0
    return start, end if code[end:].strip(" \t\n;") else len(text)
