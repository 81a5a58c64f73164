"""JSON: an object of named values, or a list of objects that are the rows of a table."""

import json
import re
from typing import Any

from dsl.grammar import limits
from dsl.grammar.data.datafile import DataFile
from dsl.grammar.data.numbers import quoted
from dsl.grammar.data.objects import Named, from_entries
from dsl.grammar.errors import Error, Source, Span

_START = re.compile(r"(?:\s++|(?://|#).*+|/\*.*+)*+(?:\{|\[\s*+[-\[\]{0-9\"])")


def is_json(text: str) -> bool:
    return bool(_START.match(text))


def read_json(source: Source) -> DataFile:
    try:
        value = json.loads(source.text, object_pairs_hook=Named, parse_int=float)
    except json.JSONDecodeError as fault:
        span = Span(source, fault.pos, fault.pos + 1)
        raise Error(
            f"this is not valid JSON at {quoted(span.text) if span.text else 'its end'} ({fault.msg})",
            span,
            "JSON has names in double quotes, null for NA, no comments and no comma before ] or }.",
        ) from None
    except RecursionError:
        raise Error(f"The lists in {source.name} are nested too deeply") from None
    if isinstance(value, Named):
        return from_entries(value.entries, source.name)
    if value and all(isinstance(row, Named) for row in value):
        return from_entries(_columns(value, source.name).items(), source.name)
    raise Error(f"The values in {source.name} have no names", hint='Write {"N": 3, "y": [1, 2, 3]}.')


def _columns(rows: list[Named], name: str) -> dict[str, list[Any]]:
    records = [dict(row.entries) for row in rows]
    if any(len(record) < len(row.entries) for record, row in zip(records, rows, strict=True)):
        raise Error(f"A row in {name} gives the same name twice")
    headings = dict.fromkeys(heading for record in records for heading in record)
    limits.ELEMENTS.check(len(headings) * len(records), name)
    return {heading: [record.get(heading) for record in records] for heading in headings}
