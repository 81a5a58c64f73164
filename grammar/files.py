"""The one place where a file becomes bytes, and bytes become text."""

import os
from pathlib import Path

from dsl.grammar import limits
from dsl.grammar.errors import Error

FilePath = str | os.PathLike[str]

# Left to choose among every code page, the detector misreads a short text with one accent.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]


def read_bytes(path: FilePath) -> bytes:
    """The content of a file that is within the size limit."""
    try:
        with Path(path).expanduser().open("rb") as file:
            limits.FILE_BYTES.check(os.fstat(file.fileno()).st_size, f"The file {path}")
            content = file.read(limits.FILE_BYTES.value + 1)  # a pipe does not tell its size
    except FileNotFoundError:
        raise Error(f"There is no file {path}", hint=f"The working folder is {Path.cwd()}.") from None
    except (OSError, ValueError, RuntimeError) as fault:
        raise Error(f"Cannot read {path}: {getattr(fault, 'strerror', None) or fault}") from None
    limits.FILE_BYTES.check(len(content), f"The file {path}")
    return content


def decode(content: bytes, name: str) -> str:
    """The text that a file holds, with every line ending in a line feed."""
    from charset_normalizer import from_bytes

    match = from_bytes(content, cp_isolation=ENCODINGS, threshold=1, preemptive_behaviour=False).best()
    if match is None:
        raise Error(f"{name} is not a text file", hint="Save it as plain text in UTF-8.")
    return with_line_feeds(str(match))


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: FilePath) -> str:
    """The text of a model, data or script file."""
    return decode(read_bytes(path), str(path))
