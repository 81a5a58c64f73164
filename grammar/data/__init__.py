"""Data and starting values, from Python objects and from files. `docs/data.md` lists the formats."""

from dsl.grammar.data.datafile import DataFile, merge
from dsl.grammar.data.loading import load, parse_data, read_data_file
from dsl.grammar.data.writers import to_json, to_r_dump

__all__ = ["DataFile", "load", "merge", "parse_data", "read_data_file", "to_json", "to_r_dump"]
