"""Tell what kind of data was given, by its content, and pass it to the right reader."""

import os
import re
from collections.abc import Mapping
from typing import Any

from dsl.grammar.data.binary import decompress, read_binary
from dsl.grammar.data.datafile import DataFile, merge
from dsl.grammar.data.delimited import read_delimited
from dsl.grammar.data.frames import columns_of
from dsl.grammar.data.json_text import is_json, read_json
from dsl.grammar.data.numbers import plain
from dsl.grammar.data.objects import from_entries
from dsl.grammar.data.statements import has_statements, read_statements
from dsl.grammar.errors import Error, Source
from dsl.grammar.files import FilePath, decode, read_bytes, with_line_feeds
from dsl.grammar.ir import Dialect

_CODE_FENCE = re.compile(r"```\w*+ *+$", re.MULTILINE)  # left by pasting from Markdown


def load(data: Any, dialect: Dialect | None = None) -> DataFile:
    """Data from None, a mapping, a DataFrame, a path, or a list of those.

    `dialect` settles only whether an array is filled by rows or by columns, where its text does not.
    """
    if data is None:
        return DataFile()
    if isinstance(data, DataFile):
        return data
    if isinstance(data, str | os.PathLike):
        return read_data_file(data, dialect)
    if isinstance(data, Mapping):
        return from_entries(data.items(), DataFile.name)
    if isinstance(data, list | tuple):
        return merge(load(part, dialect) for part in data)
    if (columns := columns_of(data)) is not None:
        return from_entries(columns, DataFile.name)
    raise Error(
        f"Data must be a mapping, a DataFrame, a path or a list of those, not {type(data).__name__}",
        hint='Name each value as the model does: {"N": 3, "y": [1, 2, 3]}.',
    )


def read_data_file(path: FilePath, dialect: Dialect | None = None) -> DataFile:
    """The data or starting values in a file of any format."""
    return parse_bytes(read_bytes(path), str(path), dialect)


def parse_bytes(content: bytes, name: str, dialect: Dialect | None = None) -> DataFile:
    content = decompress(content, name)
    return read_binary(content, name) or parse_data(decode(content, name), name, dialect)


def parse_data(text: str, name: str, dialect: Dialect | None = None) -> DataFile:
    """The data in a text of any format. Messages call the text by `name`."""
    source = Source(name, _CODE_FENCE.sub("", plain(with_line_feeds(text))))
    if not source.text.strip():
        raise Error(f"{name} is empty", hint="If the model needs no data, give none.")
    if is_json(source.text):
        return read_json(source)
    return read_statements(source, dialect) if has_statements(source.text) else read_delimited(source)
