"""The cells of a table as numbers, in whichever way the spreadsheet's locale wrote them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from dsl.grammar.data.categories import Unusable, read_words
from dsl.grammar.data.numbers import quoted
from dsl.grammar.data.objects import Entry

Cell = str | float

_MISSING = {"", ".", "na", "n/a", "#n/a", "nan", "<na>"}
_WORDS = {
    **dict.fromkeys([*_MISSING, "null", "none"], np.nan),
    **{"true": 1.0, "false": 0.0, "inf": np.inf, "-inf": -np.inf},
}


class Notation:
    """A way to write numbers: a decimal mark, and another mark that may group thousands."""

    def __init__(self, decimal: str, thousands: str) -> None:
        self.decimal = decimal
        grouped = rf"[1-9][0-9]{{0,2}}(?:[{thousands} '\u2019][0-9]{{3}})++"
        self.pattern = re.compile(
            rf"[-+]?+(?:(?:{grouped}|[0-9]++)(?:[{decimal}][0-9]*+)?+|[{decimal}][0-9]++)(?:[eE][-+]?+[0-9]++)?+"
        )
        self.plain_column = re.compile(f"[-+0-9{decimal}eE]*")
        self.to_plain = str.maketrans(decimal, ".", f"{thousands} '\u2019")

    def read(self, cell: Cell) -> float | None:
        if isinstance(cell, float):
            return cell
        return (
            float(cell.translate(self.to_plain)) if self.pattern.fullmatch(cell) else _WORDS.get(cell.lower())
        )

    def read_all(self, cells: Sequence[Cell]) -> np.ndarray | None:
        if set(map(type, cells)) == {str} and self.plain_column.fullmatch("".join(map(str, cells))):
            with suppress(ValueError):  # far quicker than cell by cell
                return np.array([str(cell).replace(self.decimal, ".") for cell in cells], np.float64)
        numbers = []
        for cell in cells:
            if (number := self.read(cell)) is None:
                return None
            numbers.append(number)
        return np.array(numbers, np.float64)


POINT, COMMA = Notation(".", ","), Notation(",", ".")


def is_value(cell: Cell) -> bool:
    """Whether a filled cell holds a number or NA, as opposed to text."""
    return POINT.read(cell) is not None or COMMA.read(cell) is not None


def read_columns(
    columns: Sequence[Sequence[Cell]], place: Callable[[int], str], may_use_comma: bool
) -> list[Entry]:
    """Numbers, categories or a reason for each column. `place` names a row.

    A cell such as 1.234 has two readings. Its column settles which, or else the other columns do.
    """
    readings = [(POINT.read_all(cells), COMMA.read_all(cells)) for cells in columns]
    point_seen = any(point is not None and comma is None for point, comma in readings)
    comma_seen = any(comma is not None and point is None for point, comma in readings)
    results: list[Entry] = []
    for cells, (point, comma) in zip(columns, readings, strict=True):
        if point is None or comma is None:
            results.append(
                point if point is not None else comma if comma is not None else _as_text(cells, place)
            )
            continue
        unclear = np.flatnonzero((point != comma) & ~np.isnan(point)).tolist()
        plain_points = not may_use_comma and not any("," in str(cells[row]) for row in unclear)
        if not unclear or (not comma_seen and (point_seen or plain_points)):
            results.append(point)
        elif comma_seen and not point_seen and not plain_points:
            results.append(comma)
        else:
            row = unclear[0]
            meanings = f"{point[row]:.15g} or {comma[row]:.15g}"
            remedy = "save it with commas between cells, decimal points and no thousands marks"
            results.append(Unusable(f"has {cells[row]} in {place(row)}, which may mean {meanings}: {remedy}"))
    return results


def _as_text(cells: Sequence[Cell], place: Callable[[int], str]) -> Entry:
    texts = (cell if isinstance(cell, str) else f"{cell:.15g}" for cell in cells)
    words = [None if text.lower() in _MISSING else text for text in texts]
    return read_words(np.array(words, object), _why_not_numbers(cells, place))


def _why_not_numbers(cells: Sequence[Cell], place: Callable[[int], str]) -> Unusable:
    for row, cell in enumerate(cells):
        if not is_value(cell):
            return Unusable(f"has {quoted(str(cell))} in {place(row)}, which is not a number")
    point, comma = ([notation.read(cell) for cell in cells].index(None) for notation in (COMMA, POINT))
    return Unusable(f"has a decimal point in {place(point)}, but a decimal comma in {place(comma)}")
