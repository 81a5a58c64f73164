"""Python objects as data: numbers, nested lists, arrays and pandas objects."""

import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from dsl.grammar import limits
from dsl.grammar.data.datafile import DataFile, merge, stack_padded
from dsl.grammar.data.numbers import CONSTANTS, plain, quoted, to_number
from dsl.grammar.errors import Error
from dsl.grammar.ir import Dialect

MAX_RANK = 32  # most of NumPy stops here


class Unusable(Exception):
    """Why an entry holds no numbers. It is a fault only if the model asks for that entry."""


@dataclass(frozen=True)
class Factor:
    """Categories, as indices from 1 into their labels."""

    codes: np.ndarray
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Named:
    """A value with named parts: a list in R, a struct in MATLAB, an object in JSON, or a table."""

    entries: list[tuple[str, Any]]
    is_table: bool = False


def from_workspace(entries: list[tuple[str, Any]], name: str, dialect: Dialect | None = None) -> DataFile:
    """Data from saved variables. A table gives its columns, and a list its parts if it is all there is."""
    if len(entries) == 1 and isinstance(only := entries[0][1], Named):
        return from_table(only.entries, name) if only.is_table else from_entries(only.entries, name)
    groups = [(key, value) for key, value in entries if isinstance(value, Named)]
    tables = [from_table(group.entries, f"{key} in {name}") for key, group in groups if group.is_table]
    simple = [entry for entry in entries if not isinstance(entry[1], Named)]
    file = merge([from_entries(simple, name, dialect), *tables])
    # A list beside other variables may be starting values, which must not pass for observations.
    for key, group in groups:
        for part in {key, *(part for part, _ in group.entries)} - file.values.keys():
            file.unusable.setdefault(
                part, f"{part} in {name} belongs to {key}: save {key} in a file of its own"
            )
    return file


def from_table(columns: Iterable[tuple[Any, Any]], name: str) -> DataFile:
    """Data from the columns of a table, where a column of words holds categories."""
    return from_entries(((key, _with_categories(column)) for key, column in columns), name)


def categories(words: Sequence[str | None]) -> Factor | Unusable | None:
    """Words as categories in natural order, or None if one is more likely a mistyped number or a date."""
    labels = sorted({word for word in words if word is not None}, key=_natural_order)
    if not labels or not all(label[:1].isalpha() for label in labels):
        return None
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(plain(label).casefold().strip(" .,;"), label)) != label:
            return Unusable(f"has the categories {quoted(other)} and {quoted(label)}, which look like one")
    codes = {None: np.nan} | {label: code for code, label in enumerate(labels, 1)}
    return Factor(np.array([codes[word] for word in words], np.float64), tuple(labels))


def _natural_order(label: str) -> list[tuple[int, str]]:
    """Alphabetical, but with S2 before S10."""
    parts = re.split(r"([0-9]+)", label.casefold())
    return [(len(part) if position % 2 else 0, part) for position, part in enumerate(parts)]


def _with_categories(column: Any) -> Any:
    if is_pandas(column):
        if column.dtype.name == "category":
            coded = getattr(column, "array", column)
            return Factor(
                np.where(coded.codes < 0, np.nan, coded.codes + 1.0), tuple(map(str, coded.categories))
            )
        if column.dtype.kind in "OU":
            column = _masked(column).tolist()
    if isinstance(column, list) and all(item is None or isinstance(item, str) for item in column):
        words = [None if item in ("", "NA") else item for item in column]
        return (
            words if all(word is None or word in CONSTANTS for word in words) else categories(words) or words
        )
    return column


def _masked(pandas_object: Any) -> np.ma.MaskedArray:
    return np.ma.masked_array(pandas_object.to_numpy(), np.asarray(pandas_object.isna()))


