"""CSV and its relatives, with whichever separator a spreadsheet or a person chose."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from dsl.grammar.data.cells import is_value
from dsl.grammar.data.datafile import DataFile
from dsl.grammar.data.grid import Grid, Row
from dsl.grammar.data.tables import TOP_ROWS, read_table
from dsl.grammar.errors import Error, Source

DELIMITERS = "\t;|, "  # a tie goes to the first: the later ones also occur inside cells


def read_delimited(source: Source) -> DataFile:
    fits = {delimiter: _fit(source, delimiter) for delimiter in DELIMITERS}
    delimiter = max(fits, key=fits.__getitem__)  # a single column gets the tab, which leaves it whole
    rows = list(_rows(source, delimiter))
    if not rows:
        raise Error(f"{source.name} has only empty cells")
    return read_table(Grid(source.name, rows, delimiter, source))


def _rows(source: Source, delimiter: str) -> Iterator[Row]:
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(source.text + "\n\n"))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number, last = 1, source.text.count("\n") + 2
    empty_rows, has_empty_cells = 0, False
    try:
        for cells in reader:
            if cells and reader.line_num == last:  # the empty line that we added
                raise csv.Error("a quoted cell never ends")
            row = Row(number, list(map(str.strip, cells)), empty_rows, has_empty_cells)
            if any(row.cells) or cells == [""]:  # pandas writes a lone missing value as ""
                yield row
                empty_rows, has_empty_cells = 0, False
            else:
                empty_rows, has_empty_cells = empty_rows + 1, has_empty_cells or len(cells) > 1
            number = reader.line_num + 1
    except csv.Error as fault:
        grid = Grid(source.name, [], delimiter, source)
        raise grid.fault(Row(number, []), str(fault), "Is a double quote left open?") from None


def _fit(source: Source, delimiter: str) -> tuple[int, int]:
    """How many of the first rows, with values and without, a delimiter splits into the usual width."""
    rows: list[Row] = []
    with suppress(Error):  # the rows above a fault still count
        rows.extend(islice(_rows(source, delimiter), TOP_ROWS))
    # Rows with values outvote titles, and a header must split too, or these are decimal commas.
    with_values = [row for row in rows if any(map(is_value, row.filled))]
    widths = Counter(len(row.cells) for row in with_values or rows)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    has_header = any(len(row.cells) > 1 and not all(map(is_value, row.filled)) for row in rows)
    if width < 2 or (delimiter == "," and not has_header) or (delimiter == " " and not with_values):
        return 0, 0
    return (widths[width], 0) if with_values else (0, widths[width])
