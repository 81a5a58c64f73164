"""The one place where a file becomes bytes, and bytes become text."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from dsl.grammar import limits, odc
from dsl.grammar.errors import Error

FilePath = str | os.PathLike[str]

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]

_reads: ContextVar[list[Path] | None] = ContextVar("reads", default=None)


@contextmanager
def recording_reads() -> Iterator[list[Path]]:
    """Yields a list that gains every file that is read, so that no output need replace one of them."""
    paths: list[Path] = []
    token = _reads.set(paths)
    try:
        yield paths
    finally:
        _reads.reset(token)


def read_bytes(path: FilePath) -> bytes:
    """The content of a file that is within the size limit."""
    try:
        with Path(path).expanduser().open("rb") as file:
            if (paths := _reads.get()) is not None:
                paths.append(Path(path))
            limits.FILE_BYTES.check(os.fstat(file.fileno()).st_size, f"The file {path}")
            return read_within_limit(file, f"The file {path}")
    except FileNotFoundError:
        raise Error(f"There is no file {path}", hint=f"The working folder is {Path.cwd()}.") from None
    except (OSError, ValueError, RuntimeError) as fault:
        raise Error(f"Cannot read {path}: {getattr(fault, 'strerror', None) or fault}") from None


def read_within_limit(stream: BinaryIO, subject: str) -> bytes:
    """All of a stream that may not know its size, such as a pipe or a compressed file."""
    blocks, size = [], 0
    while block := stream.read(1 << 20):
        blocks.append(block)
        size += len(block)
        limits.FILE_BYTES.check(size, subject)
    return b"".join(blocks)


def decode(content: bytes, name: str) -> str:
    """The text that a file holds, with every line ending in a line feed."""
    if content.startswith(odc.MAGIC):
        return odc.odc_text(content, name)
    from charset_normalizer import from_bytes

    # The library judges how much a sample looks like prose, and so takes some valid UTF-8 code and data
    # for another encoding. With the smallest sample, it goes by byte-order mark and by what decodes.
    match = from_bytes(
        content, cp_isolation=ENCODINGS, steps=1, chunk_size=1, threshold=math.inf, preemptive_behaviour=False
    ).best()
    if match is None or "\0" in str(match):
        raise Error(
            f"{name} is not text, or is UTF-16 with no byte-order mark", hint="Save it as text in UTF-8."
        )
    return with_line_feeds(str(match))


def with_line_feeds(text: str) -> str:
    """Word's line and page breaks too, or a comment would swallow what looks like the next line."""
    return re.sub("\r\n?|[\v\f\x85\u2028\u2029]", "\n", text)


def read_text(path: FilePath) -> str:
    """The text of a model, data or script file, or of a WinBUGS document (.odc)."""
    return decode(read_bytes(path), str(path))
