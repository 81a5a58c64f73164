"""A summary as people read it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def _significant(digits: int) -> Callable[[float], str]:
    """A deviance of 14520 needs no exponent."""
    return lambda value: f"{value:.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"


FORMATS: dict[Any, Callable[[Any], str]] = {
    "label": str,
    "mcse": _significant(2),
    "ess_bulk": "{:.0f}".format,
    "ess_tail": "{:.0f}".format,
    "r_hat": "{:.3f}".format,
}


def as_text(summary: "pd.DataFrame") -> "pd.DataFrame":
    def formatted(column: "pd.Series") -> "pd.Series":
        return column.map(FORMATS.get(column.name, _significant(4))).where(column.notna(), "-")

    return summary.apply(formatted)
