"""Write a binary file whole or not at all."""

import os
from pathlib import Path

from dsl.export import _replacing
from dsl.grammar.files import FilePath


def write_bytes(content: bytes | memoryview, path: FilePath) -> Path:
    path = Path(path).expanduser()
    with _replacing(path) as file:
        file.buffer.write(content)
        file.flush()
        os.fsync(file.fileno())
    return path
