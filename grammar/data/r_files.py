"""R's binary files, .RData and .rds.

The package `rdata` parses them into a tree of R's objects. We read that tree ourselves, because a model
needs only numbers, sizes and levels: `rdata`'s conversion to pandas and xarray fails on ordinary objects,
such as a table or a data frame with a scaled column.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from dsl.grammar import limits
from dsl.grammar.data.categories import Factor, Unusable
from dsl.grammar.data.datafile import DataFile
from dsl.grammar.data.objects import Named, from_workspace
from dsl.grammar.errors import Error

INTEGER64_NA = -(2**63)


def read_r(content: bytes, name: str) -> DataFile:
    from rdata import parser

    constructors = dict(parser.DEFAULT_ALTREP_MAP)
    for kind in (b"compact_intseq", b"compact_realseq"):
        constructors[kind] = partial(_expand_range, name)
    parsed = parser.parse_data(content, altrep_constructor_dict=constructors)
    objects = _Objects(parsed.extra.encoding or "utf-8")
    if content.startswith(b"RD"):
        return from_workspace(
            [(key, objects.value(part)) for key, part in objects.pairs(parsed.object)], name
        )
    saved = objects.value(parsed.object)
    if not isinstance(saved, Named):
        hint = "Save a named list: saveRDS(list(y = y), file)."
        raise Error(f"The value in {name} has no name", hint=hint)
    return from_workspace([("", saved)], name)


def _expand_range(name: str, state: Any) -> tuple[Any, np.ndarray]:
    """R saves `a:b` as its length, start and step. `rdata` 1.1 drops two values if the step is negative."""
    from rdata.parser import RObjectInfo, RObjectType

    length, start, step = state.value
    limits.ELEMENTS.check(length, f"A range in {name}")
    info = RObjectInfo(RObjectType.REAL, object=False, attributes=False, tag=False, gp=0, reference=0)
    return info, start + step * np.arange(length)


class _Objects:
    """Turns R's objects into the values that `from_workspace` takes."""

    def __init__(self, encoding: str) -> None:
        self.encoding = encoding

    def value(self, node: Any) -> Any:
        kind = node.info.type.name
        if kind not in ("LGL", "INT", "REAL", "STR", "VEC"):  # a workspace also holds functions and the like
            return Unusable("is NULL" if kind == "NILVALUE" else "is not a vector, an array or a data frame")
        attributes = dict(self.pairs(node.attributes))
        classes = self.strings(attributes.get("class"))
        if kind == "VEC":
            return self._list(node, attributes, is_table="data.frame" in classes)
        vector = np.array(self.strings(node), object) if kind == "STR" else node.value
        if "integer64" in classes:  # bit64 keeps the bits of its integers in doubles
            vector = np.ma.masked_equal(vector.view(np.int64), INTEGER64_NA)
        if kind != "STR":
            vector = np.ma.filled(vector.astype(np.float64), np.nan)
        if "dim" in attributes:
            vector = vector.reshape(attributes["dim"].value.astype(int), order="F")
        if "factor" in classes:
            return Factor(vector, tuple(level or "NA" for level in self.strings(attributes["levels"])))
        return vector.reshape(()) if vector.shape == (1,) else vector

    def _list(self, node: Any, attributes: dict[str, Any], is_table: bool) -> Any:
        if "dim" in attributes:
            return Unusable("is an array of something other than numbers")
        parts = [self.value(part) for part in node.value]
        if is_table:
            parts = [np.atleast_1d(part) if isinstance(part, np.ndarray) else part for part in parts]
        if "names" not in attributes:
            return parts
        names = [name or "" for name in self.strings(attributes["names"])]
        return Named([(name, part) for name, part in zip(names, parts, strict=True) if name], is_table)

    def pairs(self, link: Any) -> Iterator[tuple[str, Any]]:
        """The names and objects in a linked list, which is how R keeps attributes and saved variables."""
        while link is not None and link.tag is not None:
            symbol = link.tag.referenced_object or link.tag
            yield self._string(symbol.value) or "", link.value[0]
            link = link.value[1]

    def strings(self, node: Any) -> list[str | None]:
        return [] if node is None else [self._string(part) for part in node.value]

    def _string(self, node: Any) -> str | None:
        from rdata.conversion import convert_char

        text = convert_char(node, default_encoding=self.encoding)
        return text.decode("latin-1") if isinstance(text, bytes) else text
