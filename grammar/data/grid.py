"""The rows of a CSV file or a worksheet, before it is known which of them hold the table."""

from dataclasses import dataclass

from dsl.grammar.data.cells import Cell
from dsl.grammar.errors import Error, Source, Span


@dataclass(slots=True)
class Row:
    number: int  # from 1, counting empty rows
    cells: list[Cell]
    empty_above: int = 0  # the number of empty rows just above it
    follows_empty_cells: bool = False  # whether one of those has cells, as `,,` has and a blank line has not

    def cell(self, column: int) -> Cell:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def filled(self) -> list[Cell]:
        return [cell for cell in self.cells if cell != ""]


@dataclass(frozen=True)
class Grid:
    """The rows that are not empty, with their cells stripped."""

    name: str
    rows: list[Row]
    delimiter: str = ""  # a worksheet has neither a delimiter nor a source
    source: Source | None = None

    def place(self, row: Row) -> str:
        return f"{'line' if self.source else 'row'} {row.number}"

    def fault(self, row: Row, message: str, hint: str = "") -> Error:
        if self.source is None:
            return Error(f"{self.name}, {self.place(row)}: {message}", hint=hint)
        lines = self.source.text.split("\n", row.number)[: row.number]
        start = sum(len(line) + 1 for line in lines[:-1])
        return Error(message, Span(self.source, start, start + len(lines[-1])), hint)
