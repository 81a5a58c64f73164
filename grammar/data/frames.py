"""The frames and columns of DataFrame libraries: pandas directly, and the others through Narwhals."""

import sys
from typing import Any

import numpy as np

from dsl.grammar.data.categories import Factor


def is_pandas(value: object) -> bool:
    return "pandas" in sys.modules and hasattr(value, "isna") and hasattr(value, "to_numpy")


def columns_of(frame: Any) -> list[tuple[Any, Any]] | None:
    """The names and columns of a frame, or None for any other value."""
    if is_pandas(frame):
        return list(frame.items()) if hasattr(frame, "items") else None
    import narwhals

    table = narwhals.from_native(frame, pass_through=True)
    if isinstance(table, narwhals.LazyFrame):
        table = table.collect()
    if not isinstance(table, narwhals.DataFrame):
        return None
    return [(name, _from_narwhals(table[name])) for name in table.columns]


def without_frames(value: Any) -> Any:
    """A column or a frame as an array, a list or a `Factor`. Any other value is returned as it is."""
    if is_pandas(value):
        if value.ndim == 1 and value.dtype.name == "category":
            coded = getattr(value, "array", value)
            codes = np.where(coded.codes < 0, np.nan, coded.codes + 1.0)
            return Factor(codes, tuple(map(str, coded.categories)))
        return np.ma.masked_array(value.to_numpy(), np.asarray(value.isna()))
    if hasattr(value, "__arrow_c_stream__"):
        import narwhals

        series = narwhals.from_native(value, series_only=True, pass_through=True)
        return _from_narwhals(series) if isinstance(series, narwhals.Series) else value
    return value


def _from_narwhals(series: Any) -> Any:
    import narwhals

    if series.dtype == narwhals.Enum:
        labels = tuple(map(str, series.dtype.categories))
        codes = {label: code for code, label in enumerate(labels, 1)}
        return Factor(np.array([codes.get(word) for word in series.to_list()], np.float64), labels)
    # Other categoricals list their labels as they happened to meet them, which is no order to keep.
    return series.to_numpy() if series.dtype.is_numeric() else series.to_list()
