"""Enough of R's surface to find strings, statements and arguments. Nothing is run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from dsl.grammar.data.r_syntax import NAME
from dsl.grammar.errors import Source, Span
from dsl.legacy.sources.documents import closing

STRING = re.compile(r'"(?:[^"\\]|\\.)*+"' + r"|'(?:[^'\\]|\\.)*+'", re.DOTALL)
_HIDDEN = re.compile(rf"({STRING.pattern})|#[^\n]*+", re.DOTALL)
_CONTINUED = ("<-", "=", "+", "-", "*", "/", "%", "|>", "&", "|", "~", "else")
_ELSE = re.compile(r"\s*+else\b")
_HEADER = re.compile(r"(?:if|for|while)\s*\(")


@dataclass(frozen=True)
class Piece:
    """A stretch of R code. `mask` is the whole file, without comments and with its strings emptied."""

    source: Source
    mask: str
    start: int
    end: int

    @classmethod
    def whole(cls, source: Source) -> "Piece":
        def hide(found: re.Match[str]) -> str:
            return '"' + "_" * (len(found[0]) - 2) + '"' if found[1] else " " * len(found[0])

        return cls(source, _HIDDEN.sub(hide, source.text), 0, len(source.text))

    @property
    def span(self) -> Span:
        return Span(self.source, self.start, self.end)

    @property
    def code(self) -> str:
        return self.mask[self.start : self.end]

    def part(self, start: int, end: int) -> "Piece":
        """The code between two positions in the file, without the blanks around it."""
        code = self.mask[start:end]
        first = end - len(code.lstrip())
        return Piece(self.source, self.mask, first, first + len(code.strip()))

    def find(self, pattern: str) -> Iterator[re.Match[str]]:
        return re.compile(pattern).finditer(self.mask, self.start, self.end)

    def split(self, separators: str) -> Iterator["Piece"]:
        """Cut at each separator that is outside all brackets and ends an expression."""
        depth, start = 0, self.start
        for mark in self.find(rf"[][(){{}}{separators}]"):
            depth += (mark[0] in "([{") - (mark[0] in ")]}")
            if depth <= 0 and mark[0] in separators:
                piece = self.part(start, mark.start())
                if not piece.goes_on():
                    depth, start = 0, mark.end()
                    if piece.code:
                        yield piece
        if (piece := self.part(start, self.end)).code:
            yield piece

    def goes_on(self) -> bool:
        """Whether the next line belongs to this expression."""
        if _HEADER.match(self.code) and closing(self.mask, self.start, "()") == self.end:
            return True
        return self.code.endswith(_CONTINUED) or bool(_ELSE.match(self.mask, self.end))

    def assigned_names(self) -> set[str]:
        """Every variable that this code may change, and perhaps a few more."""
        names = {each[1] for each in self.find(rf"(?:->>?|\bfor\s*\()\s*({NAME})")}
        opened = []
        for mark in self.find(r"[][(){}]|<<?-|(?<![<>=!])=(?!=)"):
            if mark[0] in "([{":
                opened.append(mark[0])
            elif mark[0] in ")]}":
                opened[-1:] = []
            elif mark[0] != "=" or opened[-1:] in ([], ["{"]):  # elsewhere `=` names an argument
                names |= self.target_names(mark)
        return names

    def target_names(self, arrow: re.Match[str]) -> set[str]:
        """The names on the left of an assignment, apart from those in its subscripts."""
        depth, square, kept = 0, 0, []
        for position in range(arrow.start() - 1, self.start - 1, -1):
            character = self.mask[position]
            depth += (character in ")]") - (character in "([")
            if depth < 0 or (depth == 0 and character in "\n;{},<="):
                break
            square += (character == "]") - (character == "[")
            kept.append(" " if square else character)
        return set(re.findall(NAME, "".join(reversed(kept))))

    def assignment(self) -> "tuple[str, Piece] | None":
        """The two sides of `name <- value` or `name = value`."""
        found = re.compile(rf'({NAME}|"_*")\s*(?:<-|=(?!=))').match(self.mask, self.start, self.end)
        if not found:
            return None
        return self.source.text[slice(*found.span(1))].strip("\"'"), self.part(found.end(), self.end)

    def call(self) -> "tuple[str, list[tuple[str | None, Piece]]] | None":
        """The function and the arguments, if the piece is one call and nothing more."""
        found = re.compile(rf"((?:{NAME}::)?{NAME})\s*\(").match(self.mask, self.start, self.end)
        if not found or closing(self.mask, found.end() - 1, "()") != self.end:
            return None
        arguments = self.part(found.end(), self.end - 1).split(",")
        return found[1], [each.assignment() or (None, each) for each in arguments]

    def string(self) -> str | None:
        return self.span.text[1:-1] if re.fullmatch('"_*"', self.code) else None
