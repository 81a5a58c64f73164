"""Tell what kind of data was given, by its content, and pass it to the right reader."""

import json
import os
from collections.abc import Mapping
from typing import Any

from dsl.grammar.data.datafile import DataFile, merge
from dsl.grammar.data.numbers import plain
from dsl.grammar.data.objects import from_entries, is_pandas
from dsl.grammar.data.r_syntax import Parser
from dsl.grammar.data.r_values import read_statement
from dsl.grammar.data.rectangular import COLUMN, read_rectangle
from dsl.grammar.errors import Error, Source
from dsl.grammar.files import FilePath, read_text, with_line_feeds
from dsl.grammar.ir import Dialect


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
    if isinstance(data, Mapping) or is_pandas(data):
        return from_entries(data.items(), DataFile.name)
    if isinstance(data, list | tuple):
        return merge(load(part, dialect) for part in data)
    raise Error(
        f"Data must be a mapping, a DataFrame, a path or a list of those, not {type(data).__name__}",
        hint='Name each value as the model does: {"N": 3, "y": [1, 2, 3]}.',
    )


def read_data_file(path: FilePath, dialect: Dialect | None = None) -> DataFile:
    """The data or starting values in a file of any format."""
    return parse_data(read_text(path), str(path), dialect)


def parse_data(text: str, name: str, dialect: Dialect | None = None) -> DataFile:
    """The data in a text of any format. Messages call the text by `name`."""
    source = Source(name, plain(with_line_feeds(text)))
    if source.text.lstrip().startswith("{"):
        return from_entries(json.loads(source.text).items(), name)
    parts = []
    position = 0
    while (position := Parser(source, position).skip_blanks()) < len(source.text):
        if COLUMN.match(source.text, position):
            part, position = read_rectangle(source, position)
        else:
            part, position = read_statement(source, position, dialect)
        parts.append(part)
    return merge(parts)
