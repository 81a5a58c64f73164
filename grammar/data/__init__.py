"""Data and starting values, from Python objects and from files. `docs/data.md` lists the formats."""

from dsl.grammar.data.datafile import DataFile, merge, overridden
from dsl.grammar.data.loading import load, parse_data, read_data_file
from dsl.grammar.data.numbering import axis_labels, share_numbering
from dsl.grammar.data.writers import to_json, to_r_dump

__all__ = [
    "DataFile",
    "axis_labels",
    "load",
    "merge",
    "overridden",
    "parse_data",
    "read_data_file",
    "share_numbering",
    "to_json",
    "to_r_dump",
]
