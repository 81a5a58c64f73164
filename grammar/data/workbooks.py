"""Excel workbooks, new (.xlsx) and old (.xls). Each visible sheet with numbers in it is a table."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from dsl.grammar import limits
from dsl.grammar.data.cells import Cell, is_value
from dsl.grammar.data.datafile import DataFile, merge
from dsl.grammar.data.grid import Grid, Row
from dsl.grammar.data.numbers import plain
from dsl.grammar.data.tables import TOP_ROWS, read_table
from dsl.grammar.errors import Error

Sheets = Iterable[tuple[str, Iterable[Sequence[Any]]]]


def read_xlsx(content: bytes, name: str) -> DataFile:
    from openpyxl import load_workbook

    results, formulas = (
        load_workbook(io.BytesIO(content), read_only=True, data_only=cached) for cached in (True, False)
    )
    pairs = zip(results.worksheets, formulas.worksheets, strict=True)
    return _read_sheets(
        ((s.title, _xlsx_rows(s, twin)) for s, twin in pairs if s.sheet_state == "visible"), name
    )


def _xlsx_rows(results: Any, formulas: Any) -> Iterator[list[Any]]:
    """A formula that was saved without its result is kept as text, so that it cannot pass for NA."""
    results.reset_dimensions()  # some programs declare a wrong size
    formulas.reset_dimensions()
    for row, twins in zip(results.rows, formulas.values, strict=True):
        yield [
            twin if cell.value is None and cell.data_type != "str" else cell.value
            for cell, twin in zip(row, twins, strict=True)
        ]


def read_xls(content: bytes, name: str) -> DataFile:
    import xlrd

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        return xlrd.error_text_from_code[cell.value] if cell.ctype == xlrd.XL_CELL_ERROR else cell.value

    book = xlrd.open_workbook(file_contents=content, logfile=io.StringIO(), ragged_rows=True)
    visible = [sheet for sheet in book.sheets() if not sheet.visibility]
    return _read_sheets(((s.name, (list(map(value, row)) for row in s.get_rows())) for s in visible), name)


def _read_sheets(sheets: Sheets, name: str) -> DataFile:
    grids = []
    elements = 0
    for title, lines in sheets:
        rows: list[Row] = []
        for number, line in enumerate(lines, 1):
            elements += len(line) + 1
            limits.ELEMENTS.check(elements, name)
            empty_above = number - 1 - (rows[-1].number if rows else 0)
            row = Row(number, list(map(_cell, line)), empty_above, follows_empty_cells=empty_above > 0)
            if row.filled:
                rows.append(row)
        if any(is_value(cell) for row in rows[:TOP_ROWS] for cell in row.filled):
            grids.append(Grid(f"{name} (sheet {title})", rows))
    if not grids:
        raise Error(f"{name} has no sheet with numbers in it")
    return merge(map(read_table, grids))


def _cell(value: Any) -> Cell:
    return (
        float(value) if isinstance(value, int | float) else "" if value is None else plain(str(value)).strip()
    )
