"""Places in a source text, and the one error type that points at them."""

from dataclasses import dataclass, field

EXCERPT_WIDTH = 120


@dataclass(frozen=True)
class Source:
    """A text and the name that messages call it by."""

    name: str
    text: str = field(repr=False)


@dataclass(frozen=True)
class Span:
    """The characters `start` to `end` (exclusive) of a source."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def excerpt(self) -> str:
        """The span's first line, cut to a readable width, with carets under the span."""
        text = self.source.text
        first = max(text.rfind("\n", 0, self.start) + 1, self.start - EXCERPT_WIDTH // 2)
        line = text[first : first + EXCERPT_WIDTH].split("\n")[0].replace("\t", " ").rstrip()
        column = self.start - first
        carets = "^" * max(1, min(self.end - self.start, len(line) - column))
        return f"    {line}\n    {' ' * column}{carets}"


def render(message: str, span: Span | None = None, hint: str = "") -> str:
    """Where, what, the source line, and what to try."""
    lines = [f"{span.source.name}, line {span.line}: {message}", span.excerpt()] if span else [message]
    return "\n".join([*lines, hint] if hint else lines)


class Error(Exception):
    """A fault in a model, its data or a call, which the user can mend."""

    def __init__(self, message: str, span: Span | None = None, hint: str = "") -> None:
        super().__init__(message, span, hint)
        self.message, self.span, self.hint = message, span, hint

    def __str__(self) -> str:
        return render(self.message, self.span, self.hint)


def suggestion(word: str, known: "list[str] | set[str]") -> str:
    """A "Did you mean" sentence for a misspelt name, or nothing."""
    from difflib import get_close_matches

    by_case = {name.lower(): name for name in sorted(known)}
    swapped = [name for name in by_case if len(name) > 2 and sorted(name) == sorted(word.lower())]
    close = get_close_matches(word.lower(), by_case, n=1, cutoff=0.7) or swapped
    return f"Did you mean {by_case[close[0]]}?" if close else ""
