"""What a conversion tells its user."""

from dataclasses import dataclass, field
from pathlib import Path

from dsl.grammar.errors import Span
from dsl.legacy.sources import Note


@dataclass
class Report:
    """The files written, what was changed and why, what was left behind, and how the result was checked."""

    files: list[Path] = field(default_factory=list)
    changes: list[Note] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    check: str = ""

    def changed(self, span: Span | None, before: str, after: str, reason: str) -> None:
        self.changes.append(Note(f"{' '.join(before.split())} is now {after}: {reason}", span))

    def __str__(self) -> str:
        lines = [f"Wrote {', '.join(path.name for path in self.files)} in {self.files[0].parent}"]
        changes = sorted(self.changes, key=lambda note: note.span.start if note.span else -1)
        for heading, notes in (("Changed", changes), ("Not carried over, or worth a look", self.notes)):
            if notes:
                lines += ["", f"{heading}:", *(f"  {note}" for note in notes)]
        return "\n".join([*lines, "", self.check])
