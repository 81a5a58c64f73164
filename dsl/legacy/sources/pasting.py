"""Undoes what a word processor or a PDF does to a script or to R code."""

import re
import unicodedata

from dsl.grammar.parser import LOOKALIKES

_PIECE = re.compile(
    r"(?P<kept>\"[^\"]*\"|'[^']*'|#.*)"
    r"|[\u201c\u201d](?P<double>[^\u201c\u201d]*)[\u201c\u201d]"
    r"|[\u2018\u2019](?P<single>[^\u2018\u2019\n]*)[\u2018\u2019]"
    r"|[^\x00-\x7f]"
)


def as_typed(text: str) -> str:
    """Strings stay as they are, since a file's name may hold any character. Lines keep their numbers."""
    return _PIECE.sub(_typed, text)


def _typed(piece: re.Match[str]) -> str:
    match piece.lastgroup:
        case "kept":
            return piece[0]
        case "double":
            return f'"{piece["double"]}"'
        case "single":
            return f"'{piece['single']}'"
    return {"Cf": "", "Zs": " "}.get(unicodedata.category(piece[0]), piece[0].translate(LOOKALIKES))
