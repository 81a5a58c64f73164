"""Which of the rows below a header are observations.

People put gaps, totals and notes among and below their data. A row is skipped only where it cannot be an
observation. Where it has two readings, the table is refused and the row is named.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from dsl.grammar.data.cells import COMMA, POINT, Cell, is_value
from dsl.grammar.data.grid import Grid, Row

LAST_ROWS = 8  # a summary without a label is looked for among these
SENTENCE_WORDS = 5  # "Salt Lake City" may be a label, but a text this long is a note
TYPED_PRECISION = 0.005  # a typed mean is rounded, but keeps about three digits

_TOTAL = re.compile(
    r"(?:grand |sub-?|overall )?(?:totals?|totale|totaal|sum|summe|gesamt|mean|average|avg"
    r"|mittelwert|moyenne)(?:\W.*)?",
    re.IGNORECASE,
)
# These are common as labels too: SD is a state, and max a condition.
_STATISTIC = re.compile(
    r"(?:s\.?d|s\.?e\.?m?|st(?:an)?d(?:ard)?\.? ?(?:dev(?:iation)?|err(?:or)?)|st?d?ev|std|var(?:iance)?"
    r"|median|min(?:imum)?|max(?:imum)?|count|overall|all|[mn])[.:]?",
    re.IGNORECASE,
)
_NOTE = re.compile(r"[*\u2020#].*|(?:notes?|sources?)\b.*|.*:\s.*|.*\s.*\.", re.IGNORECASE)


def observations(grid: Grid, header: Row, below: list[Row]) -> list[Row]:
    """The rows of data among those below a header."""
    rows = [row for row in below if row.cells != header.cells]
    rows = _without_notes(grid, _without_comments(grid, rows), len(header.cells))
    _refuse_summaries(grid, rows)
    _refuse_unclear_gaps(grid, header, rows)
    return rows


def _is_text(cell: Cell) -> bool:
    return cell != "" and not is_value(cell)


def _holds_labels(rows: list[Row], column: int) -> bool:
    return any(_is_text(row.cell(column)) for row in rows)


def _without_comments(grid: Grid, rows: list[Row]) -> list[Row]:
    def is_comment(row: Row) -> bool:
        return isinstance(first := row.cells[0], str) and first.startswith("# ")

    kept = [row for row in rows if not is_comment(row)]
    for row in filter(is_comment, rows):
        if any(map(is_value, row.filled)) and (not kept or _holds_labels(kept, 0)):
            message = "this row may be a comment, or an observation whose label starts with #"
            raise grid.fault(row, message, "Remove the row, or the space after the #.")
    return kept


def _without_notes(grid: Grid, rows: list[Row], width: int) -> list[Row]:
    """Drop what follows the table. A note is a row with one cell of text."""
    start = len(rows)
    while start > 1 and len(rows[start - 1].filled) == 1 and _is_text(rows[start - 1].filled[0]):
        start -= 1
    for position in range(start, len(rows)):
        row, text = rows[position], str(rows[position].filled[0])
        column, words = row.cells.index(text), len(text.split())
        after_gap = row.empty_above > 0
        if text == "END":
            return rows[:position]
        if width == 1:
            if after_gap and words > 1 and (_NOTE.fullmatch(text) or not _holds_labels(rows[:start], 0)):
                return rows[:position]
        elif words > 2 or after_gap or _NOTE.fullmatch(text):
            labels = {above.cell(column) for above in rows[:start]}
            if text in labels:
                continue
            is_short = grid.source is not None and len(row.cells) < width
            if is_short or not any(map(_is_text, labels)) or _NOTE.fullmatch(text):
                return rows[:position]
            if after_gap and words >= SENTENCE_WORDS:
                return rows[:position]
            message = "this row may be a note, or an observation whose values are missing"
            raise grid.fault(row, message, "Remove it, or write NA in its empty cells.")
    return rows


def _refuse_summaries(grid: Grid, rows: list[Row]) -> None:
    for row in (*_labelled_summaries(rows), *_unlabelled_summaries(rows)):
        message = "this row looks like a total or a summary of other rows, not an observation"
        raise grid.fault(row, message, "Remove it. If it is an observation, give it another label.")


def _labelled_summaries(rows: list[Row]) -> Iterator[Row]:
    """Rows called Total, Mean or SD, unless that is one label among others."""
    for column in range(max((len(row.cells) for row in rows), default=0)):
        cells = [row.cell(column) for row in rows]
        counts = Counter(cells)
        texts = [cell for cell in counts if isinstance(cell, str) and cell[:1].isalpha()]
        totals = set(filter(_TOTAL.fullmatch, texts))
        words = totals | set(filter(_STATISTIC.fullmatch, texts))
        if not words or words == counts.keys():
            continue

        # The word stands in a column of numbers, such as the subjects' numbers.
        others = counts.keys() - words - {""}
        if others and all(map(is_value, others)):
            pairs = zip(rows, cells, strict=True)
            yield from (
                row for row, cell in pairs if cell in totals or (cell in words and cell == row.filled[0])
            )

        # The table ends with such rows, each with a word that no other row has.
        start = len(rows)
        while cells[start - 1] in words and counts[cells[start - 1]] == 1:
            start -= 1
        if closing := rows[start:]:
            is_computed = len(closing) > 1 and _summarises(closing[0], rows[:start], with_spread=True)
            if totals & set(cells[start:]) or closing[0].empty_above or is_computed:
                yield closing[0]

        # A subtotal follows each block of rows. Two that add up are evidence enough.
        ends = [position for position, cell in enumerate(cells) if cell in totals][:2]
        if ends and all(
            _summarises(rows[end], rows[above + 1 : end]) for above, end in pairwise([-1, *ends])
        ):
            yield rows[ends[0]]


def _unlabelled_summaries(rows: list[Row]) -> Iterator[Row]:
    """Rows near the end that stand apart from those above, and hold their sums or means."""
    for position in range(max(2, len(rows) - LAST_ROWS), len(rows)):
        row, above = rows[position], rows[:position]
        after_gap = row.empty_above > 0
        lacks_name = row.cell(0) == "" and all(other.cell(0) != "" for other in above)
        has_word = _is_text(row.cell(0)) and not _holds_labels(above, 0)
        if (after_gap and (lacks_name or has_word) and any(map(is_value, row.filled))) or (
            (lacks_name or has_word or (after_gap and position > 2)) and _summarises(row, above)
        ):
            yield row


def _summarises(row: Row, above: list[Row], with_spread: bool = False) -> bool:
    """Whether each number in a row is the sum or the mean of several above it, or else their spread."""
    numbers = {
        column: number for column, cell in enumerate(row.cells) if (number := _number(cell)) is not None
    }
    varies = False
    for column, number in numbers.items():
        values = np.array([value for other in above if (value := _number(other.cell(column))) is not None])
        if len(values) < 2:
            return False
        statistics = [values.sum(), values.mean()]
        statistics += [values.std(), values.std(ddof=1), values.var(ddof=1)] if with_spread else []
        if not np.isclose(statistics, number, rtol=TYPED_PRECISION).any():
            return False
        varies |= bool(np.ptp(values))
    return varies


def _number(cell: Cell) -> float | None:
    number = POINT.read(cell)
    number = COMMA.read(cell) if number is None else number
    return number if number is not None and np.isfinite(number) else None


def _refuse_unclear_gaps(grid: Grid, header: Row, rows: list[Row]) -> None:
    """pandas and R write an observation whose values are all missing just as a spreadsheet writes a gap."""
    one_column = len(header.filled) == 1
    for row in rows:
        if row.empty_above and (one_column or row.follows_empty_cells):
            if not one_column and _has_identifier(rows):
                return
            message = "the empty row above this one may be a missing value, or only a gap"
            raise grid.fault(row, message, "Write NA in it, or remove it.")


def _has_identifier(rows: list[Row]) -> bool:
    """Whether a column names or counts the rows. An observation would not lack that too."""
    for column in range(len(rows[0].cells)):
        cells = [row.cell(column) for row in rows]
        if all(map(_is_text, cells)):
            return True
        numbers = np.array([_number(cell) for cell in cells], np.float64)
        steps = set(np.diff(numbers).tolist())
        if len(rows) > 2 and numbers[0] % 1 == 0 and steps in ({1}, {0, 1}) and numbers[-1] > 1:
            return True
    return False
