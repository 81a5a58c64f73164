"""Python objects as data: numbers, nested lists, arrays and pandas objects."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dsl.grammar import limits
from dsl.grammar.data.datafile import DataFile, stack_padded
from dsl.grammar.data.numbers import plain, quoted, to_number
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


def from_entries(entries: Iterable[tuple[Any, Any]], name: str, dialect: Dialect | None = None) -> DataFile:
    """Data from pairs of a name and a value. A value may be a `Factor`, or an `Unusable` to record."""
    file = DataFile(dialect=dialect, name=name)
    for key, value in entries:
        if not isinstance(key, str):
            raise Error(f"The names in {name} must be strings, but one is {key!r}")
        if key in file.values or key in file.unusable:
            raise Error(f"{key} is given twice in {name}", hint="Remove or rename one of them.")
        if key.startswith(".RNG."):  # the state of JAGS's generator, kept among its starting values
            continue
        try:
            if is_pandas(value) and value.ndim == 1:
                value = _from_series(key, value)
            if isinstance(value, Factor):
                file.labels[key], value = value.labels, value.codes
            file.values[key] = to_array(key, value)
        except Unusable as reason:
            file.unusable[key] = f"{key} in {name} {reason}"
    return file


def is_pandas(value: object) -> bool:
    return type(value).__module__.partition(".")[0] == "pandas" and hasattr(value, "isna")


def to_array(name: str, value: Any, depth: int = 0) -> np.ndarray:
    """A float64 copy of a value, with ragged lists padded."""
    if depth > MAX_RANK:
        raise Unusable(f"has more than {MAX_RANK} dimensions")
    if isinstance(value, Unusable):
        raise value
    if is_pandas(value):
        value = np.ma.masked_array(value.to_numpy(), np.asarray(value.isna()))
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
    return np.array(array.astype(np.float64).filled(np.nan), order="C")


def _from_sequence(name: str, items: Sequence[Any], depth: int) -> np.ndarray:
    limits.ELEMENTS.check(len(items), name)
    if set(map(type, items)) <= {float, int, bool, type(None), np.float64, np.int64}:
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
    if isinstance(value, Mapping):
        raise Unusable("holds named entries, where a number or an array is needed")
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise Unusable(f"holds a value of type {type(value).__name__}, which is not a real number") from None


def _from_series(name: str, series: Any) -> Any:
    if series.dtype.name == "category":
        categorical = getattr(series, "array", series)
        codes = np.where(categorical.codes < 0, np.nan, categorical.codes + 1.0)
        return Factor(codes, tuple(map(str, categorical.categories)))
    return series