def from_entries(entries: Iterable[tuple[Any, Any]], name: str, dialect: Dialect | None = None) -> DataFile:
    """Data from pairs of a name and a value. A value may be a `Factor`, or an `Unusable` to record."""
    file = DataFile(dialect=dialect, name=name)
    elements = 0
    for key, value in entries:
        if not isinstance(key, str):
            raise Error(f"The names in {name} must be strings, but one is {key!r}")
        if key.startswith(".RNG."):  # the state of JAGS's generator, kept among its starting values
            continue
        try:
            if is_pandas(value) and value.ndim == 1:
                value = _with_categories(value)
            array = to_array(key, value)
        except Unusable as reason:
            file.unusable[key] = f"{key} in {name} {reason}"
        else:
            elements += array.size
            limits.ELEMENTS.check(elements, name)
            known = file.values.setdefault(key, array)
            if known is not array and not np.array_equal(known, array, equal_nan=True):
                raise Error(
                    f"{key} is given twice in {name}, with different values", hint="Remove one of them."
                )
            if isinstance(value, Factor):
                file.labels[key] = value.labels
    return merge([file])  # which drops a name that is both usable and not


def is_pandas(value: object) -> bool:
    return "pandas" in sys.modules and hasattr(value, "isna") and hasattr(value, "to_numpy")


def to_array(name: str, value: Any, depth: int = 0) -> np.ndarray:
    """A float64 copy of a value, with ragged lists padded."""
    if depth > MAX_RANK:
        raise Unusable(f"has more than {MAX_RANK} dimensions")
    if isinstance(value, Unusable):
        raise value
    if is_pandas(value):
        value = _masked(value)
    if isinstance(value, Factor):
        value = value.codes
    if hasattr(value, "toarray"):  # a sparse matrix
        limits.ELEMENTS.check(math.prod(value.shape), name)
        value = value.toarray()
    if hasattr(value, "__array__"):
        return _from_array(name, np.ma.asarray(value), depth)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return _from_sequence(name, value, depth)
    return np.array(_from_scalar(value))


def _from_array(name: str, array: np.ma.MaskedArray, depth: int) -> np.ndarray:
    limits.ELEMENTS.check(array.size, name)
    if array.dtype.kind in "OU":
        return to_array(name, array.tolist(), depth + 1)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise Unusable(f"holds values of type {array.dtype}, which are not real numbers")
    return np.array(np.ma.filled(array.astype(np.float64), np.nan), order="C")


def _from_sequence(name: str, items: Sequence[Any], depth: int) -> np.ndarray:
    limits.ELEMENTS.check(len(items), name)
    types = set(map(type, items))
    if types == {list} and len(lengths := set(map(len, items))) == 1 and 0 not in lengths:
        limits.ELEMENTS.check(len(items) * len(items[0]), name)
        flat = to_array(name, list(chain.from_iterable(items)), depth + 1)  # far quicker than row by row
        return flat.reshape(len(items), len(items[0]), *flat.shape[1:])
    if types <= {float, int, bool, type(None), np.float64, np.int64}:
        try:
            return np.array(items, dtype=np.float64)
        except OverflowError:
            raise Unusable("holds an integer too large for a float") from None
    parts = [to_array(name, item, depth + 1) for item in items]
    rank = max(part.ndim for part in parts)
    for position, part in enumerate(parts):
        # R writes a row of one as a bare number, and a missing row is often None or [].
        if part.ndim < rank:
            if rank > 1 and not np.isnan(part).all():
                raise Unusable("mixes lists of different depths")
            parts[position] = part.reshape(1) if rank == 1 else np.empty((0,) * rank)
    return stack_padded(name, parts)


def _from_scalar(value: Any) -> float:
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return np.nan
    if isinstance(value, str):
        number = to_number(plain(value).strip())
        if number is None:
            raise Unusable(f"holds the text {quoted(value)}, which is not a number")
        return number
    if isinstance(value, Mapping | Named):
        raise Unusable("holds named entries, where a number or an array is needed")
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise Unusable(f"holds a value of type {type(value).__name__}, which is not a real number") from None
