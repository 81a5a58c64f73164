"""Write a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from dsl.grammar.errors import Error
from dsl.grammar.files import FilePath


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """A file that takes the place of `path` only once it is complete."""
    partial = path.parent / f".{path.name}.{os.urandom(6).hex()}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("w", encoding="utf-8", newline="") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as fault:
        raise Error(f"Cannot write {path}: {fault.strerror}") from None


def write_bytes(content: bytes | memoryview, path: FilePath) -> Path:
    path = Path(path).expanduser()
    with replacing(path) as file:
        file.buffer.write(content)
    return path
