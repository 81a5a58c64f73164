"""How numbers are spelt in data files."""

import re
import unicodedata

import numpy as np

UNSIGNED = r"(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+"
NUMBER = re.compile(rf"[-+]?+{UNSIGNED}")
CONSTANTS = {
    **dict.fromkeys(["NA", "NaN", "NA_real_", "NA_integer_"], np.nan),
    **{"Inf": np.inf, "-Inf": -np.inf, "TRUE": 1.0, "FALSE": 0.0},
}

# What Word and PDF files put in place of plain characters.
_TYPOGRAPHY = {
    "-": "\u2010\u2011\u2012\u2013\u2212",
    " ": "\u00a0\u2002\u2003\u2007\u2009\u200a\u200b\u202f\u3000\ufeff\x1a",
    '"': "\u201c\u201d",
}
_PLAIN = {ord(fancy): plain for plain, group in _TYPOGRAPHY.items() for fancy in group}
_PLAIN |= {
    code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)
}  # the full-width forms of East Asian keyboards


def plain(text: str) -> str:
    """The text with typographic minus signs, spaces and quotes made plain."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).translate(_PLAIN)


def to_number(word: str) -> float | None:
    return float(word) if NUMBER.fullmatch(word) else CONSTANTS.get(word)


def quoted(word: str) -> str:
    """A word for a message, naming any character in it that may be hard to see."""
    shown = repr(word if len(word) <= 40 else word[:40] + "...")
    odd = next((c for c in word if not c.isascii() and not c.isalpha()), None)
    return f"{shown} (U+{ord(odd):04X} {unicodedata.name(odd, 'unnamed')})" if odd else shown
