"""Find the table among the rows of a CSV file or a worksheet, and name its columns."""

import re
from collections import Counter
from typing import Any

import numpy as np

from dsl.grammar import limits
from dsl.grammar.data.categories import Text, Unusable
from dsl.grammar.data.cells import Cell, is_value, read_columns
from dsl.grammar.data.datafile import DataFile
from dsl.grammar.data.grid import Grid, Row
from dsl.grammar.data.objects import from_entries
from dsl.grammar.data.r_syntax import NAME
from dsl.grammar.data.rectangular import COLUMN, gather_columns
from dsl.grammar.data.table_rows import observations

TOP_ROWS = 100  # the header is looked for among these

_HEADING = re.compile(rf"{COLUMN.pattern}|{NAME}")
_ALSO_NAMES = {"na", "Na", "inf"}  # arms of a trial, sodium, infections


def read_table(grid: Grid) -> DataFile:
    top = _find_header(grid)
    header = grid.rows[top]
    body = observations(grid, header, grid.rows[top + 1 :])
    headings = [_heading(cell) for cell in header.cells]
    if not body:
        raise grid.fault(
            header, "no data were found", "A table needs a row of names, and rows of values below it."
        )
    if _has_row_names(grid, body, len(headings)):
        headings.insert(0, "")
    _check_rows(grid, header, body, headings)
    limits.ELEMENTS.check(len(body) * len(headings), grid.name)
    named = [position for position, heading in enumerate(headings) if heading]
    cells = [[row.cell(position) for row in body] for position in named]
    columns = read_columns(cells, lambda row: grid.place(body[row]), may_use_comma=grid.delimiter == ";")
    return from_entries(_entries([headings[position] for position in named], columns).items(), grid.name)


def _find_header(grid: Grid) -> int:
    """The row with most text, then fewest numbers: a title has less text, and data have more numbers."""
    rows = grid.rows[:TOP_ROWS]
    values = [sum(is_value(cell) and cell not in _ALSO_NAMES for cell in row.filled) for row in rows]
    with_values = [position for position, count in enumerate(values) if count]
    width = max((len(rows[position].cells) for position in with_values), default=len(rows[-1].cells))

    def score(position: int) -> tuple[int, ...]:
        filled = rows[position].filled
        text = min(len(filled) - values[position], width)
        if not with_values:
            return (text,)
        names = sum(bool(_HEADING.fullmatch(_heading(cell))) for cell in filled)
        has_gap_below = position + 1 < len(rows) and rows[position + 1].empty_above > 0
        return text, -values[position], names, not has_gap_below

    top = max(range(with_values[-1] + 1 if with_values else len(rows)), key=score)
    for position, row in enumerate(rows[: top + 1]):
        if 2 * values[position] + (position == top) > len(row.filled):
            hint = "Put a row above it that names each column as the model does."
            raise grid.fault(row, "this row holds values, but there is no header above it", hint)
    for position in range(1, top):
        as_wide = min(len(rows[position - 1].filled), len(rows[position].filled)) >= len(rows[top].filled)
        if values[position] and as_wide and not any(row.empty_above for row in rows[position : top + 1]):
            message = "this row may be the header, or a row of a table that starts further up"
            raise grid.fault(rows[top], message, "Remove any titles, and head each column with a plain name.")
    return top


def _heading(cell: Cell) -> str:
    return str(cell).removeprefix("# ")  # as `numpy.savetxt` writes it


def _has_row_names(grid: Grid, body: list[Row], width: int) -> bool:
    """R's `write.table` starts each row with its name, and gives that column no heading."""
    if grid.delimiter in ("", ",") or any(len(row.cells) != width + 1 or row.cells[-1] == "" for row in body):
        return False
    names = [row.cells[0] for row in body]
    return names == [str(number + 1) for number in range(len(body))] or not any(map(is_value, names))


def _check_rows(grid: Grid, header: Row, body: list[Row], headings: list[str]) -> None:
    named = [position for position, heading in enumerate(headings) if heading]
    if not named:
        raise grid.fault(header, "this header names no columns")
    width = named[-1] + 1
    unnamed = [position for position in range(named[0], width) if not headings[position]]
    for row in body:
        if grid.source and (len(row.cells) < width or any(row.cells[len(headings) :])):
            raise grid.fault(
                row,
                f"the header has {len(headings)} cells, but this row has {len(row.cells)}",
                "Give each row one cell for each column, with NA for a missing value. "
                "A cell that holds the separator needs double quotes.",
            )
        strays = row.cells[width:] + [row.cell(position) for position in unnamed]
        if strays and any(cell != "" and is_value(cell) for cell in strays):
            raise grid.fault(
                row, "this row has a value in a column with no name", "Name the column or remove it."
            )
    if len(body) > 1 and not any(map(is_value, body[0].filled)):
        pairs = zip(body[0].cells, body[1].cells, strict=False)
        if any(
            first != "" and re.search("[0-9]", str(second)) and is_value(second) for first, second in pairs
        ):
            raise grid.fault(
                body[0], "this row holds text where numbers are due", "If it gives units, remove it."
            )


def _entries(headings: list[str], columns: list[Any]) -> dict[str, Any]:
    """Columns by name, with those headed `x[,1]`, `x[,2]` joined into one array."""
    entries = dict(zip(headings, columns, strict=True))
    counts = Counter(headings)
    entries |= {name: Unusable(f"heads {count} columns") for name, count in counts.items() if count > 1}
    parts, faults = [], {}
    for heading in list(entries):
        if match := COLUMN.fullmatch(heading):
            column = entries.pop(heading)
            if match[1] in counts:
                column = Unusable("heads columns both with and without subscripts")
            elif not match[2]:
                entries[match[1]] = column
                continue
            if isinstance(column, np.ndarray):
                parts.append((heading, column))
            elif isinstance(column, Text) and isinstance(column.otherwise, np.ndarray):
                parts.append((heading, column.otherwise))
            else:
                column = column.otherwise if isinstance(column, Text) else column
                faults[match[1]] = (
                    column if isinstance(column, Unusable) else Unusable(f"has text in {heading}")
                )
    return entries | gather_columns(parts, None) | faults
