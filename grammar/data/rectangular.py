"""WinBUGS's rectangular format: a header such as `y[] x[,1] x[,2]`, rows of numbers, and END."""

import math
import re
from collections import defaultdict

import numpy as np

from dsl.grammar import limits
from dsl.grammar.data.datafile import DataFile
from dsl.grammar.data.numbers import UNSIGNED, quoted, to_number
from dsl.grammar.data.objects import MAX_RANK, from_entries
from dsl.grammar.data.r_syntax import BLANK, NAME
from dsl.grammar.errors import Error, Source, Span

COLUMN = re.compile(rf"({NAME}) *+\[ *+((?:, *+[0-9]{{1,15}}+ *+)*+)\]")
_BLANK_COLUMN = re.compile(rf"{BLANK}{COLUMN.pattern}")
_END = re.compile(r"#[^\n]*+|(?<!\S)(END)\b", re.IGNORECASE)
_ROW = re.compile(r"^[^\S\n]*+([^#\s][^#\n]*+)", re.MULTILINE)
_PLAIN_ROW = re.compile(rf"(?:(?:[-+]?+{UNSIGNED}|NA)(?:\s++|\Z))++")


def read_rectangle(source: Source, position: int) -> tuple[DataFile, int]:
    """Read the table whose header starts at a position, and say where it ends."""
    header = []
    while column := _BLANK_COLUMN.match(source.text, position):
        header.append(column)
        position = column.end()
    spans = [Span(source, column.start(1), column.end()) for column in header]
    end = next((word for word in _END.finditer(source.text, position) if word[1]), None)
    stop, resume = end.span() if end else (len(source.text),) * 2
    table = _read_rows(source, position, stop, len(header))
    arrays = gather_columns(list(zip((span.text for span in spans), table.T, strict=True)), spans[0])
    return from_entries(arrays.items(), source.name, "winbugs"), resume


def _read_rows(source: Source, start: int, stop: int, width: int) -> np.ndarray:
    rest_of_header = source.text[start:stop].partition("\n")[0].partition("#")[0]
    if rest_of_header.strip():
        span = Span(
            source, start + len(rest_of_header) - len(rest_of_header.lstrip()), start + len(rest_of_header)
        )
        hint = "A header looks like y[] x[,1] x[,2], with the first subscript left empty."
        raise Error(f"{quoted(span.text.split()[0])} is not the name of a column", span, hint)
    cells: list[str | float] = []
    for row in _ROW.finditer(source.text, start, stop):
        is_plain = _PLAIN_ROW.fullmatch(row[1])
        numbers = row[1].replace("NA", "nan").split() if is_plain else _read_words(source, row)
        if len(numbers) != width:
            raise Error(
                f"the header names {width} columns, but this row has {len(numbers)}",
                Span(source, *row.span(1)),
                "Give each row one value for each column, with NA for a missing one.",
            )
        cells += numbers
    if not cells:
        raise Error("this header has no rows below it", Span(source, start - 1, start))
    return np.array(cells, dtype=np.float64).reshape(-1, width)


def _read_words(source: Source, row: re.Match[str]) -> list[float]:
    numbers = []
    for word in re.compile(r"\S+").finditer(source.text, *row.span(1)):
        number = to_number(word[0])
        if number is None:
            hint = (
                "Separate values by spaces or tabs, write decimals with a point, and NA for a missing value."
            )
            raise Error(f"{quoted(word[0])} is not a number", Span(source, *word.span()), hint)
        numbers.append(number)
    return numbers


def gather_columns(columns: list[tuple[str, np.ndarray]], span: Span | None) -> dict[str, np.ndarray]:
    """Arrays from columns with headings such as `y[]` and `x[,2]`. Columns left out are NA."""
    groups: dict[str, dict[tuple[int, ...], np.ndarray]] = defaultdict(dict)
    for heading, values in columns:
        match = COLUMN.fullmatch(heading)
        assert match
        index = tuple(int(digits) - 1 for digits in match[2].split(",")[1:])
        group = groups[match[1]]
        if -1 in index:
            raise Error(f"the column {heading} has a subscript of 0, but subscripts start at 1", span)
        if index in group:
            raise Error(f"the column {heading} is given twice", span)
        if len(index) >= MAX_RANK or len(index) != len(next(iter(group), index)):
            raise Error(f"the column {heading} has the wrong number of subscripts", span)
        group[index] = values
    arrays: dict[str, np.ndarray] = {}
    elements = 0.0
    for name, group in groups.items():
        shape = (len(columns[0][1]), *(max(axis) + 1 for axis in zip(*group, strict=True)))
        elements += math.prod(float(max(size, 1)) for size in shape)
        limits.ELEMENTS.check(elements, name, span)
        arrays[name] = array = np.full(shape, np.nan)
        for index, values in group.items():
            np.moveaxis(array, 0, -1)[index] = values
    return arrays
